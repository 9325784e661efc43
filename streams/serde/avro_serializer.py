"""Convert JSON records to Avro, for the topics in the `avro_topics` setting."""

import asyncio
import math
from collections.abc import Callable
from datetime import date, datetime
from functools import cache, partial
from io import BytesIO
from typing import Any

import msgspec

from ...processors.core.processor import KeyValue
from ...schemas.avro import build_avro_schema
from ...schemas.channels import RECORD_TYPES
from ...schemas.errors import WattsiftError
from ...schemas.topics import Topic
from ..settings import Settings
from .avro_deserializer import HEADER_BYTES, MAGIC_BYTE
from .schema_registry import get_registry_client

_ValueConverter = Callable[[Any], Any]


def get_subject_name(settings: Settings, topic: Topic) -> str:
    return f"{settings.get_topic_name(topic)}-value"


@cache
def get_schema_json(topic: Topic) -> str:
    return msgspec.json.encode(build_avro_schema(RECORD_TYPES[topic])).decode()


async def encode_records(settings: Settings, topic: Topic, records: list[KeyValue]) -> list[KeyValue]:
    """Return `records` in the format that is configured for `topic`, registering its Avro schema on first use."""
    if topic not in settings.avro_topics:
        return records
    registry = get_registry_client(settings)
    if not registry:
        return records
    subject = get_subject_name(settings, topic)
    schema_json = get_schema_json(topic)
    schema_id = registry.schema_id_cache.get((subject, schema_json))
    if not schema_id:
        schema_id = await asyncio.to_thread(registry.register_schema, subject, schema_json)
    header = MAGIC_BYTE + schema_id.to_bytes(HEADER_BYTES - len(MAGIC_BYTE))
    encode_value = _build_value_encoder(topic)
    try:
        return [(key, value and header + encode_value(value)) for key, value in records]
    except (msgspec.DecodeError, ValueError, TypeError, AttributeError):
        # The cause is dropped because fastavro's message quotes the record.
        raise WattsiftError(f"A record for {settings.get_topic_name(topic)} doesn't fit its Avro schema.") from None


@cache
def _build_value_encoder(topic: Topic) -> Callable[[bytes], bytes]:
    """Return a function that converts a JSON value of `topic` to Avro.

    The function doesn't validate ranges: as with JSON, an out-of-range reading is sent and becomes a dead letter.
    """
    import fastavro

    schema = build_avro_schema(RECORD_TYPES[topic])
    parsed_schema = fastavro.parse_schema(schema)
    convert_record = _build_converter(schema)

    def encode_value(json_value: bytes) -> bytes:
        record = msgspec.json.decode(json_value)
        if convert_record:
            record = convert_record(record)
        stream = BytesIO()
        fastavro.schemaless_writer(stream, parsed_schema, record)
        return stream.getvalue()

    return encode_value


def _build_converter(schema: Any) -> _ValueConverter | None:
    """Return a function that restores the Python types of a JSON value of `schema`, or None if no type differs.

    JSON represents timestamps, dates and bytes as strings, and NaN as null.
    """
    match schema:
        case "double":
            return lambda number: math.nan if number is None else number
        case "bytes":
            return partial(msgspec.convert, type=bytes)
        case {"logicalType": logical_type}:
            return partial(msgspec.convert, type=date if logical_type == "date" else datetime)
        case ["null", branch_schema] if branch_schema != "double":
            if convert_branch := _build_converter(branch_schema):
                return lambda value: None if value is None else convert_branch(value)
        case {"items": item_schema}:
            if convert_item := _build_converter(item_schema):
                return lambda items: list(map(convert_item, items))
        case {"values": value_schema}:
            if convert_value := _build_converter(value_schema):
                return lambda entries: {key: convert_value(value) for key, value in entries.items()}
        case {"fields": fields}:
            return _build_record_converter(fields)
    return None


def _build_record_converter(fields: list[dict[str, Any]]) -> _ValueConverter:
    field_converters: list[tuple[str, _ValueConverter]] = []
    for field in fields:
        if converter := _build_converter(field["type"]):
            field_converters.append((field["name"], converter))

    def convert_record(record: dict[str, Any]) -> dict[str, Any]:
        return record | {name: converter(record[name]) for name, converter in field_converters if name in record}

    return convert_record
