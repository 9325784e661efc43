"""The HTML reports of `evaluate power` and `compare`."""

from collections.abc import Mapping, Sequence
from pathlib import Path

import polars as pl

from ...models.power.metrics import ALL_APPLIANCES, ApplianceScore, MetricsByAppliance, pool_appliance_metrics
from ..comparison import get_decimal_digits
from ..writers.accuracy_table import format_metric_value
from .page import Chart, ReportPage, Section, build_column_spec, build_table_chart, write_page

ScoredHome = tuple[str, Mapping[str, ApplianceScore]]
"""The name of a home, and the result of `evaluate_power` for that home."""

_F1_METRICS = ("settled F1", "live F1", "always-on F1")
_HEADLINE_METRICS = ("settled F1", "live F1", "energy error", "median delay (s)", "false events a day")


def write_accuracy_report(folder: str | Path, homes: Sequence[ScoredHome], diagnostics: Sequence[str] = ()) -> Path:
    """Write the report of `evaluate power` for `homes` to the directory `folder`, and return the file's path.

    `diagnostics` are appended to the report's description.
    """
    metrics_by_appliance = pool_appliance_metrics(scores for _, scores in homes)
    overall_metrics = metrics_by_appliance[ALL_APPLIANCES]
    appliance_names = [name for name in metrics_by_appliance if name != ALL_APPLIANCES]
    page = ReportPage(
        command="evaluate power",
        name=homes[0][0] if len(homes) == 1 else f"{len(homes):,} homes",
        description=" ".join(["A power model's predictions, scored against submeters.", *diagnostics]),
        tiles={metric: format_metric_value(metric, overall_metrics[metric]) for metric in _HEADLINE_METRICS},
        sections=[
            _build_f1_section(metrics_by_appliance, appliance_names),
            _build_homes_section(homes, appliance_names),
            _build_all_metrics_section(metrics_by_appliance),
        ],
        series_order=sorted(appliance_names),
    )
    return write_page(page, Path(folder))


def _build_f1_section(metrics_by_appliance: MetricsByAppliance, appliance_names: Sequence[str]) -> Section:
    columns = [
        build_column_spec("Appliance", swatch=True),
        *(build_column_spec(metric, 3, bar=metric == "settled F1") for metric in _F1_METRICS),
    ]
    rows = [[name, *(metrics_by_appliance[name][metric] for metric in _F1_METRICS)] for name in appliance_names]
    table = build_table_chart(columns, rows, empty="No home has a column for any of the model's appliances.")
    description = (
        "F1 is 1 if every step is correct. Settled predictions also use later readings. Always-on is a dummy baseline."
    )
    return Section("On or off", description, [table])


def _build_homes_section(homes: Sequence[ScoredHome], appliance_names: Sequence[str]) -> Section:
    columns = [
        build_column_spec("Appliance", swatch=True),
        "Home",
        build_column_spec("Days", 1),
        build_column_spec("settled F1", 3),
        build_column_spec("Measured, kWh", 1),
        build_column_spec("Predicted, kWh", 1),
    ]
    rows = []
    for appliance_name in appliance_names:
        for home_name, scores in homes:
            if appliance_name not in scores:
                continue
            score = scores[appliance_name]
            settled_f1 = score.measures()["settled F1"]
            measured_kwh = _compute_energy_kwh(score, score.true_power_sum_w)
            predicted_kwh = _compute_energy_kwh(score, score.predicted_power_sum_w)
            rows.append([appliance_name, home_name, score.duration_days, settled_f1, measured_kwh, predicted_kwh])
    return Section("By home", "", [build_table_chart(columns, rows)])


def _build_all_metrics_section(metrics_by_appliance: MetricsByAppliance) -> Section:
    columns = ["", *(name.replace("_", " ") for name in metrics_by_appliance)]
    rows = [
        [metric, *(metrics[metric] for metrics in metrics_by_appliance.values())]
        for metric in metrics_by_appliance[ALL_APPLIANCES]
    ]
    return Section("All metrics", "", [build_table_chart(columns, rows)])


def _compute_energy_kwh(score: ApplianceScore, power_sum_w: float) -> float:
    """Convert `power_sum_w`, which is summed over the steps of `score`, to energy."""
    mean_power_w = power_sum_w / (score.step_count or 1)
    return mean_power_w * score.duration_days * 24 / 1000


def write_comparison_report(
    folder: str | Path, names: tuple[str, str], appliances: pl.DataFrame, alerts: pl.DataFrame
) -> Path:
    """Write the report of `compare` to the directory `folder`, and return the file's path.

    `names` labels the two sets of results. `appliances` is the result of `compare`, and `alerts` of `compare_alerts`.
    """
    first_name, second_name = names
    page = ReportPage(
        command="compare",
        name=" and ".join(Path(name).name or name for name in names),
        description=f"The first is {first_name}, and the second is {second_name}.",
        tiles={
            "events lost": f"{appliances['lost'].sum():,}",
            "events gained": f"{appliances['gained'].sum():,}",
            "alerts lost": f"{alerts['lost'].sum():,}",
            "alerts gained": f"{alerts['gained'].sum():,}",
            "moved": f"{appliances['kWh moved'].sum():,.1f} kWh",
        },
        sections=_build_comparison_sections(appliances, alerts),
    )
    return write_page(page, Path(folder))


def _build_comparison_sections(appliances: pl.DataFrame, alerts: pl.DataFrame) -> list[Section]:
    f1_columns = [name for name in appliances.columns if "F1" in name]
    energy_columns = [name for name in appliances.columns if "kWh" in name]
    events_table = _build_comparison_table(
        appliances.drop(*f1_columns, *energy_columns),
        bar_columns=["on events, first", "on events, second"],
        empty_text="Neither result has any event.",
    )
    energy_table = _build_comparison_table(
        appliances.select("appliance", *energy_columns),
        bar_columns=["kWh, first", "kWh, second"],
        empty_text="Neither result has any run.",
    )
    alerts_table = _build_comparison_table(
        alerts, bar_columns=["alerts, first", "alerts, second"], empty_text="Neither result has any alert."
    )
    sections = [
        Section(
            "Events",
            "Lost events are in the first results with no match in the second. Gained events are the reverse.",
            [events_table],
        ),
        Section("Energy of runs", "Moved is the sum of the absolute differences by meter and day.", [energy_table]),
        Section("Alerts", "", [alerts_table]),
    ]
    if f1_columns:
        f1_table = _build_comparison_table(
            appliances.select("appliance", *f1_columns), bar_columns=[], empty_text="No appliance was detected."
        )
        sections.insert(0, Section("Accuracy against the labels", "", [f1_table]))
    return sections


def _build_comparison_table(table: pl.DataFrame, bar_columns: Sequence[str], empty_text: str) -> Chart:
    """Return a chart of `table`, whose first column is its key. The values in `bar_columns` are also drawn as bars."""
    key_column, *value_columns = table.columns
    columns = [
        build_column_spec(key_column.capitalize(), swatch=key_column == "appliance"),
        *(build_column_spec(name, get_decimal_digits(name), bar=name in bar_columns) for name in value_columns),
    ]
    return build_table_chart(columns, table.rows(), empty=empty_text)
