"""Convert the recent records of a meter to chart series. Times are epoch milliseconds, and power is in watts."""

from collections.abc import Iterator
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from ...processors.meter.decoding import DecodedReadings
from ...schemas.energy import ApplianceEnergy
from ...schemas.events import ApplianceEvent
from ...schemas.readings import MAX_POWER_W, MIN_TIMESTAMP_MS
from ...schemas.runs import ApplianceRun
from ...schemas.times import to_epoch_ms
from ...schemas.topics import Topic
from ...streams.settings import Settings
from ..pages.stack_order import EXPORT_SERIES, sort_in_stack_order
from .record_range import RecordRangesByTopic
from .records import decode_output_records, decode_power_readings

_TIMELINE_STEP_COUNT = 1440
_MAX_DAILY_BARS = 31
_STREAM_TIME_READING_COUNT = 3
_HOUR_MS = 3_600_000
_JOULES_PER_KWH = 3.6e6


class RunSpan(NamedTuple):
    """A time range in which an appliance is drawn at a constant power."""

    appliance: str
    start_ms: int
    end_ms: int
    power_w: float


class MainsSeries(NamedTuple):
    """The valid power readings of a meter, sorted by time, with one reading per timestamp."""

    time_ms: NDArray[np.int64]
    watts: NDArray[np.float64]
    stream_time_ms: int
    """The median timestamp of the last three readings received. The median is robust to one outlier."""


def build_meter_view(settings: Settings, record_ranges: RecordRangesByTopic, hours: int) -> dict[str, Any]:
    """Return the chart fields of `/api/meter` for the last `hours` of event time in `record_ranges`."""

    def decode_valid_records(topic: Topic) -> list[Any]:
        records = decode_output_records(settings, topic, record_ranges[topic].to_batch())
        return [record for record in records if record is not None]

    power_batch = record_ranges[Topic.AGGREGATE_POWER].to_batch()
    readings = decode_power_readings(settings, power_batch)
    events = decode_valid_records(Topic.APPLIANCE_EVENTS)
    runs = decode_valid_records(Topic.APPLIANCE_RUNS)
    energy_records = _select_latest_revisions(decode_valid_records(Topic.APPLIANCE_ENERGY))

    mains = _build_mains_series(readings, np.array(power_batch.received_ms, np.int64), settings.max_ahead_s)
    run_spans = list(_iter_run_spans(events, runs, mains.stream_time_ms))
    day_records = [record for record in energy_records if record.period == "day"]
    interval_records = [record for record in energy_records if record.period == "interval"]
    if interval_records:
        cutoff_ms = to_epoch_ms(interval_records[-1].end) - hours * _HOUR_MS
        interval_records = [record for record in interval_records if to_epoch_ms(record.end) > cutoff_ms]

    if len(mains.time_ms):
        timeline = _build_power_timeline(mains, run_spans, hours, settings.max_gap_s)
    else:
        timeline = _build_interval_timeline(interval_records)
    return {
        "known": any(record_ranges.values()),
        "timeline": timeline,
        "intervals": _build_energy_bars(interval_records),
        "days": _build_energy_bars(day_records[-_MAX_DAILY_BARS:]),
        "reach": {
            topic: {
                "offsets": record_range.offset_count,
                "whole": record_range.is_complete,
                "since_ms": record_range.start_received_ms,
            }
            for topic, record_range in record_ranges.items()
        },
    }


def _build_mains_series(readings: DecodedReadings, received_ms: NDArray[np.int64], max_ahead_s: float) -> MainsSeries:
    """Drop the invalid and duplicate `readings`. `received_ms` is the Kafka timestamp of each record in their batch."""
    readings_per_record = np.diff(readings.first_reading_index)
    max_time_ms = received_ms[readings.record_index].repeat(readings_per_record) + max_ahead_s * 1000
    has_valid_power = np.abs(readings.watts) <= MAX_POWER_W
    has_valid_time = (readings.time_ms >= MIN_TIMESTAMP_MS) & (readings.time_ms <= max_time_ms)
    is_valid = has_valid_power & has_valid_time

    valid_time_ms = readings.time_ms[is_valid]
    unique_time_ms, first_indexes = np.unique(valid_time_ms, return_index=True)
    recent_time_ms = np.sort(valid_time_ms[-_STREAM_TIME_READING_COUNT:])
    stream_time_ms = int(recent_time_ms[len(recent_time_ms) // 2]) if len(recent_time_ms) else 0
    return MainsSeries(unique_time_ms, readings.watts[is_valid][first_indexes], stream_time_ms)


def _iter_run_spans(events: list[ApplianceEvent], runs: list[ApplianceRun], stream_time_ms: int) -> Iterator[RunSpan]:
    """Yield a span for each of `runs` that is not retracted, and for each `on` event in `events` without a run."""
    for run in runs:
        start_ms = to_epoch_ms(run.start)
        end_ms = to_epoch_ms(run.end)
        if run.status != "retracted" and end_ms > start_ms:
            mean_power_w = run.energy_kwh * 1000 * _HOUR_MS / (end_ms - start_ms)
            yield RunSpan(run.appliance, start_ms, end_ms, mean_power_w)

    settled_event_ids = {run.event_id for run in runs}
    open_events: dict[str, ApplianceEvent] = {}
    for event in events:
        on_event = open_events.pop(event.appliance, None)
        if on_event is not None:
            yield _create_live_span(on_event, end_ms=to_epoch_ms(event.timestamp))
        if event.state == "on" and event.id not in settled_event_ids:
            open_events[event.appliance] = event
    for on_event in open_events.values():
        yield _create_live_span(on_event, end_ms=max(stream_time_ms, to_epoch_ms(on_event.detected_at)))


def _create_live_span(on_event: ApplianceEvent, end_ms: int) -> RunSpan:
    return RunSpan(on_event.appliance, to_epoch_ms(on_event.timestamp), end_ms, on_event.power_w)


def _build_power_timeline(mains: MainsSeries, run_spans: list[RunSpan], hours: int, max_gap_s: float) -> dict[str, Any]:
    """Resample `mains`, which must not be empty, and `run_spans` to about `_TIMELINE_STEP_COUNT` equal steps."""
    max_gap_ms = round(max_gap_s * 1000)
    end_ms = int(mains.time_ms[mains.time_ms <= mains.stream_time_ms + max_gap_ms][-1])
    earliest_ms = min([int(mains.time_ms[0]), *(span.start_ms for span in run_spans)])
    start_ms = max(end_ms - hours * _HOUR_MS, earliest_ms)
    step_s = -((start_ms - end_ms) // (_TIMELINE_STEP_COUNT * 1000))  # This is a ceiling division.
    step_ms = 1000 * max(step_s, 1)
    step_starts_ms = np.arange(start_ms // step_ms, end_ms // step_ms + 1) * step_ms

    # The peak of a step is the maximum of its own readings and of the reading that is forward-filled to its start.
    previous_indexes = np.searchsorted(mains.time_ms, step_starts_ms, "right") - 1
    time_to_next_reading_ms = np.append(np.diff(mains.time_ms), 0)
    is_forward_filled = (previous_indexes >= 0) & (time_to_next_reading_ms[previous_indexes] <= max_gap_ms)
    peak_w = np.where(is_forward_filled, mains.watts[previous_indexes], np.nan)
    is_in_range = (mains.time_ms >= step_starts_ms[0]) & (mains.time_ms <= end_ms)
    step_indexes = (mains.time_ms[is_in_range] - step_starts_ms[0]) // step_ms
    np.fmax.at(peak_w, step_indexes, mains.watts[is_in_range])

    power_by_appliance: dict[str, NDArray[np.float64]] = {}
    for span in run_spans:
        first_step_index, end_step_index = np.searchsorted(step_starts_ms, [span.start_ms - step_ms + 1, span.end_ms])
        if end_step_index > first_step_index:
            # `peak_w * 0` is NaN in the gaps of the mains, and zero elsewhere.
            power_w = power_by_appliance.setdefault(span.appliance, peak_w * 0)
            power_w[first_step_index:end_step_index] = np.fmax(power_w[first_step_index:end_step_index], span.power_w)
    series = [
        {"name": appliance, "values": power_by_appliance[appliance].round().tolist()}
        for appliance in sorted(power_by_appliance)
    ]
    return {"start": step_starts_ms.tolist(), "step": step_ms, "mains": peak_w.round().tolist(), "series": series}


def _select_latest_revisions(energy_records: list[ApplianceEnergy]) -> list[ApplianceEnergy]:
    """Return the last revision of each of `energy_records`, if its `covered_s` is positive, sorted by `start`.

    Only one source is kept, and `power` has precedence, because both sources together would count the energy twice.
    """
    latest_records_by_id = {record.id: record for record in energy_records}
    latest_records = sorted(latest_records_by_id.values(), key=lambda record: record.start)
    source = "power" if any(record.source == "power" for record in latest_records) else "intervals"
    return [record for record in latest_records if record.source == source and record.covered_s > 0]


def _get_period_bounds(records: list[ApplianceEnergy]) -> dict[str, Any]:
    return {
        "start": [to_epoch_ms(record.start) for record in records],
        "end": [to_epoch_ms(record.end) for record in records],
    }


def _build_interval_timeline(interval_records: list[ApplianceEnergy]) -> dict[str, Any]:
    """Return the mean net power of each of `interval_records`, as the timeline of a meter without power readings."""
    mean_power_w = [
        (record.import_kwh - record.export_kwh) * _JOULES_PER_KWH / record.covered_s for record in interval_records
    ]
    return _get_period_bounds(interval_records) | {"mains": mean_power_w}


def _build_energy_bars(records: list[ApplianceEnergy]) -> dict[str, Any]:
    """Return one series for each end use in `records`, and a negative series for the export if there is any."""
    end_uses = {end_use for record in records for end_use in record.energy_kwh}
    series = [
        {"name": end_use, "values": [record.energy_kwh.get(end_use, 0) for record in records]}
        for end_use in sort_in_stack_order(end_uses)
    ]
    if any(record.export_kwh for record in records):
        series.append({"name": EXPORT_SERIES, "values": [-record.export_kwh for record in records]})
    return _get_period_bounds(records) | {"series": series}
