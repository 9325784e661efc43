import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from tests.helpers.factories import get_dead_letter_reasons, parse_output
from tests.helpers.waveform_records import (
    KITCHEN_RUNS,
    KITCHEN_STATE_CHANGES,
    get_classified_state_changes,
    make_frame_records,
    process_frame_records,
    simulate_steady_samples,
)
from wattsift.models.waveform.simulation import APPLIANCE_SPECTRA, SimulatedRun, simulate_samples
from wattsift.schemas.topics import Topic

REASON_BY_CORRUPTION = {
    "clip_current": "clipped",
    "remove_voltage": "no_voltage",
    "invert_voltage": "reversed_polarity",
    "invert_current": "reversed_polarity",
}


def corrupt_samples(samples, corruption, sample_range):
    voltage, current = samples[:, sample_range]
    if corruption == "clip_current":
        current[:] = current.clip(-5, 5)
    elif corruption == "remove_voltage":
        voltage[:] = np.random.default_rng(0).normal(0, 1, len(voltage))
    elif corruption == "invert_voltage":
        voltage *= -1
    else:
        current *= -1


@given(
    corruption=st.sampled_from(list(REASON_BY_CORRUPTION)),
    start=st.integers(0, 3 * 6400),
    length=st.integers(640, 4 * 6400),
    is_final=st.booleans(),
)
def test_a_corrupt_signal_produces_a_dead_letter_and_no_event(corruption, start, length, is_final):
    samples = simulate_steady_samples()
    corrupt_samples(samples, corruption, slice(start, start + length))
    output = process_frame_records(make_frame_records(samples, is_final=is_final))
    assert get_classified_state_changes(output) == []
    reasons = get_dead_letter_reasons(output)
    assert REASON_BY_CORRUPTION[corruption] in reasons
    assert len(reasons) <= 2
    assert all(reading["power_w"] > 1200 for reading in parse_output(output, Topic.AGGREGATE_POWER))


@pytest.mark.parametrize("rate_hz", [6400, 30_000])
def test_clipped_narrow_peaks_produce_no_event(rate_hz):
    voltage, current = simulate_samples([SimulatedRun(APPLIANCE_SPECTRA["laptop"], 0)] * 4, 6, rate_hz)
    limit_a = 0.85 * current.max()
    clipped_range = slice(2 * rate_hz, 4 * rate_hz)
    current[clipped_range] = current[clipped_range].clip(-limit_a, limit_a)
    output = process_frame_records(make_frame_records((voltage, current), rate_hz))
    assert get_classified_state_changes(output) == []
    assert get_dead_letter_reasons(output) == ["clipped"]


def test_a_permanently_reversed_sensor_is_reported_and_corrected():
    voltage, current = simulate_samples(KITCHEN_RUNS, 8)
    output = process_frame_records(make_frame_records((voltage, -current)))
    assert get_classified_state_changes(output) == KITCHEN_STATE_CHANGES
    assert get_dead_letter_reasons(output) == ["reversed_polarity"]
    assert Topic.AGGREGATE_POWER not in output.records


def test_negative_power_is_valid_with_the_exports_flag():
    samples = simulate_samples([*KITCHEN_RUNS, SimulatedRun({1: -900}, 0)], 8)
    output = process_frame_records(make_frame_records(samples, exports=True))
    assert get_classified_state_changes(output) == KITCHEN_STATE_CHANGES
    assert get_dead_letter_reasons(output) == []
    assert parse_output(output, Topic.AGGREGATE_POWER)[0]["power_w"] == pytest.approx(-770, abs=1)


def test_valid_real_recordings_produce_no_dead_letter(data_directory):
    records = []
    with np.load(data_directory / "waveforms" / "hfhad_c" / "waveforms.npz") as arrays:
        scales = {"volts_per_unit": arrays["voltage_scale"], "amperes_per_unit": arrays["current_scale"]}
        for index, samples in enumerate(zip(arrays["voltage"], arrays["current"], strict=True)):
            records += make_frame_records(samples, key=b"%d" % index, **scales)
    output = process_frame_records(records)
    # Recording 882 is the only invalid recording: seven samples are missing.
    assert [key for key, _ in output.records[Topic.DEAD_LETTERS]] == [b"882"]
