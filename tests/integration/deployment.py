"""A deployment under test: a set of topics with a unique prefix, and workers that run as subprocesses."""

import copy
import json
import os
import time
from typing import NamedTuple
from urllib.error import HTTPError
from urllib.request import urlopen
from uuid import uuid4

from confluent_kafka import OFFSET_BEGINNING, Consumer, KafkaError, KafkaException, Producer, TopicPartition
from prometheus_client.parser import text_string_to_metric_families

from tests.helpers.factories import CLI_COMMAND, run_cli
from wattsift.infra.processes import read_log_tail, spawn_process, stop_process
from wattsift.schemas.topics import Topic
from wattsift.streams.runtime.agent_specs import AGENT_SPECS
from wattsift.streams.settings import Settings
from wattsift.streams.topics import create_topics

KAFKA_TIMEOUT_S = 60

_POLL_INTERVAL_S = 0.1
_LOG_TAIL_LINE_COUNT = 30
_UNASSIGNED_PARTITION = -1
"""The partition number that makes librdkafka choose the partition from the record's key."""

_MULTI_PARTITION_TOPICS = {
    topic
    for agent_spec in AGENT_SPECS
    if agent_spec.is_scalable
    for topic in (agent_spec.input_topic, agent_spec.changelog_topic, *agent_spec.copartitioned_topics)
}


class RawRecord(NamedTuple):
    partition: int
    key: bytes | None
    value: bytes | None


def wait_until(condition, timeout_s=60, describe_failure=str):
    """Poll `condition` and return its first truthy result. After `timeout_s`, fail with `describe_failure()`."""
    deadline_s = time.monotonic() + timeout_s
    while not (result := condition()):
        assert time.monotonic() < deadline_s, f"The condition was not met within {timeout_s} s. {describe_failure()}"
        time.sleep(_POLL_INTERVAL_S)
    return result


def join_log_tails(workers):
    return "\n\n".join(worker.read_log_tail() for worker in workers)


class WorkerProcess:
    """A subprocess that writes JSON log lines to `log_path`, and serves the health and metrics endpoints."""

    def __init__(self, command, log_path, environment):
        self.log_path = log_path
        self.process = spawn_process(command, log_path, environment)

    def read_log_records(self):
        """Return the parsed JSON lines of the log, without a last line that is still being written."""
        lines = self.log_path.read_text().splitlines()
        return [json.loads(line) for line in lines if line.startswith("{") and line.endswith("}")]

    def fetch_endpoint(self, path):
        """Return the HTTP status code and the body of `path`, after waiting for the worker to log its port."""
        port = wait_until(self._find_http_port, describe_failure=self.read_log_tail)
        try:
            with urlopen(f"http://127.0.0.1:{port}{path}", timeout=10) as response:
                return response.status, response.read().decode()
        except HTTPError as error:
            return error.code, error.read().decode()

    def _find_http_port(self):
        return next((record["http_port"] for record in self.read_log_records() if "http_port" in record), None)

    def get_metric(self, name, **labels):
        """Return the sum of the samples of the metric `name` that have all of `labels`."""
        _, metrics_text = self.fetch_endpoint("/metrics")
        return sum(
            sample.value
            for family in text_string_to_metric_families(metrics_text)
            for sample in family.samples
            if sample.name == name and labels.items() <= sample.labels.items()
        )

    def count_partitions(self):
        """Return the number of the power agent's partitions that are assigned to this worker."""
        _, metrics_text = self.fetch_endpoint("/metrics")
        return metrics_text.count('wattsift_lag_records{agent="power"')

    def get_status_code(self, path):
        status_code, _ = self.fetch_endpoint(path)
        return status_code

    def is_ready(self):
        return self.get_status_code("/readyz") == 200

    def wait_until_ready(self):
        wait_until(self.is_ready, describe_failure=self.read_log_tail)
        return self

    def stop(self):
        """Stop the worker gracefully, and assert that it exits with code 0."""
        stop_process(self.process)
        assert self.process.returncode == 0, self.read_log_tail()

    def kill(self):
        self.process.kill()
        self.process.wait()

    def read_log_tail(self):
        return read_log_tail(self.log_path, _LOG_TAIL_LINE_COUNT)


class Deployment:
    """Creates the topics, starts workers, and produces and consumes records.

    It uses librdkafka, which shares no code with the worker's clients. `client_options` are librdkafka's options, and
    `settings` override wattsift's settings. The `ExitStack` `cleanup` kills the workers.
    """

    def __init__(self, directory, cleanup, partitions=2, client_options=None, **settings):
        self.directory = directory
        self.partition_count = partitions
        self.workers = []
        self._cleanup = cleanup
        self.setting_overrides = {
            "topic_prefix": f"t{uuid4().hex[:8]}.",
            "session_timeout_s": 6,
            "checkpoint_interval_s": 0.5,
            "forecast_delay_s": 2,
        } | settings
        self.settings = Settings(**self.setting_overrides)
        self.client_options = {
            "bootstrap.servers": self.settings.kafka_bootstrap,
            "log_level": 0,
            **(client_options or {}),
        }
        create_topics(self.settings, partitions)

    @property
    def input_topic(self):
        """The full name of the power agent's input topic."""
        return self.settings.get_topic_name(Topic.AGGREGATE_POWER)

    def copy_with_prefix(self, topic_prefix):
        """Return a deployment on the same servers that uses the topics with `topic_prefix`, without creating them."""
        deployment = copy.copy(self)
        deployment.setting_overrides = self.setting_overrides | {"topic_prefix": topic_prefix}
        deployment.settings = Settings(**deployment.setting_overrides)
        return deployment

    def build_environment(self, **settings):
        """Return this process's environment plus a variable for each of `setting_overrides` and `settings`."""
        variables = {
            f"WATTSIFT_{name.upper()}": json.dumps(value) if isinstance(value, dict) else str(value)
            for name, value in (self.setting_overrides | settings).items()
        }
        return os.environ | variables

    def run_command(self, *arguments, expect_success=True, **settings):
        """Run the CLI and return its output. It must succeed if `expect_success` is true, and fail otherwise."""
        return run_cli(*arguments, expect_success=expect_success, env=self.build_environment(**settings))

    def start_worker(self, command=(*CLI_COMMAND, "worker"), **settings):
        log_path = self.directory / f"worker-{len(self.workers)}.log"
        worker = WorkerProcess(command, log_path, self.build_environment(**settings))
        self._cleanup.callback(worker.kill)
        self.workers.append(worker)
        return worker

    def create_producer(self, **options):
        return Producer(self.client_options | {"enable.idempotence": True} | options)

    def send_records(self, records, partition=_UNASSIGNED_PARTITION, topic=Topic.AGGREGATE_POWER, **options):
        """Send the (key, value) pairs in `records`, and assert that the broker acknowledges all of them."""
        send_errors = []

        def record_error(error, _message):
            if error:
                send_errors.append(error)

        producer = self.create_producer(**options)
        topic_name = self.settings.get_topic_name(topic)
        for key, value in records:
            producer.produce(topic_name, value, key, partition, on_delivery=record_error)
        unsent_count = producer.flush(KAFKA_TIMEOUT_S)
        assert unsent_count == 0
        assert send_errors == []

    def create_consumer(self, **options):
        default_options = {
            "group.id": self.settings.group_id,
            "enable.auto.commit": False,
            "fetch.wait.max.ms": 20,
            "isolation.level": "read_committed",
        }
        return Consumer(self.client_options | default_options | options)

    def list_partitions(self, topic):
        return range(self.partition_count if topic in _MULTI_PARTITION_TOPICS else 1)

    def read_messages(self, topic):
        """Return all committed messages of `topic`, sorted by partition and offset."""
        topic_name = self.settings.get_topic_name(topic)
        partitions = self.list_partitions(topic)
        consumer = self.create_consumer(**{"enable.partition.eof": True, "auto.offset.reset": "earliest"})
        consumer.assign([TopicPartition(topic_name, partition, OFFSET_BEGINNING) for partition in partitions])
        messages = []
        unfinished_partitions = set(partitions)
        while unfinished_partitions:
            message = consumer.poll(KAFKA_TIMEOUT_S)
            if not message.error():
                messages.append(message)
            elif message.error().code() == KafkaError._PARTITION_EOF:
                unfinished_partitions.discard(message.partition())
        consumer.close()
        return sorted(messages, key=lambda message: (message.partition(), message.offset()))

    def read_raw_records(self, topic):
        """Return the messages of `topic` without their offsets and timestamps, so that topics can be compared."""
        return [RawRecord(message.partition(), message.key(), message.value()) for message in self.read_messages(topic)]

    def read_json_records(self, topic=Topic.APPLIANCE_EVENTS):
        return [json.loads(message.value()) for message in self.read_messages(topic)]

    def wait_until_consumed(self, timeout_s=90, topic=Topic.AGGREGATE_POWER):
        """Wait until the workers' group has committed the current end offset of every partition of `topic`."""
        topic_name = self.settings.get_topic_name(topic)
        partitions = [TopicPartition(topic_name, partition) for partition in self.list_partitions(topic)]
        consumer = self.create_consumer()
        end_offsets = [consumer.get_watermark_offsets(partition, timeout=30)[1] for partition in partitions]

        def is_consumed():
            try:
                positions = consumer.committed(partitions, KAFKA_TIMEOUT_S)
            except KafkaException:  # A broker that has just started has no group coordinator yet.
                return False
            # The offset of a partition without a commit is negative.
            committed_offsets = [max(position.offset, 0) for position in positions]
            return all(offset >= end for offset, end in zip(committed_offsets, end_offsets, strict=True))

        wait_until(is_consumed, timeout_s, describe_failure=lambda: join_log_tails(self.workers[-3:]))
        consumer.close()

    def wait_until_regions_idle(self):
        """Wait until `Topic.REGION_NEWS` is consumed and has stopped growing.

        Call it only while a single worker runs, because a reassigned partition publishes its totals again.
        """
        # The final totals take one checkpoint interval, and the punctuation that publishes them takes another.
        idle_duration_s = 2 * min(self.settings.checkpoint_interval_s, 1) + self.settings.forecast_delay_s
        previous_count = None
        while True:
            time.sleep(idle_duration_s)
            self.wait_until_consumed(topic=Topic.REGION_NEWS)
            message_count = len(self.read_messages(Topic.REGION_NEWS))
            if message_count == previous_count:
                return
            previous_count = message_count
