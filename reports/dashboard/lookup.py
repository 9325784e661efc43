"""Find the partition of a meter, and read its recent records on demand."""

import asyncio
from collections import OrderedDict
from contextlib import suppress
from typing import Any
from zlib import crc32

from aiokafka.partitioner import DefaultPartitioner

from ...processors.meter.state_keys import INTERVAL_KEY_PREFIX
from ...schemas.errors import WattsiftError
from ...schemas.topics import Topic
from ...streams.kafka.clients import open_redis_session
from ...streams.kafka.partition_reader import open_partition_reader
from ...streams.runtime.agent_specs import POWER_AGENT
from ...streams.settings import Settings
from ...streams.state.checkpoint_store import get_checkpoint_key
from .health import HealthMonitor
from .meter_view import build_meter_view
from .record_range import MeterRecordRange, RecordRangesByTopic

_METER_TOPICS = (Topic.AGGREGATE_POWER, Topic.APPLIANCE_EVENTS, Topic.APPLIANCE_RUNS, Topic.APPLIANCE_ENERGY)
_MAX_CACHE_ENTRIES = 8
_LOOKUP_TIMEOUT_S = 30


class MeterLookup:
    """Reads the records of a meter from Kafka, for one request at a time.

    An LRU cache keeps `_MAX_CACHE_ENTRIES` pairs of meter and partition, so a repeated request reads only new offsets.
    """

    def __init__(self, settings: Settings, health_monitor: HealthMonitor) -> None:
        self._settings = settings
        self._health_monitor = health_monitor
        self._read_lock = asyncio.Lock()
        self._range_cache: OrderedDict[tuple[bytes, int], RecordRangesByTopic] = OrderedDict()
        """The record ranges by meter key and partition, the most recently used last."""

    async def fetch_meter_view(self, meter_id: str, partition_hint: int | None, hours: int) -> dict[str, Any]:
        """Return the chart data of the last `hours` of `meter_id`.

        `partition_hint` is the partition that contains recent output of `meter_id`, or None if that is unknown.
        """
        partition_counts = self._health_monitor.partition_counts
        if not partition_counts:
            raise WattsiftError("A meter can't be read until Kafka is available and the topics exist.")
        meter_key = meter_id.encode(errors="replace")
        partition_count = partition_counts[Topic.AGGREGATE_POWER]
        record_ranges: RecordRangesByTopic = {}
        try:
            async with asyncio.timeout(_LOOKUP_TIMEOUT_S), self._read_lock:
                for partition_index in await self._find_candidate_partitions(
                    meter_key, partition_hint, partition_count
                ):
                    record_ranges = await self._fetch_record_ranges(meter_key, partition_index)
                    if any(record_ranges.values()):
                        break
        except Exception as error:  # Only the type is reported, because the message may contain a record.
            raise WattsiftError(f"The meter's records are temporarily unavailable ({type(error).__name__}).") from None
        return build_meter_view(self._settings, record_ranges, hours)

    async def _find_candidate_partitions(
        self, meter_key: bytes, partition_hint: int | None, partition_count: int
    ) -> list[int]:
        """Return the indices of the partitions that may contain `meter_key`.

        The sources, in order of precedence, are `partition_hint`, `_range_cache`, Redis and the default partitioners.
        """
        if partition_hint is not None and partition_hint < partition_count:
            return [partition_hint]

        cached_partitions = [
            partition_index
            for (cached_key, partition_index), record_ranges in self._range_cache.items()
            if cached_key == meter_key and any(record_ranges.values())
        ]
        if cached_partitions:
            return cached_partitions[-1:]

        if self._health_monitor.is_redis_available:
            with suppress(WattsiftError):
                checkpointed_partitions = await asyncio.to_thread(
                    self._find_checkpointed_partitions, meter_key, partition_count
                )
                if checkpointed_partitions:
                    return checkpointed_partitions[:1]

        all_partitions = list(range(partition_count))
        java_partition = DefaultPartitioner()(meter_key, all_partitions, all_partitions)
        librdkafka_partition = crc32(meter_key) % partition_count
        return list(dict.fromkeys([java_partition, librdkafka_partition]))

    def _find_checkpointed_partitions(self, meter_key: bytes, partition_count: int) -> list[int]:
        """Return the partitions whose Redis checkpoint has power state or interval state for `meter_key`."""
        state_keys = [meter_key, INTERVAL_KEY_PREFIX + meter_key]
        with open_redis_session(self._settings) as client, client.pipeline(transaction=False) as pipeline:
            for partition_index in range(partition_count):
                pipeline.hmget(get_checkpoint_key(self._settings, POWER_AGENT, partition_index), state_keys)
            return [partition_index for partition_index, states in enumerate(pipeline.execute()) if any(states)]

    async def _fetch_record_ranges(self, meter_key: bytes, partition_index: int) -> RecordRangesByTopic:
        # The entry is out of the cache during the update, so a failed or cancelled read leaves no partial entry.
        record_ranges = self._range_cache.pop((meter_key, partition_index), None)
        if record_ranges is None:
            record_ranges = {topic: MeterRecordRange(topic, meter_key) for topic in _METER_TOPICS}
        async with open_partition_reader(self._settings, partition_index) as reader:
            for record_range in record_ranges.values():
                await record_range.fetch_new_records(reader)
        self._range_cache[meter_key, partition_index] = record_ranges
        if len(self._range_cache) > _MAX_CACHE_ENTRIES:
            self._range_cache.popitem(last=False)
        return record_ranges
