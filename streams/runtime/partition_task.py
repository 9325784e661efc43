"""Process one input partition, and deliver its output exactly once.

A task fences the partition's previous owner, recovers the state at the committed offset (`recovery.py`), and then
processes each fetch (`fetch_processing.py`). `PartitionTask._commit_output` has the commit order. After any error, the
task discards the in-memory state and starts again by fencing.
"""

import asyncio
import logging
import random
import time
from contextlib import suppress
from dataclasses import dataclass, field
from functools import partial
from uuid import uuid4

import msgspec
import redis
from aiokafka import TopicPartition

from ...processors.core.processor import KeyValue, ProcessorOutput, Snapshot, SnapshotTarget
from ...schemas.topics import Topic
from ..kafka.aiokafka_adapter import FetchedRange
from ..kafka.partition_reader import InputOffsetOutOfRangeError
from ..kafka.subscription import PartitionSubscription
from ..kafka.transactional_producer import TransactionalProducer
from ..settings import Settings
from ..state.checkpoint_store import CheckpointStore, get_checkpoint_key
from ..state.stored_state import HEADER_KEY, OffsetMetadata, SnapshotHeader
from .agent_specs import AgentSpec, ProcessorFactory
from .fetch_processing import FetchProcessor, ProcessedPart
from .health import HealthMonitor
from .metrics import WorkerMetrics
from .recovery import PartitionRecovery

log = logging.getLogger(__name__)

_OFFSET_ONLY_COMMIT_INTERVAL_S = 1.0
"""The commit interval for input that produced no output, which is safe to reprocess."""
_FETCH_TIMEOUT_S = 0.5
_CHECKPOINT_DELAY_PER_ROW_S = 0.004
_MAX_CHECKPOINT_DELAY_S = 80
_CONCURRENT_CHECKPOINT_DELAY_S = 3
"""The delay of a due checkpoint while another partition's checkpoint write is in progress."""
_CHANGELOG_LOCK_POLL_INTERVAL_S = 0.02
_STOP_TIMEOUT_S = 8


@dataclass(frozen=True)
class WorkerContext:
    """The objects that all partition tasks of a worker share."""

    settings: Settings
    redis_client: redis.Redis
    subscriptions: dict[TopicPartition, PartitionSubscription]
    health_monitor: HealthMonitor
    metrics: WorkerMetrics
    # A snapshot is a second copy of the state in memory, so partitions avoid concurrent snapshot writes.
    changelog_lock: asyncio.Lock = field(default_factory=asyncio.Lock)
    pending_checkpoints: set[asyncio.Task[None]] = field(default_factory=set)


async def _poll_fetch(subscription: PartitionSubscription) -> FetchedRange | None:
    """Return the next fetch of `subscription`, or None after `_FETCH_TIMEOUT_S`."""
    with suppress(TimeoutError):
        async with asyncio.timeout(_FETCH_TIMEOUT_S):
            return await subscription.fetch_queue.get()


class PartitionTask:
    """Owns one input partition from its assignment until `stop_processing`."""

    def __init__(
        self,
        context: WorkerContext,
        agent_spec: AgentSpec,
        partition: int,
        partition_count: int,
        create_processor: ProcessorFactory,
    ) -> None:
        self._context = context
        self._settings = context.settings
        self._agent_spec = agent_spec
        self._input_partition = TopicPartition(self._settings.get_topic_name(agent_spec.input_topic), partition)
        self._partition_count = partition_count
        self._create_processor = create_processor
        self._log_fields = {"job": agent_spec.name, "partition": partition}
        self._heartbeat = context.health_monitor.register_heartbeat(f"{agent_spec.name} partition {partition}")
        self._metrics = context.metrics.create_partition_metrics(agent_spec.name, partition)
        self._is_stopping = False
        self._attempted_end_offset = 0
        self._failed_end_offset = 0
        """The value of `_attempted_end_offset` at the last failure."""
        self._asyncio_task = asyncio.create_task(self._run_with_retries())

    async def stop_processing(self) -> None:
        """Stop the task after a final commit and checkpoint. Cancel it if not serving, or after `_STOP_TIMEOUT_S`."""
        self._is_stopping = True
        if self._heartbeat.is_serving:
            await asyncio.wait([self._asyncio_task], timeout=_STOP_TIMEOUT_S)
        self._asyncio_task.cancel()
        await asyncio.wait([self._asyncio_task], timeout=_STOP_TIMEOUT_S)
        self._context.health_monitor.unregister_heartbeat(self._heartbeat)
        self._metrics.close()

    async def _run_with_retries(self) -> None:
        if self._agent_spec.starts_lazily:
            await self._wait_for_input()
        while not self._is_stopping:
            self._producer = TransactionalProducer(
                self._settings,
                self._input_partition,
                self._agent_spec.broadcast_topics,
                self._heartbeat.record_progress,
            )
            try:
                await self._producer.fence_previous_owner()
                await self._recover_partition()
                await self._consume_until_stopped()
                await self._flush_state()
            except Exception as error:
                self._heartbeat.last_error = repr(error)
                self._failed_end_offset = self._attempted_end_offset
                self._metrics.failures_counter.inc()
                log.warning("Partition failed, and will recover", extra={**self._log_fields, "error": repr(error)})
            finally:
                self._close_subscription()
                await self._producer.close()
            if not self._is_stopping:
                # During this backoff a fenced worker detects the rebalance, before it can fence the new owner.
                await asyncio.sleep(self._settings.session_timeout_s / 5)

    async def _wait_for_input(self) -> None:
        """Return once the input partition has a record, or the task is stopping."""
        subscription = self._open_subscription(start_offset=0, pauses_when_busy=False)
        try:
            while not self._is_stopping and not await _poll_fetch(subscription) and subscription.log_end_offset <= 0:
                self._heartbeat.is_serving = subscription.log_end_offset == 0
                self._metrics.record_checkpoint()
                if self._is_broker_responsive(subscription):
                    self._heartbeat.record_success()
        finally:
            self._close_subscription()

    def _open_subscription(self, start_offset: int, pauses_when_busy: bool) -> PartitionSubscription:
        subscription = PartitionSubscription(self._input_partition, start_offset, pauses_when_busy)
        self._context.subscriptions[self._input_partition] = subscription
        return subscription

    def _close_subscription(self) -> None:
        self._heartbeat.is_serving = False
        if subscription := self._context.subscriptions.pop(self._input_partition, None):
            subscription.close()

    def _is_broker_responsive(self, subscription: PartitionSubscription) -> bool:
        return time.time() - subscription.last_response_time_s < self._settings.session_timeout_s

    async def _recover_partition(self) -> None:
        """Create a processor with the state at the committed offset, and commit the output of the recovery."""
        partition = self._input_partition.partition
        self._metrics.record_recovery_start()
        self._owner_token = uuid4().hex
        self._processor = await asyncio.to_thread(self._create_processor, partition)
        self._fetch_processor = FetchProcessor(
            self._settings, self._agent_spec, partition, self._processor, self._heartbeat.record_progress
        )
        checkpoint_key = get_checkpoint_key(self._settings, self._agent_spec, partition)
        self._checkpoint_store = CheckpointStore(self._context.redis_client, checkpoint_key)
        recovery = PartitionRecovery(
            settings=self._settings,
            agent_spec=self._agent_spec,
            partition=partition,
            partition_count=self._partition_count,
            checkpoint_store=self._checkpoint_store,
            on_progress=self._heartbeat.record_progress,
        )
        recovery_result = await recovery.recover_state(self._processor)

        self._state_epoch = recovery_result.state_epoch
        self._offset_metadata = recovery_result.offset_metadata
        self._stale_keys = recovery_result.stale_keys
        self._offset = recovery_result.offset
        self._output_offsets = recovery_result.output_offsets
        self._checkpoint_write: asyncio.Task[None] | None = None
        self._next_punctuation_time_s = 0.0
        await self._commit_output(recovery_result.output, with_checkpoint=self._agent_spec.changelog_topic is not None)
        self._metrics.record_recovery_end(
            self._processor, recovery_result.state_source, recovery_result.lost_offset_count
        )

    async def _consume_until_stopped(self) -> None:
        subscription = self._open_subscription(self._offset, pauses_when_busy=self._agent_spec.runs_in_thread)
        self._heartbeat.is_serving = True
        while not self._is_stopping:
            fetch = await _poll_fetch(subscription)
            if fetch:
                await self._process_fetch(fetch)
            else:
                await self._deliver_output(ProcessorOutput())
            self._metrics.record_poll(self._processor, fetch, lag=max(subscription.log_end_offset - self._offset, 0))
            # Until the input of the last failure is committed, the task may fail at the same offset again.
            is_failure_resolved = self._committed_offset >= self._failed_end_offset
            if is_failure_resolved and (fetch or self._is_broker_responsive(subscription)):
                self._heartbeat.record_success()

    async def _flush_state(self) -> None:
        """Commit the current offset and write a final checkpoint at it."""
        await self._commit_output(ProcessorOutput(), with_checkpoint=False)
        if self._checkpoint_write:
            await self._checkpoint_write
            await self._start_checkpoint()
            await self._checkpoint_write

    async def _process_fetch(self, fetch: FetchedRange) -> None:
        if fetch.start != self._offset:
            raise InputOffsetOutOfRangeError(f"The input skipped from offset {self._offset} to {fetch.start}.")
        self._attempted_end_offset = max(self._attempted_end_offset, fetch.end)
        async for processed_part in self._fetch_processor.process_fetch(fetch):
            self._advance_offset(processed_part)
            await self._deliver_output(processed_part.output)

    def _advance_offset(self, processed_part: ProcessedPart) -> None:
        self._offset = processed_part.end_offset

    async def _deliver_output(self, output: ProcessorOutput) -> None:
        """Commit `output` unless it is empty, and run any due punctuation, changelog write or checkpoint."""
        now_s = time.monotonic()
        if now_s >= self._next_punctuation_time_s:
            self._next_punctuation_time_s = now_s + self._settings.checkpoint_interval_s
            self._add_punctuation(output)
        if output.has_erased_state:
            self._next_checkpoint_time_s = now_s

        is_checkpoint_due = self._is_checkpoint_due(now_s)
        has_uncommitted_input = self._offset > self._committed_offset
        is_offset_commit_due = has_uncommitted_input and (is_checkpoint_due or now_s >= self._next_commit_time_s)
        # A task may replace another owner's checkpoint only after a commit has proved that it is not fenced.
        needs_fencing_check = is_checkpoint_due and self._checkpoint_store.needs_full_snapshot
        has_output = output.records or output.has_erased_state
        if has_output or is_offset_commit_due or needs_fencing_check or self._is_changelog_due():
            await self._commit_output(output, with_checkpoint=is_checkpoint_due)
        elif is_checkpoint_due:
            await self._start_checkpoint()

    def _add_punctuation(self, output: ProcessorOutput) -> None:
        """Add the records of `Processor.punctuate` at the current wall-clock time to `output`."""
        now_ms = round(time.time() * 1000)
        for topic, records in self._processor.punctuate(now_ms).records.items():
            output.add_records(topic, records)
        if not self._agent_spec.changelog_topic:
            self._metrics.record_checkpoint()  # A stateless agent has no checkpoint that could become stale.

    async def _commit_output(self, output: ProcessorOutput, with_checkpoint: bool) -> None:
        """Commit `output` and the input offset atomically. Exactly-once delivery depends on the order of the steps."""
        # 1. Begin a Kafka transaction.
        await self._producer.begin_transaction()

        # 2. Write the output. The topics are written concurrently, so that they share the requests to the broker.
        end_offsets = await asyncio.gather(
            *(self._producer.write_to_topic(topic, records) for topic, records in output.records.items())
        )
        self._output_offsets |= dict(zip(map(str, output.records), end_offsets, strict=True))

        # 3. Write the state to the changelog if a write is due or state was erased, so that the changelog never
        #    retains a meter that was erased from the checkpoint.
        changelog_topic = self._agent_spec.changelog_topic
        if changelog_topic and (output.has_erased_state or self._is_changelog_due()):
            await self._write_changelog(changelog_topic)

        # 4. Commit the transaction together with the next input offset.
        await self._producer.commit_transaction(self._offset, msgspec.json.encode(self._offset_metadata).decode())
        self._committed_offset = self._offset
        self._next_commit_time_s = time.monotonic() + _OFFSET_ONLY_COMMIT_INTERVAL_S
        self._metrics.record_commit(self._processor, output)

        # 5. Write the checkpoint to Redis last, so that it is never ahead of the committed offset.
        if with_checkpoint:
            await self._start_checkpoint()

    def _is_changelog_due(self) -> bool:
        metadata = self._offset_metadata
        if metadata is None:
            return self._agent_spec.changelog_topic is not None
        if self._offset == metadata.changelog_offset or self._context.changelog_lock.locked():
            return False
        new_input_count = self._processor.counts.total() - metadata.changelog_reading_count
        return (
            new_input_count * self._agent_spec.readings_per_record >= self._settings.backup_readings
            or time.time() - metadata.changelog_time_s >= self._settings.backup_interval_s
        )

    async def _write_changelog(self, changelog_topic: Topic) -> None:
        while self._context.changelog_lock.locked():
            await asyncio.sleep(_CHANGELOG_LOCK_POLL_INTERVAL_S)
            self._heartbeat.record_progress()  # Waiting for another partition does not count as a stall.
        async with self._context.changelog_lock:
            await self._producer.write_to_topic(changelog_topic, await self._build_changelog_records())

    async def _build_changelog_records(self) -> list[KeyValue]:
        """Take a snapshot, update the offset metadata, and return the changed rows, the tombstones and the header."""
        snapshot = await self._take_snapshot(SnapshotTarget.CHANGELOG, is_full=self._offset_metadata is None)
        removed_keys = snapshot.removed_keys | self._stale_keys.difference(snapshot.entries)
        self._stale_keys = frozenset()
        self._offset_metadata = OffsetMetadata(
            state_epoch=self._state_epoch,
            changelog_offset=self._offset,
            changelog_reading_count=self._processor.counts.total(),
            changelog_time_s=time.time(),
        )
        tombstones = ((key, None) for key in removed_keys)
        encoded_header = msgspec.json.encode(self._build_snapshot_header(snapshot))
        return [*snapshot.entries.items(), *tombstones, (HEADER_KEY, encoded_header)]

    def _is_checkpoint_due(self, now_s: float) -> bool:
        if not (self._checkpoint_write and self._checkpoint_write.done()):
            return False
        delay_s = _CONCURRENT_CHECKPOINT_DELAY_S if self._context.pending_checkpoints else 0
        return now_s >= self._next_checkpoint_time_s + delay_s

    async def _start_checkpoint(self) -> None:
        """Take a snapshot at the current offset, which must be committed, and write it to Redis in the background."""
        store = self._checkpoint_store
        snapshot = await self._take_snapshot(SnapshotTarget.CHECKPOINT, is_full=store.needs_full_snapshot)
        # Writing a meter costs more than reprocessing its input, so large checkpoints are less frequent.
        delay_s = min(len(snapshot.entries) * _CHECKPOINT_DELAY_PER_ROW_S, _MAX_CHECKPOINT_DELAY_S)
        jittered_delay_s = delay_s * random.uniform(0.5, 1)
        self._next_checkpoint_time_s = time.monotonic() + max(self._settings.checkpoint_interval_s, jittered_delay_s)
        header = self._build_snapshot_header(snapshot)
        self._checkpoint_write = asyncio.create_task(self._write_checkpoint(store, header, snapshot))
        self._context.pending_checkpoints.add(self._checkpoint_write)
        self._checkpoint_write.add_done_callback(self._context.pending_checkpoints.discard)

    async def _write_checkpoint(self, store: CheckpointStore, header: SnapshotHeader, snapshot: Snapshot) -> None:
        try:
            is_saved = await asyncio.to_thread(store.save_checkpoint, header, snapshot)
        except redis.RedisError as error:
            # Only the type is logged, because redis-py's message quotes the failed command with the meters' state.
            log_fields = {**self._log_fields, "error": type(error).__name__}
            log.warning("The checkpoint failed; processing continues", extra=log_fields)
            return
        if is_saved:
            self._metrics.record_checkpoint()
        else:
            log.warning("The checkpoint was lost or replaced, and will be written in full", extra=self._log_fields)
            self._next_checkpoint_time_s = 0

    async def _take_snapshot(self, target: SnapshotTarget, is_full: bool) -> Snapshot:
        return await self._agent_spec.run_processor_call(
            partial(self._processor.snapshot, target, is_full), self._heartbeat.record_progress
        )

    def _build_snapshot_header(self, snapshot: Snapshot) -> SnapshotHeader:
        return SnapshotHeader(
            state_epoch=self._state_epoch,
            offset=self._offset,
            output_offsets=dict(self._output_offsets),
            owner=self._owner_token,
            processor=msgspec.Raw(snapshot.header),
        )
