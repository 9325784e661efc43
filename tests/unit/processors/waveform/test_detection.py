import numpy as np
import pytest

from benchmarks import waveform_data
from benchmarks.mixed_streams import EventScores, mix_recordings
from tests.helpers.factories import get_dead_letter_reasons, to_elapsed_seconds
from tests.helpers.waveform_records import (
    get_classified_state_changes,
    get_waveform_model,
    make_frame_records,
    parse_classifications,
    process_frame_records,
    simulate_steady_samples,
)
from wattsift.api.classification import process_recording
from wattsift.models.waveform.simulation import APPLIANCE_SPECTRA, SimulatedRun, simulate_samples
from wattsift.processors.waveform.settings import WaveformSettings


def process_heater_switch_on(start_ms):
    """Process a new stream in which a heater switches on after `start_ms`.

    The first zero crossing is at 7 ms, so the initial reference is the two cycles from 7 to 47 ms.
    """
    samples = simulate_samples([SimulatedRun(APPLIANCE_SPECTRA["heater"], start_ms / 1000)], 1.5)
    return process_frame_records(make_frame_records(samples))


@pytest.mark.parametrize("start_ms", range(5, 45, 5))
def test_a_switch_on_inside_the_initial_reference_is_not_reported(start_ms):
    output = process_heater_switch_on(start_ms)
    assert parse_classifications(output) == []
    assert get_dead_letter_reasons(output) == []


@pytest.mark.parametrize(
    ("start_ms", "expected_appliance", "expected_power_w"),
    # At 45 ms the last 2 ms of the reference include the heater. The overlap reduces and distorts the measured
    # change, so the shipped model predicts "hairdryer", the other resistive class of similar power.
    [(45, "hairdryer", 1228.5), *((start_ms, "heater", 1250) for start_ms in range(50, 200, 5))],
)
def test_a_switch_on_just_after_the_initial_reference_is_reported_once(start_ms, expected_appliance, expected_power_w):
    output = process_heater_switch_on(start_ms)
    (record,) = parse_classifications(output)
    assert (record["appliance"], record["state"]) == (expected_appliance, "on")
    assert record["delta_p_w"] == pytest.approx(expected_power_w, abs=0.2)
    assert 1000 * to_elapsed_seconds(record["timestamp"]) == pytest.approx(start_ms, abs=20)
    assert get_dead_letter_reasons(output) == []


def test_a_clipped_inrush_current_is_part_of_the_switch_on():
    inrush_run = SimulatedRun({1: 1200 - 900j}, 1, 1.3)
    voltage, current = simulate_samples([SimulatedRun(APPLIANCE_SPECTRA["fridge"], 1), inrush_run], 3)
    output = process_frame_records(make_frame_records((voltage, current.clip(-5, 5))))
    assert [(record["state"], round(record["delta_p_w"])) for record in parse_classifications(output)] == [("on", 130)]
    assert get_dead_letter_reasons(output) == ["clipped"]


def test_a_voltage_sag_is_not_a_switching_event():
    samples = simulate_steady_samples()
    samples[:, 2 * 6400 : 4 * 6400] *= 0.9
    assert get_classified_state_changes(process_frame_records(make_frame_records(samples))) == []


def test_a_voltage_step_does_not_mask_the_next_switching_event():
    samples = np.array(simulate_samples([SimulatedRun({1: 2000}, 0), SimulatedRun({1: 60}, 4)], 6))
    samples[:, 2 * 6400 :] *= 0.97
    state_changes = get_classified_state_changes(process_frame_records(make_frame_records(samples)))
    assert [(state, time_s) for _, state, time_s in state_changes] == [("on", 4)]


def test_measured_switching_events_are_detected_with_the_correct_state(data_directory):
    is_correct = []
    for recording, _, expected_state in waveform_data.load_recorded_switchings(data_directory):
        classifications, _ = process_recording(recording, get_waveform_model(), WaveformSettings())
        is_correct.append([classification.state for classification in classifications] == [expected_state])
    assert len(is_correct) == 90
    assert np.mean(is_correct) >= 0.95


def test_switching_events_of_real_loads_are_detected_in_a_mixed_stream(data_directory):
    labels = waveform_data.load_hfhad_examples(data_directory).labels.tolist()
    cycles = waveform_data.load_hfhad_cycles(data_directory)
    recording, true_events = mix_recordings(cycles, labels, 100, np.random.default_rng(7))
    classifications, dead_letters = process_recording(recording, get_waveform_model(), WaveformSettings())
    scores = EventScores()
    scores.add_stream(true_events, classifications)
    assert scores.detection_f1 >= 0.95
    assert dead_letters == []
