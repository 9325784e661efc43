"""Compare the accuracy of sales forecasts with other models: python -m benchmarks.sales [--write] [PART...]"""

from collections.abc import Sequence
from pathlib import Path
from typing import NamedTuple

from joblib import Parallel, delayed

from wattsift.models.sales.backtesting import PEER_MODELS, BacktestResult
from wattsift.models.sales.forecast import ForecastMethod
from wattsift.models.sales.metrics import INTERVAL_LEVELS, ForecastScore
from wattsift.models.sales.regions import ForecastOptions
from wattsift.models.sales.series import SalesSeries
from wattsift.reports.backtest import backtest
from wattsift.reports.forecasting import Sources, read_regions
from wattsift.reports.writers.markdown import format_markdown_table

from .harness import run_data_benchmarks


class BacktestDataset(NamedTuple):
    name: str
    file_stem: str
    regions: Sequence[str] = ()
    """The names of the regions to score. An empty sequence selects all regions in the file."""
    origin_years: Sequence[int] = range(2015, 2020)
    """The years whose January is a forecast origin."""
    horizon: int = 24
    """The forecast horizon in months."""


_LARGEST_STATES = [f"US-{state}" for state in ("TX", "CA", "FL", "OH", "NY", "PA", "IL", "GA", "NC", "VA", "IN", "MI")]
KOREA_DATASET = BacktestDataset("Korea", "kr_national")
US_DATASET = BacktestDataset("US", "us_national")
_DATASETS_WITH_COVARIATES = (
    KOREA_DATASET,
    BacktestDataset("16 provinces", "kr_provinces"),
    US_DATASET,
    BacktestDataset("12 states", "us_states", _LARGEST_STATES),
)
_DATASETS = (*_DATASETS_WITH_COVARIATES, BacktestDataset("ENTSO-E", "entsoe35", origin_years=[2014], horizon=12))
_PUBLISHED_MAPE = {
    "lstm": "1.94",
    "xgboost": "2.45",
    "ensemble": "1.87",
    "regression 1": "over 2.45",
    "regression 2": "over 2.45",
}


def _read_dataset(data_directory: Path, dataset: BacktestDataset) -> list[SalesSeries]:
    regions = read_regions(data_directory / "sales" / f"{dataset.file_stem}.csv", Sources()).regions
    return [series for series in regions if not dataset.regions or series.region in dataset.regions]


def backtest_dataset(
    data_directory: Path,
    dataset: BacktestDataset,
    is_ex_post: bool,
    peers: Sequence[str] = (),
    method: ForecastMethod = "default",
) -> BacktestResult:
    """Backtest `method` and `peers` on `dataset`. Raise `RuntimeError` if any region and origin can't be scored."""
    options = ForecastOptions(horizon=dataset.horizon, known_inputs=is_ex_post, method=method)
    origins = [12 * year for year in dataset.origin_years]
    result = backtest(_read_dataset(data_directory, dataset), origins, options, peers)
    if result.skip_messages:
        raise RuntimeError(f"Every series must be scored, but some were skipped: {result.skip_messages}")
    return result


def measure_accuracy(data_directory: Path) -> str:
    """Return Markdown tables of the MAPE and the interval coverage on each of `_DATASETS` in `data_directory`."""
    ex_ante_results = Parallel(n_jobs=-1)(
        delayed(backtest_dataset)(data_directory, dataset, is_ex_post=False, peers=PEER_MODELS) for dataset in _DATASETS
    )
    ex_post_results = [
        backtest_dataset(data_directory, dataset, is_ex_post=True) for dataset in _DATASETS_WITH_COVARIATES
    ]
    dataset_names = [dataset.name for dataset in _DATASETS]
    mape_rows = [["MAPE, %", *dataset_names]]
    for model_name in ("seasonal naive", *PEER_MODELS):
        mape_cells = [f"{result.scores[model_name].mape:.2f}" for result in ex_ante_results]
        mape_rows.append([f"Blind: {model_name}", *mape_cells])
    coverage_rows = [["Values inside the 80% and 95% intervals, %", *dataset_names, "Pooled"]]
    for mode, results in (("Blind", ex_ante_results), ("Known inputs", ex_post_results)):
        scores = [result.scores["wattsift"] for result in results]
        padding = [""] * (len(_DATASETS) - len(scores))
        mape_rows.append([f"**{mode}: wattsift**", *(f"**{score.mape:.2f}**" for score in scores), *padding])
        coverage_rows.append([mode, *map(_format_coverage, scores), *padding, _format_coverage(_pool_coverage(scores))])
    return f"{format_markdown_table(mape_rows)}\n\n{format_markdown_table(coverage_rows)}"


def _pool_coverage(scores: Sequence[ForecastScore]) -> ForecastScore:
    """Return a `ForecastScore` with the concatenated `interval_hits` of `scores`."""
    interval_hits = {
        level: [hit_indicators for score in scores for hit_indicators in score.interval_hits[level]]
        for level in INTERVAL_LEVELS
    }
    return ForecastScore(interval_hits=interval_hits)


def _format_coverage(score: ForecastScore) -> str:
    return "; ".join(f"{score.compute_interval_coverage(level):.0f}" for level in INTERVAL_LEVELS)


def measure_paper_accuracy(data_directory: Path) -> str:
    """Return a Markdown table of `_PUBLISHED_MAPE` and the MAPE of the method "paper" on KOREA_DATASET."""
    results = Parallel(n_jobs=-1)(
        delayed(backtest_dataset)(data_directory, KOREA_DATASET, is_ex_post, method="paper")
        for is_ex_post in (True, False)
    )
    rows = [["MAPE, %", "Published, known inputs", "Ours, known inputs", "Ours, blind"]]
    for model_name, published_mape in _PUBLISHED_MAPE.items():
        rows.append([model_name, published_mape, *(f"{result.scores[model_name].mape:.2f}" for result in results)])
    return format_markdown_table(rows)


def measure_forecast_speed(data_directory: Path) -> tuple[str, str]:
    """Return the label and result text of a CPU time comparison with AutoARIMA on the US sales in `data_directory`."""
    regions = _read_dataset(data_directory, BacktestDataset("All states", "us_states"))
    scores = backtest(regions, [2023 * 12], ForecastOptions(), ["AutoARIMA"]).scores
    wattsift_time_s = scores["wattsift"].cpu_time_s
    arima_time_s = scores["AutoARIMA"].cpu_time_s
    return (
        f"The default forecast for {len(regions)} US states from 2023, without start-up",
        f"{wattsift_time_s:.2f} s of CPU; statsforecast's AutoARIMA takes {arima_time_s:.0f} s, "
        f"{arima_time_s / wattsift_time_s:.0f} times as long",
    )


if __name__ == "__main__":
    run_data_benchmarks(__doc__, "forecasts.md", {"accuracy": measure_accuracy, "paper": measure_paper_accuracy})
