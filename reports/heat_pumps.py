"""Train and evaluate heat pump models on surveyed homes."""

from collections.abc import Sequence
from pathlib import Path
from typing import NamedTuple

import numpy as np
import polars as pl
from numpy.typing import NDArray

from ..models.heat_pump.bundle import HeatPumpManifest
from ..models.heat_pump.homes import DailyLoad, HomeLoadHistory, predict_probabilities, summarise_home
from ..models.heat_pump.metrics import compute_roc_auc
from ..models.heat_pump.model import MIN_DAY_COUNT
from ..models.heat_pump.training import build_examples, cross_validate_predictions, fit_heat_pump_model
from ..models.interval.features import FloatArray
from ..processors.meter.settings import MeterSettings
from ..readers.heat_pump_labels import read_heat_pump_labels
from ..readers.readings import read_readings
from ..readers.rows import ReadOptions
from ..readers.tabular.timestamps import load_timezone
from ..schemas.errors import WattsiftError
from ..schemas.readings import MAX_TIMESTAMP_MS, MIN_TIMESTAMP_MS
from .writers.markdown import format_markdown_table

_JOULES_PER_KWH = 3.6e6
_LONG_INTERVAL_DIAGNOSTIC = "60 s or less"
"""Identifies the reader's warning that the interval is too long for disaggregation, which does not apply here."""


class HeatPumpSurvey(NamedTuple):
    """Load histories with heat pump labels. `has_heat_pump` is aligned with `homes`."""

    source: str
    """The name of the data set, which a trained model records in `trained_on`."""
    homes: Sequence[HomeLoadHistory]
    has_heat_pump: NDArray[np.bool_]
    diagnostics: Sequence[str] = ()


def read_survey(readings: str | Path, labels: str | Path, options: ReadOptions) -> HeatPumpSurvey:
    """Return the homes that have both interval data in the file `readings` and a label in the file `labels`."""
    readings = Path(readings)
    labels = Path(labels)
    diagnostics: list[str] = []
    label_by_meter = read_heat_pump_labels(labels, options.encoding, diagnostics)
    readings_file = read_readings(readings, options, MeterSettings(grace_s=0))
    labelled_readings = readings_file.table.filter(pl.col("meter_id").is_in(list(label_by_meter)))
    homes = split_into_local_days(labelled_readings, options.effective_timezone)
    if not homes:
        example_meter_id = next(iter(label_by_meter))
        raise WattsiftError(f"No meter of {labels}, such as {example_meter_id!r}, has usable days in {readings}.")

    diagnostics += [
        message
        for message in readings_file.diagnostics
        if _LONG_INTERVAL_DIAGNOSTIC not in message and message not in diagnostics
    ]
    missing_meter_ids = [meter_id for meter_id in label_by_meter if meter_id not in homes]
    if missing_meter_ids:
        diagnostics.append(
            f"{len(missing_meter_ids):,} labelled meter(s) have no readings, such as {missing_meter_ids[0]!r}."
        )
    return HeatPumpSurvey(
        source=readings.name,
        homes=list(homes.values()),
        has_heat_pump=np.array([label_by_meter[meter_id] for meter_id in homes]),
        diagnostics=diagnostics,
    )


def split_into_local_days(readings: pl.DataFrame, timezone: str) -> dict[str, list[DailyLoad]]:
    """Return `readings` as one `DailyLoad` per calendar day in `timezone`, by meter id.

    `readings` has the columns `meter_id`, `time_ms`, `watts` and `energy_kwh`, with a value in one of the last two. As
    in the worker, a reading replaces an earlier one with the same meter and time.
    """
    time_ms = pl.col("time_ms")
    has_valid_time = time_ms.is_between(MIN_TIMESTAMP_MS, MAX_TIMESTAMP_MS)
    has_finite_value = pl.coalesce("watts", "energy_kwh").is_finite()
    local_date = time_ms.cast(pl.Datetime("ms", "UTC")).dt.convert_time_zone(load_timezone(timezone).key).dt.date()
    median_interval_s = (time_ms.diff().median().over("meter_id", "day") / 1000).round().cast(pl.Int64)
    mean_power_w = pl.coalesce("watts", pl.col("energy_kwh") * _JOULES_PER_KWH / pl.col("interval_s"))
    daily_rows = (
        readings.filter(has_valid_time, has_finite_value)
        .unique(["meter_id", "time_ms"], keep="last")
        .sort("meter_id", "time_ms")
        .with_columns(day=local_date)
        .with_columns(interval_s=median_interval_s)
        .filter(pl.col("interval_s") > 0)
        .with_columns(power_w=mean_power_w)
        .group_by("meter_id", "day", "interval_s", maintain_order=True)
        .agg(pl.col("power_w").cast(pl.Float64))
    )
    daily_loads_by_meter: dict[str, list[DailyLoad]] = {}
    for meter_id, power_w, interval_s in zip(
        daily_rows["meter_id"], daily_rows["power_w"], daily_rows["interval_s"], strict=True
    ):
        daily_loads_by_meter.setdefault(meter_id, []).append(DailyLoad(power_w.to_numpy(writable=True), interval_s))
    return daily_loads_by_meter


def train(survey: HeatPumpSurvey, seed: int = 0) -> HeatPumpManifest:
    """Return a model fitted on all homes of `survey`. The result is determined by `survey` and `seed`."""
    return fit_heat_pump_model(build_examples(survey.homes, survey.has_heat_pump), [survey.source], seed)


def predict(homes: Sequence[HomeLoadHistory], weights: FloatArray, step_s: int = 0) -> FloatArray:
    """Return the probability of a heat pump in each of `homes`, or NaN if it has fewer than MIN_DAY_COUNT usable days.

    Readings with an interval under `step_s` are first resampled to `step_s`.
    """
    return predict_probabilities([summarise_home(home, step_s) for home in homes], weights)


def out_of_fold(
    survey: HeatPumpSurvey, folds: int = 5, seeds: Sequence[int] = (0,), steps_s: Sequence[int] = (0,)
) -> FloatArray:
    """Return each home's probability from a model trained on the other folds, as (seeds, steps, homes).

    `folds` is the number of folds, and each of `steps_s` is a `step_s` of `predict`.
    """
    return cross_validate_predictions(
        survey.homes, survey.has_heat_pump, trained_on=[survey.source], fold_count=folds, seeds=seeds, steps_s=steps_s
    )


def format_heat_pump_scores(probabilities: FloatArray, has_heat_pump: NDArray[np.bool_]) -> str:
    """Return a Markdown table of the counts of `probabilities` for each class of `has_heat_pump`, and the AUC."""
    rows = [["Surveyed", "Homes", "Above 0.5", "Too few days"]]
    for class_name, is_in_class in (("Heat pump", has_heat_pump), ("None", ~has_heat_pump)):
        class_probabilities = probabilities[is_in_class]
        home_counts = (len(class_probabilities), (class_probabilities > 0.5).sum(), np.isnan(class_probabilities).sum())
        rows.append([class_name, *(f"{home_count:,}" for home_count in home_counts)])
    table = format_markdown_table(rows)
    classes_with_predictions = set(has_heat_pump[~np.isnan(probabilities)])
    if len(classes_with_predictions) < 2:
        return f"{table}\n\nAn AUC needs homes of both classes with {MIN_DAY_COUNT} days of readings."
    return f"{table}\n\nAUC: {compute_roc_auc(probabilities, has_heat_pump):.3f}"
