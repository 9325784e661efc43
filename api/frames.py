"""Convert wire records to DataFrames."""

from collections.abc import Sequence
from operator import attrgetter

import polars as pl
from msgspec import Struct
from msgspec import inspect as msgspec_types

_SCALAR_DTYPES: dict[type[msgspec_types.Type], pl.DataType] = {
    msgspec_types.BoolType: pl.Boolean(),
    msgspec_types.IntType: pl.Int64(),
    msgspec_types.FloatType: pl.Float64(),
    msgspec_types.StrType: pl.String(),
    msgspec_types.DateType: pl.Date(),
    msgspec_types.DateTimeType: pl.Datetime("ms", "UTC"),
}


def records_to_frame(
    records: Sequence[Struct], record_type: type[Struct], dict_keys: Sequence[str] = ()
) -> pl.DataFrame:
    """Return one row for each of `records`, and one column for each field of `record_type`, even without records.

    A field that is a dictionary becomes a struct column with the fields `dict_keys`.
    """
    struct_type = msgspec_types.type_info(record_type)
    assert isinstance(struct_type, msgspec_types.StructType)
    return pl.DataFrame(
        [
            pl.Series(field.encode_name, list(map(attrgetter(field.name), records)), _get_dtype(field.type, dict_keys))
            for field in struct_type.fields
        ]
    )


def _get_dtype(field_type: msgspec_types.Type, dict_keys: Sequence[str]) -> pl.DataType:
    match field_type:
        case msgspec_types.Metadata():
            return _get_dtype(field_type.type, dict_keys)
        case msgspec_types.UnionType():
            value_type = next(member for member in field_type.types if member != msgspec_types.NoneType())
            return _get_dtype(value_type, dict_keys)
        case msgspec_types.LiteralType():
            return pl.String() if isinstance(field_type.values[0], str) else pl.Int64()
        case msgspec_types.ListType():
            return pl.List(_get_dtype(field_type.item_type, dict_keys))
        case msgspec_types.DictType():
            return pl.Struct(dict.fromkeys(dict_keys, _get_dtype(field_type.value_type, dict_keys)))
        case _:
            return _SCALAR_DTYPES[type(field_type)]
