import numpy as np
import pytest

from tests.helpers.factories import get_dead_letter_reasons, to_elapsed_seconds
from tests.helpers.waveform_records import (
    KITCHEN_RUNS,
    KITCHEN_STATE_CHANGES,
    get_classified_state_changes,
    make_frame_records,
    parse_classifications,
    process_frame_records,
)
from wattsift.models.waveform.simulation import SimulatedRun, simulate_samples


@pytest.mark.parametrize(
    ("rate_hz", "mains_hz", "voltage_rms_v"),
    [(2000, 50, 230), (6400, (49.5, 50.5), 230), (7680, 60, 120), (30_000, (60.5, 59.5), 120), (50_000, 49.5, 230)],
)
def test_switching_events_are_classified_while_other_loads_run(rate_hz, mains_hz, voltage_rms_v):
    samples = simulate_samples(KITCHEN_RUNS, 8, rate_hz, mains_hz, voltage_rms_v)
    output = process_frame_records(make_frame_records(samples, rate_hz))
    assert get_classified_state_changes(output) == KITCHEN_STATE_CHANGES
    assert get_dead_letter_reasons(output) == []
    records = parse_classifications(output)
    power_changes = np.array([(record["delta_p_w"], record["delta_q_var"]) for record in records])
    assert power_changes == pytest.approx(np.array([(1250, -20), (26, -9), (-1250, 20)]), abs=1.5)
    for record in records:
        assert to_elapsed_seconds(record["detected_at"]) - to_elapsed_seconds(record["timestamp"]) < 0.7
        assert sum(record["probabilities"].values()) == pytest.approx(1, abs=0.01)
        assert record["confidence"] == record["probabilities"][record["appliance"]]


def test_a_novel_load_is_classified_as_unknown():
    samples = simulate_samples([SimulatedRun({1: 900j}, 1)], 2)
    (record,) = parse_classifications(process_frame_records(make_frame_records(samples)))
    assert (record["appliance"], record["state"], record["confidence"]) == ("unknown", "on", 0)


def test_events_list_their_phases_and_a_three_phase_load_is_one_event():
    angle = 2 * np.pi * (50 * np.arange(6 * 6400)[:, None] / 6400 - np.arange(3) / 3)
    power_w = np.full(angle.shape, 100.0)
    power_w[6400:, 1] += 500
    power_w[3 * 6400 :] += 1000
    unit_wave = np.sqrt(2) * np.sin(angle)
    samples = (unit_wave * 230, unit_wave * (power_w / 230))
    records = parse_classifications(process_frame_records(make_frame_records(samples)))
    phases_and_power = [(record["phases"], round(record["delta_p_w"])) for record in records]
    assert phases_and_power == [(["B"], 500), (["A", "B", "C"], 3000)]


@pytest.mark.parametrize(
    ("load_va", "background_va", "polarity", "exports", "expected_reasons"),
    [
        pytest.param(6 + 30j, 130 - 60j, 1, False, [], id="capacitive load"),
        pytest.param(60 - 150j, 0, -1, False, ["reversed_polarity"], id="inductive load on a reversed sensor"),
        pytest.param(1250 + 85j, -625, 1, True, [], id="load that turns export into an equal import"),
    ],
)
def test_ambiguous_loads_are_classified_with_the_correct_state(
    load_va, background_va, polarity, exports, expected_reasons
):
    voltage, current = simulate_samples([SimulatedRun({1: background_va}, 0), SimulatedRun({1: load_va}, 2, 5)], 7)
    output = process_frame_records(make_frame_records((voltage, polarity * current), exports=exports))
    assert [state for _, state, _ in get_classified_state_changes(output)] == ["on", "off"]
    assert get_dead_letter_reasons(output) == expected_reasons
