"""Forecast several regions, and reconcile their forecasts with that of their total."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from typing import NamedTuple

from ...schemas.errors import WattsiftError
from .calendar import resolve_country
from .forecast import (
    ForecastColumns,
    ForecastMethod,
    SalesEstimate,
    compute_forecast_columns,
    get_forecast_function,
    limit_to_one_thread,
)
from .preprocessing import build_forecast_input
from .reconciliation import build_total_series, detect_total_region, is_sum_of_others, reconcile_estimates
from .series import MAX_HORIZON_MONTHS, ForecastInput, SalesSeries

_NAMED_TOTAL_TOLERANCE = 0.05
"""The maximum relative difference between the sales of the region `ForecastOptions.total` and the others' sum."""


@dataclass(frozen=True)
class ForecastOptions:
    horizon: int = 24
    """The number of months to forecast."""
    known_inputs: bool = False
    """Forecast ex post, with the weather and GDP of the forecast months."""
    method: ForecastMethod = "default"
    country: str | None = None
    """The ISO code of the country whose holidays are used. The default is the code that a region's name starts with."""
    growth_pct: float = 2.0
    """The annual growth that the high and low scenarios add and subtract."""
    total: str | None = None
    """The region that the others sum to, or a new name for their sum. By default it is detected from the history."""

    def __post_init__(self) -> None:
        if self.country:
            resolve_country("", self.country)
        if not 1 <= self.horizon <= MAX_HORIZON_MONTHS or not 0 <= self.growth_pct < 100:
            raise WattsiftError(f"The horizon must be 1 to {MAX_HORIZON_MONTHS} months, and the growth 0 to 100%.")


class RegionForecast(NamedTuple):
    forecast_input: ForecastInput
    columns: ForecastColumns


class ForecastResult(NamedTuple):
    regions: dict[str, RegionForecast]
    rejected_regions: dict[str, str]
    """The reason for each region that has no forecast."""
    diagnostics: list[str]
    """Messages about the whole run. Per-region messages are in `RegionForecast.forecast_input.diagnostics`."""

    def format_rejections(self) -> list[str]:
        """Return a message for each of `rejected_regions`."""
        return [f"{region} was not forecast. {reason}" for region, reason in self.rejected_regions.items()]


def forecast_regions(
    regions: Sequence[SalesSeries],
    origin: int,
    options: ForecastOptions,
    on_region: Callable[[], None] = lambda: None,
    rejection_reasons: Mapping[str, str] | None = None,
) -> ForecastResult:
    """Forecast each of `regions` independently from the month `origin`, and then reconcile them if they have a total.

    `on_region` is called after each region. `rejection_reasons` has the reason for each region that was rejected while
    reading, and so is not in `regions`.
    """
    forecast_function = get_forecast_function(options.method)
    inputs: dict[str, ForecastInput] = {}
    estimates: dict[str, SalesEstimate] = {}
    rejected_regions = dict(rejection_reasons or {})

    def estimate_region(series: SalesSeries, country: str | None) -> None:
        try:
            forecast_input = build_forecast_input(series, origin, options.horizon, options.known_inputs, country)
            estimates[series.region] = forecast_function(forecast_input)
            inputs[series.region] = forecast_input
        except WattsiftError as error:
            rejected_regions[series.region] = str(error)
        on_region()

    with limit_to_one_thread(options.method):
        for series in regions:
            estimate_region(series, resolve_country(series.region, options.country))
        detected_total = detect_total_region(list(inputs.values()))
        if options.total and detected_total not in (None, options.total):
            raise WattsiftError(
                f"{detected_total} is already the total of the other regions, so {options.total} can't be."
            )
        if options.total and options.total not in inputs and estimates and not rejected_regions:
            countries = {forecast_input.country for forecast_input in inputs.values()}
            common_country = countries.pop() if len(countries) == 1 else None
            estimate_region(build_total_series(options.total, list(inputs.values())), common_country)

    diagnostics = []
    total_region = options.total or detected_total
    if total_region:
        if rejected_regions or len(estimates) < 2:
            diagnostics.append(
                f"The regions were not reconciled with {total_region}, as that needs a forecast for each."
            )
        elif not is_sum_of_others(inputs[total_region], list(inputs.values()), _NAMED_TOTAL_TOLERANCE):
            raise WattsiftError(
                f"The other regions' recent sales don't add up to those of {total_region}, so it can't be their total."
            )
        else:
            estimates = reconcile_estimates(estimates, total_region)
            diagnostics.append(f"The other regions were reconciled to add up to {total_region}.")
    forecasts = {
        region: RegionForecast(inputs[region], compute_forecast_columns(inputs[region], estimate, options.growth_pct))
        for region, estimate in estimates.items()
    }
    return ForecastResult(forecasts, rejected_regions, diagnostics)
