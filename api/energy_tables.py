"""Convert the processor's energy rows to tables.

A wide table has a row for each interval or day, with an array of kWh by end use. A long table, as in `energy.csv` and
`energy_daily.csv`, has a row for each end use.
"""

from collections.abc import Callable, Sequence

import numpy as np
import polars as pl

from ..processors.energy import output_buffer
from ..processors.energy.output_buffer import EnergyRows
from ..schemas.energy import OTHER_END_USE

ENERGY_KEY_COLUMNS = ["home", "is_day", "timestamp"]
"""The columns that identify an interval or a day of one source."""


def to_wide_table(energy_rows: EnergyRows) -> pl.DataFrame:
    """Return `energy_rows` as a table with one row per interval or day revision, and times in epoch milliseconds."""
    rows = energy_rows.rows
    columns = {
        "home": energy_rows.home,
        "is_day": rows[:, output_buffer.KIND] == output_buffer.DAY,
        "timestamp": rows[:, output_buffer.TIMESTAMP].astype(np.int64),
        "start": rows[:, output_buffer.START].astype(np.int64),
        "end": rows[:, output_buffer.END].astype(np.int64),
        "revision": rows[:, output_buffer.REVISION].astype(np.int64),
        "covered_s": rows[:, output_buffer.ENTRY + output_buffer.COVERED_MS] / 1000,
        "export_kwh": rows[:, output_buffer.ENTRY + output_buffer.EXPORT] / output_buffer.FIXED_POINT_SCALE,
        "heat_pump_probability": rows[:, output_buffer.HEAT_PUMP_PROBABILITY],
        "energy_kwh": energy_rows.compute_breakdown(),
    }
    if energy_rows.is_priced:
        columns["cost"] = energy_rows.compute_breakdown(is_cost=True)
    return pl.DataFrame(columns)


def select_latest_revisions(table: pl.DataFrame) -> pl.DataFrame:
    """Return the last row of each interval and day in the wide `table`, sorted by ENERGY_KEY_COLUMNS."""
    keys = pl.col(ENERGY_KEY_COLUMNS)
    return table.sort(ENERGY_KEY_COLUMNS, maintain_order=True).filter(
        pl.any_horizontal(keys.ne_missing(keys.shift(-1)))
    )


def to_utc_datetimes(time_ms: pl.Series) -> pl.Series:
    return time_ms.cast(pl.Datetime("ms", "UTC"))


def to_long_table(
    table: pl.DataFrame,
    end_uses: Sequence[str],
    meter_ids: pl.Series,
    is_daily: bool,
    convert_times: Callable[[pl.Series], pl.Series] = to_utc_datetimes,
) -> pl.DataFrame:
    """Return the days of the wide `table` as a long table if `is_daily`, or else its intervals.

    Each day or interval has one row per end use with nonzero energy, and one `other` row, which holds `export_kwh`.
    """
    table = table.filter(is_day=is_daily)
    other_index = end_uses.index(OTHER_END_USE)
    energy_kwh = table["energy_kwh"].to_numpy().reshape(-1, len(end_uses))
    row_indices, end_use_indices = np.nonzero((energy_kwh != 0) | (np.arange(len(end_uses)) == other_index))
    columns = {"meter_id": meter_ids[table["home"][row_indices]]}
    if is_daily:
        columns["date"] = table["timestamp"].cast(pl.Datetime("ms")).dt.date()[row_indices]
    columns["start"] = convert_times(table["start"])[row_indices]
    columns["end"] = convert_times(table["end"])[row_indices]
    columns["appliance"] = pl.Series(end_uses)[end_use_indices]
    columns["energy_kwh"] = pl.Series(energy_kwh[row_indices, end_use_indices])
    if "cost" in table:
        columns["cost"] = pl.Series(table["cost"].to_numpy().reshape(-1, len(end_uses))[row_indices, end_use_indices])
    columns["export_kwh"] = table["export_kwh"][row_indices] * pl.Series(end_use_indices == other_index)
    columns["covered_s"] = table["covered_s"][row_indices]
    if is_daily:
        columns["heat_pump_probability"] = table["heat_pump_probability"].fill_nan(None)[row_indices]
    return pl.DataFrame(columns)
