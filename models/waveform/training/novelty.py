"""Fit the novelty detector, which measures how far a load is from the training examples."""

import numpy as np
from msgspec.structs import replace
from numpy.random import Generator
from sklearn.model_selection import GroupKFold

from ..bundle import NoveltyDetector
from ..examples import MIN_HOUSES_FOR_SPLIT, LabelArray, WaveformExamples
from ..features import FloatArray, compute_ratio_features
from ..model import compute_novelty_scores
from .augmentation import BalancedSampler, augment_features

_AUGMENTED_EXAMPLE_COUNT = 2000
_CENTRE_COUNT = 384
_THRESHOLD_QUANTILE = 0.99


def fit_novelty_detector(examples: WaveformExamples, rng: Generator) -> NoveltyDetector:
    """Fit a detector on `examples`, with the threshold at the _THRESHOLD_QUANTILE of held-out novelty scores.

    The held-out loads are entire houses if `examples.can_split_by_house`, and otherwise new augmented examples.
    """
    holdout_scores = []
    if examples.can_split_by_house:
        folds = GroupKFold(MIN_HOUSES_FOR_SPLIT).split(examples.features, groups=examples.house_ids)
        for training_indices, test_indices in folds:
            detector = _fit_centres(examples.select_rows(training_indices), rng)
            holdout_scores.append(compute_novelty_scores(detector, examples.features[test_indices]))
    else:
        detector = _fit_centres(examples, rng)
        features, _ = _sample_augmented_examples(examples, rng)
        holdout_scores.append(compute_novelty_scores(detector, features))
    threshold = round(float(np.quantile(np.concatenate(holdout_scores), _THRESHOLD_QUANTILE)), 3)
    return replace(_fit_centres(examples, rng), threshold=threshold)


def _sample_augmented_examples(examples: WaveformExamples, rng: Generator) -> tuple[FloatArray, LabelArray]:
    """Return the features and the labels of a class-balanced, augmented sample of `examples`."""
    row_indices = BalancedSampler(examples, rng).sample_indices(_AUGMENTED_EXAMPLE_COUNT)
    return augment_features(examples.features[row_indices], rng), examples.labels[row_indices]


def _fit_centres(examples: WaveformExamples, rng: Generator) -> NoveltyDetector:
    """Return a detector with `scale` and `centres` fitted on `examples`, and an infinite `threshold`."""
    features, labels = _sample_augmented_examples(examples, rng)
    augmented_points = compute_ratio_features(features)
    class_variances = [augmented_points[labels == label].var(axis=0) for label in np.unique(labels)]
    scale = np.sqrt(np.mean(class_variances, axis=0)).round(4)
    points = np.concatenate([augmented_points, compute_ratio_features(examples.features)]) / scale

    # Farthest-point sampling also gives rare devices a nearby centre.
    centres = []
    squared_distances = np.full(len(points), np.inf)
    for _ in range(_CENTRE_COUNT):
        centre = points[squared_distances.argmax()].round(1).tolist()
        centres.append(centre)
        squared_distances = np.minimum(squared_distances, np.square(points - centre).sum(axis=1))
    return NoveltyDetector(scale=scale.tolist(), centres=centres, threshold=np.inf)
