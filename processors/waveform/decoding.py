"""Validate a batch of `meter-samples` records, and decode its frames into columns."""

from typing import Annotated, Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from ...schemas.dead_letters import DeadLetterReason
from ...schemas.frames import (
    FRAME_FORMAT,
    FRAME_HEADER_DTYPE,
    FRAME_MAGIC,
    MAX_PHASES,
    MAX_RATE_HZ,
    MIN_RATE_HZ,
    FrameFlag,
)
from ...schemas.readings import MAX_METER_ID_LENGTH, MAX_RECORD_BYTES, MIN_TIMESTAMP_MS
from ..core.decoding import TOMBSTONE_REJECTION, TOO_LARGE_REJECTION, Rejection
from ..core.processor import RecordBatch

FrameHeader = Annotated[Any, FRAME_HEADER_DTYPE]
FrameHeaders = Annotated[Any, FRAME_HEADER_DTYPE]

_HEADER_BYTES = FRAME_HEADER_DTYPE.itemsize


class FrameColumns(NamedTuple):
    """The valid frames of a batch. Every field except `payload` has one entry per frame."""

    record_indices: NDArray[np.int64]
    """The index of the frame's record in the batch."""
    meter_ids: list[str]
    headers: FrameHeaders
    payload_offsets: NDArray[np.int64]
    """The position of the frame's first sample in `payload`, in units of the frame's sample size."""
    sample_counts: NDArray[np.int64]
    """The number of samples per channel."""
    payload: bytes
    """The concatenated values of the frames, including their headers."""

    def slice_frames(self, start: int, stop: int) -> "FrameColumns":
        return FrameColumns(
            record_indices=self.record_indices[start:stop],
            meter_ids=self.meter_ids[start:stop],
            headers=self.headers[start:stop],
            payload_offsets=self.payload_offsets[start:stop],
            sample_counts=self.sample_counts[start:stop],
            payload=self.payload,
        )


def decode_frames(batch: RecordBatch, max_ahead_ms: int) -> tuple[FrameColumns, list[Rejection], dict[int, str]]:
    """Return the valid frames of `batch`, its rejected records, and the ids of the meters to forget by record index.

    A frame is rejected if its time is more than `max_ahead_ms` after its Kafka timestamp.
    """
    record_values = [value or b"" for value in batch.values]
    value_sizes = np.fromiter(map(len, record_values), np.int64, len(record_values))
    header_bytes = b"".join([value[:_HEADER_BYTES].ljust(_HEADER_BYTES) for value in record_values])
    headers: FrameHeaders = np.frombuffer(header_bytes, FRAME_HEADER_DTYPE)
    meter_id_by_key = {key: _decode_meter_id(key) for key in set(batch.keys)}
    meter_ids = [meter_id_by_key[key] for key in batch.keys]

    sample_bytes = headers["sample_bytes"].astype(np.int64)
    bytes_per_instant = np.maximum(2 * sample_bytes * headers["phases"], 1)
    sample_counts, trailing_bytes = np.divmod(value_sizes - _HEADER_BYTES, bytes_per_instant)
    time_ms = headers["time_us"] // 1000
    is_forget_request = (headers["flags"] & FrameFlag.FORGET != 0) & (value_sizes == _HEADER_BYTES)

    has_value = np.array([value is not None for value in batch.values], np.bool_)
    has_header = (value_sizes >= _HEADER_BYTES) & (headers["magic"] == FRAME_MAGIC)
    has_meter_id = np.array(list(map(bool, meter_ids)), np.bool_)
    has_valid_phase_count = (headers["phases"] >= 1) & (headers["phases"] <= MAX_PHASES)
    has_valid_rate = (headers["rate_hz"] >= MIN_RATE_HZ) & (headers["rate_hz"] <= MAX_RATE_HZ)
    has_complete_samples = (sample_counts > 0) & (trailing_bytes == 0)
    has_valid_time = (time_ms >= MIN_TIMESTAMP_MS) & (time_ms <= np.array(batch.received_ms, np.int64) + max_ahead_ms)
    # A record is rejected for the first check that it fails.
    checks: list[tuple[NDArray[np.bool_], DeadLetterReason, str]] = [
        (has_value, *TOMBSTONE_REJECTION),
        (value_sizes <= MAX_RECORD_BYTES, *TOO_LARGE_REJECTION),
        (has_header, "malformed", "The value does not start with a frame header."),
        (headers["format"] == FRAME_FORMAT, "malformed", f"The frame format must be {FRAME_FORMAT}."),
        (has_meter_id, "wrong_key", "The record's key must be its meter id, in UTF-8."),
        (has_valid_phase_count, "malformed", f"The number of phases must be 1 to {MAX_PHASES}."),
        ((sample_bytes == 2) | (sample_bytes == 4), "malformed", "The sample size must be 2 or 4 bytes."),
        (has_valid_rate, "malformed", f"The sample rate must be {MIN_RATE_HZ} to {MAX_RATE_HZ} Hz."),
        (headers["first_sample"] >> 62 == 0, "malformed", "The first sample's sequence number must be 0 to 2^62."),
        (is_forget_request | has_complete_samples, "malformed", "The frame is empty, or ends in a partial sample."),
        (
            is_forget_request | has_valid_time,
            "bad_timestamp",
            "The time is before 2000, or more than max_ahead_s in the future.",
        ),
    ]
    is_valid = np.ones(len(record_values), np.bool_)
    rejections = []
    for has_passed, reason, detail in checks:
        rejections += [
            Rejection(record_index, reason, detail) for record_index in np.flatnonzero(is_valid & ~has_passed).tolist()
        ]
        is_valid &= has_passed

    record_indices = np.flatnonzero(is_valid & ~is_forget_request)
    record_index_list = record_indices.tolist()
    frame_sizes = value_sizes[record_indices]
    # The size of every valid frame is a multiple of four bytes, so both sample types stay aligned in the payload.
    payload_byte_offsets = frame_sizes.cumsum() - frame_sizes + _HEADER_BYTES
    frames = FrameColumns(
        record_indices=record_indices,
        meter_ids=[meter_ids[record_index] for record_index in record_index_list],
        headers=headers[record_indices],
        payload_offsets=payload_byte_offsets // sample_bytes[record_indices],
        sample_counts=sample_counts[record_indices],
        payload=b"".join([record_values[record_index] for record_index in record_index_list]),
    )
    forget_requests = {
        record_index: meter_ids[record_index] for record_index in np.flatnonzero(is_valid & is_forget_request).tolist()
    }
    return frames, rejections, forget_requests


def _decode_meter_id(key: bytes | None) -> str:
    """Return the meter id in `key`, or an empty string if `key` is missing, too long or not UTF-8."""
    try:
        meter_id = (key or b"").decode()
    except UnicodeDecodeError:
        return ""
    return meter_id if len(meter_id) <= MAX_METER_ID_LENGTH else ""
