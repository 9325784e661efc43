"""Read heat pump labels: a CSV or Parquet table with the columns `meter_id` and `heat_pump`."""

from pathlib import Path

import polars as pl

from ..schemas.errors import WattsiftError
from .tabular.table import LINE_COLUMN, read_table, translate_read_errors

_REQUIRED_COLUMNS = ("meter_id", "heat_pump")
_TRUE_VALUES = ("yes", "y", "true", "1", "1.0")
_FALSE_VALUES = ("no", "n", "false", "0", "0.0")


def read_heat_pump_labels(
    path: Path, encoding: str | None = None, diagnostics: list[str] | None = None
) -> dict[str, bool]:
    """Return the heat pump labels in the file at `path`, by meter id. Meters with a blank label are omitted.

    Messages about how the file was interpreted are appended to `diagnostics`.
    """
    table = read_table(path, encoding, _has_required_columns, "`meter_id` and `heat_pump`", diagnostics=diagnostics)
    with translate_read_errors(path):
        rows = table.select(LINE_COLUMN, pl.col(_find_required_columns(table.columns)).cast(pl.String)).rows()
    labels: dict[str, bool] = {}
    for line_number, meter_id, label_text in rows:
        location = f"{path}, line {line_number}"
        if meter_id is None:
            raise WattsiftError(f"{location}, has no meter_id, or more cells than the header.")
        if label_text is None:
            continue
        if label_text.lower() not in (*_TRUE_VALUES, *_FALSE_VALUES):
            raise WattsiftError(f"{location}: heat_pump is {label_text!r}. Write yes or no, or leave it blank.")
        has_heat_pump = label_text.lower() in _TRUE_VALUES
        if labels.setdefault(meter_id, has_heat_pump) != has_heat_pump:
            raise WattsiftError(f"{location}: meter {meter_id} is labelled both yes and no. Remove one of the rows.")
    if not labels:
        raise WattsiftError(f"{path} has a header but no labels.")
    return labels


def _has_required_columns(column_names: list[str]) -> bool:
    return len(_find_required_columns(column_names)) == len(_REQUIRED_COLUMNS)


def _find_required_columns(column_names: list[str]) -> list[str]:
    """Return the first of `column_names` that matches each of _REQUIRED_COLUMNS, with or without the underscore."""
    matching_names = []
    for required_name in _REQUIRED_COLUMNS:
        spellings = (required_name, required_name.replace("_", ""))
        matching_names += [name for name in column_names if name in spellings][:1]
    return matching_names
