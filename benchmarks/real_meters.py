"""Load the real homes and fleets as series of readings, and run them through the meter processor."""

import time
from collections.abc import Sequence
from functools import cache
from pathlib import Path
from typing import NamedTuple

import numpy as np
import polars as pl
from numpy.typing import NDArray

from wattsift.api.file_runner import run_to_end
from wattsift.models.power.homes import LabelledHome
from wattsift.processors.meter.file_rules.batching import build_meter_batch
from wattsift.processors.meter.mode import FILE_MODE
from wattsift.processors.meter.processor import MeterProcessor
from wattsift.processors.meter.result import MeterResult
from wattsift.processors.meter.settings import MeterSettings
from wattsift.readers.homes import read_home
from wattsift.readers.tabular.table import CHUNK_ROWS
from wattsift.streams.model_loading import load_model_set

FLEET_INTERVALS_S = {"london": 1800, "australia": 1800, "swiss": 900}

# The Swiss data has only relative times. It was measured in the autumn of 2018.
_SWISS_START_MS = 1_540_771_200_000
_JOULES_PER_KWH = 3.6e6

_load_shipped_models = cache(load_model_set)


class MeterSeries(NamedTuple):
    """The readings of one meter, in time order."""

    name: str
    time_ms: NDArray[np.int64]
    watts: NDArray[np.float64]
    interval_s: int = 0
    """The interval length if `watts` contains interval means, or 0 if it contains instantaneous power."""

    def slice_time_range(self, start_ms: float, end_ms: float) -> "MeterSeries":
        """Return the readings from `start_ms`, inclusive, to `end_ms`, exclusive."""
        start_index, stop_index = self.time_ms.searchsorted([start_ms, end_ms])
        return self._replace(time_ms=self.time_ms[start_index:stop_index], watts=self.watts[start_index:stop_index])

    @property
    def durations_s(self) -> NDArray[np.float64]:
        """The duration that each reading covers, or 0 for a power reading that is last or is followed by a gap."""
        if self.interval_s:
            return np.full(len(self.watts), float(self.interval_s))
        time_to_next_s = np.diff(self.time_ms, append=self.time_ms[-1]) / 1000
        return np.where(time_to_next_s <= MeterSettings().max_gap_s, time_to_next_s, 0)


@cache
def load_real_homes(data_directory: Path) -> list[LabelledHome]:
    return [read_home(path) for path in sorted(data_directory.glob("households/*/*.parquet"))]


def get_mains_series(home: LabelledHome) -> MeterSeries:
    """Return the aggregate power of `home`, without duplicate timestamps and missing values."""
    _, unique_indices = np.unique(home.time_ms, return_index=True)
    valid_indices = unique_indices[np.isfinite(home.aggregate_w[unique_indices])]
    return MeterSeries(home.name, home.time_ms[valid_indices], home.aggregate_w[valid_indices].astype(float))


@cache
def load_fleet(data_directory: Path, fleet_name: str) -> list[MeterSeries]:
    """Return the meters of `fleet_name`, a key of FLEET_INTERVALS_S. Australian local times are read as UTC."""
    table = pl.read_parquet(data_directory / "fleets" / fleet_name / "readings.parquet").fill_nan(None).drop_nulls()
    if fleet_name == "swiss":
        time_ms = pl.col("seconds").cast(pl.Int64) * 1000 + _SWISS_START_MS
    else:
        time_ms = pl.nth(1).dt.epoch("ms")
    table = table.select("household", time_ms=time_ms, watts=pl.col("aggregate").cast(pl.Float64))
    table = table.unique(["household", "time_ms"], keep="last").sort("household", "time_ms")
    interval_s = FLEET_INTERVALS_S[fleet_name]
    return [
        MeterSeries(household, readings["time_ms"].to_numpy(), readings["watts"].to_numpy(), interval_s)
        for (household,), readings in table.group_by("household", maintain_order=True)
    ]


def process_meter_series(meters: Sequence[MeterSeries]) -> list[MeterResult]:
    """Process the readings of all `meters` in time order, as `disaggregate` would."""
    table = pl.concat(map(_to_reading_table, meters), how="diagonal").sort("time_ms", maintain_order=True)
    table = table.with_columns(line=pl.int_range(pl.len(), dtype=pl.Int64))
    now_ms = round(time.time() * 1000)
    batches = (build_meter_batch(chunk, now_ms) for chunk in table.iter_slices(CHUNK_ROWS))
    results: list[MeterResult] = []
    run_to_end(MeterProcessor(_load_shipped_models(), MeterSettings(), mode=FILE_MODE), batches, results.append)
    return results


def _to_reading_table(meter: MeterSeries) -> pl.DataFrame:
    if meter.interval_s:
        energy_kwh = meter.watts * meter.interval_s / _JOULES_PER_KWH
        value_columns = {"energy_kwh": energy_kwh, "interval_s": float(meter.interval_s)}
    else:
        value_columns = {"watts": meter.watts}
    return pl.DataFrame({"meter_id": meter.name, "time_ms": meter.time_ms, **value_columns})
