"""Train the decision fusion of an LSTM and a CNN.

The method is from Teng, Jia, Wang, Wang, Zhou, Hu and Yuan, "Research on non-intrusive load classification based on
deep learning decision fusion". The paper weights the members by their recall on the test set. This module uses their
recall on a held-out fifth of the training data.
"""

import math
from collections.abc import Iterator, Sequence
from typing import Any

import numpy as np
import torch
from imblearn.over_sampling import SMOTE
from msgspec.structs import replace
from numpy.random import Generator
from numpy.typing import NDArray

from ...training.seeding import use_torch_seed
from ..bundle import EnsembleMember, WaveformBundle, WaveformManifest
from ..examples import WaveformExamples
from ..features import PQH_COLUMNS, compute_cycle_features
from ..model import WaveformModel, build_member_input
from .gradient_descent import TrainingBatch, train_network
from .networks import PqhLstm, TrajectoryCnn
from .novelty import fit_novelty_detector

DEFAULT_EPOCH_COUNT = 500

_BATCH_SIZE = 20
_LSTM_LEARNING_RATE = 0.02
_CNN_LEARNING_RATE = 0.001
_MAX_SMOTE_NEIGHBORS = 5
_VALIDATION_FRACTION = 0.2


def oversample_examples(examples: WaveformExamples, seed: int) -> WaveformExamples:
    """Oversample every class of `examples` to the size of the largest class with SMOTE.

    SMOTE interpolates the cycles if `examples` has them, and otherwise the features.
    """
    _, class_counts = np.unique(examples.labels, return_counts=True)
    if class_counts.min() < 2:
        # SMOTE needs a neighbor for every example, so duplicate them all.
        return oversample_examples(examples.select_rows(np.tile(np.arange(len(examples.labels)), 2)), seed)
    inputs = examples.features if examples.cycles is None else examples.cycles
    smote = SMOTE(random_state=seed, k_neighbors=int(min(_MAX_SMOTE_NEIGHBORS, class_counts.min() - 1)))
    smote_output: Any = smote.fit_resample(inputs.reshape(len(inputs), -1), examples.labels)
    flat_inputs, labels = smote_output
    resampled_inputs = flat_inputs.reshape(-1, *inputs.shape[1:])
    return WaveformExamples(
        source_name=examples.source_name,
        features=resampled_inputs if examples.cycles is None else compute_cycle_features(resampled_inputs),
        cycles=None if examples.cycles is None else resampled_inputs,
        labels=labels,
        house_ids=np.full(len(labels), ""),
        recording_ids=np.arange(len(labels)).astype(str),
    )


def fit_paper_model(
    examples: WaveformExamples, seed: int = 0, epochs: int = DEFAULT_EPOCH_COUNT, columns: Sequence[str] = PQH_COLUMNS
) -> WaveformBundle:
    """Train the LSTM on the features that `columns` names, and also the CNN if `examples` has cycles."""
    rng = np.random.default_rng(seed)
    classes = examples.classes
    has_cycles = examples.cycles is not None
    validation_mask = _select_validation_rows(examples, rng) if has_cycles else np.zeros(len(examples.labels), np.bool_)
    training_examples = oversample_examples(examples.select_rows(~validation_mask), seed)
    class_indices = np.searchsorted(classes, training_examples.labels)
    uniform_weights = dict.fromkeys(classes, 1.0)
    step_count = epochs * _count_batches(len(class_indices))

    with use_torch_seed(seed):
        inputs = build_member_input("columns", training_examples.features, None)
        lstm = PqhLstm(torch.from_numpy(inputs), len(classes), columns)
        batches = _iter_batches(inputs, class_indices, rng)
        members = [EnsembleMember("lstm", "columns", uniform_weights, [examples.source_name])]
        graphs = [train_network(lstm, batches.__next__, step_count, _LSTM_LEARNING_RATE)]
        if has_cycles:
            images = build_member_input("image", training_examples.features, training_examples.cycles)
            batches = _iter_batches(images, class_indices, rng)
            members.append(EnsembleMember("cnn", "image", uniform_weights, [examples.source_name]))
            graphs.append(train_network(TrajectoryCnn(len(classes)), batches.__next__, step_count, _CNN_LEARNING_RATE))

    novelty = fit_novelty_detector(examples, rng)
    manifest = WaveformManifest(
        method="paper", use_median=has_cycles, classes=classes, members=members, novelty=novelty
    )
    bundle = WaveformBundle(manifest, graphs)
    if not validation_mask.any():
        return bundle
    return _weight_members_by_recall(bundle, examples.select_rows(validation_mask))


def _select_validation_rows(examples: WaveformExamples, rng: Generator) -> NDArray[np.bool_]:
    """Return a mask of entire `examples.split_groups` that covers about _VALIDATION_FRACTION of each class.

    Every class keeps at least one example for training.
    """
    validation_mask = np.zeros(len(examples.labels), np.bool_)
    groups = examples.split_groups
    for label in np.unique(examples.labels):
        class_mask = examples.labels == label
        for group in rng.permutation(np.unique(groups[class_mask])):
            extended_mask = validation_mask | (groups == group)
            needs_more_rows = validation_mask[class_mask].mean() < _VALIDATION_FRACTION
            if needs_more_rows and set(examples.labels[~extended_mask]) == set(examples.labels):
                validation_mask = extended_mask
    return validation_mask


def _count_batches(example_count: int) -> int:
    return math.ceil(example_count / _BATCH_SIZE)


def _iter_batches(
    inputs: NDArray[np.float32], class_indices: NDArray[np.int64], rng: Generator
) -> Iterator[TrainingBatch]:
    """Yield mini-batches of `inputs` and `class_indices` indefinitely, reshuffled for every epoch."""
    while True:
        for row_indices in np.array_split(rng.permutation(len(inputs)), _count_batches(len(inputs))):
            yield inputs[row_indices], class_indices[row_indices]


def _weight_members_by_recall(bundle: WaveformBundle, validation_examples: WaveformExamples) -> WaveformBundle:
    """Return `bundle` with each member's weights proportional to its recall per class (Teng et al., eq. 19).

    The members get equal weights for a class that none of them recalls, or that has no validation example.
    """
    manifest = bundle.manifest
    model = WaveformModel(bundle)
    member_probabilities = model.predict_member_probabilities(validation_examples.features, validation_examples.cycles)
    true_one_hot = validation_examples.labels[:, None] == manifest.classes
    member_true_positives = []
    for probabilities in member_probabilities.values():
        predicted_one_hot = probabilities == probabilities.max(axis=1, keepdims=True)
        member_true_positives.append((true_one_hot & predicted_one_hot).sum(axis=0))
    true_positives = np.array(member_true_positives)
    true_positives = np.where(true_positives.any(axis=0), true_positives, 1)
    members = [
        replace(member, weights=dict(zip(manifest.classes, weights.round(4).tolist(), strict=True)))
        for member, weights in zip(manifest.members, true_positives / true_positives.sum(axis=0), strict=True)
    ]
    return bundle._replace(manifest=replace(manifest, members=members))
