"""The processor that consumes `SalesAgentInput` records, and publishes monthly features and forecasts.

An input record only updates the state. Output is published at ticks, which `punctuate` appends to the same topic when a
region is due. A bulk load of history therefore produces one forecast, and replaying the topic reproduces the output.
"""

import math
from collections import Counter, defaultdict
from collections.abc import Callable, Iterable, Mapping

import msgspec

from ...models.sales.forecast import METHOD_VERSION
from ...schemas.dead_letters import DeadLetter
from ...schemas.months import get_month_index, parse_iso_month
from ...schemas.regions import MAX_REGIONS
from ...schemas.sales import MonthlyFeatures, SalesForecast
from ...schemas.sales_agent_input import SalesAgentInput
from ...schemas.topics import Topic
from ..core.dead_letters import InputPartition, encode_dead_letters
from ..core.decoding import decode_json
from ..core.processor import (
    Processor,
    ProcessorOutput,
    RecordBatch,
    Snapshot,
    SnapshotTarget,
    compute_fingerprint,
    decode_valid_records,
    decode_versioned_header,
)
from .settings import SalesSettings
from .state import (
    STATE_FORMAT,
    MonthState,
    PublishedRevision,
    RegionHistory,
    RegionState,
    RegionUpdate,
    SalesStateHeader,
    compute_features_version,
)

RegionUpdateFunction = Callable[[list[RegionHistory], int], list[RegionUpdate]]
"""A function from (regions, stream time in milliseconds) to the `compute_region_update` result of each region."""

_MAX_PUBLISH_DELAY_MS = 3_600_000
_MAX_REGIONS_PER_TICK = {"default": 200, "paper": 4}
_REGION_STATE_KEY = 0
"""A snapshot key is a region's name and a month index. This index identifies the `RegionState` instead of a month."""

_encode_json = msgspec.json.Encoder().encode
_decode_message = msgspec.json.Decoder(SalesAgentInput).decode
_decode_snapshot_key = msgspec.json.Decoder(tuple[str, int]).decode
_decode_month_state = msgspec.json.Decoder(MonthState).decode


class SalesProcessor(Processor):
    """Stores the inputs of every region, and publishes a region's changes at the first tick after it becomes due."""

    def __init__(
        self, settings: SalesSettings, compute_updates: RegionUpdateFunction, input_partition: InputPartition
    ) -> None:
        self._compute_updates = compute_updates
        self._input_partition = input_partition
        self._publish_delay_ms = round(settings.forecast_delay_s * 1000)
        self._max_regions_per_tick = _MAX_REGIONS_PER_TICK[settings.forecast_method]
        self._stream_time_ms = 0
        self._regions: dict[str, RegionHistory] = {}
        self._dirty_keys: dict[SnapshotTarget, dict[str, set[int]]] = {
            target: defaultdict(set) for target in SnapshotTarget
        }
        """For each snapshot target and region, the month indices that changed since the target's last snapshot."""
        self._is_tick_pending = False
        self.fingerprint = compute_fingerprint(STATE_FORMAT, str(METHOD_VERSION), settings, SalesSettings)
        self.counts = Counter(used=0, rejected=0)

    def process(self, batch: RecordBatch) -> ProcessorOutput:
        output = ProcessorOutput()
        messages, rejections = decode_json(batch.values, _decode_message)
        self.counts.update(used=len(messages) - len(rejections), rejected=len(rejections))
        dead_letters = [
            (rejection.record_index, self._input_partition.build_dead_letter(batch, *rejection))
            for rejection in rejections
        ]
        for record_index, message in enumerate(messages):
            self._stream_time_ms = max(self._stream_time_ms, batch.received_ms[record_index])
            if message is None:
                continue
            region_name = message.region
            if region_name is None:
                tick_dead_letters = self._process_tick(output, batch.offsets[record_index])
                dead_letters += [(record_index, dead_letter) for dead_letter in tick_dead_letters]
            elif region_name in self._regions or len(self._regions) < MAX_REGIONS:
                self._store_input(region_name, message)
            else:
                self.counts.update(used=-1, rejected=1)
                detail = f"Its region would exceed the limit of {MAX_REGIONS:,} regions."
                dead_letters.append(
                    (record_index, self._input_partition.build_dead_letter(batch, record_index, "too_large", detail))
                )
        output.add_records(Topic.DEAD_LETTERS, encode_dead_letters(dead_letters))
        return output

    def punctuate(self, now_ms: int) -> ProcessorOutput:
        """Return a tick if a region is due at `now_ms` and no tick is pending.

        Several ticks that queued behind a backlog would all publish in one transaction.
        """
        if self._is_tick_pending or not self._find_due_regions(now_ms):
            return ProcessorOutput()
        self._is_tick_pending = True
        return ProcessorOutput({Topic.REGION_NEWS: [(None, _encode_json(SalesAgentInput(format=1)))]})

    def snapshot(self, target: SnapshotTarget, full: bool) -> Snapshot:
        keys = self._list_all_keys() if full else self._dirty_keys[target]
        self._dirty_keys[target] = defaultdict(set)
        entries = {}
        for region_name, months in keys.items():
            region = self._regions[region_name]
            for month in months:
                state = region.state if month == _REGION_STATE_KEY else region.months[month]
                entries[_encode_json((region_name, month))] = _encode_json(state)
        return Snapshot(_encode_json(SalesStateHeader(self._stream_time_ms, dict(self.counts))), entries)

    def restore(self, snapshot: Snapshot) -> None:
        header = decode_versioned_header(snapshot.header, SalesStateHeader, STATE_FORMAT)
        self._regions = _decode_regions(snapshot)
        self._stream_time_ms = header.stream_time_ms
        self.counts = Counter(header.counts)
        self._dirty_keys = {target: self._list_all_keys() for target in SnapshotTarget}

    def migrate_state(self, previous: Snapshot | None) -> None:
        """Restore all of `previous`, which is the only copy of history that is older than the topics' retention."""
        if previous:
            self.restore(previous)

    def reconcile_outputs(
        self, previous: Snapshot | None, published: Mapping[Topic, Iterable[bytes]]
    ) -> ProcessorOutput:
        """Reset every `last_published` to match `previous` and `published`, and schedule every region for an update."""
        previous_regions = _decode_regions(previous) if previous else {}
        for region_name, region in self._regions.items():
            previous_region = previous_regions.get(region_name, RegionHistory(region_name, RegionState(), {}))
            region.state.last_published = previous_region.state.last_published
            for month, month_state in region.months.items():
                month_state.last_published = previous_region.months.get(month, MonthState()).last_published
        for features in decode_valid_records(published.get(Topic.MONTHLY_FEATURES, ()), MonthlyFeatures):
            self._record_published_features(features)
        for forecast in decode_valid_records(published.get(Topic.SALES_FORECASTS, ()), SalesForecast):
            region_state = self._get_mutable_region_state(forecast.region)
            region_state.last_published = PublishedRevision(forecast.revision, forecast.input_version)
        for region_name in list(self._regions):
            self._schedule_update(region_name)
        return ProcessorOutput()

    def _store_input(self, region_name: str, message: SalesAgentInput) -> None:
        self._schedule_update(region_name)
        if message.billed is not None:
            month_state = self._get_mutable_month_state(region_name, parse_iso_month(message.billed.month))
            month_state.billed = message.billed
            month_state.billed_received_ms = self._stream_time_ms
        elif message.weather is not None:
            month_state = self._get_mutable_month_state(region_name, get_month_index(message.weather.date))
            month_state.temperatures_by_day[message.weather.date.day] = message.weather.mean_temp_c
        elif message.metered is not None:
            month_state = self._get_mutable_month_state(region_name, message.metered.month)
            month_state.metered[message.metered.source] = message.metered
        elif message.economy is not None:
            self._get_mutable_region_state(region_name).gdp_by_period[message.economy.period] = message.economy.gdp

    def _schedule_update(self, region_name: str) -> None:
        """Record that `region_name` has an unpublished input at the current stream time."""
        state = self._get_mutable_region_state(region_name)
        # A time of 0 would mean that nothing is pending.
        state.last_pending_input_ms = self._stream_time_ms or 1
        state.first_pending_input_ms = state.first_pending_input_ms or state.last_pending_input_ms

    def _find_due_regions(self, now_ms: int) -> list[str]:
        """Return the names of the regions that a tick at `now_ms` publishes, with the most overdue first."""
        due_times = sorted((self._compute_due_time_ms(region.state), name) for name, region in self._regions.items())
        return [name for due_time_ms, name in due_times[: self._max_regions_per_tick] if due_time_ms <= now_ms]

    def _compute_due_time_ms(self, state: RegionState) -> float:
        if state.last_pending_input_ms:
            return min(
                state.last_pending_input_ms + self._publish_delay_ms,
                state.first_pending_input_ms + _MAX_PUBLISH_DELAY_MS,
            )
        return state.next_close_ms or math.inf

    def _process_tick(self, output: ProcessorOutput, offset: int) -> list[DeadLetter]:
        """Add the records of the due regions to `output`, and return their dead letters for the tick at `offset`."""
        self._is_tick_pending = False
        region_names = self._find_due_regions(self._stream_time_ms)
        if not region_names:
            return []
        updates = self._compute_updates([self._regions[name] for name in region_names], self._stream_time_ms)
        dead_letters = []
        for region_name, update in zip(region_names, updates, strict=True):
            self._apply_update(region_name, update)
            key = region_name.encode()
            output.add_records(Topic.MONTHLY_FEATURES, [(key, _encode_json(features)) for features in update.features])
            if update.forecast:
                output.add_records(Topic.SALES_FORECASTS, [(key, _encode_json(update.forecast))])
            dead_letters += [
                DeadLetter(*self._input_partition, offset, reason, f"{region_name}: {detail}", key, None)
                for reason, detail in update.errors
            ]
        return dead_letters

    def _apply_update(self, region_name: str, update: RegionUpdate) -> None:
        state = self._get_mutable_region_state(region_name)
        state.last_pending_input_ms = 0
        state.first_pending_input_ms = 0
        state.next_close_ms = update.next_close_ms
        state.last_published = update.last_published or state.last_published
        for features in update.features:
            self._record_published_features(features)

    def _record_published_features(self, features: MonthlyFeatures) -> None:
        month_state = self._get_mutable_month_state(features.region, parse_iso_month(features.month))
        month_state.last_published = PublishedRevision(features.revision, compute_features_version(features))

    def _get_mutable_region_state(self, region_name: str) -> RegionState:
        """Get or create the `RegionState` of `region_name`, and mark its snapshot key as dirty."""
        self._mark_dirty(region_name, _REGION_STATE_KEY)
        return _get_or_create_region(self._regions, region_name).state

    def _get_mutable_month_state(self, region_name: str, month: int) -> MonthState:
        """Get or create the `MonthState` of `region_name` and `month`, and mark its snapshot key as dirty."""
        self._mark_dirty(region_name, month)
        months = _get_or_create_region(self._regions, region_name).months
        if month not in months:
            months[month] = MonthState()
        return months[month]

    def _mark_dirty(self, region_name: str, month: int) -> None:
        for dirty_keys in self._dirty_keys.values():
            dirty_keys[region_name].add(month)

    def _list_all_keys(self) -> dict[str, set[int]]:
        return defaultdict(set, {name: {_REGION_STATE_KEY, *region.months} for name, region in self._regions.items()})


def _get_or_create_region(regions: dict[str, RegionHistory], name: str) -> RegionHistory:
    if name not in regions:
        regions[name] = RegionHistory(name, RegionState(), {})
    return regions[name]


def _decode_regions(snapshot: Snapshot) -> dict[str, RegionHistory]:
    regions: dict[str, RegionHistory] = {}
    for key, entry in snapshot.entries.items():
        region_name, month = _decode_snapshot_key(key)
        region = _get_or_create_region(regions, region_name)
        if month == _REGION_STATE_KEY:
            region.state = msgspec.json.decode(entry, type=RegionState)
        else:
            region.months[month] = _decode_month_state(entry)
    return regions
