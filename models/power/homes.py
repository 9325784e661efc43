"""A submetered home, which is the input of training and evaluation."""

from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray


@dataclass(frozen=True)
class LabelledHome:
    """The aggregate and submetered power of one home.

    All arrays are aligned with `time_ms`, which is ascending, and NaN marks a gap. An appliance that is missing from
    `appliances_w` is unlabelled: the home may still have one.
    """

    name: str
    time_ms: NDArray[np.int64]
    aggregate_w: NDArray[np.float32]
    appliances_w: dict[str, NDArray[np.float32]]

    def take_first_rows(self, row_count: int) -> "LabelledHome":
        """Return this home with every array truncated to `row_count` rows."""
        appliances_w = {name: power_w[:row_count] for name, power_w in self.appliances_w.items()}
        return LabelledHome(self.name, self.time_ms[:row_count], self.aggregate_w[:row_count], appliances_w)


def compute_median_interval_s(time_ms: NDArray[np.int64]) -> float:
    """Return the median difference between consecutive values of `time_ms`, in seconds."""
    return float(np.median(np.diff(time_ms))) / 1000
