"""Power and interval readings, from a producer through the worker to the output topics."""

import json
from base64 import b64decode
from operator import itemgetter

import polars as pl
import pytest
from kafka import KafkaProducer

from tests.helpers.energy_records import make_interval_record, process_records
from tests.helpers.factories import (
    detect_events,
    make_kettle_readings,
    make_records,
    read_json_lines,
    run_cli,
    simulate_day_readings,
    simulate_labelled_home,
    write_readings_csv,
)
from tests.integration.deployment import wait_until
from wattsift.reports.disaggregation import disaggregate
from wattsift.reports.training import Recipe, train_power
from wattsift.schemas.topics import Topic

ROW_COUNTS_BY_HOME = {
    "ukdale/house_2": 20_000,
    "refit_8s/house_3": 10_000,
    "ideal/house_65": 6000,
    "redd/house_5": 20_000,
}


def sort_by_meter(records):
    return sorted(records, key=itemgetter("meter_id"))


def read_interleaved_homes(data_directory):
    """Return the first readings of each home in `ROW_COUNTS_BY_HOME`, interleaved evenly in one table."""
    tables = [
        pl.read_parquet(data_directory / f"households/{home}.parquet", n_rows=row_count).select(
            meter_id=pl.lit(home),
            timestamp=pl.col("timestamp").dt.strftime("%Y-%m-%dT%H:%M:%S%.fZ"),
            power_w=pl.col("aggregate").cast(pl.Float64),
            row_fraction=pl.int_range(pl.len()) / row_count,
        )
        for home, row_count in ROW_COUNTS_BY_HOME.items()
    ]
    return pl.concat(tables).sort("row_fraction", maintain_order=True).drop("row_fraction")


def kill_after_first_output(worker):
    wait_until(lambda: worker.get_metric("wattsift_outputs_total") > 0)
    worker.kill()


def test_the_worker_matches_the_file_command_on_real_homes_across_kills(deployment, data_directory, tmp_path):
    readings = read_interleaved_homes(data_directory)
    readings.write_csv(tmp_path / "homes.csv")
    run_cli("disaggregate", tmp_path / "homes.csv", "--out", tmp_path)

    producer = KafkaProducer(bootstrap_servers=deployment.settings.kafka_bootstrap)
    worker = deployment.start_worker()
    for chunk in readings.iter_slices(readings.height // 2):
        worker.wait_until_ready()
        kill_index = chunk.height * 2 // 3
        for row_index, reading in enumerate(chunk.iter_rows(named=True)):
            producer.send(deployment.input_topic, json.dumps(reading).encode(), reading["meter_id"].encode())
            if row_index == kill_index:
                kill_after_first_output(worker)
                worker = deployment.start_worker()
        producer.flush()
    producer.close()
    deployment.wait_until_consumed()

    expected_events = read_json_lines(tmp_path)
    expected_runs = read_json_lines(tmp_path, "runs.jsonl")
    assert {event["meter_id"] for event in expected_events} == set(ROW_COUNTS_BY_HOME)
    assert len({event["appliance"] for event in expected_events}) >= 5
    assert expected_runs
    assert sort_by_meter(deployment.read_json_records()) == sort_by_meter(expected_events)
    assert sort_by_meter(deployment.read_json_records(Topic.APPLIANCE_RUNS)) == sort_by_meter(expected_runs)
    assert deployment.read_json_records(Topic.DEAD_LETTERS) == []


def test_tail_and_inspect_show_the_results_of_published_readings(deployment, tmp_path):
    worker = deployment.start_worker()
    day_readings = simulate_day_readings(1, meter_id="küche 1")
    kettle_on_readings = make_kettle_readings(until_s=1320)
    readings_path = write_readings_csv(tmp_path / "in.csv", day_readings + kettle_on_readings)
    assert "Published 3,100 readings" in deployment.run_command("publish", readings_path, "--pack", 97)
    deployment.wait_until_consumed()
    worker.stop()

    tail_output = deployment.run_command(
        "tail", "appliance-events", "--from-beginning", "--no-follow", "--meter", "küche 1"
    )
    assert [json.loads(line) for line in tail_output.splitlines()] == detect_events(day_readings)
    meter_state = json.loads(deployment.run_command("inspect", "m"))
    assert meter_state["appliances"]["kettle"]["state"] == "on"
    assert meter_state["window"][-1] == {"timestamp": "2026-03-04T00:21:54Z", "power_w": 2850}
    error_output = deployment.run_command("inspect", "nobody", expect_success=False)
    assert "'nobody'" in error_output
    assert "within 90 s" in error_output


def test_invalid_records_become_dead_letters_and_processing_continues(deployment):
    valid_records = make_records(make_kettle_readings())
    malformed_record = (b"m", b"\xff{")
    tombstone = (b"m", None)
    late_record = valid_records[3]
    records = [*valid_records[:205], malformed_record, tombstone, late_record, *valid_records[205:]]
    deployment.send_records(records, partition=1)
    deployment.start_worker()
    deployment.wait_until_consumed()

    assert deployment.read_json_records() == detect_events(make_kettle_readings())
    dead_letters = deployment.read_json_records(Topic.DEAD_LETTERS)
    assert list(map(itemgetter("topic", "partition", "offset", "reason"), dead_letters)) == [
        (deployment.input_topic, 1, 205, "malformed"),
        (deployment.input_topic, 1, 206, "tombstone"),
        (deployment.input_topic, 1, 207, "late"),
    ]
    assert b64decode(dead_letters[0]["value"]) == b"\xff{"


@pytest.mark.parametrize("recipe", [Recipe(step_s=6, updates=150), Recipe(method="paper", step_s=6, updates=1000)])
def test_the_worker_matches_the_file_command_with_a_custom_model(deployment, tmp_path, recipe):
    train_power([simulate_labelled_home(0)], tmp_path, recipe)
    readings = simulate_day_readings(1, cadence_s=6)
    disaggregate(write_readings_csv(tmp_path / "in.csv", readings), tmp_path, model=tmp_path)
    deployment.start_worker(model=tmp_path)
    deployment.send_records(make_records(readings), partition=0, **{"batch.num.messages": 77})
    deployment.wait_until_consumed()

    events = deployment.read_json_records()
    assert events == read_json_lines(tmp_path)
    assert {event["state"] for event in events} == {"on", "off"}
    runs = deployment.read_json_records(Topic.APPLIANCE_RUNS)
    assert runs
    assert runs == read_json_lines(tmp_path, "runs.jsonl")


def test_topics_create_and_the_worker_validate_the_existing_topics(deployment):
    assert "in order" in deployment.run_command("topics", "create")
    assert "already has 2 partitions" in deployment.run_command(
        "topics", "create", "--partitions", 3, expect_success=False
    )
    assert "wattsift topics create" in deployment.run_command("worker", expect_success=False, topic_prefix="missing.")


def test_a_fetch_of_many_packed_intervals_is_committed_completely_in_two_transactions(deployment):
    records = [make_interval_record(0, [0.25] * 2000, f"m{meter_index}", interval_s=900) for meter_index in range(10)]
    # The long linger time puts all records in one batch, and therefore in one fetch.
    deployment.send_records(records, partition=0, **{"linger.ms": 1000})
    deployment.start_worker()
    deployment.wait_until_consumed()

    messages = deployment.read_messages(Topic.APPLIANCE_ENERGY)
    expected_records = process_records(records).records[Topic.APPLIANCE_ENERGY]
    assert [(message.key(), message.value()) for message in messages] == expected_records
    # A commit marker takes one offset, and is not returned as a message.
    offset_count = messages[-1].offset() - messages[0].offset() + 1
    commit_marker_count = offset_count - len(messages)
    assert commit_marker_count == 1
