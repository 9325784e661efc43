"""Mix real single-load recordings into one stream, and score the detection and classification of its events."""

from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
from numpy.random import Generator

from wattsift.models.waveform.features import POINTS_PER_CYCLE, FloatArray
from wattsift.processors.waveform.recordings import Recording
from wattsift.schemas.classifications import UNKNOWN_APPLIANCE, ApplianceClassification

from .waveform_data import START_TIME

MAINS_HZ = 50

_MAX_RUNNING_LOADS = 4
_MIN_GAP_CYCLES = 50
_MAX_GAP_CYCLES = 250
_SWITCH_ON_PROBABILITY = 0.6
_MATCH_TOLERANCE_S = 0.2


class TrueEvent(NamedTuple):
    """A ground-truth switching event."""

    time_s: float
    state: str
    label: str


@dataclass
class EventScores:
    """Event counts, accumulated over one or more streams."""

    true_count: int = 0
    predicted_count: int = 0
    matched_count: int = 0
    correct_label_count: int = 0
    unknown_count: int = 0

    @property
    def detection_f1(self) -> float:
        return 2 * self.matched_count / (self.true_count + self.predicted_count)

    @property
    def label_accuracy(self) -> float:
        """The fraction of matched events that have the correct appliance."""
        return self.correct_label_count / self.matched_count

    @property
    def unknown_rate(self) -> float:
        """The fraction of matched events that are classified as `unknown`."""
        return self.unknown_count / self.matched_count

    def add_stream(self, true_events: list[TrueEvent], classifications: list[ApplianceClassification]) -> None:
        """Update the counts by matching `true_events` with `classifications`.

        Each event matches the first unmatched classification of the same state within `_MATCH_TOLERANCE_S`.
        """
        self.true_count += len(true_events)
        self.predicted_count += len(classifications)
        unmatched_classifications = list(classifications)
        for event in true_events:
            matched_classification = next(
                (candidate for candidate in unmatched_classifications if _is_match(candidate, event)), None
            )
            if matched_classification is None:
                continue
            unmatched_classifications.remove(matched_classification)
            self.matched_count += 1
            if matched_classification.appliance == event.label:
                self.correct_label_count += 1
            if matched_classification.appliance == UNKNOWN_APPLIANCE:
                self.unknown_count += 1


def _is_match(classification: ApplianceClassification, event: TrueEvent) -> bool:
    time_s = (classification.timestamp - START_TIME).total_seconds()
    return classification.state == event.state and abs(time_s - event.time_s) <= _MATCH_TOLERANCE_S


def mix_recordings(
    recordings: list[FloatArray], labels: list[str], run_count: int, rng: Generator
) -> tuple[Recording, list[TrueEvent]]:
    """Switch `run_count` random `recordings` on and off, 1 to 5 s apart, with up to three other classes running.

    Each recording has shape (cycles, 2, POINTS_PER_CYCLE). While a load is on, its recorded cycles repeat, including
    their noise and drift. Switching occurs at any phase angle. The voltage is that of one random recording.
    """
    active_runs_by_label: dict[str, tuple[int, int]] = {}  # the recording index and the start sample
    runs = []
    true_events = []
    sample_index = 0
    remaining_run_count = run_count
    while remaining_run_count or active_runs_by_label:
        sample_index += int(rng.uniform(_MIN_GAP_CYCLES, _MAX_GAP_CYCLES) * POINTS_PER_CYCLE)
        time_s = sample_index / POINTS_PER_CYCLE / MAINS_HZ
        can_switch_on = remaining_run_count and len(active_runs_by_label) < _MAX_RUNNING_LOADS
        if can_switch_on and (not active_runs_by_label or rng.random() < _SWITCH_ON_PROBABILITY):
            recording_index = rng.choice(
                [index for index, label in enumerate(labels) if label not in active_runs_by_label]
            )
            active_runs_by_label[labels[recording_index]] = (recording_index, sample_index)
            remaining_run_count -= 1
            true_events.append(TrueEvent(time_s, "on", labels[recording_index]))
        else:
            label = str(rng.choice(list(active_runs_by_label)))
            recording_index, start_index = active_runs_by_label.pop(label)
            runs.append((recording_index, start_index, sample_index))
            true_events.append(TrueEvent(time_s, "off", label))

    sample_count = sample_index + _MIN_GAP_CYCLES * POINTS_PER_CYCLE
    current = np.zeros(sample_count)
    for recording_index, start_index, stop_index in runs:
        current[start_index:stop_index] += _repeat_cycles(recordings[recording_index][:, 1], start_index, stop_index)
    voltage = _repeat_cycles(recordings[rng.integers(len(recordings))][:, 0], 0, sample_count)
    return Recording("mix", voltage, current, POINTS_PER_CYCLE * MAINS_HZ, START_TIME), true_events


def _repeat_cycles(cycles: FloatArray, start_index: int, stop_index: int) -> FloatArray:
    """Return the samples from `start_index` to `stop_index` of the periodic extension of `cycles`.

    The period is an even number of cycles, because the induction cooker draws current only in alternate cycles.
    """
    return cycles[: len(cycles) // 2 * 2].take(np.arange(start_index, stop_index), mode="wrap")
