"""Decode Avro's binary encoding with fastavro, within limits on nesting depth and on the number of values."""

from collections.abc import Sequence
from io import BytesIO
from itertools import islice
from typing import Any

from .errors import AvroDecodeError
from .logical_types import register_conversions
from .record_validator import MISMATCH_DETAIL, validate_record
from .writer_schema import resolve_writer_schema

_HIGH_BIT_TABLE = bytes(byte >> 7 for byte in range(256))
_OVERLONG_INTEGER_HIGH_BITS = b"\x01" * 9
"""The high bits of a varint that may exceed 64 bits, which fastavro would truncate."""
_MAX_INSPECTED_FIELDS = 32
"""The maximum number of fields to inspect. Each copies the payload, so the unbounded cost would be quadratic."""


class AvroReader:
    """Decodes records that were written with the last of `schemas`. The earlier schemas define named types.

    The constructor raises `AvroDecodeError` for an invalid schema. An instance is thread-safe.

    >>> AvroReader([{"type": "array", "items": "long"}]).read_record(bytes.fromhex("04 06 36 00"))
    [3, 27]
    """

    def __init__(self, schemas: Sequence[Any]) -> None:
        import fastavro

        register_conversions()
        writer_type = resolve_writer_schema(schemas)
        self._root_node = {"type": writer_type.node} if isinstance(writer_type.node, str) else writer_type.node
        self._requires_validation = not writer_type.is_always_within_limits
        # fastavro parses a schema again for every record unless it has the markers that `parse_schema` adds.
        parsed_empty_record: Any = fastavro.parse_schema({"type": "record", "name": "Root", "fields": []})
        self._parsed_schema = parsed_empty_record | self._root_node
        self._read_value = fastavro.schemaless_reader

    def read_record(self, payload: bytes) -> Any:
        """Return the value that `payload` encodes. Raise `AvroDecodeError` if it is invalid or exceeds a limit."""
        if self._requires_validation:
            validate_record(self._root_node, payload)
        stream = BytesIO(payload)
        try:
            decoded_value = self._read_value(stream, self._parsed_schema, None)
        except (EOFError, LookupError, ValueError, OverflowError):
            # fastavro's errors don't distinguish the dead-letter reasons, and may quote the record.
            validate_record(self._root_node, payload)
            raise AvroDecodeError("malformed", MISMATCH_DETAIL) from None
        if payload.translate(_HIGH_BIT_TABLE).find(_OVERLONG_INTEGER_HIGH_BITS) >= 0:
            self._reject_overlong_integers(payload, decoded_value)
        if stream.tell() < len(payload):
            raise AvroDecodeError("malformed", "The Avro record has more bytes than its schema accounts for.")
        return decoded_value

    def _reject_overlong_integers(self, payload: bytes, decoded_value: Any) -> None:
        """Validate `payload`, unless its runs of high bits belong to non-ASCII string fields of `decoded_value`."""
        remaining_bytes = payload
        if isinstance(decoded_value, dict):
            for field_value in islice(decoded_value.values(), _MAX_INSPECTED_FIELDS):
                if isinstance(field_value, str) and not field_value.isascii():
                    remaining_bytes = remaining_bytes.replace(field_value.encode(), b"\0", 1)
        if _OVERLONG_INTEGER_HIGH_BITS in remaining_bytes.translate(_HIGH_BIT_TABLE):
            validate_record(self._root_node, payload)
