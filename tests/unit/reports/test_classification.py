import pytest

from tests.helpers.waveform_files import (
    get_state_changes,
    simulate_plaid_samples,
    simulate_steady_load,
    write_switch_on_csv,
)
from tests.helpers.waveform_records import KITCHEN_RUNS, write_plaid_csv
from wattsift.models.waveform.bundle import SHIPPED_BUNDLE_DIRECTORY
from wattsift.models.waveform.simulation import APPLIANCE_SPECTRA, SimulatedRun, simulate_samples
from wattsift.reports.classification import classify
from wattsift.schemas.errors import WattsiftError


def test_a_recording_with_no_switching_event_is_classified_as_one_load(tmp_path):
    (result,) = classify(write_plaid_csv(tmp_path / "1.csv", simulate_steady_load("microwave", 0))).results
    assert (result["appliance"], result["state"]) == ("microwave", "steady")


def test_clipping_at_the_start_does_not_affect_the_steady_classification(tmp_path):
    inrush_run = SimulatedRun({1: 900}, 0, 0.3)
    voltage, current = simulate_plaid_samples([SimulatedRun(APPLIANCE_SPECTRA["fridge"], 0), inrush_run], 2)
    path = write_plaid_csv(tmp_path / "1.csv", (voltage, current.clip(-5, 5)))
    (result,) = classify(path, steady=True).results
    assert result["appliance"] == "fridge"


def test_the_error_for_a_wrong_sample_rate_names_the_rate_flag(tmp_path):
    with pytest.raises(WattsiftError, match="--rate"):
        classify(write_plaid_csv(tmp_path / "1.csv", simulate_samples(KITCHEN_RUNS, 3)))


def test_classify_accepts_str_paths(tmp_path):
    path = write_switch_on_csv(tmp_path / "7.csv", "vacuum")
    summary = classify(str(path), str(tmp_path / "out.jsonl"), model=str(SHIPPED_BUNDLE_DIRECTORY))
    assert get_state_changes(summary) == [("vacuum", "on", 0.5)]
    assert summary.report_path == tmp_path / "out-report.html"
