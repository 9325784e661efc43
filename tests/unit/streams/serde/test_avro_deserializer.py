"""Conversion of records in Confluent's wire format to JSON, and the dead letters of invalid records."""

import asyncio
import json
import random
from decimal import Decimal

from tests.helpers.avro_records import (
    INPUT_TOPIC,
    LINKED_LIST_SCHEMA,
    OVERSIZED_VARINT,
    SAMPLE_READING,
    SAMPLE_READING_AVRO,
    decode_avro_values,
    encode_avro_records,
    make_array_schema,
    make_doubling_schema,
    parse_dead_letters,
    process_avro_values,
)
from tests.helpers.factories import (
    create_meter_processor,
    format_timestamp,
    make_batch,
    make_kettle_readings,
    make_record,
    make_records,
    parse_output,
)
from tests.helpers.mock_registry import TIMESTAMP_MILLIS_TYPE, make_reading_schema, make_record_schema
from wattsift.schemas.topics import Topic
from wattsift.streams.serde.avro_deserializer import decode_batch, decode_to_json
from wattsift.streams.settings import Settings

WRITER_VARIANTS = {
    "millis": ({}, {}),
    "micros": ({"timestamp": TIMESTAMP_MILLIS_TYPE | {"logicalType": "timestamp-micros"}}, {}),
    "nanos": (
        {"timestamp": TIMESTAMP_MILLIS_TYPE | {"logicalType": "timestamp-nanos"}},
        {"timestamp": 1772582400 * 10**9},
    ),
    "text": ({"timestamp": "string"}, {"timestamp": format_timestamp(0)}),
    "nullable": ({"power_w": ["float", "null"], "forget": ["null", "boolean"]}, {"forget": None}),
    "decimal": (
        {"power_w": {"type": "bytes", "logicalType": "decimal", "precision": 9, "scale": 2}},
        {"power_w": Decimal("2741.50")},
    ),
    "extra_fields": (
        {
            "head": LINKED_LIST_SCHEMA | {"namespace": "com.example"},
            "tail": "com.example.Node",
            "tags": {"type": "map", "values": {"type": "fixed", "name": "Tag", "size": 2}},
            "expires_at": TIMESTAMP_MILLIS_TYPE,
        },
        {"head": {"next": {"next": None}}, "tail": {"next": None}, "tags": {"a": b"xy"}, "expires_at": 2**63 - 1},
    ),
}
"""The field types and the field values in which each writer's encoding of SAMPLE_READING differs from the default."""


def encode_sample_reading(registry, variant):
    field_types, field_values = WRITER_VARIANTS[variant]
    serialize_record = registry.create_serializer(make_reading_schema(**field_types))
    return serialize_record(SAMPLE_READING | field_values)


def test_any_writer_schema_with_matching_fields_is_accepted(registry):
    avro_values = [encode_sample_reading(registry, variant) for variant in WRITER_VARIANTS]
    assert avro_values[0][5:] == SAMPLE_READING_AVRO
    readings = map(json.loads, decode_avro_values(registry, avro_values).batch.values)
    expected_reading = json.loads(make_record("m", 0, 2741.5)[1])
    assert dict(zip(WRITER_VARIANTS, readings, strict=True)) == dict.fromkeys(WRITER_VARIANTS, expected_reading)


def test_schema_references_are_resolved(registry):
    registry.subjects["a/b"] = [registry.register_schema({"schema": json.dumps(LINKED_LIST_SCHEMA)})]
    references = [{"name": "Node", "subject": "a/b", "version": 1}]
    header = registry.make_wire_header(make_reading_schema(head="Node"), references=references)
    json_value = decode_to_json(registry.settings, INPUT_TOPIC, header + SAMPLE_READING_AVRO + b"\0")
    assert json.loads(json_value)["power_w"] == 2741.5


def test_avro_mixed_with_json_produces_the_same_output_as_json(registry):
    json_records = make_records(make_kettle_readings(until_s=4000))
    mixed_records = list(json_records)
    mixed_records[1::2] = encode_avro_records(registry, INPUT_TOPIC, json_records[1::2])
    output = process_avro_values(registry, [value for _, value in mixed_records])
    assert parse_output(output)
    assert output == create_meter_processor().process(make_batch(json_records))


def test_values_are_unchanged_without_a_registry_or_an_avro_topic_or_a_magic_byte(registry):
    batch = make_batch([(b"m", b"\0\0\0\0\1")])
    _, json_value = make_record("m", 0, 1.0)
    assert asyncio.run(decode_batch(Settings(), INPUT_TOPIC, batch)).batch is batch
    assert asyncio.run(decode_batch(registry.settings, Topic.METER_SAMPLES, batch)).batch is batch
    assert decode_to_json(registry.settings, INPUT_TOPIC, json_value) == json_value
    assert registry.request_paths == []


def test_an_invalid_record_is_a_dead_letter_with_its_original_bytes_and_affects_no_other_record(registry):
    payload = SAMPLE_READING_AVRO
    make_header = registry.make_wire_header
    header = make_header(make_reading_schema())

    def append_field(field_type, field_bytes):
        return make_header(make_reading_schema(extra=field_type)) + payload + field_bytes

    # Each test case is (record value, expected reason, substring of the expected detail).
    test_cases = [
        (b"\0\0", "malformed", "no schema id"),
        (b"\0\xff\0\0\0" + payload, "malformed", "no schema id"),
        (b"\0\0\0\0\7" + payload, "unknown_schema", "lacks schema 7"),
        (header + payload[:-1], "malformed", "truncated"),
        (header + payload + b"\0", "malformed", "more bytes"),
        (header + b"\x01" + payload[2:], "malformed", "truncated"),
        (header + b"\xff" * 1000, "malformed", "64 bits"),
        (header + b"\x02x" + payload[2:], "wrong_key", "key"),
        (header + b"\x02m\0" + payload[-8:], "bad_timestamp", ""),
        (header + payload[:-2] + b"\xf8\x7f", "bad_power", ""),
        (make_header(make_reading_schema(timestamp="long")) + payload, "malformed", "$.timestamp"),
        (make_header(make_record_schema(meter_id="string")) + payload[:2], "malformed", "missing required field"),
        (make_header("string") + payload[:2], "malformed", "Expected `object`"),
        (make_header("message M {}", schemaType="PROTOBUF") + payload, "malformed", "PROTOBUF"),
        (make_header(make_reading_schema() | {"doc": "x" * 300_000}) + payload, "too_large", "limit"),
        (append_field("UndefinedType", b""), "malformed", "not valid Avro"),
        (append_field(["null", "long"], b"\x01\0"), "malformed", "option"),
        (append_field("bytes", OVERSIZED_VARINT), "malformed", "truncated"),
        (append_field(make_array_schema("null"), OVERSIZED_VARINT + b"\0"), "too_large", "values for each byte"),
        (append_field(make_doubling_schema(40), b""), "too_large", "values for each byte"),
        (append_field(LINKED_LIST_SCHEMA, b"\x02" * 100_000 + b"\0"), "too_deep", "64 levels"),
        (append_field(make_array_schema("long", depth=200), b"\0"), "too_deep", "schema"),
    ]
    invalid_values = [value for value, _, _ in test_cases]
    processor = create_meter_processor()

    output = process_avro_values(registry, [*invalid_values, header + payload], processor)

    for dead_letter, (value, reason, detail_substring) in zip(parse_dead_letters(output), test_cases, strict=True):
        assert dead_letter.value == value
        assert dead_letter.reason == reason
        assert detail_substring in dead_letter.detail
    assert +processor.counts == {"rejected": len(test_cases), "used": 1}


def test_corrupted_records_are_decoded_or_rejected(registry):
    rng = random.Random(2)
    valid_value = encode_sample_reading(registry, "extra_fields")
    corrupted_values = []
    for _ in range(2000):
        index = rng.randrange(5, len(valid_value))
        corrupted_values.append(valid_value[:index] + rng.randbytes(rng.randrange(3)) + valid_value[index + 1 :])

    decode_result = decode_avro_values(registry, corrupted_values)

    assert 0 < len(decode_result.decode_errors) < len(corrupted_values)
    for offset, value in enumerate(decode_result.batch.values):
        assert offset in decode_result.decode_errors or "meter_id" in json.loads(value)
