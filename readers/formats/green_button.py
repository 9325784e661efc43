"""Read Green Button (NAESB ESPI): the electricity that each usage point imported and exported, without duplicates."""

import math
from bisect import bisect_left
from collections import Counter
from datetime import UTC, datetime
from itertools import pairwise
from operator import attrgetter
from pathlib import Path
from statistics import median
from typing import Any, NamedTuple

import polars as pl

from ...schemas.errors import WattsiftError
from ..tabular.sheets import ChunkIterator
from ..tabular.table import CHUNK_ROWS, format_skipped_counts
from .espi import EspiResource, EspiSeries, parse_integer_field, read_espi_series

# These are values of the fields of a ReadingType. An absent field is read as "0".
_UOM_WATTS = "38"
_UOM_WATT_HOURS = "72"
_DIRECTIONS_BY_CODE = {"0": "forward", "1": "forward", "8": "forward", "4": "net", "10": "reverse", "19": "reverse"}
_ELECTRICITY_COMMODITIES = ("0", "1", "2")  # Unspecified, secondary metered and primary metered.
_CUMULATIVE_BEHAVIOURS = ("1", "2", "3", "9", "13", "14")
_CUMULATIVE_DEMAND_BEHAVIOURS = ("2", "3")  # The sum of the peaks of previous billing periods.
_EXTREME_QUALIFIERS = ("4", "5", "7", "8", "9", "16", "17", "23", "24", "25")  # Thresholds, maxima and minima.
_SINGLE_PHASES = ("32", "33", "64", "65", "128", "129", "256", "272", "512", "528")  # A, B, C and split-phase legs.
_TARIFF_FIELDS = ("tou", "consumptionTier", "cpp")
_TOTAL_COMPONENT = ("0", "0", "0", "0")
"""The phase and the _TARIFF_FIELDS of a series that is the total of all components."""

_HOUR_S = 3600
_DAY_S = 86_400
_MAX_INTERVAL_COUNT = 5_000_000
_MIN_ACCOUNTED_FRACTION = 0.999
_READING_KIND_DESCRIPTIONS = {
    "energy": "Wh per interval",
    "register": "cumulative Wh",
    "power": "mean watts per interval",
}
"""The usable kinds of series, in order of preference. Only one kind is read per usage point."""

_EnergyByPeriod = dict[tuple[float, float], dict[str, float]]
"""The energy in kWh, by start and duration in seconds, and then by direction."""


class _Interval(NamedTuple):
    start_s: float
    end_s: float
    import_kwh: float | None
    export_kwh: float | None


_get_start_s = attrgetter("start_s")


def read_green_button(path: Path, diagnostics: list[str]) -> ChunkIterator:
    """Yield the readings of the file at `path`, and append the used and the skipped series to `diagnostics`."""
    series_by_usage_point: dict[EspiResource | None, dict[str, list[EspiSeries]]] = {}
    skipped_counts: Counter[str] = Counter()
    for series in read_espi_series(path, diagnostics):
        kind = _classify_series(series)
        if kind in _READING_KIND_DESCRIPTIONS:
            series_by_usage_point.setdefault(series.usage_point, {}).setdefault(kind, []).append(series)
        else:
            skipped_counts[kind] += len(series.readings)
    if not series_by_usage_point:
        message = f"{path} has no readings of electricity in Wh or W."
        raise WattsiftError(" ".join([message, *format_skipped_counts("Readings", skipped_counts)]))
    meter_ids = _build_meter_ids(path, list(series_by_usage_point))
    rows: list[tuple[Any, ...]] = []
    meters = zip(meter_ids, series_by_usage_point.values(), strict=True)
    for meter_number, (meter_id, series_by_kind) in enumerate(meters, 1):
        rows += _build_meter_rows(path, meter_id, series_by_kind, skipped_counts, diagnostics)
        if len(rows) >= CHUNK_ROWS or meter_number == len(meter_ids):
            yield _build_table(rows), meter_number / len(meter_ids)
            rows = []
    diagnostics += format_skipped_counts("Readings", skipped_counts)


def _build_meter_rows(
    path: Path,
    meter_id: str,
    series_by_kind: dict[str, list[EspiSeries]],
    skipped_counts: Counter[str],
    diagnostics: list[str],
) -> list[tuple[Any, ...]]:
    """Return the rows for `_build_table` from the preferred kind in `series_by_kind`, in time order."""
    kind, *skipped_kinds = (kind for kind in _READING_KIND_DESCRIPTIONS if kind in series_by_kind)
    for skipped_kind in skipped_kinds:
        reading_count = sum(len(series.readings) for series in series_by_kind[skipped_kind])
        skipped_counts[f"of {_READING_KIND_DESCRIPTIONS[skipped_kind]}"] += reading_count
    energy_by_period = _sum_series(path, series_by_kind[kind], kind)
    directions = sorted({direction for kwh_by_direction in energy_by_period.values() for direction in kwh_by_direction})
    diagnostics.append(
        f"{meter_id}: Green Button, {_READING_KIND_DESCRIPTIONS[kind]} ({', '.join(directions)}). Times are UTC."
    )
    intervals = [
        _Interval(start_s, start_s + duration_s, *_compute_import_and_export(kwh_by_direction))
        for (start_s, duration_s), kwh_by_direction in energy_by_period.items()
    ]
    is_register = kind == "register"
    if not is_register:
        intervals = _resolve_overlaps(path, intervals, skipped_counts)
        intervals = _split_into_days(path, intervals, diagnostics)
    return [(meter_id, is_register, *interval) for interval in sorted(intervals, key=_get_start_s)]


def _build_meter_ids(path: Path, usage_points: list[EspiResource | None]) -> list[str]:
    """Return a meter id for each of `usage_points`: the stem of `path`, plus an id or number if there are several."""
    if len(usage_points) == 1:
        return [path.stem]
    ids = [usage_point.self_link.rpartition("/")[2][:64] if usage_point else "" for usage_point in usage_points]
    are_ids_usable = all(ids) and len(set(ids)) == len(ids)
    suffixes = ids if are_ids_usable else range(1, len(ids) + 1)
    return [f"{path.stem}-{suffix}" for suffix in suffixes]


def _classify_series(series: EspiSeries) -> str:
    """Return a key of _READING_KIND_DESCRIPTIONS, or else the reason for skipping `series`."""
    reading_type = series.reading_type
    service_kind = series.usage_point.fields.get("kind") if series.usage_point else None
    if (service_kind or "0") != "0" or (reading_type.get("commodity") or "0") not in _ELECTRICITY_COMMODITIES:
        return "of gas, water or another service"
    direction = _DIRECTIONS_BY_CODE.get(reading_type.get("flowDirection") or "0")
    if direction is None:
        return f"with flowDirection {reading_type['flowDirection']}"
    if reading_type.get("dataQualifier") in _EXTREME_QUALIFIERS:
        return "of peaks"
    unit = reading_type.get("uom")
    accumulation = reading_type.get("accumulationBehaviour")
    if unit == _UOM_WATTS:
        has_long_intervals = any(duration_s > _HOUR_S for _, duration_s, _ in series.readings)
        return "of demand" if accumulation in _CUMULATIVE_DEMAND_BEHAVIOURS or has_long_intervals else "power"
    if unit != _UOM_WATT_HOURS:
        return f"with uom {unit or 'missing'}"
    if accumulation not in _CUMULATIVE_BEHAVIOURS:
        return "energy"
    # Some utilities mark interval energy as cumulative. A cumulative register rarely decreases.
    timed_values = sorted((start_s, value) for start_s, _, value in series.readings if value)
    magnitudes = [abs(value) for _, value in timed_values]
    deltas = [current_value - previous_value for previous_value, current_value in pairwise(magnitudes)]
    decrease_count = sum(delta < 0 for delta in deltas)
    if decrease_count <= max(1, len(magnitudes) / 10):
        return "register"
    # A net register decreases during export, but the median change is below 1% of the median value.
    is_net_register = direction == "net" and 100 * median(map(abs, deltas)) < median(magnitudes)
    return "of a net register" if is_net_register else "energy"


def _sum_series(path: Path, series_list: list[EspiSeries], kind: str) -> _EnergyByPeriod:
    """Sum `series_list` over tariffs and phases, unless one series is their total. Duplicate readings count once."""
    components_by_key: dict[tuple[float, float, str], dict[tuple[str, ...], float]] = {}
    for series in series_list:
        reading_type = series.reading_type
        direction = _DIRECTIONS_BY_CODE[reading_type.get("flowDirection") or "0"]
        phase = reading_type["phase"] if reading_type.get("phase") in _SINGLE_PHASES else "0"
        component = (phase, *(reading_type.get(name) or "0" for name in _TARIFF_FIELDS))
        exponent = parse_integer_field(path, reading_type, "powerOfTenMultiplier", minimum=-12, maximum=12)
        scale_to_kilo = 10.0 ** (exponent - 3)
        for start_s, duration_s, value in series.readings:
            if not duration_s and kind != "register":
                raise WattsiftError(f"{path}: the reading at {_format_time(start_s)} has no duration.")
            if value is None or not math.isfinite(value):
                continue
            energy_kwh = value * scale_to_kilo * (duration_s / _HOUR_S if kind == "power" else 1)
            # A register's value applies at the end of its period.
            key = (start_s + duration_s, 0, direction) if kind == "register" else (start_s, duration_s, direction)
            first_kwh = components_by_key.setdefault(key, {}).setdefault(component, energy_kwh)
            if not math.isclose(first_kwh, energy_kwh):
                raise WattsiftError(
                    f"{path} has two different readings for {_format_time(start_s)} at one usage point. They may be "
                    "components to sum, or one may correct the other. Remove one."
                )
    energy_by_period: _EnergyByPeriod = {}
    for (start_s, duration_s, direction), kwh_by_component in components_by_key.items():
        total_kwh = kwh_by_component.get(_TOTAL_COMPONENT, sum(kwh_by_component.values()))
        energy_by_period.setdefault((start_s, duration_s), {})[direction] = total_kwh
    return energy_by_period


def _format_time(time_s: float) -> str:
    return f"{datetime.fromtimestamp(time_s, UTC):%Y-%m-%dT%H:%MZ}"


def _compute_import_and_export(kwh_by_direction: dict[str, float]) -> tuple[float | None, float | None]:
    """Return the import and export in `kwh_by_direction`. Net is forward minus reverse, whose sign is ignored."""
    forward_kwh = kwh_by_direction.get("forward")
    net_kwh = kwh_by_direction.get("net")
    reverse_kwh = abs(kwh_by_direction["reverse"]) if "reverse" in kwh_by_direction else None
    if net_kwh is not None:
        if forward_kwh is None:
            forward_kwh = net_kwh + (reverse_kwh or 0)
        elif reverse_kwh is None:
            reverse_kwh = max(forward_kwh - net_kwh, 0)
    if forward_kwh is not None and forward_kwh < 0:
        return 0, max(-forward_kwh, reverse_kwh or 0)
    return forward_kwh, reverse_kwh


def _resolve_overlaps(path: Path, intervals: list[_Interval], skipped_counts: Counter[str]) -> list[_Interval]:
    """Return `intervals` without overlaps, in time order.

    Shorter intervals are kept if they account for the energy of the enclosing interval, which otherwise replaces them.
    """
    resolved_intervals: list[_Interval] = []
    for outer_interval in sorted(intervals, key=lambda interval: (interval.end_s - interval.start_s, interval.start_s)):
        # The 23-hour day of a daylight saving change may be reported as 24 hours long.
        tolerance_s = _HOUR_S if outer_interval.end_s - outer_interval.start_s >= _DAY_S else 0
        start_index = bisect_left(resolved_intervals, outer_interval.start_s, key=_get_start_s)
        stop_index = bisect_left(resolved_intervals, outer_interval.end_s, key=_get_start_s)
        if stop_index > start_index:
            last_inner_interval = resolved_intervals[stop_index - 1]
            if (
                last_inner_interval.end_s > outer_interval.end_s
                and last_inner_interval.start_s >= outer_interval.end_s - tolerance_s
            ):
                stop_index -= 1
                outer_interval = outer_interval._replace(end_s=last_inner_interval.start_s)
        previous_overlap_s = resolved_intervals[start_index - 1].end_s - outer_interval.start_s if start_index else 0
        if 0 < previous_overlap_s <= tolerance_s:
            resolved_intervals[start_index - 1] = resolved_intervals[start_index - 1]._replace(
                end_s=outer_interval.start_s
            )
        inner_intervals = resolved_intervals[start_index:stop_index]
        if previous_overlap_s > tolerance_s or (inner_intervals and inner_intervals[-1].end_s > outer_interval.end_s):
            raise WattsiftError(
                f"{path}: the interval from {_format_time(outer_interval.start_s)} partly overlaps another."
            )
        is_import_accounted, import_kwh = _reconcile_energy(outer_interval, inner_intervals, "import_kwh")
        is_export_accounted, export_kwh = _reconcile_energy(outer_interval, inner_intervals, "export_kwh")
        if inner_intervals and is_import_accounted and is_export_accounted:
            skipped_counts["that shorter intervals cover"] += 1
        else:
            skipped_counts["within a longer interval that has more energy"] += len(inner_intervals)
            resolved_intervals[start_index:stop_index] = [
                _Interval(outer_interval.start_s, outer_interval.end_s, import_kwh, export_kwh)
            ]
    return resolved_intervals


def _reconcile_energy(
    outer_interval: _Interval, inner_intervals: list[_Interval], field_name: str
) -> tuple[bool, float | None]:
    """Return whether `inner_intervals` account for `field_name` of `outer_interval`, and that energy in kWh."""
    measured_intervals = [interval for interval in inner_intervals if getattr(interval, field_name) is not None]
    inner_kwh = sum(getattr(interval, field_name) for interval in measured_intervals) if measured_intervals else None
    outer_kwh = getattr(outer_interval, field_name)
    if outer_kwh is None:
        return True, inner_kwh
    is_fully_covered = (
        sum(interval.end_s - interval.start_s for interval in measured_intervals)
        >= outer_interval.end_s - outer_interval.start_s
    )
    return is_fully_covered or (inner_kwh or 0) >= outer_kwh * _MIN_ACCOUNTED_FRACTION, outer_kwh


def _split_into_days(path: Path, intervals: list[_Interval], diagnostics: list[str]) -> list[_Interval]:
    """Split those of `intervals` that exceed the 25-hour limit, such as billing periods, evenly into days."""
    day_counts = [math.ceil((interval.end_s - interval.start_s - _HOUR_S) / _DAY_S) or 1 for interval in intervals]
    if sum(day_counts) > _MAX_INTERVAL_COUNT:
        raise WattsiftError(f"{path} has over {_MAX_INTERVAL_COUNT:,} intervals at one usage point.")
    if split_count := sum(day_count > 1 for day_count in day_counts):
        diagnostics.append(f"{split_count:,} readings of over a day were spread evenly over their days.")
    split_intervals = []
    for (start_s, end_s, import_kwh, export_kwh), day_count in zip(intervals, day_counts, strict=True):
        boundaries_s = [*(start_s + day_index * _DAY_S for day_index in range(day_count)), end_s]
        for day_start_s, day_end_s in pairwise(boundaries_s):
            fraction = (day_end_s - day_start_s) / (end_s - start_s)
            day_import_kwh = import_kwh and import_kwh * fraction
            day_export_kwh = export_kwh and export_kwh * fraction
            split_intervals.append(_Interval(day_start_s, day_end_s, day_import_kwh, day_export_kwh))
    return split_intervals


def _build_table(rows: list[tuple[Any, ...]]) -> pl.DataFrame:
    """Convert `rows`, each a meter id, a register flag and the fields of an `_Interval`, to a table of readings."""
    schema = {"meter_id": pl.String, "register": pl.Boolean} | dict.fromkeys(_Interval._fields, pl.Float64)
    when_interval = pl.when(~pl.col("register"))
    return pl.DataFrame(rows, schema, orient="row").select(
        "meter_id",
        "register",
        time_ms=(pl.col("start_s") * 1000).round(),
        interval_s=when_interval.then(pl.col("end_s") - pl.col("start_s")),
        energy_kwh=pl.col("import_kwh").fill_null(when_interval.then(0)).round(9),
        export_kwh=pl.col("export_kwh").round(9),
    )
