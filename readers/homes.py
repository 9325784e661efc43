"""Read submetered homes, from a table with the mains and one column per appliance, or from a NILM data set."""

import re
from pathlib import Path
from zoneinfo import available_timezones

import numpy as np
import polars as pl

from ..models.power.homes import LabelledHome
from ..schemas.errors import WattsiftError
from .formats.circuits import is_mains, map_circuit_columns, normalize_circuit_name
from .formats.dispatch import find_houses
from .formats.houses import CIRCUIT_COLUMN_PREFIX, DatasetHouse, join_channels
from .rows import ReadOptions
from .tabular.dates import get_vendor_date_order
from .tabular.numbers import parse_numbers
from .tabular.table import normalize_header, read_table, translate_read_errors
from .tabular.timestamps import parse_timestamps

_UNDATED_START_MS = 1_262_304_000_000  # 2010-01-01
_SEGMENT_SPACING_MS = 3_600_000
_MIN_PEAK_AGGREGATE_W = 50
_TIME_COLUMN_PATTERN = re.compile(r"(unix|epoch|time_?stamp|date_?time|time_bucket|local_time|time|ts|date)(?:_(.+))?")
_TIME_COLUMN_SUFFIXES = (None, "s", "ms", "time", "local")
_PREFERRED_TIME_COLUMNS = ("timestamp", "unix", "epoch")
_UNIT_SUFFIX_PATTERN = re.compile(r"_(?P<kilo_prefix>k?)(?P<unit>w|watts?|va|whs?)$")
_NON_CIRCUIT_COLUMNS = ("segment", "seconds", "meter_id", "issues")
_EXPECTED_COLUMNS = "`timestamp`, `aggregate`, and a column per appliance"


def read_homes(
    path: str | Path,
    max_rows: int | None = None,
    options: ReadOptions | None = None,
    diagnostics: list[str] | None = None,
) -> list[LabelledHome]:
    """Read the first `max_rows` rows (all if None) of each home at `path`, and append messages to `diagnostics`.

    A path such as `data.h5/building2` selects one building of a NILMTK file.
    """
    path = Path(path)
    houses = _select_houses(path)
    if houses is None:
        return [_read_tabular_home(path, max_rows, options or ReadOptions(), diagnostics)]
    return [_read_dataset_home(path, house, max_rows) for house in houses]


def read_home(
    path: str | Path,
    max_rows: int | None = None,
    options: ReadOptions | None = None,
    diagnostics: list[str] | None = None,
) -> LabelledHome:
    """Return the only home that `read_homes` finds at `path`. Raise `WattsiftError` if there are several."""
    path = Path(path)
    houses = _select_houses(path) or []
    if len(houses) > 1:
        raise WattsiftError(f"{path} holds {len(houses)} homes. Name one, such as {path / houses[0].name}.")
    return read_homes(path, max_rows, options, diagnostics)[0]


def _select_houses(path: Path) -> list[DatasetHouse] | None:
    """Return the houses of a data set that `path` selects, or None if `path` is a table."""
    parent_houses = find_houses(path.parent) if path.parent.is_file() else None
    if parent_houses:
        selected_houses = [house for house in parent_houses if house.name == path.name]
        if not selected_houses:
            house_names = ", ".join(house.name for house in parent_houses)
            raise WattsiftError(f"{path.parent} has no {path.name}, only {house_names}.")
        return selected_houses
    houses = find_houses(path)
    if houses is None and path.is_dir():
        raise WattsiftError(f"{path} is a directory without labels.dat. Name the homes' files instead.")
    return houses


def _read_dataset_home(path: Path, house: DatasetHouse, max_rows: int | None) -> LabelledHome:
    circuits = [(normalize_circuit_name(normalize_header(label)), channel) for label, channel in house.circuits]
    chunks = []
    row_count = 0
    for chunk, _ in join_channels(house, circuits):
        chunks.append(chunk.cast({pl.Float64: pl.Float32}))
        row_count += chunk.height
        if max_rows and row_count >= max_rows:
            break
    if row_count < 2:
        raise WattsiftError(f"{house.mains_channels[0].source_description} has no readings.")
    table = pl.concat(chunks).slice(0, max_rows)
    watts_by_circuit = {
        column.name.removeprefix(CIRCUIT_COLUMN_PREFIX): column
        for column in table.drop("time_ms", "watts")
        if column.count()
    }
    watts_by_circuit["aggregate"] = table["watts"]
    resolved_path = path.resolve()
    dataset_path = resolved_path.parent if house.name == resolved_path.stem else resolved_path
    return _build_home(path, f"{dataset_path.name}/{house.name}", table["time_ms"], watts_by_circuit)


def _read_tabular_home(
    path: Path, max_rows: int | None, options: ReadOptions, diagnostics: list[str] | None
) -> LabelledHome:
    """Read the table at `path`. An undated recording may have `segment` and `seconds` instead of `timestamp`."""
    table = read_table(path, options.encoding, _is_header, _EXPECTED_COLUMNS, diagnostics=diagnostics)
    table = table.slice(0, max_rows)
    if "meter_id" in table.columns and table["meter_id"].n_unique() > 1:
        raise WattsiftError(f"{path} holds several meters. Use one file per home.")
    with translate_read_errors(path):
        time_ms = _parse_times_ms(table, options)
        watts_by_circuit = _parse_circuits(path, table.drop(_find_time_columns(table.columns)), options)
        if "aggregate" not in watts_by_circuit or time_ms.count() < 2:
            raise WattsiftError(f"{path} has no readable rows of `timestamp` and `aggregate`.")
        sorted_indices = time_ms.arg_sort(nulls_last=True)[: time_ms.count()]
        watts_by_circuit = {name: watts[sorted_indices] for name, watts in watts_by_circuit.items()}
        home_name = f"{path.resolve().parent.name}/{path.stem}"
        return _build_home(path, home_name, time_ms[sorted_indices], watts_by_circuit)


def _build_home(path: Path, name: str, time_ms: pl.Series, watts_by_circuit: dict[str, pl.Series]) -> LabelledHome:
    """Return the home `name`, with every non-finite value of `watts_by_circuit` replaced by NaN."""
    power_arrays = {}
    for circuit_name, watts in watts_by_circuit.items():
        power_w = watts.to_numpy()
        power_arrays[circuit_name] = np.where(np.isfinite(power_w), power_w, np.nan)
    aggregate_w = power_arrays.pop("aggregate")
    if not (aggregate_w >= _MIN_PEAK_AGGREGATE_W).any():
        raise WattsiftError(f"{path}: `aggregate` is too small for watts. If it is in kW, pass --unit kW.")
    return LabelledHome(name, time_ms.to_numpy(), aggregate_w, power_arrays)


def _parse_circuits(path: Path, table: pl.DataFrame, options: ReadOptions) -> dict[str, pl.Series]:
    """Return the power in `table` by circuit name, summing columns of the same name and skipping text columns."""
    circuit_table = table.select(pl.exclude("^#.*$", *_NON_CIRCUIT_COLUMNS))
    names_by_label = map_circuit_columns(path, [_strip_unit(header) for header in circuit_table.columns])
    watts_by_circuit: dict[str, pl.Series] = {}
    parsed_labels = set()
    has_energy_column = False
    for column in circuit_table:
        unit_match = _UNIT_SUFFIX_PATTERN.search(column.name)
        if unit_match and unit_match["unit"].startswith("wh"):
            has_energy_column = True
            continue
        is_in_kw = bool(unit_match["kilo_prefix"]) if unit_match else options.unit == "kW"
        watts = parse_numbers(column, options.decimal, may_be_thousands=not is_in_kw) * (1000 if is_in_kw else 1)
        if not watts.fill_nan(None).count():
            continue
        label = _strip_unit(column.name)
        if label in parsed_labels:
            raise WattsiftError(f"{path} has {label} in more than one unit. Keep one column.")
        parsed_labels.add(label)
        name = names_by_label[label]
        watts = watts.cast(pl.Float32)
        watts_by_circuit[name] = watts_by_circuit[name] + watts if name in watts_by_circuit else watts
    if "aggregate" not in watts_by_circuit and has_energy_column:
        raise WattsiftError(f"{path} has energy per row. Training needs power, at least once a minute.")
    return watts_by_circuit


def _strip_unit(header: str) -> str:
    return _UNIT_SUFFIX_PATTERN.sub("", header)


def _is_header(headers: list[str]) -> bool:
    """Return whether the normalized `headers` include both the mains and a time."""
    has_mains = any(label == "aggregate" or is_mains(label) for label in map(_strip_unit, headers))
    return has_mains and (bool(_find_time_columns(headers)) or {"segment", "seconds"} <= set(headers))


def _find_time_columns(headers: list[str]) -> list[str]:
    """Return the time columns in `headers`, in order of preference. A suffix must be a time zone or a unit."""
    time_columns = []
    for header in headers:
        match = _TIME_COLUMN_PATTERN.fullmatch(header)
        if match and (match[2] in _TIME_COLUMN_SUFFIXES or _parse_header_timezone(header)):
            time_columns.append(header)
    return sorted(
        time_columns,
        key=lambda header: (header not in _PREFERRED_TIME_COLUMNS, header == "date", header != "timestamp"),
    )


def _parse_header_timezone(header: str) -> str | None:
    """Return the time zone in a normalized `header`, such as that of `Time Bucket (America/New_York)`."""
    match = _TIME_COLUMN_PATTERN.fullmatch(header)
    if not match or not match[2]:
        return None
    return next(
        (timezone for timezone in sorted(available_timezones()) if normalize_header(timezone) == match[2]), None
    )


def _parse_times_ms(table: pl.DataFrame, options: ReadOptions) -> pl.Series:
    """Return the time of each row of `table` in epoch milliseconds, or null if it is invalid."""
    time_columns = _find_time_columns(table.columns)
    if not time_columns:
        return _compute_segment_times_ms(table)
    header = time_columns[0]
    column = table[header]
    if header == "time" and "date" in time_columns:
        column = table["date"].cast(pl.String) + " " + column.cast(pl.String)
    date_order = options.date_order or get_vendor_date_order(header)
    timezone = _parse_header_timezone(header) or options.effective_timezone
    meter_indices = pl.zeros(table.height, eager=True)
    return parse_timestamps(column, meter_indices, timezone, date_order)[0]


def _compute_segment_times_ms(table: pl.DataFrame) -> pl.Series:
    """Return synthetic times that concatenate the undated segments of `table`, _SEGMENT_SPACING_MS apart."""
    step_within_segment_ms = (pl.col("seconds").cast(pl.Float64, strict=False).diff() * 1000).round().cast(pl.Int64)
    continues_segment = pl.col("segment") == pl.col("segment").shift()
    step_ms = pl.when(continues_segment).then(step_within_segment_ms).otherwise(_SEGMENT_SPACING_MS)
    return table.select(step_ms.cum_sum() + _UNDATED_START_MS).to_series()
