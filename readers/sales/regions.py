"""Aggregate a sheet's sales cells to one value for each region and month."""

from collections import Counter

import numpy as np
import polars as pl

from ...models.sales.series import COVARIATE_NAMES, IntArray
from ...schemas.errors import WattsiftError
from ...schemas.months import format_iso_month
from ...schemas.regions import DEFAULT_REGION, MAX_REGION_LENGTH
from ..tabular.table import LINE_COLUMN, format_labels, normalize_header
from .columns import report_skipped_rows, resolve_default_region
from .keys import drop_redundant_keys, find_parent_key, find_region_key, is_class_key
from .label_tokens import SUBTOTAL_PATTERN, matches_label
from .sheet import SalesSheet
from .totals import KeyedSeries, SeriesKey, group_series
from .values import HEADER_KEY_NAME, MAX_SALES_VALUES, SalesValues

_OUTPUT_COLUMNS = ("region", "month", "sales_mwh", *COVARIATE_NAMES)
_UNIT_CHANGE_RATIO = 300
"""A larger ratio between the maximum sales of consecutive months indicates a change of unit."""
_MAX_MATRIX_SIZE = 4 * MAX_SALES_VALUES
# A table is daily if its median month has _MIN_MEDIAN_DAYS distinct days, or any month has _MIN_FULL_MONTH_DAYS.
_MIN_MEDIAN_DAYS = 3
_MIN_FULL_MONTH_DAYS = 28


def aggregate_by_region(sheet: SalesSheet, sales_values: SalesValues) -> pl.DataFrame:
    """Return `region`, `month`, `sales_mwh` and COVARIATE_NAMES, summing `sales_values` over the other keys."""
    table = sales_values.table
    keys = sales_values.key_labels
    if sales_values.has_sheet_wide_unit:
        _reject_unit_change(sheet, table)
    if sales_values.unit_error:
        raise WattsiftError(sales_values.unit_error)

    region_key = find_region_key(sheet, keys, table["month"])
    if region_key:
        table, keys = _drop_rows_without_region(sheet, table, keys, region_key)
        default_region = sheet.options.region or DEFAULT_REGION
    else:
        default_region = resolve_default_region(sheet.options, sheet.diagnostics)
    parent_key = find_parent_key(keys, region_key)
    region_keys = [name for name in (parent_key, region_key) if name]
    keys = drop_redundant_keys(keys, table, region_keys).fill_null("")
    summed_keys = [name for name in keys.columns if name not in region_keys]
    is_region_key_inferred = bool(region_key) and normalize_header(region_key) != "region"
    if is_region_key_inferred:
        sheet.diagnostics.append(
            f"The regions are those of {region_key!r}; --region-column chooses another column, or none."
        )

    # The keys get internal column names, because their own names may collide with those in `table`.
    column_by_key = {name: f"#key{index}" for index, name in enumerate(keys.columns)}
    key_columns = list(column_by_key.values())
    table = table.with_columns([key.alias(column_by_key[key.name]) for key in keys])
    table = _sum_daily_rows(sheet, table, key_columns)
    if not summed_keys and not parent_key and not is_region_key_inferred:
        regions = pl.col(key_columns[0]) if region_key else pl.lit(default_region)
        return table.with_columns(region=regions).select(_OUTPUT_COLUMNS)

    months, series = _pivot_to_series(sheet, table, key_columns)
    remaining_keys = list(keys.columns)
    for name in reversed(summed_keys):
        series = _sum_over_key(sheet, series, name, remaining_keys.index(name))
        remaining_keys.remove(name)
    for key_index, name in reversed(list(enumerate(remaining_keys))):
        series = _drop_total_regions(sheet, series, name, key_index)

    region_columns = [column_by_key[name] for name in remaining_keys]
    sales = _unpivot_series(series, months, region_columns, default_region)
    covariates = table.group_by(*region_columns, "month").agg(pl.col(COVARIATE_NAMES).mean())
    return sales.join(covariates, [*region_columns, "month"], maintain_order="left").select(_OUTPUT_COLUMNS)


def _reject_unit_change(sheet: SalesSheet, table: pl.DataFrame) -> None:
    monthly_maxima = (
        table.filter(pl.col("sales_mwh") > 0)
        .group_by("month")
        .agg(pl.col("sales_mwh").max(), pl.col(LINE_COLUMN).min())
        .sort("month")
        .with_columns(ratio=pl.col("sales_mwh") / pl.col("sales_mwh").shift())
    )
    # The first month has no ratio, and the last may be a partial month.
    outlier_months = monthly_maxima[1:-1].filter(
        ~pl.col("ratio").is_between(1 / _UNIT_CHANGE_RATIO, _UNIT_CHANGE_RATIO)
    )
    if outlier_months.height:
        month, _, line_number, ratio = outlier_months.row(0)
        raise WattsiftError(
            f"{sheet.description} has sales that {'jump' if ratio > 1 else 'drop'} {max(ratio, 1 / ratio):,.0f}-fold "
            f"in {format_iso_month(month)}, from line {line_number}. "
            "Give every month in the same unit, or add a unit column."
        )


def _drop_rows_without_region(
    sheet: SalesSheet, table: pl.DataFrame, keys: pl.DataFrame, region_key: str
) -> tuple[pl.DataFrame, pl.DataFrame]:
    """Return the rows of `table` and `keys` whose label in `region_key` is valid."""
    # A blank label is valid if there is an earlier key, whose label may name the region.
    is_blank_valid = region_key != keys.columns[0]
    is_valid = (keys[region_key].str.len_chars() <= MAX_REGION_LENGTH).fill_null(is_blank_valid)
    skipped_lines = table[LINE_COLUMN].filter(~is_valid & table["sales_mwh"].is_not_null())
    report_skipped_rows(skipped_lines, "region", sheet.diagnostics)
    if not is_valid.any():
        raise WattsiftError(f"{sheet.description} has no row with a readable region.")
    return table.filter(is_valid), keys.filter(is_valid)


def _sum_daily_rows(sheet: SalesSheet, table: pl.DataFrame, key_columns: list[str]) -> pl.DataFrame:
    """Sum the daily rows of `table`, if any, by `key_columns` and month. A month that lacks a day has null sales."""
    group_columns = [*key_columns, "month"]
    day_counts = table.group_by(group_columns).agg(pl.col("day").n_unique())["day"].to_numpy()
    if np.median(day_counts) < _MIN_MEDIAN_DAYS and day_counts.max() < _MIN_FULL_MONTH_DAYS:
        return table
    days_in_month = pl.date(pl.col("month") // 12, pl.col("month") % 12 + 1, 1).dt.month_end().dt.day()

    def sum_if_complete(name: str) -> pl.Expr:
        return pl.when(pl.col(name).count() == days_in_month.first()).then(pl.col(name).sum())

    table = _deduplicate_rows(sheet, table.filter(pl.col("day").is_between(1, days_in_month)), [*group_columns, "day"])
    table = table.group_by(group_columns, maintain_order=True).agg(
        pl.col(LINE_COLUMN).first(),
        sum_if_complete("sales_mwh"),
        pl.col("mean_temp_c", "gdp").mean(),
        sum_if_complete("cdd"),
        sum_if_complete("hdd"),
    )
    if not table["sales_mwh"].count():
        raise WattsiftError(f"{sheet.description} has rows for some days, but no month with all its days.")
    sheet.diagnostics.append("Daily rows were summed to months.")
    partial_months = table.filter(pl.col("sales_mwh").is_null())["month"].sort()
    if len(partial_months):
        listed_months = format_labels(map(format_iso_month, partial_months))
        sheet.diagnostics.append(f"Partial months, which lack days, count as missing: {listed_months}.")
    return table


def _deduplicate_rows(sheet: SalesSheet, table: pl.DataFrame, identity_columns: list[str]) -> pl.DataFrame:
    """Return one row of `table` for each combination of `identity_columns`, preferring a row that has sales.

    Raise `WattsiftError` if two such rows have different sales.
    """
    is_blank = pl.col("sales_mwh").is_null()
    table = table.filter(~is_blank | is_blank.all().over(identity_columns))
    table = table.unique([*identity_columns, "sales_mwh"], keep="first", maintain_order=True)
    conflicting_rows = table.filter(pl.len().over(identity_columns) > 1)
    if conflicting_rows.height:
        first_conflict = conflicting_rows.join(conflicting_rows[:1], identity_columns, "semi", maintain_order="left")
        first_line, second_line = first_conflict[LINE_COLUMN][:2]
        location = f"line {first_line}" if first_line == second_line else f"lines {first_line} and {second_line}"
        raise WattsiftError(
            f"{sheet.description} has two different values for the same keys in "
            f"{format_iso_month(conflicting_rows['month'][0])}, on {location}. Keep one, or label each."
        )
    return table


def _pivot_to_series(
    sheet: SalesSheet, table: pl.DataFrame, key_columns: list[str]
) -> tuple[IntArray, list[KeyedSeries]]:
    """Return the sorted months of `table`, and the sales in those months for each combination of `key_columns`."""
    subtotal_labels = [
        label
        for name in key_columns
        for label in table[name].unique()
        if not label or matches_label(SUBTOTAL_PATTERN, label)
    ]
    if subtotal_labels:
        table = table.unique([*key_columns, "month", "sales_mwh"], keep="first", maintain_order=True)
    # Several subtotals may have the same label, so they are distinguished by their order of occurrence.
    is_subtotal = pl.any_horizontal(pl.col(key_columns).is_in(subtotal_labels))
    occurrence = pl.int_range(pl.len()).over(*key_columns, "month")
    table = table.with_columns(occurrence=pl.when(is_subtotal).then(occurrence).otherwise(0))
    series_columns = [*key_columns, "occurrence"]
    table = _deduplicate_rows(sheet, table, [*series_columns, "month"])

    series_keys = table.select(series_columns).unique(maintain_order=True).with_row_index("series_index")
    months = table["month"].unique().sort().to_numpy()
    if series_keys.height * len(months) > _MAX_MATRIX_SIZE:
        raise WattsiftError(
            f"{sheet.description} has {series_keys.height:,} series of {len(months):,} months. Split it."
        )
    table = table.join(series_keys, series_columns)
    month_indices = np.searchsorted(months, table["month"].to_numpy())
    sales_mwh = np.full((series_keys.height, len(months)), np.nan)
    sales_mwh[table["series_index"].to_numpy(), month_indices] = table["sales_mwh"].to_numpy()
    series = list(zip(series_keys.select(key_columns).rows(), sales_mwh, strict=True))
    non_empty_series = [(key, series_mwh) for key, series_mwh in series if not np.isnan(series_mwh).all()]
    return months, non_empty_series or series


def _sum_over_key(sheet: SalesSheet, series: list[KeyedSeries], key_name: str, key_index: int) -> list[KeyedSeries]:
    """Sum `series` over the key `key_name`, which is at index `key_index` of each `SeriesKey`."""
    groups = group_series(series, key_index)
    total_labels = [
        label
        for group in groups.values()
        for label, is_total in zip(group.labels, group.total_flags, strict=True)
        if is_total
    ]
    labels = pl.Series(key_name, [key[key_index] for key, _ in series])
    if key_name.startswith(HEADER_KEY_NAME) and not (
        total_labels or is_class_key(labels) or sheet.options.region_column
    ):
        raise WattsiftError(
            f"{sheet.description} has several columns that could be the sales: {format_labels(labels)}. "
            "Choose one with --sales-column, or name the regions' column with --region-column to add them up."
        )
    component_labels = format_labels(label for label in labels if label not in total_labels)
    message = f"Sales are summed over {key_name!r} ({component_labels})."
    if total_labels:
        message += f" Totals were not added to their components: {format_labels(total_labels)}."
    sheet.diagnostics.append(message)

    mismatch_count = sum(group.has_total_mismatch() for group in groups.values())
    if mismatch_count:
        sheet.diagnostics.append(
            f"{mismatch_count:,} total(s) of {key_name!r} differ from the sum of their components. "
            "The stated total was used."
        )
    sums_by_key = {key: group.compute_total() for key, group in groups.items()}
    incomplete_count = sum(
        int((np.isnan(sums_by_key[key]) & ~np.isnan(group.sales_mwh).all(axis=0)).sum())
        for key, group in groups.items()
    )
    if incomplete_count:
        sheet.diagnostics.append(
            f"{incomplete_count:,} monthly sum(s) lack a component of {key_name!r}, and count as missing."
        )
    return list(sums_by_key.items())


def _drop_total_regions(
    sheet: SalesSheet, series: list[KeyedSeries], key_name: str, key_index: int
) -> list[KeyedSeries]:
    """Return `series` without the totals of `key_name` at `key_index`. A group of only totals is kept."""
    kept_series = []
    dropped_labels = []
    for other_labels, group in group_series(series, key_index).items():
        for label, sales_mwh, is_total in zip(group.labels, group.sales_mwh, group.total_flags, strict=True):
            if is_total and not all(group.total_flags):
                dropped_labels.append(label)
            else:
                kept_series.append(((*other_labels[:key_index], label, *other_labels[key_index:]), sales_mwh))
    if dropped_labels:
        sheet.diagnostics.append(
            f"Totals in {key_name!r} are not regions, and were left out: {format_labels(dropped_labels)}. "
            "--total adds one."
        )
    return kept_series


def _unpivot_series(
    series: list[KeyedSeries], months: IntArray, key_columns: list[str], default_region: str
) -> pl.DataFrame:
    """Return the columns `region`, `month`, `sales_mwh` and `key_columns`, with a row for each series and month."""
    keys = [key for key, _ in series]
    series_indices = np.arange(len(series)).repeat(len(months))
    key_labels = {
        name: pl.Series([key[key_index] for key in keys]).gather(series_indices)
        for key_index, name in enumerate(key_columns)
    }
    return pl.DataFrame(
        {
            "region": pl.Series(_build_region_names(keys, default_region)).gather(series_indices),
            "month": np.tile(months, len(series)),
            "sales_mwh": pl.Series(np.concatenate([sales_mwh for _, sales_mwh in series]), nan_to_null=True),
            **key_labels,
        }
    )


def _build_region_names(keys: list[SeriesKey], default_region: str) -> list[str]:
    """Return a region name for each of `keys`: the last label if unique, or else all labels joined."""
    label_counts = Counter(key[-1] for key in keys if key)
    names = (key[-1] if key and key[-1] and label_counts[key[-1]] == 1 else " ".join(key).strip() for key in keys)
    return [name[:MAX_REGION_LENGTH] or default_region for name in names]
