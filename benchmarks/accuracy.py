"""Train and score on held-out real homes: python -m benchmarks.accuracy [--write] [--keep DIRECTORY] [PROTOCOL...]

It needs $WATTSIFT_DATA. Two models train at a time, and all of them take about half an hour on two cores.
"""

import argparse
import os
import time
from concurrent.futures import ProcessPoolExecutor
from dataclasses import dataclass
from multiprocessing import get_context
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Literal

import numpy as np

from wattsift.models.power.bundle import SHIPPED_BUNDLE_DIRECTORY, read_bundle
from wattsift.models.power.homes import LabelledHome
from wattsift.models.power.metrics import ALL_APPLIANCES, ApplianceScore, MetricsByAppliance, pool_appliance_metrics
from wattsift.models.power.model import PowerModel
from wattsift.readers.homes import read_home
from wattsift.reports.evaluation import evaluate_power
from wattsift.reports.training import Recipe, train_power
from wattsift.reports.writers.accuracy_table import format_accuracy_table, plot_accuracy_against_delay

from .harness import DOCS_DIRECTORY, write_docs_section

ScoresByHome = dict[str, dict[str, ApplianceScore]]
"""The result of `evaluate_power`, keyed by home name."""

REFIT_HOME = "refit/house_2"
IDEAL_HOME = "ideal/house_65"
LONG_RECORDING_HOMES = [REFIT_HOME, "ukdale/house_3", IDEAL_HOME]
SHORT_RECORDING_HOMES = [f"refit_8s/house_{number}" for number in (1, 2, 3, 5, 6, 7, 8, 9, 11, 12, 15, 17, 19, 21)]
BRITISH_HOMES = LONG_RECORDING_HOMES + SHORT_RECORDING_HOMES
UKDALE_TEST_HOME = "ukdale/house_2"
UKDALE_TEST_ROW_COUNT = 172_800
REDD_TRAIN_HOMES = [f"redd/house_{number}" for number in range(2, 6)]
REDD_TEST_HOME = "redd/house_1"

BRITISH_APPLIANCES = ["kettle", "fridge", "microwave", "dishwasher", "washing_machine", "electric_shower"]
UKDALE_APPLIANCES = ["kettle", "microwave", "dishwasher", "washing_machine"]
REDD_APPLIANCES = ["fridge", "microwave", "dishwasher", "washer_dryer"]
SEEDS = range(3)


@dataclass(frozen=True)
class Fold:
    """The training configuration of one model, and the names of its training and test homes."""

    train_homes: list[str]
    test_homes: list[str]
    appliances: list[str]
    step_s: int = 30
    seed: int = 0
    method: Literal["lstm", "paper"] = "lstm"


def build_cross_validation_fold(fold_index: int) -> Fold:
    """Return fold `fold_index` (0 or 1) of the two-fold split of BRITISH_HOMES. Fold 1 also tests on IDEAL_HOME.

    REFIT house 2 is never a test home, because it is also REFIT_HOME, which both folds train on.
    """
    candidate_homes = [home_name for home_name in SHORT_RECORDING_HOMES if not home_name.endswith("_2")]
    test_homes = candidate_homes[fold_index::2]
    if fold_index == 1:
        test_homes.append(IDEAL_HOME)
    train_homes = [home_name for home_name in BRITISH_HOMES if home_name not in test_homes]
    return Fold(train_homes, test_homes, BRITISH_APPLIANCES)


PROTOCOLS = {
    "a": [Fold(REDD_TRAIN_HOMES, [REDD_TEST_HOME], REDD_APPLIANCES, step_s=6, seed=seed) for seed in SEEDS],
    "b": [Fold(BRITISH_HOMES, [UKDALE_TEST_HOME], BRITISH_APPLIANCES, seed=seed) for seed in SEEDS],
    "left-out": [build_cross_validation_fold(fold_index) for fold_index in range(2)],
    "b-refit-only": [Fold([REFIT_HOME], [UKDALE_TEST_HOME], UKDALE_APPLIANCES)],
    "b-paper": [Fold([REFIT_HOME], [UKDALE_TEST_HOME], UKDALE_APPLIANCES, method="paper")],
}
SHIPPED_PROTOCOL = "shipped"


def load_real_home(home_name: str) -> LabelledHome:
    """Read the home `home_name`, such as "redd/house_1", from $WATTSIFT_DATA."""
    max_row_count = UKDALE_TEST_ROW_COUNT if home_name == UKDALE_TEST_HOME else None
    return read_home(Path(os.environ["WATTSIFT_DATA"], f"households/{home_name}.parquet"), max_row_count)


def run_fold(fold: Fold, bundle_directory: Path) -> ScoresByHome:
    """Return the scores on `fold.test_homes` of the model in `bundle_directory`. Train the model if it is missing."""
    if not (bundle_directory / "manifest.json").exists():
        start_time_s = time.monotonic()
        training_options = Recipe(
            dict.fromkeys(fold.appliances), step_s=fold.step_s, seed=fold.seed, method=fold.method
        )
        train_power([load_real_home(home_name) for home_name in fold.train_homes], bundle_directory, training_options)
        print(f"Trained {bundle_directory.name} in {time.monotonic() - start_time_s:.0f} s", flush=True)
    model = PowerModel(bundle_directory)
    return {home_name: evaluate_power(load_real_home(home_name), model) for home_name in fold.test_homes}


def format_mean_over_seeds(metrics_by_seed: list[MetricsByAppliance]) -> str:
    """Return a Markdown table of the mean of `metrics_by_seed` and, for several seeds, each seed's F1 and MAE."""
    mean_metrics = {
        appliance: {
            metric: float(np.mean([seed_metrics[appliance][metric] for seed_metrics in metrics_by_seed]))
            for metric in metrics
        }
        for appliance, metrics in metrics_by_seed[0].items()
    }
    table = format_accuracy_table(mean_metrics)
    if len(metrics_by_seed) == 1:
        return table
    seed_summaries = "; ".join(
        "{live F1:.3f}, {settled F1:.3f}, {MAE (W):.1f} W".format_map(seed_metrics[ALL_APPLIANCES])
        for seed_metrics in metrics_by_seed
    )
    return f"{table}\n\nLive F1, settled F1 and MAE by seed: {seed_summaries}."


def format_protocol_sections(protocol: str, fold_results: list[ScoresByHome]) -> dict[str, str]:
    """Return the sections of docs/accuracy.md for the `fold_results` of `protocol`, keyed by marker name."""
    if protocol in ("a", "b"):
        metrics_by_seed = [pool_appliance_metrics(fold_result.values()) for fold_result in fold_results]
        return {protocol: format_mean_over_seeds(metrics_by_seed)}
    scores_by_home = {home_name: scores for fold_result in fold_results for home_name, scores in fold_result.items()}
    if protocol == "left-out":
        return format_cross_validation_sections(scores_by_home)
    metrics = pool_appliance_metrics(scores_by_home.values())[ALL_APPLIANCES]
    return {protocol: "live F1 {live F1:.3f}, settled F1 {settled F1:.3f}, MAE {MAE (W):.1f} W".format_map(metrics)}


def format_cross_validation_sections(scores_by_home: ScoresByHome) -> dict[str, str]:
    refit_scores = {home_name: scores for home_name, scores in scores_by_home.items() if home_name != IDEAL_HOME}
    refit_table = format_accuracy_table(pool_appliance_metrics(refit_scores.values()))
    fridge_f1_text = ", ".join(
        f"{home_name.removeprefix('refit_8s/house_')}: {scores['fridge'].measures()['settled F1']:.2f}"
        for home_name, scores in refit_scores.items()
    )
    return {
        "left-out-refit": f"{refit_table}\n\nSettled fridge F1 by house: {fridge_f1_text}.",
        "left-out-ideal": format_accuracy_table(pool_appliance_metrics([scores_by_home[IDEAL_HOME]])),
    }


def evaluate_shipped_model(home_name: str, step_s: int) -> str:
    """Return the accuracy table of the shipped model on `home_name`, resampled to `step_s`."""
    scores = evaluate_power(load_real_home(home_name), PowerModel(), step_s)
    return format_accuracy_table(pool_appliance_metrics([scores]))


def main() -> None:
    protocol_names = [*PROTOCOLS, SHIPPED_PROTOCOL]
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("protocols", nargs="*", default=protocol_names, help=", ".join(protocol_names))
    parser.add_argument("--write", action="store_true", help="rewrite the tables in the docs")
    parser.add_argument("--keep", type=Path, help="store the models in this directory, and reuse those already in it")
    arguments = parser.parse_args()

    def report_section(section_name: str, section_text: str) -> None:
        print(f"\n{section_name}\n{section_text}", flush=True)
        if arguments.write:
            write_docs_section("accuracy.md", section_name, section_text)

    os.environ["OPENBLAS_NUM_THREADS"] = "1"
    with TemporaryDirectory() as temporary_directory, ProcessPoolExecutor(2, get_context("spawn")) as executor:
        models_directory = arguments.keep or Path(temporary_directory)
        futures_by_protocol = {
            protocol: [
                executor.submit(run_fold, fold, models_directory / f"{protocol}-{fold_index}")
                for fold_index, fold in enumerate(PROTOCOLS[protocol])
            ]
            for protocol in arguments.protocols
            if protocol != SHIPPED_PROTOCOL
        }
        for protocol, futures in futures_by_protocol.items():
            fold_results = [future.result() for future in futures]
            for section_name, section_text in format_protocol_sections(protocol, fold_results).items():
                report_section(section_name, section_text)

    if SHIPPED_PROTOCOL in arguments.protocols:
        report_section("shipped-ukdale", evaluate_shipped_model(UKDALE_TEST_HOME, step_s=30))
        report_section("shipped-redd", evaluate_shipped_model(REDD_TEST_HOME, step_s=6))
        if arguments.write:
            plot_accuracy_against_delay(
                homes=[load_real_home(UKDALE_TEST_HOME)],
                bundle=read_bundle(SHIPPED_BUNDLE_DIRECTORY),
                step_s=None,
                path=DOCS_DIRECTORY / "accuracy-delay.svg",
            )


if __name__ == "__main__":
    main()
