"""Validation of a meter topic's records, including the record size and nesting depth limits."""

import json
from base64 import b64decode

import pytest
from hypothesis import given, settings, strategies

from tests.helpers.factories import (
    create_meter_processor,
    detect_events,
    format_timestamp,
    make_batch,
    make_kettle_readings,
    make_record,
    make_records,
    parse_output,
)
from wattsift.processors.core.processor import SnapshotTarget
from wattsift.processors.meter.state import describe_meter
from wattsift.schemas.readings import MAX_NESTING_DEPTH, MAX_RECORD_BYTES
from wattsift.schemas.topics import Topic
from wattsift.streams.kafka.clients import MAX_BATCH_BYTES

_, VALID_VALUE = make_record("m", 1225, 2850.0)


def add_unknown_field(field_json):
    """Return VALID_VALUE with an additional field whose JSON is `field_json`."""
    return VALID_VALUE.removesuffix(b"}") + b', "extra": ' + field_json + b"}"


def make_nested_arrays(depth):
    return b"[" * depth + b"]" * depth


INVALID_RECORDS = {
    "tombstone": (b"m", None, "tombstone"),
    "empty value": (b"m", b"", "malformed"),
    "binary value": (b"m", b"\xff\xfe\x00", "malformed"),
    "invalid UTF-8": (b"m", VALID_VALUE.replace(b'"m"', b'"\xff"'), "malformed"),
    "two objects": (b"m", VALID_VALUE + b"\n" + VALID_VALUE, "malformed"),
    "array": (b"m", b"[1, 2]", "malformed"),
    "no time zone": (b"m", VALID_VALUE.replace(b"Z", b""), "malformed"),
    "empty meter id": (b"", VALID_VALUE.replace(b'"m"', b'""'), "malformed"),
    "string power": (*make_record("m", 1225, "2850"), "malformed"),
    "boolean power": (*make_record("m", 1225, True), "malformed"),
    "null power": (*make_record("m", 1225, None), "bad_power"),
    "packed without spacing": (*make_record("m", 1225, [1, 2]), "malformed"),
    "packed with too few offsets": (*make_record("m", 1225, [1, 2], offsets_s=[0]), "malformed"),
    "another meter's key": (b"other", VALID_VALUE, "wrong_key"),
    "no key": (None, VALID_VALUE, "wrong_key"),
    "over the size limit": (b"m", add_unknown_field(b'"' + b"x" * MAX_RECORD_BYTES + b'"'), "too_large"),
    "over the depth limit": (b"m", add_unknown_field(make_nested_arrays(MAX_NESTING_DEPTH)), "too_deep"),
    "far over the depth limit": (b"m", add_unknown_field(make_nested_arrays(200_000)), "too_deep"),
}
"""The key, the value and the expected dead letter reason, by test id."""


@pytest.mark.parametrize(("key", "value", "expected_reason"), INVALID_RECORDS.values(), ids=INVALID_RECORDS)
def test_an_invalid_record_becomes_a_dead_letter_and_changes_no_event(key, value, expected_reason):
    readings = make_kettle_readings()
    records = make_records(readings)
    records.insert(205, (key, value))

    output = create_meter_processor().process(make_batch(records))

    assert parse_output(output) == detect_events(readings)
    (dead_letter,) = parse_output(output, Topic.DEAD_LETTERS)
    assert dead_letter["topic"] == "aggregate-power"
    assert dead_letter["partition"] == 0
    assert dead_letter["offset"] == 205
    assert dead_letter["reason"] == expected_reason
    if value:
        assert b64decode(dead_letter["value"]) == value[:MAX_RECORD_BYTES]
    else:
        assert not dead_letter["value"]


@pytest.mark.parametrize(
    "field_json",
    [make_nested_arrays(MAX_NESTING_DEPTH - 1), b'"\\"' + b"[{" * 500 + b'"'],
    ids=["at the depth limit", "brackets in a string"],
)
def test_an_unknown_field_within_the_limits_is_ignored(field_json):
    processor = create_meter_processor()
    output = processor.process(make_batch([(b"m", add_unknown_field(field_json))]))
    assert output.records == {}
    assert processor.counts["used"] == 1


def test_only_the_invalid_and_late_readings_of_a_packed_record_are_dropped():
    record = make_record("m", 0, [1, None, 3, 4, None, 6], offsets_s=[0, 6, 90, 12, 96, 102])
    processor = create_meter_processor()

    dead_letters = parse_output(processor.process(make_batch([record])), Topic.DEAD_LETTERS)

    rejections = [(dead_letter["reason"], dead_letter["positions"]) for dead_letter in dead_letters]
    assert rejections == [("bad_power", [1, 4]), ("late", [3])]
    assert processor.counts == {"used": 3, "duplicate": 0, "late": 1, "rejected": 2}


def test_the_largest_dead_letters_fit_in_a_producer_batch():
    key, value = make_record("m", 0, [None] * 87_000, interval_s=1)
    record_with_max_rejections = (key, value.ljust(MAX_RECORD_BYTES))
    oversized_record = (b"k" * 10**6, b"v" * 10**7)

    output = create_meter_processor().process(make_batch([record_with_max_rejections, oversized_record]))

    dead_letter_records = output.records[Topic.DEAD_LETTERS]
    assert len(dead_letter_records) == 2
    for dead_letter_key, dead_letter_value in dead_letter_records:
        assert MAX_RECORD_BYTES < len(dead_letter_key) + len(dead_letter_value) < MAX_BATCH_BYTES


def test_apparent_power_is_accepted_and_recorded_in_the_meter_state():
    readings = make_kettle_readings()
    records = [(key, value.replace(b"power_w", b"apparent_power_va")) for key, value in make_records(readings)]
    processor = create_meter_processor()

    output = processor.process(make_batch(records))

    assert parse_output(output) == detect_events(readings)
    snapshot = processor.snapshot(SnapshotTarget.CHECKPOINT, full=True)
    assert describe_meter(snapshot.header, snapshot.entries[b"m"])["measures"] == "apparent power"


def replace_byte(index, replacement):
    """Return VALID_VALUE with the bytes `replacement` instead of the byte at `index`."""
    return VALID_VALUE[:index] + replacement + VALID_VALUE[index + 1 :]


def build_json_containers(element_strategy):
    array_strategy = strategies.lists(element_strategy, max_size=4)
    object_strategy = strategies.dictionaries(strategies.text(max_size=3), element_strategy, max_size=2)
    return array_strategy | object_strategy


JSON_SCALARS = (
    strategies.none()
    | strategies.booleans()
    | strategies.integers()
    | strategies.floats()
    | strategies.text(max_size=8)
)
JSON_VALUES = strategies.recursive(JSON_SCALARS, build_json_containers, max_leaves=6)
NUMBER_PAIRS = strategies.lists(strategies.floats(-1e9, 1e9) | strategies.none(), min_size=2, max_size=2)
NUMERIC_VALUES = strategies.floats() | strategies.floats(-1e4, 1e4) | NUMBER_PAIRS
VALID_TIMESTAMPS = strategies.integers(-100, 5000).map(format_timestamp)
EXTREME_TIMESTAMPS = strategies.datetimes().map(lambda local_time: f"{local_time.isoformat()}-23:59")
OPTIONAL_FIELD_NAMES = ["power_w", "apparent_power_va", "interval_s", "offsets_s", "forget"]
VALUES_WITH_ARBITRARY_FIELDS = strategies.fixed_dictionaries(
    {"meter_id": strategies.just("m") | JSON_VALUES, "timestamp": VALID_TIMESTAMPS | EXTREME_TIMESTAMPS},
    optional=dict.fromkeys(OPTIONAL_FIELD_NAMES, NUMERIC_VALUES | JSON_VALUES),
).map(lambda fields: json.dumps(fields).encode())
CORRUPTED_VALUES = strategies.builds(
    replace_byte, strategies.integers(0, len(VALID_VALUE)), strategies.binary(max_size=3)
)


@settings(max_examples=300)
@given(values=strategies.lists(VALUES_WITH_ARBITRARY_FIELDS | CORRUPTED_VALUES | strategies.binary(), max_size=12))
def test_arbitrary_records_are_counted_and_raise_no_exception(values):
    processor = create_meter_processor()

    output = processor.process(make_batch([(b"m", value) for value in values]))

    dead_letter_reading_count = sum(dead_letter["count"] for dead_letter in parse_output(output, Topic.DEAD_LETTERS))
    assert processor.counts.total() >= len(values)
    assert dead_letter_reading_count == processor.counts["late"] + processor.counts["rejected"]
