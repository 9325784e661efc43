"""Join a region's sales, daily weather and GDP by month. Files and topics share these rules."""

from calendar import monthrange
from collections import defaultdict
from collections.abc import Iterable, Mapping
from operator import attrgetter
from typing import NamedTuple

import numpy as np

from ...schemas.months import get_month_index
from ...schemas.regions import COOLING_BASE_C, HEATING_BASE_C
from ...schemas.sales import BilledSales, DailyWeather
from .covariates import compute_degree_days, get_monthly_gdp
from .series import COVARIATE_NAMES, SalesSeries

MonthlyValues = tuple[float | None, ...]
"""The values of one month, with None for a missing value."""

_MISSING_WEATHER = (None, None, None)
_MIN_WEATHER_COVERAGE = 0.8
"""The fraction of a month's days that must have a temperature."""
_get_billed_covariates = attrgetter(*COVARIATE_NAMES)


class DegreeDayBases(NamedTuple):
    """The base temperatures of cooling and heating degree days, in Celsius."""

    cooling_c: float = COOLING_BASE_C
    heating_c: float = HEATING_BASE_C


def aggregate_monthly_weather(
    month: int, temperatures_by_day: Mapping[int, float], bases: DegreeDayBases
) -> MonthlyValues:
    """Return the `mean_temp_c`, `cdd` and `hdd` of `month`, or three Nones if too few days have a temperature."""
    if not temperatures_by_day:
        return _MISSING_WEATHER
    _, day_count = monthrange(month // 12, month % 12 + 1)
    if len(temperatures_by_day) < _MIN_WEATHER_COVERAGE * day_count:
        return _MISSING_WEATHER
    temperatures_c = np.array([temperatures_by_day[day_of_month] for day_of_month in sorted(temperatures_by_day)])
    return compute_degree_days(temperatures_c, day_count, bases.cooling_c, bases.heating_c)


def aggregate_weather_by_month(records: Iterable[DailyWeather], bases: DegreeDayBases) -> dict[int, MonthlyValues]:
    """Return the weather of each month in `records`. A later record replaces an earlier one of the same date."""
    temperatures_by_month: dict[int, dict[int, float]] = defaultdict(dict)
    for record in records:
        temperatures_by_month[get_month_index(record.date)][record.date.day] = record.mean_temp_c
    return {
        month: aggregate_monthly_weather(month, temperatures_by_day, bases)
        for month, temperatures_by_day in temperatures_by_month.items()
    }


def merge_covariates(billed_sales: BilledSales | None, weather: MonthlyValues, gdp: float | None) -> MonthlyValues:
    """Return a month's covariates, in the order of COVARIATE_NAMES.

    Values in `billed_sales` take precedence over `weather` and `gdp`, because its degree days may use other bases.
    """
    fallbacks = (*weather, gdp)
    if billed_sales is None:
        return fallbacks
    value_fallback_pairs = zip(_get_billed_covariates(billed_sales), fallbacks, strict=True)
    return tuple([fallback if value is None else value for value, fallback in value_fallback_pairs])


def build_sales_series(region: str, values_by_month: Mapping[int, MonthlyValues]) -> SalesSeries:
    """Return the series for `values_by_month`, whose tuples hold a month's sales followed by its covariates."""
    first_month = min(values_by_month)
    month_count = max(values_by_month) - first_month + 1
    value_matrix = np.full((month_count, 1 + len(COVARIATE_NAMES)), np.nan)
    row_indices = [month - first_month for month in values_by_month]
    value_matrix[row_indices] = np.array(list(values_by_month.values()), np.float64)
    return SalesSeries(region, first_month, sales_mwh=value_matrix[:, 0], covariates=value_matrix[:, 1:])


def join_sales_with_covariates(
    region: str,
    billed_by_month: Mapping[int, BilledSales],
    weather_by_month: Mapping[int, MonthlyValues],
    gdp_by_period: Mapping[str, float],
) -> SalesSeries:
    """Return the series of `region` through the last month in any of the three mappings."""
    gdp_year_ends = [int(period[:4]) * 12 + 11 for period in gdp_by_period]
    first_month = min([*billed_by_month, *weather_by_month])
    last_month = max([*billed_by_month, *weather_by_month, *gdp_year_ends])
    values_by_month = {}
    for month in range(first_month, last_month + 1):
        billed_sales = billed_by_month.get(month)
        weather = weather_by_month.get(month, _MISSING_WEATHER)
        covariates = merge_covariates(billed_sales, weather, get_monthly_gdp(month, gdp_by_period))
        values_by_month[month] = (billed_sales.sales_mwh if billed_sales else None, *covariates)
    return build_sales_series(region, values_by_month)
