import asyncio
import json

import pytest

from wattsift.processors.core.processor import BatchPart, Processor, ProcessorOutput, RecordBatch
from wattsift.schemas.topics import Topic
from wattsift.streams.kafka.aiokafka_adapter import FetchedRange
from wattsift.streams.runtime.agent_specs import POWER_AGENT, SALES_AGENT
from wattsift.streams.runtime.fetch_processing import FetchProcessor
from wattsift.streams.settings import Settings


class PairProcessor(Processor):
    """Processes a batch in parts of two records."""

    processed_count = 0

    def process_in_parts(self, batch):
        record_count = len(batch.offsets)
        for stop_index in [*range(2, record_count, 2), record_count]:
            self.processed_count = stop_index
            yield BatchPart(stop_index, ProcessorOutput())


def make_batch(offsets):
    return RecordBatch([b"m"] * len(offsets), [b"{}"] * len(offsets), offsets, [0] * len(offsets))


def collect_parts(agent_spec, fetch):
    """Return each part of `fetch`, paired with the processor's `processed_count` when the part was yielded."""
    processor = PairProcessor()
    fetch_processor = FetchProcessor(Settings(), agent_spec, 3, processor)

    async def process_fetch():
        return [(part, processor.processed_count) async for part in fetch_processor.process_fetch(fetch)]

    return asyncio.run(process_fetch())


@pytest.mark.parametrize("agent_spec", [POWER_AGENT, SALES_AGENT], ids=["in the event loop", "in a thread"])
def test_parts_are_processed_lazily_and_end_at_the_next_records_offset(agent_spec):
    fetch = FetchedRange(start=10, end=30, batch=make_batch([10, 11, 15, 16, 20]))
    parts = collect_parts(agent_spec, fetch)
    assert [(part.end_offset, processed_count) for part, processed_count in parts] == [(15, 2), (20, 4), (30, 5)]


def test_an_oversized_fetch_advances_the_offset_and_produces_one_dead_letter():
    fetch = FetchedRange(start=10, end=14, batch=make_batch([]), is_oversized=True)
    [(part, _)] = collect_parts(POWER_AGENT, fetch)
    [(_, value)] = part.output.records[Topic.DEAD_LETTERS]
    expected_fields = {"reason": "too_large", "partition": 3, "offset": 10, "count": 4}
    assert part.end_offset == 14
    assert expected_fields.items() <= json.loads(value).items()
