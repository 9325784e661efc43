"""The JavaScript chart library, run in Chromium."""

import re

import pytest
from playwright.sync_api import expect

from tests.helpers.report_pages import MARKUP_NAME, count_drawn_areas, find_section, get_plot_position, read_tooltip
from wattsift.reports.pages.page import Chart, ReportPage, Section, write_page


@pytest.fixture
def open_charts(open_report, tmp_path):
    """Return a function that opens a report with one section of `charts`, and returns that section."""

    def open_charts(charts):
        sections = [Section("Charts", "", charts)]
        report = ReportPage(command="test", name="", description="", tiles={}, sections=sections)
        return find_section(open_report(write_page(report, tmp_path)), "Charts")

    return open_charts


def test_dragging_zooms_in_and_the_button_resets_the_zoom(open_report, kettle_report_path):
    timeline = find_section(open_report(kettle_report_path), "Appliances over time")
    svg = timeline.locator("svg")
    drag_start = get_plot_position(timeline, 1230 / 7200)
    drag_end = get_plot_position(timeline, 1350 / 7200)
    svg.drag_to(svg, source_position=drag_start, target_position=drag_end)
    assert "kettle\n2," in read_tooltip(timeline, 0.5)

    timeline.get_by_role("button", name="Show all").click()
    assert "kettle\n0 W" in read_tooltip(timeline, 0.5)


def test_charts_are_redrawn_to_fit_a_narrow_viewport(open_report, kettle_report_path):
    page = open_report(kettle_report_path)
    page.set_viewport_size({"width": 360, "height": 700})
    svg = find_section(page, "Appliances over time").locator("svg")
    expect(svg).to_have_attribute("width", re.compile(r"^3\d\d$"), timeout=60_000)
    assert page.evaluate("document.documentElement.scrollWidth") == 360


def test_every_chart_kind_shows_its_empty_message(open_charts):
    charts = [Chart(kind, {"empty": f"No {kind}."}) for kind in ("timeline", "bars", "forecast", "table")]
    section = open_charts(charts)
    assert section.locator(".empty").all_inner_texts() == [chart.options["empty"] for chart in charts]


def test_stacked_timeline_draws_each_series_and_a_gap_for_missing_values(open_charts):
    series = [{"name": name, "values": [100, None, 300]} for name in ("a", MARKUP_NAME)]
    options = {"start": [0, 1000, 2000], "step": 1000, "series": series, "stacked": True}
    section = open_charts([Chart("timeline", options)])
    assert count_drawn_areas(section) == 2
    assert "no data" in read_tooltip(section, 0.5)
    assert f"{MARKUP_NAME}\n300 W" in read_tooltip(section, 0.9)
