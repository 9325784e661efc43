"""Operating workers: health and metrics, loss of state, upgrades, repartitioning, erasure and overload."""

import json
import shutil
import signal
import sys
from contextlib import ExitStack

import psutil
import pytest
from kafka.structs import OffsetAndMetadata, TopicPartition

from tests.helpers.factories import (
    detect_events,
    get_state_changes,
    make_kettle_readings,
    make_record,
    make_records,
    simulate_day_readings,
    to_elapsed_seconds,
)
from tests.integration.deployment import Deployment, wait_until
from wattsift.models.power.bundle import SHIPPED_BUNDLE_DIRECTORY
from wattsift.schemas.errors import WattsiftError
from wattsift.schemas.readings import MAX_RECORD_BYTES
from wattsift.schemas.topics import Topic
from wattsift.streams.kafka.clients import create_redis_client, open_kafka_admin
from wattsift.streams.topics import create_topics
from wattsift.streams.worker import EXIT_CODE_STALLED

KETTLE_RECORDS = make_records(make_kettle_readings())
MID_RUN_OFFSET = 220
"""An index into `KETTLE_RECORDS` at which the kettle is on."""


def consume_with_new_worker(deployment, records, partition=0, **settings):
    """Send `records`, start a worker with `settings`, and return the worker once it has committed all input."""
    deployment.send_records(records, partition)
    worker = deployment.start_worker(**settings).wait_until_ready()
    deployment.wait_until_consumed()
    return worker


def delete_checkpoints(deployment):
    redis_client = create_redis_client(deployment.settings)
    checkpoint_keys = redis_client.keys(f"{deployment.settings.group_id}:power:*")
    assert redis_client.delete(*checkpoint_keys) == deployment.partition_count


def delete_input(deployment, end_offset):
    """Delete the records before `end_offset` from partition 0 of the input topic, as retention would."""
    with open_kafka_admin(deployment.settings) as admin:
        admin.delete_records({TopicPartition(deployment.input_topic, 0): end_offset})


def read_kettle_states(deployment):
    events = [event for event in deployment.read_json_records() if event["meter_id"] == "m"]
    return [state for state, _ in get_state_changes(events)]


def test_metrics_are_exact_and_neither_metrics_nor_logs_contain_meter_data(deployment):
    readings = make_kettle_readings(meter_id="secret-home")
    valid_records = make_records(readings)
    duplicate_record = valid_records[-1]
    late_record = valid_records[0]
    malformed_record = (b"secret-home", b"2850 W?")
    # The long linger time puts all records in one batch, and therefore in one fetch.
    deployment.send_records([*valid_records, duplicate_record, late_record, malformed_record], 0, **{"linger.ms": 1000})
    worker = deployment.start_worker()
    deployment.wait_until_consumed()

    def get_power_metric(name, **labels):
        return worker.get_metric(name, agent="power", **labels)

    # A commit is visible in Kafka before the worker updates its metrics, and the latency is the last one it updates.
    wait_until(lambda: get_power_metric("wattsift_latency_seconds_count"), timeout_s=5)
    assert get_power_metric("wattsift_latency_seconds_count") == 1
    assert get_power_metric("wattsift_readings_total") == len(valid_records) + 3
    for outcome, expected_count in {"used": len(valid_records), "duplicate": 1, "late": 1, "rejected": 1}.items():
        assert get_power_metric("wattsift_readings_total", outcome=outcome) == expected_count, outcome
    assert len(deployment.read_json_records()) == len(detect_events(readings))
    for topic in (Topic.APPLIANCE_EVENTS, Topic.APPLIANCE_RUNS, Topic.APPLIANCE_ENERGY, Topic.DEAD_LETTERS):
        assert get_power_metric("wattsift_outputs_total", topic=topic) == len(deployment.read_messages(topic)), topic
    assert get_power_metric("wattsift_meters") == 1
    assert get_power_metric("wattsift_lag_records") == 0
    assert get_power_metric("wattsift_partition_failures_total") == 0
    assert get_power_metric("wattsift_lost_offsets_total") == 0
    # The age increases until the next periodic checkpoint resets it.
    wait_until(lambda: get_power_metric("wattsift_checkpoint_age_seconds", partition="0") < 1, timeout_s=10)

    assert worker.get_status_code("/healthz") == 200
    assert worker.get_status_code("/") == 404
    # The first regional total makes the sales agent open its partition, and the worker is not ready meanwhile.
    worker.wait_until_ready()
    _, metrics_text = worker.fetch_endpoint("/metrics")
    assert "secret" not in metrics_text

    worker.stop()
    log_text = worker.log_path.read_text()
    log_records = worker.read_log_records()
    assert "secret" not in log_text
    assert len(log_records) == len(log_text.splitlines())
    assert {record["level"] for record in log_records if record["logger"].startswith("wattsift")} == {"info"}


def test_recovery_from_the_changelog_is_exact_and_needs_only_recent_input(deployment):
    readings = simulate_day_readings(3)
    records = make_records(readings)
    consume_with_new_worker(deployment, records[:1500], backup_readings=1000).kill()
    consume_with_new_worker(deployment, records[1500:2000], backup_readings=1000).kill()
    delete_checkpoints(deployment)
    delete_input(deployment, end_offset=1500)

    worker = consume_with_new_worker(deployment, records[2000:])
    assert deployment.read_json_records() == detect_events(readings)
    assert worker.get_metric("wattsift_recoveries_total", source="backup") == deployment.partition_count


def test_losing_the_checkpoint_and_the_input_closes_open_runs_and_is_reported(deployment):
    consume_with_new_worker(deployment, KETTLE_RECORDS[:MID_RUN_OFFSET]).stop()
    deployment.send_records(KETTLE_RECORDS[MID_RUN_OFFSET:300], 0)
    delete_checkpoints(deployment)
    first_retained_offset = 290
    delete_input(deployment, first_retained_offset)

    later_readings = [(meter_id, time_s + 2400, power_w) for meter_id, time_s, power_w in make_kettle_readings()]
    worker = consume_with_new_worker(deployment, make_records(later_readings))
    assert read_kettle_states(deployment) == ["on", "unknown", "on", "off"]
    lost_count = first_retained_offset - MID_RUN_OFFSET
    (dead_letter,) = deployment.read_json_records(Topic.DEAD_LETTERS)
    assert dead_letter["reason"] == "input_lost"
    assert dead_letter["offset"] == MID_RUN_OFFSET
    assert dead_letter["count"] == lost_count
    assert worker.get_metric("wattsift_recoveries_total", source="rebuilt") == 1
    assert worker.get_metric("wattsift_lost_offsets_total") == lost_count
    assert "rebuilt from what is left" in worker.log_path.read_text()


@pytest.mark.parametrize("offset_loss", ["expired", "reset"])
def test_losing_the_group_offsets_duplicates_no_output(deployment, offset_loss):
    records = list(KETTLE_RECORDS)
    if offset_loss == "reset":
        records.append(make_record("m", 0, None, forget=True))
    consume_with_new_worker(deployment, records).stop()
    expected_events = deployment.read_json_records()
    expected_runs = deployment.read_json_records(Topic.APPLIANCE_RUNS)
    assert expected_events

    group_id = deployment.settings.group_id
    with open_kafka_admin(deployment.settings) as admin:
        if offset_loss == "expired":
            admin.delete_groups([group_id])
        else:
            admin.alter_group_offsets(
                group_id, {TopicPartition(deployment.input_topic, 0): OffsetAndMetadata(0, "", -1)}
            )

    worker = consume_with_new_worker(deployment, [])
    assert worker.get_metric("wattsift_recoveries_total", source="rebuilt") >= 1
    assert deployment.read_json_records() == expected_events
    assert deployment.read_json_records(Topic.APPLIANCE_RUNS) == expected_runs


def test_an_idle_partition_still_writes_its_changelog(deployment):
    def is_meter_in_changelog():
        return any(message.key() == b"m" for message in deployment.read_messages(Topic.POWER_STATE))

    worker = deployment.start_worker(backup_interval_s=4).wait_until_ready()
    deployment.send_records(KETTLE_RECORDS, 0)
    wait_until(is_meter_in_changelog, timeout_s=20, describe_failure=worker.read_log_tail)


def test_an_input_topic_with_unbounded_producer_timestamps_is_rejected(deployment):
    topic_name = f"{deployment.input_topic}.unbounded"
    topic_configs = {"message.timestamp.type": "CreateTime", "message.timestamp.after.max.ms": str(2**62)}
    with open_kafka_admin(deployment.settings) as admin:
        admin.create_topics({topic_name: {"num_partitions": 2, "configs": topic_configs}}, wait_for_metadata=True)
    with pytest.raises(WattsiftError, match="LogAppendTime"):
        create_topics(deployment.settings.model_copy(update={"topics": {Topic.AGGREGATE_POWER: topic_name}}))


def test_a_new_model_closes_the_old_models_runs_and_discards_its_state(deployment, tmp_path):
    model_directory = shutil.copytree(SHIPPED_BUNDLE_DIRECTORY, tmp_path / "model")
    manifest_path = model_directory / "manifest.json"
    manifest = json.loads(manifest_path.read_text())
    manifest_path.write_text(json.dumps(manifest | {"trained_on": ["elsewhere"]}))

    old_worker = consume_with_new_worker(deployment, KETTLE_RECORDS[:MID_RUN_OFFSET])
    new_worker = deployment.start_worker(model=model_directory).wait_until_ready()
    old_worker.kill()
    wait_until(
        lambda: new_worker.get_metric("wattsift_recoveries_total", source="rebuilt") >= deployment.partition_count
    )
    new_worker.kill()  # The next worker must not close the old model's run a second time.
    consume_with_new_worker(deployment, KETTLE_RECORDS[MID_RUN_OFFSET:], model=model_directory)

    kettle_events = [event for event in deployment.read_json_records() if event["appliance"] == "kettle"]
    assert [event["state"] for event in kettle_events] == ["on", "unknown", "on", "off"]
    model_ids = [event["model"] for event in kettle_events]
    assert model_ids[0] == model_ids[1] != model_ids[2] == model_ids[3]
    event_times_s = [to_elapsed_seconds(event["timestamp"]) for event in kettle_events]
    assert event_times_s == sorted(set(event_times_s))


def test_a_changed_partition_count_stops_the_worker_until_topics_are_repartitioned(deployment):
    worker = consume_with_new_worker(deployment, KETTLE_RECORDS[:MID_RUN_OFFSET])
    with open_kafka_admin(deployment.settings) as admin:
        admin.create_partitions({deployment.input_topic: 3})
    assert worker.process.wait(timeout=60) == 1
    assert "--repartition" in worker.read_log_tail()
    assert "--repartition" in deployment.run_command("doctor", expect_success=False)

    deployment.run_command("topics", "create", "--repartition")
    deployment.partition_count = 3
    consume_with_new_worker(deployment, [])
    assert read_kettle_states(deployment) == ["on", "unknown"]


def test_recovery_from_an_old_checkpoint_does_not_restore_an_erased_meter(deployment):
    redis_client = create_redis_client(deployment.settings)
    checkpoint_key = f"{deployment.settings.group_id}:power:0"
    expected_fields = {b"", b"other", b"\xffhother"}  # These are the header and the two rows of the meter "other".

    def read_checkpoint_fields():
        """Return the field names of the checkpoint, without those of the region "all"."""
        return {name for name in redis_client.hkeys(checkpoint_key) if not name.endswith(b" all")}

    records = KETTLE_RECORDS[:MID_RUN_OFFSET] + make_records(make_kettle_readings(meter_id="other"))
    consume_with_new_worker(deployment, records, backup_readings=1).stop()
    old_checkpoint = redis_client.dump(checkpoint_key)
    assert "queued" in deployment.run_command("forget", "nobody", "--wait-s", 1, expect_success=False)

    worker = deployment.start_worker()
    assert "erased" in deployment.run_command("forget", "m")
    assert read_checkpoint_fields() == expected_fields
    worker.kill()

    redis_client.restore(checkpoint_key, 0, old_checkpoint, replace=True)
    consume_with_new_worker(deployment, []).stop()
    assert read_checkpoint_fields() == expected_fields
    changelog_values = [record.value for record in deployment.read_raw_records(Topic.POWER_STATE) if record.key == b"m"]
    assert changelog_values[-1] is None
    assert read_kettle_states(deployment) == ["on", "unknown"]


def test_a_backlog_in_one_partition_does_not_starve_another_partition(deployment):
    readings_per_record = 50_000
    backlog_records = [
        make_record("backlog", readings_per_record * record_index - 5e6, [100] * readings_per_record, interval_s=1)
        for record_index in range(100)
    ]
    deployment.send_records(backlog_records + make_records(make_kettle_readings(meter_id="after backlog")), partition=0)
    consume_with_new_worker(deployment, KETTLE_RECORDS, partition=1)

    write_times_ms = {
        message.key(): message.timestamp()[1] for message in deployment.read_messages(Topic.APPLIANCE_EVENTS)
    }
    assert write_times_ms[b"m"] < write_times_ms[b"after backlog"]


def test_oversized_records_are_rejected_within_a_memory_limit(deployment):
    worker = consume_with_new_worker(deployment, KETTLE_RECORDS[:100])
    process = psutil.Process(worker.process.pid)
    data_limit_bytes = process.memory_info().data + 250 * 10**6
    process.rlimit(psutil.RLIMIT_DATA, (data_limit_bytes, data_limit_bytes))

    oversized_record = (b"m", b" " * (MAX_RECORD_BYTES + 1))
    deeply_nested_record = (b"m", b"[" * 500_000)
    deployment.send_records([oversized_record, deeply_nested_record] * 40, 0)
    # After compression, each of these records is within the broker's size limit.
    producer_options = {"message.max.bytes": 10**9, "queue.buffering.max.kbytes": 10**6}
    value_sizes_by_codec = {"lz4": 5_000_000, "gzip": 400_000_000, "zstd": 400_000_000}
    for codec, value_size in value_sizes_by_codec.items():
        deployment.send_records([(b"m", b" " * value_size)], 0, **producer_options, **{"compression.type": codec})
    deployment.send_records(KETTLE_RECORDS[100:], 0)
    deployment.wait_until_consumed()

    reasons = [dead_letter["reason"] for dead_letter in deployment.read_json_records(Topic.DEAD_LETTERS)]
    assert reasons == ["too_large", "too_deep"] * 40 + ["too_large"] * 3
    assert deployment.read_json_records() == detect_events(make_kettle_readings())
    assert worker.get_metric("wattsift_partition_failures_total") == 0


BLOCK_EVENT_LOOP_PATCH = """
import time
from wattsift.streams.runtime.partition_task import PartitionTask

PartitionTask._process_fetch = lambda *_: time.sleep(1000)
"""

FAIL_DEAD_LETTER_WRITES_PATCH = """
from wattsift.schemas.topics import Topic
from wattsift.streams.kafka.transactional_producer import TransactionalProducer

original_write_to_topic = TransactionalProducer.write_to_topic

async def write_to_topic(self, topic, records):
    if topic == Topic.DEAD_LETTERS:
        raise RuntimeError("This write error is injected.")
    return await original_write_to_topic(self, topic, records)

TransactionalProducer.write_to_topic = write_to_topic
"""


@pytest.mark.parametrize(
    "patch_source", [BLOCK_EVENT_LOOP_PATCH, FAIL_DEAD_LETTER_WRITES_PATCH], ids=["blocked_loop", "failing_write"]
)
def test_a_stalled_worker_fails_its_health_checks_and_exits(deployment, patch_source):
    script = f"from wattsift.cli.main import main\n{patch_source}\nmain()"
    worker = deployment.start_worker([sys.executable, "-c", script, "worker"], stall_timeout_s=5).wait_until_ready()
    deployment.send_records([(b"m", b"not JSON")], 0)

    wait_until(lambda: worker.get_status_code("/healthz") == worker.get_status_code("/readyz") == 503)
    assert worker.process.wait(timeout=30) == EXIT_CODE_STALLED
    assert "power partition 0" in "".join(worker.read_log_records()[-1]["stuck"])


def test_a_standby_worker_is_ready_and_resumes_a_partition_with_custom_topic_names(servers, tmp_path):
    kafka_bootstrap, redis_url = servers
    topic_names = {topic.value: f"{tmp_path.name}.{index}.{id(tmp_path)}" for index, topic in enumerate(Topic)}
    with ExitStack() as cleanup:
        deployment = Deployment(
            tmp_path, cleanup, partitions=1, kafka_bootstrap=kafka_bootstrap, redis_url=redis_url, topics=topic_names
        )
        assert deployment.input_topic == topic_names["aggregate-power"]
        deployment.send_records(KETTLE_RECORDS[:MID_RUN_OFFSET], 0)
        workers = [deployment.start_worker(), deployment.start_worker()]
        wait_until(lambda: sorted(worker.wait_until_ready().count_partitions() for worker in workers) == [0, 1])

        active_worker = max(workers, key=lambda worker: worker.count_partitions())
        active_worker.process.send_signal(signal.SIGINT)
        deployment.send_records(KETTLE_RECORDS[MID_RUN_OFFSET:], 0)
        deployment.wait_until_consumed()
        assert deployment.read_json_records() == detect_events(make_kettle_readings())


def test_doctor_reports_every_problem_without_showing_the_password(deployment):
    levels = [line.split()[0] for line in deployment.run_command("doctor").splitlines()]
    assert levels == ["ok"] * 6

    invalid_settings = {"topic_prefix": "none.", "redis_url": "redis://:hunter2@127.0.0.1:1", "model": "/nowhere"}
    report = deployment.run_command("doctor", expect_success=False, **invalid_settings)
    problem_subjects = {line.split()[1] for line in report.splitlines() if line.startswith("problem")}
    assert problem_subjects == {"model", "topics", "redis"}
    assert "wattsift topics create" in report
    assert "hunter2" not in report
