"""Decode the JSON records of `aggregate-power` into a `MeterBatch`."""

import struct
from collections.abc import Iterable
from datetime import datetime
from functools import reduce
from itertools import compress
from operator import iadd
from typing import Any

import msgspec
import numpy as np
from numpy.typing import NDArray

from ...schemas.dead_letters import DeadLetterReason
from ...schemas.readings import WEATHER_METER_ID, PowerRecord
from ...schemas.regions import DEFAULT_REGION
from ..core.decoding import Rejection, decode_json
from ..core.processor import RecordBatch
from .batch import REGISTER_LENGTH_S, DailyTemperature, DecodedReadings, MeterBatch

_FieldValues = Any
"""A field of a `PowerRecord`: None, a float, or a list of floats and Nones."""

_decode_record = msgspec.json.Decoder(PowerRecord).decode
_NO_EXPORTS = np.empty(0)
_WATT_SECONDS_PER_KWH = 3.6e6


def decode_meter_batch(batch: RecordBatch, max_gap_s: float) -> MeterBatch:
    """Decode `batch`, converting power with an `interval_s` above `max_gap_s` from an interval mean to energy."""
    records, rejections = decode_json(batch.values, _decode_record)
    offsets = np.array(batch.offsets, np.int64)
    received_ms = np.array(batch.received_ms, np.int64)
    single_readings = _decode_single_power_readings(records, batch.keys)
    if single_readings:
        return MeterBatch(offsets, received_ms, single_readings, _NO_READINGS, [], {}, {})

    power_by_index: dict[int, _FieldValues] = {}
    energy_by_index: dict[int, _FieldValues] = {}
    exports_kwh: list[_FieldValues] = []
    forget_requests: dict[int, str] = {}
    temperatures: dict[int, DailyTemperature] = {}
    keys = batch.keys
    for record_index, record in enumerate(records):
        if record is None:
            continue
        power = record.apparent_power_va if record.power_w is None else record.power_w
        reading_values, export_values = (power, None) if power is not None else _get_energy_fields(record)
        is_single_value = type(reading_values) is float and type(export_values) is not list
        error = None if is_single_value else _validate_packed_fields(record, reading_values, export_values)
        if record.meter_id.encode() != keys[record_index]:
            rejections.append(Rejection(record_index, "wrong_key", "The record's key must be its meter_id, in UTF-8."))
        elif record.forget:
            forget_requests[record_index] = record.meter_id
        elif record.meter_id == WEATHER_METER_ID and record.mean_temp_c is not None:
            region = record.region or DEFAULT_REGION
            temperatures[record_index] = DailyTemperature(region, record.timestamp.date(), record.mean_temp_c)
        elif error:
            rejections.append(Rejection(record_index, *error))
        elif power is not None and (record.interval_s or 0) <= max_gap_s:
            power_by_index[record_index] = power
        else:
            if power is not None:
                reading_values = (np.array(power, float) * record.interval_s / _WATT_SECONDS_PER_KWH).tolist()
            energy_by_index[record_index] = reading_values
            if type(reading_values) is list:
                exports_kwh += export_values or [None] * len(reading_values)
            else:
                exports_kwh.append(export_values)
    return MeterBatch(
        offsets=offsets,
        received_ms=received_ms,
        power=_flatten_readings(records, power_by_index, _NO_EXPORTS),
        intervals=_flatten_readings(records, energy_by_index, np.array(exports_kwh, np.float64)),
        rejections=sorted(rejections),
        forget_requests=forget_requests,
        temperatures=temperatures,
    )


def _decode_single_power_readings(records: list[Any], keys: list[bytes | None]) -> DecodedReadings | None:
    """Return the readings if each of `records` is one valid `power_w` reading, or else None. This is the fast path."""
    meter_ids = [
        record.meter_id
        for record in records
        if record
        and type(record.power_w) is float
        and not (record.forget or record.interval_s or record.meter_id == WEATHER_METER_ID)
    ]
    if len(meter_ids) != len(records) or list(map(str.encode, meter_ids)) != keys:
        return None
    record_indices = np.arange(len(records) + 1)
    false_flags = np.zeros(len(records), np.bool_)
    regions, region_index = _index_regions(records)
    return DecodedReadings(
        meter_ids=meter_ids,
        meter_index=None,
        regions=regions,
        region_index=region_index,
        record_index=record_indices[:-1],
        is_apparent=false_flags,
        is_packed=false_flags,
        length_s=np.zeros(len(records)),
        first_reading_index=record_indices,
        time_ms=_get_timestamps_us(records) // 1000,
        watts=np.array([record.power_w for record in records], np.float64),
        export_kwh=_NO_EXPORTS,
    )


def _is_register(record: PowerRecord) -> bool:
    return record.register_kwh is not None and record.energy_kwh is record.power_w is record.apparent_power_va is None


def _get_energy_fields(record: PowerRecord) -> tuple[_FieldValues, _FieldValues]:
    """Return the import and export of `record`: the interval fields if `energy_kwh` is set, or else the registers."""
    if record.energy_kwh is None:
        return record.register_kwh, record.export_register_kwh
    return record.energy_kwh, record.export_kwh


def _validate_packed_fields(
    record: PowerRecord, reading_values: _FieldValues, export_values: _FieldValues
) -> tuple[DeadLetterReason, str] | None:
    """Return the reason and detail if `reading_values` or `export_values` is invalid for `record`, or else None."""
    if reading_values is None or reading_values == []:
        return "bad_power", "The record has no power_w, apparent_power_va, energy_kwh or register_kwh."
    if export_values is not None and np.shape(export_values) != np.shape(reading_values):
        return "malformed", "The record needs as many readings of export as of import."
    if (record.interval_s is None) == (record.offsets_s is None):
        return "malformed", "A packed record needs either interval_s or offsets_s."
    if record.offsets_s is not None and len(record.offsets_s) != len(reading_values):
        return "malformed", f"The record has {len(reading_values)} readings but {len(record.offsets_s)} offsets_s."
    return None


def _flatten_readings(
    batch_records: list[Any], values_by_index: dict[int, _FieldValues], export_kwh: NDArray[np.float64]
) -> DecodedReadings:
    """Return the columns of the records at the keys of `values_by_index`, with a time for each packed reading."""
    records: list[PowerRecord] = [batch_records[index] for index in values_by_index]
    is_packed = np.array([type(values) is list for values in values_by_index.values()], np.bool_)
    value_lists = [values if type(values) is list else (values,) for values in values_by_index.values()]
    reading_counts = np.fromiter(map(len, value_lists), np.int64, len(value_lists))
    first_reading_index = np.concatenate([[0], reading_counts.cumsum()])

    interval_s = np.array([record.interval_s or 0.0 for record in records])
    positions = np.arange(first_reading_index[-1]) - first_reading_index[:-1].repeat(reading_counts)
    offsets_s = positions * interval_s.repeat(reading_counts)
    has_offsets = is_packed & np.array([record.offsets_s is not None for record in records], np.bool_)
    stated_offsets_s = (record.offsets_s for record in compress(records, has_offsets.tolist()))
    offsets_s[has_offsets.repeat(reading_counts)] = _concatenate_values(stated_offsets_s)
    time_us = _get_timestamps_us(records).repeat(reading_counts) + np.rint(offsets_s * 1e6).astype(np.int64)

    regions, region_index = _index_regions(records)
    return DecodedReadings(
        meter_ids=[record.meter_id for record in records],
        meter_index=None,
        regions=regions,
        region_index=region_index,
        record_index=np.array(list(values_by_index), np.int64),
        is_apparent=np.array([record.power_w is None for record in records], np.bool_),
        is_packed=is_packed,
        length_s=np.where(list(map(_is_register, records)), REGISTER_LENGTH_S, interval_s),
        first_reading_index=first_reading_index,
        time_ms=time_us // 1000,
        watts=_concatenate_values(value_lists),
        export_kwh=export_kwh,
    )


def _concatenate_values(value_lists: Iterable[_FieldValues]) -> NDArray[np.float64]:
    """Return the items of `value_lists` as one array, with NaN for None."""
    values: list[float | None] = reduce(iadd, value_lists, [])
    try:
        return np.frombuffer(struct.Struct(f"{len(values)}d").pack(*values)).copy()  # twice as fast as np.array
    except struct.error:
        return np.array(values, np.float64)


def _index_regions(records: list[PowerRecord]) -> tuple[list[str], NDArray[np.int64]]:
    """Return the distinct regions of `records`, and each record's index in that list."""
    region_names = [record.region for record in records]
    index_by_name = {name: index for index, name in enumerate(set(region_names))}
    if len(index_by_name) > 1:
        region_index = np.fromiter(map(index_by_name.__getitem__, region_names), np.int64)
    else:
        region_index = np.zeros(len(region_names), np.int64)
    return [name or DEFAULT_REGION for name in index_by_name], region_index


def _get_timestamps_us(records: list[PowerRecord]) -> NDArray[np.int64]:
    timestamps_s = np.fromiter(
        map(datetime.timestamp, [record.timestamp for record in records]), np.float64, len(records)
    )
    return np.rint(timestamps_s * 1e6).astype(np.int64)


_NO_READINGS = _flatten_readings([], {}, _NO_EXPORTS)
