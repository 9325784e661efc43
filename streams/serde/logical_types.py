"""Conversions of Avro's logical types, as custom logical types of fastavro.

fastavro's own conversions lack `timestamp-nanos`, and fail the whole record for an invalid value in a field that
wattsift ignores. Here an out-of-range value stays unconverted, so it is a type error only in a field that is used.
"""

from datetime import UTC, date, datetime, timedelta
from typing import Any

SchemaNode = dict[Any, Any]
"""One type of a schema, in the form that fastavro reads."""

BOOLEAN_NODE: SchemaNode = {"type": "fixed", "size": 1, "logicalType": "wattsift-boolean"}
"""The node of a strict boolean. fastavro reads every non-zero byte as true, but Avro allows only 0 and 1."""

_EPOCH = datetime(1970, 1, 1, tzinfo=UTC)
_MILLISECOND = timedelta(milliseconds=1)
_MICROSECOND = timedelta(microseconds=1)
_DECIMAL_SCALES = range(300)
"""The scales for which `10**scale` is within the range of a float."""


def get_conversion_attributes(schema: dict[str, Any]) -> SchemaNode:
    """Return the node attributes that select the conversion for the logical type of `schema`.

    The result is empty for an unknown or invalid logical type, which the specification requires readers to ignore.
    """
    scale = schema.get("scale", 0)
    match schema["type"], schema.get("logicalType"):
        case "int", "date":
            return {"logicalType": "wattsift-date"}
        case "long", "timestamp-millis":
            return {"logicalType": "wattsift-timestamp", "unit": _MILLISECOND}
        case "long", "timestamp-micros":
            return {"logicalType": "wattsift-timestamp", "unit": _MICROSECOND}
        case "long", "timestamp-nanos":
            return {"logicalType": "wattsift-timestamp-nanos"}
        case "bytes" | "fixed", "decimal" if scale in _DECIMAL_SCALES:
            return {"logicalType": "wattsift-decimal", "divisor": 10**scale}
        case _:
            return {}


def register_conversions() -> None:
    """Add the conversions to fastavro's registry, under names that leave other users of fastavro unaffected."""
    from fastavro.read import LOGICAL_READERS

    conversions: dict[str, Any] = {
        "fixed-wattsift-boolean": _convert_boolean,
        "int-wattsift-date": _convert_date,
        "long-wattsift-timestamp": _convert_timestamp,
        "long-wattsift-timestamp-nanos": _convert_nanosecond_timestamp,
        "bytes-wattsift-decimal": _convert_decimal,
        "fixed-wattsift-decimal": _convert_decimal,
    }
    LOGICAL_READERS.update(conversions)


def _convert_boolean(encoded_byte: bytes, _node: SchemaNode, _reader_node: None) -> bool:
    """Return `encoded_byte` as a bool. Raise `IndexError` unless the value is 0 or 1."""
    return (False, True)[encoded_byte[0]]


def _convert_date(day_count: int, _node: SchemaNode, _reader_node: None) -> date | int:
    try:
        return _EPOCH.date() + timedelta(day_count)
    except OverflowError:
        return day_count


def _convert_timestamp(unit_count: int, node: SchemaNode, _reader_node: None) -> datetime | int:
    try:
        return _EPOCH + node["unit"] * unit_count
    except OverflowError:
        return unit_count


def _convert_nanosecond_timestamp(time_ns: int, _node: SchemaNode, _reader_node: None) -> datetime:
    """Round `time_ns` down to microseconds. Every 64-bit value is within the range of `datetime`."""
    return _EPOCH + _MICROSECOND * (time_ns // 1000)


def _convert_decimal(unscaled_bytes: bytes, node: SchemaNode, _reader_node: None) -> float | bytes:
    try:
        return int.from_bytes(unscaled_bytes, signed=True) / node["divisor"]
    except OverflowError:
        return unscaled_bytes
