"""Inference of the unit and the kind (power, interval energy or register) of the selected channels."""

from dataclasses import replace
from typing import cast

import polars as pl

from ...schemas.errors import WattsiftError
from ..rows import ReadingKind, ReadOptions
from ..tabular.source import TableSource
from .channels import Measurement, MeasurementChannel, format_channel_names
from .header_tokens import (
    POWER_PATTERN,
    REGISTER_PATTERN,
    UNIT_DISPLAY_NAMES,
    UNSUPPORTED_UNIT_PATTERN,
    WATTS_PER_POWER_UNIT,
)

_MAX_HOME_POWER_KW = 30
_TYPICAL_POWER_QUANTILE = 0.9
"""A quantile is used because the maximum may be a sentinel for missing data."""
_MAX_INCREASES_WITHOUT_KIND = 2
"""A sample with more increases and almost no decreases requires --kind, unless `is_cumulative` is conclusive."""
_KIND_DESCRIPTIONS = {"power": "power", "energy": "each interval's energy", "register": "a running total"}


def build_measurement(
    source: TableSource, channels: list[MeasurementChannel], options: ReadOptions, diagnostics: list[str]
) -> Measurement:
    """Resolve the unit and the kind of `channels`. The import channel that changes most often is the reference."""
    reference_channel = max(
        channels, key=lambda channel: (not channel.is_export, (channel.sample_deltas["delta"] != 0).sum())
    )
    option_unit = options.unit and options.unit.lower()
    for channel in channels:
        unit = channel.declared_unit
        if not unit and channel.matches_pattern(UNSUPPORTED_UNIT_PATTERN):
            raise WattsiftError(
                f"{source}: `{channel.name}` is in a unit that isn't read. Convert it to W, kW, Wh or kWh."
            )
        if option_unit and unit and unit.replace("va", "w") != option_unit:
            raise WattsiftError(f"{source} has the column {channel.name}, which contradicts --unit {options.unit}.")

    default_unit = (
        reference_channel.declared_unit
        or option_unit
        or reference_channel.title_unit
        or _infer_unit(source, reference_channel, options, diagnostics)
    )
    kind = _infer_kind(source, reference_channel, default_unit, options)
    resolved_channels = [
        replace(channel, unit=channel.declared_unit or default_unit, kind=kind) for channel in channels
    ]
    if len({channel.unit in WATTS_PER_POWER_UNIT for channel in resolved_channels}) > 1:
        raise WattsiftError(
            f"{source}: {format_channel_names(channels)} mix power and energy. Choose one kind with --column."
        )
    if kind == "energy" and not options.kind:
        registers = [channel for channel in channels if channel.is_cumulative]
        if registers:
            raise WattsiftError(
                f"{source}: {format_channel_names(registers)} is cumulative, but {reference_channel.name} is not. "
                "Choose with --column."
            )
    return Measurement(
        kind,
        import_channels=[channel for channel in resolved_channels if not channel.is_export],
        export_channels=[channel for channel in resolved_channels if channel.is_export],
    )


def describe_measurement(measurement: Measurement) -> str:
    """Return the diagnostic that names the channels, the kind and the units of `measurement`."""
    direction_descriptions = []
    for direction, channels in (("import", measurement.import_channels), ("export", measurement.export_channels)):
        if channels:
            channel_names = " + ".join(f"`{channel.name}`" for channel in channels)
            direction_descriptions.append(f"{direction} from {channel_names}")
    unit_names = " and ".join(dict.fromkeys(UNIT_DISPLAY_NAMES[channel.unit] for channel in measurement.channels))
    description = (
        f"Read {', and '.join(direction_descriptions)}, as {_KIND_DESCRIPTIONS[measurement.kind]} in {unit_names}."
    )
    if not measurement.import_channels:
        description += " There is no import, so there is no consumption to disaggregate."
    return description


def _infer_kind(source: TableSource, channel: MeasurementChannel, unit: str, options: ReadOptions) -> ReadingKind:
    is_power_unit = unit in WATTS_PER_POWER_UNIT
    if options.kind:
        if (options.kind == "power") != is_power_unit:
            raise WattsiftError(
                f"{source}: {channel.name} is in {UNIT_DISPLAY_NAMES[unit]}, which contradicts --kind {options.kind}."
            )
        return options.kind
    if is_power_unit:
        return "power"
    if "register" in channel.tokens and channel.has_canonical_header:
        return "register"

    is_cumulative = channel.is_cumulative
    if is_cumulative is None:
        if channel.matches_pattern(REGISTER_PATTERN):
            return "register"
        increase_count = (channel.sample_deltas["delta"] > 0).sum()
        if not channel.has_canonical_header and increase_count > _MAX_INCREASES_WITHOUT_KIND:
            raise WattsiftError(
                f"{source}: {channel.name} may be each interval's energy or a running total. "
                "Specify which with --kind energy or --kind register."
            )
    if not is_cumulative:
        return "energy"
    if channel.sample_deltas["is_reset"].sum() > 1:
        raise WattsiftError(
            f"{source}: {channel.name} increases and resets, as a daily total does. "
            "Name a lifetime total or a power with --column, or pass --kind energy if it is not a total."
        )
    return "register"


def _infer_unit(source: TableSource, channel: MeasurementChannel, options: ReadOptions, diagnostics: list[str]) -> str:
    """Infer the unit of `channel` from the magnitude. Only one unit yields a home's typical 30 W to 30 kW."""
    name = channel.name
    if options.kind in (None, "register") and not channel.matches_pattern(POWER_PATTERN) and channel.is_cumulative:
        increase_per_hour = pl.col("delta").clip(0).sum() / pl.col("elapsed_s").sum() * 3600
        unit = "kwh" if channel.sample_deltas.select(increase_per_hour).item() < _MAX_HOME_POWER_KW else "wh"
        diagnostics.append(
            f"`{name}` has no unit, and rises like a home's {UNIT_DISPLAY_NAMES[unit]}; --unit changes that."
        )
        return unit

    may_be_power = options.kind is None and channel.is_high_frequency and not channel.is_energy
    if not (options.kind == "power" or channel.matches_pattern(POWER_PATTERN) or may_be_power):
        raise WattsiftError(f"{source}: `{name}` needs its unit. Give it with --unit W, kW, Wh or kWh.")
    sampled_values = channel.sample["value"]
    typical_power = cast(float | None, sampled_values.filter(sampled_values > 0).quantile(_TYPICAL_POWER_QUANTILE))
    if typical_power and typical_power < _MAX_HOME_POWER_KW:
        raise WattsiftError(f"{source}: `{name}` has no unit, and is too small for watts. If it is kW, pass --unit kW.")
    diagnostics.append(f"`{name}` has no unit, and was read as watts; --unit changes that.")
    return "w"
