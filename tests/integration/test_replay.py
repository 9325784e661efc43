"""Replay of the input topics into files and into topics with another prefix."""

import json
from collections import Counter

import msgspec
import pytest
from kafka.structs import TopicPartition

from tests.helpers.factories import (
    SENSITIVE_RULES_PATH,
    START_TIME,
    format_timestamp,
    make_records,
    read_json_lines,
    simulate_day_readings,
    to_elapsed_seconds,
)
from tests.helpers.waveform_records import KITCHEN_RUNS, make_frame_records
from tests.integration.deployment import wait_until
from wattsift.models.sales.simulation import simulate_sales
from wattsift.models.waveform.simulation import simulate_samples
from wattsift.schemas.errors import WattsiftError
from wattsift.schemas.topics import Topic
from wattsift.streams.kafka.clients import create_redis_client, open_kafka_admin
from wattsift.streams.replay import partition_replay
from wattsift.streams.replay.plan import Request
from wattsift.streams.replay.run import replay
from wattsift.streams.runtime.agent_specs import AGENT_SPECS
from wattsift.streams.topics import get_end_offsets

OUTPUT_TOPICS = [topic for agent_spec in AGENT_SPECS for topic in agent_spec.output_topics]
EVENTS_FILENAME = "appliance-events.jsonl"


def send_day_readings(deployment):
    """Send one day of readings of four meters, two in each partition."""
    for meter_index in range(4):
        readings = simulate_day_readings(meter_index, cadence_s=6, meter_id=f"m{meter_index}")
        deployment.send_records(make_records(readings), partition=meter_index % 2)


def read_live_state(deployment):
    """Return the group's committed offsets, the checkpoints in Redis, and the end offsets of all topics."""
    settings = deployment.settings
    with open_kafka_admin(settings) as admin:
        committed_offsets = admin.list_group_offsets(settings.group_id)
    redis_client = create_redis_client(settings)
    checkpoints = {key: redis_client.hgetall(key) for key in redis_client.keys(f"{settings.group_id}*")}
    end_offsets = {topic: get_end_offsets(settings, topic) for topic in Topic}
    return committed_offsets, checkpoints, end_offsets


def count_distinct_records(records):
    return Counter(map(json.dumps, records))


def test_a_replay_matches_the_live_output_after_a_kill_and_leaves_the_live_state_unchanged(deployment, tmp_path):
    deployment.setting_overrides["rules"] = SENSITIVE_RULES_PATH
    worker = deployment.start_worker()
    deployment.send_records(make_frame_records(simulate_samples(KITCHEN_RUNS, 8)), topic=Topic.METER_SAMPLES)
    sales_records = [(None, msgspec.json.encode(sales)) for sales in simulate_sales("north", 2020 * 12, 40)]
    deployment.send_records([*sales_records, (None, b"not JSON")], topic=Topic.BILLED_SALES)
    send_day_readings(deployment)
    wait_until(lambda: worker.get_metric("wattsift_readings_total", agent="power", outcome="used") > 1000)
    worker.kill()
    deployment.send_records([(b"m0", b"not JSON")], partition=0)
    worker = deployment.start_worker()
    for agent_spec in AGENT_SPECS:
        deployment.wait_until_consumed(topic=agent_spec.input_topic)
    wait_until(lambda: deployment.read_json_records(Topic.SALES_FORECASTS))
    deployment.wait_until_regions_idle()
    worker.stop()

    state_before_replay = read_live_state(deployment)
    output_directory = tmp_path / "all"
    result_prefix = f"copy.{deployment.settings.topic_prefix}"
    deployment.run_command("replay", "--out", output_directory, "--processes", 2, "--into-prefix", result_prefix)
    assert read_live_state(deployment) == state_before_replay

    result_deployment = deployment.copy_with_prefix(result_prefix)
    for topic in OUTPUT_TOPICS:
        live_records = deployment.read_raw_records(topic)
        assert live_records
        replayed_values = (output_directory / f"{topic}.jsonl").read_bytes().splitlines()
        assert replayed_values == [record.value for record in live_records]
        assert result_deployment.read_raw_records(topic) == live_records
    replayed_dead_letters = count_distinct_records(read_json_lines(output_directory, "dead-letters.jsonl"))
    assert replayed_dead_letters == count_distinct_records(deployment.read_json_records(Topic.DEAD_LETTERS))
    assert len(replayed_dead_letters) == 2

    for used_prefix in (result_prefix, deployment.settings.topic_prefix):
        with pytest.raises(WattsiftError, match="Choose another"):
            replay(deployment.settings, tmp_path / "again", Request(into_prefix=used_prefix))


def test_an_interrupted_replay_resumes_from_its_checkpoint(deployment, tmp_path, monkeypatch):
    send_day_readings(deployment)
    replay(deployment.settings, tmp_path / "uninterrupted")
    monkeypatch.setattr(partition_replay, "_CHECKPOINT_INTERVAL_S", 0)

    def interrupt_near_end(processed_count, total_count):
        if processed_count > 0.9 * total_count:
            raise KeyboardInterrupt

    with pytest.raises(KeyboardInterrupt):
        replay(deployment.settings, tmp_path / "resumed", on_progress=interrupt_near_end)
    with pytest.raises(WattsiftError, match="range, model or settings"):
        replay(deployment.settings.model_copy(update={"grace_s": 0}), tmp_path / "resumed")

    processed_fractions = []

    def record_fraction(processed_count, total_count):
        processed_fractions.append(processed_count / total_count)

    replay(deployment.settings, tmp_path / "resumed", on_progress=record_fraction)
    assert processed_fractions[1] > 0.5  # The second partition does not start again from its first offset.
    expected_events = read_json_lines(tmp_path / "uninterrupted", EVENTS_FILENAME)
    assert expected_events
    assert read_json_lines(tmp_path / "resumed", EVENTS_FILENAME) == expected_events


def test_a_replay_of_a_time_range_gives_the_full_replays_events_in_that_range(deployment, tmp_path):
    send_day_readings(deployment)
    replay(deployment.settings, tmp_path / "full")
    start_s = 8 * 3600
    end_s = 20 * 3600
    range_arguments = ["--from", format_timestamp(start_s), "--to", format_timestamp(end_s)]
    deployment.run_command("replay", *range_arguments, "--out", tmp_path / "range")

    all_events = read_json_lines(tmp_path / "full", EVENTS_FILENAME)
    expected_events = [event for event in all_events if start_s <= to_elapsed_seconds(event["timestamp"]) < end_s]
    assert 0 < len(expected_events) < len(all_events)
    assert read_json_lines(tmp_path / "range", EVENTS_FILENAME) == expected_events


def test_a_replay_reports_that_retention_deleted_input(deployment, tmp_path):
    send_day_readings(deployment)
    with open_kafka_admin(deployment.settings) as admin:
        admin.delete_records({TopicPartition(deployment.input_topic, 0): 1000})
    (diagnostic,) = replay(deployment.settings, tmp_path / "replay", Request(START_TIME)).diagnostics
    assert diagnostic.startswith("Retention may have")
    assert f"1 partition(s) of {deployment.input_topic}" in diagnostic
