"""Train the default ensemble: a network and extra trees on the features, and a CNN on the V-I image."""

from typing import Any

import numpy as np
import torch
from numpy.random import Generator
from sklearn.ensemble import ExtraTreesClassifier

from ...training.seeding import use_torch_seed
from ..bundle import EnsembleMember, WaveformBundle, WaveformManifest
from ..examples import WaveformExamples
from ..features import FloatArray
from ..model import build_member_input
from .augmentation import BalancedSampler, augment_cycles, augment_features
from .gradient_descent import TrainingBatch, train_network
from .networks import RatioNetwork, TrajectoryCnn
from .novelty import fit_novelty_detector
from .trees import build_forest_graph

_NETWORK_WEIGHT = 1.0
_TREES_WEIGHT = 3.0
_MEMORY_WEIGHT = 9.0
_CNN_WEIGHT = 1.0
_EXTERNAL_CNN_WEIGHT = 0.25
"""The weight of a CNN that is trained on `cnn_examples`. Its accuracy on the houses of `examples` is not measured."""

_NETWORK_BATCH_SIZE = 256
_NETWORK_STEP_COUNT = 500
_STANDARDIZATION_SAMPLE_SIZE = 4096
_CNN_BATCH_SIZE = 64
_CNN_STEP_COUNT = 800
_WEIGHT_DECAY = 0.1
_TREE_COUNT = 100
_MAX_FEATURE_FRACTION: Any = 0.3  # scikit-learn's inferred type for `max_features` excludes floats


def fit_default_model(
    examples: WaveformExamples, seed: int = 0, cnn_examples: WaveformExamples | None = None
) -> WaveformBundle:
    """Train the default ensemble on `examples`. The CNN is omitted if its training examples have no `cycles`.

    If `cnn_examples` is not None, the CNN is trained on `cnn_examples`, restricted to the classes of `examples`.
    """
    rng = np.random.default_rng(seed)
    classes = examples.classes
    sources = [examples.source_name]
    members = [
        EnsembleMember("network", "ratios", dict.fromkeys(classes, _NETWORK_WEIGHT), sources),
        EnsembleMember("trees", "sizes", dict.fromkeys(classes, _TREES_WEIGHT), sources),
        EnsembleMember("memory", "sizes", dict.fromkeys(classes, _MEMORY_WEIGHT), sources),
    ]
    with use_torch_seed(seed):
        graphs = [
            _train_ratio_network(examples, rng),
            _train_extra_trees(examples, rng, augmented_count=3000, vote_exponent=1),
            # The member `memory` is trained without augmentation. Its high exponent suppresses its output unless nearly
            # all of its trees agree, which they do for a device that is in the training data.
            _train_extra_trees(examples, rng, augmented_count=0, vote_exponent=5),
        ]
        image_examples = cnn_examples.select_rows(np.isin(cnn_examples.labels, classes)) if cnn_examples else examples
        if image_examples.cycles is not None:
            weights = dict.fromkeys(image_examples.classes, _EXTERNAL_CNN_WEIGHT if cnn_examples else _CNN_WEIGHT)
            members.append(EnsembleMember("cnn", "image", weights, [image_examples.source_name]))
            graphs.append(_train_cnn(image_examples, image_examples.cycles, rng))
    novelty = fit_novelty_detector(examples, rng)
    manifest = WaveformManifest(method="default", use_median=False, classes=classes, members=members, novelty=novelty)
    return WaveformBundle(manifest, graphs)


def _train_ratio_network(examples: WaveformExamples, rng: Generator) -> bytes:
    sampler = BalancedSampler(examples, rng)
    class_indices = np.searchsorted(examples.classes, examples.labels)

    def sample_batch(batch_size: int = _NETWORK_BATCH_SIZE) -> TrainingBatch:
        row_indices = sampler.sample_indices(batch_size)
        return build_member_input("ratios", augment_features(examples.features[row_indices], rng), None), class_indices[
            row_indices
        ]

    sample_inputs, _ = sample_batch(_STANDARDIZATION_SAMPLE_SIZE)
    network = RatioNetwork(torch.from_numpy(sample_inputs), len(examples.classes))
    return train_network(network, sample_batch, _NETWORK_STEP_COUNT, max_learning_rate=0.02, weight_decay=_WEIGHT_DECAY)


def _train_extra_trees(examples: WaveformExamples, rng: Generator, augmented_count: int, vote_exponent: float) -> bytes:
    """Fit a forest on `examples` and `augmented_count` augmented copies, and return its ONNX graph."""
    row_indices = BalancedSampler(examples, rng).sample_indices(augmented_count)
    features = np.concatenate([examples.features, augment_features(examples.features[row_indices], rng)])
    labels = np.concatenate([examples.labels, examples.labels[row_indices]])
    random_state = int(rng.integers(2**31))
    forest = ExtraTreesClassifier(_TREE_COUNT, max_features=_MAX_FEATURE_FRACTION, random_state=random_state)
    forest.fit(build_member_input("sizes", features, None), labels)
    return build_forest_graph(forest.estimators_, len(examples.classes), vote_exponent)


def _train_cnn(examples: WaveformExamples, cycles: FloatArray, rng: Generator) -> bytes:
    sampler = BalancedSampler(examples, rng)
    class_indices = np.searchsorted(examples.classes, examples.labels)

    def sample_batch() -> TrainingBatch:
        row_indices = sampler.sample_indices(_CNN_BATCH_SIZE)
        return build_member_input("image", examples.features, augment_cycles(cycles[row_indices], rng)), class_indices[
            row_indices
        ]

    network = TrajectoryCnn(len(examples.classes))
    return train_network(network, sample_batch, _CNN_STEP_COUNT, max_learning_rate=0.004, weight_decay=_WEIGHT_DECAY)
