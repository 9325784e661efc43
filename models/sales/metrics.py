"""Accuracy metrics of sales forecasts: mean absolute percentage error (MAPE), and coverage of prediction intervals."""

from collections import defaultdict
from dataclasses import dataclass, field

import numpy as np
from numpy.typing import NDArray

from .forecast import ForecastColumns
from .series import FloatArray

INTERVAL_LEVELS = (80, 95)
"""The nominal coverage of the prediction intervals, in percent."""


@dataclass
class ForecastScore:
    """The accumulated errors of one model."""

    relative_errors: dict[str, list[FloatArray]] = field(default_factory=lambda: defaultdict(list))
    """For each region, an array of absolute relative errors per origin."""
    interval_hits: dict[int, list[FloatArray]] = field(default_factory=lambda: defaultdict(list))
    """For each interval level, an array per forecast, with 1 for a month inside the interval and 0 for one outside."""
    cpu_time_s: float = 0

    def add_forecast(
        self, region: str, columns: ForecastColumns, actual_mwh: FloatArray, is_scored: NDArray[np.bool_]
    ) -> None:
        """Compare the forecast in `columns` with `actual_mwh`, for the months in which `is_scored` is true."""
        scored_mwh = actual_mwh[is_scored]
        self.relative_errors[region].append(np.abs(columns["forecast_mwh"][is_scored] / scored_mwh - 1))
        for level in INTERVAL_LEVELS:
            if f"lower_{level}" in columns:
                is_inside = (columns[f"lower_{level}"] <= actual_mwh) & (actual_mwh <= columns[f"upper_{level}"])
                self.interval_hits[level].append(is_inside[is_scored].astype(np.float64))

    @property
    def mape(self) -> float:
        """The MAPE over all regions, origins and months, in percent."""
        errors = [errors for region_errors in self.relative_errors.values() for errors in region_errors]
        return 100 * float(np.concatenate(errors).mean())

    def compute_region_mape(self, region: str) -> float:
        """Return the MAPE of `region` in percent, or NaN if none of its months was scored."""
        errors = np.concatenate([[], *self.relative_errors.get(region, [])])
        return 100 * float(errors.mean()) if len(errors) else np.nan

    def compute_interval_coverage(self, level: int) -> float:
        """Return the percentage of months inside the `level`% interval, or NaN if the model has no such interval."""
        if level not in self.interval_hits:
            return np.nan
        return 100 * float(np.concatenate(self.interval_hits[level]).mean())
