"""Statistics over windows of a meter's most recent cycles.

The detector stores two averaged windows. The *reference* is the steady state with which new cycles are compared. The
*candidate* is the more recent window, which later replaces the reference.

`cycle_buffer` is the field of that name in the meter's row. The *age* of a cycle is the number of newer cycles.
"""

import numpy as np

from ...models.jit import jit_internal
from ...models.waveform.features import POINTS_PER_CYCLE
from .cycles import DetectorFeatures, SampleArray
from .state import DETECTOR_FEATURE_COUNT, RMS_VOLTAGE_INDEX, SETTLING_CYCLES, WINDOW_CYCLES, DetectorState

# Indices into `detector.window_features`.
REFERENCE_WINDOW = 0
CANDIDATE_WINDOW = 1

# Indices into the second axis of `cycle_buffer`.
REFERENCE_SLOT = WINDOW_CYCLES + REFERENCE_WINDOW
CANDIDATE_SLOT = WINDOW_CYCLES + CANDIDATE_WINDOW


@jit_internal
def average_features(
    detector: DetectorState, phase_count: int, age: int, cycle_count: int, mean_features: DetectorFeatures
) -> None:
    """Write the mean of `cycle_count` consecutive cycles to `mean_features`. `age` is the age of the newest cycle."""
    cycle_features = detector.cycle_features
    for phase_index in range(phase_count):
        for feature_index in range(DETECTOR_FEATURE_COUNT):
            mean_features[phase_index, feature_index] = 0
    for cycle_number in range(detector.cycle_count - age - cycle_count, detector.cycle_count - age):
        slot_index = cycle_number % SETTLING_CYCLES
        for phase_index in range(phase_count):
            for feature_index in range(DETECTOR_FEATURE_COUNT):
                mean_features[phase_index, feature_index] += (
                    cycle_features[slot_index, phase_index, feature_index] / cycle_count
                )


@jit_internal
def compute_squared_distance(
    left_features: DetectorFeatures, right_features: DetectorFeatures, phase_count: int, factor: float
) -> float:
    """Return the squared norm, in VA squared, of the harmonics `left_features - factor * right_features`.

    `factor` is 1 for the squared distance, 0 for the squared norm of `left_features`, or -1 to reverse the polarity of
    `right_features`.
    """
    squared_distance_sum = 0.0
    for phase_index in range(phase_count):
        for feature_index in range(RMS_VOLTAGE_INDEX):
            squared_distance_sum += (
                left_features[phase_index, feature_index] - factor * right_features[phase_index, feature_index]
            ) ** 2
    return squared_distance_sum


@jit_internal
def compute_pair_variance(
    detector: DetectorState, phase_count: int, cycle_count: int, mean_features: DetectorFeatures
) -> float:
    """Return the variance (VA squared) of the pairwise means of the last `cycle_count` cycles about `mean_features`.

    Averaging adjacent cycles cancels the ripple of a load that draws current only in alternate cycles.
    """
    pair_mean = np.empty_like(mean_features)
    squared_distance_sum = 0.0
    for age in range(cycle_count - 1):
        average_features(detector, phase_count, age, 2, pair_mean)
        squared_distance_sum += compute_squared_distance(pair_mean, mean_features, phase_count, 1.0)
    return squared_distance_sum / max(cycle_count - 2, 1)


@jit_internal
def update_candidate(
    detector: DetectorState, cycle_buffer: SampleArray, phase_count: int, age: int, cycle_count: int, use_median: bool
) -> None:
    """Average `cycle_count` consecutive cycles into the candidate. `age` is the age of the newest cycle."""
    average_features(detector, phase_count, age, cycle_count, detector.window_features[CANDIDATE_WINDOW])
    first_cycle_number = detector.cycle_count - age - cycle_count
    sorted_values = np.empty(cycle_count, np.float32)
    for channel_index in range(2 * phase_count):
        if use_median:
            for point_index in range(POINTS_PER_CYCLE):
                # This is an insertion sort, because numba takes seconds to compile np.median.
                for offset in range(cycle_count):
                    sample_value = cycle_buffer[
                        channel_index, (first_cycle_number + offset) % WINDOW_CYCLES, point_index
                    ]
                    insert_index = offset
                    while insert_index and sorted_values[insert_index - 1] > sample_value:
                        sorted_values[insert_index] = sorted_values[insert_index - 1]
                        insert_index -= 1
                    sorted_values[insert_index] = sample_value
                median_value = (sorted_values[(cycle_count - 1) // 2] + sorted_values[cycle_count // 2]) / 2
                cycle_buffer[channel_index, CANDIDATE_SLOT, point_index] = median_value
        else:
            divisor = np.float32(cycle_count)
            for point_index in range(POINTS_PER_CYCLE):
                cycle_buffer[channel_index, CANDIDATE_SLOT, point_index] = 0
            for offset in range(cycle_count):
                slot_index = (first_cycle_number + offset) % WINDOW_CYCLES
                for point_index in range(POINTS_PER_CYCLE):
                    cycle_buffer[channel_index, CANDIDATE_SLOT, point_index] += (
                        cycle_buffer[channel_index, slot_index, point_index] / divisor
                    )


@jit_internal
def promote_candidate(detector: DetectorState, cycle_buffer: SampleArray, phase_count: int, cycle_count: int) -> None:
    """Replace the reference with the candidate, which is the average of `cycle_count` cycles."""
    detector.reference_cycle_count = cycle_count
    windows = detector.window_features
    for phase_index in range(phase_count):
        for feature_index in range(DETECTOR_FEATURE_COUNT):
            windows[REFERENCE_WINDOW, phase_index, feature_index] = windows[
                CANDIDATE_WINDOW, phase_index, feature_index
            ]
    for channel_index in range(2 * phase_count):
        for point_index in range(POINTS_PER_CYCLE):
            cycle_buffer[channel_index, REFERENCE_SLOT, point_index] = cycle_buffer[
                channel_index, CANDIDATE_SLOT, point_index
            ]
