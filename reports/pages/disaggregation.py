"""The HTML report of `disaggregate`."""

from collections.abc import Mapping, Sequence
from pathlib import Path

import polars as pl

from ...schemas.energy import ALWAYS_ON
from ..writers.spreadsheets import unescape_cell
from .disaggregation_charts import build_empty_timeline_section, build_energy_sections, build_timeline_sections
from .page import (
    MAX_TABLE_ROWS,
    ReportPage,
    Section,
    ViewSelector,
    build_column_spec,
    build_table_chart,
    describe_truncation,
    write_page,
)
from .result_scans import (
    AlertSummary,
    EnergySummary,
    scan_alerts,
    scan_energy,
    scan_meter_daily_totals,
    scan_rejected_rows,
)
from .stack_order import sort_in_stack_order

MAX_DETAILED_METERS = 12
_METER_SELECTION_CRITERION = "with the highest consumption"


def write_disaggregation_report(
    result_directory: Path, title: str, row_counts: Mapping[str, int], diagnostics: Sequence[str], timezone: str
) -> Path:
    """Write `report.html` from the result files in the directory `result_directory`, and return its path.

    `title` is the heading, `row_counts` counts the input rows by status, and `diagnostics` come from the reader.
    """
    energy = scan_energy(result_directory)
    end_uses = sort_in_stack_order(energy.daily_totals["appliance"].unique())
    detailed_meters = energy.meter_totals.head(MAX_DETAILED_METERS)
    alerts = scan_alerts(result_directory, detailed_meters["meter_id"].to_list())
    meter_count = len(energy.meter_totals)

    if meter_count == 0:
        sections = [build_empty_timeline_section(), *build_energy_sections(energy.daily_totals, end_uses, timezone)]
    else:
        is_single_meter = meter_count == 1
        timelines = build_timeline_sections(
            result_directory, detailed_meters, is_single_meter, end_uses, alerts, timezone
        )
        if is_single_meter:
            sections = [*timelines.values(), *build_energy_sections(energy.daily_totals, end_uses, timezone)]
        else:
            sections = [
                *build_energy_sections(energy.daily_totals, end_uses, timezone, title_suffix=", all meters"),
                _build_meter_selector(result_directory, timelines, meter_count, end_uses, timezone),
                _build_meters_section(energy.meter_totals),
            ]
    page = ReportPage(
        command="disaggregate",
        name=title,
        description=f"{_describe_meters_and_dates(energy.meter_totals)}. Times are in {timezone}.",
        tiles=_build_tiles(energy, alerts),
        sections=[
            *sections,
            _build_alerts_section(alerts, timezone),
            _build_data_quality_section(result_directory, energy.meter_totals, row_counts, diagnostics),
        ],
        series_order=end_uses,
    )
    return write_page(page, result_directory)


def _describe_meters_and_dates(meter_totals: pl.DataFrame) -> str:
    if meter_totals.is_empty():
        return "No energy calculated"
    date_range = f"{meter_totals['first_date'].min()} to {meter_totals['last_date'].max()}"
    if len(meter_totals) == 1:
        return f"Meter {unescape_cell(meter_totals['meter_id'][0])}, {date_range}"
    return f"{len(meter_totals):,} meters, {date_range}"


def _format_quantity(value: float) -> str:
    """Format `value` with two decimal digits below 10, one below 100, and none from 100."""
    if abs(value) >= 100:
        return f"{value:,.0f}"
    if abs(value) >= 10:
        return f"{value:,.1f}"
    return f"{value:,.2f}"


def _build_tiles(energy: EnergySummary, alerts: AlertSummary) -> dict[str, str]:
    meter_count = len(energy.meter_totals)
    fleet_totals = energy.meter_totals.select(pl.sum("energy_kwh", "export_kwh", "cost", "covered_days"))
    import_kwh, export_kwh, cost, covered_days = fleet_totals.row(0)
    always_on_kwh = float(energy.daily_totals.filter(appliance=ALWAYS_ON)["energy_kwh"].sum())

    tiles = {"imported": f"{_format_quantity(import_kwh)} kWh"}
    if export_kwh:
        tiles["exported"] = f"{_format_quantity(export_kwh)} kWh"
    if cost:
        tiles["cost, by your tariff"] = f"{cost:,.2f}"
    # A daily mean is shown only if the readings cover at least one day per meter on average.
    if meter_count > 0 and covered_days >= meter_count:
        label = "per day and meter" if meter_count > 1 else "per day"
        tiles[label] = f"{_format_quantity(import_kwh / covered_days)} kWh"
    if always_on_kwh:
        tiles["always on"] = f"{always_on_kwh / import_kwh:.0%}"
    tiles["alerts"] = f"{alerts.alert_count:,}"
    return tiles


def _build_meter_selector(
    result_directory: Path, timelines: Mapping[str, Section], meter_count: int, end_uses: Sequence[str], timezone: str
) -> ViewSelector:
    """Return a view with the timeline and the energy of each meter in `timelines`, whose keys are escaped meter ids."""
    daily_totals = scan_meter_daily_totals(result_directory, list(timelines))
    views = []
    for escaped_id, timeline in timelines.items():
        meter_daily_totals = daily_totals.filter(meter_id=escaped_id)
        energy_sections = build_energy_sections(meter_daily_totals, end_uses, timezone, title_suffix=", this meter")
        views.append((unescape_cell(escaped_id), [timeline, *energy_sections]))
    description = describe_truncation(len(views), meter_count, _METER_SELECTION_CRITERION) or "One meter in detail."
    return ViewSelector("Meter", description, views)


def _build_meters_section(meter_totals: pl.DataFrame) -> Section:
    column_specs = {"energy_kwh": build_column_spec("Import, kWh", 1, bar=True)}
    if meter_totals["export_kwh"].sum():
        column_specs["export_kwh"] = build_column_spec("Export, kWh", 1)
    if meter_totals["cost"].sum():
        column_specs["cost"] = build_column_spec("Cost", 2)
    column_specs["covered_days"] = build_column_spec("Days of readings", 1)
    column_specs["first_date"] = build_column_spec("From")
    column_specs["last_date"] = build_column_spec("To")

    listed_meters = meter_totals.head(MAX_TABLE_ROWS).select("meter_id", *column_specs)
    rows = [[unescape_cell(escaped_id), *cell_values] for escaped_id, *cell_values in listed_meters.rows()]
    description = describe_truncation(len(rows), len(meter_totals), _METER_SELECTION_CRITERION)
    return Section("Meters", description, [build_table_chart(["Meter", *column_specs.values()], rows)])


def _build_alerts_section(alerts: AlertSummary, timezone: str) -> Section:
    description = ""
    if alerts.alert_count:
        rule_counts = ", ".join(f"{alert_count:,} {rule}" for rule, alert_count in alerts.counts_by_rule.rows())
        description = f"{rule_counts}. {describe_truncation(len(alerts.latest_alerts), alerts.alert_count, 'latest')}"
    columns = [build_column_spec("Raised", time=True), "Meter", "Rule", "Message"]
    table = build_table_chart(columns, alerts.latest_alerts.rows(), timeZone=timezone, empty="No alert was raised.")
    return Section("Alerts", description, [table])


def _build_data_quality_section(
    result_directory: Path, meter_totals: pl.DataFrame, row_counts: Mapping[str, int], diagnostics: Sequence[str]
) -> Section:
    total_row_count = sum(row_counts.values()) or 1
    status_columns = ["Rows", build_column_spec("Count", 0, bar=True), build_column_spec("Share, %", 2)]
    status_rows = [
        [row_status, row_count, 100 * row_count / total_row_count] for row_status, row_count in row_counts.items()
    ]
    tables = [build_table_chart(status_columns, status_rows)]

    rejection_reasons = scan_rejected_rows(result_directory)
    if len(rejection_reasons):
        reason_columns = ["Reason in refused.csv", build_column_spec("Rows", 0), build_column_spec("First line", 0)]
        tables.append(build_table_chart(reason_columns, rejection_reasons.rows()))
    return Section("Data quality", _describe_coverage(meter_totals), tables, diagnostics)


def _describe_coverage(meter_totals: pl.DataFrame) -> str:
    if meter_totals.is_empty():
        return ""
    calendar_day_counts = (meter_totals["last_date"] - meter_totals["first_date"]).dt.total_days() + 1
    covered_days = float(meter_totals["covered_days"].sum())
    unit = "meter-days" if len(meter_totals) > 1 else "days"
    return (
        f"Readings cover {_format_quantity(covered_days)} of the {calendar_day_counts.sum():,} {unit} from the first "
        "date to the last. No energy is counted for gaps."
    )
