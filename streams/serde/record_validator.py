"""Check an encoded Avro record against its schema and the limits, without building its value.

fastavro has no limit per record. Its recursion is in C, so a deeply nested record overflows the stack, and a schema
in which every level contains the previous one twice takes exponential time on no input at all. This check is slower
than decoding, so `AvroReader` skips the check if `ResolvedType.is_always_within_limits` is true.

The encoding is specified in https://avro.apache.org/docs/1.12.0/specification/.
"""

from typing import Any

from ...schemas.readings import MAX_NESTING_DEPTH
from .errors import AvroDecodeError
from .logical_types import BOOLEAN_NODE, SchemaNode
from .writer_schema import BASE_VALUE_LIMIT, MAX_VALUES_PER_BYTE, SYMBOL_CHARACTERS_PER_VALUE

MISMATCH_DETAIL = "The Avro record is truncated, or doesn't match its schema."

_BYTE_COUNTS_BY_TYPE = {"null": 0, "float": 4, "double": 8}
_LONG_BITS = 64


def validate_record(node: SchemaNode | str, payload: bytes) -> None:
    """Raise `AvroDecodeError` unless `payload` starts with a value of the type `node` that is within the limits."""
    try:
        _RecordValidator(payload).skip_value(node, depth=0)
    except (IndexError, UnicodeDecodeError) as error:
        raise AvroDecodeError("malformed", MISMATCH_DETAIL) from error


class _RecordValidator:
    """Advances through one payload. Its methods raise `IndexError` at the end of the payload."""

    def __init__(self, payload: bytes) -> None:
        self._payload = payload
        self._position = 0
        self._remaining_value_count = BASE_VALUE_LIMIT + MAX_VALUES_PER_BYTE * len(payload)

    def skip_value(self, node: SchemaNode | str, depth: int) -> None:
        """Advance past one value of the type `node`, which is inside `depth` records, arrays and maps."""
        if isinstance(node, str):
            self._skip_primitive(node)
            return
        match node["type"]:
            case "fixed":
                content = self._read_bytes(node["size"])
                if node is BOOLEAN_NODE and content[0] > 1:
                    raise AvroDecodeError("malformed", MISMATCH_DETAIL)
            case "enum":
                symbol = self._read_option(node["symbols"])
                self._count_values(len(symbol) // SYMBOL_CHARACTERS_PER_VALUE)
            case "union":
                self.skip_value(self._read_option(node), depth)
            case "record" | "array" | "map" if depth >= MAX_NESTING_DEPTH:
                detail = f"The Avro record nests deeper than the limit of {MAX_NESTING_DEPTH} levels."
                raise AvroDecodeError("too_deep", detail)
            case "record":
                self._count_values(len(node["fields"]))
                for field in node["fields"]:
                    self.skip_value(field["type"], depth + 1)
            case "array":
                self._skip_blocks([node["items"]], depth + 1)
            case "map":
                self._skip_blocks(["string", node["values"]], depth + 1)
            case primitive_type:
                self._skip_primitive(primitive_type)

    def _skip_primitive(self, type_name: str) -> None:
        match type_name:
            case "int" | "long":
                self._read_long()
            case "string":
                self._read_bytes(self._read_long()).decode()
            case "bytes":
                self._read_bytes(self._read_long())
            case _:
                self._read_bytes(_BYTE_COUNTS_BY_TYPE[type_name])

    def _skip_blocks(self, item_nodes: list[SchemaNode | str], depth: int) -> None:
        """Advance past an array or a map, in which an item consists of one value of each of `item_nodes`."""
        while item_count := self._read_long():
            if item_count < 0:
                self._read_long()  # A negative count is followed by the block's size in bytes.
            self._count_values(abs(item_count))
            for _ in range(abs(item_count)):
                for node in item_nodes:
                    self.skip_value(node, depth)

    def _count_values(self, value_count: int) -> None:
        self._remaining_value_count -= value_count
        if self._remaining_value_count < 0:
            detail = f"The Avro record declares more than {MAX_VALUES_PER_BYTE} values for each byte."
            raise AvroDecodeError("too_large", detail)

    def _read_option(self, options_by_index: dict[Any, Any]) -> Any:
        option_index = self._read_long()
        if option_index not in options_by_index:
            raise AvroDecodeError("malformed", "The Avro record selects an option that its union or enum lacks.")
        return options_by_index[option_index]

    def _read_bytes(self, byte_count: int) -> bytes:
        start_position = self._position
        self._position += byte_count
        if not start_position <= self._position <= len(self._payload):
            raise IndexError
        return self._payload[start_position : self._position]

    def _read_long(self) -> int:
        """Read a variable-length zigzag integer, in which the high bit of a byte means that another byte follows."""
        zigzag_value = 0
        for shift in range(0, _LONG_BITS, 7):
            byte = self._payload[self._position]
            self._position += 1
            zigzag_value |= (byte & 0x7F) << shift
            if byte < 0x80 and zigzag_value.bit_length() <= _LONG_BITS:
                return (zigzag_value >> 1) ^ -(zigzag_value & 1)
        raise AvroDecodeError("malformed", f"The Avro record contains an integer of more than {_LONG_BITS} bits.")
