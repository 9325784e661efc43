"""Sample Avro records, and functions that encode and decode records through a mock registry."""

import asyncio

import msgspec

from tests.helpers.factories import START_TIME, create_meter_processor, make_batch
from tests.helpers.mock_registry import make_record_schema
from wattsift.schemas.dead_letters import DeadLetter
from wattsift.schemas.topics import Topic
from wattsift.streams.serde.avro_deserializer import decode_batch
from wattsift.streams.serde.avro_serializer import encode_records

INPUT_TOPIC = Topic.AGGREGATE_POWER
DEAD_LETTER_TOPIC = Topic.DEAD_LETTERS

SAMPLE_READING = {"meter_id": "m", "timestamp": START_TIME, "power_w": 2741.5}
SAMPLE_READING_AVRO = b"\x02m" + bytes.fromhex("80 c0 a7 e2 96 67") + bytes.fromhex("00 00 00 00 00 6b a5 40")
"""SAMPLE_READING in the schema of `make_reading_schema()`, encoded as the specification describes."""
OVERSIZED_VARINT = b"\xfe" + b"\xff" * 7 + b"\x01"
"""The long 2**56 - 1, for use as a length or an item count."""

LINKED_LIST_SCHEMA = make_record_schema("Node", next=["null", "Node"])


def make_array_schema(item_schema, depth=1):
    """Return the schema of `depth` nested arrays, of which the innermost contains `item_schema`."""
    schema = item_schema
    for _ in range(depth):
        schema = {"type": "array", "items": schema}
    return schema


def make_doubling_schema(level_count):
    """Return the schema of a record that takes no bytes, and contains 2**level_count empty records."""
    schema = make_record_schema("Level0")
    for level in range(level_count):
        schema = make_record_schema(f"Level{level + 1}", left=schema, right=f"Level{level}")
    return schema


def decode_avro_values(registry, values, topic=INPUT_TOPIC):
    batch = make_batch([(b"m", value) for value in values])
    return asyncio.run(decode_batch(registry.settings, topic, batch))


def encode_avro_records(registry, topic, records):
    return asyncio.run(encode_records(registry.settings, topic, records))


def process_avro_values(registry, values, processor=None):
    """Decode `values`, and return the output of `processor`, which defaults to a new meter processor."""
    decoded = decode_avro_values(registry, values)
    processor = processor or create_meter_processor()
    return decoded.restore_original_payload(processor.process(decoded.batch))


def parse_dead_letters(output):
    return [msgspec.json.decode(value, type=DeadLetter) for _, value in output.records[DEAD_LETTER_TOPIC]]
