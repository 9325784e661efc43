"""The neural networks of the ensemble and their ONNX export. `PqhLstm` and `TrajectoryCnn` follow Teng et al.

The names of layers and buffers, and the names in the ONNX text, are stored in the graph and so determine the model id.
"""

from collections.abc import Sequence

import torch
from torch import Tensor, nn

from ...training.graphs import build_onnx_graph, format_linear_nodes, format_lstm_nodes
from ..features import FEATURE_COLUMNS, IMAGE_SIZE

_MIN_STANDARD_DEVIATION = 1e-6


class MemberNetwork(nn.Module):
    """A network that maps the input of an ensemble member to one logit per class."""

    onnx_body: str
    """The nodes, in ONNX text format, that compute the logits `scores` from the input `x`."""
    input_axes = "B, F"

    def to_onnx(self) -> bytes:
        signature = f"member (float[{self.input_axes}] x) => (float[B, N] probabilities)"
        return build_onnx_graph(signature, f"{self.onnx_body}\nprobabilities = Softmax<axis = 1>(scores)", self)


class _StandardizedNetwork(MemberNetwork):
    """A network that converts its input to z-scores, with the mean and standard deviation of `sample_inputs`."""

    mean: Tensor
    deviation: Tensor
    standardization_nodes = "centred = Sub(x, mean)\nz = Div(centred, deviation)\n"

    def __init__(self, sample_inputs: Tensor) -> None:
        super().__init__()
        self.register_buffer("mean", sample_inputs.mean(0))
        self.register_buffer("deviation", sample_inputs.std(0).clamp(min=_MIN_STANDARD_DEVIATION))

    def compute_z_scores(self, inputs: Tensor) -> Tensor:
        return (inputs - self.mean) / self.deviation


class PqhLstm(_StandardizedNetwork):
    """An LSTM with 48 units, unrolled over 10 steps, on the features that `columns` names.

    An example has only one steady-state cycle, so every step receives the same z-scores.
    """

    picked: Tensor
    """The indices of `columns` in FEATURE_COLUMNS."""
    _HIDDEN_SIZE = 48
    _STEP_COUNT = 10

    def __init__(self, sample_inputs: Tensor, class_count: int, columns: Sequence[str]) -> None:
        super().__init__(sample_inputs)
        self.register_buffer("picked", torch.tensor([FEATURE_COLUMNS.index(name) for name in columns]))
        self.core = nn.LSTM(len(columns), self._HIDDEN_SIZE)
        self.head = nn.Linear(self._HIDDEN_SIZE, class_count)
        for parameter in self.parameters():
            nn.init.uniform_(parameter, -1, 1)
        self.onnx_body = f"""{self.standardization_nodes}
            chosen = Gather<axis = 1>(z, picked)
            once = Unsqueeze(chosen, axis0)
            steps = Concat<axis = 0>({", ".join(["once"] * self._STEP_COUNT)})
            {format_lstm_nodes("core", self._HIDDEN_SIZE, "steps", "outputs")}
            last = Squeeze(core_h, axis0)
            {format_linear_nodes("head", "last", "scores")}
        """

    def forward(self, inputs: Tensor) -> Tensor:
        sequence = self.compute_z_scores(inputs)[:, self.picked].expand(self._STEP_COUNT, -1, -1)
        outputs, _ = self.core(sequence)
        return self.head(outputs[-1])


class TrajectoryCnn(MemberNetwork):
    """A LeNet on the V-I image.

    Two 3 x 3 convolutions with 12 and 24 filters, each with 2 x 2 max pooling, precede a dense layer of 128 units.
    """

    input_axes = "B, 1, H, W"

    def __init__(self, class_count: int) -> None:
        super().__init__()
        feature_map_size = ((IMAGE_SIZE - 2) // 2 - 2) // 2
        self.first = nn.Conv2d(1, 12, 3)
        self.second = nn.Conv2d(12, 24, 3)
        self.hidden = nn.Linear(24 * feature_map_size**2, 128)
        self.head = nn.Linear(128, class_count)
        layer_nodes = "\n".join(
            f"{layer}_sum = Conv({source}, {layer}_weight, {layer}_bias)\n{layer}_on = Relu({layer}_sum)\n"
            f"{layer}_out = MaxPool<kernel_shape = [2, 2], strides = [2, 2]>({layer}_on)"
            for layer, source in (("first", "x"), ("second", "first_out"))
        )
        self.onnx_body = f"""{layer_nodes}
            maps = Flatten(second_out)
            {format_linear_nodes("hidden", "maps", "sums")}
            units = Relu(sums)
            {format_linear_nodes("head", "units", "scores")}
        """

    def forward(self, inputs: Tensor) -> Tensor:
        for layer in (self.first, self.second):
            inputs = nn.functional.max_pool2d(layer(inputs.contiguous(memory_format=torch.channels_last)), 2).relu()
        return self.head(self.hidden(inputs.flatten(1)).relu())


class RatioNetwork(_StandardizedNetwork):
    """A multilayer perceptron on the ratio features, with two hidden layers and SiLU activations."""

    _HIDDEN_SIZE = 64

    def __init__(self, sample_inputs: Tensor, class_count: int) -> None:
        super().__init__(sample_inputs)
        self.first = nn.Linear(sample_inputs.shape[1], self._HIDDEN_SIZE)
        self.second = nn.Linear(self._HIDDEN_SIZE, self._HIDDEN_SIZE)
        self.head = nn.Linear(self._HIDDEN_SIZE, class_count)
        layer_nodes = "\n".join(
            f"{format_linear_nodes(layer, source, f'{layer}_sum')}\n{layer}_gate = Sigmoid({layer}_sum)\n"
            f"{layer}_out = Mul({layer}_sum, {layer}_gate)"
            for layer, source in (("first", "z"), ("second", "first_out"))
        )
        self.onnx_body = self.standardization_nodes + layer_nodes + format_linear_nodes("head", "second_out", "scores")

    def forward(self, inputs: Tensor) -> Tensor:
        activations = self.compute_z_scores(inputs)
        for layer in (self.first, self.second):
            activations = nn.functional.silu(layer(activations))
        return self.head(activations)
