"""Classify the keys of a sales table as region keys, class keys or redundant keys."""

import polars as pl

from ...schemas.errors import WattsiftError
from ..tabular.numbers import NUMBER_PATTERN
from ..tabular.table import format_labels, normalize_header
from .label_tokens import CLASS_HEADER_PATTERN, CUSTOMER_CLASS_PATTERN, REGION_PATTERN, is_total_label, matches_label
from .sheet import SalesSheet

_MAX_NESTED_PAIR_FRACTION = 0.75
"""Two keys are nested, and not independent, if at most this fraction of their labels' combinations occurs."""


def is_class_key(key: pl.Series) -> bool:
    """Return whether the name of `key`, or over a sixth of the distinct labels, denotes customer classes."""
    if matches_label(CLASS_HEADER_PATTERN, key.name):
        return True
    class_count = sum(matches_label(CUSTOMER_CLASS_PATTERN, label) for label in key.unique())
    return class_count > 1 and 6 * class_count > key.n_unique()


def _is_code_key(key: pl.Series) -> bool:
    """Return whether every label of `key` is a number."""
    return key.str.contains(NUMBER_PATTERN).all()


def _is_one_to_one(first_key: pl.Series, second_key: pl.Series) -> bool:
    """Return whether the labels of `first_key` and `second_key` map one-to-one, like names and codes."""
    pairs = pl.DataFrame({"first": first_key, "second": second_key}).drop_nulls().unique()
    return pairs.height == pairs["first"].n_unique() == pairs["second"].n_unique()


def find_region_key(sheet: SalesSheet, keys: pl.DataFrame, months: pl.Series) -> str | None:
    """Return the name of the column of `keys` that holds the regions, or None for a single series."""
    key_names = {normalize_header(name): name for name in keys.columns}
    region_column = sheet.options.region_column
    requested_name = normalize_header(region_column or "")
    if requested_name:
        if requested_name not in key_names and requested_name != "none":
            choice_list = format_labels([*keys.columns, "none"])
            raise WattsiftError(
                f"{sheet.description} has no key {region_column!r}. --region-column may be {choice_list}."
            )
        return key_names.get(requested_name)
    if "region" in key_names:
        return key_names["region"]

    geographic_keys = [key for key in keys if matches_label(REGION_PATTERN, key.name) and key.count()]
    class_keys = [key for key in keys if is_class_key(key)]
    non_class_keys = []
    if not sheet.options.region:
        non_class_keys = [key for key in keys if not any(_is_one_to_one(key, class_key) for class_key in class_keys)]
    # Names are preferred to numeric codes. A key that never varies within a month is only a fallback.
    for key in (*sorted(geographic_keys, key=_is_code_key), *sorted(non_class_keys, key=_is_code_key)):
        if pl.DataFrame([months, key.alias("#key")]).drop_nulls().n_unique() > months.n_unique():
            return key.name
    return geographic_keys[0].name if geographic_keys else None


def find_parent_key(keys: pl.DataFrame, region_key: str | None) -> str | None:
    """Return the column of `keys` in which `region_key` is nested, if needed to distinguish regions of the same name.

    For example, two provinces may each have a district named Central.
    """
    if not region_key or is_class_key(keys[region_key]):
        return None
    region_count = keys[region_key].n_unique()
    for name in reversed(keys.columns[: keys.columns.index(region_key)]):
        if is_class_key(keys[name]) or _is_code_key(keys[name]):
            continue
        pair_count = keys.select(name, region_key).n_unique()
        if region_count < pair_count <= _MAX_NESTED_PAIR_FRACTION * keys[name].n_unique() * region_count:
            return name
    return None


def drop_redundant_keys(keys: pl.DataFrame, table: pl.DataFrame, required_names: list[str]) -> pl.DataFrame:
    """Return `keys` without those that aren't needed to distinguish the rows of `table`.

    Examples are a code that duplicates a name, a status and a row number. Keys in `required_names`, and keys that label
    totals, are always kept.
    """
    time_columns = [table["month"].alias("#month"), table["day"].alias("#day")]
    distinct_row_count = pl.DataFrame([*keys, *time_columns]).n_unique()
    # Numeric codes are dropped in preference to names, and later columns in preference to earlier ones.
    for key in sorted(keys, key=_is_code_key)[::-1]:
        labels = key.drop_nulls().unique()
        if key.name in required_names or (len(labels) > 1 and any(map(is_total_label, labels))):
            continue
        other_keys = [other_key for other_key in keys if other_key.name != key.name]
        if pl.DataFrame([*other_keys, *time_columns]).n_unique() == distinct_row_count:
            keys = pl.DataFrame(other_keys)
    return keys
