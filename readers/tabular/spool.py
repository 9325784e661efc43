"""Temporary storage and external sorting of tables that may not fit in memory."""

import io
import weakref
from collections.abc import Iterable, Iterator
from tempfile import TemporaryFile, gettempdir
from typing import IO, NamedTuple

import polars as pl

from ...schemas.errors import WattsiftError

_MAX_MEMORY_BYTES = 24 << 20
_SORT_PARTITION_ROWS = 400_000
_SAMPLE_STRIDE = 100
_NULL_TIME_SORT_KEY = -(2**62)


class _FileRange(NamedTuple):
    offset: int
    length: int


class TableSpool:
    """A sequence of tables. The first `_MAX_MEMORY_BYTES` stay in memory, and the rest spill to a temporary file.

    If `may_spill` is False, all tables stay in memory.
    """

    def __init__(self, tables: Iterable[pl.DataFrame] = (), *, may_spill: bool = True) -> None:
        self.row_count = 0
        self.may_spill = may_spill
        self._total_bytes = 0
        self._file: IO[bytes] | None = None
        self._entries: list[pl.DataFrame | _FileRange] = []
        for table in tables:
            self.append_table(table)

    def append_table(self, table: pl.DataFrame) -> int:
        """Append `table` to the spool, and return the index of the new entry."""
        self.row_count += table.height
        self._total_bytes += table.estimated_size()
        should_spill = self.may_spill and self._total_bytes > _MAX_MEMORY_BYTES
        self._entries.append(self._spill_table(table) if should_spill else table)
        return len(self._entries) - 1

    def __getitem__(self, index: int) -> pl.DataFrame:
        entry = self._entries[index]
        if isinstance(entry, pl.DataFrame):
            return entry
        assert self._file
        self._file.seek(entry.offset)
        return pl.read_ipc_stream(self._file.read(entry.length))

    def __iter__(self) -> Iterator[pl.DataFrame]:
        return map(self.__getitem__, range(len(self._entries)))

    def _spill_table(self, table: pl.DataFrame) -> _FileRange:
        try:
            if self._file is None:
                self._file = TemporaryFile()  # noqa: SIM115
                weakref.finalize(self, self._file.close)
            payload = table.write_ipc_stream(None, compression="lz4").getbuffer()
            offset = self._file.seek(0, io.SEEK_END)
            length = self._file.write(payload)
            return _FileRange(offset, length)
        except OSError as error:
            raise WattsiftError(f"A large file needs free space in {gettempdir()}, or set TMPDIR: {error}") from error


def sort_by_time(
    tables: Iterable[pl.DataFrame], partition_rows: int = _SORT_PARTITION_ROWS, *, may_spill: bool = True
) -> Iterator[pl.DataFrame]:
    """Sort `tables` stably by `time_ms`, and yield partitions of about `partition_rows` rows.

    Rows with the same timestamp are in the same partition. `tables` is iterated twice: to sample the partition
    boundaries, and to distribute the rows to a `TableSpool` with `may_spill`.
    """
    sort_key = pl.col("time_ms").fill_null(_NULL_TIME_SORT_KEY)
    stride = min(_SAMPLE_STRIDE, partition_rows)
    sampled_times = pl.concat([table.select(sort_key.gather_every(stride)) for table in tables])["time_ms"].sort()
    samples_per_partition = partition_rows // stride
    boundaries = sampled_times.gather_every(samples_per_partition, samples_per_partition).unique(maintain_order=True)

    slice_spool = TableSpool(may_spill=may_spill)
    partitions: list[list[int]] = [[] for _ in range(len(boundaries) + 1)]
    for table in tables:
        table = table.sort(sort_key, maintain_order=True)
        offsets = [0, *table.select(sort_key)["time_ms"].search_sorted(boundaries), table.height]
        for slice_indices, start_index, stop_index in zip(partitions, offsets, offsets[1:], strict=False):
            if start_index < stop_index:
                slice_indices.append(slice_spool.append_table(table[start_index:stop_index]))
    for slice_indices in partitions:
        if slice_indices:
            yield pl.concat([slice_spool[index] for index in slice_indices], how="diagonal").sort(
                sort_key, maintain_order=True
            )


def rechunk_tables(tables: Iterable[pl.DataFrame], chunk_rows: int) -> Iterator[pl.DataFrame]:
    """Yield the rows of `tables` in chunks of `chunk_rows` rows. The last chunk may be shorter."""
    buffer = pl.DataFrame()
    for table in tables:
        buffer = pl.concat([buffer, table], how="diagonal") if buffer.height else table
        while buffer.height >= chunk_rows:
            yield buffer.head(chunk_rows)
            buffer = buffer.slice(chunk_rows)
    if buffer.height:
        yield buffer
