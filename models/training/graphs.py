"""Build ONNX graphs from ONNX's text syntax and a torch module's parameters.

torch's exporter is not used, because it fixes the batch size of an LSTM's state. The tensor names in the text are
stored in a bundle, so changing one changes the id of a trained model.
"""

import numpy as np
import onnx
import torch
from onnx import numpy_helper, parser
from torch import nn

_MODEL_HEADER = '<ir_version: 8, opset_import: ["" : 17]>'
_CONSTANT_TENSORS = {"axis0": [0], "axis1": [1], "axis2": [2], "flat": [-1]}
"""Tensors that any graph body may refer to by name."""
_LSTM_PARAMETER_NAMES = ("weight_ih", "weight_hh", "bias_ih", "bias_hh")
_ONNX_GATE_ORDER = [0, 3, 1, 2]
"""The indices in torch's gate order (input, forget, cell, output) of ONNX's gates (input, output, forget, cell)."""


def format_linear_nodes(layer: str, source: str, target: str, *fused_layers: str) -> str:
    """Return the nodes that apply the linear layer `layer` to the tensor `source`, and name the result `target`.

    Leading axes of a weight, such as an appliance axis, are flattened into the outputs. The outputs of `fused_layers`
    come from the same matrix product, and follow those of `layer`.
    """
    layer_names = (layer, *fused_layers)
    flatten_nodes = "\n".join(
        f"{name}_flat = Flatten<axis = -1>({name}_weight)\n{name}_offset = Reshape({name}_bias, flat)"
        for name in layer_names
    )
    weight_tensors = ", ".join(f"{name}_flat" for name in layer_names)
    bias_tensors = ", ".join(f"{name}_offset" for name in layer_names)
    return f"""
        {flatten_nodes}
        {layer}_rows = Concat<axis = 0>({weight_tensors})
        {layer}_offsets = Concat<axis = 0>({bias_tensors})
        {layer}_matrix = Transpose({layer}_rows)
        {layer}_product = MatMul({source}, {layer}_matrix)
        {target} = Add({layer}_product, {layer}_offsets)
    """


def format_lstm_nodes(
    layer: str, hidden_size: int, source: str, target: str, initial_state: tuple[str, str] | None = None
) -> str:
    """Return the nodes that apply the LSTM `layer` to the tensor `source`, and name the output sequence `target`.

    `initial_state` names the initial hidden and cell state tensors, which default to zeros. The final states are named
    `<layer>_h` and `<layer>_c`.
    """
    gate_indices = np.arange(4 * hidden_size).reshape(4, hidden_size)[_ONNX_GATE_ORDER].ravel()
    reorder_nodes = "\n".join(
        f"{layer}_{parameter}_g = Gather({layer}_{parameter}_l0, {layer}_gates)\n"
        f"{layer}_{parameter} = Unsqueeze({layer}_{parameter}_g, axis0)"
        for parameter in _LSTM_PARAMETER_NAMES
    )
    inputs = [source, f"{layer}_weight_ih", f"{layer}_weight_hh", f"{layer}_bias"]
    if initial_state:
        inputs += ['""', *initial_state]  # The empty name skips the optional input `sequence_lens`.
    return f"""
        {layer}_gates = Constant<value_ints = {gate_indices.tolist()}>()
        {reorder_nodes}
        {layer}_bias = Concat<axis = 1>({layer}_bias_ih, {layer}_bias_hh)
        {layer}_y, {layer}_h, {layer}_c = LSTM<hidden_size = {hidden_size}>({", ".join(inputs)})
        {target} = Squeeze({layer}_y, axis1)
    """


def build_onnx_graph(signature: str, body: str, module: nn.Module) -> bytes:
    """Return the serialised ONNX model with `signature` and `body`, and the parameters of `module` that `body` uses."""
    model = parser.parse_model(f"{_MODEL_HEADER} {signature} {{ {body} }}")
    parameters = {_to_tensor_name(name): value.numpy() for name, value in module.state_dict().items()}
    input_names = {name for node in model.graph.node for name in node.input}
    for name, value in (_CONSTANT_TENSORS | parameters).items():
        if name in input_names:
            model.graph.initializer.append(numpy_helper.from_array(np.array(value), name))
    onnx.checker.check_model(model)
    return model.SerializeToString()


def read_graph_parameters(graph: bytes, module: nn.Module) -> dict[str, torch.Tensor]:
    """Return the tensor that `graph` stores for each key of `module.state_dict()`."""
    initializers = {tensor.name: tensor for tensor in onnx.load_from_string(graph).graph.initializer}
    return {
        name: torch.tensor(numpy_helper.to_array(initializers[_to_tensor_name(name)])) for name in module.state_dict()
    }


def _to_tensor_name(parameter_name: str) -> str:
    """Return the ONNX name of a torch parameter. Identifiers in ONNX's text syntax can't contain dots."""
    return parameter_name.replace(".", "_")
