"""Calibrate the confidence of events and runs by Platt scaling (Platt 1999)."""

from collections.abc import Mapping, Sequence

import numpy as np
import torch
from msgspec.structs import replace
from numpy.typing import NDArray

from ...training.seeding import use_single_torch_thread
from ..bundle import PlattScaling, PowerBundle
from ..metrics import ApplianceScore, DetectionKind

MAX_CALIBRATION_ROWS_PER_HOME = 200_000
_MAX_TOTAL_WEIGHT_PER_HOME = 300
_PRIOR_STRENGTH = 1.0
_LOGIT_EPSILON = 5e-4


def calibrate_bundle(bundle: PowerBundle, scores_by_home: Sequence[Mapping[str, ApplianceScore]]) -> PowerBundle:
    """Return `bundle` with each appliance's scalings fitted to the calibration samples in `scores_by_home`.

    The scores must come from the uncalibrated `bundle` on recorded homes, because most training days are synthetic.
    """
    appliances = []
    for appliance in bundle.manifest.appliances:
        scores = [home_scores[appliance.name] for home_scores in scores_by_home if appliance.name in home_scores]
        appliances.append(
            replace(
                appliance,
                on_scaling=_fit_detection_scaling(scores, "on"),
                off_scaling=_fit_detection_scaling(scores, "off"),
                run_scaling=_fit_detection_scaling(scores, "run"),
            )
        )
    return bundle._replace(manifest=replace(bundle.manifest, appliances=appliances))


def _fit_detection_scaling(scores: Sequence[ApplianceScore], kind: DetectionKind) -> PlattScaling:
    """Fit the scaling of `kind` on `scores`, one per home, each weighted at most _MAX_TOTAL_WEIGHT_PER_HOME."""
    weighted_samples = []
    for score in scores:
        samples = [sample for sample in score.calibration_samples if sample.kind == kind]
        if samples:
            sample_weight = min(_MAX_TOTAL_WEIGHT_PER_HOME / len(samples), 1)
            weighted_samples += [(sample.confidence, sample.is_correct, sample_weight) for sample in samples]
    confidences, labels, sample_weights = np.array(weighted_samples).reshape(-1, 3).T
    return fit_platt_scaling(confidences, labels, sample_weights)


def fit_platt_scaling(
    confidences: NDArray[np.float64], labels: NDArray[np.float64], sample_weights: NDArray[np.float64]
) -> PlattScaling:
    """Return the slope and offset of a logistic regression of `labels` (0 or 1) on the log-odds of `confidences`.

    An L2 penalty regularises the result towards the identity, which is a slope of 1 and an offset of 0.
    """
    with use_single_torch_thread():
        log_odds = torch.tensor(confidences).logit(_LOGIT_EPSILON)
        targets = torch.tensor(labels)
        weights = torch.tensor(sample_weights)
        identity_scaling = torch.tensor([1.0, 0.0], dtype=torch.float64)
        scaling = identity_scaling.clone().requires_grad_()
        optimiser = torch.optim.LBFGS([scaling], max_iter=100, line_search_fn="strong_wolfe")

        def compute_loss_and_gradient() -> float:
            optimiser.zero_grad()
            cross_entropy = torch.nn.functional.binary_cross_entropy_with_logits(
                scaling[0] * log_odds + scaling[1], targets, weights, reduction="sum"
            )
            loss = cross_entropy + _PRIOR_STRENGTH * (scaling - identity_scaling).square().sum()
            loss.backward()
            return loss.item()

        optimiser.step(compute_loss_and_gradient)
    slope, offset = scaling.tolist()
    return round(slope, 3), round(offset, 3)
