"""Load the public waveform data sets from $WATTSIFT_DATA/waveforms."""

from collections.abc import Iterator
from datetime import UTC, datetime
from pathlib import Path

import numpy as np
import polars as pl

from wattsift.models.waveform.examples import WaveformExamples, build_examples_from_cycles
from wattsift.models.waveform.features import POINTS_PER_CYCLE, FloatArray, align_cycle_phase
from wattsift.processors.waveform.recordings import Recording, compute_steady_cycle, extract_cycles
from wattsift.readers.tabular.table import normalize_header
from wattsift.readers.waveforms.feature_tables import read_feature_examples

START_TIME = datetime(2026, 1, 1, tzinfo=UTC)

_HFHAD_RATE_HZ = 6400


def _load_dataset(data_directory: Path, dataset_name: str) -> tuple[pl.DataFrame, FloatArray, FloatArray]:
    """Return the metadata, the voltages in volts and the currents in amperes of the data set `dataset_name`."""
    directory = data_directory / "waveforms" / dataset_name
    with np.load(next(directory.glob("*.npz"))) as arrays:
        voltages = arrays["voltage"] * arrays.get("voltage_scale", 1.0)
        currents = arrays["current"] * arrays.get("current_scale", 1.0)
    return pl.read_csv(directory / "metadata.csv"), voltages, currents


def _build_examples(
    dataset_name: str, metadata: pl.DataFrame, cycles: FloatArray, recording_column: str
) -> WaveformExamples:
    return build_examples_from_cycles(
        source_name=dataset_name,
        cycles=cycles,
        labels=[normalize_header(label) for label in metadata["label"]],
        house_ids=metadata["house"].to_list(),
        recording_ids=metadata[recording_column].cast(str).to_list(),
    )


def load_hfhad_examples(data_directory: Path, use_median: bool = False) -> WaveformExamples:
    metadata, voltages, currents = _load_dataset(data_directory, "hfhad_c")
    cycles = [
        compute_steady_cycle(voltage, current, _HFHAD_RATE_HZ, use_median)
        for voltage, current in zip(voltages, currents, strict=True)
    ]
    return _build_examples("hfhad_c", metadata, np.array(cycles), "record_id")


def load_hfhad_cycles(data_directory: Path) -> list[FloatArray]:
    """Return the complete cycles of each `hfhad_c` recording in `data_directory`, as (cycles, 2, POINTS_PER_CYCLE)."""
    _, voltages, currents = _load_dataset(data_directory, "hfhad_c")
    return [
        align_cycle_phase(extract_cycles(voltage, current, _HFHAD_RATE_HZ)[:, 0])
        for voltage, current in zip(voltages, currents, strict=True)
    ]


def load_plaid_feature_examples(data_directory: Path) -> WaveformExamples:
    return read_feature_examples(data_directory / "waveforms" / "plaid_2014_features.csv")


def load_plaid_lab_examples(data_directory: Path) -> WaveformExamples:
    metadata, voltages, currents = _load_dataset(data_directory, "plaid_lab_cycles")
    raw_cycles = np.stack([voltages, currents], axis=1).astype(float)
    resampled_cycles = np.fft.irfft(np.fft.rfft(raw_cycles), POINTS_PER_CYCLE)
    cycles = align_cycle_phase(resampled_cycles * (POINTS_PER_CYCLE / raw_cycles.shape[-1]))
    return _build_examples("plaid_lab_cycles", metadata, cycles, "recording")


def load_recorded_switchings(data_directory: Path) -> Iterator[tuple[Recording, str, str]]:
    """Yield the recording, the appliance label and the new state ("on" or "off") of each measured switching event."""
    metadata, voltages, currents = _load_dataset(data_directory, "pitt_three_phase_events")
    for row in metadata.iter_rows(named=True):
        sample_slice = slice(row["start"], row["start"] + row["n_samples"])
        meter_id = f"pitt-{row['record_id']}"
        recording = Recording(
            meter_id, voltages[sample_slice], currents[sample_slice], row["sample_rate_hz"], START_TIME
        )
        yield recording, row["label"], row["event_derived"]
    metadata, voltages, currents = _load_dataset(data_directory, "voelker_switch_on")
    for row, voltage, current in zip(metadata.iter_rows(named=True), voltages, currents, strict=True):
        recording = Recording(f"voelker-{row['record_id']}", voltage, current, row["sample_rate_hz"], START_TIME)
        yield recording, row["label"], "on"
