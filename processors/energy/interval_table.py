"""The rows of a partition's interval meters.

Most meters are idle between readings, so rows are stored compressed, and only a bounded cache of them is unpacked.
"""

from collections.abc import Iterator, Sequence
from itertools import pairwise

import numpy as np
from numpy.typing import NDArray

from ..core.state_table import StateTable, allocate_mapped_zeros, pack_rows, unpack_rows, view_as_bytes
from .interval_store import INTERVAL_ROW_DTYPE, SLOT_COUNT, SLOT_DTYPE, IntervalRows

_CACHE_ENTRY_DTYPE = np.dtype([("cache_position", "<i4")])
"""`cache_position` is 1 + the meter's index in `cached_rows`, or 0 if its row is packed."""
_UINT32_PER_SLOT = SLOT_DTYPE.itemsize // 4
_ROWS_PER_CHUNK = 32
"""Rows are packed and unpacked in chunks that fit in the CPU cache."""


class IntervalTable(StateTable):
    """A state table with up to `cache_capacity` unpacked rows in `cached_rows`. The other rows are packed."""

    def __init__(self, cache_capacity: int) -> None:
        super().__init__(_CACHE_ENTRY_DTYPE)
        self.cached_rows: IntervalRows = allocate_mapped_zeros(cache_capacity, INTERVAL_ROW_DTYPE)
        self._meter_by_cache_index = np.full(cache_capacity, -1)
        """The table row of each cached meter, or -1 for a free cache row."""
        self._packed_rows: dict[int, bytes] = {}

    def split_into_ranges(self, row_indices: NDArray[np.int32]) -> list[range]:
        """Split the sorted `row_indices` into index ranges whose distinct rows fit in the cache together."""
        capacity = len(self.cached_rows)
        meter_boundaries = np.flatnonzero(np.diff(row_indices)) + 1
        split_indices = meter_boundaries[capacity - 1 :: capacity].tolist()
        return [range(start, stop) for start, stop in pairwise([0, *split_indices, len(row_indices)])]

    def load_into_cache(self, row_indices: NDArray[np.int32]) -> NDArray[np.int32]:
        """Unpack the rows at `row_indices`, and return their indices in `cached_rows`, valid until the next call."""
        cache_position = self.rows["cache_position"]
        uncached_row_indices = np.unique(row_indices[cache_position[row_indices] == 0])
        if len(uncached_row_indices):
            cache_indices = self._allocate_cache_rows(len(uncached_row_indices), row_indices)
            cache_position[uncached_row_indices] = cache_indices + 1
            self._meter_by_cache_index[cache_indices] = uncached_row_indices
            for chunk_slice in _iter_chunk_slices(len(uncached_row_indices)):
                packed_rows = [
                    self._packed_rows.pop(row_index, _PACKED_EMPTY_ROW)
                    for row_index in uncached_row_indices[chunk_slice].tolist()
                ]
                view_as_bytes(self.cached_rows)[cache_indices[chunk_slice]] = view_as_bytes(
                    unpack_interval_rows(packed_rows)
                )
        return cache_position[row_indices] - 1

    def _allocate_cache_rows(self, row_count: int, pinned_row_indices: NDArray[np.int32]) -> NDArray[np.intp]:
        """Return `row_count` free cache indices, evicting meters other than `pinned_row_indices` if necessary.

        Eviction always takes the lowest indices. When a fleet larger than the cache reports round-robin, the meters at
        the other indices therefore remain cached.
        """
        cached_row_indices = self._meter_by_cache_index
        free_indices = np.flatnonzero(cached_row_indices < 0)[:row_count]
        if len(free_indices) == row_count:
            return free_indices
        is_evictable = (cached_row_indices >= 0) & ~np.isin(cached_row_indices, pinned_row_indices)
        evicted_indices = np.flatnonzero(is_evictable)[: row_count - len(free_indices)]
        evicted_row_indices = cached_row_indices[evicted_indices]
        self._packed_rows.update(
            zip(evicted_row_indices.tolist(), self._pack_cached_rows(evicted_indices), strict=True)
        )
        self.rows["cache_position"][evicted_row_indices] = 0
        return np.concatenate([free_indices, evicted_indices])

    def _pack_cached_rows(self, cache_indices: NDArray[np.integer]) -> Iterator[bytes]:
        for chunk_slice in _iter_chunk_slices(len(cache_indices)):
            copied_bytes = view_as_bytes(self.cached_rows)[cache_indices[chunk_slice]]
            yield from _pack_interval_rows(copied_bytes.view(INTERVAL_ROW_DTYPE).ravel())

    def remove_row(self, row_id: str) -> None:
        row_index = self.row_by_id[row_id]
        cache_position = self.rows["cache_position"][row_index]
        if cache_position:
            self._meter_by_cache_index[cache_position - 1] = -1
        self._packed_rows.pop(row_index, None)
        super().remove_row(row_id)

    def _serialize_rows(self, row_indices: list[int]) -> Iterator[bytes]:
        cache_positions = self.rows["cache_position"][row_indices]
        newly_packed_rows = self._pack_cached_rows(cache_positions[cache_positions > 0] - 1)
        for row_index, cache_position in zip(row_indices, cache_positions.tolist(), strict=True):
            yield next(newly_packed_rows) if cache_position else self._packed_rows.get(row_index, _PACKED_EMPTY_ROW)

    def _load_rows(self, stored_rows: list[bytes]) -> None:
        # Unpacking validates the rows. A corrupt row must raise here, while recovery can still use another snapshot.
        for chunk_slice in _iter_chunk_slices(len(stored_rows)):
            unpack_rows(stored_rows[chunk_slice], INTERVAL_ROW_DTYPE)
        self._packed_rows = dict(enumerate(stored_rows))


def _pack_interval_rows(rows: IntervalRows) -> list[bytes]:
    """Return each of `rows` as an LZ4 block, overwriting the slots of `rows`.

    The slots are transposed to a columnar layout and their timestamps are delta-encoded, so that most values repeat.
    """
    slot_data = _view_slots_as_uint32(rows)
    columns = slot_data.reshape(-1, SLOT_COUNT, _UINT32_PER_SLOT).transpose(0, 2, 1).copy()
    columns[:, 0, 1:] = np.diff(columns[:, 0])
    slot_data[:] = columns.reshape(slot_data.shape)
    return list(pack_rows(rows, range(len(rows))))


def unpack_interval_rows(packed_rows: Sequence[bytes]) -> IntervalRows:
    """Decompress `packed_rows`, reversing `_pack_interval_rows`."""
    rows = unpack_rows(packed_rows, INTERVAL_ROW_DTYPE)
    slot_data = _view_slots_as_uint32(rows)
    columns = slot_data.reshape(-1, _UINT32_PER_SLOT, SLOT_COUNT)
    columns[:, 0] = columns[:, 0].cumsum(axis=1, dtype=columns.dtype)
    slot_data[:] = columns.transpose(0, 2, 1).reshape(slot_data.shape)
    return rows


def _view_slots_as_uint32(rows: IntervalRows) -> NDArray[np.uint32]:
    return rows["slots"].view("<u4")


def _iter_chunk_slices(row_count: int) -> Iterator[slice]:
    return (slice(start, start + _ROWS_PER_CHUNK) for start in range(0, row_count, _ROWS_PER_CHUNK))


_PACKED_EMPTY_ROW = _pack_interval_rows(np.zeros(1, INTERVAL_ROW_DTYPE))[0]
