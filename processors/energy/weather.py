"""Daily temperatures by region, and the regression of a home's load on degree days.

The model is PRISM (Fels 1986) with fixed base temperatures: load = intercept + heating x HDD + cooling x CDD, where
HDD and CDD are the heating and cooling degree days.
"""

from collections.abc import Sequence
from datetime import date
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from ...models.jit import jit_no_alloc
from ...schemas.times import DAY_MS
from ..core.calendar import FIRST_DAY, FIRST_DAY_MS
from ..core.state_table import StateTable

_BLOCK_DAYS = 256
WEATHER_ROW_DTYPE = np.dtype([("seen_ms", "<i8"), ("temperature_k", "<f4", (_BLOCK_DAYS,))])
"""One region's mean temperatures in kelvin for a block of consecutive days. 0 marks a missing value."""

# A fit is an array of exponentially weighted sums over days. These are their indices.
FIT_DAY_COUNT = 0
_SUM_HDD = 1
_SUM_CDD = 2
_SUM_HDD_SQUARED = 3
_SUM_CDD_SQUARED = 4
_SUM_LOAD = 5
_SUM_LOAD_HDD = 6
_SUM_LOAD_CDD = 7
_SUM_LOAD_SQUARED = 8
FIT_SIZE = 9

MIN_FIT_DAYS = 14
_FIT_TIME_CONSTANT_DAYS = 365
_MIN_T_VALUE = 3
_RIDGE_PENALTY = 10.0
_ZERO_CELSIUS_K = 273.15
_LOOKUP_WINDOW_DAYS = 32


class WeatherLookup(NamedTuple):
    """The temperatures that the kernels can look up for each reading of a batch."""

    temperature_k: NDArray[np.float32]
    """Shape (table rows, days of a block)."""
    first_block_index: NDArray[np.int64]
    """Shape (readings,): the block in which each reading's lookup window starts."""
    rows: NDArray[np.int64]
    """Shape (readings, 2): the table rows of `first_block_index` and of the next block, or -1 for a missing block."""
    heating_base_c: float
    cooling_base_c: float


class WeatherStore:
    """A table of daily temperatures. A row's id is the block number, a space, and the region."""

    def __init__(self, heating_base_c: float, cooling_base_c: float) -> None:
        self.table = StateTable(WEATHER_ROW_DTYPE)
        self._heating_base_c = float(heating_base_c)
        self._cooling_base_c = float(cooling_base_c)

    def set_daily_temperature(self, region: str, day: date, mean_temp_c: float, stream_time_ms: int) -> None:
        """Store `mean_temp_c`, unless `day` precedes the calendar. The row's expiry counts from `stream_time_ms`."""
        local_day = int((np.datetime64(day) - FIRST_DAY).astype(int))
        block_index, day_in_block = divmod(local_day, _BLOCK_DAYS)
        if block_index >= 0:
            row_index = self.table.get_or_create_rows([_format_row_id(block_index, region)])[0]
            self.table.rows["seen_ms"][row_index] = stream_time_ms
            self.table.rows["temperature_k"][row_index, day_in_block] = mean_temp_c + _ZERO_CELSIUS_K

    def build_lookup(
        self, regions: Sequence[str], region_index: NDArray[np.int64], time_ms: NDArray[np.int64]
    ) -> WeatherLookup:
        """Return a lookup that covers the _LOOKUP_WINDOW_DAYS before each of the readings at `time_ms`."""
        first_block_index = ((time_ms - FIRST_DAY_MS) // DAY_MS - _LOOKUP_WINDOW_DAYS) // _BLOCK_DAYS
        row_by_id = self.table.row_by_id
        if row_by_id:
            unique_keys, key_indices = np.unique(first_block_index * len(regions) + region_index, return_inverse=True)
            row_indices_by_key = []
            for key in unique_keys.tolist():
                block_index = key // len(regions)
                region = regions[int(key) % len(regions)]
                row_ids = [_format_row_id(block_index + block_offset, region) for block_offset in (0, 1)]
                row_indices_by_key.append([row_by_id.get(row_id, -1) for row_id in row_ids])
            row_indices = np.array(row_indices_by_key, np.int64).reshape(-1, 2)[key_indices]
        else:
            row_indices = np.full((len(first_block_index), 2), -1)
        return WeatherLookup(
            temperature_k=self.table.rows["temperature_k"],
            first_block_index=first_block_index,
            rows=row_indices,
            heating_base_c=self._heating_base_c,
            cooling_base_c=self._cooling_base_c,
        )


def _format_row_id(block_index: int, region: str) -> str:
    return f"{block_index} {region}"


@jit_no_alloc
def get_degree_days(lookup: WeatherLookup, reading_index: int, local_day: int) -> tuple[float, float]:
    """Return the heating and cooling degree days of `local_day`. Both are NaN if its temperature is missing."""
    block_offset = local_day // _BLOCK_DAYS - lookup.first_block_index[reading_index]
    row_index = lookup.rows[reading_index, block_offset] if 0 <= block_offset <= 1 else -1
    if row_index < 0 or not lookup.temperature_k[row_index, local_day % _BLOCK_DAYS]:
        return np.nan, np.nan
    temperature_c = lookup.temperature_k[row_index, local_day % _BLOCK_DAYS] - _ZERO_CELSIUS_K
    return max(lookup.heating_base_c - temperature_c, 0.0), max(temperature_c - lookup.cooling_base_c, 0.0)


@jit_no_alloc
def update_weather_fit(fit: NDArray[np.float64], hdd: float, cdd: float, load_w: float) -> None:
    """Decay the sums in `fit`, and add one day with the degree days `hdd` and `cdd` and the load `load_w`."""
    terms = (1.0, hdd, cdd, hdd * hdd, cdd * cdd, load_w, load_w * hdd, load_w * cdd, load_w * load_w)
    for term_index in range(FIT_SIZE):
        fit[term_index] += terms[term_index] - fit[term_index] / _FIT_TIME_CONSTANT_DAYS


@jit_no_alloc
def compute_hvac_shares(fit: NDArray[np.float64], hdd: float, cdd: float) -> tuple[float, float]:
    """Return the fractions of the load that `fit` attributes to heating and to cooling on a day with `hdd` and `cdd`.

    A slope whose t-value does not exceed _MIN_T_VALUE is treated as 0.
    """
    day_count = fit[FIT_DAY_COUNT]
    if day_count < MIN_FIT_DAYS - 0.5:  # the decay keeps the count slightly below the number of days
        return 0.0, 0.0
    mean_hdd = fit[_SUM_HDD] / day_count
    mean_cdd = fit[_SUM_CDD] / day_count
    mean_load = fit[_SUM_LOAD] / day_count

    # These are the centred sums of squares and products. The sum of HDD x CDD is taken as 0, since a day has only one.
    hdd_squares = fit[_SUM_HDD_SQUARED] - day_count * mean_hdd**2 + _RIDGE_PENALTY
    cdd_squares = fit[_SUM_CDD_SQUARED] - day_count * mean_cdd**2 + _RIDGE_PENALTY
    load_squares = fit[_SUM_LOAD_SQUARED] - day_count * mean_load**2
    hdd_cdd_products = -day_count * mean_hdd * mean_cdd
    load_hdd_products = fit[_SUM_LOAD_HDD] - day_count * mean_load * mean_hdd
    load_cdd_products = fit[_SUM_LOAD_CDD] - day_count * mean_load * mean_cdd

    determinant = max(hdd_squares * cdd_squares - hdd_cdd_products * hdd_cdd_products, _RIDGE_PENALTY**2)
    heating_slope = (load_hdd_products * cdd_squares - load_cdd_products * hdd_cdd_products) / determinant
    cooling_slope = (load_cdd_products * hdd_squares - load_hdd_products * hdd_cdd_products) / determinant

    residual_squares = max(load_squares - heating_slope * load_hdd_products - cooling_slope * load_cdd_products, 0.0)
    residual_variance = residual_squares / (day_count - 3)
    heating_standard_error = np.sqrt(residual_variance * cdd_squares / determinant)
    cooling_standard_error = np.sqrt(residual_variance * hdd_squares / determinant)
    heating_slope *= 1.0 if heating_slope > _MIN_T_VALUE * heating_standard_error else 0.0
    cooling_slope *= 1.0 if cooling_slope > _MIN_T_VALUE * cooling_standard_error else 0.0

    intercept = max(mean_load - heating_slope * mean_hdd - cooling_slope * mean_cdd, 0.0)
    predicted_load = intercept + heating_slope * hdd + cooling_slope * cdd
    if predicted_load > 0:
        return heating_slope * hdd / predicted_load, cooling_slope * cdd / predicted_load
    return 0.0, 0.0
