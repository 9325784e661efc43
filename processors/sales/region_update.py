"""Compute the monthly features and the forecast to publish for a region, without modifying the region's state."""

import math

import msgspec

from ...models.sales.forecast import METHOD_VERSION
from ...models.sales.monthly_join import build_sales_series
from ...models.sales.regions import ForecastOptions, forecast_regions
from ...models.sales.series import COVARIATE_NAMES, MIN_HISTORY_MONTHS, SalesSeries
from ...schemas.errors import WattsiftError
from ...schemas.months import format_iso_month, parse_iso_month
from ...schemas.sales import MonthForecast, MonthlyFeatures, SalesForecast
from ..core.calendar import get_month_start_ms
from .features import compute_monthly_features
from .settings import SalesSettings
from .state import PublishedRevision, RegionHistory, RegionUpdate, compute_digest, compute_features_version


def compute_region_update(region: RegionHistory, now_ms: int, settings: SalesSettings) -> RegionUpdate:
    """Return the features and the forecast of `region` at `now_ms` that differ from the last published ones."""
    timezone = settings.get_timezone(region.name)
    all_features = list(compute_monthly_features(region, now_ms, settings))
    update = RegionUpdate(features=[], next_close_ms=0)
    for features in all_features:
        last_published = region.months[parse_iso_month(features.month)].last_published
        if compute_features_version(features) == last_published.version:
            continue
        update.features.append(msgspec.structs.replace(features, revision=last_published.revision + 1))
        if features.closed and features.billed_mwh is not None and features.source != "billed":
            detail = f"{features.month} was billed before its end. Send the sales of the full month."
            update.errors.append(("part_month", detail))

    open_months = [parse_iso_month(features.month) for features in all_features if not features.closed]
    if open_months:
        update.next_close_ms = get_month_start_ms(min(open_months) + 1, timezone) + round(settings.month_close_s * 1000)

    sales_indices = [index for index, features in enumerate(all_features) if (features.sales_mwh or 0) > 0]
    if sales_indices:
        _add_forecast(update, region, all_features[sales_indices[0] : sales_indices[-1] + 1], settings)
    return update


def _add_forecast(
    update: RegionUpdate, region: RegionHistory, history: list[MonthlyFeatures], settings: SalesSettings
) -> None:
    """Add a forecast or an error to `update`, unless `history` is unchanged since the last forecast of `region`."""
    # A new deployment that has only a few metered months is normal, so it produces no dead letter.
    if len(history) < MIN_HISTORY_MONTHS and not any(features.source == "billed" for features in history):
        return
    values_by_month = {
        parse_iso_month(features.month): (features.sales_mwh, *(getattr(features, name) for name in COVARIATE_NAMES))
        for features in history
    }
    method = f"{settings.forecast_method}-{METHOD_VERSION}"
    input_version = compute_digest(method, settings.country, values_by_month)
    last_published = region.state.last_published
    if input_version == last_published.version:
        return

    origin = max(values_by_month) + 1
    try:
        months, diagnostics = _forecast_series(build_sales_series(region.name, values_by_month), origin, settings)
    except Exception as error:  # No failure in one region may stop the other regions.
        update.last_published = PublishedRevision(last_published.revision, input_version)
        detail = str(error) if isinstance(error, WattsiftError) else f"Fitting failed: {error!r}"
        update.errors.append(("no_forecast", detail))
        return
    update.last_published = PublishedRevision(last_published.revision + 1, input_version)
    update.forecast = SalesForecast(
        id=compute_digest(region.name, update.last_published),
        region=region.name,
        origin=format_iso_month(origin),
        revision=update.last_published.revision,
        input_version=input_version,
        method=method,
        months=months,
        notes=diagnostics,
    )


def _forecast_series(
    series: SalesSeries, origin: int, settings: SalesSettings
) -> tuple[list[MonthForecast], list[str]]:
    """Return the forecast months of `series` from `origin`, and the diagnostics of the fit."""
    options = ForecastOptions(method=settings.forecast_method, country=settings.country)
    result = forecast_regions([series], origin, options)
    if result.rejected_regions:
        raise WattsiftError(result.rejected_regions[series.region])
    forecast_input, columns = result.regions[series.region]
    nullable_columns = {
        name: [value if math.isfinite(value) else None for value in column_values.tolist()]
        for name, column_values in columns.items()
    }
    rows = [
        {"month": format_iso_month(origin + month_offset)}
        | {name: column_values[month_offset] for name, column_values in nullable_columns.items()}
        for month_offset in range(forecast_input.horizon)
    ]
    return msgspec.convert(rows, list[MonthForecast]), forecast_input.diagnostics
