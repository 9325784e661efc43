"""The record types of the sales topics. Inputs may have any key, and outputs are keyed by region."""

import datetime
from typing import Annotated, Literal

from msgspec import Meta, Struct

from .months import YEAR_PATTERN, IsoMonth
from .regions import RegionName

SALES_FIELD_RANGES = {
    "sales_mwh": (-1e15, 1e15),
    "mean_temp_c": (-70, 55),
    "cdd": (0, 3000),
    "hdd": (0, 3000),
    "gdp": (1e-9, 1e20),
}


def _build_range_constraint(field_name: str) -> Meta:
    minimum, maximum = SALES_FIELD_RANGES[field_name]
    return Meta(ge=minimum, le=maximum)


TEMPERATURE_CONSTRAINT = _build_range_constraint("mean_temp_c")
_SALES_CONSTRAINT = _build_range_constraint("sales_mwh")
_DEGREE_DAYS_CONSTRAINT = _build_range_constraint("cdd")
_GDP_CONSTRAINT = _build_range_constraint("gdp")


class BilledSales(Struct, frozen=True, omit_defaults=True):
    """A month's billed sales, optionally with its weather and GDP. It replaces an earlier record for that month."""

    region: RegionName
    month: IsoMonth
    sales_mwh: Annotated[float, _SALES_CONSTRAINT] | None
    mean_temp_c: Annotated[float, TEMPERATURE_CONSTRAINT] | None = None
    cdd: Annotated[float, _DEGREE_DAYS_CONSTRAINT] | None = None
    hdd: Annotated[float, _DEGREE_DAYS_CONSTRAINT] | None = None
    gdp: Annotated[float, _GDP_CONSTRAINT] | None = None


class DailyWeather(Struct, frozen=True):
    """A local day's mean temperature. It replaces an earlier record for that day."""

    region: RegionName
    date: datetime.date
    mean_temp_c: Annotated[float, TEMPERATURE_CONSTRAINT]


class EconomicIndicator(Struct, frozen=True):
    """Real GDP as a level or an index, on the same scale for all periods, such as an annual rate."""

    region: RegionName
    period: Annotated[str, Meta(pattern=f"^{YEAR_PATTERN}(-Q[1-4]|-0[1-9]|-1[0-2])?$", max_length=7)]
    gdp: Annotated[float, _GDP_CONSTRAINT]


class MonthlyFeatures(Struct, frozen=True, kw_only=True):
    """The forecast inputs of one region and month. A later record with the same `id` replaces it."""

    id: str
    region: str
    month: IsoMonth
    revision: int
    closed: Annotated[bool, Meta(description="The month has ended, and its sales have arrived or are overdue.")]
    sales_mwh: Annotated[
        float | None, Meta(description="The sales that the forecast uses. Null marks a missing month.")
    ]
    source: Literal["billed", "metered"] | None
    billed_mwh: float | None
    metered_mwh: Annotated[float | None, Meta(description="The sum of the meters' imports, not scaled by `coverage`.")]
    exported_mwh: float | None
    meters: Annotated[
        int | None,
        Meta(description="The expected meter count: the highest daily count in this and the three previous months."),
    ]
    coverage: Annotated[
        float | None, Meta(description="The fraction of the expected meters' time that readings cover.")
    ]
    mean_temp_c: float | None
    cdd: float | None
    hdd: float | None
    gdp: float | None
    holidays: int
    format: Literal[1] = 1


class MonthForecast(Struct, frozen=True):
    month: IsoMonth
    forecast_mwh: float
    lower_80: float
    upper_80: float
    lower_95: float
    upper_95: float
    seasonal_naive_mwh: float | None
    hot_mwh: Annotated[
        float | None, Meta(description="The hot scenario. It and `cold_mwh` are null for a region without weather.")
    ]
    cold_mwh: float | None
    high_growth_mwh: float
    low_growth_mwh: float
    trend_mwh: Annotated[
        float | None,
        Meta(description="The trend. The trend, season, weather and calendar components sum to `forecast_mwh`."),
    ]
    season_mwh: float | None
    weather_mwh: float | None
    calendar_mwh: float | None


class SalesForecast(Struct, frozen=True, kw_only=True):
    """A region's ex ante forecast. The latest record of a region supersedes the earlier ones."""

    id: str
    region: str
    origin: Annotated[IsoMonth, Meta(description="The first forecast month.")]
    revision: Annotated[int, Meta(description="The sequence number of this forecast within the region.")]
    input_version: Annotated[str, Meta(description="A hash of the monthly values that the forecast is based on.")]
    method: str
    months: list[MonthForecast]
    notes: list[str]
    format: Literal[1] = 1
