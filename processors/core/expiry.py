"""Find idle meters by stream time, so that they expire at the same records in every replay."""

from collections.abc import Sequence

import numpy as np
from numpy.typing import NDArray

from .state_table import StateTable

_SCANS_PER_IDLE_TIMEOUT = 24


class IdleExpiry:
    """Finds the rows of `table` whose `seen_ms` is more than `idle_timeout_s` behind the stream time.

    Stream time is the maximum Kafka timestamp that the partition has received.
    """

    def __init__(self, table: StateTable, idle_timeout_s: float) -> None:
        self._table = table
        self._idle_timeout_ms = round(idle_timeout_s * 1000)
        self.stream_time_ms = 0

    def compute_stream_times(
        self, received_ms: Sequence[int] | NDArray[np.int64]
    ) -> tuple[NDArray[np.int64], set[int]]:
        """Return the stream time at each of `received_ms`, and the indices that trigger a scan for idle meters."""
        times_ms = np.empty(len(received_ms) + 1, np.int64)
        times_ms[0] = self.stream_time_ms
        times_ms[1:] = received_ms
        np.maximum.accumulate(times_ms, out=times_ms)
        scan_numbers = times_ms // (self._idle_timeout_ms // _SCANS_PER_IDLE_TIMEOUT)
        return times_ms[1:], set(np.flatnonzero(np.diff(scan_numbers)).tolist())

    def advance_stream_time(self, received_ms: Sequence[int]) -> tuple[NDArray[np.int64], set[int]]:
        """Advance `stream_time_ms` to the maximum of its current value and the Kafka timestamps `received_ms`.

        Return the stream time at each record, and the indices of the records that trigger a scan for idle meters.
        """
        times_ms, scan_indices = self.compute_stream_times(received_ms)
        if len(times_ms):
            self.stream_time_ms = int(times_ms[-1])
        return times_ms, scan_indices

    def find_idle_meters(self, now_ms: int) -> list[str]:
        return find_idle_ids(self._table, now_ms, self._idle_timeout_ms)


def find_idle_ids(table: StateTable, now_ms: int, idle_timeout_ms: int) -> list[str]:
    """Return the ids of the rows whose `seen_ms` is more than `idle_timeout_ms` before `now_ms`."""
    seen_ms = table.rows["seen_ms"][: len(table.ids)]
    # A row that was created before the partition had a stream time starts its timeout now.
    unseen_ids = [table.ids[row_index] for row_index in np.flatnonzero(seen_ms == 0) if table.ids[row_index]]
    if unseen_ids:
        seen_ms[table.get_or_create_rows(unseen_ids)] = now_ms
    return [
        table.ids[row_index] for row_index in np.flatnonzero(seen_ms < now_ms - idle_timeout_ms) if table.ids[row_index]
    ]
