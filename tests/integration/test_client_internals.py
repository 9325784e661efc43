"""The contract of `streams/kafka/` with the internals of the pinned aiokafka and Faust, on a real broker."""

import asyncio
import random
import socket
import struct
import threading
from unittest.mock import Mock

import pytest
from aiokafka import TopicPartition
from aiokafka.conn import AIOKafkaConnection
from aiokafka.consumer.fetcher import READ_COMMITTED, PartitionRecords
from aiokafka.errors import GroupLoadInProgressError, NotCoordinatorForGroupError
from aiokafka.protocol.commit import OffsetFetchRequest, OffsetFetchResponse_v3
from aiokafka.protocol.metadata import MetadataRequest
from aiokafka.record.memory_records import MemoryRecords
from aiokafka.record.util import calc_crc32c

from wattsift.schemas.topics import Topic
from wattsift.streams.kafka import aiokafka_adapter, clients
from wattsift.streams.kafka.aiokafka_adapter import FetchConsumer, create_producer
from wattsift.streams.kafka.decompression import MAX_DECOMPRESSED_BYTES
from wattsift.streams.kafka.faust_app import FaustFetchApp
from wattsift.streams.kafka.subscription import PartitionSubscription
from wattsift.streams.tail import tail

RECORDS = [(b"k%d" % number, b"v%d" % number * 20) for number in range(500)]


def run_with_timeout(coroutine, timeout_s=30):
    return asyncio.run(asyncio.wait_for(coroutine, timeout_s))


def fetch_offset_range(deployment, start, end):
    """Return the fetches of the input's partition 0 from `start` to at least `end`, and check that they have no gap."""
    partition = TopicPartition(deployment.input_topic, 0)

    async def collect_fetches():
        fetches = []
        async with FetchConsumer(deployment.settings) as consumer:
            consumer.assign([partition])
            consumer.seek(partition, start)
            while not fetches or fetches[-1].end < end:
                fetches_by_partition = await consumer.getmany(timeout_ms=1000)
                fetches += fetches_by_partition.get(partition, [])
        return fetches

    fetches = run_with_timeout(collect_fetches())
    assert [fetch.start for fetch in fetches] == [start, *(fetch.end for fetch in fetches[:-1])]
    return fetches


def get_records(fetches):
    return [record for fetch in fetches for record in zip(fetch.batch.keys, fetch.batch.values, strict=True)]


@pytest.mark.parametrize("codec", ["none", "gzip", "snappy", "lz4", "zstd"])
def test_a_fetch_is_returned_as_one_range_and_can_start_inside_a_batch(deployment, codec):
    deployment.send_records(RECORDS, partition=0, **{"compression.type": codec})
    fetches = fetch_offset_range(deployment, 7, 500)
    assert get_records(fetches) == RECORDS[7:]
    assert [offset for fetch in fetches for offset in fetch.batch.offsets] == list(range(7, 500))
    assert len(fetches) == 1
    assert list(tail(deployment.settings, Topic.AGGREGATE_POWER, last=3)) == [value for _, value in RECORDS[-3:]]


def test_a_fetch_that_is_large_after_decompression_is_split(deployment):
    large_records = [(b"k%d" % number, bytes(100_000)) for number in range(60)]
    producer_options = {"compression.type": "zstd", "batch.size": 10**7, "message.max.bytes": 10**7}
    deployment.send_records(large_records, partition=0, **producer_options)
    fetches = fetch_offset_range(deployment, 0, 60)
    assert get_records(fetches) == large_records
    assert max(len(fetch.batch.keys) for fetch in fetches) <= 10


@pytest.mark.parametrize("codec", ["gzip", "lz4", "zstd"])
def test_a_batch_over_the_decompression_limit_is_skipped_and_flagged(deployment, codec):
    producer_options = {"compression.type": codec, "message.max.bytes": 10**8}
    deployment.send_records(RECORDS[:2], partition=0)
    deployment.send_records([(b"k", bytes(MAX_DECOMPRESSED_BYTES))], partition=0, **producer_options)
    deployment.send_records(RECORDS[2:4], partition=0)
    fetches = fetch_offset_range(deployment, 0, 5)
    assert get_records(fetches) == RECORDS[:4]
    assert [(fetch.start, fetch.end) for fetch in fetches if fetch.is_oversized] == [(2, 3)]


def test_aborted_records_and_transaction_markers_are_skipped(deployment):
    producer = deployment.create_producer(**{"transactional.id": deployment.input_topic})
    producer.init_transactions()
    for index, end_transaction in enumerate([producer.commit_transaction, producer.abort_transaction] * 2):
        key, value = RECORDS[index]
        producer.begin_transaction()
        producer.produce(deployment.input_topic, key=key, value=value, partition=0)
        producer.flush()
        end_transaction()
    assert get_records(fetch_offset_range(deployment, 0, 8)) == [RECORDS[0], RECORDS[2]]


def test_a_control_batch_that_compaction_has_emptied_is_skipped():
    partition = TopicPartition("state", 0)
    transactional_control_attributes = 0x30
    checksummed_fields = struct.pack(">hiqqqhii", transactional_control_attributes, 0, -1, 0, 1, 1, -1, 0)
    batch = struct.pack(">qiibI", 7, 49, 0, 2, calc_crc32c(checksummed_fields)) + checksummed_fields
    partition_records = PartitionRecords(partition, MemoryRecords(batch), [], 7, None, None, True, READ_COMMITTED)
    [fetch] = aiokafka_adapter._drain_fetch_result(Mock(_partition_records=partition_records), partition)
    assert (fetch.start, fetch.end, fetch.batch.keys) == (7, 8, [])


def test_an_offset_fetch_error_is_retried_and_not_treated_as_no_committed_offset(deployment):
    pending_errors = [GroupLoadInProgressError, NotCoordinatorForGroupError]
    partition = TopicPartition(deployment.input_topic, 0)

    async def commit_and_read_offset():
        async with FetchConsumer(deployment.settings, group_id=deployment.settings.group_id) as consumer:
            original_send = consumer._client.send

            async def send_with_errors(node_id, request, **options):
                if pending_errors and isinstance(request, OffsetFetchRequest):
                    return OffsetFetchResponse_v3(0, [], pending_errors.pop().errno)
                return await original_send(node_id, request, **options)

            consumer.assign([partition])
            await consumer.position(partition)
            await consumer.commit({partition: 5})
            consumer._client.send = send_with_errors
            return await consumer.committed(partition)

    assert run_with_timeout(commit_and_read_offset()) == 5
    assert pending_errors == []


def test_an_unresponsive_bootstrap_server_times_out_and_the_next_is_used(deployment, monkeypatch):
    deployment.send_records(RECORDS[:1], partition=0)
    monkeypatch.setattr(random, "shuffle", lambda _: None)
    monkeypatch.setattr(random, "choice", lambda options: options[0])
    monkeypatch.setattr(aiokafka_adapter, "_CONNECT_TIMEOUT_S", 1)
    with socket.create_server(("127.0.0.1", 0)) as unresponsive_server:
        unresponsive_address = f"127.0.0.1:{unresponsive_server.getsockname()[1]}"
        bootstrap = f"{unresponsive_address}, PLAINTEXT://{deployment.settings.kafka_bootstrap},"
        deployment.settings = deployment.settings.model_copy(update={"kafka_bootstrap": bootstrap})
        assert get_records(fetch_offset_range(deployment, 0, 1)) == RECORDS[:1]

        async def get_partitions_from_producer():
            async with create_producer(deployment.settings) as producer:
                return await producer.partitions_for(deployment.input_topic)

        assert run_with_timeout(get_partitions_from_producer()) == {0, 1}

        def create_admin_client(bootstrap_servers, **options):
            if bootstrap_servers[0] == unresponsive_address:
                options["bootstrap_timeout_ms"] = 50
            return clients.KafkaAdminClient(bootstrap_servers=bootstrap_servers, **options)

        threads_before = set(threading.enumerate())
        with clients.open_kafka_client(create_admin_client, deployment.settings) as admin:
            assert deployment.input_topic in admin.list_topics()
        assert set(threading.enumerate()) <= threads_before


def test_no_metadata_request_of_our_clients_allows_topic_creation(deployment, monkeypatch):
    auto_creation_flags = []
    original_send = AIOKafkaConnection.send

    def record_request(connection, request, **options):
        if isinstance(request, MetadataRequest):
            auto_creation_flags.append(request._allow_auto_topic_creation)
        return original_send(connection, request, **options)

    async def request_metadata():
        async with create_producer(deployment.settings) as producer, FetchConsumer(deployment.settings) as consumer:
            await producer.partitions_for(deployment.input_topic)
            await consumer.topics()

    monkeypatch.setattr(AIOKafkaConnection, "send", record_request)
    run_with_timeout(request_metadata())
    assert len(auto_creation_flags) >= 4
    assert set(auto_creation_flags) == {False}


def test_the_agent_feeds_only_subscriptions_and_group_errors_are_raised(deployment, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    partitions = [TopicPartition(deployment.input_topic, number) for number in range(2)]
    for partition in partitions:
        deployment.send_records(RECORDS, partition=partition.partition)

    async def run_app():
        app = FaustFetchApp(deployment.settings)
        assignments = asyncio.Queue()
        app.add_fetch_agent("test", deployment.input_topic)
        app.register_rebalance_callbacks(lambda: asyncio.sleep(0), assignments.put)
        await app.start()
        try:
            assert await assignments.get() == set(partitions)
            for start_offset in (300, 100):  # A new subscription may start before the previous one.
                subscription = PartitionSubscription(partitions[1], start_offset)
                app.subscriptions[partitions[1]] = subscription
                assert get_records([await subscription.fetch_queue.get()]) == RECORDS[start_offset:]
            assert await app.is_group_member()
            app.consumer._thread._consumer._coordinator._pending_exception = PermissionError()
            with pytest.raises(PermissionError):
                for _ in range(20):
                    await app.is_group_member()
                    await asyncio.sleep(0.1)
        finally:
            await app.stop()

    run_with_timeout(run_app(), timeout_s=60)
    assert list(tmp_path.iterdir()) == []
