"""Write HTML reports for tests, and query them in a Playwright page."""

import polars as pl

from tests.helpers.factories import SENSITIVE_RULES_PATH, format_timestamp
from wattsift.processors.meter.settings import MeterSettings
from wattsift.reports.disaggregation import disaggregate
from wattsift.reports.pages.disaggregation import write_disaggregation_report

MARKUP_NAME = "</script><img src=x onerror=alert(1)><!--"
FORMULA_NAME = "=1+1"

# These are the margins of `MARGIN` in axes.js, in pixels.
_LEFT_MARGIN = 52
_RIGHT_MARGIN = 12


def build_power_table(readings):
    """Return an input table from `readings`, which are tuples of meter id, elapsed seconds and watts."""
    rows = [(meter_id, format_timestamp(seconds), float(watts)) for meter_id, seconds, watts in readings]
    return pl.DataFrame(rows, ["meter_id", "timestamp", "power_w"], orient="row")


def build_zero_power_table(reading_count):
    return build_power_table(("m", 6 * index, 0) for index in range(reading_count))


def disaggregate_to_report(directory, table, **setting_values):
    """Disaggregate `table` in `directory`, and return the path of a report whose heading is `MARKUP_NAME`."""
    input_path = directory / "in.parquet"
    table.write_parquet(input_path)
    settings = MeterSettings(**setting_values)
    summary = disaggregate(input_path, directory / "out", settings=settings, rules=SENSITIVE_RULES_PATH)
    # The brackets verify that no scan interprets the path as a glob pattern.
    result_directory = (directory / "out").rename(directory / "not a [pattern]")
    return write_disaggregation_report(result_directory, MARKUP_NAME, summary.counts, summary.notes, settings.timezone)


def find_section(page, title):
    return page.locator("section:visible", has=page.get_by_role("heading", name=title, exact=True))


def read_table_rows(section):
    return [row_text.split("\t") for row_text in section.locator("tbody tr").all_inner_texts()]


def count_drawn_areas(section):
    return section.locator("path.area:not([d=''])").count()


def get_plot_position(section, axis_fraction):
    """Return the position in the plot of `section` that is at `axis_fraction`, from 0 to 1, of its time axis."""
    axis_width = section.locator("svg").bounding_box()["width"] - _LEFT_MARGIN - _RIGHT_MARGIN
    return {"x": _LEFT_MARGIN + axis_fraction * axis_width, "y": 100}


def read_tooltip(section, axis_fraction):
    """Hover over the plot of `section` at `axis_fraction` of its time axis, and return the text of the tooltip."""
    section.locator("svg").hover(position=get_plot_position(section, axis_fraction))
    return section.locator(".tooltip").inner_text()
