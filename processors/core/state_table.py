"""Keyed state: one fixed-size row for each id, in a NumPy array, with the changes tracked for snapshots."""

import mmap
from collections.abc import Iterable, Iterator, Sequence
from contextlib import suppress
from typing import Annotated, Any

import cramjam
import numpy as np
from numpy.typing import NDArray

from ...schemas.errors import WattsiftError
from .processor import Snapshot, SnapshotTarget

StateRows = Annotated[Any, np.void]
"""A structured array with the row dtype of a `StateTable`."""

_LZ4 = vars(cramjam)["lz4"]
"""Much of a row is usually zeros, so each row is stored as an LZ4 block."""
_ALL_TARGETS = int(SnapshotTarget.CHECKPOINT | SnapshotTarget.CHANGELOG)
_INITIAL_ROW_COUNT = 8
_MAX_UNRESERVED_ROW_COUNT = 1024
_RESERVED_BYTES = 256 << 20
"""The address space that a table of more than _MAX_UNRESERVED_ROW_COUNT rows reserves, to grow without a copy."""


class StateTable:
    """A new row is all zeros. `rows` is replaced when the table grows, so a view of it must not be kept."""

    def __init__(self, row_dtype: np.dtype) -> None:
        self._buffer = np.zeros(_INITIAL_ROW_COUNT, row_dtype)
        self.rows: StateRows = self._buffer
        self.ids: list[str] = []
        """The id of each row, which is empty for a free row."""
        self.row_by_id: dict[str, int] = {}
        self._free_rows: list[int] = []
        self._dirty_targets = np.zeros(len(self.rows), np.uint8)
        """For each row, the `SnapshotTarget`s that don't have its latest state."""
        self._linked_table: StateTable | None = None
        self._linked_rows = np.zeros(len(self.rows), np.int32)
        """For each row, 1 + the row index of the same id in `_linked_table`, or 0 if that index is not cached."""
        self._removed_keys: dict[SnapshotTarget, set[bytes]] = {target: set() for target in SnapshotTarget}

    def get_or_create_rows(self, row_ids: Sequence[str]) -> NDArray[np.int32]:
        """Return the row index of each of `row_ids`, creating the missing rows, and mark the rows as changed."""
        try:
            row_indices = np.fromiter(map(self.row_by_id.__getitem__, row_ids), np.int32, len(row_ids))
        except KeyError:
            self._add_rows([row_id for row_id in dict.fromkeys(row_ids) if row_id not in self.row_by_id])
            return self.get_or_create_rows(row_ids)
        self._dirty_targets[row_indices] = _ALL_TARGETS
        return row_indices

    def get_or_create_linked_rows(
        self, other_table: "StateTable", other_row_indices: NDArray[np.int32]
    ) -> NDArray[np.int32]:
        """Return this table's row indices for the ids at `other_row_indices` of `other_table`, creating missing rows.

        The rows are marked as changed. `other_table` caches the indices, so an id that is removed from this table must
        also be removed from `other_table`.
        """
        if other_table._linked_table is not self:
            other_table._linked_table = self
            other_table._linked_rows[:] = 0
        row_indices = other_table._linked_rows[other_row_indices] - 1
        if row_indices.min() < 0:
            row_indices = self.get_or_create_rows(
                [other_table.ids[row_index] for row_index in other_row_indices.tolist()]
            )
            other_table._linked_rows[other_row_indices] = row_indices + 1
        self._dirty_targets[row_indices] = _ALL_TARGETS
        return row_indices

    def find_id_indices(self, row_indices: NDArray[np.int32], ids: Sequence[str]) -> NDArray[np.int32]:
        """Return the index in `ids` of the id of each row in `row_indices`. Every one of `ids` must have a row."""
        id_rows = np.fromiter(map(self.row_by_id.__getitem__, ids), np.int32, len(ids))
        sort_order = id_rows.argsort()
        return sort_order[id_rows.searchsorted(row_indices, sorter=sort_order)].astype(np.int32)

    def remove_row(self, row_id: str) -> None:
        row_index = self.row_by_id.pop(row_id)
        self.ids[row_index] = ""
        view_as_bytes(self.rows)[row_index] = 0
        self._dirty_targets[row_index] = 0
        self._linked_rows[row_index] = 0
        self._free_rows.append(row_index)
        for removed_keys in self._removed_keys.values():
            removed_keys.add(row_id.encode())

    def snapshot(self, header: bytes, target: SnapshotTarget, full: bool, prefix: bytes = b"") -> Snapshot:
        """Return all rows if `full`, or else the rows changed for `target`. Each key is `prefix` plus the row's id."""
        row_indices = (
            list(self.row_by_id.values()) if full else np.flatnonzero(self._dirty_targets & int(target)).tolist()
        )
        self._dirty_targets &= _ALL_TARGETS ^ int(target)
        keys = (prefix + self.ids[row_index].encode() for row_index in row_indices)
        stored_rows = dict(zip(keys, self._serialize_rows(row_indices), strict=True))
        removed_keys = {prefix + key for key in self._removed_keys[target]}
        self._removed_keys[target] = set()
        return Snapshot(header, stored_rows, frozenset(removed_keys.difference(stored_rows)))

    def restore(self, stored_rows: dict[bytes, bytes]) -> None:
        """Load `stored_rows` into an empty table, marked as changed because the other snapshot target may be older."""
        self.get_or_create_rows([key.decode() for key in stored_rows])
        self._load_rows(list(stored_rows.values()))

    def _add_rows(self, row_ids: list[str]) -> None:
        for row_id in row_ids:
            if not self._free_rows:
                self._free_rows.append(len(self.ids))
                self.ids.append("")
            row_index = self._free_rows.pop()
            self.row_by_id[row_id] = row_index
            self.ids[row_index] = row_id
        missing_count = len(self.ids) - len(self.rows)
        if missing_count > 0:
            self._extend_rows(max(missing_count, len(self.rows)))

    def _extend_rows(self, added_count: int) -> None:
        row_count = len(self.rows) + added_count
        if row_count > len(self._buffer):
            reserved_count = _RESERVED_BYTES // self.rows.itemsize if row_count > _MAX_UNRESERVED_ROW_COUNT else 0
            self._buffer = allocate_mapped_zeros(max(row_count, reserved_count), self.rows.dtype, use_huge_pages=True)
            view_as_bytes(self._buffer)[: len(self.rows)] = view_as_bytes(self.rows)
        self.rows = self._buffer[:row_count]
        self._dirty_targets = np.pad(self._dirty_targets, (0, added_count))
        self._linked_rows = np.pad(self._linked_rows, (0, added_count))

    def _serialize_rows(self, row_indices: list[int]) -> Iterator[bytes]:
        return pack_rows(self.rows, row_indices)

    def _load_rows(self, stored_rows: list[bytes]) -> None:
        _unpack_into(self.rows, stored_rows)


def pack_rows(rows: StateRows, row_indices: Iterable[int]) -> Iterator[bytes]:
    """Yield each of `rows` at `row_indices` as an LZ4 block."""
    buffer = rows.view(np.uint8).data
    row_size = rows.itemsize
    return (bytes(_LZ4.compress_block(buffer[index * row_size : (index + 1) * row_size])) for index in row_indices)


def unpack_rows(stored_rows: Sequence[bytes], row_dtype: np.dtype) -> StateRows:
    """Decompress `stored_rows` into an array of `row_dtype`."""
    rows = np.zeros(len(stored_rows), row_dtype)
    _unpack_into(rows, stored_rows)
    return rows


def allocate_mapped_zeros(row_count: int, row_dtype: np.dtype, use_huge_pages: bool = False) -> StateRows:
    """Return `row_count` zeroed rows in an anonymous memory map, whose pages are allocated on first write.

    The pages are returned to the operating system when the array is freed.
    """
    pages = mmap.mmap(-1, row_count * row_dtype.itemsize, access=mmap.ACCESS_COPY)
    with suppress(AttributeError, OSError):  # on Linux, huge pages make random access faster
        pages.madvise(mmap.MADV_HUGEPAGE if use_huge_pages else mmap.MADV_NOHUGEPAGE)
    return np.frombuffer(pages, row_dtype)


def view_as_bytes(rows: StateRows) -> NDArray[np.uint8]:
    """Return `rows` as a (rows, bytes) view. NumPy copies structured rows by field, which is slow and omits padding."""
    return rows.view(np.uint8).reshape(len(rows), rows.itemsize)


def _unpack_into(rows: StateRows, stored_rows: Iterable[bytes]) -> None:
    for row, stored_row in zip(view_as_bytes(rows), stored_rows, strict=False):
        if _LZ4.decompress_block_into(stored_row, row) != len(row):  # the kernels would read outside their arrays
            raise WattsiftError("A stored meter doesn't have the layout that its header states.")
