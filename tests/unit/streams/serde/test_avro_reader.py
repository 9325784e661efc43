"""Decoding of Avro payloads, the limits, and the behaviour of fastavro that the reader depends on."""

import time
import tracemalloc
from datetime import UTC, date, datetime
from io import BytesIO

import fastavro
import pytest

from tests.helpers.avro_records import LINKED_LIST_SCHEMA, OVERSIZED_VARINT, make_array_schema, make_doubling_schema
from tests.helpers.mock_registry import TIMESTAMP_MILLIS_TYPE, make_record_schema
from wattsift.schemas.avro import build_avro_schema
from wattsift.schemas.channels import RECORD_TYPES
from wattsift.streams.serde import avro_reader
from wattsift.streams.serde.avro_reader import AvroReader
from wattsift.streams.serde.errors import AvroDecodeError
from wattsift.streams.serde.writer_schema import resolve_writer_schema

ENUM_SCHEMA = {"type": "enum", "name": "Color", "symbols": ["red", "green"]}
DECIMAL_SCHEMA = {"type": "bytes", "logicalType": "decimal", "precision": 4, "scale": 2}
DATE_SCHEMA = {"type": "int", "logicalType": "date"}
EMPTY_FIXED_SCHEMA = {"type": "fixed", "name": "Empty", "size": 0}
WIDE_RECORD_SCHEMA = make_record_schema("Wide", **{f"field{index}": "null" for index in range(5000)})


def encode_value(schema, value):
    stream = BytesIO()
    fastavro.schemaless_writer(stream, schema, value)
    return stream.getvalue()


def encode_long(number):
    return encode_value("long", number)


def get_rejection_reason(schema, payload):
    with pytest.raises(AvroDecodeError) as error_info:
        AvroReader([schema]).read_record(payload)
    return error_info.value.reason


@pytest.mark.parametrize(
    ("schema", "payload_hex", "expected"),
    [
        ("long", "00", 0),
        ("long", "01", -1),
        ("long", "02", 1),
        ("long", "7f", -64),
        ("long", "80 01", 64),
        ("string", "06 66 6f 6f", "foo"),
        (make_record_schema(a="long", b="string"), "36 06 66 6f 6f", {"a": 27, "b": "foo"}),
        (make_array_schema("long"), "04 06 36 00", [3, 27]),
        (make_array_schema("long"), "01 02 06 02 36 00", [3, 27]),
        (["null", "string"], "00", None),
        (["null", "string"], "02 02 61", "a"),
    ],
)
def test_the_examples_of_the_specification_are_decoded(schema, payload_hex, expected):
    assert AvroReader([schema]).read_record(bytes.fromhex(payload_hex)) == expected


@pytest.mark.parametrize(
    ("schema", "payload", "expected"),
    [
        ("boolean", b"\1", True),
        ("long", encode_long(-(2**63)), -(2**63)),
        (ENUM_SCHEMA, b"\2", "green"),
        (EMPTY_FIXED_SCHEMA, b"", b""),
        (make_array_schema("null"), b"\6\0", [None] * 3),
        (make_doubling_schema(1), b"", {"left": {}, "right": {}}),
        (["int", TIMESTAMP_MILLIS_TYPE], b"\0\2", 1),
        (["int", TIMESTAMP_MILLIS_TYPE], b"\2\2", datetime(1970, 1, 1, 0, 0, 0, 1000, UTC)),
        ({"type": "long", "logicalType": "timestamp-nanos"}, b"\1", datetime(1969, 12, 31, 23, 59, 59, 999_999, UTC)),
        (DATE_SCHEMA, b"\2", date(1970, 1, 2)),
        (DECIMAL_SCHEMA, b"\2\xff", -0.01),
        (DECIMAL_SCHEMA | {"type": "fixed", "name": "Amount", "size": 3}, (274_151).to_bytes(3), 2741.51),
        # An out-of-range value and an invalid or unsupported logical type are decoded as the underlying type.
        (DATE_SCHEMA, encode_long(2**30), 2**30),
        (DECIMAL_SCHEMA | {"scale": -1}, b"\2\1", b"\1"),
        ({"type": "string", "logicalType": "uuid"}, b"\2a", "a"),
        ({"type": "long", "logicalType": "local-timestamp-millis"}, b"\2", 1),
        (make_record_schema() | {"fields": [{"name": "a", "type": "long", "default": None}]}, b"\2", {"a": 1}),
    ],
)
def test_a_valid_value_is_decoded_to_its_python_type(schema, payload, expected):
    value = AvroReader([schema]).read_record(payload)
    assert value == expected
    assert type(value) is type(expected)


@pytest.mark.parametrize(
    ("schema", "payload"),
    [
        pytest.param(["null", "long"], b"\1\0", id="negative union index"),
        pytest.param(ENUM_SCHEMA, b"\1", id="negative enum index"),
        pytest.param(ENUM_SCHEMA, b"\4", id="enum index out of range"),
        pytest.param("boolean", b"\2", id="boolean above 1"),
        pytest.param("long", b"\xff" * 12 + b"\1", id="integer of 13 bytes"),
        pytest.param("long", b"\xff" * 9 + b"\2", id="integer of 65 bits"),
        pytest.param(
            make_record_schema(a="string", b="long"),
            encode_value("string", "서울특별시") + b"\xff" * 12 + b"\1",
            id="integer of 13 bytes after non-ASCII text",
        ),
        pytest.param("bytes", b"\1ab", id="negative length"),
        pytest.param("string", b"\2\xff", id="invalid UTF-8"),
        pytest.param("long", b"\0\0", id="trailing byte"),
        pytest.param(EMPTY_FIXED_SCHEMA | {"size": -1}, b"a", id="negative fixed size"),
        pytest.param(EMPTY_FIXED_SCHEMA | {"size": 2**63}, b"a", id="fixed size above 63 bits"),
    ],
)
def test_an_invalid_encoding_is_malformed(schema, payload):
    assert get_rejection_reason(schema, payload) == "malformed"


@pytest.mark.parametrize(
    ("schema", "payload", "expected_reason"),
    [
        pytest.param(make_array_schema("null"), encode_long(9_000_000) + b"\0", "too_large", id="nulls"),
        pytest.param(make_array_schema(make_record_schema()), OVERSIZED_VARINT, "too_large", id="empty records"),
        pytest.param(make_array_schema(EMPTY_FIXED_SCHEMA), OVERSIZED_VARINT, "too_large", id="empty fixed"),
        pytest.param(make_array_schema("long"), OVERSIZED_VARINT + b"\0", "too_large", id="longs"),
        pytest.param(make_array_schema("long"), encode_long(-(2**63)) + b"\0\0", "too_large", id="minimum count"),
        pytest.param(make_array_schema("null"), encode_long(200) * 50 + b"\0", "too_large", id="many blocks"),
        pytest.param({"type": "map", "values": WIDE_RECORD_SCHEMA}, b"\2\0\0", "too_large", id="wide record"),
        pytest.param(make_doubling_schema(40), b"", "too_large", id="doubling"),
        pytest.param(["null", make_doubling_schema(40)], b"\2", "too_large", id="doubling in a union"),
        pytest.param(
            make_record_schema(a=make_doubling_schema(40), b=EMPTY_FIXED_SCHEMA | {"size": 2**60}),
            b"",
            "too_large",
            id="doubling before a missing field",
        ),
        pytest.param(
            make_array_schema(ENUM_SCHEMA | {"symbols": ["a" * 100_000]}), b"\2\0\0", "too_large", id="long symbol"
        ),
        pytest.param(make_record_schema("Loop", next="Loop"), b"", "too_deep", id="infinite type"),
        pytest.param(LINKED_LIST_SCHEMA, b"\2" * 500_000 + b"\0", "too_deep", id="recursion"),
        pytest.param("string", encode_long(2**31), "malformed", id="length prefix"),
    ],
)
def test_an_expensive_record_is_rejected_in_bounded_time_and_memory(schema, payload, expected_reason):
    reader = AvroReader([schema])
    tracemalloc.start()
    try:
        start_s = time.thread_time()
        with pytest.raises(AvroDecodeError) as error_info:
            reader.read_record(payload)
        elapsed_s = time.thread_time() - start_s
        _, peak_bytes = tracemalloc.get_traced_memory()
    finally:
        tracemalloc.stop()
    assert error_info.value.reason == expected_reason
    assert elapsed_s < 0.5
    assert peak_bytes < 1 << 20


def test_decoding_time_of_empty_arrays_is_independent_of_the_item_schema_size():
    reader = AvroReader([make_array_schema(WIDE_RECORD_SCHEMA, depth=2)])
    start_s = time.thread_time()
    assert reader.read_record(encode_long(10_000) + bytes(10_001)) == [[]] * 10_000
    assert time.thread_time() - start_s < 1


def test_the_value_limit_is_256_plus_4_per_byte():
    schema = make_array_schema("null")
    max_count = 256 + 4 * 3
    assert AvroReader([schema]).read_record(encode_long(max_count) + b"\0") == [None] * max_count
    assert get_rejection_reason(schema, encode_long(max_count + 1) + b"\0") == "too_large"


def test_the_depth_limit_of_64_applies_to_the_record_and_not_to_its_schema():
    assert AvroReader([LINKED_LIST_SCHEMA]).read_record(b"\2" * 63 + b"\0")
    assert get_rejection_reason(LINKED_LIST_SCHEMA, b"\2" * 64 + b"\0") == "too_deep"
    nested_arrays = make_array_schema("long", depth=65)
    assert AvroReader([nested_arrays]).read_record(b"\2" * 63 + bytes(64))
    assert get_rejection_reason(nested_arrays, b"\2" * 64 + bytes(65)) == "too_deep"


def test_ordinary_records_skip_the_validation_pass(monkeypatch):
    for record_type in RECORD_TYPES.values():
        assert resolve_writer_schema([build_avro_schema(record_type)]).is_always_within_limits
    monkeypatch.delattr(avro_reader, "validate_record")
    schema = make_record_schema(region="string")
    for record in ({"region": "north"}, {"region": "서울특별시"}):
        assert AvroReader([schema]).read_record(encode_value(schema, record)) == record
