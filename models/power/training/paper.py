"""The packed-state LSTM, a published baseline.

The paper is "Non-Intrusive Load Monitoring Method based on Long-Short Term Memory to classify Power Usage of
Appliances". All on/off states are packed into one integer, an LSTM over a window of time steps predicts it as a real
number, and rounding converts the prediction back into states.

The paper specifies no layer size, optimiser or data split, so those are wattsift's own choices.
"""

from collections.abc import Callable, Iterator
from itertools import islice
from typing import Literal, NamedTuple

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor, nn

from ....schemas.errors import WattsiftError
from ...training.graphs import format_linear_nodes, format_lstm_nodes
from ...training.seeding import use_single_torch_thread, use_torch_seed
from ..bundle import ApplianceConfig, PowerBundle, PowerManifest
from ..features import LOG_ODDS_RANGE
from ..ground_truth import ActivationRule, compute_true_states
from ..homes import LabelledHome
from .corpus import decompose_home
from .graphs import build_live_graph, build_settled_graph

RoundingMode = Literal["nearest", "up", "down"]


class RoundingOperation(NamedTuple):
    torch_function: Callable[[Tensor], Tensor]
    onnx_operator: str


METHOD_NAME = "paper"
MAX_APPLIANCES = 16
ROUNDING_OPERATIONS: dict[RoundingMode, RoundingOperation] = {
    "nearest": RoundingOperation(torch.round, "Round"),
    "up": RoundingOperation(torch.ceil, "Ceil"),
    "down": RoundingOperation(torch.floor, "Floor"),
}
_HIDDEN_SIZE = 32
_BATCH_SIZE = 256
_MAX_LEARNING_RATE = 0.01
_UNBOUNDED_SLICE_END = 2**40


def pack_states(on_states: NDArray[np.bool_]) -> NDArray[np.int64]:
    """Return one integer per row of `on_states`, which is (steps, appliances). The first appliance is the highest bit.

    >>> pack_states(np.array([[1, 1, 0, 0, 0]], bool)).tolist()
    [24]
    """
    bit_values = 1 << np.arange(on_states.shape[1])[::-1]
    return on_states @ bit_values


class PackedStateNetwork(nn.Module):
    """An LSTM from (window_size, batch, 1) inputs of about unit scale to the packed state, scaled to [0, 1]."""

    def __init__(self) -> None:
        super().__init__()
        self.lstm = nn.LSTM(1, _HIDDEN_SIZE)
        self.head = nn.Linear(_HIDDEN_SIZE, 1)

    def forward(self, windows: Tensor) -> Tensor:
        lstm_output, _ = self.lstm(windows)
        return self.head(lstm_output[-1])[:, 0]


def _fit_network(
    windows: Tensor, targets: Tensor, update_count: int, seed: int, on_update: Callable[[float], None]
) -> PackedStateNetwork:
    """Fit a network that predicts `targets` from `windows`, which has the shape (samples, window_size)."""

    def generate_batch_indices() -> Iterator[Tensor]:
        while True:
            yield from torch.randperm(len(targets)).split(_BATCH_SIZE)

    with use_torch_seed(seed):
        network = PackedStateNetwork()
        optimiser = torch.optim.Adam(network.parameters())
        scheduler = torch.optim.lr_scheduler.OneCycleLR(optimiser, _MAX_LEARNING_RATE, total_steps=update_count)
        for batch_indices in islice(generate_batch_indices(), update_count):
            predictions = network(windows[batch_indices].T[..., None])
            loss = nn.functional.mse_loss(predictions, targets[batch_indices])
            optimiser.zero_grad()
            loss.backward()
            optimiser.step()
            scheduler.step()
            on_update(loss.item())
    return network


def evaluate_next_state_prediction(
    on_states: NDArray[np.bool_], window_size: int, update_count: int = 2000
) -> dict[str, float]:
    """Run the paper's experiment, which predicts the next packed state from the previous `window_size` true states.

    The network is trained on the first half of `on_states` and tested on the second. Return the exact-match accuracy
    of each rounding mode, and under the key `repeat` that of the persistence baseline.
    """
    packed_states = torch.from_numpy(pack_states(on_states)).float()
    max_state = 2 ** on_states.shape[1] - 1
    windows = packed_states.unfold(0, window_size, 1)[:-1]
    targets = packed_states[window_size:]
    train_size = len(on_states) // 2 - window_size
    network = _fit_network(
        windows[:train_size] / max_state,
        targets[:train_size] / max_state,
        update_count,
        seed=0,
        on_update=lambda _loss: None,
    )
    test_windows = windows[train_size:]
    test_targets = targets[train_size:]
    with use_single_torch_thread(), torch.no_grad():
        outputs = network(test_windows.T[..., None] / max_state) * max_state
    predictions: dict[str, Tensor] = {
        mode: operation.torch_function(outputs).clamp(0, max_state) for mode, operation in ROUNDING_OPERATIONS.items()
    }
    predictions["repeat"] = test_windows[:, -1]
    return {
        name: (predicted_states == test_targets).float().mean().item() for name, predicted_states in predictions.items()
    }


def fit_paper_model(
    homes: list[LabelledHome],
    rules: dict[str, ActivationRule],
    *,
    step_s: int,
    update_count: int,
    seed: int,
    window_size: int,
    rounding: RoundingMode,
    on_update: Callable[[float], None],
) -> PowerBundle:
    """Fit the paper's network on windows of aggregate power, and return an uncalibrated bundle.

    The paper's input, the true previous states, is not available in production. Only the homes that label every
    appliance in `rules` are used.
    """
    fully_labelled_homes = [home for home in homes if rules.keys() <= home.appliances_w.keys()]
    if not fully_labelled_homes or len(rules) > MAX_APPLIANCES:
        raise WattsiftError(
            f"--method paper supports up to {MAX_APPLIANCES} appliances, and needs a home that labels all of them. "
            "Select fewer with --appliance."
        )
    windows_by_home = []
    states_by_home = []
    power_by_home_w = []
    for labelled_home in fully_labelled_homes:
        home = decompose_home(labelled_home, rules, step_s)
        home_power_w = np.stack([home.appliances_w[name] for name in rules], axis=1)
        home_states = np.stack(
            [compute_true_states(home.appliances_w[name], rule, step_s) for name, rule in rules.items()], axis=1
        )
        is_labelled = np.isfinite(home_power_w).all(axis=1)
        padded_kw = torch.from_numpy(np.pad(home.aggregate_w / 1000, (window_size - 1, 0)))
        windows_by_home.append(padded_kw.unfold(0, window_size, 1)[torch.tensor(is_labelled)])
        states_by_home.append(home_states[is_labelled])
        power_by_home_w.append(home_power_w[is_labelled])

    on_states = np.concatenate(states_by_home)
    max_state = 2 ** len(rules) - 1
    targets = torch.from_numpy(pack_states(on_states) / max_state).float()
    network = _fit_network(torch.cat(windows_by_home), targets, update_count, seed, on_update)
    mean_on_power_w = (np.concatenate(power_by_home_w) * on_states).sum(axis=0) / on_states.sum(axis=0).clip(1)
    network.register_buffer("level_kw", torch.tensor(mean_on_power_w / 1000).float())
    manifest = PowerManifest(
        method=METHOD_NAME,
        step_s=step_s,
        steps_per_frame=1,
        state_size=window_size - 1,
        summary_size=0,
        window_frames=2,
        appliances=[ApplianceConfig(name, rule) for name, rule in rules.items()],
        trained_on=[home.name for home in fully_labelled_homes],
    )
    live_graph = _export_live_graph(network, len(rules), window_size, rounding)
    return PowerBundle(manifest, live_graph, _export_settled_graph(network))


_SCORE_NODES = """
    shape = Shape(log_odds)
    levels = Expand(level_kw, shape)
    scores = Concat<axis = 2>(log_odds, levels)
"""
"""The nodes that append each appliance's constant power in kW to the tensor `log_odds`."""


def _export_live_graph(
    network: PackedStateNetwork, appliance_count: int, window_size: int, rounding: RoundingMode
) -> bytes:
    """Return the live graph, whose state is the last `window_size - 1` inputs.

    The window that ends at each step of each meter becomes one sequence of the LSTM's batch.
    """
    lag_nodes = "\n".join(
        f"""from{lag} = Constant<value_ints = [{lag}]>()
            to{lag} = Constant<value_ints = [{lag + 1 - window_size or _UNBOUNDED_SLICE_END}]>()
            lag{lag} = Slice(history, from{lag}, to{lag}, axis0)"""
        for lag in range(window_size)
    )
    lag_tensors = ", ".join(f"lag{lag}" for lag in range(window_size))
    bit_values = [float(1 << bit_index) for bit_index in reversed(range(appliance_count))]
    body = f"""
        last = Constant<value_int = -1>()
        kilowatts = Gather<axis = 2>(features, last)
        earlier = Transpose(state)
        history = Concat<axis = 0>(earlier, kilowatts)
        {lag_nodes}
        stacked = Concat<axis = 0>({lag_tensors})
        as_batch = Constant<value_ints = [{window_size}, -1, 1]>()
        windows = Reshape(stacked, as_batch)
        {format_lstm_nodes("lstm", _HIDDEN_SIZE, "windows", "remembered")}
        {format_linear_nodes("head", "lstm_h", "share")}
        zero = Constant<value_float = 0.0>()
        two = Constant<value_float = 2.0>()
        largest = Constant<value_float = {2**appliance_count - 1}.0>()
        real = Mul(share, largest)
        rounded = {ROUNDING_OPERATIONS[rounding].onnx_operator}(real)
        clipped = Clip(rounded, zero, largest)
        grid = Shape(kilowatts)
        by_meter = Reshape(clipped, grid)
        packed = Unsqueeze(by_meter, axis2)
        places = Constant<value_floats = {bit_values}>()
        shifted = Div(packed, places)
        whole = Floor(shifted)
        bits = Mod<fmod = 1>(whole, two)
        half = Constant<value_float = 0.5>()
        sign = Sub(bits, half)
        sure = Constant<value_float = {LOG_ODDS_RANGE}>()
        log_odds = Mul(sign, sure)
        {_SCORE_NODES}
        kept_from = Constant<value_ints = [{1 - window_size}]>()
        kept = Slice(history, kept_from, to{window_size - 1}, axis0)
        next_state = Transpose(kept)
    """
    return build_live_graph(body, network)


def _export_settled_graph(network: PackedStateNetwork) -> bytes:
    """Return a settled graph that passes the live log-odds through, because the method has no backward model."""
    body = f"""
        scale = Constant<value_float = {LOG_ODDS_RANGE}>()
        log_odds = Mul(notes, scale)
        {_SCORE_NODES}
    """
    return build_settled_graph(body, network)
