"""Labelled loads for training and evaluation."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from .features import FloatArray, compute_cycle_features

LabelArray = NDArray[np.str_]

MIN_HOUSES_FOR_SPLIT = 5


class WaveformExamples(NamedTuple):
    """A data set of labelled loads. Every array has one row per example."""

    source_name: str
    features: FloatArray
    """Shape (examples, FEATURE_COLUMNS)."""
    cycles: FloatArray | None
    """Shape (examples, 2, POINTS_PER_CYCLE), or None if the source is a feature table."""
    labels: LabelArray
    house_ids: NDArray[np.str_]
    recording_ids: NDArray[np.str_]
    """Examples with the same recording id are never on both sides of a train/test split."""

    def select_rows(self, row_selector: NDArray[np.bool_] | NDArray[np.int64] | slice) -> "WaveformExamples":
        """Return the examples at `row_selector`, which is a boolean mask, an array of indices, or a slice."""
        return WaveformExamples(
            source_name=self.source_name,
            features=self.features[row_selector],
            cycles=None if self.cycles is None else self.cycles[row_selector],
            labels=self.labels[row_selector],
            house_ids=self.house_ids[row_selector],
            recording_ids=self.recording_ids[row_selector],
        )

    @property
    def can_split_by_house(self) -> bool:
        return len(set(self.house_ids)) >= MIN_HOUSES_FOR_SPLIT

    @property
    def split_groups(self) -> NDArray[np.str_]:
        """The group of each example in a split: its house if there are enough houses, and otherwise its recording."""
        return self.house_ids if self.can_split_by_house else self.recording_ids

    @property
    def classes(self) -> list[str]:
        """The distinct labels, sorted."""
        return sorted(set(self.labels.tolist()))


def build_examples_from_cycles(
    source_name: str, cycles: FloatArray, labels: Sequence[str], house_ids: Sequence[str], recording_ids: Sequence[str]
) -> WaveformExamples:
    return WaveformExamples(
        source_name=source_name,
        features=compute_cycle_features(cycles),
        cycles=cycles,
        labels=np.array(labels, str),
        house_ids=np.array(house_ids, str),
        recording_ids=np.array(recording_ids, str),
    )
