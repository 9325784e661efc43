"""Compute a region's monthly features from its billed sales, metered energy, weather and GDP."""

import math
from collections.abc import Collection, Iterator
from typing import Literal, NamedTuple

import numpy as np

from ...models.sales.calendar import count_days_by_month, resolve_country
from ...models.sales.covariates import get_monthly_gdp
from ...models.sales.monthly_join import DegreeDayBases, aggregate_monthly_weather, merge_covariates
from ...schemas.months import format_iso_month
from ...schemas.sales import MonthlyFeatures
from ...schemas.sales_agent_input import MeteredMonth
from ...schemas.times import DAY_MS
from ..core.calendar import get_month_start_ms
from .settings import SalesSettings
from .state import MonthState, RegionHistory, compute_digest

_JOULES_PER_MWH = 3.6e9
_MWH_DECIMALS = 9
_COVERAGE_DECIMALS = 6
_METER_EXPIRY_MONTHS = 3
"""A meter counts as expected for this many months after it last reported."""
_METER_COUNT_TOLERANCE = 0.05
"""The fraction of a day by which the covered time may exceed a number of meter-days without adding a meter."""
_MAX_UTC_OFFSET_MS = 14 * 3_600_000
"""A month may end this much earlier in the billing system's time zone than in the configured one."""
_CALIBRATION_MONTHS = 3
_MAX_UNCALIBRATED_RATIO = 1.5
"""The maximum ratio between metered and billed sales, in either direction, when no month has both."""


class _MeteredSummary(NamedTuple):
    """The metered energy of one month. Every field is None if no meter reported."""

    import_mwh: float | None = None
    export_mwh: float | None = None
    expected_meter_count: int | None = None
    coverage: float | None = None

    def extrapolate_sales(self, min_coverage: float) -> float | None:
        """Return the imported energy at full coverage, or None if the coverage is below `min_coverage`."""
        if self.import_mwh is None or self.coverage is None or self.coverage < min_coverage:
            return None
        return self.import_mwh / self.coverage


class _MeterAggregator:
    """Sums the partitions' metered totals, and tracks how many meters are expected to report."""

    def __init__(self) -> None:
        self._meter_counts_by_month: dict[int, int] = {}

    def summarize_month(
        self, month: int, metered_totals: Collection[MeteredMonth], duration_ms: int
    ) -> _MeteredSummary:
        """Summarize the `metered_totals` of `month`, which lasts `duration_ms`. Call in ascending month order."""
        daily_covered_ms = np.sum([total.covered_ms for total in metered_totals], axis=0)
        # The second-highest day is used, because the highest may have 25 hours or contain two daily readings.
        rank = -2 if np.count_nonzero(daily_covered_ms) > 2 else -1
        meter_days = np.sort(daily_covered_ms)[rank] / DAY_MS
        self._meter_counts_by_month[month] = math.ceil(meter_days - _METER_COUNT_TOLERANCE) or 1
        expected_meter_count = max(
            self._meter_counts_by_month.get(month - age, 0) for age in range(_METER_EXPIRY_MONTHS + 1)
        )
        coverage = int(daily_covered_ms.sum()) / expected_meter_count / duration_ms
        return _MeteredSummary(
            import_mwh=round(sum(total.import_j for total in metered_totals) / _JOULES_PER_MWH, _MWH_DECIMALS),
            export_mwh=round(sum(total.export_j for total in metered_totals) / _JOULES_PER_MWH, _MWH_DECIMALS),
            expected_meter_count=expected_meter_count,
            coverage=round(min(max(coverage, 0), 1), _COVERAGE_DECIMALS),
        )


class _SalesCalibrator:
    """Scales metered months to the preceding billed months, because the meters may cover only some customers."""

    def __init__(self) -> None:
        self._billed_mwh_by_month: dict[int, float] = {}
        self._billed_metered_pairs: list[tuple[float, float]] = []

    def resolve_sales(self, month: int, billed_mwh: float | None, metered_mwh: float | None) -> float | None:
        """Return `billed_mwh`, or else the calibrated `metered_mwh`. Months must be passed in ascending order."""
        if billed_mwh is not None:
            self._billed_mwh_by_month[month] = billed_mwh
            if billed_mwh > 0 and metered_mwh:
                self._billed_metered_pairs.append((billed_mwh, metered_mwh))
            return billed_mwh
        if not metered_mwh:
            return None
        if self._billed_metered_pairs:
            recent_pairs = self._billed_metered_pairs[-_CALIBRATION_MONTHS:]
            billed_sum_mwh = sum(pair_billed_mwh for pair_billed_mwh, _ in recent_pairs)
            metered_sum_mwh = sum(pair_metered_mwh for _, pair_metered_mwh in recent_pairs)
            return round(metered_mwh * billed_sum_mwh / metered_sum_mwh, _MWH_DECIMALS)
        if self._billed_mwh_by_month:
            # The reference is the latest instance of the same calendar month, or else the latest month.
            reference_month = max(
                self._billed_mwh_by_month, key=lambda billed_month: ((month - billed_month) % 12 == 0, billed_month)
            )
            reference_mwh = self._billed_mwh_by_month[reference_month]
            if not reference_mwh / _MAX_UNCALIBRATED_RATIO < metered_mwh < reference_mwh * _MAX_UNCALIBRATED_RATIO:
                return None
        return round(metered_mwh, _MWH_DECIMALS)


def compute_monthly_features(region: RegionHistory, now_ms: int, settings: SalesSettings) -> Iterator[MonthlyFeatures]:
    """Yield the features of each month of `region` at the time `now_ms`, in ascending order and with revision 0."""
    if not region.months:
        return
    timezone = settings.get_timezone(region.name)
    bases = DegreeDayBases(settings.cooling_base_c, settings.heating_base_c)
    first_month = min(region.months)
    country = resolve_country(region.name, settings.country)
    holiday_counts = count_days_by_month(country, first_month, max(region.months) + 1).holidays
    aggregator = _MeterAggregator()
    calibrator = _SalesCalibrator()

    for month in sorted(region.months):
        month_state = region.months[month]
        end_ms = get_month_start_ms(month + 1, timezone)
        billed_mwh = _get_complete_billed_mwh(month_state, end_ms)
        is_closed = billed_mwh is not None or now_ms >= end_ms + settings.month_close_s * 1000
        metered_summary = _MeteredSummary()
        if month_state.metered:
            duration_ms = end_ms - get_month_start_ms(month, timezone)
            metered_summary = aggregator.summarize_month(month, month_state.metered.values(), duration_ms)
        extrapolated_mwh = metered_summary.extrapolate_sales(settings.min_coverage) if is_closed else None
        sales_mwh = calibrator.resolve_sales(month, billed_mwh, extrapolated_mwh)
        mean_temp_c, cdd, hdd, gdp = merge_covariates(
            month_state.billed,
            aggregate_monthly_weather(month, month_state.temperatures_by_day, bases),
            get_monthly_gdp(month, region.state.gdp_by_period),
        )
        yield MonthlyFeatures(
            id=compute_digest(region.name, month),
            region=region.name,
            month=format_iso_month(month),
            revision=0,
            closed=is_closed,
            sales_mwh=sales_mwh,
            source=_get_sales_source(sales_mwh, billed_mwh),
            billed_mwh=month_state.billed.sales_mwh if month_state.billed else None,
            metered_mwh=metered_summary.import_mwh,
            exported_mwh=metered_summary.export_mwh,
            meters=metered_summary.expected_meter_count,
            coverage=metered_summary.coverage,
            mean_temp_c=mean_temp_c,
            cdd=cdd,
            hdd=hdd,
            gdp=gdp,
            holidays=int(holiday_counts[month - first_month]),
        )


def _get_complete_billed_mwh(state: MonthState, month_end_ms: int) -> float | None:
    """Return `state.billed.sales_mwh`, or None if missing or received before `month_end_ms` (a partial month)."""
    if state.billed and state.billed_received_ms >= month_end_ms - _MAX_UTC_OFFSET_MS:
        return state.billed.sales_mwh
    return None


def _get_sales_source(sales_mwh: float | None, billed_mwh: float | None) -> Literal["billed", "metered"] | None:
    if sales_mwh is None:
        return None
    return "metered" if billed_mwh is None else "billed"
