"""Plot the active and reactive power and the V-I trajectories of labelled loads, by class."""

import math
from pathlib import Path

import numpy as np
from matplotlib.figure import Figure

from ...models.waveform.examples import LabelArray, WaveformExamples
from ...models.waveform.features import FloatArray, render_trajectory_images
from ...schemas.errors import wrap_write_errors

_MAX_CURVES_PER_CLASS = 12
_CLASSES_PER_ROW = 4
_MARKERS = "os^v"
_COLOR_CYCLE_LENGTH = 10
"""The length of matplotlib's default color cycle. Each repetition of the cycle uses the next of `_MARKERS`."""


def write_load_plots(output_directory: Path, examples: WaveformExamples) -> list[Path]:
    """Write `p-q.png`, and `v-i.png` if `examples` has cycles, to `output_directory`. Return the file paths."""
    plots_by_path = {output_directory / "p-q.png": _plot_power(examples)}
    if examples.cycles is not None:
        plots_by_path[output_directory / "v-i.png"] = _plot_trajectories(examples.cycles, examples.labels)
    for path, plot in plots_by_path.items():
        with wrap_write_errors("plots", path):
            plot.savefig(path, dpi=100)
    return list(plots_by_path)


def _plot_power(examples: WaveformExamples) -> Figure:
    figure = Figure(figsize=(9, 5), layout="constrained")
    axes = figure.subplots()
    for class_index, label in enumerate(examples.classes):
        p_w, q_var = examples.features[examples.labels == label, 1:3].T
        marker = _MARKERS[class_index // _COLOR_CYCLE_LENGTH % len(_MARKERS)]
        axes.scatter(p_w, q_var, s=14, marker=marker, label=label)
    axes.set(xscale="symlog", yscale="symlog", xlabel="P (W)", ylabel="Q (var)")
    figure.legend(loc="outside right upper", frameon=False)
    return figure


def _plot_trajectories(cycles: FloatArray, labels: LabelArray) -> Figure:
    """Plot sampled V-I curves of `cycles`, and the mean of their CNN input images, for each class in `labels`."""
    classes = np.unique(labels)
    row_count = math.ceil(len(classes) / _CLASSES_PER_ROW)
    column_count = 2 * _CLASSES_PER_ROW
    figure = Figure(figsize=(4.2 * _CLASSES_PER_ROW, 2.3 * row_count), layout="constrained")
    for class_index, label in enumerate(classes):
        class_cycles = cycles[labels == label]
        curve_axes = figure.add_subplot(row_count, column_count, 2 * class_index + 1)
        image_axes = figure.add_subplot(row_count, column_count, 2 * class_index + 2)
        stride = math.ceil(len(class_cycles) / _MAX_CURVES_PER_CLASS)
        for voltage, current in class_cycles[::stride]:
            curve_axes.plot(voltage, current, linewidth=0.7)
        curve_axes.set(xlabel="V", ylabel="A")
        curve_axes.set_title(label, loc="left", fontsize=10)
        image_axes.imshow(render_trajectory_images(class_cycles).mean(axis=(0, 1)), cmap="Greys", origin="lower")
        image_axes.set(xticks=[], yticks=[])
    return figure
