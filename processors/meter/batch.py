"""The columnar batch that every driver passes to the meter processor."""

from datetime import date
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from ..core.decoding import Rejection

REGISTER_LENGTH_S = -1
"""The `length_s` that marks a register reading."""


class DecodedReadings(NamedTuple):
    """The power readings or the energy readings of a batch. A record holds one reading, or several if it is packed."""

    meter_ids: list[str]
    meter_index: NDArray[np.int32] | None
    """For each record, its index in `meter_ids`. If it is None, `meter_ids` has an item for each record."""
    regions: list[str]
    region_index: NDArray[np.int64]
    """For each record, its index in `regions`."""
    record_index: NDArray[np.int64]
    """For each record, its index in the batch."""
    is_apparent: NDArray[np.bool_]
    """For each record, whether its power is apparent power."""
    is_packed: NDArray[np.bool_]
    """For each record, whether it holds a list of readings."""
    length_s: NDArray[np.float64]
    """For each record, its `interval_s`, or 0 if it states none, or REGISTER_LENGTH_S."""
    first_reading_index: NDArray[np.int64]
    """For each record, the index of its first reading. The last item is the number of readings."""
    time_ms: NDArray[np.int64]
    """For each reading, its timestamp in epoch milliseconds."""
    watts: NDArray[np.float64]
    """For each reading, its power, or its kWh in energy readings."""
    export_kwh: NDArray[np.float64]
    """For each energy reading, its export, or NaN if it has none. Empty for power."""


class DailyTemperature(NamedTuple):
    region: str
    day: date
    mean_temp_c: float


class MeterBatch(NamedTuple):
    """Consecutive records of a partition, or rows of a table. Each is in exactly one of the last five fields."""

    offsets: NDArray[np.int64]
    """For each record, its Kafka offset or its line in the file."""
    received_ms: NDArray[np.int64]
    power: DecodedReadings
    intervals: DecodedReadings
    rejections: list[Rejection]
    """The records that were rejected in full while decoding, ordered by `record_index`."""
    forget_requests: dict[int, str]
    """The ids of the meters to erase, by record index."""
    temperatures: dict[int, DailyTemperature]
    """The daily mean temperatures, by record index."""
