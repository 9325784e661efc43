"""The Faust worker, which joins the consumer group and runs a `PartitionTask` for each assigned partition."""

import asyncio
import logging
import os
import signal
import threading
from contextlib import suppress

import uvloop
from aiokafka import TopicPartition
from aiokafka.errors import KafkaError

from ..schemas.errors import WattsiftError
from ..schemas.topics import Topic
from .kafka.clients import (
    RedisUnreachableError,
    create_redis_client,
    open_kafka_admin,
    open_redis_session,
    wrap_kafka_error,
)
from .kafka.faust_app import FaustFetchApp
from .runtime.agent_specs import AGENT_SPECS, AgentSpec, ProcessorFactory
from .runtime.garbage_collection import limit_malloc_arenas, reduce_gc_frequency
from .runtime.health import HealthMonitor
from .runtime.http_endpoints import serve_endpoints
from .runtime.metrics import WorkerMetrics
from .runtime.partition_task import PartitionTask, WorkerContext
from .serde.schema_registry import get_registry_client
from .settings import Settings
from .topics import get_partition_counts, validate_partition_counts, validate_topics

log = logging.getLogger(__name__)

EXIT_CODE_STALLED = 3

_GROUP_POLL_INTERVAL_S = 0.5
_REBALANCE_POLL_INTERVAL_S = 0.05
_LEAVE_GROUP_TIMEOUT_S = 8
_LIVENESS_CHECK_INTERVAL_S = 1
_MAX_FAILED_LIVENESS_CHECKS = 5


def run_worker(settings: Settings) -> None:
    """Run a worker with `settings` until SIGINT or SIGTERM.

    Call this in the main thread of a dedicated process. The worker installs signal handlers, reconfigures the memory
    allocator, and exits the process if it stalls.
    """
    limit_malloc_arenas()
    _check_connections(settings)
    processor_factories = {agent_spec: agent_spec.load_processor_factory(settings) for agent_spec in AGENT_SPECS}
    health_monitor = HealthMonitor(settings.stall_timeout_s)
    metrics = WorkerMetrics()
    finished_event = threading.Event()
    with (
        reduce_gc_frequency(),
        serve_endpoints(settings.http_host, settings.http_port, health_monitor, metrics) as http_port,
    ):
        log.info("Worker starting", extra={"group": settings.group_id, "http_port": http_port})
        threading.Thread(
            target=_run_watchdog, args=(health_monitor, finished_event), name="watchdog", daemon=True
        ).start()
        try:
            uvloop.run(_Worker(settings, processor_factories, health_monitor, metrics).run_until_stopped())
        except KafkaError as error:
            raise wrap_kafka_error("The worker stopped after a Kafka error", error) from error
        finally:
            finished_event.set()
    log.info("Worker stopped")


def _check_connections(settings: Settings) -> None:
    get_registry_client(settings)  # This validates the registry's settings.
    with open_kafka_admin(settings) as admin:
        if problems := validate_topics(admin, settings, get_partition_counts(admin, settings)):
            raise WattsiftError("\n".join(problems))
    try:
        with open_redis_session(settings) as client:
            client.ping()
    except RedisUnreachableError as error:
        log.warning("Starting without Redis; state is read from the changelog in Kafka", extra={"error": str(error)})


def _run_watchdog(health_monitor: HealthMonitor, finished_event: threading.Event) -> None:
    """Exit the process if `health_monitor` reports a stall before `finished_event` is set.

    Several consecutive checks must fail, so that a process that was only suspended has time to recover.
    """
    failed_check_count = 0
    while not finished_event.wait(_LIVENESS_CHECK_INTERVAL_S):
        failures = health_monitor.get_liveness_failures()
        failed_check_count = failed_check_count + 1 if failures else 0
        if failed_check_count >= _MAX_FAILED_LIVENESS_CHECKS:
            log.critical("Worker has stalled, and exits", extra={"stuck": failures})
            os._exit(EXIT_CODE_STALLED)


class _Worker:
    def __init__(
        self,
        settings: Settings,
        processor_factories: dict[AgentSpec, ProcessorFactory],
        health_monitor: HealthMonitor,
        metrics: WorkerMetrics,
    ) -> None:
        self._settings = settings
        self._processor_factories = processor_factories
        self._health_monitor = health_monitor
        self._metrics = metrics
        self._group_heartbeat = health_monitor.register_heartbeat("consumer group")
        self._partition_tasks: list[PartitionTask] = []
        self._pending_assignment: set[TopicPartition] | None = None
        """The assigned partitions, until their tasks are started."""
        self._stop_event = asyncio.Event()

    async def run_until_stopped(self) -> None:
        for signal_number in (signal.SIGINT, signal.SIGTERM):
            asyncio.get_running_loop().add_signal_handler(signal_number, self._stop_event.set)
        app = FaustFetchApp(self._settings)
        for agent_spec in AGENT_SPECS:
            app.add_fetch_agent(agent_spec.name, self._settings.get_topic_name(agent_spec.input_topic))
        app.register_rebalance_callbacks(self._stop_partition_tasks, self._accept_assignment)
        context = WorkerContext(
            settings=self._settings,
            redis_client=create_redis_client(self._settings),
            subscriptions=app.subscriptions,
            health_monitor=self._health_monitor,
            metrics=self._metrics,
        )
        startup_task = asyncio.create_task(app.start())
        supervisor_task = asyncio.create_task(self._supervise_group(app, startup_task, context))
        try:
            stop_signal_task = asyncio.create_task(self._stop_event.wait())
            await asyncio.wait([supervisor_task, stop_signal_task], return_when=asyncio.FIRST_COMPLETED)
            if supervisor_task.done():
                supervisor_task.result()
        finally:
            supervisor_task.cancel()
            await self._stop_partition_tasks()
            startup_task.cancel()
            await asyncio.wait([asyncio.create_task(app.stop())], timeout=_LEAVE_GROUP_TIMEOUT_S)
            context.redis_client.close()

    async def _supervise_group(
        self, app: FaustFetchApp, startup_task: asyncio.Task[None], context: WorkerContext
    ) -> None:
        """Start the tasks of each new assignment and monitor the group membership, until a fatal error is raised."""
        heartbeat = self._group_heartbeat
        while True:
            if startup_task.done():
                startup_task.result()
            if self._pending_assignment is not None:
                await self._start_assignment(context, self._pending_assignment)
            if await app.is_group_member() and self._pending_assignment is None and heartbeat.is_serving:
                heartbeat.record_success()
            await asyncio.sleep(_GROUP_POLL_INTERVAL_S if heartbeat.is_serving else _REBALANCE_POLL_INTERVAL_S)

    async def _start_assignment(self, context: WorkerContext, assignment: set[TopicPartition]) -> None:
        """Validate the partition counts, and start a task for each partition in `assignment`."""
        partition_counts = await self._fetch_partition_counts()
        if partition_counts is None:
            return
        if problems := validate_partition_counts(self._settings, partition_counts):
            raise WattsiftError("\n".join(problems))
        if assignment is not self._pending_assignment:  # Another rebalance began during the request.
            return
        partition_names = [f"{topic_name}-{partition}" for topic_name, partition in sorted(assignment)]
        log.info("Partitions assigned", extra={"partitions": partition_names})
        self._partition_tasks = [
            PartitionTask(
                context,
                agent_spec,
                partition,
                partition_counts[agent_spec.input_topic],
                self._processor_factories[agent_spec],
            )
            for agent_spec in AGENT_SPECS
            for topic_name, partition in assignment
            if topic_name == self._settings.get_topic_name(agent_spec.input_topic)
        ]
        self._pending_assignment = None
        self._group_heartbeat.is_serving = True

    async def _fetch_partition_counts(self) -> dict[Topic, int] | None:
        """Return the partition count by topic, or None if the broker is unreachable. The watchdog bounds retries."""

        def query_broker() -> dict[Topic, int]:
            with open_kafka_admin(self._settings) as admin:
                return get_partition_counts(admin, self._settings)

        with suppress(WattsiftError):
            return await asyncio.to_thread(query_broker)

    async def _accept_assignment(self, assignment: set[TopicPartition]) -> None:
        await self._stop_partition_tasks()
        self._pending_assignment = assignment

    async def _stop_partition_tasks(self) -> None:
        partition_tasks = self._partition_tasks
        self._partition_tasks = []
        self._pending_assignment = None
        self._group_heartbeat.is_serving = False
        await asyncio.gather(*(partition_task.stop_processing() for partition_task in partition_tasks))
