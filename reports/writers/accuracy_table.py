"""Write a power model's metrics as a Markdown table, and as a plot of accuracy against delay."""

from pathlib import Path

import numpy as np
from msgspec.structs import replace

from ...models.power.bundle import PowerBundle
from ...models.power.homes import LabelledHome
from ...models.power.metrics import ALL_APPLIANCES, MetricsByAppliance, pool_appliance_metrics
from ...models.power.model import PowerModel
from ..evaluation import evaluate_power
from .markdown import format_markdown_table

_PLOTTED_WINDOWS_S = (300, 600, 1200)
"""The window durations to plot. A shorter window can lie entirely inside a run, which would bias its F1 score."""
_MIN_WINDOW_FRAMES = 2


def format_metric_value(metric: str, value: float) -> str:
    """Return `value` with the number of decimals that suits the metric named `metric`, or "-" for NaN."""
    if np.isnan(value):
        return "-"
    if "(s)" in metric:
        return f"{value:.0f}"
    if "(W)" in metric:
        return f"{value:.1f}"
    if "F1" in metric:
        return f"{value:.3f}"
    return f"{value:.2f}"


def format_accuracy_table(metrics_by_appliance: MetricsByAppliance) -> str:
    """Return `metrics_by_appliance` as a Markdown table with one row per metric and one column per appliance."""
    rows = [["", *metrics_by_appliance]]
    for metric in metrics_by_appliance[ALL_APPLIANCES]:
        cells = [format_metric_value(metric, metrics[metric]) for metrics in metrics_by_appliance.values()]
        rows.append([metric, *cells])
    return format_markdown_table(rows)


def plot_accuracy_against_delay(homes: list[LabelledHome], bundle: PowerBundle, step_s: int | None, path: Path) -> None:
    """Evaluate `bundle` on `homes` with several backward window sizes, and save a plot of each F1 to `path`."""
    from matplotlib.figure import Figure

    manifest = bundle.manifest
    frame_s = manifest.step_s * manifest.steps_per_frame
    shorter_window_sizes = {
        min(max(window_s // frame_s, _MIN_WINDOW_FRAMES), manifest.window_frames) for window_s in _PLOTTED_WINDOWS_S
    }
    window_sizes = sorted(shorter_window_sizes | {manifest.window_frames})
    metrics_by_window = []
    for window_frames in window_sizes:
        model = PowerModel(bundle._replace(manifest=replace(manifest, window_frames=window_frames)))
        metrics_by_window.append(pool_appliance_metrics(evaluate_power(home, model, step_s) for home in homes))

    settled_delays_min = [window_frames * frame_s / 60 for window_frames in window_sizes]
    delays_min = [frame_s / 60, *settled_delays_min]
    figure = Figure(figsize=(7.5, 4), layout="constrained")
    axes = figure.subplots()
    for appliance, first_window_metrics in metrics_by_window[0].items():
        settled_f1_scores = [metrics[appliance]["settled F1"] for metrics in metrics_by_window]
        style = (
            {"color": "black", "linewidth": 2.5, "label": "mean"}
            if appliance == ALL_APPLIANCES
            else {"label": appliance}
        )
        axes.plot(delays_min, [first_window_metrics["live F1"], *settled_f1_scores], "o-", **style)
    axes.set(xscale="log", xlabel="Longest delay (minutes)", ylabel="F1 per step", ylim=(0, 1))
    axes.set_xticks(delays_min, ["live", *(f"{delay_min:.3g}" for delay_min in settled_delays_min)])
    axes.minorticks_off()
    axes.grid(alpha=0.3)
    figure.legend(loc="outside right upper", frameon=False)
    figure.savefig(path, dpi=110)
