"""The HTML reports of the commands `forecast` and `evaluate sales`."""

from collections.abc import Sequence
from pathlib import Path

import numpy as np

from ...models.sales.backtesting import BacktestForecast, BacktestResult
from ...models.sales.forecast import PREDICTION_BOUND_Z_SCORES, ForecastColumns
from ...models.sales.metrics import INTERVAL_LEVELS
from ...models.sales.regions import ForecastResult, RegionForecast
from ...models.sales.series import FloatArray, SalesSeries
from ...schemas.months import format_iso_month
from .page import (
    MAX_TABLE_ROWS,
    Chart,
    ReportPage,
    Section,
    ViewSelector,
    build_column_spec,
    build_table_chart,
    describe_truncation,
    write_page,
)

_MAX_REGION_VIEWS = 100
_CHART_HISTORY_MONTHS = 60
_MAX_SUMMARY_MONTHS = 12


def write_forecast_report(csv_path: Path, input_name: str, result: ForecastResult) -> Path:
    """Write the report of `result` in the directory of `csv_path`, and return its path. `input_name` is its title."""
    forecasts = sorted(result.regions.items(), key=lambda item: -item[1].columns["forecast_mwh"].sum())
    forecast_input = forecasts[0][1].forecast_input
    views = [(region, _build_region_sections(region, forecast)) for region, forecast in forecasts[:_MAX_REGION_VIEWS]]
    region_diagnostics = [
        f"{region}: {diagnostic}"
        for region, forecast in forecasts
        for diagnostic in forecast.forecast_input.diagnostics
    ]
    sections = [
        ViewSelector("Region", describe_truncation(len(views), len(forecasts), "largest"), views),
        _build_summary_section(forecasts, min(forecast_input.horizon, _MAX_SUMMARY_MONTHS)),
        _build_quality_section([*result.diagnostics, *result.format_rejections(), *region_diagnostics]),
    ]
    tiles = {
        "region(s) forecast": f"{len(forecasts):,}",
        "first month": format_iso_month(forecast_input.origin),
        "horizon, months": str(forecast_input.horizon),
        "region(s) rejected": f"{len(result.rejected_regions):,}",
    }
    preposition = "with" if forecast_input.is_ex_post else "without"
    description = f"Monthly sales, forecast {preposition} the weather and GDP of the forecast months."
    page = ReportPage("forecast", input_name, description, tiles, sections)
    return write_page(page, csv_path.parent, f"{csv_path.stem}-")


def write_backtest_report(
    folder: Path | str, name: str, result: BacktestResult, diagnostics: Sequence[str] = ()
) -> Path:
    """Write the report of `result` in the directory `folder`, and return its path. `name` is its title."""
    forecasts = result.latest_forecasts
    regions = sorted(forecasts, key=lambda region: -forecasts[region].forecast_columns["forecast_mwh"].sum())
    views = [(region, [_build_backtest_section(forecasts[region])]) for region in regions[:_MAX_REGION_VIEWS]]
    sections = [
        _build_accuracy_section(result),
        ViewSelector("Region", describe_truncation(len(views), len(regions), "largest"), views),
        _build_region_mape_section(result, regions),
        _build_quality_section([*diagnostics, *result.skip_messages]),
    ]
    tiles = {f"MAPE of {model_name}": f"{score.mape:.2f}%" for model_name, score in result.scores.items()}
    origins_text = ", ".join(map(format_iso_month, sorted(result.origins)))
    description = f"A rolling backtest of {len(regions):,} region(s), from {origins_text}."
    return write_page(ReportPage("evaluate sales", name, description, tiles, sections), Path(folder))


def _build_region_sections(region: str, forecast: RegionForecast) -> list[Section]:
    """Return the chart section and the monthly table section of the `forecast` for `region`."""
    forecast_input, columns = forecast
    origin = forecast_input.origin
    chart = _build_forecast_chart(forecast_input.history, origin, columns, sales_stop_month=origin)
    chart.options["baseline"] = {"name": "seasonal naive", "values": columns["seasonal_naive_mwh"]}
    titles_by_column = {"forecast_mwh": "Forecast"}
    titles_by_column |= {bound: f"{bound.capitalize().replace('_', ' ')}%" for bound in PREDICTION_BOUND_Z_SCORES}
    decimal_count = _choose_decimal_count(columns["forecast_mwh"])
    header = ["Month", *(build_column_spec(f"{title}, MWh", decimal_count) for title in titles_by_column.values())]
    rows = zip(chart.options["months"], *(columns[column_name] for column_name in titles_by_column), strict=True)
    description = "The darker band is the 80% prediction interval. Seasonal naive repeats the last year."
    return [Section(region, description, [chart]), Section("By month", "", [build_table_chart(header, rows)])]


def _build_summary_section(forecasts: Sequence[tuple[str, RegionForecast]], month_count: int) -> Section:
    """Return a table section that compares the first `month_count` months of `forecasts` with the previous year."""
    rows = []
    for region, (forecast_input, columns) in forecasts[:MAX_TABLE_ROWS]:
        forecast_mwh = columns["forecast_mwh"][:month_count].sum()
        start_month_index = forecast_input.origin - 12
        previous_mwh = forecast_input.history.slice_months(
            start_month_index, start_month_index + month_count
        ).sales_mwh.sum()
        rows.append([region, forecast_mwh, previous_mwh, 100 * (forecast_mwh / previous_mwh - 1)])
    _, smallest_forecast = forecasts[-1]
    decimal_count = _choose_decimal_count(smallest_forecast.columns["forecast_mwh"])
    header = [
        "Region",
        build_column_spec("Forecast, MWh", decimal_count, bar=True),
        build_column_spec("Previous year, MWh", decimal_count),
        build_column_spec("Change, %", 1),
    ]
    description = describe_truncation(len(rows), len(forecasts), "largest")
    return Section(f"The next {month_count} month(s)", description, [build_table_chart(header, rows)])


def _build_accuracy_section(result: BacktestResult) -> Section:
    header = [
        "Model",
        build_column_spec("MAPE, %", 2, bar=True),
        *(build_column_spec(f"In {level}% interval, %", 0) for level in INTERVAL_LEVELS),
    ]
    rows = [
        [model_name, score.mape, *map(score.compute_interval_coverage, INTERVAL_LEVELS)]
        for model_name, score in result.scores.items()
    ]
    description = "MAPE is the mean absolute percentage error. An 80% interval should contain 80% of the months."
    return Section("Accuracy", description, [build_table_chart(header, rows)])


def _build_region_mape_section(result: BacktestResult, regions: Sequence[str]) -> Section:
    header = ["Region", *(build_column_spec(model_name, 2) for model_name in result.scores)]
    rows = [
        [region, *(score.compute_region_mape(region) for score in result.scores.values())]
        for region in regions[:MAX_TABLE_ROWS]
    ]
    description = describe_truncation(len(rows), len(regions), "largest")
    return Section("MAPE by region, %", description, [build_table_chart(header, rows)])


def _build_backtest_section(forecast: BacktestForecast) -> Section:
    series, origin, model_name, columns = forecast
    chart = _build_forecast_chart(series, origin, columns, sales_stop_month=origin + len(columns["forecast_mwh"]))
    description = (
        f"The forecast of {model_name} from the last origin, {format_iso_month(origin)}, and the actual sales."
    )
    return Section(series.region, description, [chart])


def _build_forecast_chart(series: SalesSeries, origin: int, columns: ForecastColumns, sales_stop_month: int) -> Chart:
    """Return a chart of the forecast `columns` from `origin`, and the sales of `series` before `sales_stop_month`."""
    first_month_index = max(series.first_month, origin - _CHART_HISTORY_MONTHS)
    sales_mwh = series.slice_months(first_month_index, sales_stop_month).sales_mwh
    forecast_mwh = columns["forecast_mwh"]
    options = {
        "months": [format_iso_month(month_index) for month_index in range(origin, origin + len(forecast_mwh))],
        "forecast": forecast_mwh,
        "history": {
            "months": [format_iso_month(month_index) for month_index in range(first_month_index, sales_stop_month)],
            "values": np.where(sales_mwh > 0, sales_mwh, np.nan),
        },
        **{bound: columns.get(bound) for bound in PREDICTION_BOUND_Z_SCORES},
    }
    return Chart("forecast", options)


def _choose_decimal_count(values_mwh: FloatArray) -> int:
    return 0 if values_mwh.min() >= 100 else 3


def _build_quality_section(diagnostics: Sequence[str]) -> Section:
    charts = [] if diagnostics else [build_table_chart([], [], empty="No data was excluded.")]
    return Section("Data quality", "", charts, diagnostics)
