"""Delivery of alerts from Kafka to a mock receiver."""

import asyncio
import json
import re
import sys
import threading
from contextlib import closing, contextmanager, suppress

import kafka
import msgspec
import pytest
from confluent_kafka import KafkaException, TopicPartition

from benchmarks.harness import DOCS_DIRECTORY
from tests.helpers.webhook_receiver import DISCONNECT, NO_RESPONSE, WEBHOOK_SECRET, make_alert, run_mock_receiver
from tests.integration.deployment import wait_until
from wattsift.schemas.errors import WattsiftError
from wattsift.schemas.topics import Topic
from wattsift.streams.kafka.clients import open_kafka_admin
from wattsift.streams.settings import Settings
from wattsift.streams.webhook import deliver_alerts, run_webhook

WEBHOOK_COMMAND = (
    sys.executable,
    "-c",
    "from wattsift.cli.webhook import run_webhook_command; from wattsift.streams.settings import load_settings;"
    "run_webhook_command(load_settings())",
)
CONFIDENTIAL_PATTERN = "hunter2|MfKQ|meter-17|oven"
"""Matches the URL, the secret and the content of an alert, none of which may be logged."""
KAFKA_TIMEOUT_S = 60


@pytest.fixture
def receiver():
    with run_mock_receiver() as server:
        yield server


def make_alert_record(alert_id, state="raised", days_ago=0):
    return b"meter-17", msgspec.json.encode(make_alert(alert_id, state, days_ago))


def open_group_consumer(deployment):
    """Open a consumer that reads and commits the offsets of the webhook's consumer group."""
    return closing(deployment.create_consumer(**{"group.id": f"{deployment.settings.topic_prefix}wattsift-webhook"}))


def get_committed_offset(deployment, consumer):
    partition = TopicPartition(deployment.settings.get_topic_name(Topic.ALERTS), 0)
    with suppress(KafkaException):  # A broker that has just started has no group coordinator yet.
        [committed] = consumer.committed([partition], KAFKA_TIMEOUT_S)
        return max(committed.offset, 0)
    return 0


def wait_for_commit(deployment, offset):
    with open_group_consumer(deployment) as consumer:
        wait_until(lambda: get_committed_offset(deployment, consumer) >= offset)


def get_delivered_ids(receiver):
    """Return the ids of the accepted messages, in the order of their first delivery."""
    return list(dict.fromkeys(receiver.get_message_ids(200)))


def get_assigned_partitions(process):
    """Return the latest partition assignment that `process` has logged, or an empty list."""
    assignments = [record["partitions"] for record in process.read_log_records() if "partitions" in record]
    return assignments[-1] if assignments else []


def send_aborted_alert(deployment):
    producer = deployment.create_producer(**{"transactional.id": deployment.settings.topic_prefix})
    producer.init_transactions(KAFKA_TIMEOUT_S)
    producer.begin_transaction()
    producer.produce(deployment.settings.get_topic_name(Topic.ALERTS), make_alert_record("aborted")[1], partition=0)
    producer.flush(KAFKA_TIMEOUT_S)
    producer.abort_transaction(KAFKA_TIMEOUT_S)


def load_documented_verifier():
    """Return the function that docs/webhook.md gives for verifying a signature."""
    source = re.search(r"```python\n(.*?)```", (DOCS_DIRECTORY / "webhook.md").read_text(), re.DOTALL)[1]
    namespace = {}
    exec(source, namespace)
    return namespace["is_authentic"]


@contextmanager
def deliver_in_background(deployment, receiver, **setting_overrides):
    settings = Settings(**deployment.setting_overrides | receiver.settings | setting_overrides)
    stop_event = threading.Event()

    async def deliver_until_stopped():
        task = asyncio.create_task(deliver_alerts(settings))
        await asyncio.to_thread(stop_event.wait)
        task.cancel()
        with suppress(asyncio.CancelledError):
            await task

    thread = threading.Thread(target=lambda: asyncio.run(deliver_until_stopped()))
    thread.start()
    try:
        yield
    finally:
        stop_event.set()
        thread.join()


def test_each_record_is_delivered_with_a_signature_or_skipped_or_a_dead_letter(deployment, receiver, caplog):
    send_aborted_alert(deployment)
    producer_options = {"compression.type": "zstd", "message.max.bytes": 10 << 20}
    deployment.send_records([(None, bytes(9 << 20))], 0, Topic.ALERTS, **producer_options)
    preceding_offset_count = 3  # The aborted record, its transaction marker and the oversized record.
    retriable_statuses = [500, 503, 429, 400, 401, 403, 404, 410, 307, DISCONNECT, NO_RESPONSE]
    receiver.queued_statuses = {"a_raised": list(retriable_statuses), "rejected_raised": [422]}
    records = [
        make_alert_record("a"),
        make_alert_record("a", "cleared"),
        make_alert_record("rejected"),
        (None, b"\xff"),
        (b"k", None),
        (b"k", b"[" * 9999),
        make_alert_record("a.b\r\n"),
        make_alert_record("expired", days_ago=9),
        make_alert_record("expired", "cleared", days_ago=8),
        make_alert_record("long-running", days_ago=9),
        make_alert_record("long-running", "cleared"),
        make_alert_record("sent-earlier", "cleared", days_ago=8),
        make_alert_record("late", days_ago=3),
    ]
    deployment.send_records(records, 0, Topic.ALERTS)

    with deliver_in_background(deployment, receiver, webhook_timeout_s=1):
        wait_for_commit(deployment, preceding_offset_count + len(records))

    expected_ids = ["a_raised", "a_cleared", "long-running_cleared", "sent-earlier_cleared", "late_raised"]
    assert get_delivered_ids(receiver) == expected_ids
    attempt_count = len(retriable_statuses) + 1
    assert receiver.get_message_ids()[:attempt_count] == ["a_raised"] * attempt_count
    dead_letters = sorted(
        deployment.read_json_records(Topic.DEAD_LETTERS), key=lambda dead_letter: dead_letter["offset"]
    )
    expected_reasons = ["too_large", "webhook_refused", "malformed", "tombstone", "too_deep", "malformed"]
    assert [dead_letter["reason"] for dead_letter in dead_letters] == expected_reasons
    assert sum(getattr(log_record, "too_old", 0) for log_record in caplog.records) == 3
    assert not re.search(CONFIDENTIAL_PATTERN, str([vars(log_record) for log_record in caplog.records]))

    first_alert = json.loads(records[0][1])
    expected_body = {"type": "alert.raised", "timestamp": first_alert["timestamp"], "data": first_alert}
    assert json.loads(receiver.requests[0].body) == expected_body
    is_authentic = load_documented_verifier()
    for request in receiver.requests:
        assert request.path == "/hunter2"
        assert is_authentic(WEBHOOK_SECRET, request.headers, request.body)
        assert not is_authentic(WEBHOOK_SECRET, request.headers, request.body + b" ")
    assert not is_authentic(WEBHOOK_SECRET, {}, b"")


def test_a_kill_a_rebalance_and_a_stop_during_an_outage_lose_no_alert(deployment, receiver):
    records = [make_alert_record(alert_id, state) for state in ("raised", "cleared") for alert_id in ("a", "b")]
    deployment.send_records(records, 0, Topic.ALERTS)
    receiver.default_status = 503
    processes = [deployment.start_worker(WEBHOOK_COMMAND, **receiver.settings) for _ in range(2)]
    wait_until(
        lambda: sorted(map(get_assigned_partitions, processes)) == [[0], [1]],
        describe_failure=processes[0].read_log_tail,
    )
    # The first alert is accepted only after the group is stable, because a rebalance before its commit would resend it.
    receiver.queued_statuses = {"a_raised": [200]}
    wait_until(lambda: "b_raised" in receiver.get_message_ids(), describe_failure=processes[0].read_log_tail)

    owner, survivor = sorted(processes, key=get_assigned_partitions)
    owner.kill()
    receiver.default_status = NO_RESPONSE
    wait_until(
        lambda: 0 in get_assigned_partitions(survivor) and receiver.get_message_ids(NO_RESPONSE),
        describe_failure=survivor.read_log_tail,
    )
    survivor.stop()
    for process in processes:
        assert not re.search(f"{CONFIDENTIAL_PATTERN}|Traceback", process.log_path.read_text())
    with open_group_consumer(deployment) as consumer:
        assert get_committed_offset(deployment, consumer) == 1

    receiver.default_status = 200
    with deliver_in_background(deployment, receiver):
        wait_for_commit(deployment, 4)
    assert get_delivered_ids(receiver) == ["a_raised", "b_raised", "a_cleared", "b_cleared"]


def test_alerts_that_were_deleted_before_delivery_are_reported(deployment, receiver):
    topic_name = deployment.settings.get_topic_name(Topic.ALERTS)
    deployment.send_records([make_alert_record(alert_id) for alert_id in "abcd"], 0, Topic.ALERTS)
    with open_group_consumer(deployment) as consumer, open_kafka_admin(deployment.settings) as admin:
        consumer.commit(offsets=[TopicPartition(topic_name, 0, 1)], asynchronous=False)
        admin.delete_records({kafka.TopicPartition(topic_name, 0): 3})

    with deliver_in_background(deployment, receiver):
        wait_for_commit(deployment, 4)

    [dead_letter] = deployment.read_json_records(Topic.DEAD_LETTERS)
    assert (dead_letter["reason"], dead_letter["offset"], dead_letter["count"]) == ("input_lost", 1, 2)
    assert receiver.get_message_ids() == ["d_raised"]


def test_a_missing_topic_is_named_in_the_error(servers, receiver):
    with pytest.raises(WattsiftError, match=r"missing\.alerts doesn't exist"):
        run_webhook(Settings(kafka_bootstrap=servers[0], topic_prefix="missing.", **receiver.settings))
