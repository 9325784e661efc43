"""Avro input and output through Kafka, the worker and the commands that read or write topics."""

import json
from datetime import timedelta

import msgspec

from tests.helpers.factories import (
    START_TIME,
    create_meter_processor,
    format_timestamp,
    make_batch,
    make_kettle_readings,
    make_records,
)
from tests.helpers.mock_registry import DISCONNECT, make_reading_schema, run_mock_registry
from tests.integration.deployment import wait_until
from wattsift.schemas.channels import RECORD_TYPES
from wattsift.schemas.topics import Topic
from wattsift.streams.meters import forget_meter
from wattsift.streams.replay.plan import Request
from wattsift.streams.replay.run import replay
from wattsift.streams.settings import Settings
from wattsift.streams.tail import tail

SCHEMA_CHANGE_S = 1320
"""The time of the first reading that is written with the second schema."""


def encode_readings(registry, readings):
    """Return `readings` as Avro records, with a different writer schema from SCHEMA_CHANGE_S on."""
    serialize_first = registry.create_serializer(make_reading_schema())
    serialize_second = registry.create_serializer(make_reading_schema(timestamp="string", deployment="int"))
    records = []
    for meter_id, time_s, power_w in readings:
        reading = {"meter_id": meter_id, "power_w": power_w}
        if time_s < SCHEMA_CHANGE_S:
            value = serialize_first(reading | {"timestamp": START_TIME + timedelta(seconds=time_s)})
        else:
            value = serialize_second(reading | {"timestamp": format_timestamp(time_s), "deployment": 7})
        records.append((b"m", value))
    return records


def read_avro_records(deployment, registry, topic):
    return [registry.deserialize_value(message.value()) for message in deployment.read_messages(topic)]


def test_avro_gives_the_same_output_as_json_despite_a_registry_outage(deployment, tmp_path):
    readings = make_kettle_readings(until_s=4000)
    expected_by_topic = create_meter_processor().process(make_batch(make_records(readings))).records
    with run_mock_registry() as registry:
        deployment.setting_overrides |= {"schema_registry_url": registry.url, "checkpoint_interval_s": 600}
        settings = Settings(**deployment.setting_overrides, avro_topics=list(RECORD_TYPES))
        worker = deployment.start_worker(avro_topics=json.dumps(list(RECORD_TYPES)))
        unknown_schema_value = b"\0\0\0\0\7junk"
        records = [(b"m", unknown_schema_value), *encode_readings(registry, readings)]
        schema_change_index = 1 + sum(time_s < SCHEMA_CHANGE_S for _, time_s, _ in readings)
        deployment.send_records(records[:schema_change_index], partition=0)
        deployment.wait_until_consumed()

        registry.forced_response = DISCONNECT
        deployment.send_records(records[schema_change_index:], partition=0)
        wait_until(
            lambda: "schema registry" in worker.fetch_endpoint("/readyz")[1], describe_failure=worker.read_log_tail
        )
        registry.forced_response = None
        deployment.wait_until_consumed()

        assert len(expected_by_topic) == 3
        for topic, expected_records in expected_by_topic.items():
            actual_values = [msgspec.json.encode(record) for record in read_avro_records(deployment, registry, topic)]
            assert actual_values == [value for _, value in expected_records]
            assert f"{settings.get_topic_name(topic)}-value" in registry.subjects
        [dead_letter] = read_avro_records(deployment, registry, Topic.DEAD_LETTERS)
        assert dead_letter["reason"] == "unknown_schema"
        assert dead_letter["value"] == unknown_schema_value

        replay_prefix = f"copy.{settings.topic_prefix}"
        replay_settings = settings.model_copy(update={"topic_prefix": replay_prefix})
        expected_events = [value for _, value in expected_by_topic[Topic.APPLIANCE_EVENTS]]
        replay(settings, tmp_path / "out", Request(into_prefix=replay_prefix))
        assert (tmp_path / "out" / "appliance-events.jsonl").read_bytes().splitlines() == expected_events
        assert list(tail(replay_settings, Topic.APPLIANCE_EVENTS)) == expected_events
        assert f"{replay_prefix}appliance-events-value" in registry.subjects

        assert forget_meter(settings, "m")
        assert registry.deserialize_value(deployment.read_messages(Topic.AGGREGATE_POWER)[-1].value())["forget"]
        worker.stop()
        assert "hunter2" not in worker.log_path.read_text()
