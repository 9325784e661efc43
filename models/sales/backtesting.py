"""A rolling-origin backtest of a forecast method, compared with the seasonal naive forecast and statsforecast."""

import time
from collections import defaultdict
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass, field
from typing import NamedTuple

import numpy as np
from threadpoolctl import threadpool_limits

from ...schemas.errors import WattsiftError, require_extra
from ...schemas.months import format_iso_month
from .calendar import resolve_country
from .forecast import ForecastColumns, compute_forecast_columns, get_forecast_function
from .metrics import INTERVAL_LEVELS, ForecastScore
from .preprocessing import build_forecast_input
from .regions import ForecastOptions
from .series import FloatArray, ForecastInput, SalesSeries, forecast_seasonal_naive, get_default_origin

PEER_MODELS = ("AutoETS", "AutoARIMA", "AutoTheta")
"""The names of the statsforecast models that the commands compare with."""

_DEFAULT_ORIGIN_COUNT = 5
_MAX_REPORTED_SKIPS = 5

ForecastsByModel = dict[str, ForecastColumns]
"""For each model name, the column `forecast_mwh`, and the interval bounds if the model has them."""
Forecaster = Callable[[ForecastInput], ForecastsByModel]


class BacktestForecast(NamedTuple):
    series: SalesSeries
    origin: int
    model_name: str
    forecast_columns: ForecastColumns


@dataclass
class BacktestResult:
    scores: dict[str, ForecastScore] = field(default_factory=lambda: defaultdict(ForecastScore))
    """The score of each model, by its name."""
    skip_messages: list[str] = field(default_factory=list)
    """One message for each pair of region and origin that could not be scored."""
    origins: set[int] = field(default_factory=set)
    """The origins from which at least one region was scored."""
    latest_forecasts: dict[str, BacktestForecast] = field(default_factory=dict)
    """For each region, the tested method's forecast from the last origin."""


def select_backtest_origins(regions: Sequence[SalesSeries], horizon: int) -> list[int]:
    """Return five origins a year apart. The last is `horizon` months before the end of the sales in `regions`."""
    last_origin = get_default_origin(regions) - horizon
    first_origin = last_origin - 12 * (_DEFAULT_ORIGIN_COUNT - 1)
    return list(range(first_origin, last_origin + 1, 12))


def run_backtest(
    regions: Sequence[SalesSeries],
    origins: Iterable[int],
    options: ForecastOptions,
    peers: Sequence[str],
    on_forecast: Callable[[], None],
) -> BacktestResult:
    """Forecast each of `regions` from each of `origins`, and pool the errors of each model.

    `peers` names statsforecast models, which always forecast ex ante. `on_forecast` is called after each pair of region
    and origin. Raise `WattsiftError` if no pair can be scored.
    """
    result = BacktestResult()
    forecasters = [_create_method_forecaster(options), *map(_create_peer_forecaster, peers)]
    model_name = "ensemble" if options.method == "paper" else "wattsift"
    with threadpool_limits(1):
        for origin in sorted(origins):
            for series in regions:
                try:
                    columns = _score_origin(result.scores, forecasters, series, origin, options)[model_name]
                    result.origins.add(origin)
                    result.latest_forecasts[series.region] = BacktestForecast(series, origin, model_name, columns)
                except WattsiftError as error:
                    result.skip_messages.append(f"{series.region} from {format_iso_month(origin)}: {error}")
                on_forecast()
    if not result.scores:
        raise WattsiftError("\n".join(["Nothing could be scored.", *result.skip_messages[:_MAX_REPORTED_SKIPS]]))
    return result


def _score_origin(
    scores: dict[str, ForecastScore],
    forecasters: Sequence[Forecaster],
    series: SalesSeries,
    origin: int,
    options: ForecastOptions,
) -> ForecastsByModel:
    """Run `forecasters` on `series` from `origin`, add the errors to `scores`, and return the forecasts."""
    actual_mwh: FloatArray = series.slice_months(origin, origin + options.horizon).sales_mwh
    if not (actual_mwh > 0).any():
        raise WattsiftError("It has no sales to score against.")
    country = resolve_country(series.region, options.country)
    forecast_input = build_forecast_input(series, origin, options.horizon, options.known_inputs, country)
    naive_mwh = forecast_seasonal_naive(forecast_input)
    # Every model is scored on the same months.
    is_scored = (actual_mwh > 0) & ~np.isnan(naive_mwh)

    all_forecasts: ForecastsByModel = {}
    for forecaster in forecasters:
        start_time_s = time.process_time()
        forecasts = forecaster(forecast_input)
        cpu_time_s = time.process_time() - start_time_s
        for model_name, columns in forecasts.items():
            scores[model_name].add_forecast(series.region, columns, actual_mwh, is_scored)
            # The time of models that are fitted together can't be attributed to any one of them.
            if len(forecasts) == 1:
                scores[model_name].cpu_time_s += cpu_time_s
        all_forecasts |= forecasts
    scores["seasonal naive"].add_forecast(series.region, {"forecast_mwh": naive_mwh}, actual_mwh, is_scored)
    return all_forecasts


def _create_method_forecaster(options: ForecastOptions) -> Forecaster:
    # For the paper's method, this also checks that the `train` extra is installed.
    forecast_function = get_forecast_function(options.method)
    if options.method == "paper":
        from .training.paper_ensemble import forecast_with_paper_models

        def run_paper_models(forecast_input: ForecastInput) -> ForecastsByModel:
            forecasts_mwh = forecast_with_paper_models(forecast_input)
            return {model_name: {"forecast_mwh": forecast_mwh} for model_name, forecast_mwh in forecasts_mwh.items()}

        return run_paper_models

    def run_default_method(forecast_input: ForecastInput) -> ForecastsByModel:
        estimate = forecast_function(forecast_input)
        return {"wattsift": compute_forecast_columns(forecast_input, estimate, options.growth_pct)}

    return run_default_method


def _create_peer_forecaster(model_name: str) -> Forecaster:
    with require_extra("peers"):
        from statsforecast import models  # pyright: ignore[reportMissingImports]
    from .training.paper_features import impute_missing_months

    def run_peer_model(forecast_input: ForecastInput) -> ForecastsByModel:
        model = getattr(models, model_name)(season_length=12)
        sales_mwh = impute_missing_months(forecast_input.history.sales_mwh)
        prediction = model.forecast(sales_mwh, forecast_input.horizon, level=list(INTERVAL_LEVELS))
        columns = {"forecast_mwh": np.asarray(prediction["mean"])}
        for level in INTERVAL_LEVELS:
            columns[f"lower_{level}"] = np.asarray(prediction[f"lo-{level}"])
            columns[f"upper_{level}"] = np.asarray(prediction[f"hi-{level}"])
        return {model_name: columns}

    return run_peer_model
