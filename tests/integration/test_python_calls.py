"""The Kafka and Redis calls of docs/python.md, as a notebook makes them: in a running event loop, with `str` paths."""

import asyncio
import json
from datetime import datetime, timedelta
from functools import wraps
from itertools import islice

import msgspec
import pytest

from tests.helpers.factories import (
    detect_events,
    make_kettle_readings,
    make_records,
    read_json_lines,
    write_readings_csv,
)
from tests.integration.manual_inputs import write_billed_sales, write_daily_temperatures, write_waveform_csv
from wattsift.readers.readings import read_readings
from wattsift.readers.rows import ReadOptions
from wattsift.readers.sales import TableOptions, read_gdp, read_sales, read_weather
from wattsift.readers.waveforms import WaveformOptions, read_waveform
from wattsift.schemas.errors import WattsiftError
from wattsift.schemas.topics import Topic
from wattsift.streams.doctor import diagnose
from wattsift.streams.meters import forget_meter, inspect_meter
from wattsift.streams.publish import encode_readings, publish_readings, publish_records, publish_region_records
from wattsift.streams.replay.plan import Request
from wattsift.streams.replay.run import replay
from wattsift.streams.settings import Settings, load_settings
from wattsift.streams.tail import tail
from wattsift.streams.topics import create_topics

READER_SETTINGS = {"timezone": "Asia/Seoul", "interval_stamp": "end", "max_gap_s": 900}
"""Non-default values of the settings that affect how a file of readings is read."""


def run_in_event_loop(test_function):
    """Decorate a synchronous test so that it is called from a coroutine, while that coroutine's event loop runs."""

    @wraps(test_function)
    def run_test(*args, **kwargs):
        async def call_test():
            loop = asyncio.get_running_loop()
            test_function(*args, **kwargs)
            # The calls must leave the caller's loop installed and usable.
            assert asyncio.get_running_loop() is loop
            await asyncio.sleep(0)

        asyncio.run(call_test())

    return run_test


@run_in_event_loop
def test_load_settings_reads_a_file_and_applies_overrides(tmp_path):
    path = tmp_path / "settings.toml"
    path.write_text('topic_prefix = "file."\nmax_gap_s = 600\n')
    settings = load_settings(str(path), max_gap_s=900)
    assert settings.topic_prefix == "file."
    assert settings.max_gap_s == 900
    with pytest.raises(WattsiftError, match=r"missing\.toml"):
        load_settings(str(tmp_path / "missing.toml"))


@run_in_event_loop
def test_create_topics_creates_only_the_missing_topics(deployment):
    settings = deployment.copy_with_prefix(f"new.{deployment.settings.topic_prefix}").settings
    created_names = create_topics(settings, partitions=2, replication=1, repartition=False)
    assert sorted(created_names) == sorted(map(settings.get_topic_name, Topic))
    assert create_topics(settings) == []


@run_in_event_loop
def test_diagnose_finds_no_problem_in_a_new_deployment(deployment):
    findings = diagnose(deployment.settings)
    assert {finding.subject for finding in findings} == {"model", "kafka", "topics", "redis"}
    assert {finding.level for finding in findings} == {"ok"}


@run_in_event_loop
def test_a_published_meter_can_be_tailed_inspected_and_erased(deployment, tmp_path):
    settings = deployment.settings
    worker = deployment.start_worker()
    readings = make_kettle_readings()
    path = write_readings_csv(tmp_path / "readings.csv", readings + make_kettle_readings(meter_id="other"))
    publish_readings(settings, read_readings(str(path), ReadOptions(), settings).table, pack=50)
    deployment.wait_until_consumed()

    events = [json.loads(value) for value in tail(settings, Topic.APPLIANCE_EVENTS, meter_id="m")]
    assert events
    assert events == detect_events(readings)

    assert forget_meter(settings, "m", wait_s=60) is True
    worker.stop()
    assert inspect_meter(settings, "other")["appliances"]["kettle"]["state"] == "off"
    with pytest.raises(WattsiftError, match="'m'"):
        inspect_meter(settings, "m")


@run_in_event_loop
def test_forget_meter_returns_false_without_a_worker(deployment):
    assert forget_meter(deployment.settings, "m", wait_s=0.5) is False


@run_in_event_loop
def test_tail_follows_new_records_and_can_be_closed(deployment):
    records = make_records(make_kettle_readings())[:5]
    expected_values = [value for _, value in records]
    deployment.send_records(records[:3], partition=0)
    values = tail(deployment.settings, Topic.AGGREGATE_POWER, last=2, follow=True)
    assert list(islice(values, 2)) == expected_values[1:3]
    deployment.send_records(records[3:], partition=0)
    assert list(islice(values, 2)) == expected_values[3:]
    values.close()


@run_in_event_loop
def test_publish_records_writes_waveform_frames_in_order(deployment, tmp_path):
    path = tmp_path / "record.csv"
    write_waveform_csv(path)
    recording, _ = read_waveform(str(path), WaveformOptions(meter_id="m-20"))
    records = [(b"m-20", frame) for frame in recording.frames(exports=False)]
    assert records
    publish_records(deployment.settings, Topic.METER_SAMPLES, records)
    assert [(record.key, record.value) for record in deployment.read_raw_records(Topic.METER_SAMPLES)] == records


def write_yearly_gdp(path):
    path.write_text("period,gdp\n2019,100\n2020,101.5\n")


@pytest.mark.parametrize(
    ("write_table", "read_table", "topic"),
    [
        (write_billed_sales, read_sales, Topic.BILLED_SALES),
        (write_daily_temperatures, read_weather, Topic.DAILY_WEATHER),
        (write_yearly_gdp, read_gdp, Topic.ECONOMIC_INDICATORS),
    ],
    ids=["sales", "weather", "gdp"],
)
@run_in_event_loop
def test_publish_region_records_writes_to_the_topic_of_the_record_type(
    deployment, tmp_path, write_table, read_table, topic
):
    path = tmp_path / "table.csv"
    write_table(path)
    records = read_table(str(path), TableOptions()).records
    assert records
    assert publish_region_records(deployment.settings, records) == topic
    assert deployment.read_json_records(topic) == json.loads(msgspec.json.encode(records))


@pytest.mark.parametrize("process_count", [1, 2])
@run_in_event_loop
def test_replay_writes_the_events_of_the_input_topic(deployment, tmp_path, process_count):
    expected_events = []
    for partition in range(deployment.partition_count):
        readings = make_kettle_readings(meter_id=f"m{partition}")
        deployment.send_records(make_records(readings), partition)
        expected_events += detect_events(readings)
    result_deployment = deployment.copy_with_prefix(f"copy.{deployment.settings.topic_prefix}")

    request = Request(into_prefix=result_deployment.settings.topic_prefix)
    replay(deployment.settings, str(tmp_path / "replay"), request, process_count)
    assert expected_events
    assert read_json_lines(tmp_path / "replay", "appliance-events.jsonl") == expected_events
    assert result_deployment.read_json_records() == expected_events


def write_setting_dependent_readings(path):
    """Write power readings whose records depend on each of `READER_SETTINGS`.

    - `timezone`: the timestamps have no UTC offset.
    - `max_gap_s`: the 600 s spacing is above the default, where values are interval means, but below 900 s.
    - `interval_stamp`: the 1800 s spacing gives intervals, and the header states that the timestamps are their starts.
    """
    start_time = datetime.fromisoformat("2026-03-04 00:00:00")
    rows = [
        f"every-{spacing_s},{start_time + timedelta(seconds=spacing_s * index)},{200 + 10 * index}"
        for spacing_s in (600, 1800)
        for index in range(24)
    ]
    path.write_text("\n".join(["meter_id,start,power_w", *rows]))
    return path


@pytest.mark.parametrize("setting_name", READER_SETTINGS)
def test_every_reader_setting_changes_the_records_of_the_test_input(tmp_path, setting_name):
    path = write_setting_dependent_readings(tmp_path / "readings.csv")

    def encode_file(setting_overrides):
        return set(encode_readings(read_readings(str(path), ReadOptions(), Settings(**setting_overrides)).table))

    other_settings = {name: value for name, value in READER_SETTINGS.items() if name != setting_name}
    assert encode_file(other_settings) != encode_file(READER_SETTINGS)


@run_in_event_loop
def test_publish_readings_matches_the_publish_command_under_non_default_settings(deployment, tmp_path):
    path = write_setting_dependent_readings(tmp_path / "readings.csv")
    deployment.run_command("publish", path, **READER_SETTINGS)
    expected_records = deployment.read_raw_records(Topic.AGGREGATE_POWER)
    assert len(expected_records) == 48

    python_deployment = deployment.copy_with_prefix(f"python.{deployment.settings.topic_prefix}")
    settings = load_settings(**python_deployment.setting_overrides, **READER_SETTINGS)
    create_topics(settings, deployment.partition_count)
    publish_readings(settings, read_readings(str(path), ReadOptions(), settings).table)
    assert python_deployment.read_raw_records(Topic.AGGREGATE_POWER) == expected_records
