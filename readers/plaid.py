"""Read a directory of labelled single-load recordings: PLAID as published, or the files that a `labels.csv` lists."""

from collections.abc import Iterator
from dataclasses import replace
from pathlib import Path
from typing import NamedTuple

import msgspec
import numpy as np
from msgspec import Struct

from ..models.waveform.examples import WaveformExamples, build_examples_from_cycles
from ..models.waveform.features import FloatArray
from ..processors.waveform.recordings import compute_steady_cycle
from ..schemas.errors import WattsiftError
from .tabular.table import normalize_header, read_table
from .waveforms import WaveformOptions, read_waveform
from .waveforms.feature_tables import extract_labels_and_houses, read_feature_examples

_LABELS_FILE_NAME = "labels.csv"
_ON_STATE_DURATION_S = 0.45
"""The length of the initial segment that is used from a recording in which the appliance switches off."""


class _PlaidAppliance(Struct):
    type: str
    status: str = ""


class _PlaidHeader(Struct):
    sampling_frequency: str = ""


class _PlaidMetadata(Struct):
    appliance: _PlaidAppliance
    location: str = ""
    header: _PlaidHeader = msgspec.field(default_factory=_PlaidHeader)


class _PlaidEntry(Struct):
    id: str | int
    meta: _PlaidMetadata


class _LabelledFile(NamedTuple):
    path: Path
    label: str
    house_id: str
    rate_hz: float | None = None
    ends_switched_off: bool = False


def read_examples(
    path: Path | str, options: WaveformOptions, median: bool = False, diagnostics: list[str] | None = None
) -> WaveformExamples:
    """Read the labelled feature table or directory at `path`, and append messages to `diagnostics`.

    The example of a recording is the mean of the last 20 cycles, or their median if `median` is true.
    """
    path = Path(path)
    if not path.is_dir():
        return read_feature_examples(path, options.decimal, options.encoding, diagnostics)
    if (path / _LABELS_FILE_NAME).exists():
        files = list(_iter_listed_files(path, options.encoding, diagnostics))
    else:
        files = list(_iter_plaid_files(path))
    if not files:
        raise WattsiftError(f"{path} needs PLAID's meta*.json and records, or a labels.csv with `file` and `label`.")
    return build_examples_from_cycles(
        source_name=path.resolve().name,
        cycles=np.array([_read_steady_cycle(file, options, median) for file in files]),
        labels=[file.label for file in files],
        house_ids=[file.house_id for file in files],
        recording_ids=[str(file.path) for file in files],
    )


def _iter_listed_files(directory: Path, encoding: str | None, diagnostics: list[str] | None) -> Iterator[_LabelledFile]:
    labels_path = directory / _LABELS_FILE_NAME
    rows = read_table(
        labels_path, encoding, lambda names: "file" in names, "`file` and `label`", diagnostics=diagnostics
    )
    labels, house_ids = extract_labels_and_houses(labels_path, rows)
    for file_name, label, house_id in zip(rows["file"], labels, house_ids, strict=True):
        yield _LabelledFile(directory / str(file_name), label, house_id)


def _iter_plaid_files(directory: Path) -> Iterator[_LabelledFile]:
    """Yield the recordings that the PLAID metadata in `directory` lists, except aggregated (multi-load) recordings."""
    record_directories = {
        path.parent for path in directory.rglob("*.csv") if path.stem.isdigit() and "aggregated" not in path.parts
    }
    for metadata_path in sorted(path for path in directory.rglob("meta*.json") if "aggregated" not in path.name):
        entries = _read_plaid_metadata(metadata_path)
        # With several releases in one directory, a shared name token such as "2014" links metadata to its records.
        name_tokens = _tokenize_name(metadata_path.stem)
        matching_directories = [path for path in record_directories if name_tokens & _tokenize_name(path.name)]
        directories = matching_directories or list(record_directories)
        if len(directories) != 1:
            raise WattsiftError(
                f"{metadata_path} needs one directory of records such as 1.csv, and {directory} has {len(directories)}."
            )
        for entry in entries:
            rate_digits = "".join(filter(str.isdigit, entry.meta.header.sampling_frequency))
            yield _LabelledFile(
                path=directories[0] / f"{entry.id}.csv",
                label=normalize_header(entry.meta.appliance.type),
                house_id=entry.meta.location,
                rate_hz=float(rate_digits) if rate_digits else None,
                ends_switched_off=entry.meta.appliance.status.endswith("off"),
            )


def _read_plaid_metadata(path: Path) -> list[_PlaidEntry]:
    """Return the entries of the metadata file at `path`: a list in the 2014 and 2017 releases, a map by id in 2018."""
    try:
        entries = msgspec.json.decode(path.read_text("utf-8-sig"), type=list[_PlaidEntry] | dict[str, _PlaidMetadata])
    except (OSError, ValueError, msgspec.DecodeError) as error:
        raise WattsiftError(f"{path} is not PLAID's metadata: {error}") from error
    if isinstance(entries, dict):
        return [_PlaidEntry(record_id, metadata) for record_id, metadata in entries.items()]
    return entries


def _tokenize_name(name: str) -> set[str]:
    return set(normalize_header(name).split("_"))


def _read_steady_cycle(file: _LabelledFile, options: WaveformOptions, use_median: bool) -> FloatArray:
    recording, _ = read_waveform(file.path, replace(options, rate_hz=options.rate_hz or file.rate_hz))
    on_state_slice = slice(round(_ON_STATE_DURATION_S * recording.rate_hz) if file.ends_switched_off else None)
    cycle = compute_steady_cycle(
        recording.voltage[on_state_slice], recording.current[on_state_slice], recording.rate_hz, use_median
    )
    if cycle is None or not np.isfinite(cycle).all() or not cycle[1].any():
        raise WattsiftError(
            f"{file.path} doesn't end in complete mains cycles with a nonzero current, at {recording.rate_hz:g} Hz."
        )
    return cycle
