"""Simulated readings of any number of meters, for demos and load tests, but not for measuring accuracy."""

import numpy as np
import polars as pl

from .simulation import TICK_S, TICKS_PER_DAY, simulate_household

_MAX_DISTINCT_HOMES = 64
_SIMULATED_DAYS = 3


class SimulatedFleet:
    """Meters that each repeat one home from a pool of simulated homes, with a random time offset and scale."""

    def __init__(self, meter_count: int, cadence_s: int, start_ms: int, seed: int = 0) -> None:
        rng = np.random.default_rng(seed)
        home_count = min(meter_count, _MAX_DISTINCT_HOMES)
        homes = (simulate_household(seed * home_count + index, _SIMULATED_DAYS) for index in range(home_count))
        self._power_by_home_w = np.stack([home.aggregate_w for home in homes])
        self._home_indices = np.arange(meter_count) % home_count
        self._power_scales = rng.uniform(0.92, 1.08, meter_count)
        self._tick_offsets = rng.integers(_SIMULATED_DAYS * TICKS_PER_DAY, size=meter_count)
        self._cadence_s = cadence_s
        self._start_ms = start_ms
        self.meter_ids = pl.Series([f"sim-{index:06}" for index in range(meter_count)])

    def generate_readings(self, first_reading_index: int, readings_per_meter: int) -> pl.DataFrame:
        """Return `readings_per_meter` readings of every meter in time order, as `meter_id`, `time_ms` and `watts`.

        The reading with index 0 is at `start_ms`, and the result begins with the reading at `first_reading_index`.
        """
        meter_count = len(self.meter_ids)
        meter_indices = np.tile(np.arange(meter_count), readings_per_meter)
        reading_indices = np.arange(first_reading_index, first_reading_index + readings_per_meter).repeat(meter_count)
        elapsed_s = reading_indices * self._cadence_s
        tick_indices = (self._tick_offsets[meter_indices] + elapsed_s // TICK_S) % self._power_by_home_w.shape[1]
        power_w = (
            self._power_by_home_w[self._home_indices[meter_indices], tick_indices] * self._power_scales[meter_indices]
        )
        return pl.DataFrame(
            {
                "meter_id": self.meter_ids[meter_indices],
                "time_ms": self._start_ms + elapsed_s * 1000,
                "watts": power_w.round(1),
            }
        )
