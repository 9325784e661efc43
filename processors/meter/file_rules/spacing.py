"""Statistics of the order and the spacing of a file's readings."""

import numpy as np
import polars as pl

from ....schemas.readings import MIN_TIMESTAMP_MS

_MIN_REGULAR_FRACTION = 0.7
"""The fraction of a series' steps that must equal the median for the series to be on a grid."""
_SHORT_STEP_RATIO = 0.9
_MAX_SHORT_STEP_FRACTION = 0.01
"""The fraction of a regular series' steps that may be shorter than `_SHORT_STEP_RATIO` times the median."""
_TICK_MS = 10
_TIME_BITS = 39
"""The low bits of a 63-bit key, which hold ticks up to the year 2144. The other 24 fit the series ids of MAX_METERS."""


def compute_series_ids(table: pl.DataFrame) -> pl.Series:
    """Return `2 * meter` for each power row of `table`, and `2 * meter + 1` for each energy row.

    They are separate series because a meter may report energy at a different rate than power.
    """
    if "energy_kwh" not in table:
        return table["meter"] * 2
    if "watts" not in table:
        return table["meter"] * 2 + 1
    has_energy = pl.any_horizontal(pl.col("^(energy|export)_kwh$").is_not_null())
    is_energy_row = pl.col("watts").is_null() & has_energy
    return table.select(pl.col("meter") * 2 + is_energy_row).to_series()


class SpacingAnalyzer:
    """Accumulates the steps between consecutive timestamps of each series, over all chunks of a file.

    A row is late if it is more than `grace_s` behind the stream time of its series.
    """

    def __init__(self, grace_s: float = 0) -> None:
        self.row_count = 0
        self.late_count = 0
        self.backward_step_count = 0
        self.repeated_timestamp_count = 0
        self._grace_ticks = grace_s * 1000 / _TICK_MS
        # Both arrays are indexed by series id, and are 0 for a series without rows.
        self._last_ticks = np.zeros(0, np.int64)
        self._stream_ticks = np.zeros(0, np.int64)
        # A key has the series id in its high bits and a rounded step, in ticks, in its low `_TIME_BITS`.
        self._histograms = [pl.DataFrame(schema={"key": pl.Int64, "count": pl.Int64})]

    def add_readings(self, table: pl.DataFrame) -> None:
        """Add the time steps of the next chunk, `table`, which has the integer columns `meter` and `time_ms`."""
        rows = table.select(series=compute_series_ids(table), ticks=pl.col("time_ms") // _TICK_MS).drop_nulls()
        is_in_range = rows["ticks"].is_between(MIN_TIMESTAMP_MS // _TICK_MS, 2**_TIME_BITS - 1)
        if not is_in_range.all():
            rows = rows.filter(is_in_range)
        if not rows.height:
            return
        series_ids = rows["series"].to_numpy()
        ticks = rows["ticks"].to_numpy()
        series_count = int(series_ids.max()) + 1
        self._ensure_capacity(series_count)
        if (series_ids[1:] < series_ids[:-1]).any():
            # numpy uses radix sort for 16-bit integers.
            sort_keys = series_ids.astype(np.uint16) if series_count <= 2**16 else series_ids
            sort_indices = np.argsort(sort_keys, kind="stable")
            series_ids = series_ids[sort_indices]
            ticks = ticks[sort_indices]

        first_indices = _find_run_starts(series_ids)
        last_indices = np.r_[first_indices[1:], len(ticks)] - 1
        present_ids = series_ids[first_indices]
        previous_ticks = np.roll(ticks, 1)
        previous_ticks[first_indices] = self._last_ticks[present_ids]

        # Stream time advances only with two consecutive rows, so that one outlier does not make all later rows late.
        # The series id in the high bits restarts the running maximum at each series.
        series_offsets = series_ids.astype(np.int64) << _TIME_BITS
        stream_ticks = np.minimum(ticks, previous_ticks)
        stream_ticks[first_indices] = np.maximum(stream_ticks[first_indices], self._stream_ticks[present_ids])
        stream_ticks = np.maximum.accumulate(stream_ticks + series_offsets) - series_offsets
        self._last_ticks[present_ids] = ticks[last_indices]
        self._stream_ticks[present_ids] = stream_ticks[last_indices]

        step_ticks = ticks - previous_ticks
        self.repeated_timestamp_count += int(np.count_nonzero(step_ticks == 0))
        new_series_indices = first_indices[previous_ticks[first_indices] == 0]
        step_ticks[new_series_indices] = 0
        self.row_count += len(ticks)
        self.late_count += int(np.count_nonzero(stream_ticks - ticks > self._grace_ticks))
        self.backward_step_count += int(np.count_nonzero(step_ticks < 0))
        self._count_steps(series_offsets + np.abs(step_ticks))

    def compute_spacings(self, meter_count: int) -> pl.DataFrame:
        """Return one row for each series id of `meter_count` meters, with `series`, `median_s` and `grid_s`.

        `median_s` is the median step. `grid_s` equals it for a series on a regular grid, and is null for any other,
        such as that of a sensor that reports on change.
        """
        step_count = pl.col("count")
        step_s = pl.col("step_s")
        median_s = step_s.filter(step_count.cum_sum() * 2 >= step_count.sum()).first()
        median_step_count = step_count.filter(step_s == median_s).sum()
        short_step_count = step_count.filter(step_s < median_s * _SHORT_STEP_RATIO).sum()
        is_regular = median_step_count >= _MIN_REGULAR_FRACTION * step_count.sum()
        is_regular &= short_step_count <= _MAX_SHORT_STEP_FRACTION * step_count.sum()

        key = pl.col("key")
        histogram = self._merge_histograms().sort("key")
        histogram = histogram.select("count", series=key // 2**_TIME_BITS, step_s=key % 2**_TIME_BITS * _TICK_MS / 1000)
        spacings = histogram.group_by("series").agg(median_s=median_s, grid_s=pl.when(is_regular).then(median_s))
        all_series = pl.DataFrame({"series": np.arange(2 * meter_count)})
        return all_series.join(spacings, on="series", how="left", maintain_order="left")

    def _ensure_capacity(self, series_count: int) -> None:
        missing_count = series_count - len(self._last_ticks)
        if missing_count > 0:
            self._last_ticks = np.pad(self._last_ticks, (0, missing_count))
            self._stream_ticks = np.pad(self._stream_ticks, (0, missing_count))

    def _count_steps(self, keys: np.ndarray) -> None:
        """Add the nonzero steps in `keys` to the histogram, rounded to 0.1 s below 1 s, 1 s below 90 s, else 60 s."""
        run_starts = _find_run_starts(keys)
        step_ticks = pl.col("key") % 2**_TIME_BITS
        resolution_ms = (
            pl.when(step_ticks < 1000 // _TICK_MS)
            .then(100)
            .when(step_ticks < 90_000 // _TICK_MS)
            .then(1000)
            .otherwise(60_000)
        )
        resolution_ticks = resolution_ms // _TICK_MS
        rounded_ticks = (step_ticks + resolution_ticks // 2) // resolution_ticks * resolution_ticks
        runs = pl.DataFrame({"key": keys[run_starts], "count": np.diff(run_starts, append=len(keys))})
        runs = runs.filter(step_ticks > 0).with_columns(key=pl.col("key") - step_ticks + rounded_ticks)
        self._histograms.append(runs)
        # Merging after every chunk would take quadratic time when most keys are new, as with many meters.
        if sum(histogram.height for histogram in self._histograms[1:]) > self._histograms[0].height:
            self._histograms = [self._merge_histograms()]

    def _merge_histograms(self) -> pl.DataFrame:
        return pl.concat(self._histograms).group_by("key").agg(pl.sum("count"))


def _find_run_starts(values: np.ndarray) -> np.ndarray:
    """Return the index at which each run of equal `values` starts."""
    return np.flatnonzero(np.r_[True, values[1:] != values[:-1]])
