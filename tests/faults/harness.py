"""Run workers under load on dedicated Kafka and Redis servers, and inject faults into all of them."""

import random
import signal
import time
from collections import Counter
from contextlib import ExitStack, contextmanager
from functools import partial
from pathlib import Path
from typing import NamedTuple

import confluent_kafka
import kafka
import psutil

from tests.faults.load import FAST_RECONNECT_OPTIONS, POWER_METER_COUNT, WAVEFORM_METER_COUNT, LoadGenerator
from tests.faults.verifier import DeletedRange, verify_outputs
from tests.faults.worker import INJECTION_POINTS
from tests.faults.worker_pool import WorkerPool, was_killed
from tests.helpers.factories import SENSITIVE_RULES_PATH, make_record
from tests.integration.deployment import KAFKA_TIMEOUT_S, Deployment, wait_until
from wattsift.infra.local import LocalStack, create_kafka_server, create_redis_server, run_servers
from wattsift.infra.ports import reserve_free_port
from wattsift.schemas.frames import FORGET_FRAME
from wattsift.schemas.topics import Topic
from wattsift.streams.kafka.clients import create_redis_client, open_kafka_admin
from wattsift.streams.runtime.agent_specs import AGENT_SPECS

_PARTITION_COUNT = 4
_MIN_WORKER_COUNT = 2
_MAX_WORKER_COUNT = 3
_DEFAULT_SETTINGS = {
    "session_timeout_s": 3,
    "checkpoint_interval_s": 1,
    "backup_interval_s": 4,
    "forecast_delay_s": 1.5,
    "rules": SENSITIVE_RULES_PATH,
    "tariff": {"price_per_kwh": 0.3},
}

_ASSIGNMENT_INJECTION_POINTS = ("fenced", "recovered")
"""The injection points that a worker reaches only when it is assigned a partition."""
_PAUSE_INJECTION_POINTS = (
    "processed",
    "classified",
    "power_written",
    "output_written",
    "offset_sent",
    "checkpoint_half_sent",
)


class FaultServers(NamedTuple):
    stack: LocalStack
    redis_dump_path: Path


@contextmanager
def run_fault_servers(directory):
    """Run a broker that allows short session timeouts, and a Redis server that saves its data only on request."""
    kafka_properties = {"group.min.session.timeout.ms": "1000"}
    kafka_server = create_kafka_server(directory / "kafka", reserve_free_port(), kafka_properties)
    redis_server = create_redis_server(directory / "redis", reserve_free_port(), ["--save", ""])
    with run_servers(kafka_server, redis_server):
        yield FaultServers(LocalStack(kafka_server, redis_server), directory / "redis" / "dump.rdb")


@contextmanager
def open_fault_harness(servers, directory, seed, violations=(), **settings):
    """Yield a `FaultHarness` for a new deployment on `servers`, with the load and the workers already running."""
    with ExitStack() as cleanup:
        deployment = Deployment(
            directory,
            cleanup,
            partitions=_PARTITION_COUNT,
            kafka_bootstrap=servers.stack.kafka_bootstrap,
            redis_url=servers.stack.redis_url,
            **(_DEFAULT_SETTINGS | settings),
        )
        load_generator = LoadGenerator(deployment, seed)
        cleanup.callback(load_generator.close)
        yield FaultHarness(servers, deployment, load_generator, seed, violations)


@contextmanager
def _suspend_server(server, use_sigkill):
    """Stop `server` for the duration of a `with` block, then start it and wait until it is ready."""
    if use_sigkill:
        server.process.kill()
    server.stop()
    yield
    server.start()
    server.wait_until_ready()


class FaultHarness:
    """Injects faults by name. `seed` determines their order, their delays and their parameters."""

    def __init__(self, servers, deployment, load_generator, seed, violations):
        self._servers = servers
        self._deployment = deployment
        self._load_generator = load_generator
        self._rng = random.Random(seed)
        self._redis_client = create_redis_client(deployment.settings)
        self._pool = WorkerPool(deployment, violations)
        self._deleted_ranges = []
        self.injected_counts = Counter()
        self.fault_injectors = {
            "kill": self._kill_worker,
            "pause": self._pause_worker,
            "join": self._add_worker,
            "leave": self._stop_oldest_worker,
            "broker_restart": self._restart_broker,
            "redis_restart": self._restart_redis,
            "redis_wipe": self._flush_redis,
            "redis_full": self._exhaust_redis_memory,
            "redis_rollback": self._roll_back_redis,
            "poison": self._send_poison_records,
            "aborted_input": self._send_aborted_transaction,
            "retention": self._delete_unread_input,
            **{f"crash_when_{point}": partial(self._crash_worker_at, point) for point in INJECTION_POINTS},
        }
        self._pool.start_workers(_MIN_WORKER_COUNT)
        self._pool.wait_until_stable()
        self._previous_redis_dump = self._save_redis_dump()

    def inject_random_faults(self, fault_count):
        """Inject faults until there are `fault_count` in total, and yield the name of each.

        Every kind is injected once before any kind repeats. About half of the faults occur during the recovery from
        the previous one.
        """
        while self.injected_counts.total() < fault_count:
            shuffled_names = self._rng.sample(sorted(self.fault_injectors), len(self.fault_injectors))
            remaining_count = fault_count - self.injected_counts.total()
            for name in shuffled_names[:remaining_count]:
                if self._rng.random() < 0.5:
                    self._pool.wait_until_stable()
                time.sleep(self._rng.uniform(0, 1))
                self.inject_fault(name)
                yield name

    def inject_fault(self, name):
        self.fault_injectors[name]()
        self.injected_counts[name] += 1
        self._pool.assert_all_running()

    def stop_and_verify(self):
        """Stop the load, let the workers consume all input, stop them, and return the `VerificationResult`."""
        self._load_generator.stop_sending()
        self._pool.wait_until_stable()
        for agent_spec in AGENT_SPECS:
            self._deployment.wait_until_consumed(topic=agent_spec.input_topic)
        self._pool.stop_workers(before_last_stop=self._deployment.wait_until_regions_idle)
        self._load_generator.wait_until_recorded()
        return verify_outputs(self._deployment, self._load_generator.recorded_inputs, self._deleted_ranges)

    # Worker faults

    def _crash_worker_at(self, injection_point):
        """Make a worker kill itself at `injection_point`, and start a replacement."""
        if injection_point == "forecast_written":
            self._crash_sales_worker_at(injection_point)
            return
        if injection_point in _ASSIGNMENT_INJECTION_POINTS:
            self._pool.start_workers()
            worker = self._pool.workers.pop()
        else:
            worker = self._pool.pop_random_worker(self._rng)
            self._pool.start_workers()
        self._pool.set_trigger(worker, injection_point, signal.SIGKILL)
        wait_until(lambda: was_killed(worker), describe_failure=worker.read_log_tail)

    def _crash_sales_worker_at(self, injection_point):
        """Set the trigger in every worker, because any of them may own the sales agent's only partition."""
        self._pool.wait_until_stable()
        for worker in self._pool.workers:
            self._pool.set_trigger(worker, injection_point, signal.SIGKILL)
        self._load_generator.send_billed_sales()
        killed_worker = wait_until(lambda: next(filter(was_killed, self._pool.workers), None))
        self._pool.workers.remove(killed_worker)
        for worker in self._pool.workers:
            self._pool.clear_trigger(worker, injection_point)
        self._pool.start_workers()

    def _kill_worker(self):
        self._pool.pop_random_worker(self._rng).kill()
        self._pool.start_workers()

    def _pause_worker(self):
        self.pause_worker_at(self._rng.choice(_PAUSE_INJECTION_POINTS))

    def pause_worker_at(self, injection_point):
        """Suspend a worker at `injection_point` until its partitions have been reassigned, and then resume it."""
        self._pool.wait_until_stable()
        worker = self._pool.pop_random_worker(self._rng)
        self._pool.set_trigger(worker, injection_point, signal.SIGSTOP)
        process = psutil.Process(worker.process.pid)
        wait_until(lambda: process.status() == psutil.STATUS_STOPPED, describe_failure=worker.read_log_tail)
        self._pool.wait_until_stable()
        time.sleep(self._rng.uniform(0.5, 1.5))
        worker.process.send_signal(signal.SIGCONT)
        self._pool.workers.append(worker)
        time.sleep(1)

    def _add_worker(self):
        self._pool.start_workers()
        if len(self._pool.workers) > _MAX_WORKER_COUNT:
            self._stop_oldest_worker()

    def _stop_oldest_worker(self):
        worker = self._pool.workers.pop(0)
        worker.fetch_endpoint("/healthz")  # A worker that serves HTTP has installed its signal handlers.
        worker.stop()
        if len(self._pool.workers) < _MIN_WORKER_COUNT:
            self._pool.start_workers()

    # Server faults

    def _restart_broker(self):
        # A worker exits by design if it finds no broker at start-up, so all workers must have joined the group.
        wait_until(lambda: all("Partitions assigned" in worker.log_path.read_text() for worker in self._pool.workers))
        with _suspend_server(self._servers.stack.kafka, use_sigkill=self._rng.random() < 0.5):
            pass

    def _maybe_force_recovery(self):
        """Remove a worker with probability 0.6, because a Redis fault matters most while a partition recovers."""
        if self._rng.random() < 0.6:
            remove_worker = self._rng.choice([self._kill_worker, self._stop_oldest_worker])
            remove_worker()

    def _save_redis_dump(self):
        self._redis_client.save()
        return self._servers.redis_dump_path.read_bytes()

    def _restart_redis(self):
        self._redis_client.save()
        with _suspend_server(self._servers.stack.redis, use_sigkill=True):
            self._maybe_force_recovery()
            time.sleep(2)

    def _flush_redis(self):
        self._redis_client.flushall()
        self._maybe_force_recovery()

    def _exhaust_redis_memory(self):
        self._redis_client.config_set("maxmemory-policy", self._rng.choice(["noeviction", "allkeys-lru"]))
        self._redis_client.config_set("maxmemory", 1)
        time.sleep(1.5)
        self._maybe_force_recovery()
        time.sleep(1)
        self._redis_client.config_set("maxmemory", 0)

    def _roll_back_redis(self):
        """Restart Redis with the data that it had at the previous rollback, or at the start of the run."""
        stale_dump = self._previous_redis_dump
        self._previous_redis_dump = self._save_redis_dump()
        with _suspend_server(self._servers.stack.redis, use_sigkill=True):
            self._servers.redis_dump_path.write_bytes(stale_dump)
        self._maybe_force_recovery()

    # Input faults

    def _choose_meter_id(self):
        return f"sim-{self._rng.randrange(POWER_METER_COUNT):06}"

    def _send_poison_records(self):
        """Send invalid records to the power, waveform and sales inputs, and requests to erase two meters."""
        meter_id = self._choose_meter_id()
        power_key, valid_value = make_record(meter_id, 0, 1.0)
        power_records = [
            (power_key, self._rng.randbytes(200)),
            (power_key, None),
            (power_key, b"[" * 100_000),
            (power_key, b" " * 600_000),
            (None, valid_value),
            make_record(meter_id, 3e9, 1.0),
            make_record(meter_id, 0, 1.0),
            make_record(meter_id, -1e8, 1.0),
            make_record(meter_id, 0, float("nan")),
            make_record(self._choose_meter_id(), 0, None, forget=True),
        ]
        self._load_generator.send_records(power_records)

        waveform_key = b"wave-%d" % self._rng.randrange(WAVEFORM_METER_COUNT)
        waveform_values = [self._rng.randbytes(200), None, FORGET_FRAME]
        self._load_generator.send_records([(waveform_key, value) for value in waveform_values], Topic.METER_SAMPLES)
        self._load_generator.send_records([(None, self._rng.randbytes(200))], Topic.BILLED_SALES)

    def _send_aborted_transaction(self):
        """Leave aborted records and transaction markers, and therefore offset gaps, in every input partition."""
        input_topic = self._deployment.input_topic
        producer = self._deployment.create_producer(**{"transactional.id": input_topic}, **FAST_RECONNECT_OPTIONS)
        producer.init_transactions(KAFKA_TIMEOUT_S)
        producer.begin_transaction()
        for _ in range(200):
            key, value = make_record(self._choose_meter_id(), 0, 9000.0)
            producer.produce(input_topic, value, key)
        producer.flush(KAFKA_TIMEOUT_S)
        time.sleep(self._rng.uniform(0, 1))
        producer.abort_transaction(KAFKA_TIMEOUT_S)

    def _delete_unread_input(self):
        """Delete unread input of one partition while no worker runs. Partition 0 stays complete for the replay."""
        self._pool.wait_until_stable()
        # The delay lets a checkpoint that an earlier Redis fault damaged be written again.
        self._pool.stop_workers(before_last_stop=lambda: time.sleep(1))

        partition = self._rng.randrange(1, _PARTITION_COUNT)
        committed_offset = self._fetch_committed_offset(partition)
        deleted_count = self._rng.randint(1, 600)
        end_offset = committed_offset + deleted_count
        # The verifier needs the deleted records too, so they must be recorded first.
        recorded_offsets = self._load_generator.recorded_inputs[Topic.AGGREGATE_POWER][partition].offsets
        wait_until(lambda: recorded_offsets[-1] >= end_offset)
        with open_kafka_admin(self._deployment.settings) as admin:
            admin.delete_records({kafka.TopicPartition(self._deployment.input_topic, partition): end_offset})
        self._deleted_ranges.append(DeletedRange(partition, committed_offset, deleted_count))

        self._pool.start_workers(_MIN_WORKER_COUNT)
        self._pool.wait_until_stable()

    def _fetch_committed_offset(self, partition):
        consumer = self._deployment.create_consumer()
        topic_partition = confluent_kafka.TopicPartition(self._deployment.input_topic, partition)
        (position,) = consumer.committed([topic_partition], KAFKA_TIMEOUT_S)
        consumer.close()
        return position.offset
