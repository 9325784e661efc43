"""Array types for power readings and settled steps, which pass from the power stage to the energy stage."""

from collections.abc import Sequence
from typing import Annotated, Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from ...models.jit import jit_internal
from ...schemas.readings import MAX_TIMESTAMP_MS, MIN_TIMESTAMP_MS

END_OF_STREAM_MS = 1 << 52
"""The time of the sentinel reading that flushes a meter."""

RELEASED_READING_DTYPE = np.dtype(
    [
        ("meter", "i4"),
        ("watts", "f4"),
        ("time_ms", "i8"),
        ("previous_ms", "i8"),
        ("previous_w", "f4"),
        ("trigger_index", "i4"),  # the input reading whose arrival released this one
    ],
    align=True,
)
ReleasedReadings = Annotated[Any, RELEASED_READING_DTYPE]
"""Power readings that have left the reorder buffer, in time order for each meter."""


class PowerReadings(NamedTuple):
    """Readings in order of arrival, as columns."""

    meter: NDArray[np.int32]
    """The row index of each reading's meter in its state table."""
    time_ms: NDArray[np.int64]
    watts: NDArray[np.float64]
    origin: NDArray[np.int64]
    """The offset of the record, or the line of the file."""
    received_ms: NDArray[np.int64]


class SettledSteps(NamedTuple):
    """Steps whose split by appliance is final. The appliances' sum never exceeds the imported power."""

    meter: NDArray[np.int32]
    """The row index of each step's meter in the power state table."""
    start_ms: NDArray[np.int64]
    aggregate_w: NDArray[np.float32]
    is_on: NDArray[np.bool_]
    """(steps, appliances)"""
    power_w: NDArray[np.float32]
    """(steps, appliances)"""
    trigger_index: NDArray[np.int64]
    """The index of the released reading that caused each step to settle."""

    @classmethod
    def concatenate(cls, parts: Sequence["SettledSteps"]) -> "SettledSteps":
        return cls(*map(np.concatenate, zip(*parts, strict=True)))


@jit_internal
def is_valid_timestamp(time_ms: int, received_ms: int, max_ahead_ms: int) -> bool:
    return MIN_TIMESTAMP_MS <= time_ms <= min(received_ms + max_ahead_ms, MAX_TIMESTAMP_MS)
