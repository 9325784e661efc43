"""Read a COMTRADE record (IEEE C37.111): a .cfg file with its .dat file, or a .cff file."""

import re
from datetime import datetime, timedelta, timezone
from pathlib import Path
from typing import TYPE_CHECKING

import numpy as np

from ...models.waveform.features import FloatArray
from ...processors.waveform.recordings import Recording
from ...schemas.errors import WattsiftError
from ...schemas.readings import MIN_TIMESTAMP_MS
from ...schemas.times import from_epoch_ms
from ..tabular.timestamps import load_timezone

if TYPE_CHECKING:
    from comtrade import AnalogChannel, Comtrade

_COMTRADE_SUFFIXES = (".cfg", ".cff")
_UNIT_PREFIX_SCALES = {"": 1, "k": 1e3, "m": 1e-3}
_PHASE_INDEX_BY_LABEL = {label: index for index, labels in enumerate(("a1r", "b2s", "c3t")) for label in labels}
_NON_PHASE_LABELS = ("n", "g", "e", "0", "ab", "bc", "ca", "12", "23", "31")
"""The labels of neutral, earth and line-to-line channels."""
_TIME_CODE_PATTERN = re.compile(r"(?P<sign>[+-]?)(?P<hours>[01]?\d)(?:h(?P<minutes>\d\d))?t?")


def is_comtrade_file(path: Path) -> bool:
    return path.suffix.lower() in _COMTRADE_SUFFIXES


def read_comtrade(path: Path, timezone_name: str) -> tuple[Recording, list[str]]:
    """Return a recording of each phase in `path` that has a voltage and a current, in primary values, and diagnostics.

    `timezone_name` applies if the file states no UTC offset. The recording has an empty meter id.
    """
    record = _load_record(path)
    channels = record.cfg.analog_channels
    voltage_index_by_phase = _find_phase_channels(channels, "v")
    current_index_by_phase = _find_phase_channels(channels, "a")
    phase_indices = sorted(voltage_index_by_phase.keys() & current_index_by_phase.keys())
    if not phase_indices:
        channel_list = ", ".join(f"{channel.name} ({channel.uu})" for channel in channels) or "none"
        raise WattsiftError(
            f"{path} needs a voltage and a current of the same phase. Its analog channels: {channel_list}."
        )
    voltage_indices = [voltage_index_by_phase[phase_index] for phase_index in phase_indices]
    current_indices = [current_index_by_phase[phase_index] for phase_index in phase_indices]
    sample_count = _count_samples(record)
    rate_hz = _get_sample_rate(path, record, sample_count)
    voltage = np.column_stack([_read_channel(record, index, sample_count, rate_hz) for index in voltage_indices])
    current = np.column_stack([_read_channel(record, index, sample_count, rate_hz) for index in current_indices])

    channel_pairs = ", ".join(
        f"{channels[voltage_index].name} with {channels[current_index].name} as phase {phase_name}"
        for voltage_index, current_index, phase_name in zip(voltage_indices, current_indices, "ABC", strict=False)
    )
    diagnostics = [f"Read {channel_pairs}."]
    if sample_count < record.total_samples:
        diagnostics.append(f"The data ends after {sample_count:,} of its {record.total_samples:,} samples.")
    start = _get_start_time(record, timezone_name, diagnostics)
    return Recording(meter_id="", voltage=voltage, current=current, rate_hz=rate_hz, start=start), diagnostics


def _load_record(path: Path) -> "Comtrade":
    import comtrade  # This is a lazy import, because comtrade imports pandas if pandas is installed.

    try:
        return comtrade.load(
            str(path), use_numpy_arrays=True, use_double_precision=True, ignore_warnings=True, encoding="latin-1"
        )
    except Exception as error:  # the library propagates every exception type that its parser raises
        raise WattsiftError(f"{path} can't be read as COMTRADE: {error}") from error


def _count_samples(record: "Comtrade") -> int:
    """Return the number of samples in `record`, excluding the zeros with which the library pads a truncated file."""
    return int(np.flatnonzero(record.time).max(initial=0)) + 1


def _get_start_time(record: "Comtrade", timezone_name: str, diagnostics: list[str]) -> datetime:
    """Return the time of the first sample of `record`, and append the selected time zone to `diagnostics`."""
    start = record.start_timestamp
    # The 1991 revision has two-digit years, and the library reports a missing year as 1.
    if 1 < start.year < 70:
        start = start.replace(year=2000 + start.year)
    earliest_start = from_epoch_ms(MIN_TIMESTAMP_MS)
    if start.year < earliest_start.year:
        diagnostics.append("The record is dated before 2000, so its times count from 1 January 2000.")
        return earliest_start
    # The 2013 revision states a UTC offset, which the library parses but exposes through no public property.
    time_code = record.cfg._time_code
    match = _TIME_CODE_PATTERN.fullmatch(time_code.lower()) if isinstance(time_code, str) else None
    if match:
        offset = timedelta(hours=int(match["hours"]), minutes=int(match["minutes"] or 0))
        file_timezone = timezone(-offset if match["sign"] == "-" else offset)
        diagnostics.append(f"Times were read as {file_timezone}, which the file specifies.")
        return start.replace(tzinfo=file_timezone)
    diagnostics.append(f"Times were read as {timezone_name}; --timezone changes that.")
    return start.replace(tzinfo=load_timezone(timezone_name))


def _find_phase_channels(channels: list["AnalogChannel"], base_unit: str) -> dict[int, int]:
    """Return, by phase index, the index of the first of `channels` in `base_unit`, which is "v" or "a".

    Channels with no recognized phase label are assigned to phases in file order.
    """
    channel_index_by_phase: dict[int, int] = {}
    for channel_index, channel in enumerate(channels):
        name = channel.name.strip().lower()
        label_from_name = name[1:] if name[:1] in "viu" else name[-1:]
        label = (channel.ph.strip().lower() or label_from_name).strip("_ l")
        prefix, unit = _parse_unit(channel)
        if unit == base_unit and prefix in _UNIT_PREFIX_SCALES and label not in _NON_PHASE_LABELS:
            phase_index = _PHASE_INDEX_BY_LABEL.get(label.removesuffix("n"), len(channel_index_by_phase))
            channel_index_by_phase.setdefault(phase_index, channel_index)
    return channel_index_by_phase


def _parse_unit(channel: "AnalogChannel") -> tuple[str, str]:
    """Return the prefix and the base unit of `channel` in lower case, such as ("k", "v") for "kVolts"."""
    unit = channel.uu.strip().lower().removesuffix("s")
    symbol = unit.replace("volt", "v").replace("ampere", "a").replace("amp", "a")
    return symbol[:-1], symbol[-1:]


def _read_channel(record: "Comtrade", channel_index: int, sample_count: int, rate_hz: float) -> FloatArray:
    """Return channel `channel_index` of `record` in primary V or A, corrected for the sampling delay `skew` in µs."""
    channel = record.cfg.analog_channels[channel_index]
    samples = np.asarray(record.analog[channel_index][:sample_count])
    if channel.skew:
        sample_indices = np.arange(len(samples))
        samples = np.interp(sample_indices - channel.skew * 1e-6 * rate_hz, sample_indices, samples)
    has_secondary_values = channel.pors.strip().lower() == "s" and channel.primary and channel.secondary
    transformer_ratio = channel.primary / channel.secondary if has_secondary_values else 1
    prefix, _ = _parse_unit(channel)
    return samples * _UNIT_PREFIX_SCALES[prefix] * transformer_ratio


def _get_sample_rate(path: Path, record: "Comtrade", sample_count: int) -> float:
    """Return the sample rate that `record` declares, or else the rate of the timestamps (0 if they are all equal)."""
    rates_hz = {rate_hz for rate_hz, _ in record.cfg.sample_rates}
    if len(rates_hz) > 1:
        raise WattsiftError(f"{path} changes its sample rate ({', '.join(map(str, rates_hz))} Hz). It needs one rate.")
    if stated_rate_hz := rates_hz.pop():
        return stated_rate_hz
    time_s = np.asarray(record.time[:sample_count])
    duration_s = time_s[-1] - time_s[0] if len(time_s) else 0
    return float(f"{(len(time_s) - 1) / duration_s:.6g}") if duration_s else 0
