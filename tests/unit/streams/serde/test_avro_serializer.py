"""Encoding of the record types as Avro, checked with wattsift's decoder and with Confluent's."""

import asyncio
import json
import math
import random
from datetime import date, datetime, timedelta

import msgspec
import pytest
from msgspec import inspect

from tests.helpers.avro_records import (
    DEAD_LETTER_TOPIC,
    INPUT_TOPIC,
    decode_avro_values,
    encode_avro_records,
    process_avro_values,
)
from tests.helpers.factories import START_TIME, make_record
from wattsift.schemas.channels import RECORD_TYPES
from wattsift.schemas.energy import ApplianceEnergy
from wattsift.schemas.errors import WattsiftError
from wattsift.schemas.readings import MAX_RECORD_BYTES
from wattsift.schemas.sales import MonthForecast, SalesForecast
from wattsift.schemas.topics import Topic
from wattsift.streams.serde.avro_deserializer import decode_to_json
from wattsift.streams.serde.avro_serializer import encode_records
from wattsift.streams.settings import Settings


def generate_value(type_info, rng):
    """Return a random value of the msgspec type `type_info`."""
    match type_info:
        case inspect.Metadata():
            return generate_value(type_info.type, rng)
        case inspect.StructType():
            return type_info.cls(**{field.name: generate_value(field.type, rng) for field in type_info.fields})
        case inspect.UnionType():
            return generate_value(rng.choice(type_info.types), rng)
        case inspect.ListType():
            return [generate_value(type_info.item_type, rng) for _ in range(rng.randrange(4))]
        case inspect.DictType():
            return {key: generate_value(type_info.value_type, rng) for key in "zä"}
        case inspect.LiteralType():
            return rng.choice(type_info.values)
        case inspect.StrType():
            return "2026-03" if type_info.pattern else "mé"
    values_by_type = {
        inspect.NoneType: None,
        inspect.BoolType: rng.random() < 0.5,
        inspect.IntType: rng.randrange(2**40),
        inspect.FloatType: rng.random(),
        inspect.BytesType: rng.randbytes(9),
        inspect.DateType: date(1960, 2, 29),
        inspect.DateTimeType: START_TIME + timedelta(microseconds=rng.randrange(10**12)),
    }
    return values_by_type[type(type_info)]


def generate_record(record_type, rng, **field_values):
    return msgspec.structs.replace(generate_value(inspect.type_info(record_type), rng), **field_values)


def round_trip_with_confluent(registry, topic, record):
    [(_, avro_value)] = encode_avro_records(registry, topic, [(b"k", msgspec.json.encode(record))])
    return registry.deserialize_value(avro_value)


def test_every_record_type_round_trips_with_both_decoders(registry):
    rng = random.Random(1)
    for topic, record_type in RECORD_TYPES.items():
        for _ in range(20):
            record = generate_record(record_type, rng)
            json_value = msgspec.json.encode(record)
            [(key, avro_value)] = encode_avro_records(registry, topic, [(b"k", json_value)])
            [schema_id] = registry.subjects[f"{topic}-value"]
            assert key == b"k"
            assert avro_value[:5] == b"\0" + schema_id.to_bytes(4)
            assert decode_to_json(registry.settings, topic, avro_value) == json_value
            confluent_record = registry.deserialize_value(avro_value)
            assert msgspec.convert(confluent_record, record_type) == record
            assert type(confluent_record.get("timestamp", START_TIME)) is datetime


def test_a_non_finite_number_is_written_as_null_if_allowed_and_otherwise_as_nan(registry):
    rng = random.Random(1)
    energy_record = generate_record(ApplianceEnergy, rng, import_kwh=math.nan, cost={"a": math.inf})
    month_forecast = generate_record(MonthForecast, rng, upper_95=math.nan, hot_mwh=math.nan)
    forecast = generate_record(SalesForecast, rng, months=[month_forecast])

    decoded_energy = round_trip_with_confluent(registry, Topic.APPLIANCE_ENERGY, energy_record)
    [decoded_month] = round_trip_with_confluent(registry, Topic.SALES_FORECASTS, forecast)["months"]

    assert math.isnan(decoded_energy["import_kwh"])
    assert math.isnan(decoded_energy["cost"]["a"])
    assert math.isnan(decoded_month["upper_95"])
    assert decoded_month["hot_mwh"] is None


def test_a_dead_letter_of_the_maximum_size_round_trips(registry):
    [dead_letter] = process_avro_values(registry, [b"\0" * (MAX_RECORD_BYTES + 1)]).records[DEAD_LETTER_TOPIC]
    _, json_value = dead_letter
    [(_, avro_value)] = encode_avro_records(registry, DEAD_LETTER_TOPIC, [dead_letter])
    assert json.loads(json_value)["reason"] == "too_large"
    assert decode_avro_values(registry, [avro_value], DEAD_LETTER_TOPIC).batch.values == [json_value]


def test_a_record_that_does_not_match_the_schema_raises_an_error(registry):
    with pytest.raises(WattsiftError, match="doesn't fit"):
        encode_avro_records(registry, INPUT_TOPIC, [make_record("m", 0, "not a number")])


def test_a_topic_outside_avro_topics_is_written_as_json(registry):
    records = [make_record("m", 0, 1.0)]
    assert asyncio.run(encode_records(Settings(schema_registry_url=registry.url), INPUT_TOPIC, records)) is records
    assert registry.request_paths == []
