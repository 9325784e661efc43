"""A bounded in-memory summary of the most recent records of the output topics."""

from collections import OrderedDict
from heapq import nlargest
from operator import attrgetter
from sys import intern
from typing import Any, NamedTuple, TypedDict, TypeVar

from msgspec.structs import replace

from ...processors.core.processor import RecordBatch
from ...schemas.alerts import Alert
from ...schemas.readings import MAX_METER_ID_LENGTH
from ...schemas.regions import MAX_REGIONS
from ...schemas.sales import SalesForecast
from ...schemas.topics import Topic
from ...streams.settings import Settings
from .records import DeadLetterSummary, MonthlySalesPoint, decode_output_records

MAX_LAG_OFFSETS = {
    Topic.ALERTS: 200_000,
    Topic.MONTHLY_FEATURES: 250_000,
    Topic.DEAD_LETTERS: 5000,
    Topic.SALES_FORECASTS: 4000,
    Topic.APPLIANCE_EVENTS: 2000,
    Topic.APPLIANCE_CLASSIFICATIONS: 2000,
    Topic.APPLIANCE_ENERGY: 2000,
}
"""The number of offsets that are read at the end of each topic, summed over its partitions."""

_MAX_OPEN_ALERTS = 50_000
_MAX_FORECASTS = 2000
_MAX_HISTORY_MONTHS = 48
_MAX_METERS = 200
_MAX_TABLE_ROWS = 50
_MAX_DETAIL_LENGTH = 300
_METER_OUTPUT_TOPICS = (Topic.APPLIANCE_EVENTS, Topic.APPLIANCE_CLASSIFICATIONS, Topic.APPLIANCE_ENERGY)

ValueT = TypeVar("ValueT")


class _TableRow(NamedTuple):
    received_ms: int
    offset: int
    record: Any


class _OpenAlert(NamedTuple):
    partition: int
    alert: Alert


class _DeadLetterTotal(TypedDict):
    """The aggregate of the dead letters with one `reason`, as `/api/overview` returns it."""

    reason: str
    records: int
    """The number of dead letters."""
    last_ms: int
    """The Kafka timestamp of the latest dead letter."""
    detail: str
    """The `detail` of the latest dead letter, truncated to `_MAX_DETAIL_LENGTH` characters."""


class RecentOutputCache:
    """Accumulates batches of the output topics, and builds the responses of `/api/overview` and `/api/forecast`."""

    def __init__(self, settings: Settings) -> None:
        self._settings = settings
        self._partitions_by_meter: OrderedDict[str, int] = OrderedDict()
        """The partition of each of the meters that most recently had output."""
        self._forecasts_by_region: OrderedDict[str, SalesForecast] = OrderedDict()
        self._monthly_sales_by_region: OrderedDict[str, dict[str, float | None]] = OrderedDict()
        self._open_alerts_by_id: OrderedDict[str, _OpenAlert] = OrderedDict()
        self._dead_letter_totals: dict[str, _DeadLetterTotal] = {}
        self._table_rows: dict[Topic, list[_TableRow]] = {
            Topic.APPLIANCE_EVENTS: [],
            Topic.APPLIANCE_CLASSIFICATIONS: [],
            Topic.ALERTS: [],
        }
        """The latest records of each topic, the newest first. `Topic.ALERTS` has only cleared alerts."""
        self._skipped_partitions: set[tuple[Topic, int]] = set()
        """The partitions in which offsets were skipped and no record has been read since."""
        self._complete_since_ms: dict[Topic, int] = {}
        """For each topic with skipped offsets, the Kafka timestamp from which no record is missing."""
        self._overflowed_topics: set[Topic] = set()
        """The topics for which an entry was evicted because of a size limit."""
        self._undecodable_count = 0

    def mark_partition_skipped(self, topic: Topic, partition_index: int) -> None:
        """Record that the consumer skipped offsets in partition `partition_index` of `topic`."""
        self._skipped_partitions.add((topic, partition_index))
        self._complete_since_ms.setdefault(topic, 0)
        if topic == Topic.ALERTS:
            # The skipped records may have cleared any open alert of this partition.
            self._open_alerts_by_id = OrderedDict(
                (alert_id, open_alert)
                for alert_id, open_alert in self._open_alerts_by_id.items()
                if open_alert.partition != partition_index
            )

    def add_batch(self, topic: Topic, partition_index: int, batch: RecordBatch) -> None:
        """Decode `batch`, the next records in partition `partition_index` of `topic`, and update the summary."""
        if batch.offsets and (topic, partition_index) in self._skipped_partitions:
            self._skipped_partitions.remove((topic, partition_index))
            self._complete_since_ms[topic] = max(self._complete_since_ms[topic], batch.received_ms[0])
        if topic in _METER_OUTPUT_TOPICS:
            batch = batch.slice_records(-_MAX_METERS)

        new_table_rows = []
        records = decode_output_records(self._settings, topic, batch)
        for received_ms, offset, record in zip(batch.received_ms, batch.offsets, records, strict=True):
            if record is None:
                self._undecodable_count += 1
            elif topic == Topic.ALERTS and record.state == "raised":
                open_alert = _OpenAlert(partition_index, record)
                self._put_bounded(topic, self._open_alerts_by_id, record.id, open_alert, _MAX_OPEN_ALERTS)
            elif topic == Topic.ALERTS:
                new_table_rows.append(_TableRow(received_ms, offset, self._clear_alert(record)))
            elif topic == Topic.DEAD_LETTERS:
                self._count_dead_letter(record, received_ms)
            elif topic == Topic.SALES_FORECASTS:
                self._put_bounded(topic, self._forecasts_by_region, record.region, record, _MAX_FORECASTS)
            elif topic == Topic.MONTHLY_FEATURES:
                self._store_monthly_sales(record)
            else:
                meter_id = record.meter_id[:MAX_METER_ID_LENGTH]
                self._put_bounded(topic, self._partitions_by_meter, meter_id, partition_index, _MAX_METERS)
                new_table_rows.append(_TableRow(received_ms, offset, record))

        if topic in self._table_rows:
            table_rows = self._table_rows[topic] + new_table_rows
            self._table_rows[topic] = nlargest(_MAX_TABLE_ROWS, table_rows, key=attrgetter("received_ms", "offset"))

    def get_open_alerts(self, meter_id: str | None = None) -> list[Alert]:
        """Return the most recently raised open alerts of `meter_id`, or of all meters if it is None."""
        alerts = [
            open_alert.alert
            for open_alert in reversed(self._open_alerts_by_id.values())
            if meter_id is None or open_alert.alert.meter_id == meter_id
        ]
        return nlargest(_MAX_TABLE_ROWS, alerts, key=attrgetter("raised_at"))

    def get_forecast(self, region: str) -> dict[str, Any] | None:
        """Return the latest forecast of `region` with the sales before its origin, or None if none is cached."""
        forecast = self._forecasts_by_region.get(region)
        if forecast is None:
            return None
        sales_by_month = self._monthly_sales_by_region.get(region, {})
        months = sorted(month for month in sales_by_month if month < forecast.origin)
        topic = Topic.SALES_FORECASTS
        return {
            "forecast": forecast,
            "history": {"months": months, "values": [sales_by_month[month] for month in months]},
            "partial": topic in self._overflowed_topics or topic in self._complete_since_ms,
        }

    def find_meter_partition(self, meter_id: str) -> int | None:
        """Return the partition of the recent output or of an open alert of `meter_id`, or None if it has neither."""
        if meter_id in self._partitions_by_meter:
            return self._partitions_by_meter[meter_id]
        for open_alert in self._open_alerts_by_id.values():
            if open_alert.alert.meter_id == meter_id:
                return open_alert.partition
        return None

    def build_overview(self) -> dict[str, Any]:
        """Return the fields of `/api/overview` that come from the output topics."""
        return {
            "meters": sorted(self._partitions_by_meter),
            "regions": sorted(self._forecasts_by_region),
            "events": self._get_table_records(Topic.APPLIANCE_EVENTS),
            "classifications": self._get_table_records(Topic.APPLIANCE_CLASSIFICATIONS),
            "open_alerts": self.get_open_alerts(),
            "open_alert_count": len(self._open_alerts_by_id),
            "cleared_alerts": self._get_table_records(Topic.ALERTS),
            "dead_letters": sorted(self._dead_letter_totals.values(), key=lambda total: -total["records"]),
            "unreadable": self._undecodable_count,
            "reach": {
                topic: {"since_ms": self._complete_since_ms.get(topic), "overflowed": topic in self._overflowed_topics}
                for topic in (Topic.ALERTS, Topic.DEAD_LETTERS)
            },
        }

    def _get_table_records(self, topic: Topic) -> list[Any]:
        return [row.record for row in self._table_rows[topic]]

    def _clear_alert(self, cleared_alert: Alert) -> Alert:
        """Remove the open alert with id `cleared_alert.id`, and return `cleared_alert` with that alert's `message`."""
        open_alert = self._open_alerts_by_id.pop(cleared_alert.id, None)
        if open_alert is None:
            return cleared_alert
        return replace(cleared_alert, message=open_alert.alert.message)

    def _put_bounded(
        self, topic: Topic, entries: OrderedDict[str, ValueT], key: str, value: ValueT, max_entries: int
    ) -> None:
        """Set `entries[key]`. Above `max_entries`, evict the oldest entry and mark `topic` as overflowed."""
        entries[key] = value
        entries.move_to_end(key)
        if len(entries) > max_entries:
            entries.popitem(last=False)
            self._overflowed_topics.add(topic)

    def _store_monthly_sales(self, point: MonthlySalesPoint) -> None:
        """Add `point` to the sales history of its region.

        The limit is `MAX_REGIONS` instead of `_MAX_FORECASTS`, because the regions with the latest monthly records
        need not be the regions with the latest forecasts.
        """
        sales_by_month = self._monthly_sales_by_region.get(point.region, {})
        sales_by_month[intern(point.month)] = point.sales_mwh
        if len(sales_by_month) > _MAX_HISTORY_MONTHS:
            del sales_by_month[min(sales_by_month)]
        self._put_bounded(
            Topic.MONTHLY_FEATURES, self._monthly_sales_by_region, point.region, sales_by_month, MAX_REGIONS
        )

    def _count_dead_letter(self, dead_letter: DeadLetterSummary, received_ms: int) -> None:
        empty_total = _DeadLetterTotal(reason=dead_letter.reason, records=0, last_ms=received_ms, detail="")
        total = self._dead_letter_totals.setdefault(dead_letter.reason, empty_total)
        total["records"] += 1
        if received_ms >= total["last_ms"]:
            total["last_ms"] = received_ms
            total["detail"] = dead_letter.detail[:_MAX_DETAIL_LENGTH]
