"""Exactly-once delivery under injected faults, and the verifier's ability to detect violations of it."""

import time

import pytest

from tests.faults.harness import open_fault_harness, run_fault_servers
from wattsift.streams.runtime.agent_specs import AGENT_SPECS

SHORT_RUN = [
    "kill",
    "pause",
    "join",
    "broker_restart",
    "redis_wipe",
    "redis_rollback",
    "poison",
    "aborted_input",
    "retention",
    "crash_when_alert_written",
    "crash_when_offset_sent",
    "crash_when_checkpoint_half_sent",
    "crash_when_forecast_written",
]
"""The faults that the test suite injects. `./dev soak` injects every kind."""


@pytest.fixture(scope="module")
def fault_servers(tmp_path_factory):
    with run_fault_servers(tmp_path_factory.mktemp("servers")) as servers:
        yield servers


def test_no_output_is_lost_or_duplicated_under_faults(fault_servers, tmp_path):
    with open_fault_harness(fault_servers, tmp_path, seed=0) as harness:
        harness.fault_injectors = {name: harness.fault_injectors[name] for name in SHORT_RUN}
        injected_names = set(harness.inject_random_faults(len(SHORT_RUN)))
        assert injected_names == set(SHORT_RUN)
        result = harness.stop_and_verify()

    assert result.is_consistent, result
    assert result.deleted_count > 0
    assert result.replayed_count > 0
    for agent_spec in AGENT_SPECS:
        for topic in agent_spec.output_topics:
            assert result.output_counts_by_topic[topic] > 1, result


def test_the_verifier_detects_duplicates_when_fencing_is_disabled(fault_servers, tmp_path):
    with open_fault_harness(fault_servers, tmp_path, seed=0, violations=["no_fencing"]) as harness:
        harness.pause_worker_at("processed")
        assert harness.stop_and_verify().duplicate_count > 0


def test_the_verifier_detects_duplicates_when_recovery_publishes_replayed_output(fault_servers, tmp_path):
    # With long intervals between snapshots, recovery has to process committed input again.
    settings = {"checkpoint_interval_s": 60, "backup_interval_s": 60}
    violations = ["no_replay_suppression"]
    with open_fault_harness(fault_servers, tmp_path, seed=0, violations=violations, **settings) as harness:
        time.sleep(2)
        harness.inject_fault("crash_when_committed")
        assert harness.stop_and_verify().duplicate_count > 0
