"""Summation of phases, tariffs and directions that have separate rows or files, to one row for each timestamp."""

from collections import Counter
from collections.abc import Iterator
from functools import reduce
from operator import add

import polars as pl

from ...schemas.errors import WattsiftError
from ..tabular.spool import TableSpool
from .header_tokens import PHASE_PATTERN, tokenize_header
from .table_parser import SUM_DECIMALS, VALUE_COLUMNS
from .tabular_source import TabularSource

_READING_KEY = ("meter", "time_ms")
_SERIES_KEY = ("meter", "channel_group")
_ORIGIN_COLUMNS = ("channel_group", "file_index")


def sum_channel_groups(
    tabular_source: TabularSource, tables: TableSpool, max_gap_s: float, diagnostics: list[str]
) -> Iterator[pl.DataFrame]:
    """Yield the sum over the channel groups of `tabular_source` for each meter and timestamp.

    `tables` must be sorted by time, with all rows of a timestamp in the same table. Rows without a meter or a timestamp
    are passed through. The power of a phase is carried forward for at most `max_gap_s`.
    """
    kind = tabular_source.measurements[0].kind
    phase_group_indices = [
        group_index
        for group_index, channel_names in enumerate(tabular_source.channel_groups)
        if any(PHASE_PATTERN.search(tokenize_header(name)) for name in channel_names)
    ]
    has_asynchronous_power = kind == "power" and (tabular_source.has_sensor_columns or bool(phase_group_indices))
    should_forward_fill = kind == "register" or has_asynchronous_power
    # A register is treated as constant before its first reading.
    carried_rows = _find_first_readings(tables) if kind == "register" else pl.DataFrame()
    has_key = pl.all_horizontal(pl.col(_READING_KEY).is_not_null())
    reading_counts = Counter[str]()

    for table in tables:
        yield table.filter(~has_key).drop(_ORIGIN_COLUMNS)
        table = table.filter(has_key)
        value_columns = [name for name in VALUE_COLUMNS if name in table]
        if tabular_source.table_count > 1:
            reading_counts.update(_count_file_overlaps(table, value_columns[0]))
        if len(tabular_source.channel_groups) > 1:
            unique_rows = table.unique([*_READING_KEY, "channel_group"], keep="last", maintain_order=True)
            reading_counts["duplicates"] += table.height - unique_rows.height
            if should_forward_fill:
                table, carried_rows = _sum_latest_values(
                    tabular_source, unique_rows, carried_rows, value_columns, max_gap_s
                )
            else:
                table = _sum_simultaneous_values(unique_rows, value_columns, phase_group_indices)
                phase_counts = table.drop_in_place("phase_count")
                reading_counts["incomplete"] += int(
                    phase_counts.is_between(0, len(phase_group_indices), closed="none").sum()
                )
        reading_counts["timestamps"] += table.height
        yield table.drop(_ORIGIN_COLUMNS)

    if reading_counts["conflicting"] > reading_counts["overlapping"] / 2:
        raise WattsiftError(
            f"The tables in {tabular_source.source} have the same columns but different readings for the same times, "
            "so they are not from one meter at one rate. Read them one by one."
        )
    if reading_counts["duplicates"]:
        diagnostics.append(f"{reading_counts['duplicates']:,} rows repeated a time, and the last of each was used.")
    if reading_counts["incomplete"]:
        diagnostics.append(
            f"{reading_counts['incomplete']:,} of {reading_counts['timestamps']:,} times lack a phase. "
            "They have the energy of the other phases only, which is less than the home's."
        )


def _count_file_overlaps(table: pl.DataFrame, value_column: str) -> dict[str, int]:
    """Count the readings of `table` in several files (`overlapping`), and those that differ (`conflicting`)."""
    distinct_counts = table.group_by(*_READING_KEY, "channel_group").agg(pl.col("file_index", value_column).n_unique())
    overlaps = distinct_counts.filter(pl.col("file_index") > 1)
    return {"overlapping": overlaps.height, "conflicting": int((overlaps[value_column] > 1).sum())}


def _find_first_readings(tables: TableSpool) -> pl.DataFrame:
    """Return the first row of `tables` that has a value, for each meter and channel group."""

    def select_first_rows(table: pl.DataFrame) -> pl.DataFrame:
        valid_rows = _drop_rows_without_values(table).drop_nulls(_READING_KEY)
        return valid_rows.unique(_SERIES_KEY, keep="first", maintain_order=True)

    return select_first_rows(pl.concat(map(select_first_rows, tables), how="diagonal"))


def _drop_rows_without_values(table: pl.DataFrame) -> pl.DataFrame:
    return table.filter(pl.any_horizontal(pl.col(name).is_not_null() for name in VALUE_COLUMNS if name in table))


def _sum_simultaneous_values(table: pl.DataFrame, value_columns: list[str], phase_groups: list[int]) -> pl.DataFrame:
    """Sum the rows of `table` by meter and timestamp. `phase_count` counts the rows that are in `phase_groups`."""
    sum_expressions = [
        pl.when(pl.col(name).count() > 0).then(pl.col(name).sum().round(SUM_DECIMALS)) for name in value_columns
    ]
    return table.group_by(_READING_KEY, maintain_order=True).agg(
        pl.exclude(value_columns).first(),
        *sum_expressions,
        phase_count=pl.col("channel_group").is_in(phase_groups).sum(),
    )


def _sum_latest_values(
    tabular_source: TabularSource,
    table: pl.DataFrame,
    carried_rows: pl.DataFrame,
    value_columns: list[str],
    max_gap_s: float,
) -> tuple[pl.DataFrame, pl.DataFrame]:
    """Sum the latest value of every channel group at each timestamp of `table`.

    `carried_rows` has the latest rows before `table`. Return the sums, and the `carried_rows` for the next table.
    The value of a sensor, which reports on change, is valid until the next report. Other power values expire after
    `max_gap_s`.
    """
    measurement = tabular_source.measurements[0]
    is_power = measurement.kind == "power"
    # `head` removes the row that a literal adds to a DataFrame without columns.
    previous_rows = carried_rows.with_columns(is_new=False).head(carried_rows.height)
    rows = pl.concat([previous_rows, table.with_columns(is_new=True)], how="diagonal")

    def forward_fill_group(group_index: int, value: pl.Expr) -> pl.Expr:
        return pl.when(pl.col("channel_group") == group_index).then(value).forward_fill().over("meter")

    def build_latest_value(group_index: int, column: str) -> pl.Expr:
        if not is_power:
            # An unavailable register is forward-filled, because the previous value is a lower bound.
            return forward_fill_group(group_index, pl.col(column)).fill_nan(None).fill_null(0)
        # Unavailable power is unknown. NaN, unlike null, is not replaced by the forward fill.
        watts = forward_fill_group(group_index, pl.col(column).fill_null(float("nan"))).fill_nan(None)
        if tabular_source.has_sensor_columns:
            return watts
        age_ms = pl.col("time_ms") - forward_fill_group(group_index, pl.col("time_ms"))
        return pl.when(age_ms <= max_gap_s * 1000).then(watts)

    def build_sum(column: str) -> pl.Expr:
        channels = measurement.export_channels if "export" in column else measurement.import_channels
        channel_names = {channel.name for channel in channels}
        terms = [
            build_latest_value(group_index, column)
            for group_index, group_names in enumerate(tabular_source.channel_groups)
            if channel_names.intersection(group_names)
        ]
        return reduce(add, terms, pl.lit(0.0)).round(SUM_DECIMALS).alias(column)

    summed_rows = rows.with_columns(map(build_sum, value_columns)).filter("is_new")
    summed_rows = summed_rows.unique(_READING_KEY, keep="last", maintain_order=True)
    retained_rows = rows if is_power else _drop_rows_without_values(rows)
    latest_rows = retained_rows.unique(_SERIES_KEY, keep="last", maintain_order=True)
    return summed_rows.drop("is_new"), latest_rows.drop("is_new")
