"""Read a recorded waveform from a PLAID record, another table of samples, or a COMTRADE file."""

from dataclasses import dataclass
from datetime import datetime
from pathlib import Path

import numpy as np

from ...processors.waveform.recordings import Recording
from ...schemas.errors import WattsiftError
from ...schemas.frames import validate_sample_rate
from ..tabular.numbers import DecimalMark
from ..tabular.source import TableInput, TableSource, to_table_source
from ..tabular.table import read_header_candidates
from .comtrade import is_comtrade_file, read_comtrade
from .feature_tables import is_feature_header
from .sample_tables import read_sample_table


@dataclass(frozen=True)
class WaveformOptions:
    rate_hz: float | None = None
    """The sample rate of a table. The default is inferred from the time column, or is 30 kHz without that column."""
    start: datetime | None = None
    """The timezone-aware time of the first sample, which overrides any time in the source."""
    meter_id: str | None = None
    """The meter id of the recording. The default is the stem of the file name."""
    exports: bool = False
    """Whether there is generation behind the meter."""
    decimal: DecimalMark | None = None
    """The decimal mark of numbers, or None to infer the mark."""
    timezone: str = "UTC"
    """The time zone of timestamps that have no UTC offset."""
    encoding: str | None = None
    """The Python codec name for a text file, or None to detect the encoding."""


def is_feature_table(source: TableSource, encoding: str | None) -> bool:
    if isinstance(source, Path) and is_comtrade_file(source):
        return False
    return any(map(is_feature_header, read_header_candidates(source, encoding)))


def read_waveform(path: TableInput, options: WaveformOptions) -> tuple[Recording, list[str]]:
    """Return the recording in the file or DataFrame `path`, read with `options`, and the diagnostics."""
    source = to_table_source(path)
    if isinstance(source, Path) and is_comtrade_file(source):
        recording, diagnostics = read_comtrade(source, options.timezone)
    else:
        recording, diagnostics = read_sample_table(
            source,
            rate_hz=options.rate_hz,
            decimal=options.decimal,
            encoding=options.encoding,
            timezone=options.timezone,
        )
    if not np.isfinite(recording.voltage).all() or not np.isfinite(recording.current).all():
        diagnostics.append("Some samples are missing or not numbers. The seconds that contain them were skipped.")
    validate_sample_rate(recording.rate_hz)
    if options.start and options.start.tzinfo is None:
        raise WattsiftError("--start needs a zone, as in 2026-03-04T07:15:30Z.")
    recording = recording._replace(meter_id=options.meter_id or source.stem, start=options.start or recording.start)
    return recording, diagnostics
