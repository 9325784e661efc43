"""Prometheus metrics. The values are only counts and durations, and contain no meter data."""

import collections
import time

from prometheus_client import CollectorRegistry, Counter, Gauge, Histogram, ProcessCollector

from ...processors.core.processor import Processor, ProcessorOutput
from ..kafka.aiokafka_adapter import FetchedRange

_LATENCY_BUCKETS_S = (0.05, 0.1, 0.25, 0.5, 1, 2.5, 5, 15, 60, 300, 3600)
_READING_OUTCOMES = ("used", "duplicate", "late", "rejected")


class WorkerMetrics:
    """The metrics of one worker, in a dedicated `CollectorRegistry`."""

    def __init__(self) -> None:
        self.registry = CollectorRegistry()
        ProcessCollector(registry=self.registry)
        self.readings_counter = self._create_counter(
            "readings", "Committed input: used, duplicate, late or rejected.", "outcome"
        )
        self.outputs_counter = self._create_counter("outputs", "Committed output records.", "topic")
        self.recoveries_counter = self._create_counter(
            "recoveries", "Partitions opened, by the source of their state.", "source"
        )
        self.failures_counter = self._create_counter(
            "partition_failures", "Errors after which a partition had to recover."
        )
        self.lost_offsets_counter = self._create_counter(
            "lost_offsets", "Input offsets that were deleted before they were read."
        )
        self.lag_gauge = self._create_gauge("lag_records", "Offsets not yet processed.")
        self.meters_gauge = self._create_gauge("meters", "Meters in the partition's state.")
        self.checkpoint_age_gauge = self._create_gauge(
            "checkpoint_age_seconds", "Time since the last checkpoint, or since assignment."
        )
        self.latency_histogram = Histogram(
            "wattsift_latency_seconds",
            "From the Kafka timestamp of a fetch's oldest record until its output is committed.",
            ["agent"],
            buckets=_LATENCY_BUCKETS_S,
            registry=self.registry,
        )

    def create_partition_metrics(self, agent_name: str, partition: int) -> "PartitionMetrics":
        return PartitionMetrics(self, agent_name, str(partition))

    def _create_counter(self, name: str, description: str, *extra_labels: str) -> Counter:
        return Counter(f"wattsift_{name}", description, ["agent", *extra_labels], registry=self.registry)

    def _create_gauge(self, name: str, description: str) -> Gauge:
        return Gauge(f"wattsift_{name}", description, ["agent", "partition"], registry=self.registry)


class PartitionMetrics:
    """Updates the time series of one partition task."""

    def __init__(self, worker_metrics: WorkerMetrics, agent_name: str, partition_label: str) -> None:
        self._worker_metrics = worker_metrics
        self._agent_name = agent_name
        self._partition_label = partition_label
        self.failures_counter = worker_metrics.failures_counter.labels(agent_name)
        self._lag_gauge = worker_metrics.lag_gauge.labels(agent_name, partition_label)
        self._meters_gauge = worker_metrics.meters_gauge.labels(agent_name, partition_label)
        self._latency_histogram = worker_metrics.latency_histogram.labels(agent_name)
        self._reported_counts: collections.Counter[str] | None = None
        """The part of the processor's `counts` that is already in the readings counter. None during recovery."""
        self._last_checkpoint_time_s = time.monotonic()
        checkpoint_age_gauge = worker_metrics.checkpoint_age_gauge.labels(agent_name, partition_label)
        checkpoint_age_gauge.set_function(lambda: time.monotonic() - self._last_checkpoint_time_s)
        # These series are initialised to 0, because Prometheus's `increase` is 0 for a series that begins at 1.
        worker_metrics.lost_offsets_counter.labels(agent_name)
        worker_metrics.recoveries_counter.labels(agent_name, "rebuilt")
        for reading_outcome in _READING_OUTCOMES:
            worker_metrics.readings_counter.labels(agent_name, reading_outcome)

    def record_recovery_start(self) -> None:
        self._reported_counts = None

    def record_recovery_end(self, processor: Processor, state_source: str, lost_offset_count: int) -> None:
        self._reported_counts = processor.counts.copy()
        self._worker_metrics.recoveries_counter.labels(self._agent_name, state_source).inc()
        self._worker_metrics.lost_offsets_counter.labels(self._agent_name).inc(lost_offset_count)

    def record_commit(self, processor: Processor, output: ProcessorOutput) -> None:
        for topic, records in output.records.items():
            self._worker_metrics.outputs_counter.labels(self._agent_name, topic).inc(len(records))
        if self._reported_counts is not None:
            # The subtraction omits counts that decreased. When a quarantined reading changes from used to rejected,
            # the next used reading offsets it.
            for reading_outcome, reading_count in (processor.counts - self._reported_counts).items():
                self._worker_metrics.readings_counter.labels(self._agent_name, reading_outcome).inc(reading_count)
                self._reported_counts[reading_outcome] += reading_count

    def record_poll(self, processor: Processor, fetch: FetchedRange | None, lag: int) -> None:
        self._lag_gauge.set(lag)
        self._meters_gauge.set(processor.meter_count)
        if fetch and fetch.batch.received_ms:
            latency_s = time.time() - fetch.batch.received_ms[0] / 1000
            self._latency_histogram.observe(max(latency_s, 0))

    def record_checkpoint(self) -> None:
        self._last_checkpoint_time_s = time.monotonic()

    def close(self) -> None:
        """Remove the partition's gauges, because another worker may report them next."""
        metrics = self._worker_metrics
        for gauge in (metrics.lag_gauge, metrics.meters_gauge, metrics.checkpoint_age_gauge):
            gauge.remove(self._agent_name, self._partition_label)
