import numpy as np
import torch

from wattsift.models.bundles import create_inference_session
from wattsift.models.power.features import get_backward_feature_count, get_feature_count
from wattsift.models.power.training.network import LiveNetwork, SettledNetwork, encode_live_logits
from wattsift.models.training.seeding import use_torch_seed


def test_onnx_graphs_match_the_torch_networks():
    with use_torch_seed(0), torch.no_grad():
        live_network = LiveNetwork(appliance_count=3, steps_per_frame=5)
        settled_network = SettledNetwork(appliance_count=3, steps_per_frame=5)
        features = torch.randn(40, 7, get_feature_count(5))
        state = torch.randn(7, live_network.state_size)
        backward_features = torch.randn(40, 7, get_backward_feature_count(5))
        log_odds, power_kw, summary, expected_state = live_network(features, state[None].chunk(2, dim=-1))
        live_logits = encode_live_logits(log_odds, summary)
        expected_settled_scores = torch.cat(settled_network(backward_features, live_logits), dim=-1)

    live_inputs = {"features": features.numpy(), "state": state.numpy()}
    live_scores, next_state = create_inference_session(live_network.to_onnx()).run(None, live_inputs)
    settled_inputs = {"features": backward_features.numpy(), "notes": live_logits.numpy()}
    (settled_scores,) = create_inference_session(settled_network.to_onnx()).run(None, settled_inputs)

    np.testing.assert_allclose(live_scores, torch.cat([log_odds, power_kw, summary], dim=-1).numpy(), atol=1e-5)
    np.testing.assert_allclose(next_state, torch.cat(expected_state, dim=-1)[0].numpy(), atol=1e-5)
    np.testing.assert_allclose(settled_scores, expected_settled_scores.numpy(), atol=1e-5)
