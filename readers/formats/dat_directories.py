"""Read REDD and UK-DALE: one directory per house, with `labels.dat` and `unix_time watts` lines in `channel_N.dat`."""

import re
from functools import partial
from pathlib import Path

import polars as pl

from ...schemas.errors import WattsiftError
from ..tabular.sheets import ChunkIterator
from .houses import DatasetHouse, HouseChannel

_BLOCK_BYTES = 3 << 20
_MAX_LINE_LENGTH = 1000
_MAX_LABEL_FILE_BYTES = 1 << 16
_MAINS_LABELS = ("mains", "aggregate")
_MIN_UNIX_TIME_S = 1e8
_MAX_UNIX_TIME_S = 1e10


def find_dat_houses(root: Path, label_files: list[Path]) -> list[DatasetHouse]:
    """Return a house for each of `label_files` whose directory has channel files, named relative to `root`."""
    houses = []
    for label_file in label_files:
        directory = label_file.parent
        # REDD's high_freq directories also have a labels.dat, but contain waveforms instead of channels.
        if any(directory.glob("channel_*.dat")) or (directory / "mains.dat").is_file():
            name = "-".join(directory.relative_to(root).parts) or root.resolve().name
            houses.append(_load_house(directory, name))
    if not houses:
        raise WattsiftError(f"{root} has labels.dat, but no channel_N.dat beside it.")
    return houses


def _load_house(directory: Path, name: str) -> DatasetHouse:
    label_file = directory / "labels.dat"
    labels = _read_labels(label_file)
    channel_paths = {channel_number: directory / f"channel_{channel_number}.dat" for channel_number in labels}
    mains_numbers = [channel_number for channel_number, label in labels.items() if label in _MAINS_LABELS]
    mains_paths = [channel_paths[channel_number] for channel_number in mains_numbers]
    circuits = [
        (labels[channel_number], _create_channel(path))
        for channel_number, path in channel_paths.items()
        if channel_number not in mains_numbers and path.is_file()
    ]
    missing_paths = [path for path in mains_paths if not path.is_file()]
    high_rate_path = directory / "mains.dat"
    if missing_paths == mains_paths and high_rate_path.is_file():
        description = "the mains is the first value in mains.dat."
        return DatasetHouse(name, [_create_channel(high_rate_path)], circuits, description)
    if not mains_numbers:
        raise WattsiftError(f"{label_file} calls no channel `mains` or `aggregate`.")
    if missing_paths:
        raise WattsiftError(f"{directory} lacks {missing_paths[0].name}, which labels.dat lists as mains.")
    if len(mains_numbers) > 1 and any(labels[channel_number] == "aggregate" for channel_number in mains_numbers):
        raise WattsiftError(
            f"{label_file}: channels {mains_numbers} may be legs to sum, or may each measure the entire house. "
            "Label legs `mains`, or only one channel `aggregate`."
        )
    description = f"the mains is {' + '.join(path.name for path in mains_paths)}"
    description += ", and mains.dat was ignored." if high_rate_path.is_file() else "."
    mains_channels = [_create_channel(path, is_apparent=True) for path in mains_paths]
    return DatasetHouse(name, mains_channels, circuits, description)


def _read_labels(path: Path) -> dict[int, str]:
    """Return the lower-case labels in the `labels.dat` at `path`, by channel number."""
    try:
        if path.stat().st_size > _MAX_LABEL_FILE_BYTES:
            raise WattsiftError(f"{path} is over {_MAX_LABEL_FILE_BYTES:,} bytes, too long for a list of channels.")
        lines = path.read_text("utf-8-sig", "replace").splitlines()
    except OSError as error:
        raise WattsiftError(f"{path} can't be read: {error.strerror}.") from error
    labels = {}
    for line_number, line in enumerate(lines, 1):
        if match := re.fullmatch(r"\s*(\d{1,9})\s+(\S.*)", line):
            labels[int(match[1])] = match[2].strip().lower()
        elif line.strip():
            raise WattsiftError(f"{path}, line {line_number}, should look like `1 mains`.")
    return labels


def _create_channel(path: Path, is_apparent: bool = False) -> HouseChannel:
    return HouseChannel(str(path), partial(_read_channel_chunks, path), is_apparent)


def _read_channel_chunks(path: Path) -> ChunkIterator:
    """Yield the `time_ms` and `watts` in the channel file at `path`.

    A line without a valid value is a gap. A line without a valid time is an error, except for a truncated last line.
    """
    first_line_number = 1
    try:
        with path.open("rb") as file:
            file_size = path.stat().st_size
            while block := file.read(_BLOCK_BYTES) + file.readline(_MAX_LINE_LENGTH):
                lines = pl.Series("text", [block.decode("utf-8-sig", "replace")]).str.split("\n")[0]
                table = _parse_lines(lines).with_row_index("line", first_line_number)
                first_line_number += len(lines) - 1
                is_terminated = pl.col("line") < first_line_number
                invalid_rows = table.filter("has_text", pl.col("time_ms").is_null(), is_terminated)
                if invalid_rows.height or len(lines[-1]) >= _MAX_LINE_LENGTH:
                    line_number = invalid_rows["line"][0] if invalid_rows.height else first_line_number
                    raise WattsiftError(f"{path}, line {line_number}, should look like `1303132929 222.20`.")
                yield table.drop_nulls("time_ms").select("time_ms", "watts"), file.tell() / file_size
    except OSError as error:
        raise WattsiftError(f"{path} can't be read: {error.strerror}.") from error


def _parse_lines(lines: pl.Series) -> pl.DataFrame:
    """Return `has_text`, `time_ms` and `watts` for each of `lines`, with null for an invalid number."""
    normalized_text = pl.first().str.replace_all(r"\t| {2,}", " ").str.strip_chars()
    cells = pl.first().str.split_exact(" ", 1)
    time_s = cells.struct[0].cast(pl.Float64, strict=False)
    watts = cells.struct[1].cast(pl.Float64, strict=False)
    is_valid_time = time_s.is_between(_MIN_UNIX_TIME_S, _MAX_UNIX_TIME_S)
    time_ms = pl.when(is_valid_time).then(time_s * 1000).round().cast(pl.Int64)
    return lines.to_frame().select(normalized_text).select(has_text=pl.first() != "", time_ms=time_ms, watts=watts)
