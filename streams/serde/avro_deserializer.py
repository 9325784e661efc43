"""Convert the Avro records of a topic to the JSON that the processors read. Other records pass through unchanged.

Confluent's wire format is a zero byte, a big-endian schema id of four bytes, and the record. JSON never starts with a
zero byte, so a topic may mix both.
"""

import asyncio
from collections.abc import Callable, Container
from functools import cache
from typing import NamedTuple

import msgspec

from ...processors.core.processor import KeyValue, ProcessorOutput, RecordBatch
from ...schemas.channels import RECORD_TYPES
from ...schemas.dead_letters import DeadLetter
from ...schemas.readings import MAX_RECORD_BYTES
from ...schemas.topics import Topic
from ..settings import Settings
from .avro_reader import AvroReader
from .errors import AvroDecodeError
from .schema_registry import SchemaRegistryClient, get_registry_client

MAGIC_BYTE = b"\0"
HEADER_BYTES = 5

_SIGN_BIT = 0x80

_JsonConverter = Callable[[bytes], bytes]

_encode_json = msgspec.json.Encoder().encode
_decode_dead_letter = msgspec.json.Decoder(DeadLetter).decode


class DecodedBatch(NamedTuple):
    """A batch whose Avro values are converted to JSON, with the original payloads and errors for dead letters."""

    batch: RecordBatch
    """The converted batch. An undecodable value is unchanged, so the processor rejects it as malformed JSON."""
    original_payloads: dict[int, bytes]
    """The Avro values as they were received, by offset."""
    decode_errors: dict[int, AvroDecodeError]
    """The errors of the values that can't be decoded, by offset."""

    def restore_original_payload(self, output: ProcessorOutput) -> ProcessorOutput:
        """Update the dead letters of `output` in place with the original Avro values and their decode errors."""
        dead_letters = output.records.get(Topic.DEAD_LETTERS)
        if self.original_payloads and dead_letters:
            dead_letters[:] = map(self._restore_dead_letter, dead_letters)
        return output

    def _restore_dead_letter(self, record: KeyValue) -> KeyValue:
        key, value = record
        dead_letter = _decode_dead_letter(value or b"")
        # The value of a timestamp outlier is rebuilt from the state, because its record may be in an earlier batch.
        if dead_letter.offset not in self.original_payloads or dead_letter.reason == "stray_timestamp":
            return record
        dead_letter = msgspec.structs.replace(dead_letter, value=self.original_payloads[dead_letter.offset])
        if error := self.decode_errors.get(dead_letter.offset):
            dead_letter = msgspec.structs.replace(dead_letter, reason=error.reason, detail=error.detail)
        return key, _encode_json(dead_letter)


async def decode_batch(
    settings: Settings,
    topic: Topic,
    batch: RecordBatch,
    on_progress: Callable[[], None] = lambda: None,
    rejected_offsets: Container[int] = (),
) -> DecodedBatch:
    """Convert the Avro values of `batch` to JSON, except those at `rejected_offsets`.

    `on_progress` is called after each schema lookup. Raise `SchemaRegistryError` if a lookup is inconclusive.
    """
    registry = _get_topic_registry(settings, topic)
    if not registry:
        return DecodedBatch(batch, original_payloads={}, decode_errors={})
    json_values = list(batch.values)
    original_payloads: dict[int, bytes] = {}
    decode_errors: dict[int, AvroDecodeError] = {}
    converters_by_header: dict[bytes, _JsonConverter] = {}
    # A dead letter may contain a record of the maximum size in addition to its own fields.
    max_value_bytes = 2 * MAX_RECORD_BYTES if topic == Topic.DEAD_LETTERS else MAX_RECORD_BYTES
    for record_index, (offset, value) in enumerate(zip(batch.offsets, batch.values, strict=True)):
        if not (value and value.startswith(MAGIC_BYTE)) or len(value) > max_value_bytes or offset in rejected_offsets:
            continue
        original_payloads[offset] = value
        header = value[:HEADER_BYTES]
        try:
            if header not in converters_by_header:
                schema_id = _parse_schema_id(header)
                reader = registry.reader_cache.get(schema_id) or await asyncio.to_thread(registry.get_reader, schema_id)
                converters_by_header[header] = _build_json_converter(reader, topic)
                on_progress()
            json_values[record_index] = converters_by_header[header](value[HEADER_BYTES:])
        except AvroDecodeError as error:
            decode_errors[offset] = error.copy_without_traceback()
    return DecodedBatch(batch._replace(values=json_values), original_payloads, decode_errors)


def decode_to_json(settings: Settings, topic: Topic, value: bytes) -> bytes:
    """Return `value` of `topic` as JSON, or unchanged if it is not Avro or can't be decoded.

    The call blocks while it looks up a new schema, and raises `SchemaRegistryError` if the lookup is inconclusive.
    """
    if not value.startswith(MAGIC_BYTE):
        return value
    registry = _get_topic_registry(settings, topic)
    if not registry:
        return value
    try:
        reader = registry.get_reader(_parse_schema_id(value[:HEADER_BYTES]))
        return _build_json_converter(reader, topic)(value[HEADER_BYTES:])
    except AvroDecodeError:
        return value


def _get_topic_registry(settings: Settings, topic: Topic) -> SchemaRegistryClient | None:
    """Return the registry client, or None if no registry is configured or `topic` is never Avro."""
    return get_registry_client(settings) if topic in RECORD_TYPES else None


def _parse_schema_id(header: bytes) -> int:
    # A schema id is a signed integer, and the registry never assigns a negative one.
    if len(header) < HEADER_BYTES or header[1] >= _SIGN_BIT:
        raise AvroDecodeError("malformed", "The record starts with Avro's magic byte, but has no schema id.")
    return int.from_bytes(header[1:])


def _build_json_converter(reader: AvroReader | AvroDecodeError, topic: Topic) -> _JsonConverter:
    """Return a function that converts an Avro payload to the JSON of the record type of `topic`.

    If `reader` is the error of an unusable schema, the function raises that error for every payload.
    """
    record_type = RECORD_TYPES[topic]
    defaulted_field_names = _get_fields_with_non_null_default(record_type)

    def convert_to_json(payload: bytes) -> bytes:
        if isinstance(reader, AvroDecodeError):
            raise reader.copy_without_traceback()
        record = reader.read_record(payload)
        if isinstance(record, dict):
            # Avro can't omit a field, so writers send null to select the default.
            for field_name in defaulted_field_names:
                if field_name in record and record[field_name] is None:
                    del record[field_name]
        try:
            return _encode_json(msgspec.convert(record, record_type))
        except msgspec.ValidationError as error:
            raise AvroDecodeError("malformed", str(error)) from error

    return convert_to_json


@cache
def _get_fields_with_non_null_default(record_type: type) -> list[str]:
    fields = msgspec.structs.fields(record_type)
    return [field.name for field in fields if field.default not in (None, msgspec.NODEFAULT)]
