"""Fit the default power model on submetered homes."""

from collections.abc import Callable, Iterator
from itertools import islice

import numpy as np
import torch
from msgspec.structs import replace
from torch import Tensor, nn
from torch.nn import functional

from ...training.graphs import read_graph_parameters
from ...training.seeding import use_torch_seed
from ..bundle import BACKWARD_WINDOW_S, ApplianceConfig, PowerBundle, PowerManifest
from ..features import compute_backward_features
from ..ground_truth import ActivationRule
from ..homes import LabelledHome
from .augmentation import FRAMES_PER_DAY, TrainingDayBuilder, TrainingDays
from .muon import Muon
from .network import SUMMARY_SIZE, LiveNetwork, PerApplianceLinear, SettledNetwork, encode_live_logits

METHOD_NAME = "lstm"
FRAME_S = 30

_DAYS_PER_BATCH = 32
_WINDOWS_PER_UPDATE = 3
_LEARNING_RATE = 0.008
_WARM_START_MUON_LEARNING_RATE = _LEARNING_RATE / 4
_WARM_UP_UPDATE_COUNT = 50
_WEIGHT_DECAY = 0.1
_MAX_GRADIENT_NORM = 0.5
_MIN_MUON_DIMENSION = 9
_LIVE_POWER_LOSS_WEIGHT = 0.3
_SETTLED_POWER_LOSS_WEIGHT = 4

# At the default threshold, the live network's recall for microwaves was too low in every held-out home.
_THRESHOLD_OVERRIDES = {"microwave": {"on_above": 0.38}}


def fit_default_model(
    homes: list[LabelledHome],
    rules: dict[str, ActivationRule],
    *,
    step_s: int,
    update_count: int,
    seed: int,
    initial_bundle: PowerBundle | None,
    on_update: Callable[[float], None],
) -> PowerBundle:
    """Train both networks for the appliances in `rules`, and return an uncalibrated bundle.

    `initial_bundle`, if not None, supplies the initial weights. `on_update` is called with the loss of each update.
    """
    steps_per_frame = max(FRAME_S // step_s, 1)
    window_frames = BACKWARD_WINDOW_S // (steps_per_frame * step_s)
    day_builder = TrainingDayBuilder(homes, rules, step_s, steps_per_frame, np.random.default_rng(seed))
    with use_torch_seed(seed):
        live_network = LiveNetwork(len(rules), steps_per_frame)
        settled_network = SettledNetwork(len(rules), steps_per_frame)
        if initial_bundle:
            _load_initial_weights(live_network, settled_network, list(rules), initial_bundle)
        _minimise_losses(
            nn.ModuleList([live_network, settled_network]),
            _generate_losses(live_network, settled_network, day_builder, window_frames),
            update_count,
            muon_learning_rate=_WARM_START_MUON_LEARNING_RATE if initial_bundle else _LEARNING_RATE,
            on_update=on_update,
        )

    initial_home_names = initial_bundle.manifest.trained_on if initial_bundle else []
    manifest = PowerManifest(
        method=METHOD_NAME,
        step_s=step_s,
        steps_per_frame=steps_per_frame,
        state_size=live_network.state_size,
        summary_size=SUMMARY_SIZE,
        window_frames=window_frames,
        appliances=[
            replace(ApplianceConfig(name, rule), **_THRESHOLD_OVERRIDES.get(name, {})) for name, rule in rules.items()
        ],
        trained_on=[*initial_home_names, *(home.name for home in homes)],
    )
    return PowerBundle(manifest, live_network.to_onnx(), settled_network.to_onnx())


def _minimise_losses(
    networks: nn.Module,
    losses: Iterator[Tensor],
    update_count: int,
    muon_learning_rate: float,
    on_update: Callable[[float], None],
) -> None:
    """Take `update_count` gradient steps on `losses`, with Muon for the large matrices and Adam for the rest."""
    muon_parameters = []
    adam_parameters = []
    for parameter in networks.parameters():
        if parameter.ndim == 2 and min(parameter.shape) >= _MIN_MUON_DIMENSION:
            muon_parameters.append(parameter)
        else:
            adam_parameters.append(parameter)
    optimisers = [
        Muon(muon_parameters, muon_learning_rate, _WEIGHT_DECAY),
        torch.optim.Adam(adam_parameters, _LEARNING_RATE),
    ]

    def compute_learning_rate_factor(update_index: int) -> float:
        """Return the factor at `update_index`: a linear warm-up to 1, and a linear decay over the last two thirds."""
        warm_up_factor = (update_index + 1) / _WARM_UP_UPDATE_COUNT
        decay_factor = 1.5 * (1 - update_index / update_count)
        return min(warm_up_factor, 1, decay_factor)

    schedulers = [
        torch.optim.lr_scheduler.LambdaLR(optimiser, compute_learning_rate_factor) for optimiser in optimisers
    ]
    for loss in islice(losses, update_count):
        networks.zero_grad()
        loss.backward()
        nn.utils.clip_grad_norm_(networks.parameters(), _MAX_GRADIENT_NORM)
        for optimiser, scheduler in zip(optimisers, schedulers, strict=True):
            optimiser.step()
            scheduler.step()
        on_update(loss.item())


def _load_initial_weights(
    live_network: LiveNetwork, settled_network: SettledNetwork, appliance_names: list[str], bundle: PowerBundle
) -> None:
    """Copy the weights of `bundle` into both networks: shared layers in full, and per-appliance weights by name."""
    stored_names = [appliance.name for appliance in bundle.manifest.appliances]
    stored_index_by_index = {
        index: stored_names.index(name) for index, name in enumerate(appliance_names) if name in stored_names
    }
    for network, graph in ((live_network, bundle.live_graph), (settled_network, bundle.settled_graph)):
        parameters = network.state_dict()
        for parameter_name, stored_parameter in read_graph_parameters(graph, network).items():
            parameter = parameters[parameter_name]
            layer = network.get_submodule(parameter_name.partition(".")[0])
            if isinstance(layer, PerApplianceLinear):
                for index, stored_index in stored_index_by_index.items():
                    parameter[index] = stored_parameter[stored_index]
            elif network is settled_network and parameter_name == "embed.weight":
                _copy_settled_embedding(parameter, stored_parameter, stored_index_by_index, bundle.manifest)
            else:
                parameter.copy_(stored_parameter)


def _copy_settled_embedding(
    weight: Tensor, stored_weight: Tensor, stored_index_by_index: dict[int, int], stored_manifest: PowerManifest
) -> None:
    """Copy `stored_weight` into `weight`, whose columns are the features, each appliance's logits, and the summary."""
    steps_per_frame = stored_manifest.steps_per_frame
    feature_count = stored_weight.shape[1] - SUMMARY_SIZE - len(stored_manifest.appliances) * steps_per_frame
    weight[:, :feature_count] = stored_weight[:, :feature_count]
    weight[:, -SUMMARY_SIZE:] = stored_weight[:, -SUMMARY_SIZE:]

    def get_logit_columns(appliance_index: int) -> slice:
        first_column_index = feature_count + appliance_index * steps_per_frame
        return slice(first_column_index, first_column_index + steps_per_frame)

    for index, stored_index in stored_index_by_index.items():
        weight[:, get_logit_columns(index)] = stored_weight[:, get_logit_columns(stored_index)]


def _generate_losses(
    live_network: LiveNetwork, settled_network: SettledNetwork, day_builder: TrainingDayBuilder, window_frames: int
) -> Iterator[Tensor]:
    """Yield the joint loss of both networks on consecutive frame ranges of an infinite sequence of batches.

    The live network's state is carried through each day, as it is in inference, but gradients are truncated per range.
    """
    frames_per_update = _WINDOWS_PER_UPDATE * window_frames
    training_days = day_builder.build_days(_DAYS_PER_BATCH)
    appliance_weights = _compute_appliance_weights(training_days)
    # The older half of a window has more weight, because only that half is settled, except before a gap.
    frame_weights = torch.where(torch.arange(window_frames) >= window_frames // 2, 1.5, 0.5)[:, None, None, None]

    def split_into_windows(tensor: Tensor) -> Tensor:
        """Reshape (frames, days, ...) to (window_frames, windows, ...), with the newest frame first."""
        return tensor.unflatten(0, (-1, window_frames)).transpose(0, 1).flatten(1, 2).flip(0)

    while True:
        state = None
        for first_frame_index in range(0, FRAMES_PER_DAY - frames_per_update + 1, frames_per_update):
            frame_slice = slice(first_frame_index, first_frame_index + frames_per_update)
            features = torch.from_numpy(training_days.features[frame_slice])
            mean_w = torch.from_numpy(training_days.mean_w[frame_slice])
            on_states = torch.from_numpy(training_days.on_states[frame_slice])
            power_w = torch.from_numpy(training_days.power_w[frame_slice])
            label_mask = torch.from_numpy(training_days.label_mask[frame_slice])
            peak_power_w = torch.from_numpy(training_days.peak_power_w[frame_slice])
            label_weights = label_mask * appliance_weights

            live_log_odds, live_power_kw, summary, (hidden_state, cell_state) = live_network(features, state)
            state = (hidden_state.detach(), cell_state.detach())
            live_state_loss = _compute_state_loss(live_log_odds, on_states, label_weights)
            live_power_loss = _compute_power_loss(live_power_kw, peak_power_w, (on_states * label_weights).mean(dim=-1))
            live_loss = live_state_loss + _LIVE_POWER_LOSS_WEIGHT * live_power_loss

            window_mean_w = split_into_windows(mean_w).transpose(0, 1).contiguous().numpy()
            frame_counts = np.full(len(window_mean_w), window_frames)
            backward_features = torch.from_numpy(compute_backward_features(window_mean_w, frame_counts))
            live_logits = split_into_windows(encode_live_logits(live_log_odds, summary))
            settled_log_odds, settled_power_kw = settled_network(backward_features, live_logits)
            window_on_states = split_into_windows(on_states)
            state_weights = split_into_windows(label_weights) * frame_weights
            power_weights = window_on_states * split_into_windows(label_mask) * frame_weights
            settled_state_loss = _compute_state_loss(settled_log_odds, window_on_states, state_weights)
            settled_power_loss = _compute_power_loss(settled_power_kw, split_into_windows(power_w), power_weights)

            yield live_loss + settled_state_loss + _SETTLED_POWER_LOSS_WEIGHT * settled_power_loss
        training_days = day_builder.build_days(_DAYS_PER_BATCH)


def _compute_appliance_weights(training_days: TrainingDays) -> Tensor:
    """Return class weights as (appliances, 1). An appliance that is rarely on has more weight, as in a macro F1."""
    on_fractions = training_days.on_states.sum(axis=(0, 1, 3)) / training_days.label_mask.sum(axis=(0, 1, 3)).clip(1)
    return torch.from_numpy((0.1 / on_fractions.clip(0.003)) ** 0.5)[:, None]


def _compute_state_loss(log_odds: Tensor, on_states: Tensor, weights: Tensor) -> Tensor:
    """Return the weighted binary cross-entropy of `log_odds` against `on_states`."""
    return functional.binary_cross_entropy_with_logits(log_odds.view_as(on_states), on_states, weights)


def _compute_power_loss(predicted_kw: Tensor, true_w: Tensor, weights: Tensor) -> Tensor:
    """Return the weighted mean absolute error of `predicted_kw` against `true_w`, in kW."""
    return (weights * (predicted_kw.view_as(true_w) - true_w / 1000).abs()).mean()
