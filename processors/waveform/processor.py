"""The processor of one `meter-samples` partition, which computes classifications and power readings from frames."""

from collections import Counter
from collections.abc import Iterable, Mapping
from itertools import pairwise

import msgspec
import numpy as np
from numpy.typing import NDArray

from ...models.waveform.model import WaveformModel
from ...schemas.classifications import ApplianceClassification
from ...schemas.dead_letters import DeadLetter, DeadLetterReason
from ...schemas.readings import PowerRecord
from ...schemas.times import from_epoch_ms, to_epoch_ms
from ...schemas.topics import Topic
from ..core.dead_letters import InputPartition, encode_dead_letters
from ..core.expiry import IdleExpiry
from ..core.processor import (
    Processor,
    ProcessorOutput,
    RecordBatch,
    Snapshot,
    SnapshotTarget,
    compute_fingerprint,
    decode_valid_records,
    decode_versioned_header,
    encode_keyed_records,
)
from ..core.state_table import StateTable
from .classification import SwitchingEvent, classify_switching_events
from .cycles import MAX_MAINS_HZ, MIN_MAINS_HZ, MIN_RMS_VOLTS
from .decoding import FrameColumns, decode_frames
from .ordering import FRAME_ACCEPTED, FRAME_BAD_SAMPLES, FRAME_DUPLICATE, FRAME_LATE
from .settings import WaveformSettings
from .state import (
    ERROR_CLIPPED,
    ERROR_FRAMES_LOST,
    ERROR_NO_VOLTAGE,
    ERROR_REVERSED_POLARITY,
    SIGNAL_ERROR_REASONS,
    STATE_FORMAT,
    WAVEFORM_ROW_DTYPE,
    WaveformStateHeader,
)
from .tracking import TrackingParameters, track_frames

_COUNTER_NAMES = {
    FRAME_ACCEPTED: "used",
    FRAME_DUPLICATE: "duplicate",
    FRAME_LATE: "late",
    FRAME_BAD_SAMPLES: "rejected",
}
_FRAME_REJECTIONS: dict[int, tuple[DeadLetterReason, str]] = {
    FRAME_DUPLICATE: ("repeated", "The frame's samples have already been processed."),
    FRAME_LATE: ("late", "The frame is older than the last processed frame."),
    FRAME_BAD_SAMPLES: ("bad_samples", "A sample or a scale is not a number, or exceeds a million volts or amperes."),
}
_SIGNAL_ERROR_TEMPLATES = {
    ERROR_FRAMES_LOST: "The previous samples end at {time}, and this frame is not contiguous with them.",
    ERROR_NO_VOLTAGE: (
        f"At {{time}}, a phase has no stable voltage of {MIN_MAINS_HZ} to {MAX_MAINS_HZ} Hz and over {MIN_RMS_VOLTS} V."
    ),
    ERROR_CLIPPED: "At {time}, a channel is clipped at its peaks.",
    ERROR_REVERSED_POLARITY: (
        "At {time}, the power is negative. Reverse the current sensor, or set the exports flag if the meter exports."
    ),
}


class WaveformProcessor(Processor):
    """Processes the frames of one partition. `topic` and `partition` identify the input in its dead letters."""

    def __init__(
        self, model: WaveformModel, settings: WaveformSettings, topic: str = Topic.METER_SAMPLES, partition: int = 0
    ) -> None:
        self._model = model
        self._table = StateTable(WAVEFORM_ROW_DTYPE)
        self._input_partition = InputPartition(str(topic), partition)
        self._expiry = IdleExpiry(self._table, settings.idle_expiry_s)
        self._max_ahead_ms = round(settings.max_ahead_s * 1000)
        self._parameters = TrackingParameters(
            min_change_va=float(settings.min_change_va),
            power_interval_us=settings.power_interval_s * 10**6,
            use_median=model.manifest.use_median,
        )
        self.fingerprint = compute_fingerprint(STATE_FORMAT, model.id, settings, WaveformSettings)
        self.counts = Counter(dict.fromkeys(_COUNTER_NAMES.values(), 0))

    @property
    def meter_count(self) -> int:
        return len(self._table.row_by_id)

    def process(self, batch: RecordBatch) -> ProcessorOutput:
        frames, rejections, forget_requests = decode_frames(batch, self._max_ahead_ms)
        self.counts["rejected"] += len(rejections)
        self.counts["used"] += len(forget_requests)
        dead_letters = [
            (rejection.record_index, self._input_partition.build_dead_letter(batch, *rejection))
            for rejection in rejections
        ]
        output = ProcessorOutput()
        events = []
        stream_time_ms, expiry_indices = self._expiry.advance_stream_time(batch.received_ms)
        # Split the batch wherever meters are removed, so that each removal takes effect at its own record.
        for start_index, stop_index in pairwise(sorted({0, *expiry_indices, *forget_requests, len(stream_time_ms)})):
            if start_index in expiry_indices:
                self._remove_meters(self._expiry.find_idle_meters(int(stream_time_ms[start_index])), output)
            if start_index in forget_requests:
                self._forget_meter(forget_requests[start_index], int(stream_time_ms[start_index]), output)
            frame_start, frame_stop = frames.record_indices.searchsorted([start_index, stop_index]).tolist()
            if frame_start < frame_stop:
                frame_slice = frames.slice_frames(frame_start, frame_stop)
                events += self._process_frames(batch, frame_slice, stream_time_ms, output, dead_letters)
        classifications = classify_switching_events(self._model, events)
        output.add_records(Topic.APPLIANCE_CLASSIFICATIONS, encode_keyed_records(classifications))
        output.add_records(Topic.DEAD_LETTERS, encode_dead_letters(dead_letters))
        return output

    def _process_frames(
        self,
        batch: RecordBatch,
        frames: FrameColumns,
        stream_time_ms: NDArray[np.int64],
        output: ProcessorOutput,
        dead_letters: list[tuple[int, DeadLetter]],
    ) -> list[SwitchingEvent]:
        """Return the switching events in `frames`. Add their power readings to `output`, and extend `dead_letters`."""
        meter_ids = frames.meter_ids
        record_indices = frames.record_indices.tolist()
        row_indices = self._table.get_or_create_rows(meter_ids)
        rows = self._table.rows
        rows["seen_ms"][row_indices] = stream_time_ms[frames.record_indices]
        status_codes, tracking_result = track_frames(frames, row_indices, rows, self._parameters)
        for status_code, frame_count in enumerate(np.bincount(status_codes).tolist()):
            self.counts[_COUNTER_NAMES[status_code]] += frame_count

        for frame_index in np.flatnonzero(status_codes).tolist():
            record_index = record_indices[frame_index]
            reason, detail = _FRAME_REJECTIONS[status_codes[frame_index]]
            dead_letter = self._input_partition.build_dead_letter(batch, record_index, reason, detail)
            dead_letters.append((record_index, _strip_value(dead_letter) if reason == "repeated" else dead_letter))
        for frame_index, error_code, time_us in tracking_result.signal_errors:
            record_index = record_indices[frame_index]
            reason = SIGNAL_ERROR_REASONS[error_code]
            formatted_time = from_epoch_ms(time_us // 1000).isoformat(timespec="milliseconds")
            detail = _SIGNAL_ERROR_TEMPLATES[error_code].format(time=formatted_time)
            dead_letter = self._input_partition.build_dead_letter(batch, record_index, reason, detail)
            dead_letters.append((record_index, _strip_value(dead_letter)))

        power_records = (
            PowerRecord(meter_ids[frame_index], from_epoch_ms(interval_start_us // 1000), round(power_w, 1))
            for frame_index, interval_start_us, power_w in tracking_result.power_readings
        )
        output.add_records(Topic.AGGREGATE_POWER, encode_keyed_records(power_records))
        return [
            SwitchingEvent(meter_ids[frame_index], start_us // 1000, settled_us // 1000, steady_cycles)
            for frame_index, start_us, settled_us, steady_cycles in tracking_result.switching_events
            if start_us // 1000 > rows["suppressed_until_ms"][row_indices[frame_index]]
        ]

    def _forget_meter(self, meter_id: str, time_ms: int, output: ProcessorOutput) -> None:
        self._remove_meters([meter_id], output)
        # The forwarded request comes after the meter's power readings, so they cannot recreate its state downstream.
        request = PowerRecord(meter_id, from_epoch_ms(time_ms), forget=True)
        output.add_records(Topic.AGGREGATE_POWER, encode_keyed_records([request]))
        output.has_erased_state = True

    def _remove_meters(self, meter_ids: list[str], output: ProcessorOutput) -> None:
        for meter_id in meter_ids:
            if meter_id in self._table.row_by_id:
                self._table.remove_row(meter_id)
                output.has_erased_state = True

    def snapshot(self, target: SnapshotTarget, full: bool) -> Snapshot:
        header = msgspec.json.encode(WaveformStateHeader(self._expiry.stream_time_ms, dict(self.counts)))
        return self._table.snapshot(header, target, full)

    def restore(self, snapshot: Snapshot) -> None:
        header = decode_versioned_header(snapshot.header, WaveformStateHeader, STATE_FORMAT)
        self._expiry.stream_time_ms = header.stream_time_ms
        self.counts = Counter(header.counts)
        self._table.restore(snapshot.entries)

    def reconcile_outputs(
        self, previous: Snapshot | None, published: Mapping[Topic, Iterable[bytes]]
    ) -> ProcessorOutput:
        """Suppress the classifications that are in `published`. No classification needs a closing record."""
        published_values = published.get(Topic.APPLIANCE_CLASSIFICATIONS, ())
        for classification in decode_valid_records(published_values, ApplianceClassification):
            row_indices = self._table.get_or_create_rows([classification.meter_id])
            self._table.rows["suppressed_until_ms"][row_indices] = to_epoch_ms(classification.detected_at) - 1
        return ProcessorOutput()


def _strip_value(dead_letter: DeadLetter) -> DeadLetter:
    """Return `dead_letter` without its value, for a frame whose samples have been processed."""
    return msgspec.structs.replace(dead_letter, value=None)
