"""Reproduce the LSTM paper's tables on two days of REDD house 1: python -m benchmarks.packed_states [--write]"""

import sys

import numpy as np
from numpy.typing import NDArray

from wattsift.models.power.ground_truth import get_activation_rule
from wattsift.models.power.training.paper import evaluate_next_state_prediction

from .accuracy import REDD_TEST_HOME, load_real_home
from .harness import write_docs_section

# The paper doesn't list its appliances. The first five are those of its example, in its order.
CIRCUITS = ["oven", "fridge", "lighting_1", "washer_dryer", "electric_heat", "microwave", "dishwasher", "lighting_2"]
ROW_COUNT = 57_600
WINDOW_SIZES = (6, 15, 30)
PUBLISHED_ACCURACY_PERCENT = {6: (98, 95.6, 95.8), 7: (86, 75, 87), 8: (73.6, 47, 56)}
"""The paper's accuracy for each of WINDOW_SIZES, keyed by appliance count."""


def load_on_states() -> NDArray[np.bool_]:
    """Return whether each of CIRCUITS is above its on threshold, as (ROW_COUNT, circuits)."""
    appliances_w = load_real_home(REDD_TEST_HOME).appliances_w
    columns = []
    for circuit_name in CIRCUITS:
        threshold_w = get_activation_rule(circuit_name, appliances_w[circuit_name]).on_from_w
        columns.append(appliances_w[circuit_name][:ROW_COUNT] >= threshold_w)
    return np.stack(columns, axis=1)


def main() -> None:
    on_states = load_on_states()
    lines = [
        "| Appliances | Window | Paper | Nearest | Up | Down | Repeat the last state |",
        "|---|---|---|---|---|---|---|",
    ]
    for appliance_count, published_percentages in PUBLISHED_ACCURACY_PERCENT.items():
        for window_size, published_percent in zip(WINDOW_SIZES, published_percentages, strict=True):
            accuracy_by_method = evaluate_next_state_prediction(on_states[:, :appliance_count], window_size)
            measured_cells = " | ".join(f"{100 * accuracy:.1f}" for accuracy in accuracy_by_method.values())
            lines.append(f"| {appliance_count} | {window_size} | {published_percent} | {measured_cells} |")
    table = "\n".join(lines)
    print(table)
    if "--write" in sys.argv:
        write_docs_section("accuracy.md", "packed-states", table)


if __name__ == "__main__":
    main()
