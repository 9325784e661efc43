"""Heat pump detection: python -m benchmarks.heat_pumps [--write] [PART...]. The part `ship` retrains the weights."""

from collections.abc import Sequence
from pathlib import Path
from typing import NamedTuple

import numpy as np
import polars as pl
from numpy.typing import NDArray

from wattsift.models.heat_pump.bundle import SHIPPED_BUNDLE_DIRECTORY, write_bundle
from wattsift.models.heat_pump.homes import DailyLoad, HomeLoadHistory
from wattsift.models.heat_pump.metrics import compute_roc_auc
from wattsift.models.heat_pump.model import HeatPumpModel
from wattsift.models.heat_pump.training import build_example, fit_heat_pump_model
from wattsift.models.interval.features import FloatArray
from wattsift.models.interval.simulation import HEATING_SIMULATORS, add_simulated_heating
from wattsift.models.interval.summary import SUMMARY_STEPS_S
from wattsift.reports.heat_pumps import HeatPumpSurvey, out_of_fold, predict, split_into_local_days, train
from wattsift.reports.writers.markdown import format_markdown_table
from wattsift.schemas.readings import MIN_TIMESTAMP_MS

from .harness import run_data_benchmarks


class FleetTimeFormat(NamedTuple):
    time_column: str
    timezone: str


PUBLIC_FLEETS = {
    "london": FleetTimeFormat("timestamp", "Europe/London"),
    "australia": FleetTimeFormat("local_time", "UTC"),
}
FOLD_SEEDS = range(100, 110)  # The method was selected with other seeds.
STEP_HEADERS = [f"{step_s // 60} min" for step_s in SUMMARY_STEPS_S]

WINTER_DAY_COUNT = 28
WINTER_TO_SUMMER_DAY_COUNT = 245
HALF_HOURS_PER_DAY = 48
BOOTSTRAP_SAMPLE_COUNT = 1000
SIMULATED_TEST_HOME_COUNT = 200
SHIPPED_KERNEL_WIDTH = 3  # A wide kernel generalises better from simulated heating to real heating.


def read_fleet(data_directory: Path, fleet_name: str, time_ms: pl.Expr, timezone: str) -> dict[str, list[DailyLoad]]:
    """Return the daily loads in `timezone` of the fleet `fleet_name`, by household id.

    `time_ms` computes epoch milliseconds from the columns of the fleet's `readings.parquet`.
    """
    table = pl.read_parquet(data_directory / "fleets" / fleet_name / "readings.parquet")
    readings = table.select(meter_id="household", time_ms=time_ms, watts="aggregate", energy_kwh=None)
    return split_into_local_days(readings, timezone)


def read_swiss_survey(data_directory: Path) -> HeatPumpSurvey:
    time_ms = pl.col("seconds").cast(pl.Int64) * 1000 + MIN_TIMESTAMP_MS
    homes_by_id = read_fleet(data_directory, "swiss", time_ms, "UTC")
    households = pl.read_parquet(data_directory / "fleets/swiss/households.parquet")
    labels = households.drop_nulls("heating_type").sort("household")
    has_heat_pump = labels["heating_type"].str.starts_with("heat pump").to_numpy()
    return HeatPumpSurvey("swiss", [homes_by_id[household_id] for household_id in labels["household"]], has_heat_pump)


def read_public_homes(data_directory: Path, fleet_name: str, is_test_split: bool) -> list[HomeLoadHistory]:
    """Return the homes of `fleet_name` at odd indices if `is_test_split`, or else those at even indices.

    The shipped model is trained only on the homes at even indices.
    """
    time_column, timezone = PUBLIC_FLEETS[fleet_name]
    homes = read_fleet(data_directory, fleet_name, pl.col(time_column).dt.epoch("ms"), timezone)
    first_index = 1 if is_test_split else 0
    return list(homes.values())[first_index::2]


def simulate_heated_homes(
    base_homes: Sequence[HomeLoadHistory], heating_types: Sequence[str], seed: int, is_seasonal: bool = False
) -> list[HomeLoadHistory]:
    """Return one home for each of `heating_types`: a random range of one of `base_homes`, plus simulated heating.

    Each home covers four winter weeks or, if `is_seasonal`, the time from midwinter to the end of summer.
    """
    day_count = WINTER_TO_SUMMER_DAY_COUNT if is_seasonal else WINTER_DAY_COUNT
    rng = np.random.default_rng(seed)
    base_loads_w = [
        np.array([daily_load.power_w for daily_load in home if len(daily_load.power_w) == HALF_HOURS_PER_DAY])
        for home in base_homes
    ]
    base_loads_w = [load_w for load_w in base_loads_w if len(load_w) >= day_count]
    homes: list[HomeLoadHistory] = []
    for heating_type in heating_types:
        base_load_w = base_loads_w[rng.integers(len(base_loads_w))]
        first_day_index = rng.integers(len(base_load_w) - day_count + 1)
        load_w = add_simulated_heating(
            base_load_w[first_day_index : first_day_index + day_count], heating_type, rng, is_seasonal
        )
        homes.append([DailyLoad(daily_power_w, interval_s=900) for daily_power_w in load_w])
    return homes


def train_shipped_model(data_directory: Path) -> None:
    """Train on the PUBLIC_FLEETS in `data_directory` with simulated heating, and write to SHIPPED_BUNDLE_DIRECTORY."""
    base_homes = [
        home
        for fleet_name in PUBLIC_FLEETS
        for home in read_public_homes(data_directory, fleet_name, is_test_split=False)
    ]
    examples = []
    for is_seasonal, repeat_count in ((False, 500), (True, 200)):
        heating_types = [*HEATING_SIMULATORS, "heat pump"] * repeat_count
        homes = simulate_heated_homes(base_homes, heating_types, seed=0, is_seasonal=is_seasonal)
        for home, heating_type in zip(homes, heating_types, strict=True):
            example = build_example(home, has_heat_pump=heating_type == "heat pump")
            if is_seasonal:  # A 14-day window in summer has no heating, so only the sample of all days is kept.
                example = example._replace(features=example.features[:, :1])
            examples.append(example)
    manifest = fit_heat_pump_model(examples, [*PUBLIC_FLEETS, "simulated heating"], kernel_width=SHIPPED_KERNEL_WIDTH)
    write_bundle(SHIPPED_BUNDLE_DIRECTORY, manifest)


def measure_survey_auc(data_directory: Path) -> str:
    """Return, as Markdown, the cross-validated and shipped-model AUC on the Swiss homes in `data_directory`."""
    survey = read_swiss_survey(data_directory)
    has_heat_pump = survey.has_heat_pump
    two_week_survey = survey._replace(homes=[home[:14] for home in survey.homes])
    full_probabilities = out_of_fold(survey, 5, FOLD_SEEDS, SUMMARY_STEPS_S)
    two_week_probabilities = out_of_fold(two_week_survey, 5, FOLD_SEEDS, SUMMARY_STEPS_S)
    shipped_weights = HeatPumpModel().weights
    shipped_probabilities = [predict(survey.homes, shipped_weights, step_s) for step_s in SUMMARY_STEPS_S]
    shipped_aucs = [compute_roc_auc(probabilities, has_heat_pump) for probabilities in shipped_probabilities]
    rows = [
        ["AUC on the Swiss homes", *STEP_HEADERS],
        ["Five folds, all 7 weeks", *format_auc_ranges(full_probabilities, has_heat_pump)],
        ["Five folds, the first 2 weeks", *format_auc_ranges(two_week_probabilities, has_heat_pump)],
        ["Shipped weights, all 7 weeks", *(f"{auc:.3f}" for auc in shipped_aucs)],
    ]
    lower_bound, upper_bound = bootstrap_auc_interval(full_probabilities[:, 0], has_heat_pump)
    open_homes = [
        home
        for fleet_name in PUBLIC_FLEETS
        for is_test_split in (False, True)
        for home in read_public_homes(data_directory, fleet_name, is_test_split)
    ]
    positive_count = (predict(open_homes, train(survey).flatten_weights()) > 0.5).sum()
    return (
        f"{format_markdown_table(rows)}\n\n"
        f"Resampling the homes puts the first figure between {lower_bound:.2f} and {upper_bound:.2f} (95%).\n"
        f"{np.isnan(shipped_probabilities[0]).sum()} nearly vacant homes get no answer, and count as 0.5.\n"
        f"Trained on all the Swiss homes, the method is above 0.5 for {positive_count} of the {len(open_homes)} London "
        "and Australian homes."
    )


def format_auc_ranges(probabilities: FloatArray, has_heat_pump: NDArray[np.bool_]) -> list[str]:
    """Return each step's mean, minimum and maximum AUC over the seeds. `probabilities` is (seeds, steps, homes)."""
    cells = []
    for probabilities_by_seed in probabilities.swapaxes(0, 1):
        seed_aucs = [compute_roc_auc(seed_probabilities, has_heat_pump) for seed_probabilities in probabilities_by_seed]
        cells.append(f"{np.mean(seed_aucs):.3f} ({min(seed_aucs):.3f} to {max(seed_aucs):.3f})")
    return cells


def bootstrap_auc_interval(probabilities_by_seed: FloatArray, has_heat_pump: NDArray[np.bool_]) -> FloatArray:
    """Return the 95% bootstrap interval, over homes, of the mean AUC. `probabilities_by_seed` is (seeds, homes)."""
    home_count = len(has_heat_pump)
    mean_aucs = []
    for home_indices in np.random.default_rng(0).integers(home_count, size=(BOOTSTRAP_SAMPLE_COUNT, home_count)):
        labels = has_heat_pump[home_indices]
        seed_aucs = [compute_roc_auc(probabilities[home_indices], labels) for probabilities in probabilities_by_seed]
        mean_aucs.append(np.mean(seed_aucs))
    return np.quantile(mean_aucs, [0.025, 0.975])


def count_shipped_positives(data_directory: Path) -> str:
    """Return a Markdown table of the number of homes, by group, whose shipped-model probability exceeds 0.5.

    The groups are the real homes in `data_directory`, and the held-out homes with each type of simulated heating.
    """
    survey = read_swiss_survey(data_directory)
    homes_by_group = {
        "Swiss, with a heat pump": [survey.homes[home_index] for home_index in np.flatnonzero(survey.has_heat_pump)],
        "Swiss, without": [survey.homes[home_index] for home_index in np.flatnonzero(~survey.has_heat_pump)],
    }
    base_homes = []
    for fleet_name in PUBLIC_FLEETS:
        test_homes = read_public_homes(data_directory, fleet_name, is_test_split=True)
        homes_by_group[f"{fleet_name.title()}, held out, heating unknown"] = test_homes
        base_homes += test_homes

    def simulate_group(heating_type: str, is_seasonal: bool = False) -> list[HomeLoadHistory]:
        heating_types = [heating_type] * SIMULATED_TEST_HOME_COUNT
        return simulate_heated_homes(base_homes, heating_types, seed=1, is_seasonal=is_seasonal)

    for heating_type in HEATING_SIMULATORS:
        homes_by_group[f"Those two with simulated heating: {heating_type}"] = simulate_group(heating_type)
    homes_by_group["Simulated heat pumps, at the end of a summer"] = simulate_group("heat pump", is_seasonal=True)
    homes_by_group["No heating, at the end of a summer"] = simulate_group("none", is_seasonal=True)

    weights = HeatPumpModel().weights
    rows = [["Above 0.5 with the shipped weights", "Homes", *STEP_HEADERS]]
    for group_name, homes in homes_by_group.items():
        interval_s = homes[0][1].interval_s  # The first day may be incomplete, so the second is used.
        positive_counts = [
            str((predict(homes, weights, step_s) > 0.5).sum()) if step_s >= interval_s else ""
            for step_s in SUMMARY_STEPS_S
        ]
        rows.append([group_name, str(len(homes)), *positive_counts])
    return format_markdown_table(rows)


if __name__ == "__main__":
    run_data_benchmarks(
        __doc__,
        "heat-pumps.md",
        {"surveyed": measure_survey_auc, "shipped": count_shipped_positives},
        {"ship": train_shipped_model},
    )
