"""The default networks: a forward LSTM for live events, and a backward LSTM for settled runs.

The names of the layer attributes and of the ONNX tensors are stored in bundles. Training from an existing bundle looks
its parameters up by those names.
"""

import torch
from torch import Tensor, nn

from ...training.graphs import format_linear_nodes, format_lstm_nodes
from ..features import LOG_ODDS_RANGE, get_backward_feature_count, get_feature_count
from .graphs import build_live_graph, build_settled_graph, format_flatten_node, format_unflatten_nodes

SUMMARY_SIZE = 4
LstmState = tuple[Tensor, Tensor]
"""An LSTM's hidden state and cell state."""

_LIVE_HIDDEN_SIZE = 64
_LIVE_MIX_SIZE = 48
_INITIAL_ON_LOG_ODDS = -2


class PerApplianceLinear(nn.Module):
    """A linear layer whose parameters have a leading appliance axis, so that they can be copied per appliance."""

    def __init__(self, input_size: int, appliance_count: int, outputs_per_appliance: int, bias: float = 0) -> None:
        super().__init__()
        weight = torch.randn(appliance_count, outputs_per_appliance, input_size) * 0.3 / input_size**0.5
        self.weight = nn.Parameter(weight)
        self.bias = nn.Parameter(torch.full((appliance_count, outputs_per_appliance), float(bias)))

    def forward(self, inputs: Tensor) -> Tensor:
        return nn.functional.linear(inputs, self.weight.flatten(0, 1), self.bias.flatten())


def _get_embedding_size(steps_per_frame: int) -> int:
    return 32 if steps_per_frame == 1 else 48


def _create_chrono_lstm(input_size: int, hidden_size: int, max_log_timescale: float) -> nn.LSTM:
    """Return an LSTM whose units start with timescales from 1 to `exp(max_log_timescale)` frames.

    This is the chrono initialisation of Tallec and Ollivier (2018).
    """
    lstm = nn.LSTM(input_size, hidden_size)
    input_gate = slice(0, hidden_size)
    forget_gate = slice(hidden_size, 2 * hidden_size)
    with torch.no_grad():
        bias = lstm.get_parameter("bias_ih_l0")
        bias[forget_gate] = torch.linspace(0, max_log_timescale, hidden_size)
        bias[input_gate] = -0.6 * bias[forget_gate]
    return lstm


def _format_backbone_nodes(hidden_size: int, initial_state: tuple[str, str] | None = None) -> str:
    """Return the nodes of the layers `embed`, `lstm` and `mix`, which map the tensor `rows` to the tensor `mixed`."""
    return f"""
        {format_linear_nodes("embed", "rows", "embed_sum")}
        embedded = Relu(embed_sum)
        {format_unflatten_nodes("embedded", "embedded_frames")}
        {format_lstm_nodes("lstm", hidden_size, "embedded_frames", "remembered_frames", initial_state)}
        {format_flatten_node("remembered_frames", "remembered")}
        joined = Concat<axis = 1>(remembered, embedded)
        {format_linear_nodes("mix", "joined", "mix_sum")}
        mixed = Relu(mix_sum)
    """


class LiveNetwork(nn.Module):
    """The causal network, which predicts each appliance's state and power from the current and past frames."""

    def __init__(self, appliance_count: int, steps_per_frame: int) -> None:
        super().__init__()
        embedding_size = _get_embedding_size(steps_per_frame)
        input_size = get_feature_count(steps_per_frame) - 1  # The last feature, the absolute power, is not used.
        self.state_size = 2 * _LIVE_HIDDEN_SIZE
        self.embed = nn.Linear(input_size, embedding_size)
        self.lstm = _create_chrono_lstm(embedding_size, _LIVE_HIDDEN_SIZE, max_log_timescale=5)
        self.mix = nn.Linear(_LIVE_HIDDEN_SIZE + embedding_size, _LIVE_MIX_SIZE)
        self.on = PerApplianceLinear(_LIVE_MIX_SIZE, appliance_count, steps_per_frame, bias=_INITIAL_ON_LOG_ODDS)
        self.draw = PerApplianceLinear(_LIVE_MIX_SIZE, appliance_count, 1)
        self.summary = nn.Linear(_LIVE_MIX_SIZE, SUMMARY_SIZE)

    def forward(self, features: Tensor, state: LstmState | None) -> tuple[Tensor, Tensor, Tensor, LstmState]:
        """Return the log-odds, power in kW and summary vector that `PowerBundle` describes, and the next state."""
        embedding = self.embed(features[..., :-1]).relu()
        lstm_output, next_state = self.lstm(embedding, state)
        mix_output = self.mix(torch.cat([lstm_output, embedding], dim=-1)).relu()
        return self.on(mix_output), self.draw(mix_output), self.summary(mix_output).tanh(), next_state

    def to_onnx(self) -> bytes:
        body = f"""
            {format_flatten_node("features", "all_rows")}
            rows = Slice(all_rows, axis0, flat, axis1)
            both = Unsqueeze(state, axis0)
            h, c = Split<axis = 2>(both)
            {_format_backbone_nodes(self.lstm.hidden_size, initial_state=("h", "c"))}
            {format_linear_nodes("on", "mixed", "decisions", "draw")}
            {format_linear_nodes("summary", "mixed", "summary_sum")}
            summary = Tanh(summary_sum)
            score_rows = Concat<axis = 1>(decisions, summary)
            {format_unflatten_nodes("score_rows", "scores")}
            next_both = Concat<axis = 2>(lstm_h, lstm_c)
            next_state = Squeeze(next_both, axis0)
        """
        return build_live_graph(body, self)


def encode_live_logits(log_odds: Tensor, summary: Tensor) -> Tensor:
    """Return the backward network's `live_logits` input. Gradients flow through `summary` but not `log_odds`."""
    scaled_log_odds = (log_odds.detach() / LOG_ODDS_RANGE).clamp(-1, 1)
    return torch.cat([scaled_log_odds, summary], dim=-1)


class SettledNetwork(nn.Module):
    """The backward network, which reads a window from its newest frame to its oldest.

    The input `live_logits`, the live network's output, is the only information about frames before the window.
    """

    def __init__(self, appliance_count: int, steps_per_frame: int) -> None:
        super().__init__()
        layer_size = _get_embedding_size(steps_per_frame)
        input_size = get_backward_feature_count(steps_per_frame) + appliance_count * steps_per_frame + SUMMARY_SIZE
        self.embed = nn.Linear(input_size, layer_size)
        self.lstm = _create_chrono_lstm(layer_size, layer_size, max_log_timescale=4)
        self.mix = nn.Linear(2 * layer_size, layer_size)
        self.on = PerApplianceLinear(layer_size, appliance_count, steps_per_frame, bias=_INITIAL_ON_LOG_ODDS)
        self.level = PerApplianceLinear(layer_size, appliance_count, steps_per_frame)

    def forward(self, features: Tensor, live_logits: Tensor) -> tuple[Tensor, Tensor]:
        """Return the log-odds and the power in kW, both by appliance and step."""
        embedding = self.embed(torch.cat([features, live_logits], dim=-1)).relu()
        lstm_output, _ = self.lstm(embedding)
        mix_output = self.mix(torch.cat([lstm_output, embedding], dim=-1)).relu()
        return self.on(mix_output), self.level(mix_output)

    def to_onnx(self) -> bytes:
        body = f"""
            inputs = Concat<axis = 2>(features, notes)
            {format_flatten_node("inputs", "rows")}
            {_format_backbone_nodes(self.lstm.hidden_size)}
            {format_linear_nodes("on", "mixed", "score_rows", "level")}
            {format_unflatten_nodes("score_rows", "scores")}
        """
        return build_settled_graph(body, self)
