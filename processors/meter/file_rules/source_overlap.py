"""Deduplicate the energy of meters that have both power readings and intervals for the same time range.

Power readings take precedence, because they have a breakdown by appliance. Each interval is reduced by the energy and
the duration that the power readings cover within its range. The daily totals are then recomputed.
"""

from collections.abc import Sequence

import numpy as np
import polars as pl
from numpy.typing import NDArray

FloatArray = NDArray[np.float64]

_HOME_SPACING_MS = 1 << 42
"""The time offset between consecutive homes of a group, which places their ranges on one axis without overlap."""
_DAYS_PER_GROUP = 2048
"""The approximate day count of a group. With at least two days per home, offset times remain exact in a float64."""

# The column indices of an overlap row: _KEY_COLUMNS, a flag that is 1 for the power source, and the additive amounts.
_KEY_COLUMNS = "home", "is_day", "timestamp", "start", "end", "heat_pump_probability"
_HOME, _IS_DAY, _TIMESTAMP, _START, _END, _HEAT_PUMP, _IS_POWER, _AMOUNTS = range(8)
# The column indices of the amounts: covered seconds, export kWh, kWh per end use and, with a tariff, cost per end use.
_COVERED_S, _EXPORT_KWH, _END_USES = range(3)


def assign_overlap_groups(day_counts: pl.DataFrame) -> pl.DataFrame:
    """Return the columns `home` and `group` for the homes with two sources, with about _DAYS_PER_GROUP days per group.

    `day_counts` has the `count` of days by `home` and `source`.
    """
    home_totals = day_counts.group_by("home").agg(pl.sum("count"), source_count=pl.n_unique("source"))
    dual_source_homes = home_totals.filter(source_count=2).sort("home")
    return dual_source_homes.select("home", group=pl.col("count").cum_sum() // _DAYS_PER_GROUP)


def to_overlap_rows(
    table: pl.DataFrame, source: str, end_uses: Sequence[str], all_end_uses: Sequence[str]
) -> FloatArray:
    """Convert the wide `table` of `source` to a float matrix, mapping its `end_uses` to the columns `all_end_uses`."""
    projection = np.equal.outer(end_uses, all_end_uses)
    breakdowns = [table[name].to_numpy() @ projection for name in ("energy_kwh", "cost") if name in table]
    scalar_columns = table.select(*_KEY_COLUMNS, pl.lit(source == "power"), "covered_s", "export_kwh").cast(pl.Float64)
    return np.hstack([scalar_columns.to_numpy(), *breakdowns])


def resolve_source_overlap(rows: FloatArray, end_use_count: int) -> pl.DataFrame:
    """Return a wide table of one group's overlap `rows`, with the power rows subtracted from the interval rows."""
    rows = rows[np.lexsort([rows[:, _START], rows[:, _HOME]])]
    _, home_indices = np.unique(rows[:, _HOME], return_inverse=True)
    ranges_ms = rows[:, [_START, _END]] + _HOME_SPACING_MS * home_indices[:, None]
    amount_rows = rows[:, _AMOUNTS:]
    is_day = rows[:, _IS_DAY] > 0
    is_power = rows[:, _IS_POWER] > 0
    is_power_quarter = ~is_day & is_power
    is_interval = ~is_day & ~is_power
    is_interval_day = is_day & ~is_power

    covered_ms = amount_rows[is_power_quarter, _COVERED_S] * 1000
    power_ranges = _estimate_covered_ranges(ranges_ms[is_power_quarter], covered_ms)
    # `uncovered_ranges` is on a time axis that excludes the time covered by power readings.
    uncovered_ranges = ranges_ms - _sum_until(ranges_ms, power_ranges, covered_ms).round()

    power_in_intervals = _sum_within(ranges_ms[is_interval], power_ranges, amount_rows[is_power_quarter])
    remaining_amounts = _subtract_power(amount_rows[is_interval], power_in_intervals, end_use_count)
    remaining_amounts[:, _COVERED_S] = np.diff(uncovered_ranges[is_interval])[:, 0] / 1000
    remaining_amounts[remaining_amounts[:, _COVERED_S] <= 0] = 0
    amount_rows[is_interval] = remaining_amounts
    amount_rows[is_interval_day] = _sum_within(
        uncovered_ranges[is_interval_day], uncovered_ranges[is_interval], remaining_amounts
    )
    return _merge_sources(rows[is_day | (amount_rows[:, _COVERED_S] > 0)], end_use_count)


def _estimate_covered_ranges(quarter_ranges: FloatArray, covered_ms: FloatArray) -> FloatArray:
    """Return the estimated (start, end) of the `covered_ms` that readings cover within each of `quarter_ranges`.

    If exactly one adjacent quarter-hour is fully covered, the range has the length `covered_ms` and is contiguous with
    that quarter-hour. Otherwise the range is the entire quarter-hour.
    """
    missing_ms = (np.diff(quarter_ranges)[:, 0] - covered_ms).round()
    full_ranges = quarter_ranges[missing_ms == 0]
    follows_full_range = np.isin(quarter_ranges[:, 0], full_ranges[:, 1])
    precedes_full_range = np.isin(quarter_ranges[:, 1], full_ranges[:, 0])
    start_shift_ms = np.where(precedes_full_range & ~follows_full_range, missing_ms, 0)
    end_shift_ms = np.where(follows_full_range & ~precedes_full_range, -missing_ms, 0)
    return quarter_ranges + np.column_stack([start_shift_ms, end_shift_ms])


def _subtract_power(interval_amounts: FloatArray, power_amounts: FloatArray, end_use_count: int) -> FloatArray:
    """Return `interval_amounts` minus the import and export of `power_amounts`, clipped at 0.

    The energy and the cost of each end use are scaled by the remaining fraction of the import.
    """
    end_use_columns = slice(_END_USES, _END_USES + end_use_count)
    interval_kwh = interval_amounts[:, end_use_columns].sum(axis=1, keepdims=True)
    remaining_kwh = (interval_kwh - power_amounts[:, end_use_columns].sum(axis=1, keepdims=True)).clip(0)
    remaining_fractions = np.divide(
        remaining_kwh, interval_kwh, out=np.zeros_like(interval_kwh), where=interval_kwh > 0
    )
    remaining_amounts = interval_amounts * remaining_fractions
    remaining_amounts[:, _EXPORT_KWH] = (interval_amounts - power_amounts)[:, _EXPORT_KWH].clip(0)
    return remaining_amounts.round(6)


def _sum_until(times_ms: FloatArray, ranges_ms: FloatArray, range_amounts: FloatArray) -> FloatArray:
    """Return the cumulative sum of `range_amounts` at each of `times_ms`, interpolated linearly within `ranges_ms`.

    `ranges_ms` must be sorted and must not overlap.
    """
    return np.interp(times_ms, ranges_ms.ravel(), np.append(0, range_amounts.cumsum()).repeat(2)[1:-1])


def _sum_within(windows_ms: FloatArray, ranges_ms: FloatArray, amount_rows: FloatArray) -> FloatArray:
    """Return the column sums of `amount_rows` within each of `windows_ms`, prorating each row over its `ranges_ms`."""
    return np.hstack([np.diff(_sum_until(windows_ms, ranges_ms, column).round(6)) for column in amount_rows.T])


def _merge_sources(rows: FloatArray, end_use_count: int) -> pl.DataFrame:
    """Convert `rows` to a wide table, summing the amounts of rows with equal `home`, `is_day`, `start` and `end`."""
    key_table = pl.DataFrame(rows[:, : len(_KEY_COLUMNS)], _KEY_COLUMNS, orient="row")
    table = key_table.hstack(pl.DataFrame(rows[:, _AMOUNTS:], orient="row"))
    table = table.group_by("home", "is_day", "start", "end").agg(
        pl.max("timestamp", "heat_pump_probability"), pl.exclude(_KEY_COLUMNS).sum().round(6)
    )
    covered_column, export_column, *breakdown_columns = table.columns[len(_KEY_COLUMNS) :]
    cost_columns = breakdown_columns[end_use_count:]
    return table.sort("home", "start", "end").select(
        pl.col("home", "timestamp", "start", "end").cast(pl.Int64),
        pl.col("is_day") > 0,
        "heat_pump_probability",
        covered_s=covered_column,
        export_kwh=export_column,
        energy_kwh=pl.concat_arr(breakdown_columns[:end_use_count]),
        **({"cost": pl.concat_arr(cost_columns)} if cost_columns else {}),
    )
