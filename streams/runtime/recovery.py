"""Recover a partition's state at its committed offset."""

import asyncio
import logging
from collections.abc import AsyncIterator, Callable
from dataclasses import dataclass, field
from functools import partial
from typing import Literal, NamedTuple
from uuid import uuid4

import kafka.structs
import msgspec
import redis

from ...processors.core.dead_letters import InputPartition
from ...processors.core.processor import Processor, ProcessorOutput, decode_valid_records
from ...schemas.dead_letters import DeadLetter
from ...schemas.errors import WattsiftError
from ...schemas.topics import Topic
from ..kafka.aiokafka_adapter import FetchedRange
from ..kafka.clients import open_kafka_consumer
from ..kafka.partition_reader import READ_TIMEOUT_MS, InputOffsetOutOfRangeError, open_partition_reader
from ..serde.avro_deserializer import decode_batch
from ..settings import Settings
from ..state.checkpoint_store import CheckpointStore
from ..state.stored_state import OffsetMetadata, StateEpoch, StoredState, parse_offset_metadata, parse_stored_state
from .agent_specs import AgentSpec
from .fetch_processing import NO_DECODE_HISTORY, DecodeHistory, FetchProcessor

log = logging.getLogger(__name__)

StateSource = Literal["checkpoint", "backup", "rebuilt", "new"]
"""The source of the recovered state, as reported in the logs and metrics.

`checkpoint` (Redis) and `backup` (the changelog) are exact. `rebuilt` is not. `new` is a partition without history.
"""

_OffsetRange = tuple[int, int]
"""The first offset of a partition's log, and the offset after its last record."""

_DECODE_FAILURE_REASONS = ("unknown_schema", "malformed")


@dataclass
class RecoveryResult:
    state_source: StateSource
    state_epoch: StateEpoch
    offset: int
    """The input offset at which processing resumes."""
    output_offsets: dict[str, int]
    """The end offset of each output topic, by default topic name."""
    offset_metadata: OffsetMetadata | None
    """The metadata of the committed offset, or None if the first commit must write a full snapshot to the changelog."""
    output: ProcessorOutput = field(default_factory=ProcessorOutput)
    """The records that the first commit must publish."""
    stale_keys: frozenset[bytes] = frozenset()
    """The keys in the old changelog. A tombstone is written for each key that the next snapshot lacks."""
    lost_offset_count: int = 0


class _CommittedPosition(NamedTuple):
    """The group's committed position, against which a stored state is validated."""

    current_epoch: StateEpoch
    """The committed epoch's id, with this worker's fingerprint and partition count."""
    offset_metadata: OffsetMetadata | None
    committed_offset: int | None
    log_start_offset: int

    def is_usable(self, stored_state: StoredState | None) -> bool:
        """Return whether `stored_state` is of the current epoch, and not ahead of the committed offset."""
        if stored_state is None or self.offset_metadata is None or self.committed_offset is None:
            return False
        header = stored_state.snapshot_header
        is_current_epoch = header.state_epoch == self.current_epoch == self.offset_metadata.state_epoch
        return is_current_epoch and header.offset <= self.committed_offset

    def is_exact(self, stored_state: StoredState | None) -> bool:
        """Return whether `stored_state` is usable, and the log retains the input up to `committed_offset`."""
        if stored_state is None or not self.is_usable(stored_state):
            return False
        offset = stored_state.snapshot_header.offset
        return offset >= self.log_start_offset or offset == self.committed_offset


@dataclass
class PartitionRecovery:
    """The recovery of one partition. Fence its previous owner first, or the committed offset can still advance."""

    settings: Settings
    agent_spec: AgentSpec
    partition: int
    partition_count: int
    checkpoint_store: CheckpointStore
    on_progress: Callable[[], None]

    async def recover_state(self, processor: Processor) -> RecoveryResult:
        """Restore the state at the committed offset into the newly created `processor`."""
        committed_offset, offset_metadata = await asyncio.to_thread(self._fetch_committed_offset)
        async with open_partition_reader(self.settings, self.partition) as reader:
            self._reader = reader
            recovery_result = await self._rebuild_state(processor, committed_offset, offset_metadata)
        log.info(
            "Partition recovered",
            extra=self._build_log_fields(source=recovery_result.state_source, offset=recovery_result.offset),
        )
        return recovery_result

    async def _rebuild_state(
        self, processor: Processor, committed_offset: int | None, offset_metadata: OffsetMetadata | None
    ) -> RecoveryResult:
        # 1. Read the offset ranges of the input and the outputs.
        log_start_offset, log_end_offset = await self._reader.get_offset_range(self.agent_spec.input_topic)
        output_ranges = {topic: await self._reader.get_offset_range(topic) for topic in self.agent_spec.output_topics}
        self._check_committed_offset(committed_offset, log_end_offset)
        epoch_id = offset_metadata.state_epoch.id if offset_metadata else ""
        current_epoch = StateEpoch(epoch_id, processor.fingerprint, self.partition_count)
        position = _CommittedPosition(current_epoch, offset_metadata, committed_offset, log_start_offset)
        if self.agent_spec.changelog_topic is None:
            return self._resume_stateless_agent(position)

        # 2. Load the checkpoint or the changelog, and choose the offset at which to resume.
        stored_state, state_source = await self._load_stored_state(position, self.agent_spec.changelog_topic)
        resume_offset = _choose_resume_offset(position, stored_state, log_end_offset)
        position = position._replace(committed_offset=resume_offset)
        is_exact = position.is_exact(stored_state)

        # 3. With Avro input, find the records that were rejected when they were first processed.
        decode_history = NO_DECODE_HISTORY
        output_offsets = {str(topic): end_offset for topic, (_, end_offset) in output_ranges.items()}
        if self.settings.schema_registry_url:
            if stored_state and is_exact:
                decode_history = await self._read_decode_history(stored_state, resume_offset)
            _, output_offsets[str(Topic.DEAD_LETTERS)] = await self._reader.get_offset_range(Topic.DEAD_LETTERS)

        # 4. Restore the stored state, and reprocess the input after its offset.
        await self._restore_processor(processor, stored_state, position, resume_offset, decode_history)
        recovery_result = RecoveryResult(
            state_source=state_source,
            state_epoch=current_epoch,
            offset=max(resume_offset, log_start_offset),
            output_offsets=output_offsets,
            offset_metadata=offset_metadata,
        )

        # 5. If the state is not exact, start a new epoch that is consistent with the published output.
        if not is_exact:
            await self._start_new_epoch(recovery_result, processor, stored_state, output_ranges)
        if stored_state and state_source == "backup":
            recovery_result.stale_keys = frozenset(stored_state.snapshot.entries)

        # 6. Report the input that retention deleted before it was processed.
        self._report_lost_input(recovery_result, resume_offset, log_start_offset)
        return recovery_result

    def _fetch_committed_offset(self) -> tuple[int | None, OffsetMetadata | None]:
        topic_partition = kafka.structs.TopicPartition(self._input_topic_name, self.partition)
        # kafka-python requests a stable offset (KIP-447), so it waits for a transaction that is still completing.
        with open_kafka_consumer(self.settings, group_id=self.settings.group_id) as consumer:
            offset_and_metadata = consumer.committed(topic_partition, metadata=True, timeout_ms=READ_TIMEOUT_MS)
        if not offset_and_metadata:
            return None, None
        return offset_and_metadata.offset, parse_offset_metadata(offset_and_metadata.metadata)

    def _check_committed_offset(self, committed_offset: int | None, log_end_offset: int) -> None:
        if committed_offset is not None and committed_offset > log_end_offset:
            # An automatic reset would duplicate output if the cause were only a new leader that is catching up.
            raise InputOffsetOutOfRangeError(
                f"The committed offset {committed_offset} is beyond the log end offset {log_end_offset}. If the topic "
                f"was recreated, stop the workers, delete the group {self.settings.group_id} and the agents' state "
                "topics, and run `wattsift topics create`."
            )

    def _resume_stateless_agent(self, position: _CommittedPosition) -> RecoveryResult:
        recovery_result = RecoveryResult(
            state_source="new",
            state_epoch=position.current_epoch,
            offset=max(position.committed_offset or 0, position.log_start_offset),
            output_offsets={},
            offset_metadata=None,
        )
        if position.committed_offset is not None:
            self._report_lost_input(recovery_result, position.committed_offset, position.log_start_offset)
        return recovery_result

    async def _load_stored_state(
        self, position: _CommittedPosition, changelog_topic: Topic
    ) -> tuple[StoredState | None, StateSource]:
        """Return the checkpoint if it is exact at `position` and up to date, or else the state in `changelog_topic`."""
        checkpoint = await self._load_checkpoint()
        if (
            checkpoint
            and position.offset_metadata
            and position.is_exact(checkpoint)
            and checkpoint.snapshot_header.offset >= position.offset_metadata.changelog_offset
        ):
            return checkpoint, "checkpoint"
        return await self._load_changelog(changelog_topic), "backup"

    async def _load_checkpoint(self) -> StoredState | None:
        try:
            return await asyncio.to_thread(self.checkpoint_store.load_checkpoint)
        except (redis.RedisError, msgspec.DecodeError, WattsiftError) as error:
            log.warning("The checkpoint can't be read", extra=self._build_log_fields(error=repr(error)))
            return None

    async def _load_changelog(self, changelog_topic: Topic) -> StoredState | None:
        changelog_entries: dict[bytes, bytes] = {}
        start_offset, end_offset = await self._reader.get_offset_range(changelog_topic)
        async for fetch in self._iter_fetches(changelog_topic, start_offset, end_offset):
            for key, value in zip(fetch.batch.keys, fetch.batch.values, strict=True):
                if value is None:
                    changelog_entries.pop(key or b"", None)
                else:
                    changelog_entries[key or b""] = value
        return parse_stored_state(changelog_entries)

    async def _read_decode_history(self, stored_state: StoredState, resume_offset: int) -> DecodeHistory:
        """Return the input offsets since `stored_state` that the dead letters report as undecodable.

        Repeated decoding could have a different result, because schemas may have been registered or deleted.
        """
        rejected_offsets: set[int] = set()
        if stored_state.snapshot_header.offset == resume_offset:
            return DecodeHistory(rejected_offsets, is_complete=True)
        start_offset, end_offset = await self._reader.get_offset_range(Topic.DEAD_LETTERS)
        async for record_values in self._iter_output_values(
            Topic.DEAD_LETTERS, stored_state, (start_offset, end_offset)
        ):
            rejected_offsets.update(
                dead_letter.offset
                for dead_letter in decode_valid_records(record_values, DeadLetter)
                if (dead_letter.topic, dead_letter.partition) == (self._input_topic_name, self.partition)
                and dead_letter.reason in _DECODE_FAILURE_REASONS
            )
        stored_offset = stored_state.snapshot_header.output_offsets.get(Topic.DEAD_LETTERS, 0)
        return DecodeHistory(rejected_offsets, is_complete=start_offset <= stored_offset <= end_offset)

    async def _restore_processor(
        self,
        processor: Processor,
        stored_state: StoredState | None,
        position: _CommittedPosition,
        resume_offset: int,
        decode_history: DecodeHistory,
    ) -> None:
        """Advance `processor` to `resume_offset`, from `stored_state` if it is usable, or else by a warm-up."""
        snapshot_offset = min(stored_state.snapshot_header.offset, resume_offset) if stored_state else resume_offset
        if stored_state and position.is_usable(stored_state):
            await self.agent_spec.run_processor_call(
                partial(processor.restore, stored_state.snapshot), self.on_progress
            )
        else:
            if not (stored_state and self.agent_spec.migrates_full_state):
                warm_up_offset = max(resume_offset - self.agent_spec.warm_up_record_count, position.log_start_offset)
                await self._reprocess_input(processor, warm_up_offset, snapshot_offset, NO_DECODE_HISTORY)
            processor.migrate_state(stored_state.snapshot if stored_state else None)
        start_offset = max(snapshot_offset, position.log_start_offset)
        await self._reprocess_input(processor, start_offset, resume_offset, decode_history)

    async def _reprocess_input(
        self, processor: Processor, start_offset: int, end_offset: int, decode_history: DecodeHistory
    ) -> None:
        """Pass the input from `start_offset` up to `end_offset` to `processor`, and discard the duplicate output."""
        fetch_processor = FetchProcessor(self.settings, self.agent_spec, self.partition, processor, self.on_progress)
        async for fetch in self._iter_fetches(self.agent_spec.input_topic, start_offset, end_offset):
            async for _ in fetch_processor.process_fetch(fetch, decode_history):
                pass

    async def _start_new_epoch(
        self,
        recovery_result: RecoveryResult,
        processor: Processor,
        stored_state: StoredState | None,
        output_ranges: dict[Topic, _OffsetRange],
    ) -> None:
        """Set a new epoch in `recovery_result`, and the output that reconciles `processor` with published records."""
        published_values: dict[Topic, list[bytes]] = {}
        for topic, offset_range in output_ranges.items():
            published_values[topic] = []
            async for record_values in self._iter_output_values(topic, stored_state, offset_range):
                published_values[topic] += record_values
        recovery_result.output = processor.reconcile_outputs(
            stored_state.snapshot if stored_state else None, published_values
        )

        previous_metadata = recovery_result.offset_metadata
        if stored_state or previous_metadata or any(published_values.values()):
            recovery_result.state_source = "rebuilt"
            if previous_metadata and previous_metadata.state_epoch != recovery_result.state_epoch:
                reason = "the model, settings or partitions changed"
            else:
                reason = "its input, committed offset or changelog is missing"
            log.warning(
                "The exact state can't be recovered: rebuilt from what is left",
                extra=self._build_log_fields(cause=reason),
            )
        else:
            recovery_result.state_source = "new"
        recovery_result.state_epoch = msgspec.structs.replace(recovery_result.state_epoch, id=uuid4().hex)
        recovery_result.offset_metadata = None

    def _report_lost_input(self, recovery_result: RecoveryResult, start_offset: int, end_offset: int) -> None:
        """Log any offsets from `start_offset` up to `end_offset` as lost, with a dead letter in `recovery_result`."""
        if start_offset >= end_offset:
            return
        detail = f"Offsets {start_offset} to {end_offset - 1} were deleted before they were read."
        log.error(detail, extra=self._build_log_fields(first_offset=start_offset, last_offset=end_offset - 1))
        source = InputPartition(self._input_topic_name, self.partition)
        dead_letter = source.encode_unreadable_range(start_offset, end_offset, "input_lost", detail)
        recovery_result.output.add_records(Topic.DEAD_LETTERS, [dead_letter])
        recovery_result.lost_offset_count = end_offset - start_offset
        # An older snapshot cannot be advanced across the lost offsets, so a full snapshot must be written.
        recovery_result.offset_metadata = None

    async def _iter_output_values(
        self, topic: Topic, stored_state: StoredState | None, offset_range: _OffsetRange
    ) -> AsyncIterator[list[bytes]]:
        """Yield, as JSON and by fetch, the values of `topic` that `stored_state` does not account for."""
        start_offset, end_offset = offset_range
        stored_offset = stored_state.snapshot_header.output_offsets.get(topic, 0) if stored_state else 0
        if start_offset <= stored_offset <= end_offset:
            start_offset = stored_offset
        async for fetch in self._iter_fetches(topic, start_offset, end_offset):
            decoded_batch = await decode_batch(self.settings, topic, fetch.batch, self.on_progress)
            yield [value for value in decoded_batch.batch.values if value]

    async def _iter_fetches(self, topic: Topic, start_offset: int, end_offset: int) -> AsyncIterator[FetchedRange]:
        async for fetch in self._reader.iter_fetches(topic, start_offset, end_offset):
            yield fetch
            self.on_progress()

    @property
    def _input_topic_name(self) -> str:
        return self.settings.get_topic_name(self.agent_spec.input_topic)

    def _build_log_fields(self, **extra_fields: object) -> dict[str, object]:
        return {"job": self.agent_spec.name, "partition": self.partition, **extra_fields}


def _choose_resume_offset(position: _CommittedPosition, stored_state: StoredState | None, log_end_offset: int) -> int:
    """Return the offset of the first input record whose output has not been committed."""
    # The group's offsets may have expired or been reset, but the output of the input in a snapshot was committed.
    if stored_state and (position.committed_offset or 0) < stored_state.snapshot_header.offset <= log_end_offset:
        return stored_state.snapshot_header.offset
    return position.log_start_offset if position.committed_offset is None else position.committed_offset
