"""Generate Avro schemas from the record types."""

from typing import Any

from msgspec import NODEFAULT, inspect

_SCALAR_SCHEMAS: dict[type, Any] = {
    inspect.NoneType: "null",
    inspect.BoolType: "boolean",
    inspect.IntType: "long",
    inspect.FloatType: "double",
    inspect.StrType: "string",
    inspect.BytesType: "bytes",
    inspect.DateType: {"type": "int", "logicalType": "date"},
    # Waveform timestamps need a finer resolution than milliseconds.
    inspect.DateTimeType: {"type": "long", "logicalType": "timestamp-micros"},
}


def build_avro_schema(record_type: type) -> dict[str, Any]:
    """Return the Avro schema of the msgspec struct `record_type`."""
    return {"namespace": "wattsift", **_build_type_schema(inspect.type_info(record_type), enum_name="")}


def _build_type_schema(type_info: inspect.Type, enum_name: str) -> Any:
    """Return the Avro schema of `type_info`. Avro requires a name for an enum, which is given by `enum_name`."""
    match type_info:
        case inspect.Metadata():
            return _build_type_schema(type_info.type, enum_name)
        case inspect.StructType():
            return _build_record_schema(type_info)
        case inspect.UnionType():
            branches = [_build_type_schema(branch_type, enum_name) for branch_type in type_info.types]
            # Avro requires a default to match the first branch, and the default of an optional field is null.
            return sorted(branches, key=lambda branch: branch != "null")
        case inspect.ListType():
            return {"type": "array", "items": _build_type_schema(type_info.item_type, enum_name)}
        case inspect.DictType():
            return {"type": "map", "values": _build_type_schema(type_info.value_type, enum_name)}
        case inspect.LiteralType() if isinstance(type_info.values[0], str):
            return {"type": "enum", "name": enum_name, "symbols": sorted(map(str, type_info.values))}
        case inspect.LiteralType():
            return "int"
        case _:
            return _SCALAR_SCHEMAS[type(type_info)]


def _build_record_schema(type_info: inspect.StructType) -> dict[str, Any]:
    record_name = type_info.cls.__name__
    schema: dict[str, Any] = {"type": "record", "name": record_name}
    if type_info.cls.__doc__:
        schema["doc"] = type_info.cls.__doc__
    schema["fields"] = [_build_field_schema(field, record_name) for field in type_info.fields]
    return schema


def _build_field_schema(field: inspect.Field, record_name: str) -> dict[str, Any]:
    enum_name = record_name + field.name.title().replace("_", "")
    schema = {"name": field.encode_name, "type": _build_type_schema(field.type, enum_name)}
    if isinstance(field.type, inspect.Metadata):
        annotations = field.type.extra_json_schema or {}
        if description := annotations.get("description"):
            schema["doc"] = description
    if field.default is not NODEFAULT:
        schema["default"] = field.default
    return schema
