"""The batch loop that the partition task, recovery and replay share: decode a fetch, then process it in parts."""

from collections.abc import AsyncIterator, Callable, Container
from dataclasses import dataclass
from functools import partial
from typing import NamedTuple

from ...processors.core.dead_letters import InputPartition
from ...processors.core.processor import Processor, ProcessorOutput
from ..kafka.aiokafka_adapter import FetchedRange
from ..serde.avro_deserializer import DecodedBatch, decode_batch
from ..serde.schema_registry import SchemaRegistryError
from ..settings import Settings
from .agent_specs import AgentSpec


class ProcessedPart(NamedTuple):
    """The output of consecutive offsets of a fetch."""

    end_offset: int
    """The processor's state includes exactly the input before this offset."""
    output: ProcessorOutput


class DecodeHistory(NamedTuple):
    """The offsets whose decoding failed on first processing. Recovery must reproduce the same failures."""

    rejected_offsets: Container[int] = ()
    is_complete: bool = False
    """Whether every record that is not at one of `rejected_offsets` is known to have been decoded."""


NO_DECODE_HISTORY = DecodeHistory()


@dataclass(frozen=True)
class FetchProcessor:
    """Passes the fetches of one input partition to its `processor`."""

    settings: Settings
    agent_spec: AgentSpec
    partition: int
    processor: Processor
    on_progress: Callable[[], None] = lambda: None
    """Called during slow schema lookups and slow processor calls."""

    async def process_fetch(
        self, fetch: FetchedRange, decode_history: DecodeHistory = NO_DECODE_HISTORY
    ) -> AsyncIterator[ProcessedPart]:
        """Process `fetch` lazily, and yield the output of each part. The last part ends at `fetch.end`.

        The next part is processed only when it is requested, so the caller can commit or take a snapshot in between.
        """
        decoded_batch = await self._decode_fetch(fetch, decode_history)
        source = InputPartition(self.settings.get_topic_name(self.agent_spec.input_topic), self.partition)
        offsets = decoded_batch.batch.offsets
        process_next_part = partial(next, self.processor.process_in_parts(decoded_batch.batch), None)
        while output_part := await self.agent_spec.run_processor_call(process_next_part, self.on_progress):
            output = decoded_batch.restore_original_payload(output_part.output)
            end_offset = offsets[output_part.stop] if output_part.stop < len(offsets) else fetch.end
            yield ProcessedPart(end_offset, fetch.add_oversize_dead_letter(output, source))

    async def _decode_fetch(self, fetch: FetchedRange, decode_history: DecodeHistory) -> DecodedBatch:
        decoded_batch = await decode_batch(
            self.settings, self.agent_spec.input_topic, fetch.batch, self.on_progress, decode_history.rejected_offsets
        )
        if decode_history.is_complete:
            for offset, error in decoded_batch.decode_errors.items():
                if error.reason == "unknown_schema":
                    raise SchemaRegistryError(
                        f"{error.detail} Offset {offset} was decoded with that schema before. Restore it."
                    )
        return decoded_batch
