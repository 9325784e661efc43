import numpy as np
import pytest
import torch

from wattsift.models.bundles import create_inference_session
from wattsift.models.power.features import get_feature_count
from wattsift.models.power.training.paper import PackedStateNetwork, _export_live_graph, evaluate_next_state_prediction


def test_next_state_prediction_outperforms_the_persistence_baseline_on_a_cycle():
    state_cycle = np.array([[0, 0, 1], [0, 1, 0], [1, 0, 0], [1, 0, 0]], bool)
    accuracy_by_method = evaluate_next_state_prediction(np.tile(state_cycle, (500, 1)), window_size=6, update_count=300)
    assert accuracy_by_method["nearest"] == 1
    assert round(accuracy_by_method["repeat"], 2) == 0.25
    assert accuracy_by_method["up"] + accuracy_by_method["down"] == pytest.approx(1, abs=0.01)


@pytest.mark.parametrize(
    ("rounding", "expected_bits"), [("nearest", [1, 0, 1]), ("up", [1, 1, 0]), ("down", [1, 0, 1])]
)
def test_live_graph_rounds_and_unpacks_the_packed_state(rounding, expected_bits):
    network = PackedStateNetwork()
    constant_output_parameters = {"head.weight": torch.zeros(1, 32), "head.bias": torch.tensor([5.3 / 7])}
    network.load_state_dict(constant_output_parameters, strict=False)
    network.register_buffer("level_kw", torch.ones(3))
    graph = _export_live_graph(network, appliance_count=3, window_size=6, rounding=rounding)
    inputs = {"features": np.ones((4, 2, get_feature_count(1)), np.float32), "state": np.zeros((2, 5), np.float32)}

    scores, next_state = create_inference_session(graph).run(None, inputs)

    assert ((scores[..., :3] > 0) == expected_bits).all()
    assert next_state.tolist() == [[0, 1, 1, 1, 1]] * 2
