"""Waveform frames, from a producer through the waveform agent and on to the power agent."""

import json

from tests.helpers.factories import format_timestamp, read_json_lines
from tests.helpers.waveform_records import make_frame_records, write_plaid_csv
from tests.integration.deployment import wait_until
from wattsift.models.waveform.simulation import SimulatedRun, simulate_samples, simulate_switching_runs
from wattsift.readers.waveforms import WaveformOptions, read_waveform
from wattsift.schemas.topics import Topic

SAMPLE_RATE_HZ = 2000
DURATION_S = 420


def test_the_waveform_agent_matches_the_file_command_across_a_kill(deployment, tmp_path):
    kettle_run = SimulatedRun({1: 2700}, 120, 300)
    runs = [*simulate_switching_runs(100, 3), kettle_run]
    path = write_plaid_csv(tmp_path / "m.csv", simulate_samples(runs, DURATION_S, SAMPLE_RATE_HZ, (49.9, 50.1)))
    read_arguments = ["--rate", SAMPLE_RATE_HZ, "--start", format_timestamp(0)]
    deployment.run_command("classify", path, "--out", tmp_path / "file.jsonl", *read_arguments)
    expected_classifications = read_json_lines(tmp_path, "file.jsonl")
    assert len(expected_classifications) == 2 * len(runs)
    recording, _ = read_waveform(path, WaveformOptions(SAMPLE_RATE_HZ))
    samples = (recording.voltage, recording.current)
    frames = make_frame_records(samples, SAMPLE_RATE_HZ, samples_per_frame=333, is_final=True)

    worker = deployment.start_worker().wait_until_ready()
    # The waveform agent does not open a partition that has no records.
    assert worker.get_metric("wattsift_recoveries_total", agent="waveform") == 0
    deployment.send_records(frames[:300], topic=Topic.METER_SAMPLES, partitioner="murmur2")
    deployment.wait_until_consumed(topic=Topic.METER_SAMPLES)
    worker.kill()
    deployment.send_records(frames[300:], topic=Topic.METER_SAMPLES, partitioner="murmur2")
    deployment.run_command("publish-waveform", path, "--meter-id", "copy", *read_arguments)
    deployment.start_worker()
    deployment.wait_until_consumed(topic=Topic.METER_SAMPLES)
    deployment.wait_until_consumed()

    classifications = deployment.read_json_records(Topic.APPLIANCE_CLASSIFICATIONS)
    assert [record for record in classifications if record["meter_id"] == "m"] == expected_classifications
    assert len(classifications) == 2 * len(expected_classifications)
    assert deployment.read_json_records(Topic.DEAD_LETTERS) == []
    # The power agent detects events in the power readings that the waveform agent publishes.
    assert ("m", "on") in {(event["meter_id"], event["state"]) for event in deployment.read_json_records()}

    def read_checkpoint_timestamp():
        return json.loads(deployment.run_command("inspect", "m"))["waveform"]["read_until"]

    wait_until(lambda: read_checkpoint_timestamp() == format_timestamp(DURATION_S))
    deployment.run_command("forget", "m")
    assert "within 90 s" in deployment.run_command("inspect", "m", expect_success=False)
