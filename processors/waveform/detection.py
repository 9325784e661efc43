"""Detect switching events in a meter's cycles.

In the steady state, each cycle is compared with a reference window from just under a second earlier. A deviation starts
a *transient*, during which the reference is frozen until the current is steady again. The transient is a switching
event if its net change exceeds both the meter's noise and the change that the voltage explains.

`cycle_buffer` is the field of that name in the meter's row. Distances and noise levels are in VA squared, unless their
name ends in `_va`.
"""

import numpy as np
from numpy.typing import NDArray

from ...models.jit import jit_internal
from ...models.waveform.features import POINTS_PER_CYCLE
from .cycles import DetectorFeatures, SampleArray
from .state import (
    ACTIVE_POWER_INDEX,
    FLOW_BIDIRECTIONAL,
    FLOW_IMPORT,
    RMS_VOLTAGE_INDEX,
    SETTLING_CYCLES,
    WINDOW_CYCLES,
    DetectorState,
)
from .windows import (
    CANDIDATE_WINDOW,
    REFERENCE_SLOT,
    REFERENCE_WINDOW,
    average_features,
    compute_pair_variance,
    compute_squared_distance,
    promote_candidate,
    update_candidate,
)

# The change codes that `finalize_transient` returns.
CHANGE_NONE = 0
CHANGE_SWITCHING = 1
CHANGE_POLARITY_REVERSAL = 2

_SETTLING_BLOCK_CYCLES = SETTLING_CYCLES // 3
_MAX_TRANSIENT_CYCLES = 600
_MAX_SKIPPED_CYCLES = 150
_SHORT_REFERENCE_CYCLES = 6
"""Up to this many cycles after a reset, the reference may contain the start of a transient or of a signal error."""
_WINDOW_TEST_INTERVAL_CYCLES = 4

_SPIKE_FACTOR = 4.0
"""A pair of cycles starts a transient if it deviates by this many times the short-term noise amplitude."""
_SIGNIFICANCE_FACTOR = 3.0
"""A change between windows is significant if it is this many times the noise amplitude."""
_MAX_DRIFT_FRACTION = 0.004
"""The fraction of its current by which a steady load may drift between two windows."""
_SETTLING_TOLERANCE = 0.02
"""The fraction of the change by which a settled current may still vary."""
_INRUSH_FACTOR = 5.0
"""The divisor of the threshold for a power increase, once `peak_va` exceeds `_INRUSH_FACTOR**2 * min_change_va`."""
_MAX_REFERENCE_UNCERTAINTY = 0.01
"""The maximum uncertainty of a short reference, as a fraction of the squared change."""
_SHORT_TERM_SMOOTHING = 0.25
_LONG_TERM_SMOOTHING = 0.15
_MIN_NOISE = 1e-9

_REVERSAL_TOLERANCE = 0.01
_BIDIRECTIONAL_REVERSAL_TOLERANCE = 1e-5
"""A meter with generation can validly change from import to an equal export, so its tolerance is tighter."""
_REVERSAL_EXPORT_FRACTION = 0.5
"""An undeclared export above this fraction of the change suggests that the sensor was reversed during the transient."""
_REVERSED_SENSOR_EXPORT_FRACTION = 0.2
"""On a phase that has never imported, an export above this fraction of the change indicates a reversed sensor."""


@jit_internal
def update_detector(
    detector: DetectorState,
    cycle_buffer: SampleArray,
    phase_count: int,
    min_change_va: float,
    use_median: bool,
    scratch: NDArray[np.float64],
) -> bool:
    """Advance `detector` by one cycle, and return whether a transient has settled.

    The caller must have stored the cycle in `cycle_buffer` and its features in `detector.cycle_features`. `scratch`
    has the capacity for two DetectorFeatures.
    """
    detector.cycle_count += 1
    detector.skipped_cycle_count = 0
    reference_features = detector.window_features[REFERENCE_WINDOW]
    recent_features = scratch[0]
    if detector.transient_cycle_count:
        detector.transient_cycle_count += 1
        return _has_settled(detector, phase_count, min_change_va, scratch)
    detector.steady_cycle_count += 1
    steady_count = detector.steady_cycle_count

    if detector.reference_cycle_count:
        reference_norm = compute_squared_distance(reference_features, reference_features, phase_count, 0.0)
        min_distance = max(min_change_va**2, _MAX_DRIFT_FRACTION**2 * reference_norm)
        average_features(detector, phase_count, 0, 2, recent_features)
        pair_distance = compute_squared_distance(recent_features, reference_features, phase_count, 1.0)
        has_deviated = pair_distance > max(min_distance, _SPIKE_FACTOR**2 * detector.short_term_noise)
        if not has_deviated and steady_count >= WINDOW_CYCLES and steady_count % _WINDOW_TEST_INTERVAL_CYCLES == 0:
            average_features(detector, phase_count, 0, WINDOW_CYCLES, recent_features)
            window_distance = compute_squared_distance(recent_features, reference_features, phase_count, 1.0)
            has_deviated = window_distance > max(min_distance, _SIGNIFICANCE_FACTOR**2 * detector.long_term_noise)
        if has_deviated:
            detector.transient_cycle_count = _estimate_transient_length(detector, phase_count, recent_features)
            detector.peak_va = np.sqrt(pair_distance)
            first_slot_index = (detector.cycle_count - detector.transient_cycle_count) % SETTLING_CYCLES
            detector.transient_start_us = detector.cycle_start_us[first_slot_index]
            return False

    if steady_count <= WINDOW_CYCLES:
        if steady_count % 2 == 0:
            _build_initial_reference(detector, cycle_buffer, phase_count, use_median)
    elif steady_count % WINDOW_CYCLES == 0:
        _advance_reference(detector, cycle_buffer, phase_count, use_median)
    return False


@jit_internal
def _build_initial_reference(
    detector: DetectorState, cycle_buffer: SampleArray, phase_count: int, use_median: bool
) -> None:
    """Estimate the reference and the noise from the cycles since the last reset, which fill at most one window."""
    steady_count = detector.steady_cycle_count
    # Exclude the newest pair if possible, because it may contain the start of a transient.
    age = 2 if 4 <= steady_count < WINDOW_CYCLES else 0
    update_candidate(detector, cycle_buffer, phase_count, age, steady_count - age, use_median)
    promote_candidate(detector, cycle_buffer, phase_count, steady_count - age)
    detector.reference_uncertainty = 0
    if steady_count <= _SHORT_REFERENCE_CYCLES:
        first_features = detector.cycle_features[0]
        last_features = detector.cycle_features[detector.reference_cycle_count - 1]
        detector.reference_uncertainty = compute_squared_distance(first_features, last_features, phase_count, 1.0)
    reference_features = detector.window_features[REFERENCE_WINDOW]
    detector.short_term_noise = compute_pair_variance(detector, phase_count, steady_count, reference_features)
    detector.long_term_noise = _estimate_window_noise(detector.short_term_noise, WINDOW_CYCLES, WINDOW_CYCLES)


@jit_internal
def _advance_reference(detector: DetectorState, cycle_buffer: SampleArray, phase_count: int, use_median: bool) -> None:
    """Slide the reference and the candidate forward by one window, and update the moving averages of the noise."""
    promote_candidate(detector, cycle_buffer, phase_count, WINDOW_CYCLES)
    update_candidate(detector, cycle_buffer, phase_count, 0, WINDOW_CYCLES, use_median)
    reference_features = detector.window_features[REFERENCE_WINDOW]
    candidate_features = detector.window_features[CANDIDATE_WINDOW]
    pair_variance = compute_pair_variance(detector, phase_count, WINDOW_CYCLES, candidate_features)
    window_distance = compute_squared_distance(candidate_features, reference_features, phase_count, 1.0)
    detector.short_term_noise += _SHORT_TERM_SMOOTHING * (pair_variance - detector.short_term_noise)
    detector.long_term_noise += _LONG_TERM_SMOOTHING * (window_distance - detector.long_term_noise)


@jit_internal
def _estimate_window_noise(short_term_noise: float, cycles_before: int, cycles_after: int) -> float:
    """Return the squared distance that `short_term_noise` alone causes between two windows of the given lengths."""
    return 2 * short_term_noise * (1 / cycles_before + 1 / cycles_after)


@jit_internal
def _estimate_transient_length(detector: DetectorState, phase_count: int, scratch: DetectorFeatures) -> int:
    """Return the number of most recent cycles that best fits a step change from the reference."""
    reference_features = detector.window_features[REFERENCE_WINDOW]
    best_length = 1
    best_score = 0.0
    for length in range(1, min(detector.cycle_count, WINDOW_CYCLES) + 1):
        average_features(detector, phase_count, 0, length, scratch)
        score = length * compute_squared_distance(scratch, reference_features, phase_count, 1.0)
        if score > best_score:
            best_length = length
            best_score = score
    return best_length


@jit_internal
def _has_settled(detector: DetectorState, phase_count: int, min_change_va: float, scratch: NDArray[np.float64]) -> bool:
    """Update `detector.peak_va`, and return whether the last three cycle blocks agree or the transient timed out."""
    reference_features = detector.window_features[REFERENCE_WINDOW]
    recent_features = scratch[0]
    earlier_features = scratch[1]
    average_features(detector, phase_count, 0, 2, recent_features)
    distance_va = np.sqrt(compute_squared_distance(recent_features, reference_features, phase_count, 1.0))
    if distance_va > _SPIKE_FACTOR * detector.peak_va and detector.transient_cycle_count > 3:
        # The earlier deviation was only noise, so the transient starts at this cycle.
        detector.transient_cycle_count = 1
        detector.transient_start_us = detector.cycle_start_us[(detector.cycle_count - 1) % SETTLING_CYCLES]
    detector.peak_va = max(detector.peak_va, distance_va)
    if detector.transient_cycle_count <= SETTLING_CYCLES:
        return False

    average_features(detector, phase_count, 0, _SETTLING_BLOCK_CYCLES, recent_features)
    pair_variance = compute_pair_variance(detector, phase_count, _SETTLING_BLOCK_CYCLES, recent_features)
    tolerance = max(
        min_change_va**2 / 4,
        _SETTLING_TOLERANCE**2 * compute_squared_distance(recent_features, reference_features, phase_count, 1.0),
        _MAX_DRIFT_FRACTION**2 * compute_squared_distance(recent_features, recent_features, phase_count, 0.0),
        _estimate_window_noise(pair_variance, _SETTLING_BLOCK_CYCLES, _SETTLING_BLOCK_CYCLES) * 4,
        detector.long_term_noise * 4,
    )
    for age in (_SETTLING_BLOCK_CYCLES, 2 * _SETTLING_BLOCK_CYCLES):
        average_features(detector, phase_count, age, _SETTLING_BLOCK_CYCLES, earlier_features)
        if compute_squared_distance(recent_features, earlier_features, phase_count, 1.0) > tolerance:
            return detector.transient_cycle_count > _MAX_TRANSIENT_CYCLES
    return True


@jit_internal
def finalize_transient(
    detector: DetectorState,
    cycle_buffer: SampleArray,
    phase_count: int,
    min_change_va: float,
    use_median: bool,
    flow_directions: NDArray[np.int64],
) -> tuple[int, SampleArray]:
    """End the transient of `detector`, and replace the reference window with the new steady state.

    Return a CHANGE_ code, and the steady-state cycles before and after the transient, with shape
    (MAX_CHANNELS, 2, POINTS_PER_CYCLE).
    """
    cycle_count = _choose_window_length(detector.transient_cycle_count)
    steady_cycles = np.zeros((len(cycle_buffer), 2, POINTS_PER_CYCLE), np.float32)
    if not cycle_count:
        return CHANGE_NONE, steady_cycles
    update_candidate(detector, cycle_buffer, phase_count, 0, cycle_count, use_median)
    features_before = detector.window_features[REFERENCE_WINDOW]
    features_after = detector.window_features[CANDIDATE_WINDOW]

    squared_change = compute_squared_distance(features_after, features_before, phase_count, 1.0)
    new_short_term_noise = compute_pair_variance(detector, phase_count, cycle_count, features_after)
    max_short_term_noise = max(new_short_term_noise, detector.short_term_noise)
    window_noise = _estimate_window_noise(max_short_term_noise, detector.reference_cycle_count, cycle_count)
    voltage_induced_change = 0.0
    power_increase_w = 0.0
    for phase_index in range(phase_count):
        phase_norm = compute_squared_distance(features_before[phase_index:], features_before[phase_index:], 1, 0.0)
        relative_voltage_change = (
            features_after[phase_index, RMS_VOLTAGE_INDEX] / features_before[phase_index, RMS_VOLTAGE_INDEX] - 1
        )
        voltage_induced_change += phase_norm * relative_voltage_change**2
        power_increase_w += (
            features_after[phase_index, ACTIVE_POWER_INDEX] - features_before[phase_index, ACTIVE_POWER_INDEX]
        )

    is_reference_reliable = detector.reference_uncertainty < max(
        min_change_va**2, _MAX_REFERENCE_UNCERTAINTY * squared_change
    )
    threshold_va = min_change_va
    if detector.peak_va > _INRUSH_FACTOR**2 * min_change_va and power_increase_w > 0:
        threshold_va = min_change_va / _INRUSH_FACTOR
    is_significant = squared_change > max(
        threshold_va**2,
        _MAX_DRIFT_FRACTION**2 * compute_squared_distance(features_before, features_before, phase_count, 0.0),
        _SIGNIFICANCE_FACTOR**2 * max(window_noise, detector.long_term_noise, voltage_induced_change),
    )
    change_code = CHANGE_SWITCHING if is_significant and is_reference_reliable else CHANGE_NONE

    for phase_index in range(phase_count):
        direction = flow_directions[phase_index]
        phase_change = compute_squared_distance(features_after[phase_index:], features_before[phase_index:], 1, 1.0)
        is_affected = change_code != CHANGE_NONE and phase_change > squared_change / 4
        if is_affected and _is_polarity_reversal(
            features_before[phase_index:], features_after[phase_index:], phase_change, direction
        ):
            change_code = CHANGE_POLARITY_REVERSAL
        export_w = -min(
            features_before[phase_index, ACTIVE_POWER_INDEX], features_after[phase_index, ACTIVE_POWER_INDEX]
        )
        is_reversed = direction < FLOW_IMPORT and export_w > _REVERSED_SENSOR_EXPORT_FRACTION * np.sqrt(phase_change)
        polarity = -1 if is_reversed else 1
        for window_index in range(2):
            slot_index = REFERENCE_SLOT + window_index
            for point_index in range(POINTS_PER_CYCLE):
                steady_cycles[2 * phase_index, window_index, point_index] = cycle_buffer[
                    2 * phase_index, slot_index, point_index
                ]
                steady_cycles[2 * phase_index + 1, window_index, point_index] = (
                    cycle_buffer[2 * phase_index + 1, slot_index, point_index] * polarity
                )

    if is_significant:
        # The learned long-term noise still applies to the extent that the noisy loads are still running.
        retained_fraction = min(new_short_term_noise / max(detector.short_term_noise, _MIN_NOISE), 1)
        min_long_term_noise = _estimate_window_noise(new_short_term_noise, WINDOW_CYCLES, WINDOW_CYCLES)
        detector.long_term_noise = max(detector.long_term_noise * retained_fraction, min_long_term_noise)
    elif squared_change > _SIGNIFICANCE_FACTOR**2 * voltage_induced_change:
        # A false trigger is a measurement of this meter's drift.
        detector.long_term_noise += _LONG_TERM_SMOOTHING * (squared_change - detector.long_term_noise)
    detector.short_term_noise = new_short_term_noise
    detector.transient_cycle_count = 0
    detector.steady_cycle_count = WINDOW_CYCLES
    detector.reference_uncertainty = 0
    promote_candidate(detector, cycle_buffer, phase_count, cycle_count)
    return change_code, steady_cycles


@jit_internal
def _choose_window_length(transient_cycle_count: int) -> int:
    """Return the number of final cycles that represent the new steady state, or 0 if `transient_cycle_count` <= 2.

    If the capture ended before the transient settled, the result is an even number near half of the cycles.
    """
    if transient_cycle_count > SETTLING_CYCLES:
        return WINDOW_CYCLES
    if transient_cycle_count <= 2:
        return 0
    return min(max(transient_cycle_count // 4 * 2, 2), WINDOW_CYCLES)


@jit_internal
def _is_polarity_reversal(
    features_before: DetectorFeatures, features_after: DetectorFeatures, squared_change: float, direction: int
) -> bool:
    """Return whether a sensor reversal explains `squared_change` between `features_before` and `features_after`.

    Only the first phase is compared, and `direction` is that phase's FLOW_ value.
    """
    is_bidirectional = direction == FLOW_BIDIRECTIONAL
    tolerance = _BIDIRECTIONAL_REVERSAL_TOLERANCE if is_bidirectional else _REVERSAL_TOLERANCE
    if compute_squared_distance(features_after, features_before, 1, -1.0) < tolerance * squared_change:
        return True
    export_w = -min(features_before[0, ACTIVE_POWER_INDEX], features_after[0, ACTIVE_POWER_INDEX])
    import_w = max(features_before[0, ACTIVE_POWER_INDEX], features_after[0, ACTIVE_POWER_INDEX])
    has_imported = direction == FLOW_IMPORT or import_w > export_w / 4
    return not is_bidirectional and export_w > _REVERSAL_EXPORT_FRACTION * np.sqrt(squared_change) and has_imported


@jit_internal
def skip_cycle(detector: DetectorState) -> None:
    """Skip an invalid cycle. An inrush current often clips, so the reference stays valid for _MAX_SKIPPED_CYCLES."""
    detector.skipped_cycle_count += 1
    # A reference of only two cycles may contain the start of the signal error.
    if detector.skipped_cycle_count > _MAX_SKIPPED_CYCLES or detector.steady_cycle_count <= 2:
        reset_detector(detector)


@jit_internal
def reset_detector(detector: DetectorState) -> None:
    """Discard the reference window of `detector`, so that no cycles are compared across a discontinuity."""
    detector.cycle_count = 0
    detector.steady_cycle_count = 0
    detector.transient_cycle_count = 0
    detector.reference_cycle_count = 0
