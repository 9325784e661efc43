"""One partition's running energy totals, by region and local month."""

from collections.abc import Sequence
from typing import Annotated, Any, NamedTuple

import msgspec
import numpy as np
from numba import njit
from numpy.typing import NDArray

from ...models.jit import to_int64
from ...schemas.sales_agent_input import MeteredMonth, SalesAgentInput
from ..core.calendar import LocalCalendar, RegionSettings, build_calendar
from ..core.local_time import get_local_day
from ..core.processor import KeyValue
from ..core.readings import PowerReadings
from ..core.state_table import StateTable

ROLLUP_ROW_DTYPE = np.dtype(
    [
        ("seen_ms", "<i8"),
        # 1 + the offset of the first record in the total. It distinguishes a total that expired and was created again.
        ("generation", "<i8"),
        ("import_j", "<i8"),
        ("export_j", "<i8"),
        ("covered_ms", "<i8", (31,)),  # by day of the month
    ]
)
RollupRows = Annotated[Any, ROLLUP_ROW_DTYPE]

_MONTHS_PER_REGION = 1 << 12
"""A group key is a region index times this value, plus the number of months since 1970."""
_EPOCH_MONTH = 1970 * 12


class EnergyDeltas(NamedTuple):
    """Changes to the energy totals, as columns. The values are integers, so their sums do not depend on the order."""

    reading_index: NDArray[np.int64]
    """The index of the input reading that produced each delta."""
    time_ms: NDArray[np.int64]
    import_j: NDArray[np.float64]
    export_j: NDArray[np.float64]
    covered_ms: NDArray[np.float64]


class RegionRollup:
    """A table of monthly totals. A row's id is the number of months since year 0, a space, and the region."""

    def __init__(self, settings: RegionSettings, partition: int) -> None:
        self.table = StateTable(ROLLUP_ROW_DTYPE)
        self.unpublished_ids: set[str] = set()
        self._calendar = build_calendar(settings.timezone_names)
        self._partition = partition

    def add_deltas(
        self,
        deltas: EnergyDeltas,
        regions: Sequence[str],
        region_index: NDArray[np.int64],
        zone_indices: NDArray[np.int64],
        readings: PowerReadings,
    ) -> None:
        """Add `deltas` to the totals. `region_index` (into `regions`) and `zone_indices` are indexed by reading."""
        delta_indices, group_keys, days_of_month, is_single_group = _compute_group_keys(
            deltas, region_index, zone_indices, self._calendar
        )
        if is_single_group:
            unique_keys = group_keys[:1]
            group_indices = np.zeros_like(group_keys)
        else:
            unique_keys, group_indices = np.unique(group_keys, return_inverse=True)
        row_ids = [
            f"{key % _MONTHS_PER_REGION + _EPOCH_MONTH} {regions[key // _MONTHS_PER_REGION]}"
            for key in unique_keys.tolist()
        ]
        self.unpublished_ids.update(row_ids)
        row_indices = self.table.get_or_create_rows(row_ids)[group_indices]
        _accumulate_deltas(
            self.table.rows, row_indices, days_of_month, delta_indices, deltas, readings.origin, readings.received_ms
        )

    def flush_changed_totals(self) -> list[KeyValue]:
        """Return an encoded record for each total that has changed since the last call."""
        row_ids = sorted(self.unpublished_ids & self.table.row_by_id.keys())
        self.unpublished_ids = set()
        updates = (SalesAgentInput(1, metered=self._build_metered_month(row_id)) for row_id in row_ids)
        return [(None, msgspec.json.encode(update)) for update in updates]

    def _build_metered_month(self, row_id: str) -> MeteredMonth:
        month, region = row_id.split(" ", 1)
        row = self.table.rows[self.table.row_by_id[row_id]]
        return MeteredMonth(
            region,
            int(month),
            f"{self._partition}@{row['generation']}",
            import_j=row["import_j"].tolist(),
            export_j=row["export_j"].tolist(),
            covered_ms=row["covered_ms"].tolist(),
        )


@njit(cache=True, nogil=True, error_model="numpy")
def _compute_group_keys(
    deltas: EnergyDeltas, region_index: NDArray[np.int64], zone_indices: NDArray[np.int64], calendar: LocalCalendar
) -> tuple[NDArray[np.int64], NDArray[np.int64], NDArray[np.int64], bool]:
    """Return the index, the group key and the zero-based day of the month of each non-zero delta.

    The fourth result is whether all keys are equal, which is true of most batches.
    """
    delta_indices, group_keys, days_of_month = np.empty((3, len(deltas.reading_index)), np.int64)
    delta_count = 0
    local_day = 0
    first_day_of_month = 0
    is_single_group = True
    for delta_index, reading_index in enumerate(deltas.reading_index):
        if not (deltas.covered_ms[delta_index] or deltas.import_j[delta_index] or deltas.export_j[delta_index]):
            continue
        zone_index = to_int64(zone_indices[reading_index])
        time_ms = deltas.time_ms[delta_index]
        # Consecutive deltas usually fall on the same day, so the previous lookup is reused.
        if not calendar.midnight_ms[zone_index, local_day] <= time_ms < calendar.midnight_ms[zone_index, local_day + 1]:
            local_day = get_local_day(calendar, zone_index, time_ms)
            first_day_of_month = local_day
            while first_day_of_month and calendar.month[first_day_of_month - 1] == calendar.month[local_day]:
                first_day_of_month -= 1
        delta_indices[delta_count] = delta_index
        group_keys[delta_count] = region_index[reading_index] * _MONTHS_PER_REGION + calendar.month[local_day]
        days_of_month[delta_count] = local_day - first_day_of_month
        is_single_group &= group_keys[delta_count] == group_keys[0]
        delta_count += 1
    return delta_indices[:delta_count], group_keys[:delta_count], days_of_month[:delta_count], is_single_group


@njit(cache=True, nogil=True)
def _accumulate_deltas(
    rows: RollupRows,
    row_indices: NDArray[np.int32],
    days_of_month: NDArray[np.int64],
    delta_indices: NDArray[np.int64],
    deltas: EnergyDeltas,
    offsets: NDArray[np.int64],
    stream_time_ms: NDArray[np.int64],
) -> None:
    """Add the deltas at `delta_indices` to `rows`. `offsets` and `stream_time_ms` have one element per reading."""
    for output_index, delta_index in enumerate(delta_indices):
        row = rows[row_indices[output_index]]
        reading_index = deltas.reading_index[delta_index]
        generation = offsets[reading_index] + 1
        row.generation = min(row.generation, generation) if row.generation else generation
        row.seen_ms = max(row.seen_ms, stream_time_ms[reading_index])
        row.import_j += to_int64(deltas.import_j[delta_index])
        row.export_j += to_int64(deltas.export_j[delta_index])
        row.covered_ms[days_of_month[output_index]] += to_int64(deltas.covered_ms[delta_index])
