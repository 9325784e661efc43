"""Measure energy conservation in every real home, and the detection of simulated vehicle charging in real homes."""

from collections.abc import Sequence
from pathlib import Path

import numpy as np
import polars as pl
from numpy.typing import NDArray

from benchmarks.harness import run_data_benchmarks
from benchmarks.real_meters import (
    FLEET_INTERVALS_S,
    MeterSeries,
    get_mains_series,
    load_fleet,
    load_real_homes,
    process_meter_series,
)
from wattsift.api import energy_tables
from wattsift.reports.writers.markdown import format_markdown_table
from wattsift.schemas.times import DAY_MS

_JOULES_PER_KWH = 3.6e6
_CHARGER_POWERS_W = (2300, 3600, 7200, 11_000)
_CHARGING_DAYS = 49
_MAX_CHARGING_HOMES = 50


def compute_energy_table(meter: MeterSeries, is_daily: bool) -> pl.DataFrame:
    """Return the rows of `energy.csv` for `meter`, or those of `energy_daily.csv` if `is_daily`."""
    results = process_meter_series([meter])
    chunks = [energy_rows for result in results for energy_rows in result.energy_rows if len(energy_rows.rows)]
    table = energy_tables.select_latest_revisions(pl.concat(map(energy_tables.to_wide_table, chunks)))
    return energy_tables.to_long_table(table, chunks[0].end_uses_with_other, pl.Series([meter.name]), is_daily)


def compute_imbalance(meter: MeterSeries) -> float:
    """Return the largest error of the import and export totals of `meter`, as a fraction of import plus export."""
    energy_kwh = meter.watts * meter.durations_s / _JOULES_PER_KWH
    expected_kwh = np.array([energy_kwh[energy_kwh > 0].sum(), -energy_kwh[energy_kwh < 0].sum()])
    tables = [compute_energy_table(meter, is_daily) for is_daily in (False, True)]
    actual_kwh = np.array([table.select(pl.sum("energy_kwh", "export_kwh")).row(0) for table in tables])
    return float(abs(actual_kwh - expected_kwh).max() / max(expected_kwh.sum(), 1e-9))


def measure_balance(data_directory: Path) -> str:
    """Return a Markdown table of the maximum of `compute_imbalance` for each data set in `data_directory`."""
    data_sets = {"Submetered homes, power": [get_mains_series(home) for home in load_real_homes(data_directory)]}
    for fleet_name in FLEET_INTERVALS_S:
        data_sets[fleet_name.title()] = load_fleet(data_directory, fleet_name)
    rows = [["Real data", "Homes", "Worst imbalance"]]
    for data_set_name, meters in data_sets.items():
        max_imbalance = max(map(compute_imbalance, meters))
        rows.append([data_set_name, str(len(meters)), f"{100 * max_imbalance:.4f}%"])
    return format_markdown_table(rows)


def measure_charging_detection(data_directory: Path) -> str:
    """Return a Markdown table of the fraction of simulated charging energy that is attributed to `sustained_load`.

    Charging at each of `_CHARGER_POWERS_W` is added to the meters of each fleet in `data_directory`.
    """
    rng = np.random.default_rng(0)
    rows = [["", "Of the homes' own energy", "Of charging at 2.3 kW", "3.6 kW", "7.2 kW", "11 kW"]]
    for fleet_name in FLEET_INTERVALS_S:
        meters = [
            meter.slice_time_range(0, meter.time_ms[0] + _CHARGING_DAYS * DAY_MS)
            for meter in load_fleet(data_directory, fleet_name)[:_MAX_CHARGING_HOMES]
        ]
        baseline_kwh = _sum_sustained_kwh(meters)
        import_kwh = sum(_integrate_kwh(meter, meter.watts.clip(0)) for meter in meters)
        row = [fleet_name.title(), f"{100 * baseline_kwh / import_kwh:.1f}%"]
        for charger_w in _CHARGER_POWERS_W:
            charging_meters = []
            charged_kwh = 0.0
            for meter in meters:
                charging_w = _simulate_charging_w(meter, charger_w, rng)
                charging_meters.append(meter._replace(watts=meter.watts + charging_w))
                charged_kwh += _integrate_kwh(meter, charging_w)
            detected_kwh = _sum_sustained_kwh(charging_meters) - baseline_kwh
            row.append(f"{100 * detected_kwh / charged_kwh:.0f}%")
        rows.append(row)
    return format_markdown_table(rows)


def _integrate_kwh(meter: MeterSeries, power_w: NDArray[np.float64]) -> float:
    return (power_w * meter.durations_s).sum() / _JOULES_PER_KWH


def _sum_sustained_kwh(meters: Sequence[MeterSeries]) -> float:
    tables = (compute_energy_table(meter, is_daily=False) for meter in meters)
    return sum(table.filter(appliance="sustained_load")["energy_kwh"].sum() for table in tables)


def _simulate_charging_w(meter: MeterSeries, charger_w: float, rng: np.random.Generator) -> NDArray[np.float64]:
    """Return the mean power per interval of `meter` for a 10 to 45 kWh charge at `charger_w` every third day."""
    interval_start_s = (meter.time_ms - meter.time_ms[0]) / 1000
    interval_end_s = interval_start_s + meter.interval_s
    energy_j = np.zeros(len(meter.watts))
    for day_index in range(1, _CHARGING_DAYS - 1, 3):
        charge_start_s = (day_index + rng.random()) * 86_400
        charge_end_s = charge_start_s + rng.uniform(10, 45) * _JOULES_PER_KWH / charger_w
        overlap_s = np.minimum(charge_end_s, interval_end_s) - np.maximum(charge_start_s, interval_start_s)
        energy_j += charger_w * overlap_s.clip(0)
    return energy_j / meter.interval_s


if __name__ == "__main__":
    run_data_benchmarks(__doc__, "energy.md", {"balance": measure_balance, "charging": measure_charging_detection})
