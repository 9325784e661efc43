"""Count a meter's energy towards its region once, even if the meter sends both power and intervals.

Each time range is counted from the source that covered it first.
"""

from typing import Annotated, Any, NamedTuple

import numpy as np
from numba import njit
from numpy.typing import NDArray

from ...models.jit import jit_inline, to_int64
from ...schemas.times import QUARTER_HOUR_MS
from .rollup import EnergyDeltas

_MAX_STORED_GAPS = 4

SOURCE_COVERAGE_DTYPE = np.dtype(
    [
        ("power_until_ms", "<i8"),
        ("intervals_until_ms", "<i8"),
        ("gap_count", "<i8"),  # the total number of gaps in the power readings
        # A ring buffer of the start and end of the latest gaps, which late intervals may fill.
        ("gaps_ms", "<i8", (_MAX_STORED_GAPS, 2)),
    ],
    align=True,
)
SourceCoverageRecord = Annotated[Any, SOURCE_COVERAGE_DTYPE]
SourceCoverageArray = Annotated[Any, SOURCE_COVERAGE_DTYPE]


class SourceDeltas(NamedTuple):
    """The deltas of one source. `home` and `record_index` are indexed by `deltas.reading_index`."""

    deltas: EnergyDeltas
    home: NDArray[np.int32]
    record_index: NDArray[np.int64]


_EMPTY_INTEGERS = np.zeros(0, np.int64)
_EMPTY_FLOATS = np.zeros(0)
EMPTY_SOURCE_DELTAS = SourceDeltas(
    deltas=EnergyDeltas(_EMPTY_INTEGERS, _EMPTY_INTEGERS, _EMPTY_FLOATS, _EMPTY_FLOATS, _EMPTY_FLOATS),
    home=np.zeros(0, np.int32),
    record_index=_EMPTY_INTEGERS,
)


@njit(cache=True, nogil=True)
def zero_overlapping_deltas(
    coverage: SourceCoverageArray, power_source: SourceDeltas, interval_source: SourceDeltas
) -> None:
    """Zero, in place, the deltas whose time range the other source covered first. `coverage` has shape (homes,).

    The deltas of `power_source` and `interval_source` are merged in record order.
    """
    power_deltas = power_source.deltas
    interval_deltas = interval_source.deltas
    power_reading_indices = power_deltas.reading_index
    interval_reading_indices = interval_deltas.reading_index
    power_index = 0
    interval_index = 0
    while power_index < len(power_reading_indices) or interval_index < len(interval_reading_indices):
        is_power_next = interval_index == len(interval_reading_indices) or (
            power_index < len(power_reading_indices)
            and power_source.record_index[power_reading_indices[power_index]]
            < interval_source.record_index[interval_reading_indices[interval_index]]
        )
        if is_power_next:
            home_index = power_source.home[power_reading_indices[power_index]]
            _update_coverage(coverage[home_index], power_deltas, power_index, True)
            power_index += 1
        else:
            home_index = interval_source.home[interval_reading_indices[interval_index]]
            _update_coverage(coverage[home_index], interval_deltas, interval_index, False)
            interval_index += 1


@jit_inline
def _update_coverage(coverage: SourceCoverageRecord, deltas: EnergyDeltas, delta_index: int, is_power: bool) -> None:
    """Extend `coverage` by the delta at `delta_index`, or zero that delta if the other source covers its time range."""
    start_ms = deltas.time_ms[delta_index]
    end_ms = start_ms + abs(
        to_int64(deltas.covered_ms[delta_index])
    )  # negative in the retraction of a corrected interval
    if is_power and start_ms >= coverage.intervals_until_ms:
        if end_ms > start_ms:
            follows_intervals = coverage.intervals_until_ms > coverage.power_until_ms
            if follows_intervals or start_ms >= coverage.power_until_ms + QUARTER_HOUR_MS:
                gap_index = coverage.gap_count % _MAX_STORED_GAPS
                coverage.gaps_ms[gap_index, 0] = coverage.power_until_ms
                coverage.gaps_ms[gap_index, 1] = start_ms
                coverage.gap_count += 1
            coverage.power_until_ms = end_ms
    elif not is_power and (start_ms >= coverage.power_until_ms or _is_within_gap(coverage, start_ms, end_ms)):
        coverage.intervals_until_ms = max(coverage.intervals_until_ms, end_ms)
    else:
        deltas.import_j[delta_index] = 0
        deltas.export_j[delta_index] = 0
        deltas.covered_ms[delta_index] = 0


@jit_inline
def _is_within_gap(coverage: SourceCoverageRecord, start_ms: int, end_ms: int) -> bool:
    is_within = False
    for gap_index in range(_MAX_STORED_GAPS):
        is_within |= coverage.gaps_ms[gap_index, 0] <= start_ms and end_ms <= coverage.gaps_ms[gap_index, 1]
    return is_within
