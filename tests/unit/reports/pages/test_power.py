"""The reports of `compare` and `evaluate power`, opened in Chromium."""

import pytest

from tests.helpers.report_pages import (
    MARKUP_NAME,
    build_zero_power_table,
    disaggregate_to_report,
    find_section,
    read_table_rows,
)
from wattsift.reports.comparison import compare, compare_alerts, read_results
from wattsift.reports.evaluation import ApplianceScore
from wattsift.reports.pages.power import write_accuracy_report, write_comparison_report
from wattsift.schemas.errors import WattsiftError


@pytest.fixture(scope="module")
def results_without_events(tmp_path_factory):
    report_path = disaggregate_to_report(tmp_path_factory.mktemp("zero_power"), build_zero_power_table(600))
    return read_results(report_path.parent)


def compare_to_report(output_directory, first_results, second_results):
    appliance_table = compare(first_results, second_results)
    alert_table = compare_alerts(first_results, second_results)
    return write_comparison_report(output_directory, (MARKUP_NAME, "b"), appliance_table, alert_table)


def test_comparison_shows_lost_events_and_does_not_overwrite_another_report(
    open_report, kettle_report_path, results_without_events
):
    result_directory = kettle_report_path.parent
    original_report = kettle_report_path.read_bytes()

    report_path = compare_to_report(result_directory, read_results(result_directory), results_without_events)
    assert report_path.name == "compare-report.html"
    event_rows = read_table_rows(find_section(open_report(report_path), "Events"))
    lost_counts = {row[0].strip(): row[3] for row in event_rows}
    assert lost_counts["kettle"] == "2"

    report_path = compare_to_report(result_directory, results_without_events, results_without_events)
    assert report_path.name == "compare-report.html"
    events_section = find_section(open_report(report_path), "Events")
    assert read_table_rows(events_section) == []
    assert "Neither result has any event." in events_section.inner_text()
    assert kettle_report_path.read_bytes() == original_report


def test_comparison_raises_if_the_output_directory_is_a_file(kettle_report_path, results_without_events):
    with pytest.raises(WattsiftError, match="The report can't be written"):
        compare_to_report(kettle_report_path, results_without_events, results_without_events)


def test_accuracy_report_shows_the_scores_of_each_home(open_report, tmp_path):
    score = ApplianceScore(
        step_count=2880,
        duration_days=1,
        true_on_steps=10,
        settled_on_steps=10,
        settled_true_positives=8,
        true_power_sum_w=120_000,
        predicted_power_sum_w=60_000,
    )
    page = open_report(write_accuracy_report(tmp_path, [(MARKUP_NAME, {"kettle": score})]))
    assert read_table_rows(find_section(page, "By home"))[0][1:] == [MARKUP_NAME, "1.0", "0.800", "1.0", "0.5"]


def test_accuracy_report_without_labelled_appliances_shows_an_empty_message(open_report, tmp_path):
    page = open_report(write_accuracy_report(tmp_path, [("m", {})]))
    assert "No home has" in find_section(page, "On or off").inner_text()
