"""The signatures of a power bundle's two ONNX graphs, and the reshaping nodes that both use."""

from torch import nn

from ...training.graphs import build_onnx_graph

_LIVE_SIGNATURE = "live (float[T, B, F] features, float[B, S] state) => (float[T, B, N] scores, float[B, S] next_state)"
_SETTLED_SIGNATURE = "settled (float[T, B, F] features, float[T, B, K] notes) => (float[T, B, N] scores)"


def build_live_graph(body: str, module: nn.Module) -> bytes:
    return build_onnx_graph(_LIVE_SIGNATURE, body, module)


def build_settled_graph(body: str, module: nn.Module) -> bytes:
    return build_onnx_graph(_SETTLED_SIGNATURE, body, module)


def format_flatten_node(source: str, target: str) -> str:
    """Return the node that reshapes `source` from (T, B, n) to `target` of (T * B, n).

    onnxruntime fuses a matrix product with its bias and activation only if the input is two-dimensional.
    """
    return f"{target} = Flatten<axis = 2>({source})"


def format_unflatten_nodes(source: str, target: str) -> str:
    """Return the nodes that reshape `source` from (T * B, n) to `target` of (T, B, n), with T and B from `features`."""
    return f"""
        {target}_leading = Shape<end = 2>(features)
        {target}_shape = Concat<axis = 0>({target}_leading, flat)
        {target} = Reshape({source}, {target}_shape)
    """
