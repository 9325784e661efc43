"""The records of the `meter-samples` topic: binary frames of voltage and current, keyed by meter id."""

from datetime import datetime
from enum import IntFlag
from typing import Any

import numpy as np
from numpy.typing import ArrayLike, NDArray

from .errors import WattsiftError
from .readings import MAX_RECORD_BYTES

FRAME_MAGIC = b"WSWF"
FRAME_FORMAT = 1
MIN_RATE_HZ = 2000
MAX_RATE_HZ = 50_000
MAX_PHASES = 3

FRAME_HEADER_DTYPE = np.dtype(
    [
        ("magic", "S4"),
        ("format", "u1"),
        ("phases", "u1"),
        ("sample_bytes", "u1"),  # 2 for int16, or 4 for float32.
        ("flags", "u1"),
        ("first_sample", "<i8"),  # The index of the first sample, from any origin, for detecting gaps.
        ("time_us", "<i8"),  # The time of the first sample, since the Unix epoch.
        ("rate_hz", "<f8"),
        ("volts_per_unit", "<f4"),
        ("amperes_per_unit", "<f4"),
    ]
)
"""Little-endian samples follow the header in time order. Each has the voltages by phase, and then the currents."""


class FrameFlag(IntFlag):
    """The bits of the `flags` field of a frame header."""

    LAST = 1
    """The capture ends with this frame, so an unsettled switching event is classified from the available samples."""
    EXPORTS = 2
    """There is generation behind the meter. Without this flag, negative power indicates a reversed sensor."""
    FORGET = 4
    """Erase the meter's state. A frame with this flag has no samples."""


def _pack_header(
    *,
    phase_count: int,
    sample_bytes: int,
    flags: FrameFlag,
    first_sample: int,
    time_us: int,
    rate_hz: float,
    scale_factors: tuple[float, float],
) -> bytes:
    """Return a frame header. `scale_factors` contains `volts_per_unit` and `amperes_per_unit`."""
    header_fields = (FRAME_MAGIC, FRAME_FORMAT, phase_count, sample_bytes, flags, first_sample, time_us, rate_hz)
    return np.array(header_fields + scale_factors, FRAME_HEADER_DTYPE).tobytes()


FORGET_FRAME = _pack_header(
    phase_count=1,
    sample_bytes=2,
    flags=FrameFlag.FORGET,
    first_sample=0,
    time_us=0,
    rate_hz=MIN_RATE_HZ,
    scale_factors=(1, 1),
)


def validate_sample_rate(rate_hz: float) -> None:
    """Raise `WattsiftError` unless `rate_hz` is between MIN_RATE_HZ and MAX_RATE_HZ."""
    if not MIN_RATE_HZ <= rate_hz <= MAX_RATE_HZ:
        raise WattsiftError(f"The sample rate is {rate_hz:g} Hz, and must be {MIN_RATE_HZ} to {MAX_RATE_HZ} Hz.")


class FrameEncoder:
    """Encodes the contiguous samples of one meter as frames. Create a new encoder after a gap.

    int16 arrays are sent unchanged, and the receiver multiplies them by `volts_per_unit` and `amperes_per_unit`.
    Arrays of other types are sent as float32. Set `exports` if there is generation behind the meter.

    >>> from datetime import UTC
    >>> encoder = FrameEncoder(6400, datetime(2026, 3, 4, tzinfo=UTC))
    >>> [len(frame) for frame in encoder.encode(np.zeros(8000), np.zeros(8000))]
    [51240, 12840]
    """

    def __init__(
        self,
        rate_hz: float,
        start: datetime,
        volts_per_unit: float = 1.0,
        amperes_per_unit: float = 1.0,
        exports: bool = False,
    ) -> None:
        validate_sample_rate(rate_hz)
        if start.tzinfo is None:
            raise WattsiftError("The start time needs a time zone.")
        self._rate_hz = rate_hz
        self._scale_factors = (volts_per_unit, amperes_per_unit)
        self._start_us = round(start.timestamp() * 1e6)
        self._flags = FrameFlag.EXPORTS if exports else FrameFlag(0)
        self._encoded_sample_count = 0

    def encode(
        self, voltage: ArrayLike, current: ArrayLike, frame_samples: int | None = None, last: bool = False
    ) -> list[bytes]:
        """Return the frames for the next `voltage` and `current`, each of shape (samples,) or (samples, phases).

        A frame contains `frame_samples` samples, by default one second, but no more than fit in a record. Set `last`
        to mark the end of the capture.
        """
        samples = _interleave_channels(np.asarray(voltage), np.asarray(current))
        channel_count = samples.shape[1]
        max_frame_samples = (MAX_RECORD_BYTES - FRAME_HEADER_DTYPE.itemsize) // (channel_count * samples.itemsize)
        samples_per_frame = min(frame_samples or round(self._rate_hz), max_frame_samples)
        frames = []
        for start_index in range(0, len(samples), samples_per_frame):
            stop_index = start_index + samples_per_frame
            first_sample_index = self._encoded_sample_count + start_index
            is_final_frame = last and stop_index >= len(samples)
            header = _pack_header(
                phase_count=channel_count // 2,
                sample_bytes=samples.itemsize,
                flags=self._flags | FrameFlag.LAST if is_final_frame else self._flags,
                first_sample=first_sample_index,
                time_us=self._start_us + round(first_sample_index * 1e6 / self._rate_hz),
                rate_hz=self._rate_hz,
                scale_factors=self._scale_factors,
            )
            frames.append(header + samples[start_index:stop_index].data)
        self._encoded_sample_count += len(samples)
        return frames


def _interleave_channels(voltage: NDArray[Any], current: NDArray[Any]) -> NDArray[Any]:
    """Return `voltage` and `current` as one contiguous array of shape (samples, 2 * phases), in the wire dtype."""
    valid_phase_shapes = [(), *((phase_count,) for phase_count in range(1, MAX_PHASES + 1))]
    if voltage.shape != current.shape or voltage.shape[1:] not in valid_phase_shapes:
        raise WattsiftError(
            f"Voltage and current must both be (samples,) or (samples, phases), with at most {MAX_PHASES} phases. "
            f"They are {voltage.shape} and {current.shape}."
        )
    sample_dtype = "<i2" if voltage.dtype == current.dtype == np.int16 else "<f4"
    return np.ascontiguousarray(np.column_stack([voltage, current]), sample_dtype)
