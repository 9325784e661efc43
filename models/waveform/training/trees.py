"""Export scikit-learn trees as one ONNX `TreeEnsemble` node.

skl2onnx is not used because its older operator produces files that are six times as large.
"""

from collections import defaultdict
from collections.abc import Sequence
from typing import Any

import numpy as np
from onnx import TensorProto, helper, numpy_helper


def build_forest_graph(estimators: Sequence[Any], class_count: int, vote_exponent: float = 1) -> bytes:
    """Return the serialized ONNX model of the fitted decision trees `estimators`.

    Each tree votes for the majority class of its leaf. The output is each class's fraction of the votes, raised to the
    power `vote_exponent`.
    """
    attributes = _build_ensemble_attributes(estimators, class_count)
    nodes = [
        helper.make_node("TreeEnsemble", ["x"], ["votes"], domain="ai.onnx.ml", **attributes),
        helper.make_node("Constant", [], ["power"], value_float=float(vote_exponent)),
        helper.make_node("Pow", ["votes", "power"], ["probabilities"]),
    ]
    graph_input = helper.make_tensor_value_info("x", TensorProto.FLOAT, ["B", estimators[0].n_features_in_])
    graph_output = helper.make_tensor_value_info("probabilities", TensorProto.FLOAT, ["B", class_count])
    opsets = [helper.make_opsetid("", 17), helper.make_opsetid("ai.onnx.ml", 5)]
    graph = helper.make_graph(nodes, "trees", [graph_input], [graph_output])
    return helper.make_model(graph, ir_version=10, opset_imports=opsets).SerializeToString()


def _build_ensemble_attributes(estimators: Sequence[Any], class_count: int) -> dict[str, Any]:
    """Return the attributes of the `TreeEnsemble` node. All trees share one leaf per class."""
    node_attributes: dict[str, list[int]] = defaultdict(list)
    thresholds: list[float] = []
    for estimator in estimators:
        tree = estimator.tree_
        is_internal = tree.children_left >= 0
        # ONNX numbers internal nodes across all trees, and a leaf's id is its class index.
        internal_node_ids = is_internal.cumsum() - 1 + len(thresholds)
        node_ids = np.where(is_internal, internal_node_ids, tree.value[:, 0].argmax(axis=1))
        node_attributes["tree_roots"].append(len(thresholds))
        node_attributes["nodes_featureids"] += tree.feature[is_internal].tolist()
        for branch, all_children in (("true", tree.children_left), ("false", tree.children_right)):
            children = all_children[is_internal]
            node_attributes[f"nodes_{branch}nodeids"] += node_ids[children].tolist()
            node_attributes[f"nodes_{branch}leafs"] += (~is_internal[children]).astype(int).tolist()
        thresholds += tree.threshold[is_internal].tolist()
    return {
        **node_attributes,
        "nodes_splits": numpy_helper.from_array(np.array(thresholds, np.float32)),
        # Mode 0 takes the true branch if the feature is less than or equal to the threshold.
        "nodes_modes": numpy_helper.from_array(np.zeros(len(thresholds), np.uint8)),
        "leaf_targetids": list(range(class_count)),
        "leaf_weights": numpy_helper.from_array(np.full(class_count, 1 / len(estimators), np.float32)),
        "n_targets": class_count,
    }
