"""Compare the results of two models, or of two sets of rules or settings, on the same readings."""

import math
from collections.abc import Sequence
from pathlib import Path
from typing import BinaryIO, NamedTuple

import numpy as np
import polars as pl

from ..models.power.ground_truth import compute_true_states, get_activation_rule
from ..models.power.homes import LabelledHome, compute_median_interval_s
from ..models.power.metrics import compute_f1
from ..schemas.energy import OTHER_END_USE
from ..schemas.errors import WattsiftError
from ..schemas.times import DAY_MS
from .writers.markdown import format_markdown_table

SECONDS_PER_MONTH = 30.44 * 86_400

_EVENT_TOLERANCE_MS = 120_000
_ALERT_TOLERANCE_MS = 6 * 3_600_000
_APPLIANCE_KEY = ("meter_id", "appliance")
_ALERT_KEY = ("meter_id", "rule")
_NUMERIC_FIELDS = ("energy_kwh", "covered_s")
_TIMESTAMP_FIELDS = ("timestamp", "start", "end")
_TIMESTAMP_FORMAT = "%Y-%m-%dT%H:%M:%S%.fZ"


class _ResultFileSpec(NamedTuple):
    """The names of one result file in the output of `replay` and `disaggregate`, and the fields to read."""

    file_names: tuple[str, ...]
    field_names: tuple[str, ...]


_EVENTS_FILE = _ResultFileSpec(("appliance-events.jsonl", "events.jsonl"), (*_APPLIANCE_KEY, "state", "timestamp"))
_RUNS_FILE = _ResultFileSpec(
    ("appliance-runs.jsonl", "runs.jsonl"), (*_APPLIANCE_KEY, "status", "start", "end", "energy_kwh")
)
_ALERTS_FILE = _ResultFileSpec(("alerts.jsonl",), (*_APPLIANCE_KEY, "rule", "state", "timestamp"))
_ENERGY_FILE = _ResultFileSpec(("appliance-energy.jsonl", "energy_daily.csv"), ("id", "period", "covered_s"))


class ResultTables(NamedTuple):
    """The content of a result directory. Each table has `meter_id`, `appliance`, and `start` in epoch milliseconds."""

    live_runs: pl.DataFrame
    """One row per `on` event. `end` is the time of the next `off` or `unknown` event, or null if there is none."""
    runs: pl.DataFrame
    """The settled runs that are not retracted, with `end` and `energy_kwh`."""
    alerts: pl.DataFrame
    """The raised alerts, with `rule`."""
    home_months: float
    """The time that readings cover, summed over all meters."""


def read_results(folder: str | Path) -> ResultTables:
    """Read `folder`, which is the output directory of `replay` or `disaggregate`."""
    directory = Path(folder)
    events = _read_result_file(directory, _EVENTS_FILE).sort("timestamp", maintain_order=True)
    next_event_time = pl.col("timestamp").shift(-1).over(_APPLIANCE_KEY)
    live_runs = events.with_columns(start="timestamp", end=next_event_time).filter(state="on")
    runs = _read_result_file(directory, _RUNS_FILE).filter(pl.col("status") != "retracted")
    alerts = _read_result_file(directory, _ALERTS_FILE).filter(state="raised")
    alerts = alerts.with_columns(pl.col("meter_id").fill_null(""), start="timestamp")
    covered_s = float(_read_result_file(directory, _ENERGY_FILE)["covered_s"].sum())
    return ResultTables(live_runs, runs, alerts, home_months=covered_s / SECONDS_PER_MONTH)


def _read_result_file(directory: Path, spec: _ResultFileSpec) -> pl.DataFrame:
    """Return the fields of `spec` from its file in `directory`. The file is streamed to bound the memory use."""
    existing_paths = [directory / name for name in spec.file_names if (directory / name).is_file()]
    if not existing_paths:
        raise WattsiftError(
            f"{directory} has no {' or '.join(spec.file_names)}. Pass the --out directory of a finished replay."
        )
    path = existing_paths[0]
    try:
        with path.open("rb") as file:
            return _scan_result_file(path, file, spec).collect(engine="streaming")
    except (OSError, pl.exceptions.PolarsError) as error:
        raise WattsiftError(f"{path} can't be read: {str(error).splitlines()[0]}") from error


def _scan_result_file(path: Path, file: BinaryIO, spec: _ResultFileSpec) -> pl.LazyFrame:
    """Return a query over `file`, which is `path` opened for reading, with timestamps as epoch milliseconds."""
    is_empty = path.stat().st_size == 0
    if path.suffix == ".csv" and not is_empty:
        # Every end use of a day repeats that day's `covered_s`, so only one end use is read.
        rows = pl.scan_csv(file, infer_schema=False).filter(appliance=OTHER_END_USE)
        return rows.select(pl.col("covered_s").cast(pl.Float64))
    schema = pl.Schema({name: pl.Float64 if name in _NUMERIC_FIELDS else pl.String for name in spec.field_names})
    rows = pl.LazyFrame(schema=schema) if is_empty else pl.scan_ndjson(file, schema=schema)
    if spec is _ENERGY_FILE:  # Only the last revision of each interval is used.
        rows = rows.filter(period="interval").group_by("id").agg(pl.last("covered_s"))
    timestamps = pl.col(name for name in schema if name in _TIMESTAMP_FIELDS)
    return rows.with_columns(timestamps.str.to_datetime(_TIMESTAMP_FORMAT, time_unit="ms").dt.epoch("ms"))


def compare(first: ResultTables, second: ResultTables, labelled: Sequence[LabelledHome] = ()) -> pl.DataFrame:
    """Return one row per appliance, with the event counts and the energy in `first` and `second`.

    If `labelled` has any homes, F1 scores are added. The name of each of those homes must be its meter id.
    """
    lost_events = _find_unmatched_rows(first.live_runs, second.live_runs, _APPLIANCE_KEY, _EVENT_TOLERANCE_MS)
    gained_events = _find_unmatched_rows(second.live_runs, first.live_runs, _APPLIANCE_KEY, _EVENT_TOLERANCE_MS)
    energy_kwh = pl.col("energy_kwh")
    signed_runs = pl.concat([first.runs.with_columns(-energy_kwh), second.runs])
    daily_differences = signed_runs.group_by(*_APPLIANCE_KEY, pl.col("start") // DAY_MS).agg(energy_kwh.sum())
    aggregates = {
        "on events, first": first.live_runs.group_by("appliance").len(),
        "on events, second": second.live_runs.group_by("appliance").len(),
        "lost": lost_events.group_by("appliance").len(),
        "gained": gained_events.group_by("appliance").len(),
        "kWh, first": first.runs.group_by("appliance").agg(energy_kwh.sum()),
        "kWh, second": second.runs.group_by("appliance").agg(energy_kwh.sum()),
        "kWh moved": daily_differences.group_by("appliance").agg(energy_kwh.abs().sum()),
    }
    table = _join_aggregates(aggregates, "appliance")
    return _add_f1_columns(table, first, second, labelled) if labelled else table


def compare_alerts(first: ResultTables, second: ResultTables) -> pl.DataFrame:
    """Return one row per alert rule, with the alert counts and rates in `first` and `second`."""
    aggregates = {}
    for side, results in (("first", first), ("second", second)):
        alert_counts = results.alerts.group_by("rule").len()
        aggregates[f"alerts, {side}"] = alert_counts
        aggregates[f"per home-month, {side}"] = alert_counts.with_columns(pl.col("len") / (results.home_months or None))
    lost_alerts = _find_unmatched_rows(first.alerts, second.alerts, _ALERT_KEY, _ALERT_TOLERANCE_MS)
    gained_alerts = _find_unmatched_rows(second.alerts, first.alerts, _ALERT_KEY, _ALERT_TOLERANCE_MS)
    aggregates["lost"] = lost_alerts.group_by("rule").len()
    aggregates["gained"] = gained_alerts.group_by("rule").len()
    return _join_aggregates(aggregates, "rule")


def _join_aggregates(aggregates: dict[str, pl.DataFrame], key_column: str) -> pl.DataFrame:
    """Outer-join `aggregates` on `key_column`, and fill missing values with 0.

    Each table has `key_column` and one value column, which is renamed to the table's key in `aggregates`.
    """
    table = pl.concat([aggregate.select(key_column) for aggregate in aggregates.values()]).unique().sort(key_column)
    for column_name, aggregate in aggregates.items():
        renamed_aggregate = aggregate.rename({aggregate.columns[1]: column_name})
        table = table.join(renamed_aggregate, on=key_column, how="left", maintain_order="left").fill_null(0)
    return table


def _find_unmatched_rows(
    rows: pl.DataFrame, candidates: pl.DataFrame, key_columns: Sequence[str], tolerance_ms: int
) -> pl.DataFrame:
    """Return the `rows` for which none of `candidates` has equal `key_columns` and a `start` within `tolerance_ms`."""
    sorted_candidates = candidates.select(*key_columns, "start", has_match=True).sort("start")
    joined_rows = rows.sort("start").join_asof(
        sorted_candidates,
        on="start",
        by=key_columns,
        strategy="nearest",
        tolerance=tolerance_ms,
        check_sortedness=False,
    )
    return joined_rows.filter(pl.col("has_match").is_null())


def _add_f1_columns(
    table: pl.DataFrame, first_results: ResultTables, second_results: ResultTables, homes: Sequence[LabelledHome]
) -> pl.DataFrame:
    """Return `table` with the live and settled F1 of `first_results` and `second_results`, scored against `homes`."""
    runs_by_column = {
        "live F1, first": first_results.live_runs,
        "live F1, second": second_results.live_runs,
        "settled F1, first": first_results.runs,
        "settled F1, second": second_results.runs,
    }
    meter_ids = {meter_id for runs in runs_by_column.values() for meter_id in runs["meter_id"].unique()}
    for home in homes:
        if home.name not in meter_ids:
            raise WattsiftError(f"The results have no meter {home.name!r}. Name each labels file after its meter id.")
    for column_name, runs in runs_by_column.items():
        f1_scores = [_compute_pooled_f1(runs, homes, appliance) for appliance in table["appliance"]]
        table = table.with_columns(pl.Series(column_name, f1_scores, pl.Float64))
    return table


def _compute_pooled_f1(runs: pl.DataFrame, homes: Sequence[LabelledHome], appliance: str) -> float | None:
    """Return the per-row F1 of `runs`, pooled over the `homes` that label `appliance`, or None if it is undefined."""
    true_positive_count = 0
    predicted_on_count = 0
    true_on_count = 0
    for home in homes:
        if appliance not in home.appliances_w:
            continue
        power_w = home.appliances_w[appliance]
        rule = get_activation_rule(appliance, power_w)
        is_on = compute_true_states(power_w, rule, compute_median_interval_s(home.time_ms))
        home_runs = runs.filter(meter_id=home.name, appliance=appliance)
        started_run_counts = home_runs["start"].sort().to_numpy().searchsorted(home.time_ms, "right")
        ended_run_counts = home_runs["end"].drop_nulls().sort().to_numpy().searchsorted(home.time_ms, "right")
        is_predicted_on = (started_run_counts > ended_run_counts) & ~np.isnan(power_w)
        true_positive_count += int((is_predicted_on & is_on).sum())
        predicted_on_count += int(is_predicted_on.sum())
        true_on_count += int(is_on.sum())
    f1_score = compute_f1(true_positive_count, predicted_on_count, true_on_count)
    return None if math.isnan(f1_score) else f1_score


def get_decimal_digits(column_name: str) -> int:
    """Return the number of decimal digits to display for the column `column_name` of `compare` or `compare_alerts`."""
    if "F1" in column_name or "month" in column_name:
        return 3
    if "kWh" in column_name:
        return 1
    return 0


def format_comparison_table(table: pl.DataFrame) -> str:
    """Return `table`, a result of `compare` or `compare_alerts`, as a transposed Markdown table."""
    key_column, *value_columns = table.get_columns()
    rows = [["", *key_column]]
    for column in value_columns:
        decimal_digits = get_decimal_digits(column.name)
        rows.append([column.name, *("-" if value is None else f"{value:,.{decimal_digits}f}" for value in column)])
    return format_markdown_table(rows)
