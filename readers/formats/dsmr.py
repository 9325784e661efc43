"""Read a capture of a DSMR meter's P1 port, which contains telegrams from `/` to `!` with one line per OBIS code."""

import re
from collections import Counter
from collections.abc import Iterator
from datetime import UTC, datetime, timedelta
from functools import cache
from itertools import chain, islice, pairwise
from pathlib import Path
from typing import IO, Any, NamedTuple
from zoneinfo import ZoneInfo

import polars as pl
from fastcrc import crc16

from ...schemas.errors import WattsiftError
from ...schemas.reading_table import MAX_POWER_SPACING_S
from ..rows import ReadOptions
from ..tabular.sheets import ChunkIterator
from ..tabular.table import format_skipped_counts
from ..tabular.timestamps import load_timezone

_BATCH_ROWS = 20_000
_BLOCK_BYTES = 1 << 20
_MAX_TELEGRAM_BYTES = 1 << 15
_MAX_POWER_SPACING_MS = MAX_POWER_SPACING_S * 1000
_DEFAULT_TIMEZONE = "Europe/Amsterdam"

_HEADER_PATTERN = re.compile(rb"/[A-Za-z]{3}[^/\n]{0,200}\n")
_FOOTER_PATTERN = re.compile(rb"\n!([0-9A-Fa-f]{1,4})?")
_TIMESTAMP_PATTERN = re.compile(r"\n0-0:1\.0\.0(?:[.*]255)?\((\d{12})([SW]?)\)")
_SERIAL_PATTERN = re.compile(r"\n0-0:(?:96\.1\.[01]|42\.0\.0)(?:[.*]255)?\((\w+)\)")
_VALUE_PATTERN = re.compile(r"\n1-[01]:([12]\.[78])\.(\d)(?:[.*]255)?\((\d{1,12}(?:\.\d{1,9})?)\*([kK]?)[Ww][Hh]?\)")

_IMPORT_POWER_CODE = "1.7"
_EXPORT_POWER_CODE = "2.7"
_IMPORT_REGISTER_CODE = "1.8"
_EXPORT_REGISTER_CODE = "2.8"
_TOTAL_TARIFF = "0"


class _Reading(NamedTuple):
    line: int
    serial: str
    time_ms: int
    watts: float | None
    energy_kwh: float | None
    export_kwh: float | None


_READING_SCHEMA = {
    "line": pl.Int64,
    "serial": pl.String,
    "time_ms": pl.Int64,
    "watts": pl.Float64,
    "energy_kwh": pl.Float64,
    "export_kwh": pl.Float64,
}


def read_dsmr(path: Path, options: ReadOptions, diagnostics: list[str]) -> ChunkIterator:
    """Yield the readings of the capture at `path`, and append their interpretation to `diagnostics`."""
    # No P1 meter uses UTC, so _DEFAULT_TIMEZONE replaces that default.
    timezone_name = _DEFAULT_TIMEZONE if options.effective_timezone == "UTC" else options.effective_timezone
    timezone = load_timezone(timezone_name)
    with path.open("rb") as file:
        for table in _iter_tables(path, file, timezone, diagnostics):
            yield table, file.tell() / path.stat().st_size


def _iter_tables(path: Path, file: IO[bytes], timezone: ZoneInfo, diagnostics: list[str]) -> Iterator[pl.DataFrame]:
    """Yield the power readings of `file` if their spacing is at most _MAX_POWER_SPACING_MS, or else the registers.

    Yielding both would count the energy twice.
    """
    skipped_counts: Counter[str] = Counter()
    batches = _iter_batches(_iter_readings(path, file, timezone, skipped_counts))
    first_batch = next(batches, None)
    if first_batch is None:
        message = f"{path} has no usable P1 telegram."
        raise WattsiftError(" ".join([message, *format_skipped_counts("Telegrams", skipped_counts)]))
    median_spacing_ms: Any = first_batch["time_ms"].diff().median()
    has_power = first_batch["watts"].count() > first_batch.height / 2
    use_power = has_power and (median_spacing_ms or 0) <= _MAX_POWER_SPACING_MS
    diagnostics.append(_describe_interpretation(use_power, timezone))
    value_columns = ["watts"] if use_power else ["energy_kwh", "export_kwh"]
    latest_ms = 0
    for batch in chain([first_batch], batches):
        other_meter_rows = batch.filter(pl.col("serial") != first_batch["serial"][0])
        if other_meter_rows.height:
            line_number = other_meter_rows["line"][0]
            raise WattsiftError(f"{path}, line {line_number}, is from another meter. Use one file per meter.")
        batch = batch.sort("time_ms", maintain_order=True)
        if batch["time_ms"][0] < latest_ms - _MAX_POWER_SPACING_MS:
            raise WattsiftError(f"{path} goes back in time at line {batch['line'][0]}. Join captures oldest first.")
        new_rows = batch.filter(pl.col("time_ms") > latest_ms, pl.col("time_ms").is_first_distinct())
        skipped_counts["with a repeated timestamp"] += batch.height - new_rows.height
        latest_ms = max(latest_ms, batch["time_ms"][-1])
        yield new_rows.select("line", "time_ms", *value_columns, meter_id=pl.lit(path.stem), register=not use_power)
    diagnostics += format_skipped_counts("Telegrams", skipped_counts)


def _describe_interpretation(use_power: bool, timezone: ZoneInfo) -> str:
    if use_power:
        source = "power is import minus export (1.7.0 and 2.7.0). The kWh registers were ignored, so gaps count as 0."
    else:
        source = "energy is from the import and export registers (1.8 and 2.8), summed over the tariffs."
    return f"DSMR P1: {source} Times were read as {timezone.key}; --timezone changes that. Gas and water were ignored."


def _iter_batches(readings: Iterator[_Reading]) -> Iterator[pl.DataFrame]:
    while rows := list(islice(readings, _BATCH_ROWS)):
        yield pl.DataFrame(rows, _READING_SCHEMA, orient="row")


def _iter_readings(path: Path, file: IO[bytes], timezone: ZoneInfo, skipped_counts: Counter[str]) -> Iterator[_Reading]:
    """Yield the reading of each valid telegram in `file`, and count the others by reason in `skipped_counts`."""
    # Old meters send no checksum. After the first telegram with one, a missing checksum indicates corruption.
    requires_checksum = False
    for line_number, telegram, checksum in _iter_telegrams(file, skipped_counts):
        if checksum is not None:
            requires_checksum = True
        if requires_checksum and (checksum is None or int(checksum, 16) != crc16.arc(telegram)):
            skipped_counts["with a wrong checksum"] += 1
            continue
        text = telegram.decode("latin-1")
        timestamp_match = _TIMESTAMP_PATTERN.search(text)
        if not timestamp_match:
            raise WattsiftError(
                f"{path}, line {line_number}: the telegram has no time (0-0:1.0.0), as in DSMR 2 and 3, so its "
                "readings can't be dated. Log them to CSV with the time of arrival."
            )
        time_ms = _parse_timestamp_ms(timestamp_match[1], timestamp_match[2], timezone)
        if time_ms is None:
            skipped_counts["with an impossible or ambiguous time"] += 1
            continue
        serial_match = _SERIAL_PATTERN.search(text)
        yield _Reading(line_number, serial_match[1] if serial_match else "", time_ms, *_parse_values(text))


def _iter_telegrams(file: IO[bytes], skipped_counts: Counter[str]) -> Iterator[tuple[int, bytes, bytes | None]]:
    """Yield the first line number, the CRLF-terminated bytes and the checksum of each complete telegram in `file`."""
    line_number = 1
    for segment in _split_at_headers(file):
        header_count = 1 if _HEADER_PATTERN.match(segment) else 0
        footers = list(_FOOTER_PATTERN.finditer(segment))
        if header_count and footers:
            checksum_start = footers[0].start() + len(b"\n!")
            yield line_number, segment[:checksum_start].replace(b"\n", b"\r\n"), footers[0][1]
        skipped_counts["truncated"] += abs(len(footers) - header_count)
        line_number += segment.count(b"\n")


def _split_at_headers(file: IO[bytes]) -> Iterator[bytes]:
    """Yield the content of `file` without carriage returns, split before each telegram header."""
    remainder = b""
    while block := file.read(_BLOCK_BYTES):
        buffer = remainder + block.replace(b"\r", b"")
        boundaries = [0, *(header.start() for header in _HEADER_PATTERN.finditer(buffer))]
        # Without an extra boundary, a file that has no further header would accumulate in memory.
        if len(buffer) - boundaries[-1] > 2 * _MAX_TELEGRAM_BYTES:
            boundaries.append(len(buffer) - _MAX_TELEGRAM_BYTES)
        yield from (buffer[start:stop] for start, stop in pairwise(boundaries))
        remainder = buffer[boundaries[-1] :]
    yield remainder


def _parse_values(text: str) -> tuple[float | None, float | None, float | None]:
    """Return the net power in W and the import and export registers in kWh of the telegram `text`."""
    values_by_code: dict[str, dict[str, float]] = {}
    for code, tariff, number_text, kilo_prefix in _VALUE_PATTERN.findall(text):
        values_by_code.setdefault(code, {})[tariff] = float(number_text) * (1000 if kilo_prefix else 1)
    totals_by_code = {
        code: values_by_tariff.get(_TOTAL_TARIFF, sum(values_by_tariff.values()))
        for code, values_by_tariff in values_by_code.items()
    }
    net_power_w = None
    if _IMPORT_POWER_CODE in totals_by_code:
        net_power_w = round(totals_by_code[_IMPORT_POWER_CODE] - totals_by_code.get(_EXPORT_POWER_CODE, 0), 3)
    import_kwh = (
        round(totals_by_code[_IMPORT_REGISTER_CODE] / 1000, 6) if _IMPORT_REGISTER_CODE in totals_by_code else None
    )
    export_kwh = (
        round(totals_by_code[_EXPORT_REGISTER_CODE] / 1000, 6) if _EXPORT_REGISTER_CODE in totals_by_code else None
    )
    return net_power_w, import_kwh, export_kwh


def _parse_timestamp_ms(digits: str, dst_flag: str, timezone: ZoneInfo) -> int | None:
    """Return the local time `digits` (YYMMDDhhmmss) in epoch milliseconds, or None if it is invalid or ambiguous.

    `dst_flag` is S for summer time, W for winter time, or empty, and disambiguates the repeated hour in `timezone`.
    """
    try:
        local_time = datetime.fromisoformat(f"20{digits[:6]}T{digits[6:]}")
    except ValueError:
        return None
    if dst_flag:
        utc_offset = _get_standard_offset(timezone, local_time.year) + timedelta(hours=1 if dst_flag == "S" else 0)
    else:
        utc_offset = timezone.utcoffset(local_time)
        if utc_offset is None or utc_offset != timezone.utcoffset(local_time.replace(fold=1)):
            return None
    return round((local_time - utc_offset).replace(tzinfo=UTC).timestamp() * 1000)


@cache
def _get_standard_offset(timezone: ZoneInfo, year: int) -> timedelta:
    """Return the standard UTC offset of `timezone` in `year`: the lower of the January and July offsets."""
    return min(datetime(year, month, 1, tzinfo=timezone).utcoffset() or timedelta() for month in (1, 7))
