"""Join the separately recorded channels of a house on the mains timestamps, one chunk at a time."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass
from typing import Any

import polars as pl

from ...schemas.errors import WattsiftError
from ..tabular.sheets import ChunkIterator

CIRCUIT_COLUMN_PREFIX = "circuit:"

_REORDER_BUFFER_ROWS = 20_000
_MIN_TOLERANCE_MS = 10_000
_EMPTY_TABLE = pl.DataFrame(schema={"time_ms": pl.Int64, "watts": pl.Float64})


@dataclass(frozen=True)
class HouseChannel:
    """One recorded power series of a house."""

    source_description: str
    """The location of the channel, for error messages."""
    read_chunks: Callable[[], ChunkIterator]
    """Returns chunks of `time_ms` and `watts`, in approximately ascending time."""
    is_apparent: bool = False


@dataclass(frozen=True)
class DatasetHouse:
    """The channels of one house in a NILM data set."""

    name: str
    mains_channels: list[HouseChannel]
    """The legs or phases whose sum is the mains."""
    circuits: list[tuple[str, HouseChannel]]
    """The submetered channels, as pairs of the data set's label and the channel."""
    mains_description: str


def read_mains(houses: list[DatasetHouse], diagnostics: list[str]) -> ChunkIterator:
    """Yield the mains readings of `houses`, and append their interpretation to `diagnostics`."""
    for house_index, house in enumerate(houses):
        is_apparent = any(channel.is_apparent for channel in house.mains_channels)
        quantity_description = (
            "It is apparent power, used as if it were active power." if is_apparent else "It is in watts."
        )
        diagnostics.append(
            f"{house.name}: {house.mains_description} {quantity_description} "
            f"Times are UTC. {len(house.circuits)} submeters were ignored."
        )
        missing_count = 0
        for table, fraction_read in join_channels(house, []):
            missing_count += table["watts"].null_count()
            readings = table.with_columns(meter_id=pl.lit(house.name), apparent=is_apparent)
            yield readings, (house_index + fraction_read) / len(houses)
        if missing_count:
            diagnostics.append(f"{house.name}: {missing_count:,} timestamps lack a value for some or all of the mains.")


def join_channels(house: DatasetHouse, circuits: list[tuple[str, HouseChannel]]) -> ChunkIterator:
    """Yield `time_ms`, the mains of `house` as `watts`, and the sum of `circuits` per label as `circuit:LABEL`."""
    reference_channel, *other_mains_channels = house.mains_channels
    samplers = [("watts", _ChannelSampler(channel)) for channel in other_mains_channels]
    samplers += [(CIRCUIT_COLUMN_PREFIX + label, _ChannelSampler(channel)) for label, channel in circuits]
    for table, fraction_read in _read_sorted_chunks(reference_channel):
        totals_by_column = {"watts": table["watts"]}
        for column_name, sampler in samplers:
            watts = sampler.sample_at_times(table["time_ms"])
            totals_by_column[column_name] = (
                totals_by_column[column_name] + watts if column_name in totals_by_column else watts
            )
        yield table.with_columns(**totals_by_column), fraction_read


def _read_sorted_chunks(channel: HouseChannel) -> ChunkIterator:
    """Yield `channel` in time order, buffering _REORDER_BUFFER_ROWS rows because loggers write some rows late."""
    buffered_rows = _EMPTY_TABLE
    last_yielded_ms = None
    for chunk, fraction_read in channel.read_chunks():
        table = pl.concat([buffered_rows, chunk.with_columns(pl.col("watts").fill_nan(None))])
        table = table.sort("time_ms", maintain_order=True)
        if last_yielded_ms is not None and table["time_ms"][0] < last_yielded_ms:
            raise WattsiftError(
                f"{channel.source_description} goes back in time by over {_REORDER_BUFFER_ROWS:,} rows. Sort it first."
            )
        ready_rows = table.head(-_REORDER_BUFFER_ROWS)
        buffered_rows = table.tail(_REORDER_BUFFER_ROWS)
        if ready_rows.height:
            last_yielded_ms = ready_rows["time_ms"][-1]
            yield ready_rows, fraction_read
    if buffered_rows.height:
        yield buffered_rows, 1.0


class _ChannelSampler:
    """Samples `channel` at ascending timestamps of another channel."""

    def __init__(self, channel: HouseChannel) -> None:
        self._chunks: Iterator[pl.DataFrame] = (table for table, _ in _read_sorted_chunks(channel))
        self._loaded_rows = _EMPTY_TABLE
        self._tolerance_ms = 0

    def sample_at_times(self, time_ms: pl.Series) -> pl.Series:
        """Return the nearest reading to each of `time_ms`, or null where the channel has a gap."""
        sampled_chunks = []
        while True:
            # For a time after the last loaded row, the nearest reading may be in the next chunk.
            covered_count = int((time_ms <= self._loaded_rows["time_ms"][-1]).sum()) if self._loaded_rows.height else 0
            next_chunk = next(self._chunks, None) if covered_count < len(time_ms) else None
            if next_chunk is None:
                return pl.concat([*sampled_chunks, self._find_nearest_watts(time_ms)])
            sampled_chunks.append(self._find_nearest_watts(time_ms[:covered_count]))
            time_ms = time_ms[covered_count:]
            self._loaded_rows = pl.concat([self._loaded_rows.tail(1), next_chunk])
            median_spacing_ms: Any = self._loaded_rows["time_ms"].diff().median()
            self._tolerance_ms = max(_MIN_TOLERANCE_MS, round(median_spacing_ms or 0))

    def _find_nearest_watts(self, time_ms: pl.Series) -> pl.Series:
        time_table = time_ms.to_frame()
        joined_rows = time_table.join_asof(
            self._loaded_rows, on="time_ms", strategy="nearest", tolerance=self._tolerance_ms
        )
        return joined_rows["watts"]
