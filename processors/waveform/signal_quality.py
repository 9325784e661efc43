"""Detect invalid cycles: those with no voltage, with clipping, or from a reversed current sensor."""

from ...models.jit import jit_internal
from .clipping import is_clipped
from .cycles import MIN_RMS_VOLTS, DetectorFeatures, SampleArray
from .detection import reset_detector
from .state import (
    ACTIVE_POWER_INDEX,
    ERROR_CLIPPED,
    ERROR_NO_VOLTAGE,
    ERROR_NONE,
    FLOW_BIDIRECTIONAL,
    FLOW_EXPORT_ONLY,
    FLOW_IMPORT,
    FLOW_UNKNOWN,
    REACTIVE_POWER_INDEX,
    RMS_VOLTAGE_INDEX,
    SETTLING_CYCLES,
    ClipLevels,
    DetectorState,
    StreamState,
)
from .windows import REFERENCE_WINDOW

MIN_ACTIVE_POWER_W = 10
_MIN_ACTIVE_TO_REACTIVE_RATIO = 0.2


@jit_internal
def detect_signal_error(
    stream: StreamState,
    clip_levels: ClipLevels,
    features: DetectorFeatures,
    samples: SampleArray,
    start_index: int,
    stop_index: int,
) -> int:
    """Return the error code of the cycle `samples[:, start_index:stop_index]`, or ERROR_NONE if it is valid."""
    for phase_index in range(stream.phase_count):
        if features[phase_index, RMS_VOLTAGE_INDEX] < MIN_RMS_VOLTS:
            return ERROR_NO_VOLTAGE
    # Check every channel, because `is_clipped` also updates the channel's clip level.
    has_clipping = False
    for channel_index in range(len(samples)):
        has_clipping |= is_clipped(clip_levels[channel_index], samples[channel_index, start_index:stop_index])
    return ERROR_CLIPPED if has_clipping else ERROR_NONE


@jit_internal
def update_flow_direction(stream: StreamState, detector: DetectorState) -> tuple[bool, bool]:
    """Update `stream.flow_directions` from the newest cycle.

    Return whether a phase exports power without the EXPORTS flag, and whether a phase's flow is opposite to its
    previously observed direction.
    """
    features = detector.cycle_features[detector.cycle_count % SETTLING_CYCLES]
    reference_features = detector.window_features[REFERENCE_WINDOW]
    has_reverse_flow = False
    has_direction_changed = False
    for phase_index in range(stream.phase_count):
        direction = stream.flow_directions[phase_index]
        active_w = features[phase_index, ACTIVE_POWER_INDEX]
        reactive_var = features[phase_index, REACTIVE_POWER_INDEX]
        if direction == FLOW_EXPORT_ONLY and _is_significant_import(active_w, reactive_var):
            reset_detector(detector)
            stream.flow_directions[phase_index] = FLOW_IMPORT
            has_direction_changed = True
        elif direction != FLOW_BIDIRECTIONAL and _is_significant_import(-active_w, reactive_var):
            has_reverse_flow = True
            if direction == FLOW_IMPORT:
                has_direction_changed = True
            elif direction == FLOW_UNKNOWN and stream.reverse_flow_cycle_count:
                stream.flow_directions[phase_index] = FLOW_EXPORT_ONLY
        elif direction == FLOW_UNKNOWN and _is_significant_import(
            reference_features[phase_index, ACTIVE_POWER_INDEX], reference_features[phase_index, REACTIVE_POWER_INDEX]
        ):
            stream.flow_directions[phase_index] = FLOW_IMPORT
    return has_reverse_flow, has_direction_changed


@jit_internal
def _is_significant_import(active_w: float, reactive_var: float) -> bool:
    return active_w > max(MIN_ACTIVE_POWER_W, _MIN_ACTIVE_TO_REACTIVE_RATIO * abs(reactive_var))
