"""The stored state of a waveform meter. The order and the types of the dtype fields are part of STATE_FORMAT."""

from typing import Annotated, Any

import msgspec
import numpy as np
from msgspec import Struct

from ...models.waveform.features import POINTS_PER_CYCLE
from ...schemas.dead_letters import DeadLetterReason
from ...schemas.frames import MAX_PHASES
from ...schemas.times import from_epoch_ms
from ..core.state_table import unpack_rows

STATE_FORMAT = 1

MAX_CHANNELS = 2 * MAX_PHASES
"""Each phase has a voltage channel followed by a current channel. Unused channels stay zero, and use no storage."""
WINDOW_CYCLES = 20
"""The number of cycles that are averaged into a steady-state cycle."""
SETTLING_CYCLES = 30
"""The number of cycles that must agree before the current counts as steady after a transient."""

DETECTOR_FEATURE_COUNT = 5
"""The number of features that the detector uses per cycle and phase.

They are the real and imaginary parts of the current's first and third harmonics in VA, and then the RMS voltage.
"""
ACTIVE_POWER_INDEX = 0
REACTIVE_POWER_INDEX = 1
RMS_VOLTAGE_INDEX = 4

SIGNAL_ERROR_REASONS: tuple[DeadLetterReason, ...] = ("frames_lost", "no_voltage", "clipped", "reversed_polarity")
"""The dead letter reason of each error code."""
ERROR_NONE = -1
ERROR_FRAMES_LOST = 0
ERROR_NO_VOLTAGE = 1
ERROR_CLIPPED = 2
ERROR_REVERSED_POLARITY = 3

# The observed direction of power flow in a phase. The kernels compare these values, so their order matters.
FLOW_UNKNOWN = 0
FLOW_EXPORT_ONLY = 1
FLOW_IMPORT = 2
FLOW_BIDIRECTIONAL = 3
"""The meter's frames have the EXPORTS flag, so power may flow in either direction."""

_MAX_CARRYOVER_SAMPLES = 1400
"""One cycle of 42 Hz at a sample rate of 50 kHz, plus the interpolation filter's half-width on both sides."""

CLIP_LEVEL_DTYPE = np.dtype(
    [
        ("magnitude_bits", "<i4"),  # the float32 bit pattern of the level at which the channel appears to clip
        ("is_confirmed", "<i4"),  # whether two cycles have had a plateau at that level
        ("checksum", "<i8"),  # the sum of the previous cycle's magnitude bits
    ]
)
ClipLevel = Annotated[Any, CLIP_LEVEL_DTYPE]
ClipLevels = Annotated[Any, CLIP_LEVEL_DTYPE]

# Sample positions are sequence numbers, counted as in the `first_sample` field of a frame header.
STREAM_STATE_DTYPE = np.dtype(
    [
        ("segment_start_sample", "<i8"),  # the first sample of the current contiguous segment
        ("next_sample", "<i8"),  # the sample at which the next frame is expected to start
        ("end_us", "<i8"),  # the time of `next_sample`
        ("anchor_sample", "<i8"),  # sample times are computed from this sample, so frame lengths don't affect them
        ("anchor_us", "<i8"),  # the time of `anchor_sample`
        ("pre_restart_next_sample", "<i8"),  # `next_sample` before the meter last restarted its counter
        ("pre_restart_end_us", "<i8"),  # `end_us` before that restart
        ("rate_hz", "<f8"),
        ("phase_count", "<i8"),  # 0 until the first frame is accepted
        ("flow_directions", "<i8", (MAX_PHASES,)),  # a FLOW_ value per phase
        ("reverse_flow_cycle_count", "<i8"),  # consecutive cycles with an undeclared export
        ("is_last_cycle_invalid", "<i8"),
        ("is_capture_ended", "<i8"),  # whether the previous frame had the LAST flag
        ("last_error_us", "<i8", (len(SIGNAL_ERROR_REASONS),)),  # by error code
        ("scan_position", "<i8"),  # the next sample to examine for a zero crossing
        ("search_start", "<i8"),  # the sample after the last zero crossing, or the sample at which the search began
        ("crossing_offset", "<f8"),  # the fraction of a sample by which that crossing precedes `search_start`
        ("is_locked", "<i8"),  # whether `search_start` follows a zero crossing
        ("low_voltage_sample_count", "<i8"),  # samples below the hysteresis threshold in this negative half-cycle
        ("period_samples", "<f8"),  # the length of the last cycle, or 0 if it was invalid
        ("carryover_count", "<i8"),  # the samples per channel in the row's `carryover`
        ("power_interval_index", "<i8"),  # the power interval that is being accumulated, counted from the epoch
        ("energy_j", "<f8"),  # accumulated in that interval
        ("covered_s", "<f8"),  # the total duration of the cycles in `energy_j`
    ]
)
StreamState = Annotated[Any, STREAM_STATE_DTYPE]
StreamStates = Annotated[Any, STREAM_STATE_DTYPE]

DETECTOR_STATE_DTYPE = np.dtype(
    [
        ("cycle_count", "<i8"),  # since the last reset
        ("steady_cycle_count", "<i8"),  # since the last reset; the end of a transient sets it to WINDOW_CYCLES
        ("transient_cycle_count", "<i8"),  # since the transient began, or 0 in the steady state
        ("skipped_cycle_count", "<i8"),  # consecutive invalid cycles
        ("reference_cycle_count", "<i8"),  # the cycles that were averaged into the reference
        ("reference_uncertainty", "<f8"),  # VA squared, between the first and last cycles of a short reference
        ("transient_start_us", "<i8"),
        ("peak_va", "<f8"),  # the largest distance from the reference during the transient
        ("short_term_noise", "<f8"),  # VA squared, between pairs of cycles
        ("long_term_noise", "<f8"),  # VA squared, between windows
        ("cycle_start_us", "<i8", (SETTLING_CYCLES,)),  # a ring buffer, indexed by `cycle_count`
        ("cycle_features", "<f8", (SETTLING_CYCLES, MAX_PHASES, DETECTOR_FEATURE_COUNT)),  # indexed in the same way
        ("window_features", "<f8", (2, MAX_PHASES, DETECTOR_FEATURE_COUNT)),  # of the reference, then of the candidate
    ]
)
DetectorState = Annotated[Any, DETECTOR_STATE_DTYPE]
DetectorStates = Annotated[Any, DETECTOR_STATE_DTYPE]

WAVEFORM_ROW_DTYPE = np.dtype(
    [
        ("seen_ms", "<i8"),
        ("suppressed_until_ms", "<i8"),  # a previous processor has published the classifications up to this time
        ("stream", STREAM_STATE_DTYPE),
        ("detector", DETECTOR_STATE_DTYPE),
        ("clip_levels", CLIP_LEVEL_DTYPE, (MAX_CHANNELS,)),
        # A ring buffer of the last WINDOW_CYCLES cycles, followed by the reference cycle and the candidate cycle.
        ("cycle_buffer", "<f4", (MAX_CHANNELS, WINDOW_CYCLES + 2, POINTS_PER_CYCLE)),
        # The samples of the incomplete cycle at the end of the previous frame.
        ("carryover", "<f4", (MAX_CHANNELS, _MAX_CARRYOVER_SAMPLES)),
    ]
)
WaveformRows = Annotated[Any, WAVEFORM_ROW_DTYPE]


class WaveformStateHeader(Struct, frozen=True):
    stream_time_ms: int = msgspec.field(name="clock_ms")
    counts: dict[str, int]
    format: int = STATE_FORMAT


def describe_waveform_state(packed_row: bytes) -> dict[str, Any]:
    """Return the fields of a meter's stored state that `wattsift inspect` shows."""
    stream = unpack_rows([packed_row], WAVEFORM_ROW_DTYPE)[0]["stream"]
    rate_hz = float(stream["rate_hz"])
    period_samples = float(stream["period_samples"])
    last_errors = zip(SIGNAL_ERROR_REASONS, stream["last_error_us"].tolist(), strict=True)
    return {
        "phases": int(stream["phase_count"]),
        "rate_hz": rate_hz,
        "mains_hz": round(rate_hz / period_samples, 2) if period_samples else None,
        "read_until": from_epoch_ms(int(stream["end_us"]) // 1000),
        "last_faults": {reason: from_epoch_ms(time_us // 1000) for reason, time_us in last_errors if time_us},
    }
