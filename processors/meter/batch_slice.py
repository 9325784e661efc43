"""The readings of consecutive records of a batch, with the state rows of their meters."""

from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from ...schemas.readings import PowerRecord
from ...schemas.times import from_epoch_ms
from ..core.readings import PowerReadings
from ..core.state_table import StateTable
from ..core.status_codes import LATE, REJECTIONS_BY_STATUS, TIMESTAMP_OUTLIER_REJECTION
from ..energy.interval_upsert import IntervalReadings
from ..power.ordering import TimestampOutliers
from .batch import DecodedReadings
from .home_engine import ReadingOrigins
from .result import RejectedInput


class BatchSlice(NamedTuple):
    decoded: DecodedReadings
    """The decoded readings of the entire batch."""
    first_reading_index: int
    """The index in `decoded` of the slice's first reading."""
    decoded_record_index: NDArray[np.int64]
    """For each reading, the index of its record in `decoded`."""
    readings: PowerReadings
    origins: ReadingOrigins

    def to_interval_readings(self) -> IntervalReadings:
        row_indices, time_ms, energy_kwh, origin, received_ms = self.readings
        export_kwh = self.decoded.export_kwh[self.first_reading_index : self.first_reading_index + len(row_indices)]
        length_s = self.decoded.length_s[self.decoded_record_index]
        return IntervalReadings(row_indices, time_ms, energy_kwh, export_kwh, length_s, origin, received_ms)

    def reject_outliers(self, outliers: TimestampOutliers, meter_ids: list[str]) -> list[RejectedInput]:
        """Return a rejection for each of `outliers`, whose `meter` is an index of `meter_ids`."""
        rejections = []
        for trigger_index, origin, time_ms, row_index, watts in outliers.tolist():
            record_index = int(self.origins.record_index[trigger_index])
            reading = PowerRecord(meter_ids[row_index], from_epoch_ms(time_ms), round(watts, 3))
            rejections.append(RejectedInput(record_index, origin, *TIMESTAMP_OUTLIER_REJECTION, outlier=reading))
        return rejections

    def reject_readings(self, status_codes: NDArray[np.uint8]) -> list[RejectedInput]:
        """Return one rejection per record for each of its `status_codes` that is LATE or higher."""
        rejected_indices = np.flatnonzero(status_codes >= LATE)
        if not len(rejected_indices):
            return []
        record_indices = self.decoded_record_index[rejected_indices]
        positions = self.first_reading_index + rejected_indices - self.decoded.first_reading_index[record_indices]
        key_columns = (
            self.origins.record_index[rejected_indices],
            self.readings.origin[rejected_indices],
            status_codes[rejected_indices],
            self.decoded.is_packed[record_indices],
        )
        keys = zip(*(column.tolist() for column in key_columns), strict=True)
        positions_by_key: dict[tuple[int, int, int, bool], list[int]] = {}
        for key, position in zip(keys, positions.tolist(), strict=True):
            positions_by_key.setdefault(key, []).append(position)
        return [
            RejectedInput(record_index, offset, *REJECTIONS_BY_STATUS[status_code], positions if is_packed else None)
            for (record_index, offset, status_code, is_packed), positions in positions_by_key.items()
        ]


def find_slice_starts(decoded_readings: DecodedReadings, max_reading_count: int) -> list[int]:
    """Return the record indices that split `decoded_readings` into slices of about `max_reading_count` readings."""
    if decoded_readings.first_reading_index[-1] <= max_reading_count:
        return []
    slice_numbers = decoded_readings.first_reading_index[:-1] // max_reading_count
    return decoded_readings.record_index[np.flatnonzero(np.diff(slice_numbers)) + 1].tolist()


def build_batch_slice(
    decoded_readings: DecodedReadings,
    record_range: range,
    table: StateTable,
    home_table: StateTable,
    offsets: NDArray[np.int64],
    stream_times_ms: NDArray[np.int64],
) -> BatchSlice | None:
    """Return the slice of `decoded_readings` in `record_range`, or None if that range has no readings.

    Create the meters' rows in `table` and `home_table`, and set `seen_ms` in `home_table`. `record_range` indexes the
    batch's records, and `offsets` and `stream_times_ms` have one element per record of the batch.
    """
    start, stop = decoded_readings.record_index.searchsorted([record_range.start, record_range.stop]).tolist()
    if start == stop:
        return None
    row_indices = table.get_or_create_rows(
        decoded_readings.meter_ids[start:stop] if decoded_readings.meter_index is None else decoded_readings.meter_ids
    )
    home_indices = home_table.get_or_create_linked_rows(table, row_indices)
    if decoded_readings.meter_index is not None:
        row_indices = row_indices[decoded_readings.meter_index[start:stop]]
        home_indices = home_indices[decoded_readings.meter_index[start:stop]]
    record_index = decoded_readings.record_index[start:stop]
    seen_ms = stream_times_ms[record_index]
    home_table.rows["seen_ms"][home_indices] = seen_ms

    first_reading_index = decoded_readings.first_reading_index[start : stop + 1]
    reading_slice = slice(first_reading_index[0], first_reading_index[-1])
    has_packed_records = reading_slice.stop - reading_slice.start > stop - start
    reading_counts = np.diff(first_reading_index) if has_packed_records else None

    def repeat_for_readings(column: NDArray) -> NDArray:
        return column if reading_counts is None else column.repeat(reading_counts)

    return BatchSlice(
        decoded=decoded_readings,
        first_reading_index=int(reading_slice.start),
        decoded_record_index=repeat_for_readings(np.arange(start, stop)),
        readings=PowerReadings(
            meter=repeat_for_readings(row_indices),
            time_ms=decoded_readings.time_ms[reading_slice],
            watts=decoded_readings.watts[reading_slice],
            origin=repeat_for_readings(offsets[record_index]),
            received_ms=repeat_for_readings(seen_ms),
        ),
        origins=ReadingOrigins(
            home=repeat_for_readings(home_indices),
            record_index=repeat_for_readings(record_index),
            region_index=repeat_for_readings(decoded_readings.region_index[start:stop]),
            regions=decoded_readings.regions,
        ),
    )
