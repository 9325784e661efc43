"""The buffer of rows that the energy kernels write, and the conversion of those rows to records.

Energy and cost are fixed-point values held in floats: milliwatt-hours, and millionths of the currency unit. Their sums
are therefore exact in any order, and a revision subtracts exactly what was added.
"""

from collections.abc import Callable, Iterable, Sequence
from itertools import compress, repeat
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from ...schemas.energy import OTHER_END_USE, ApplianceEnergy
from ...schemas.events import compute_record_id
from ...schemas.times import from_epoch_ms

# The columns of a row.
READING_INDEX = 0  # the input reading that produced the row
KIND = 1
TIMESTAMP = 2  # part of the record id; in epoch milliseconds, like START and END
START = 3
END = 4
REVISION = 5
HEAT_PUMP_PROBABILITY = 6  # the heat pump probability of a day, or NaN
DAILY_MIN_W = 7
IS_NEW_OBSERVATION = 8  # 1 in an interval's first revision, and in a day's first revision with sufficient coverage
ENTRY = 9  # the first column of the entry

# The offsets within an entry, which holds the additive values of a row.
COVERED_MS = 0
EXPORT = 1
IMPORT = 2
END_USES = 3  # the energy of each end use, followed by the cost of the import and the cost of each end use

COVERED_MS_COLUMN = ENTRY + COVERED_MS
EXPORT_COLUMN = ENTRY + EXPORT
IMPORT_COLUMN = ENTRY + IMPORT
FIRST_END_USE_COLUMN = ENTRY + END_USES

# The values of the KIND column. The kinds up to DAY are published.
INTERVAL = 0
DAY = 1
DELTA = 2  # a change to the totals of one day
DISCARDED = 3

MAX_ROWS_PER_READING = 4096
"""An upper bound on the number of rows that one reading produces."""
FIXED_POINT_SCALE = 1e6
MAX_REVISION = 65_535
"""Revision counters have 16 bits, and saturate at this value."""


def get_entry_size(end_use_count: int) -> int:
    """Return the number of columns in an entry with `end_use_count` end uses, including the cost columns."""
    return END_USES + 2 * end_use_count + 1


def get_row_size(end_use_count: int) -> int:
    return ENTRY + get_entry_size(end_use_count)


class OutputBuffer(NamedTuple):
    rows: NDArray[np.float64]
    row_count: NDArray[np.int64]
    """The number of rows written. It is a one-element array so that kernels can update it."""


def collect_kernel_rows(
    kernel: Callable[[int, OutputBuffer], int], index_range: range, expected_row_count: int, end_use_count: int
) -> NDArray[np.float64]:
    """Run `kernel` over the readings at `index_range`, and return the rows that it writes.

    `kernel` takes the index to start at and returns the first index that it did not process. It returns early when the
    buffer has fewer than MAX_ROWS_PER_READING free rows, and is then resumed with a new buffer.
    """
    shape = (expected_row_count + 2 * MAX_ROWS_PER_READING, get_row_size(end_use_count))
    next_index = index_range.start
    chunks = []
    while next_index < index_range.stop or not chunks:
        buffer = OutputBuffer(np.empty(shape), np.zeros(1, np.int64))
        next_index = kernel(next_index, buffer)
        chunks.append(buffer.rows[: buffer.row_count[0]].copy())
    return np.concatenate(chunks)


class EnergyRows(NamedTuple):
    """The INTERVAL and DAY rows of one source. `home` and `record_index` have one element per row."""

    source: str
    end_uses: Sequence[str]
    """The end uses that have a column. OTHER_END_USE has none, because it is the remainder of the import."""
    is_priced: bool
    rows: NDArray[np.float64]
    home: NDArray[np.int32]
    record_index: NDArray[np.int64]

    @property
    def end_uses_with_other(self) -> list[str]:
        return [*self.end_uses, OTHER_END_USE]

    def compute_breakdown(self, is_cost: bool = False) -> NDArray[np.float64]:
        """Return the energy in kWh, or the cost if `is_cost` is true, with shape (rows, `end_uses_with_other`)."""
        end_use_count = len(self.end_uses)
        total_column = FIRST_END_USE_COLUMN + end_use_count if is_cost else IMPORT_COLUMN
        attributed_amounts = self.rows[:, total_column + 1 : total_column + 1 + end_use_count]
        remaining_amount = self.rows[:, total_column] - attributed_amounts.sum(axis=1)
        if not is_cost:  # a cost can be negative, but energy can't
            remaining_amount = remaining_amount.clip(0)
        return np.column_stack([attributed_amounts, remaining_amount]) / FIXED_POINT_SCALE

    def to_records(self, meter_ids: Sequence[str]) -> list[ApplianceEnergy]:
        """Return one record per row. `meter_ids` is indexed by `self.home`."""
        rows = self.rows
        if not len(rows):
            return []
        row_meter_ids = [meter_ids[int(home_index)] for home_index in self.home.tolist()]
        day_flags = (rows[:, KIND] == DAY).tolist()
        periods = ["day" if is_day else "interval" for is_day in day_flags]

        integer_columns = rows[:, [TIMESTAMP, START, END, REVISION]].T.astype(np.int64)
        timestamps_ms, starts_ms, ends_ms, revisions = integer_columns.tolist()
        # Rows share few distinct times, so each time is converted once.
        datetimes = {time_ms: from_epoch_ms(time_ms) for time_ms in {*timestamps_ms, *starts_ms, *ends_ms}}
        dates = (
            datetimes[timestamp_ms].date() if is_day else None
            for timestamp_ms, is_day in zip(timestamps_ms, day_flags, strict=True)
        )

        column_scales = [1000, FIXED_POINT_SCALE, FIXED_POINT_SCALE]
        totals = rows[:, [COVERED_MS_COLUMN, IMPORT_COLUMN, EXPORT_COLUMN]] / column_scales
        covered_s, import_kwh, export_kwh = totals.T.tolist()
        energy_by_end_use = self._build_energy_dicts()

        # The columns are in the order of the fields of ApplianceEnergy, because positional construction is faster.
        columns: list[Any] = [
            map(compute_record_id, row_meter_ids, periods, repeat(self.source), timestamps_ms, repeat("")),
            row_meter_ids,
            periods,
            dates,
            map(datetimes.__getitem__, starts_ms),
            map(datetimes.__getitem__, ends_ms),
            revisions,
            repeat(self.source),
            covered_s,
            import_kwh,
            export_kwh,
            energy_by_end_use,
            self._build_cost_dicts(energy_by_end_use) if self.is_priced else repeat(None),
            (probability if probability >= 0 else None for probability in rows[:, HEAT_PUMP_PROBABILITY].tolist()),
        ]
        return [ApplianceEnergy(*fields) for fields in zip(*columns, strict=False)]

    def _build_energy_dicts(self) -> list[dict[str, float]]:
        """Return each row's energy in kWh by end use, omitting the end uses with no energy."""
        end_use_names = self.end_uses_with_other
        energy_rows = zip(*self.compute_breakdown().T.tolist(), strict=True)
        return [
            dict(compress(zip(end_use_names, end_use_energies, strict=False), end_use_energies))
            for end_use_energies in energy_rows
        ]

    def _build_cost_dicts(self, energy_by_end_use: list[dict[str, float]]) -> Iterable[dict[str, float]]:
        """Return each row's cost for the end uses that the row has in `energy_by_end_use`."""
        end_use_names = self.end_uses_with_other
        cost_rows = zip(*self.compute_breakdown(is_cost=True).T.tolist(), strict=True)
        return (
            {
                end_use: cost
                for end_use, cost in zip(end_use_names, end_use_costs, strict=True)
                if end_use in end_use_energies
            }
            for end_use_energies, end_use_costs in zip(energy_by_end_use, cost_rows, strict=True)
        )
