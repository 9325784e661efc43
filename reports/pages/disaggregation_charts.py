"""The energy and timeline sections of the report of `disaggregate`."""

from collections.abc import Sequence
from pathlib import Path
from typing import Any

import polars as pl

from ...schemas.energy import OTHER_END_USE
from ...schemas.times import DAY_MS
from ..writers.spreadsheets import unescape_cell
from .page import Chart, Section, build_column_spec, build_table_chart, encode_time_spans
from .result_scans import AlertSummary, scan_intervals, scan_power
from .stack_order import EXPORT_SERIES

_INITIAL_ZOOM_MS = 3 * DAY_MS
_MAINS_COLUMNS = ("aggregate_w", "min_w", "mean_w")
_NO_ENERGY_MESSAGE = "There are too few readings to calculate any energy."
_APPLIANCE_TIMELINE_TITLE = "Appliances over time"


def build_energy_sections(
    daily_totals: pl.DataFrame, end_uses: Sequence[str], timezone: str, title_suffix: str = ""
) -> list[Section]:
    """Return two sections for `daily_totals`: a table by end use, and a bar chart by day."""
    description = "The end uses are estimates, and add up to the import. Always on is the load that never switches off."
    return [
        Section(f"Energy by end use{title_suffix}", description, [_build_end_use_table(daily_totals)]),
        Section(f"Energy by day{title_suffix}", "", [_build_daily_bars(daily_totals, end_uses, timezone)]),
    ]


def build_empty_timeline_section() -> Section:
    return Section(_APPLIANCE_TIMELINE_TITLE, "", [Chart("timeline", {"empty": _NO_ENERGY_MESSAGE})])


def build_timeline_sections(
    result_directory: Path,
    detailed_meters: pl.DataFrame,
    is_single_meter: bool,
    end_uses: Sequence[str],
    alerts: AlertSummary,
    timezone: str,
) -> dict[str, Section]:
    """Return the timeline of each of `detailed_meters`, which are rows of the meter totals, by escaped meter id.

    A meter that has no rows in `power.parquet` is an interval meter, and its timeline comes from `energy.csv`.
    """
    escaped_ids = detailed_meters["meter_id"].to_list()
    meter_day_count = int(detailed_meters["day_count"].sum())
    power_points = scan_power(result_directory, escaped_ids, meter_day_count, is_single_meter)
    interval_meter_ids = sorted(set(escaped_ids).difference(power_points["meter_id"].unique()))
    interval_points = pl.DataFrame()
    if interval_meter_ids:
        interval_points = scan_intervals(result_directory, interval_meter_ids, end_uses, meter_day_count)

    sections = {}
    for escaped_id in escaped_ids:
        markers = alerts.timeline_markers.filter(pl.col("meter_id").is_in([escaped_id, unescape_cell(escaped_id)]))
        if escaped_id in interval_meter_ids:
            points = interval_points.filter(meter_id=escaped_id)
            sections[escaped_id] = _build_interval_section(points, end_uses, markers, timezone)
        else:
            points = power_points.filter(meter_id=escaped_id)
            sections[escaped_id] = _build_power_section(points, markers, timezone)
    return sections


def _build_end_use_table(daily_totals: pl.DataFrame) -> Chart:
    end_use_totals = (
        daily_totals.group_by("appliance").agg(pl.sum("energy_kwh", "cost")).sort("energy_kwh", descending=True)
    )
    total_kwh = float(end_use_totals["energy_kwh"].sum())
    columns = [
        build_column_spec("End use", swatch=True),
        build_column_spec("kWh", 0 if total_kwh >= 1000 else 2, bar=True),
        build_column_spec("Share, %", 1),
    ]
    if end_use_totals["cost"].sum():
        columns.append(build_column_spec("Cost", 2))
    rows = [
        [end_use, energy_kwh, 100 * energy_kwh / (total_kwh or 1), cost]
        for end_use, energy_kwh, cost in end_use_totals.rows()
    ]
    return build_table_chart(columns, rows, empty=_NO_ENERGY_MESSAGE)


def _build_daily_bars(daily_totals: pl.DataFrame, end_uses: Sequence[str], timezone: str) -> Chart:
    end_use_sums = {f"{end_use}_kwh": pl.col("energy_kwh").filter(appliance=end_use).sum() for end_use in end_uses}
    totals_by_date = daily_totals.group_by("date").agg(**end_use_sums, export_kwh=-pl.sum("export_kwh")).sort("date")
    day_bounds = totals_by_date.select(
        start_ms=_compute_day_start_ms(timezone, day_offset=0), end_ms=_compute_day_start_ms(timezone, day_offset=1)
    )
    series = []
    for series_name in (*end_uses, EXPORT_SERIES):
        energy_kwh = totals_by_date[f"{series_name}_kwh"]
        if energy_kwh.abs().sum():
            series.append({"name": series_name, "values": energy_kwh.round(3).to_list()})
    options = {
        "spans": encode_time_spans(day_bounds["start_ms"], day_bounds["end_ms"]),
        "series": series,
        "timeZone": timezone,
        "empty": _NO_ENERGY_MESSAGE,
    }
    return Chart("bars", options)


def _compute_day_start_ms(timezone: str, day_offset: int) -> pl.Expr:
    """Return an expression for the epoch time at which the local day `date` + `day_offset` starts in `timezone`."""
    local_midnight = pl.col("date").cast(pl.Datetime("ms"))
    # Some time zones change their offset at midnight, so 00:00, or even the entire day, may not exist.
    candidate_times = [
        (local_midnight + pl.duration(days=day_offset, hours=hours)).dt.replace_time_zone(
            timezone, ambiguous="earliest", non_existent="null"
        )
        for hours in (0, 1, 24)
    ]
    return pl.coalesce(candidate_times).dt.epoch("ms")


def _build_time_options(points: pl.DataFrame, markers: pl.DataFrame, timezone: str) -> dict[str, Any]:
    """Return the chart options for the time axis of `points` and for the alerts in `markers`."""
    initial_zoom = None
    if len(points):
        end_ms = points["end"][-1]
        if end_ms - points["start"][0] > 2 * _INITIAL_ZOOM_MS:
            initial_zoom = [end_ms - _INITIAL_ZOOM_MS, end_ms]
    return {
        "spans": encode_time_spans(points["start"], points["end"]),
        "marks": markers.select(time="timestamp", label="rule").to_dicts(),
        "zoom": initial_zoom,
        "timeZone": timezone,
    }


def _build_power_section(points: pl.DataFrame, markers: pl.DataFrame, timezone: str) -> Section:
    options = _build_time_options(points, markers, timezone)
    options["mains"] = points["aggregate_w"].to_numpy()
    description = "The mains power, and below it the power of each detected appliance."
    if points["is_downsampled"].any():
        bucket_width_s = (points["end"][0] - points["start"][0]) / 1000
        width_text = f"{bucket_width_s:g} seconds" if bucket_width_s < 120 else f"{bucket_width_s / 60:g} minutes"
        description += (
            f" Each point is the peak of {width_text}, so shorter gaps are not visible. power.parquet has every step."
        )
        options["mean"] = points["mean_w"].to_numpy()
        if (points["min_w"] < 0).any():
            options["low"] = points["min_w"].to_numpy()

    series = []
    undetected_appliances = []
    appliance_columns = [
        column_name
        for column_name in points.columns
        if column_name.endswith("_w") and column_name not in _MAINS_COLUMNS
    ]
    for column_name in appliance_columns:
        appliance = column_name.removesuffix("_w")
        if points[column_name].max():
            series.append({"name": appliance, "values": points[column_name].to_numpy()})
        else:
            undetected_appliances.append(appliance.replace("_", " "))
    options["series"] = series
    if undetected_appliances:
        description += f" Not detected: {', '.join(undetected_appliances)}."
    return Section(_APPLIANCE_TIMELINE_TITLE, description, [Chart("timeline", options)])


def _build_interval_section(
    points: pl.DataFrame, end_uses: Sequence[str], markers: pl.DataFrame, timezone: str
) -> Section:
    series = []
    for series_name in (*end_uses, EXPORT_SERIES):
        power_w = points[f"{series_name}_w"]
        if power_w.abs().sum() or series_name == OTHER_END_USE:
            series.append({"name": series_name, "values": power_w.to_numpy()})
    description = "The mean power of each interval. Interval readings show end uses, but not individual appliances."
    if points["is_downsampled"].any():
        description += " Each bar is the highest of several intervals. energy.csv has every interval."
    options = _build_time_options(points, markers, timezone) | {"series": series, "unit": "W"}
    return Section("Power over time", description, [Chart("bars", options)])
