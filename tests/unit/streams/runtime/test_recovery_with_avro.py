"""Recovery of a partition whose input and output topics contain Avro."""

import asyncio
from types import SimpleNamespace

import pytest

from tests.helpers.avro_records import (
    DEAD_LETTER_TOPIC,
    INPUT_TOPIC,
    SAMPLE_READING_AVRO,
    encode_avro_records,
    process_avro_values,
)
from tests.helpers.factories import create_meter_processor, make_batch, make_kettle_readings, make_records, parse_output
from tests.helpers.mock_registry import FIRST_SCHEMA_ID, make_reading_schema
from wattsift.processors.core.processor import SnapshotTarget
from wattsift.schemas.topics import Topic
from wattsift.streams.kafka.aiokafka_adapter import FetchedRange
from wattsift.streams.runtime.agent_specs import POWER_AGENT
from wattsift.streams.runtime.recovery import PartitionRecovery
from wattsift.streams.serde.schema_registry import SchemaRegistryError
from wattsift.streams.state.stored_state import OffsetMetadata, StateEpoch


def recover_partition(registry, records_by_topic, has_checkpoint):
    """Recover a partition from `records_by_topic`, starting from a checkpoint at offset 0 if `has_checkpoint` is set.

    Return the processor and the result of the recovery.
    """

    async def get_offset_range(topic):
        return 0, len(records_by_topic.get(topic, []))

    async def iter_fetches(topic, start, end):
        if start < end:
            yield FetchedRange(start, end, make_batch(records_by_topic[topic]).slice_records(start, end))

    processor = create_meter_processor()
    state_epoch = StateEpoch("one", processor.fingerprint, 1)
    checkpoint = SimpleNamespace(
        snapshot_header=SimpleNamespace(state_epoch=state_epoch, offset=0, output_offsets={}),
        snapshot=create_meter_processor().snapshot(SnapshotTarget.CHECKPOINT, True),
    )
    checkpoint_store = SimpleNamespace(load_checkpoint=lambda: checkpoint if has_checkpoint else None)
    recovery = PartitionRecovery(registry.settings, POWER_AGENT, 0, 1, checkpoint_store, lambda: None)
    recovery._reader = SimpleNamespace(get_offset_range=get_offset_range, iter_fetches=iter_fetches)
    committed_offset = len(records_by_topic[INPUT_TOPIC])
    result = asyncio.run(recovery._rebuild_state(processor, committed_offset, OffsetMetadata(state_epoch, 0, 0, 0)))
    return processor, result


def test_a_rebuild_closes_an_event_that_was_published_as_avro(registry):
    output = create_meter_processor().process(make_batch(make_records(make_kettle_readings(until_s=1350))))
    avro_events = encode_avro_records(registry, Topic.APPLIANCE_EVENTS, output.records[Topic.APPLIANCE_EVENTS])
    records_by_topic = {INPUT_TOPIC: [], Topic.APPLIANCE_EVENTS: avro_events}

    _, result = recover_partition(registry, records_by_topic, has_checkpoint=False)

    assert ("kettle", "unknown") in [(event["appliance"], event["state"]) for event in parse_output(result.output)]


def test_recovery_rejects_the_same_records_after_their_schema_is_registered(registry):
    # FIRST_SCHEMA_ID is assigned to the dead letter schema.
    header = b"\0" + (FIRST_SCHEMA_ID + 1).to_bytes(4)
    value = header + SAMPLE_READING_AVRO
    dead_letters = process_avro_values(registry, [value]).records[DEAD_LETTER_TOPIC]
    records_without_dead_letter = {INPUT_TOPIC: [(b"m", value)]}
    records_with_dead_letter = records_without_dead_letter | {
        DEAD_LETTER_TOPIC: encode_avro_records(registry, DEAD_LETTER_TOPIC, dead_letters)
    }

    _, result = recover_partition(registry, records_with_dead_letter, has_checkpoint=True)
    assert result.state_source == "checkpoint"
    with pytest.raises(SchemaRegistryError, match="Restore it"):
        recover_partition(registry, records_without_dead_letter, has_checkpoint=True)

    assert registry.make_wire_header(make_reading_schema()) == header
    processor, _ = recover_partition(registry, records_with_dead_letter, has_checkpoint=True)
    assert +processor.counts == {"rejected": 1}
    processor, _ = recover_partition(registry, records_without_dead_letter, has_checkpoint=True)
    assert +processor.counts == {"used": 1}
