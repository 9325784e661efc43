"""Backtest the sales forecast from rolling origins, and format the scores as Markdown."""

import math
from collections.abc import Callable, Iterable, Sequence

from ..models.sales.backtesting import BacktestResult, run_backtest, select_backtest_origins
from ..models.sales.metrics import INTERVAL_LEVELS
from ..models.sales.regions import ForecastOptions
from ..models.sales.series import SalesSeries
from .writers.markdown import format_markdown_table


def default_origins(regions: Sequence[SalesSeries], horizon: int) -> list[int]:
    """Return five origins 12 months apart. After the last, `regions` has `horizon` months of sales to score."""
    return select_backtest_origins(regions, horizon)


def backtest(
    regions: Sequence[SalesSeries],
    origins: Iterable[int],
    options: ForecastOptions,
    peers: Sequence[str] = (),
    on_forecast: Callable[[], None] = lambda: None,
) -> BacktestResult:
    """Forecast each of `regions` from each of `origins`, and return the pooled scores of each model.

    `peers` names statsforecast models to compare with, which always forecast ex ante. `on_forecast` is called after
    each pair of region and origin.
    """
    return run_backtest(regions, origins, options, peers, on_forecast)


def format_backtest_scores(result: BacktestResult) -> str:
    """Return a Markdown table with the MAPE, interval coverage and CPU time of each model in `result`."""
    rows = [["Model", "MAPE, %", *(f"In {level}% interval, %" for level in INTERVAL_LEVELS), "Seconds"]]
    for model_name, score in result.scores.items():
        coverages = [score.compute_interval_coverage(level) for level in INTERVAL_LEVELS]
        coverage_cells = ["" if math.isnan(coverage) else f"{coverage:.0f}" for coverage in coverages]
        time_cell = f"{score.cpu_time_s:.2f}" if score.cpu_time_s else ""
        rows.append([model_name, f"{score.mape:.2f}", *coverage_cells, time_cell])
    return format_markdown_table(rows)
