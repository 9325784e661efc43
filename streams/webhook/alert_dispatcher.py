"""Deliver each record of `alerts`, skip it because of its age, or write a dead letter, and then commit its offset."""

import asyncio
import logging
import re
import time
from collections import Counter, OrderedDict
from collections.abc import Awaitable, Callable
from typing import TypeVar

import msgspec
from aiokafka import AIOKafkaConsumer, AIOKafkaProducer, TopicPartition
from aiokafka.errors import KafkaError

from ...processors.core.dead_letters import InputPartition
from ...processors.core.decoding import decode_json
from ...processors.core.processor import KeyValue, ProcessorOutput
from ...schemas.alerts import Alert
from ...schemas.dead_letters import DeadLetterReason
from ...schemas.topics import Topic
from ..kafka.aiokafka_adapter import FetchedRange
from ..serde.avro_deserializer import decode_batch
from ..serde.avro_serializer import encode_records
from ..serde.schema_registry import SchemaRegistryError
from ..settings import Settings
from .alert_sender import WebhookSender

log = logging.getLogger(__name__)

ResultT = TypeVar("ResultT")

_RETRY_INTERVAL_S = 1
_MAX_SKIPPED_IDS = 100_000
_ALERT_ID_PATTERN = re.compile(r"[A-Za-z0-9_-]{1,128}")
"""A valid alert id, which is sent in an HTTP header. A period would make the signed content ambiguous."""


def _decode_alert(value: bytes) -> Alert:
    alert = msgspec.json.decode(value, type=Alert)
    if not _ALERT_ID_PATTERN.fullmatch(alert.id):
        raise msgspec.ValidationError(f"Expected `str` matching {_ALERT_ID_PATTERN.pattern} - at `$.id`")
    return alert


async def _retry_on_registry_error(operation: Callable[[], Awaitable[ResultT]]) -> ResultT:
    """Return the result of `operation`, retrying it for as long as it raises `SchemaRegistryError`."""
    while True:
        try:
            return await operation()
        except SchemaRegistryError as error:
            log.warning("Alert delivery is waiting for the schema registry", extra={"error": str(error)})
            await asyncio.sleep(_RETRY_INTERVAL_S)


class _AlertAgeFilter:
    """Selects the alerts to skip because they are older than `max_age_s`.

    An old `cleared` alert is skipped only if its `raised` alert is known to have been skipped. Otherwise the incident
    could stay open at the receiver.
    """

    def __init__(self, max_age_s: float) -> None:
        self._max_age_s = max_age_s
        self._skipped_ids: OrderedDict[str, bool] = OrderedDict()

    def should_skip(self, alert: Alert) -> bool:
        is_expired = time.time() - alert.timestamp.timestamp() > self._max_age_s
        if alert.state == "cleared":
            was_raised_skipped = self._skipped_ids.pop(alert.id, False)
            return was_raised_skipped and is_expired
        if is_expired:
            self._skipped_ids[alert.id] = True
            if len(self._skipped_ids) > _MAX_SKIPPED_IDS:
                self._skipped_ids.popitem(last=False)
        return is_expired


class AlertDispatcher:
    """Sends alerts with `sender`, writes dead letters with `producer`, and commits offsets with `consumer`."""

    def __init__(
        self, settings: Settings, consumer: AIOKafkaConsumer, producer: AIOKafkaProducer, sender: WebhookSender
    ) -> None:
        self._settings = settings
        self._consumer = consumer
        self._producer = producer
        self._sender = sender
        self._dead_letter_topic = settings.get_topic_name(Topic.DEAD_LETTERS)
        self._age_filter = _AlertAgeFilter(settings.webhook_max_age_s)

    async def dispatch_alerts(self, partition: TopicPartition, fetch: FetchedRange) -> None:
        """Process the records of `fetch` in order, and commit their offsets on `partition`."""
        source = InputPartition(*partition)
        batch = fetch.batch
        outcome_counts = Counter[str]()

        async def reject_record(record_index: int, reason: DeadLetterReason, detail: str) -> None:
            dead_letter = source.build_dead_letter(batch, record_index, reason, detail)
            await self._write_dead_letter((dead_letter.key, msgspec.json.encode(dead_letter)))
            outcome_counts[reason] += 1

        await self._report_unreadable_offsets(partition, fetch)
        decoded_batch = await _retry_on_registry_error(lambda: decode_batch(self._settings, Topic.ALERTS, batch))
        alerts, rejections = decode_json(decoded_batch.batch.values, _decode_alert)
        rejections_by_index = {rejection.record_index: rejection for rejection in rejections}
        try:
            for record_index, (offset, alert) in enumerate(zip(batch.offsets, alerts, strict=True)):
                # 1. Send the record to the receiver or to the dead-letter topic.
                if error := decoded_batch.decode_errors.get(offset):
                    await reject_record(record_index, error.reason, error.detail)
                elif alert is None:
                    await reject_record(*rejections_by_index[record_index])
                elif self._age_filter.should_skip(alert):
                    outcome_counts["too_old"] += 1
                    continue
                else:
                    log_fields = {"partition": source.partition, "offset": offset}
                    rejection_status = await self._sender.send_alert(alert, log_fields)
                    if rejection_status:
                        detail = f"The receiver responded with HTTP {rejection_status}."
                        await reject_record(record_index, "webhook_refused", detail)
                    else:
                        outcome_counts["delivered"] += 1
                # 2. Commit each offset immediately, so that a `raised` alert is never resent after its `cleared`.
                await self._consumer.commit({partition: offset + 1})
            # 3. Commit the skipped records and the transaction markers.
            await self._consumer.commit({partition: fetch.end})
        finally:
            if outcome_counts:
                log_level = logging.INFO if set(outcome_counts) == {"delivered"} else logging.WARNING
                log.log(log_level, "Alerts handled", extra={"partition": source.partition, **outcome_counts})

    async def _report_unreadable_offsets(self, partition: TopicPartition, fetch: FetchedRange) -> None:
        """Write dead letters for the offsets that were deleted before `fetch`, or that were too large to fetch."""
        source = InputPartition(*partition)
        output = ProcessorOutput()
        committed_offset = await self._consumer.committed(partition)
        if committed_offset is not None and committed_offset < fetch.start:
            detail = "These alerts were deleted before the webhook read them."
            dead_letter = source.encode_unreadable_range(committed_offset, fetch.start, "input_lost", detail)
            output.add_records(Topic.DEAD_LETTERS, [dead_letter])
        output = fetch.add_oversize_dead_letter(output, source)
        for dead_letter in output.records.get(Topic.DEAD_LETTERS, []):
            await self._write_dead_letter(dead_letter)
            log.warning("Some offsets can't be read; see the dead letters", extra={"partition": source.partition})

    async def _write_dead_letter(self, dead_letter: KeyValue) -> None:
        """Write `dead_letter`, retrying for as long as the registry or Kafka reports a retriable error."""
        [(key, value)] = await _retry_on_registry_error(
            lambda: encode_records(self._settings, Topic.DEAD_LETTERS, [dead_letter])
        )
        while True:
            try:
                await self._producer.send_and_wait(self._dead_letter_topic, value, key)
                return
            except KafkaError as error:
                if not error.retriable:
                    raise
                log.warning("Writing a dead letter failed, and will be retried", extra={"error": repr(error)})
                await asyncio.sleep(_RETRY_INTERVAL_S)
