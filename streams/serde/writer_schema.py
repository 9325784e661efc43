"""Resolve a writer's schema into the form that fastavro reads, and compute upper bounds on its records' depth and size.

`fastavro.parse_schema` is not used for writers' schemas. That function rejects some decodable schemas, such as one with
a default of the wrong type or an invalid decimal, and has no nesting limit.
"""

import math
from collections.abc import Sequence
from itertools import accumulate
from typing import Any, NamedTuple

from ...schemas.readings import MAX_NESTING_DEPTH
from .errors import AvroDecodeError
from .logical_types import BOOLEAN_NODE, SchemaNode, get_conversion_attributes

BASE_VALUE_LIMIT = 256
MAX_VALUES_PER_BYTE = 4
"""The values allowed per payload byte, in addition to BASE_VALUE_LIMIT. Nulls and empty records occupy no bytes."""

SYMBOL_CHARACTERS_PER_VALUE = 64
"""One byte selects an enum symbol of any length, so every 64 characters of the symbol count as one value."""

_MAX_SCHEMA_DEPTH = 2 * MAX_NESTING_DEPTH
"""Every nesting level of a record may be inside a union, which is another level of the schema."""


class ResolvedType(NamedTuple):
    """An Avro type with its names resolved, and upper bounds that hold for every encoded value of that type."""

    node: SchemaNode | str
    max_depth: float = 0
    """The maximum nesting depth of records, arrays and maps, which is infinite for a recursive type."""
    max_excess_values: float = -MAX_VALUES_PER_BYTE
    """The upper bound of the decoded value count minus MAX_VALUES_PER_BYTE times the consumed byte count.

    The default applies to a one-byte scalar. The bound is infinite for an array whose items have a positive excess.
    """

    @property
    def is_always_within_limits(self) -> bool:
        """Whether no input can make a decoder of this type exceed the limits on depth and on values."""
        return self.max_depth <= MAX_NESTING_DEPTH and self.max_excess_values <= BASE_VALUE_LIMIT


_PRIMITIVE_TYPES = {
    "null": ResolvedType("null", max_excess_values=0),
    "boolean": ResolvedType(BOOLEAN_NODE),
    **{name: ResolvedType(name) for name in ("int", "long", "float", "double", "bytes", "string")},
}


def resolve_writer_schema(schemas: Sequence[Any]) -> ResolvedType:
    """Resolve the last of `schemas`, which may refer to names that the earlier ones define.

    Raise `AvroDecodeError` if a schema is invalid or nested too deeply.
    """
    resolver = _SchemaResolver()
    try:
        resolved_types = [resolver.resolve_type(schema, namespace="", depth=0) for schema in schemas]
    except (KeyError, TypeError, ValueError, AttributeError) as error:
        raise AvroDecodeError("malformed", "The record's schema is not valid Avro.") from error
    return resolved_types[-1]


class _SchemaResolver:
    """Replaces each type name with the node that it refers to, so the nodes of a recursive type form a cycle.

    The branches of a union and the symbols of an enum are stored in a dict, by index. fastavro doesn't check the index
    that it reads, and a list would accept a negative one.
    """

    def __init__(self) -> None:
        self._types_by_name = dict(_PRIMITIVE_TYPES)

    def resolve_type(self, schema: Any, namespace: str, depth: int) -> ResolvedType:
        """Resolve `schema`, which is nested `depth` levels deep and inherits `namespace`."""
        if depth > _MAX_SCHEMA_DEPTH:
            raise AvroDecodeError("too_deep", f"The record's schema nests deeper than {MAX_NESTING_DEPTH} levels.")
        if isinstance(schema, str):
            return self._types_by_name.get(f"{namespace}.{schema}") or self._types_by_name[schema]
        if isinstance(schema, list):
            return self._resolve_union(schema, namespace, depth)
        match schema["type"]:
            case "array" | "map":
                return self._resolve_collection(schema, namespace, depth)
            case "record" | "error" | "enum" | "fixed":
                return self._define_named_type(schema, namespace, depth)
            case type_name:
                resolved_type = self.resolve_type(str(type_name), namespace, depth + 1)
                if conversion_attributes := get_conversion_attributes(schema):
                    return ResolvedType({"type": type_name, **conversion_attributes})
                return resolved_type

    def _resolve_union(self, schema: list[Any], namespace: str, depth: int) -> ResolvedType:
        if any(isinstance(branch, list) for branch in schema):
            raise ValueError("A union can't directly contain a union.")
        branches = [self.resolve_type(branch, namespace, depth + 1) for branch in schema]
        nodes_by_index = {branch_index: branch.node for branch_index, branch in enumerate(branches)}
        max_branch_excess = max((branch.max_excess_values for branch in branches), default=0)
        return ResolvedType(
            node={"type": "union", **nodes_by_index},
            max_depth=max((branch.max_depth for branch in branches), default=0),
            max_excess_values=max_branch_excess - MAX_VALUES_PER_BYTE,  # The index takes at least one byte.
        )

    def _resolve_collection(self, schema: dict[str, Any], namespace: str, depth: int) -> ResolvedType:
        is_map = schema["type"] == "map"
        item_key = "values" if is_map else "items"
        item_type = self.resolve_type(schema[item_key], namespace, depth + 1)
        excess_per_item = 1 + item_type.max_excess_values
        if is_map:
            excess_per_item -= MAX_VALUES_PER_BYTE  # The key takes at least one byte.
        return ResolvedType(
            node={"type": schema["type"], item_key: item_type.node},
            max_depth=1 + item_type.max_depth,
            max_excess_values=math.inf if excess_per_item > 0 else -MAX_VALUES_PER_BYTE,
        )

    def _define_named_type(self, schema: dict[str, Any], namespace: str, depth: int) -> ResolvedType:
        name_prefix, _, name = schema["name"].rpartition(".")
        namespace = name_prefix or schema.get("namespace", namespace) or ""
        full_name = f"{namespace}.{name}" if namespace else name
        if schema["type"] == "enum":
            resolved_type = _resolve_enum(schema)
        elif schema["type"] == "fixed":
            resolved_type = _resolve_fixed(schema)
        else:
            resolved_type = self._resolve_record(schema, full_name, namespace, depth)
        self._types_by_name[full_name] = resolved_type
        return resolved_type

    def _resolve_record(self, schema: dict[str, Any], full_name: str, namespace: str, depth: int) -> ResolvedType:
        node: SchemaNode = {"type": "record", "fields": []}
        # A field that refers to `full_name` before the definition is complete makes the type recursive.
        self._types_by_name[full_name] = ResolvedType(node, max_depth=math.inf, max_excess_values=math.inf)
        field_types = []
        for field in schema.get("fields", ()):
            field_type = self.resolve_type(field["type"], namespace, depth + 1)
            field_types.append(field_type)
            node["fields"].append({"name": str(field["name"]), "type": field_type.node})
        # A truncated record can end after any field, so the bound must hold for every prefix of the fields.
        prefix_excesses = accumulate(1 + field_type.max_excess_values for field_type in field_types)
        return ResolvedType(
            node=node,
            max_depth=1 + max((field_type.max_depth for field_type in field_types), default=0),
            max_excess_values=max(prefix_excesses, default=0),
        )


def _resolve_enum(schema: dict[str, Any]) -> ResolvedType:
    symbols = [str(symbol) for symbol in schema["symbols"]]
    max_symbol_length = max(map(len, symbols), default=0)
    return ResolvedType(
        node={"type": "enum", "symbols": dict(enumerate(symbols))},
        max_excess_values=max_symbol_length // SYMBOL_CHARACTERS_PER_VALUE - MAX_VALUES_PER_BYTE,
    )


def _resolve_fixed(schema: dict[str, Any]) -> ResolvedType:
    size = int(schema["size"])
    if size < 0:
        raise ValueError("The size of a fixed type can't be negative.")
    return ResolvedType(
        node={"type": "fixed", "size": size, **get_conversion_attributes(schema)},
        max_excess_values=-MAX_VALUES_PER_BYTE if size else 0,
    )
