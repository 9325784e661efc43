"""Compare the committed output, as librdkafka reads it, with the output of a fault-free run over the same input."""

import json
from collections import Counter
from dataclasses import dataclass, field
from typing import NamedTuple

from wattsift.processors.core.processor import RecordBatch
from wattsift.schemas.readings import WEATHER_METER_ID
from wattsift.schemas.topics import Topic
from wattsift.streams.kafka.clients import create_redis_client
from wattsift.streams.replay.plan import Request
from wattsift.streams.replay.run import replay
from wattsift.streams.runtime.agent_specs import AGENT_SPECS, POWER_AGENT, SALES_AGENT

_DOWNSTREAM_FILTERS = {
    Topic.METER_SAMPLES: {Topic.AGGREGATE_POWER: lambda key, _value: (key or b"").startswith(b"wave-")},
    Topic.BILLED_SALES: {Topic.REGION_NEWS: lambda _key, value: b'"billed":' in value},
    Topic.DAILY_WEATHER: {
        Topic.REGION_NEWS: lambda _key, value: b'"weather":' in value,
        Topic.AGGREGATE_POWER: lambda key, _value: key == WEATHER_METER_ID.encode(),
    },
}
"""Maps an agent's input topic to the input topics that the agent writes to.

Those topics have other producers too, so each has a predicate that selects this agent's records.
"""


class DeletedRange(NamedTuple):
    """Consecutive offsets of the power agent's input that were deleted before a worker read them."""

    partition: int
    first_offset: int
    offset_count: int

    def contains_offset(self, partition, offset):
        return partition == self.partition and self.first_offset <= offset < self.first_offset + self.offset_count


@dataclass
class VerificationResult:
    output_count: int = 0
    """The number of records that the fault-free run produced."""
    lost_count: int = 0
    duplicate_count: int = 0
    """The number of surplus records, including any that the fault-free run did not produce at all."""
    mismatched_partition_count: int = 0
    """The number of output partitions that differ from the fault-free run, if only in the order of their records."""
    output_counts_by_topic: Counter = field(default_factory=Counter)
    replayed_count: int = 0
    replay_mismatch_count: int = 0
    """The number of topics whose replayed records differ from their live records."""
    input_count: int = 0
    unaccounted_count: int = 0
    """The difference between the number of retained input records and the counts in the final checkpoints."""
    deleted_count: int = 0
    has_misreported_deletions: bool = False
    """Whether the `input_lost` dead letters differ from the offset ranges that were deleted."""

    @property
    def is_consistent(self):
        error_counts = (
            self.lost_count,
            self.duplicate_count,
            self.mismatched_partition_count,
            self.unaccounted_count,
            self.replay_mismatch_count,
        )
        return self.output_count > 0 and not any(error_counts) and not self.has_misreported_deletions


def verify_outputs(deployment, recorded_inputs, deleted_ranges):
    """Return the `VerificationResult` of a deployment whose workers have stopped.

    `recorded_inputs` maps each input topic to one `RecordBatch` per partition, including the `deleted_ranges`.
    """
    return _OutputVerifier(deployment, recorded_inputs, deleted_ranges).verify_outputs()


def _get_latest_totals(region_values):
    """Return the last metered total for each (source, region, month) in the encoded `RegionNews` `region_values`."""
    totals = [json.loads(value).get("metered") for value in region_values]
    return {(total["source"], total["region"], total["month"]): total for total in totals if total}


def _is_input_loss_report(dead_letter):
    return dead_letter["reason"] == "input_lost"


class _OutputVerifier:
    def __init__(self, deployment, recorded_inputs, deleted_ranges):
        self._deployment = deployment
        self._settings = deployment.settings
        self._recorded_inputs = recorded_inputs
        self._deleted_ranges = deleted_ranges
        self._redis_client = create_redis_client(deployment.settings)
        self._result = VerificationResult()

    def verify_outputs(self):
        for agent_spec in AGENT_SPECS:
            if any(batch.keys for batch in self._recorded_inputs[agent_spec.input_topic]):
                self._verify_agent(agent_spec)
        self._verify_loss_reports()
        if self._result.is_consistent:
            self._verify_replay()
        return self._result

    def _verify_agent(self, agent_spec):
        actual_outputs = self._read_agent_outputs(agent_spec)
        create_processor = agent_spec.load_processor_factory(self._settings)
        previous_output_count = self._result.output_count
        is_power_agent = agent_spec is POWER_AGENT
        for partition, recorded_batch in enumerate(self._recorded_inputs[agent_spec.input_topic]):
            batch = self._drop_deleted_records(recorded_batch, partition) if is_power_agent else recorded_batch
            self._result.input_count += len(recorded_batch.keys)
            self._result.deleted_count += len(recorded_batch.keys) - len(batch.keys)

            processor = create_processor(partition)
            expected_outputs = processor.process(batch).records if batch.keys else {}
            for topic, records_by_partition in actual_outputs.items():
                is_broadcast = topic in agent_spec.broadcast_topics
                output_partitions = records_by_partition if is_broadcast else [records_by_partition[partition]]
                expected_records = expected_outputs.get(topic, []) * len(output_partitions)
                actual_records = [record for records in output_partitions for record in records]
                self._compare_records(topic, expected_records, actual_records)
            # With a longer checkpoint interval, the workers stop before they publish their final totals.
            if is_power_agent and self._settings.checkpoint_interval_s <= 1:
                self._verify_final_totals(processor, partition)
            if agent_spec.changelog_topic:
                self._verify_input_count(agent_spec, partition, expected_count=len(batch.keys))

        has_output = self._result.output_count > previous_output_count
        assert has_output or agent_spec is SALES_AGENT, f"The load produced no output of the {agent_spec.name} agent."

    def _read_agent_outputs(self, agent_spec):
        """Map each topic that the agent writes to its (key, value) records by partition, without loss reports."""
        input_topic_name = self._settings.get_topic_name(agent_spec.input_topic)

        def is_agent_dead_letter(value):
            dead_letter = json.loads(value)
            return dead_letter["topic"] == input_topic_name and not _is_input_loss_report(dead_letter)

        outputs = {}
        for topic in (*agent_spec.output_topics, Topic.DEAD_LETTERS):
            outputs[topic] = [[] for _ in range(self._deployment.partition_count)]
            for partition, key, value in self._deployment.read_raw_records(topic):
                if topic != Topic.DEAD_LETTERS or is_agent_dead_letter(value):
                    outputs[topic][partition].append((key, value))
        for topic, is_agent_record in _DOWNSTREAM_FILTERS.get(agent_spec.input_topic, {}).items():
            outputs[topic] = [
                [record for record in zip(batch.keys, batch.values, strict=True) if is_agent_record(*record)]
                for batch in self._recorded_inputs[topic]
            ]
        return outputs

    def _drop_deleted_records(self, batch, partition):
        retained_indices = [
            index
            for index, offset in enumerate(batch.offsets)
            if not any(deleted_range.contains_offset(partition, offset) for deleted_range in self._deleted_ranges)
        ]
        return RecordBatch(*([column[index] for index in retained_indices] for column in batch))

    def _compare_records(self, topic, expected_records, actual_records):
        expected_counts = Counter(expected_records)
        actual_counts = Counter(actual_records)
        self._result.output_count += len(expected_records)
        self._result.output_counts_by_topic[topic] += len(expected_records)
        self._result.lost_count += (expected_counts - actual_counts).total()
        self._result.duplicate_count += (actual_counts - expected_counts).total()
        if actual_records != expected_records:
            self._result.mismatched_partition_count += 1

    def _verify_final_totals(self, processor, partition):
        """Compare only the last regional totals of `partition`, because the wall clock decides the earlier ones."""
        expected_records = processor.punctuate(0).records.get(Topic.REGION_NEWS, [])
        expected_totals = _get_latest_totals(value for _, value in expected_records)
        actual_messages = self._deployment.read_messages(Topic.REGION_NEWS)
        actual_totals = _get_latest_totals(message.value() for message in actual_messages)
        for total_key, expected_total in expected_totals.items():
            if actual_totals.get(total_key) != expected_total:
                self._result.lost_count += 1
        for source, _region, _month in actual_totals.keys() - expected_totals.keys():
            if source.startswith(f"{partition}@"):
                self._result.duplicate_count += 1

    def _verify_input_count(self, agent_spec, partition, expected_count):
        """Compare the counts in the checkpoint with `expected_count`. Each record has exactly one reading or frame."""
        header = self._redis_client.hget(f"{self._settings.group_id}:{agent_spec.name}:{partition}", "")
        checkpoint_count = sum(json.loads(header)["processor"]["counts"].values()) if header else 0
        self._result.unaccounted_count += abs(expected_count - checkpoint_count)

    def _verify_loss_reports(self):
        reported_ranges = [
            DeletedRange(dead_letter["partition"], dead_letter["offset"], dead_letter["count"])
            for dead_letter in self._deployment.read_json_records(Topic.DEAD_LETTERS)
            if _is_input_loss_report(dead_letter)
        ]
        self._result.has_misreported_deletions = sorted(reported_ranges) != sorted(self._deleted_ranges)

    def _verify_replay(self):
        """Replay the partitions that lost no input, and compare the result with their live output."""
        truncated_partitions = {deleted_range.partition for deleted_range in self._deleted_ranges}
        complete_partitions = tuple(sorted(set(range(self._deployment.partition_count)) - truncated_partitions))
        output_directory = self._deployment.directory / "replay"
        replay(self._settings, output_directory, Request(partitions=complete_partitions))
        for agent_spec in AGENT_SPECS:
            for topic in agent_spec.output_topics:
                live_records = self._deployment.read_raw_records(topic)
                live_values = [record.value for record in live_records if record.partition in complete_partitions]
                replayed_values = (output_directory / f"{topic}.jsonl").read_bytes().splitlines()
                self._result.replayed_count += len(replayed_values)
                if replayed_values != live_values:
                    self._result.replay_mismatch_count += 1
