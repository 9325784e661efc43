"""Dispatch of alerts from a topic that contains Avro."""

import asyncio
from types import SimpleNamespace
from unittest.mock import AsyncMock

import msgspec
from aiokafka import TopicPartition

from tests.helpers.avro_records import encode_avro_records
from tests.helpers.factories import make_batch
from tests.helpers.webhook_receiver import make_alert
from wattsift.schemas.topics import Topic
from wattsift.streams.kafka.aiokafka_adapter import FetchedRange
from wattsift.streams.webhook.alert_dispatcher import AlertDispatcher


def test_the_dispatcher_waits_for_the_registry_and_reads_and_writes_avro(registry):
    alert = make_alert("a1")
    [alert_record] = encode_avro_records(registry, Topic.ALERTS, [(b"m", msgspec.json.encode(alert))])
    unknown_schema_value = b"\0\0\0\0\7"
    fetch = FetchedRange(0, 2, make_batch([alert_record, (b"m", unknown_schema_value)]))
    sent_alerts = []
    dead_letters = []

    async def send_alert(sent_alert, _log_fields):
        sent_alerts.append(sent_alert)

    async def send_and_wait(_topic, value, _key):
        dead_letters.append(registry.deserialize_value(value))

    dispatcher = AlertDispatcher(
        registry.settings,
        consumer=SimpleNamespace(commit=AsyncMock(), committed=AsyncMock(return_value=None)),
        producer=SimpleNamespace(send_and_wait=send_and_wait),
        sender=SimpleNamespace(send_alert=send_alert),
    )

    async def dispatch_during_outage():
        registry.forced_response = (503, {})
        registry.request_paths = []
        dispatch_task = asyncio.create_task(dispatcher.dispatch_alerts(TopicPartition("alerts", 0), fetch))
        while len(registry.request_paths) < 2:  # noqa: ASYNC110
            await asyncio.sleep(0.01)
        registry.forced_response = None
        await dispatch_task

    asyncio.run(asyncio.wait_for(dispatch_during_outage(), 30))

    assert sent_alerts == [alert]
    [dead_letter] = dead_letters
    assert dead_letter["reason"] == "unknown_schema"
    assert dead_letter["value"] == unknown_schema_value
