"""The documented Kafka calls work inside a host's event loop, and do not affect the host's own clients."""

import asyncio
import gc
import signal

from aiokafka import AIOKafkaClient, AIOKafkaConsumer, TopicPartition
from aiokafka.conn import AIOKafkaConnection
from aiokafka.protocol.metadata import MetadataRequest

from tests.helpers.factories import make_kettle_readings, make_records
from wattsift.schemas.topics import Topic
from wattsift.streams.doctor import diagnose
from wattsift.streams.kafka.decompression import MAX_DECOMPRESSED_BYTES
from wattsift.streams.meters import forget_meter
from wattsift.streams.publish import publish_records
from wattsift.streams.replay.plan import Request
from wattsift.streams.replay.run import replay
from wattsift.streams.tail import tail
from wattsift.streams.topics import create_topics


def test_a_hosts_consumer_is_unaffected_during_and_after_publish_and_tail(deployment, monkeypatch):
    oversized_value = bytes(MAX_DECOMPRESSED_BYTES)
    deployment.send_records(
        [(b"m", oversized_value)], partition=0, **{"compression.type": "zstd", "message.max.bytes": 10**8}
    )
    host_auto_creation_flags = set()
    original_send = AIOKafkaConnection.send

    def record_request(connection, request, **options):
        if isinstance(request, MetadataRequest) and connection._client_id == "host":
            host_auto_creation_flags.add(request._allow_auto_topic_creation)
        return original_send(connection, request, **options)

    async def read_first_value():
        partition = TopicPartition(deployment.input_topic, 0)
        async with AIOKafkaConsumer(
            bootstrap_servers=deployment.settings.kafka_bootstrap, client_id="host"
        ) as consumer:
            assert type(consumer._client) is AIOKafkaClient
            consumer.assign([partition])
            consumer.seek(partition, 0)
            record = await asyncio.wait_for(consumer.getone(), 30)
            return record.value

    monkeypatch.setattr(AIOKafkaConnection, "send", record_request)
    publish_records(deployment.settings, Topic.AGGREGATE_POWER, [(b"m", b"published")])
    values = tail(deployment.settings, Topic.AGGREGATE_POWER)
    assert next(values) == b"published"  # Our consumer is still open, and skips the oversized batch.
    assert asyncio.run(read_first_value()) == oversized_value
    assert list(values) == []
    assert asyncio.run(read_first_value()) == oversized_value
    assert host_auto_creation_flags == {None}  # None is aiokafka's default, which allows topic creation.


def test_the_documented_calls_work_inside_a_running_event_loop(deployment, tmp_path):
    settings = deployment.settings
    records = make_records(make_kettle_readings())

    def get_process_settings():
        return gc.get_threshold(), gc.get_freeze_count(), signal.getsignal(signal.SIGINT), asyncio.get_event_loop()

    async def run_notebook_cell():
        settings_before = get_process_settings()
        assert create_topics(settings) == []
        publish_records(settings, Topic.AGGREGATE_POWER, records)
        assert list(tail(settings, Topic.AGGREGATE_POWER)) == [value for _, value in records]

        followed_values = tail(settings, Topic.AGGREGATE_POWER, last=1, follow=True)
        assert next(followed_values) == records[-1][1]
        publish_records(settings, Topic.AGGREGATE_POWER, records[:1])
        assert next(followed_values) == records[0][1]
        followed_values.close()

        plan = replay(settings, str(tmp_path / "replay"), Request(into_prefix=f"copy.{settings.topic_prefix}"))
        assert plan.counts[Topic.APPLIANCE_EVENTS] > 0
        assert not forget_meter(settings, "m", wait_s=0.1)  # No worker is running.
        assert {finding.level for finding in diagnose(settings)} == {"ok"}
        assert get_process_settings() == settings_before

    asyncio.run(run_notebook_cell())
