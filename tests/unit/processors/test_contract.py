"""The contract of `Processor`, checked for the processor of every agent."""

import json
from collections.abc import Callable
from functools import cache, partial
from itertools import pairwise
from typing import NamedTuple
from unittest.mock import patch

import pytest
from hypothesis import given, settings, strategies

from tests.helpers.adversarial import (
    SHORT_EXPIRY_SETTINGS,
    make_adversarial_frame_batch,
    make_adversarial_json_batch,
    make_adversarial_meter_batch,
    make_adversarial_region_batch,
    make_region_inputs,
)
from tests.helpers.factories import create_meter_processor, make_batch, merge_outputs, snapshot_state
from tests.helpers.sales_driver import SalesProcessorDriver
from tests.helpers.waveform_records import create_waveform_processor
from wattsift.processors.core.dead_letters import InputPartition
from wattsift.processors.core.processor import BatchPart, ProcessorOutput, Snapshot, SnapshotTarget
from wattsift.processors.sales.router import REGION_INPUT_TOPICS, RegionInputRouter
from wattsift.schemas.errors import WattsiftError
from wattsift.schemas.topics import Topic
from wattsift.streams.runtime.agent_specs import AGENT_SPECS


class ProcessorUnderTest(NamedTuple):
    create_processor: Callable
    make_batch: Callable
    """Returns an adversarial batch for a seed."""
    count_inputs: Callable = lambda _value: 1
    """Returns the number of inputs in the value of one record."""


def count_power_readings(value):
    """Return the number of readings in the meter record `value`, or 1 for a tombstone or a malformed value."""
    if value in (None, b"{"):
        return 1
    power_w = json.loads(value)["power_w"]
    return len(power_w) if isinstance(power_w, list) else 1


def build_router_under_test(topic, field_name):
    return ProcessorUnderTest(
        create_processor=partial(RegionInputRouter, topic, InputPartition(topic, 0)),
        make_batch=lambda seed: make_adversarial_json_batch(seed, make_region_inputs(seed)[field_name]),
    )


PROCESSORS_BY_AGENT = {
    "power": ProcessorUnderTest(
        create_processor=partial(create_meter_processor, **SHORT_EXPIRY_SETTINGS),
        make_batch=cache(make_adversarial_meter_batch),
        count_inputs=count_power_readings,
    ),
    "waveform": ProcessorUnderTest(
        create_processor=create_waveform_processor,
        make_batch=cache(make_adversarial_frame_batch),
    ),
    "sales": ProcessorUnderTest(
        create_processor=SalesProcessorDriver(forecast_delay_s=0).create_processor,
        make_batch=make_adversarial_region_batch,
    ),
    **{topic: build_router_under_test(topic, field_name) for topic, (_, field_name) in REGION_INPUT_TOPICS.items()},
}
STATEFUL_AGENT_SPECS = [spec for spec in AGENT_SPECS if spec.changelog_topic]

parametrize_agents = pytest.mark.parametrize("agent_spec", AGENT_SPECS, ids=lambda spec: spec.name)
parametrize_stateful_agents = pytest.mark.parametrize("agent_spec", STATEFUL_AGENT_SPECS, ids=lambda spec: spec.name)

SEEDS = strategies.integers(0, 2**32)
SPLIT_FRACTIONS = strategies.lists(strategies.floats(0, 1), max_size=25)


def split_batch(batch, split_fractions):
    """Split `batch` into non-empty batches, at `split_fractions` of the record count."""
    record_count = len(batch.keys)
    split_indices = {round(fraction * record_count) for fraction in split_fractions}
    boundaries = sorted({0, record_count, *split_indices})
    return [batch.slice_records(start_index, stop_index) for start_index, stop_index in pairwise(boundaries)]


def process_in_small_parts(processor, batch):
    """Return `processor.process_in_parts(batch)` as a list, with `_MAX_ENERGY_RECORDS_PER_PART` patched to 1."""
    with patch("wattsift.processors.meter.processor._MAX_ENERGY_RECORDS_PER_PART", 1):
        return list(processor.process_in_parts(batch))


def assert_same_state(agent_spec, processor, reference_processor):
    assert processor.counts == reference_processor.counts
    if agent_spec.changelog_topic:
        assert snapshot_state(processor) == snapshot_state(reference_processor)


@parametrize_agents
def test_the_adversarial_batches_cover_every_output_topic(agent_spec):
    test_subject = PROCESSORS_BY_AGENT[agent_spec.name]
    outputs = [test_subject.create_processor().process(test_subject.make_batch(seed)) for seed in range(4)]
    assert merge_outputs(outputs).keys() >= {*agent_spec.output_topics, Topic.DEAD_LETTERS}


def test_an_adversarial_meter_batch_is_processed_in_several_parts():
    test_subject = PROCESSORS_BY_AGENT["power"]
    assert len(process_in_small_parts(test_subject.create_processor(), test_subject.make_batch(0))) > 1


@parametrize_agents
@given(seed=SEEDS, split_fractions=SPLIT_FRACTIONS)
def test_batch_boundaries_change_neither_output_nor_state(agent_spec, seed, split_fractions):
    test_subject = PROCESSORS_BY_AGENT[agent_spec.name]
    batch = test_subject.make_batch(seed)
    reference_processor = test_subject.create_processor()
    expected_output = reference_processor.process(batch)

    processor = test_subject.create_processor()
    outputs = [processor.process(sub_batch) for sub_batch in split_batch(batch, split_fractions)]

    assert merge_outputs(outputs) == expected_output.records
    assert_same_state(agent_spec, processor, reference_processor)


@parametrize_agents
@settings(max_examples=10)
@given(seed=SEEDS, split_fractions=SPLIT_FRACTIONS)
def test_processing_in_parts_changes_neither_output_nor_state(agent_spec, seed, split_fractions):
    test_subject = PROCESSORS_BY_AGENT[agent_spec.name]
    processor = test_subject.create_processor()
    reference_processor = test_subject.create_processor()
    for batch in split_batch(test_subject.make_batch(seed), split_fractions):
        expected_output = reference_processor.process(batch)

        batch_parts = process_in_small_parts(processor, batch)

        stop_indices = [part.stop for part in batch_parts]
        assert all(start_index < stop_index for start_index, stop_index in pairwise([0, *stop_indices]))
        assert stop_indices[-1] == len(batch.keys)
        assert merge_outputs(part.output for part in batch_parts) == expected_output.records
        assert any(part.output.has_erased_state for part in batch_parts) == expected_output.has_erased_state
    assert_same_state(agent_spec, processor, reference_processor)


@parametrize_stateful_agents
@given(seed=SEEDS, split_fractions=SPLIT_FRACTIONS)
def test_restoring_incremental_snapshots_changes_neither_output_nor_state(agent_spec, seed, split_fractions):
    test_subject = PROCESSORS_BY_AGENT[agent_spec.name]
    batch = test_subject.make_batch(seed)
    reference_processor = test_subject.create_processor()
    expected_output = reference_processor.process(batch)

    processor = test_subject.create_processor()
    stored_rows = {}
    outputs = []
    for index, sub_batch in enumerate(split_batch(batch, split_fractions)):
        outputs.append(processor.process(sub_batch))
        header, changed_rows, removed_keys = processor.snapshot(SnapshotTarget.CHECKPOINT, full=False)
        stored_rows = {key: row for key, row in (stored_rows | changed_rows).items() if key not in removed_keys}
        if index % 3 == 0:
            processor = test_subject.create_processor()
            processor.restore(Snapshot(header, dict(sorted(stored_rows.items()))))

    assert merge_outputs(outputs) == expected_output.records
    assert_same_state(agent_spec, processor, reference_processor)


@parametrize_agents
def test_an_empty_batch_has_no_effect(agent_spec):
    test_subject = PROCESSORS_BY_AGENT[agent_spec.name]
    processor = test_subject.create_processor()
    reference_processor = test_subject.create_processor()
    empty_batch = make_batch([])
    for batch in split_batch(test_subject.make_batch(0), [0.5]):
        assert processor.process(empty_batch) == ProcessorOutput()
        assert list(processor.process_in_parts(empty_batch)) == [BatchPart(stop=0, output=ProcessorOutput())]
        assert processor.process(batch) == reference_processor.process(batch)
    assert_same_state(agent_spec, processor, reference_processor)


@parametrize_agents
@settings(max_examples=10)
@given(seed=SEEDS)
def test_every_input_is_counted_once(agent_spec, seed):
    test_subject = PROCESSORS_BY_AGENT[agent_spec.name]
    batch = test_subject.make_batch(seed)
    processor = test_subject.create_processor()
    processor.process(batch)
    assert processor.counts.keys() <= {"used", "duplicate", "late", "rejected"}
    assert processor.counts.total() == sum(map(test_subject.count_inputs, batch.values))


@parametrize_stateful_agents
def test_state_from_a_newer_release_is_rejected(agent_spec):
    test_subject = PROCESSORS_BY_AGENT[agent_spec.name]
    header, meter_rows = snapshot_state(test_subject.create_processor())
    newer_header = header.replace(b'"format":1', b'"format":2')
    with pytest.raises(WattsiftError, match="format 2"):
        test_subject.create_processor().restore(Snapshot(newer_header, meter_rows))
