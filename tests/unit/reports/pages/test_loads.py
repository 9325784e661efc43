"""The reports of `classify` and `evaluate waveform`, opened in Chromium."""

import numpy as np

from tests.helpers.report_pages import MARKUP_NAME, find_section, read_table_rows, read_tooltip
from tests.helpers.waveform_records import KITCHEN_RUNS, write_plaid_csv
from wattsift.models.waveform.simulation import simulate_samples
from wattsift.reports.classification import classify
from wattsift.reports.load_scores import LoadPredictions
from wattsift.reports.pages.loads import write_classification_report, write_scores_report


def test_classification_report_shows_the_power_of_each_load_over_time(open_report, tmp_path):
    waveform_path = write_plaid_csv(tmp_path / "kitchen.csv", simulate_samples(KITCHEN_RUNS, 8, 30_000, 60, 120))
    report_path = classify(waveform_path, tmp_path / "k.jsonl").report_path
    timeline = find_section(open_report(report_path), "Loads over time")
    assert "microwave\n1,250 W\nlaptop\n0 W" in read_tooltip(timeline, 3 / 8)
    assert "microwave\n0 W\nlaptop\n26 W" in read_tooltip(timeline, 7 / 8)


def test_classification_report_without_results_shows_an_empty_message(open_report, tmp_path):
    page = open_report(write_classification_report(tmp_path / "k.jsonl", "none", [], [], None, False))
    assert "No load was detected." in find_section(page, "Results").inner_text()


def test_scores_report_shows_the_confusion_matrix(open_report, tmp_path):
    predictions = LoadPredictions(
        true_labels=np.array([MARKUP_NAME, "fan", "fan"]),
        predicted_labels={"served": np.array([MARKUP_NAME, "fan", "unknown"])},
    )
    page = open_report(write_scores_report(tmp_path, "loads", predictions))
    assert read_table_rows(find_section(page, "Confusion")) == [[MARKUP_NAME, "1", "0", "0"], ["fan", "0", "1", "1"]]
