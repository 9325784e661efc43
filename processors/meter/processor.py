"""The processor of meter readings, which the worker, replay, files, DataFrames and evaluation all drive.

`process_readings` is the batch loop. A topic's driver calls it through `process_in_parts`, which only adds the
decoding of JSON records and the encoding of the results.
"""

from bisect import bisect_left
from collections import Counter
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from functools import partial
from itertools import pairwise
from operator import attrgetter

import msgspec
import numpy as np

from ...schemas.alerts import Alert
from ...schemas.energy import ApplianceEnergy
from ...schemas.topics import Topic
from ..core.dead_letters import InputPartition
from ..core.expiry import IdleExpiry
from ..core.processor import (
    BatchPart,
    Processor,
    ProcessorOutput,
    RecordBatch,
    Snapshot,
    SnapshotTarget,
    compute_fingerprint,
    decode_valid_records,
    encode_keyed_records,
)
from ..core.readings import END_OF_STREAM_MS
from ..core.status_codes import count_status_codes
from ..energy.rollup import RegionRollup
from ..energy.source_coverage import EMPTY_SOURCE_DELTAS, SourceDeltas, zero_overlapping_deltas
from ..power.engine import PowerEngine, PowerResult
from ..power.ordering import drain_pending_readings
from ..power.reconciliation import reconcile_events
from .batch import DailyTemperature, MeterBatch
from .batch_slice import BatchSlice, build_batch_slice, find_slice_starts
from .decoding import decode_meter_batch
from .encoding import build_energy_records, encode_result
from .home_engine import EnergyResult, HomeEngine
from .home_state import select_power_rows
from .home_state_store import HomeStateStore
from .mode import TOPIC_MODE, ProcessingMode
from .model_set import ModelSet
from .result import MeterResult, PendingSlice, RejectedInput
from .settings import MeterSettings
from .state import STATE_FORMAT, MeterStateHeader, decode_meter_header, load_power_state

_MAX_ENERGY_RECORDS_PER_PART = 16_384
"""A packed interval produces a record of about 50 times its size, so a batch of intervals is committed in parts."""
_METERS_PER_FLUSH = 10_000


class MeterProcessor(Processor):
    """Composes the power, energy and alert stages. Its dead letters name `topic` and `partition`."""

    def __init__(
        self,
        model_set: ModelSet,
        settings: MeterSettings,
        topic: str = Topic.AGGREGATE_POWER,
        partition: int = 0,
        mode: ProcessingMode = TOPIC_MODE,
    ) -> None:
        self.counts = Counter(used=0, duplicate=0, late=0, rejected=0)
        self.fingerprint = compute_fingerprint(STATE_FORMAT, model_set.id, settings, MeterSettings)
        self._model_set = model_set
        self._settings = settings
        self._mode = mode
        self._source = InputPartition(str(topic), partition)
        self._power_engine = PowerEngine(model_set.power_model, settings)
        self._expiry = IdleExpiry(self._power_engine.table, settings.idle_expiry_s)
        self._unpublished_energy: list[ApplianceEnergy] | None = None
        """During a rebuild, the energy records that the predecessor may not have published."""
        self._reset_home_state()

    @property
    def meter_count(self) -> int:
        return len(self._power_engine.table.row_by_id) + len(self._home_engine.interval_table.row_by_id)

    def process(self, batch: RecordBatch) -> ProcessorOutput:
        output = ProcessorOutput()
        for part in self.process_in_parts(batch):
            output.add_output(part.output)
        return output

    def process_in_parts(self, batch: RecordBatch) -> Iterator[BatchPart]:
        # The caller commits while this generator is suspended, so its locals must not reference the decoded arrays.
        pending_slices = self.process_readings(decode_meter_batch(batch, self._settings.max_gap_s))
        while (part := self._complete_next_part(pending_slices, batch)).stop < len(batch.offsets):
            yield part
        yield part

    def process_readings(
        self, batch: MeterBatch, wait_for_pending: Callable[[], None] | None = None
    ) -> Iterator[PendingSlice]:
        """Run the live model on `batch` one slice at a time, and yield a `PendingSlice` for each slice.

        The caller must complete each slice before requesting the next, unless it passes `wait_for_pending`. That
        callback must block until another thread has completed all slices yielded so far.
        """
        stream_times_ms, scan_indices = self._expiry.compute_stream_times(batch.received_ms)
        # These records change the state outside the kernels, so a slice starts at each. Other splits bound the memory.
        control_indices = {*scan_indices, *batch.forget_requests, *batch.temperatures}
        boundaries = {
            0,
            *control_indices,
            *find_slice_starts(batch.power, self._mode.max_power_readings_per_slice),
            *find_slice_starts(batch.intervals, self._mode.max_interval_readings_per_slice),
            len(batch.offsets),
        }
        for start, stop in pairwise(sorted(boundaries)):
            if wait_for_pending and (start in control_indices or self._has_new_meters(batch)):
                wait_for_pending()  # a table must not grow or shrink while another thread uses it

            # 1. Apply the expiry, forget request or temperature at the slice's first record.
            results = self._expire_idle_state(int(stream_times_ms[start])) if start in scan_indices else []
            if start in batch.forget_requests:
                results.append(self._forget_meter(batch.forget_requests[start]))
            if start in batch.temperatures:
                self.set_daily_temperature(batch.temperatures[start], int(stream_times_ms[start]))
            self._expiry.stream_time_ms = int(stream_times_ms[stop - 1])

            # 2. Find the rows of the slice's meters, and run the live model.
            record_range = range(start, stop)
            home_table = self._home_engine.table
            power_slice = build_batch_slice(
                batch.power, record_range, self._power_engine.table, home_table, batch.offsets, stream_times_ms
            )
            interval_slice = build_batch_slice(
                batch.intervals,
                record_range,
                self._home_engine.interval_table,
                home_table,
                batch.offsets,
                stream_times_ms,
            )
            live_power = (power_slice, self._run_live_model(power_slice)) if power_slice else None

            # 3. Defer the backward model and the energy and alert stages until the caller completes the slice.
            yield PendingSlice(
                stop, partial(self._complete_slice, batch, record_range, live_power, interval_slice, results)
            )

    def flush_meters(self) -> Iterator[MeterResult]:
        """Settle every meter's power at the end of the input, and yield the incomplete intervals and days."""
        meter_ids = self._home_engine.table.ids
        for start in range(0, len(meter_ids), _METERS_PER_FLUSH):
            result = self._flush_selected_meters(meter_ids[start : start + _METERS_PER_FLUSH], is_final=True)
            if not self._mode.ends_runs_on_flush:
                result.events = []
                result.runs = []
            yield result

    def load_kernels(self) -> MeterResult:
        """Load or compile the power stage's numba kernels by flushing an empty meter list. Return the empty result."""
        return self._flush_selected_meters([], is_final=False)

    def set_daily_temperature(self, temperature: DailyTemperature, stream_time_ms: int = 0) -> None:
        self._home_engine.weather.set_daily_temperature(*temperature, stream_time_ms)

    def punctuate(self, now_ms: int) -> ProcessorOutput:
        output = ProcessorOutput()
        output.add_records(Topic.REGION_NEWS, self._home_store.rollup.flush_changed_totals())
        return output

    def snapshot(self, target: SnapshotTarget, full: bool) -> Snapshot:
        header = MeterStateHeader(
            self._power_engine.layout, self._home_store.header, self._expiry.stream_time_ms, dict(self.counts)
        )
        power_snapshot = self._power_engine.table.snapshot(msgspec.json.encode(header), target, full)
        return self._home_store.extend_snapshot(power_snapshot, target, full)

    def restore(self, snapshot: Snapshot) -> None:
        header = decode_meter_header(snapshot.header)
        self._expiry.stream_time_ms = header.stream_time_ms
        self.counts.update(header.counts)
        self._power_engine.table.restore(select_power_rows(snapshot).entries)
        self._home_store.restore(snapshot, header.homes)

    def migrate_state(self, previous: Snapshot | None) -> None:
        self._reset_home_state()  # the predecessor has already counted the energy of the warm-up's readings
        self._unpublished_energy = []
        if not previous:
            return
        self._home_store.restore(previous, decode_meter_header(previous.header).homes)
        # Under another grace_s, this processor might never release the readings in the predecessor's reorder buffers.
        power_state = load_power_state(previous)
        pending_readings = drain_pending_readings(np.arange(len(power_state.meter_ids)), power_state.rows)
        pending_readings = pending_readings[pending_readings["time_ms"] < END_OF_STREAM_MS]
        _, empty_steps = self._power_engine.settle_windows(self._power_engine.flush_meters([]).windows)
        energy_rows = self._home_engine.flush_power(power_state.meter_ids, pending_readings, empty_steps, False)
        self._unpublished_energy += energy_rows.to_records(self._home_engine.table.ids)

    def reconcile_outputs(
        self, previous: Snapshot | None, published: Mapping[Topic, Iterable[bytes]]
    ) -> ProcessorOutput:
        output = ProcessorOutput()
        power_state = load_power_state(previous) if previous else None
        events = reconcile_events(self._power_engine.table, power_state, published, self._expiry.stream_time_ms)
        output.add_records(Topic.APPLIANCE_EVENTS, encode_keyed_records(events))

        home_state = (previous, decode_meter_header(previous.header).homes) if previous else None
        published_alerts = decode_valid_records(published.get(Topic.ALERTS, ()), Alert)
        alerts = self._home_store.reconcile_alerts(home_state, published_alerts)
        output.add_records(Topic.ALERTS, encode_keyed_records(alerts))

        if self._unpublished_energy:
            published_energy = decode_valid_records(published.get(Topic.APPLIANCE_ENERGY, ()), ApplianceEnergy)
            published_ids = {record.id for record in published_energy}
            missing_records = (record for record in self._unpublished_energy if record.id not in published_ids)
            output.add_records(Topic.APPLIANCE_ENERGY, encode_keyed_records(missing_records))
        self._unpublished_energy = None
        return output

    def _reset_home_state(self) -> None:
        partition = self._source.partition
        self._home_engine = HomeEngine(self._model_set, self._settings, self._mode.interval_cache_rows, partition)
        self._home_store = HomeStateStore(self._home_engine, RegionRollup(self._settings, partition))

    def _create_result(self) -> MeterResult:
        return MeterResult(self._power_engine.table.ids, self._home_engine.table.ids)

    def _has_new_meters(self, batch: MeterBatch) -> bool:
        power_row_by_id = self._power_engine.table.row_by_id
        interval_row_by_id = self._home_engine.interval_table.row_by_id
        has_power_rows = all(map(power_row_by_id.__contains__, batch.power.meter_ids))
        return not (has_power_rows and all(map(interval_row_by_id.__contains__, batch.intervals.meter_ids)))

    def _run_live_model(self, power_slice: BatchSlice) -> PowerResult:
        rows = self._power_engine.table.rows
        rows["seen_ms"][power_slice.readings.meter] = power_slice.readings.received_ms
        rows["is_apparent"][power_slice.readings.meter] = power_slice.decoded.is_apparent[
            power_slice.decoded_record_index
        ]
        return self._power_engine.process_readings(power_slice.readings)

    def _complete_next_part(self, pending_slices: Iterator[PendingSlice], batch: RecordBatch) -> BatchPart:
        """Complete and encode `pending_slices` until the output reaches `_MAX_ENERGY_RECORDS_PER_PART`, or they end."""
        record_count = len(batch.offsets)
        output = ProcessorOutput()
        for stop, complete_slice in pending_slices:
            for result in complete_slice():
                output.add_output(encode_result(result, self._build_energy_records(result), batch, self._source))
            is_full = len(output.records.get(Topic.APPLIANCE_ENERGY, ())) >= _MAX_ENERGY_RECORDS_PER_PART
            if is_full and stop < record_count:
                return BatchPart(stop, output)
        return BatchPart(record_count, output)

    def _complete_slice(
        self,
        batch: MeterBatch,
        record_range: range,
        live_power: tuple[BatchSlice, PowerResult] | None,
        interval_slice: BatchSlice | None,
        earlier_results: list[MeterResult],
    ) -> list[MeterResult]:
        """Run the stages after the live model on `record_range` of `batch`, and update `counts`.

        No other method changes `counts` during processing.
        """
        result = self._create_result()
        result.rejections = _select_decoding_rejections(batch, record_range)
        is_control_record = record_range.start in batch.forget_requests or record_range.start in batch.temperatures
        self.counts["used"] += int(is_control_record)
        self.counts["rejected"] += len(result.rejections)

        energy_by_slice: list[tuple[BatchSlice, EnergyResult]] = []
        if live_power:
            power_slice, (live_inference, status_codes, outliers) = live_power
            self.counts.update(count_status_codes(status_codes, len(outliers)))
            result.rejections += power_slice.reject_outliers(outliers, self._power_engine.table.ids)
            result.rejections += power_slice.reject_readings(status_codes)
            result.events = self._power_engine.build_events(live_inference)
            result.runs, result.settled = self._power_engine.settle_windows(live_inference.windows)
            if self._mode.computes_energy:
                energy_by_slice.append(
                    (power_slice, self._home_engine.process_power(live_inference, result.settled, power_slice.origins))
                )
        if interval_slice:
            energy_result, status_codes = self._home_engine.process_intervals(
                interval_slice.to_interval_readings(), interval_slice.origins
            )
            self.counts.update(count_status_codes(status_codes))
            result.rejections += interval_slice.reject_readings(status_codes)
            energy_by_slice.append((interval_slice, energy_result))

        if self._mode.computes_regional_totals:
            self._add_regional_totals(energy_by_slice)
        energy_results = [energy_result for _, energy_result in energy_by_slice]
        result.energy_rows = [energy_result.energy_rows for energy_result in energy_results]
        result.alerts = self._home_engine.evaluate_alerts(energy_results)
        return [*earlier_results, result]

    def _add_regional_totals(self, energy_by_slice: list[tuple[BatchSlice, EnergyResult]]) -> None:
        """Add the deltas of `energy_by_slice` to the monthly regional totals, deduplicating overlapping sources."""
        deltas_by_source = {"power": EMPTY_SOURCE_DELTAS, "intervals": EMPTY_SOURCE_DELTAS}
        for batch_slice, energy_result in energy_by_slice:
            origins = batch_slice.origins
            deltas_by_source[energy_result.energy_rows.source] = SourceDeltas(
                energy_result.deltas, origins.home, origins.record_index
            )
        zero_overlapping_deltas(
            self._home_engine.source_coverage, deltas_by_source["power"], deltas_by_source["intervals"]
        )
        for batch_slice, energy_result in energy_by_slice:
            origins = batch_slice.origins
            self._home_store.rollup.add_deltas(
                energy_result.deltas, origins.regions, origins.region_index, energy_result.zone, batch_slice.readings
            )

    def _build_energy_records(self, result: MeterResult) -> list[ApplianceEnergy]:
        energy_records = build_energy_records(result)
        if self._unpublished_energy is not None:
            self._unpublished_energy += [record for record in energy_records if record.source == "power"]
        return energy_records

    def _expire_idle_state(self, stream_time_ms: int) -> list[MeterResult]:
        power_result = self._remove_meters(self._expiry.find_idle_meters(stream_time_ms), is_final=False)
        idle_home_ids, has_removed_rows = self._home_store.expire_idle_rows(stream_time_ms)
        home_result = self._remove_meters(idle_home_ids, is_final=True)
        home_result.has_erased_state |= has_removed_rows
        return [power_result, home_result]

    def _forget_meter(self, meter_id: str) -> MeterResult:
        result = self._remove_meters([meter_id], is_final=True)
        result.has_erased_state = True  # also for an unknown `meter_id`, because `forget` waits for a checkpoint
        return result

    def _remove_meters(self, meter_ids: list[str], is_final: bool) -> MeterResult:
        """Flush and remove the power state of `meter_ids` and, if `is_final`, their energy and alert state."""
        tables = [self._power_engine.table]
        if is_final:
            tables += [self._home_engine.interval_table, self._home_engine.table]
        stored_ids = sorted(meter_id for meter_id in meter_ids if any(meter_id in table.row_by_id for table in tables))
        if not stored_ids:
            return self._create_result()

        result = self._flush_selected_meters(stored_ids, is_final)
        result.has_erased_state = True
        if is_final:
            result.alerts = self._home_engine.alert_evaluator.clear_meter_alerts(stored_ids)
        self._reindex_result(result, stored_ids)
        for table in tables:
            for meter_id in stored_ids:
                if meter_id in table.row_by_id:
                    table.remove_row(meter_id)
        return result

    def _reindex_result(self, result: MeterResult, meter_ids: list[str]) -> None:
        """Make `result` index `meter_ids` instead of the state tables, whose rows for them are about to be freed."""
        result.power_meter_ids = meter_ids
        result.home_meter_ids = meter_ids
        if result.settled:
            meter_indices = self._power_engine.table.find_id_indices(result.settled.meter, meter_ids)
            result.settled = result.settled._replace(meter=meter_indices)
        result.energy_rows = [
            energy_rows._replace(home=self._home_engine.table.find_id_indices(energy_rows.home, meter_ids))
            for energy_rows in result.energy_rows
        ]

    def _flush_selected_meters(self, meter_ids: Sequence[str], is_final: bool) -> MeterResult:
        """End the runs and windows of `meter_ids` and, if `is_final`, their incomplete intervals and days."""
        result = self._create_result()
        live_inference = self._power_engine.flush_meters(meter_ids)
        result.events = self._power_engine.build_events(live_inference)
        result.runs, result.settled = self._power_engine.settle_windows(live_inference.windows)
        if self._mode.computes_energy:
            power_rows = self._home_engine.flush_power(
                meter_ids, live_inference.released_readings, result.settled, is_final
            )
            result.energy_rows.append(power_rows)
            if is_final:
                result.energy_rows.append(self._home_engine.flush_intervals(meter_ids))
        return result


def _select_decoding_rejections(batch: MeterBatch, record_range: range) -> list[RejectedInput]:
    get_record_index = attrgetter("record_index")
    start = bisect_left(batch.rejections, record_range.start, key=get_record_index)
    stop = bisect_left(batch.rejections, record_range.stop, key=get_record_index)
    return [
        RejectedInput(record_index, int(batch.offsets[record_index]), reason, detail)
        for record_index, reason, detail in batch.rejections[start:stop]
    ]
