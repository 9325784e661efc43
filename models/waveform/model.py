"""Inference with a waveform model: run the ensemble members, fuse their outputs, and detect unknown loads."""

from collections.abc import Mapping
from pathlib import Path
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from ...schemas.classifications import UNKNOWN_APPLIANCE
from ..bundles import create_inference_session
from .bundle import SHIPPED_BUNDLE_DIRECTORY, MemberInputKind, NoveltyDetector, WaveformBundle, read_bundle
from .features import (
    FloatArray,
    compute_cycle_features,
    compute_magnitude_features,
    compute_ratio_features,
    render_trajectory_images,
)

_INFERENCE_BATCH_SIZE = 256
_MIN_TOTAL_WEIGHT = 1e-12
_FEATURE_TRANSFORMS = {"columns": np.array, "ratios": compute_ratio_features, "sizes": compute_magnitude_features}


class Prediction(NamedTuple):
    appliance: str
    confidence: float
    probabilities: dict[str, float]


def build_member_input(
    input_kind: MemberInputKind, features: FloatArray, cycles: FloatArray | None
) -> NDArray[np.float32]:
    """Return the input tensor of an ensemble member that takes `input_kind`.

    `features` has shape (n, FEATURE_COLUMNS). `cycles` has shape (n, 2, POINTS_PER_CYCLE), and is required only if
    `input_kind` is "image".
    """
    if input_kind == "image":
        assert cycles is not None
        return render_trajectory_images(cycles)
    return _FEATURE_TRANSFORMS[input_kind](features).astype(np.float32)


def compute_novelty_scores(detector: NoveltyDetector, features: FloatArray) -> FloatArray:
    """Return the distance from each row of `features` to the nearest centre of `detector`."""
    centres = np.array(detector.centres)
    scaled_features = compute_ratio_features(features) / detector.scale
    return np.sqrt([np.square(row - centres).sum(axis=1).min() for row in scaled_features])


class WaveformModel:
    """A loaded waveform model without per-meter state.

    `source` is a bundle, the directory of a bundle, or None for the shipped model.
    """

    def __init__(self, source: Path | str | WaveformBundle | None = None) -> None:
        bundle = source if isinstance(source, WaveformBundle) else read_bundle(Path(source or SHIPPED_BUNDLE_DIRECTORY))
        self.id = bundle.id
        self.manifest = bundle.manifest
        self.classes = bundle.manifest.classes
        self._sessions = [create_inference_session(graph) for graph in bundle.graphs]

    def predict_member_probabilities(self, features: FloatArray, cycles: FloatArray | None) -> dict[str, FloatArray]:
        """Return the (n, classes) probabilities of each member, by name. Image members are skipped without `cycles`."""
        member_probabilities = {}
        for member, session in zip(self.manifest.members, self._sessions, strict=True):
            if member.input_kind == "image" and cycles is None:
                continue
            probabilities = np.zeros((len(features), len(self.classes)))
            class_indices = [self.classes.index(name) for name in member.weights]
            for start_index in range(0, len(features), _INFERENCE_BATCH_SIZE):
                row_slice = slice(start_index, start_index + _INFERENCE_BATCH_SIZE)
                inputs = build_member_input(
                    member.input_kind, features[row_slice], None if cycles is None else cycles[row_slice]
                )
                probabilities[row_slice, class_indices] = session.run(["probabilities"], {"x": inputs})[0]
            member_probabilities[member.name] = probabilities
        return member_probabilities

    def fuse_probabilities(self, member_probabilities: Mapping[str, FloatArray]) -> FloatArray:
        """Return the weighted mean of `member_probabilities`, with a weight per member and class (Teng et al., eq. 15).

        A member that was trained on a subset of the classes only redistributes the probability mass that the first
        member assigns to that subset.
        """
        members = [member for member in self.manifest.members if member.name in member_probabilities]
        weights = np.array([[member.weights.get(name, 0) for name in self.classes] for member in members])
        weights /= np.maximum(weights.sum(axis=0), _MIN_TOTAL_WEIGHT)
        first_member_probabilities = member_probabilities[members[0].name]
        fused_probabilities = np.zeros(1)
        for member, class_weights in zip(members, weights, strict=True):
            class_mask = np.isin(self.classes, list(member.weights))
            probability_mass = (first_member_probabilities * class_mask).sum(axis=1, keepdims=True)
            fused_probabilities = (
                fused_probabilities + class_weights * member_probabilities[member.name] * probability_mass
            )
        return fused_probabilities / fused_probabilities.sum(axis=1, keepdims=True)

    def is_unknown(self, features: FloatArray) -> NDArray[np.bool_]:
        return compute_novelty_scores(self.manifest.novelty, features) > self.manifest.novelty.threshold

    def classify_features(self, features: FloatArray, cycles: FloatArray | None = None) -> list[Prediction]:
        """Return one prediction per row of `features`. Image members are included only if `cycles` is not None."""
        fused_probabilities = self.fuse_probabilities(self.predict_member_probabilities(features, cycles))
        load_results = zip(
            fused_probabilities.round(3).tolist(), fused_probabilities.argmax(1), self.is_unknown(features), strict=True
        )
        predictions = []
        for probabilities, class_index, is_unknown in load_results:
            predictions.append(
                Prediction(
                    appliance=UNKNOWN_APPLIANCE if is_unknown else self.classes[class_index],
                    confidence=0.0 if is_unknown else probabilities[class_index],
                    probabilities=dict(zip(self.classes, probabilities, strict=True)),
                )
            )
        return predictions

    def classify_cycles(self, cycles: FloatArray) -> list[Prediction]:
        return self.classify_features(compute_cycle_features(cycles), cycles)
