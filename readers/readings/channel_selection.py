"""Selection of the channels whose sum is the home's aggregate, without counting any energy twice."""

from collections.abc import Callable, Sequence

from ...schemas.errors import WattsiftError
from ..rows import ReadOptions
from ..tabular.source import TableSource
from ..tabular.table import normalize_header
from .channels import (
    CANONICAL_HEADERS,
    EXPECTED_COLUMNS_DESCRIPTION,
    Measurement,
    MeasurementChannel,
    format_channel_names,
)
from .header_tokens import (
    GENERATION_PATTERN,
    IMPORT_PATTERN,
    MAINS_PATTERN,
    NET_PATTERN,
    OTHER_QUANTITY_PATTERN,
    PHASE_PATTERN,
    REGISTER_PATTERN,
    TARIFF_PATTERN,
    TOTAL_PATTERN,
    VALUE_PATTERN,
    extract_subject_tokens,
    is_measurement_header,
)
from .measurement_inference import build_measurement, describe_measurement

_MAX_LISTED_CHOICES = 40

_SubjectsByChannel = dict[MeasurementChannel, frozenset[str]]
"""The tokens that name each channel's device, without those that all channels share."""


def select_measurements(
    source: TableSource, channels: Sequence[MeasurementChannel], options: ReadOptions, diagnostics: list[str]
) -> list[Measurement]:
    """Return the measurements to read from `channels`. Each row uses the first measurement with a non-null value."""
    canonical_channels = {
        header: channel
        for header in CANONICAL_HEADERS
        for channel in channels
        if normalize_header(channel.name) == header
    }
    electricity_channels = [channel for channel in channels if _is_electricity(channel)]
    if options.columns:
        selected_channels = list(dict.fromkeys(_find_named_channel(source, name, channels) for name in options.columns))
    elif _is_canonical_format(canonical_channels, electricity_channels, options):
        return _build_canonical_measurements(source, canonical_channels, options, diagnostics)
    else:
        candidate_channels = _find_candidates(source, channels, electricity_channels)
        selected_channels = _select_aggregate_channels(source, candidate_channels, options)

    measurement = build_measurement(source, selected_channels, options, diagnostics)
    diagnostics.append(describe_measurement(measurement))
    unused_channels = [channel for channel in channels if channel not in selected_channels and not channel.is_empty]
    if unused_channels:
        diagnostics.append(f"Not counted: {format_channel_names(unused_channels)}. --column chooses what is.")
    return [measurement]


def _is_canonical_format(
    canonical_channels: dict[str, MeasurementChannel],
    electricity_channels: list[MeasurementChannel],
    options: ReadOptions,
) -> bool:
    """Return whether `canonical_channels` determine the measurements, without a selection among the channels."""
    has_import = any("export" not in header for header in canonical_channels)
    has_competing_channel = any(
        channel.declared_unit or channel.matches_pattern(MAINS_PATTERN) or channel.is_export
        for channel in electricity_channels
        if channel not in canonical_channels.values()
    )
    # If most rows have both power and energy, these are two versions of the same reading and only one is used.
    dense_channels = {
        header: channel
        for header, channel in canonical_channels.items()
        if 2 * channel.sample["value"].count() > channel.sample.height
    }
    dense_power_channels = [channel for header, channel in dense_channels.items() if "power" in header]
    has_power_and_energy = 0 < len(dense_power_channels) < len(dense_channels)
    needs_selection = has_power_and_energy and (options.kind or not dense_power_channels[0].is_high_frequency)
    return has_import and not has_competing_channel and not needs_selection


def _build_canonical_measurements(
    source: TableSource, canonical_channels: dict[str, MeasurementChannel], options: ReadOptions, diagnostics: list[str]
) -> list[Measurement]:
    """Return the measurements of `canonical_channels` in stream precedence: active power, apparent power, energy."""
    measurements = [
        build_measurement(source, [channel], options, diagnostics)
        for header, channel in canonical_channels.items()
        if "power" in header
    ]
    energy_header = next((header for header in canonical_channels if header.startswith(("energy", "register"))), None)
    if energy_header is None:
        return measurements

    energy_channels = [canonical_channels[energy_header]]
    export_header = "export_register_kwh" if energy_header == "register_kwh" else "export_kwh"
    if export_header in canonical_channels:
        energy_channels.append(canonical_channels[export_header])
    energy_measurement = build_measurement(source, energy_channels, options, diagnostics)
    if energy_measurement.kind == "register" and energy_header != "register_kwh" and not measurements:
        diagnostics.append(describe_measurement(energy_measurement))
    return [*measurements, energy_measurement]


def _is_electricity(channel: MeasurementChannel) -> bool:
    """Return whether the name of `channel` describes consumed or exported power or energy."""
    is_peak_demand = "peak" in channel.tokens.split() and not channel.is_energy
    is_generation = channel.matches_pattern(GENERATION_PATTERN) and not channel.is_export
    is_other_quantity = channel.matches_pattern(OTHER_QUANTITY_PATTERN)
    return is_measurement_header(channel.tokens) and not (is_peak_demand or is_generation or is_other_quantity)


def _find_candidates(
    source: TableSource, channels: Sequence[MeasurementChannel], electricity_channels: list[MeasurementChannel]
) -> list[MeasurementChannel]:
    """Return `electricity_channels`, or if none of them has values, the `channels` with unrecognized names."""
    candidate_channels = electricity_channels
    unrecognized_channels = [
        channel for channel in channels if not channel.matches_pattern(OTHER_QUANTITY_PATTERN) and not channel.is_empty
    ]
    if unrecognized_channels and all(channel.is_empty for channel in electricity_channels):
        candidate_channels = [
            channel for channel in unrecognized_channels if not channel.matches_pattern(GENERATION_PATTERN)
        ]
    if not candidate_channels:
        raise WattsiftError(
            f"{source} needs {EXPECTED_COLUMNS_DESCRIPTION}. If one of its columns is that, name it with --column."
        )
    return candidate_channels


def _find_named_channel(source: TableSource, name: str, channels: Sequence[MeasurementChannel]) -> MeasurementChannel:
    """Return the only one of `channels` named `name`, or else the only one whose name contains the tokens of `name`."""
    header = normalize_header(name)
    matching_channels = [channel for channel in channels if normalize_header(channel.name) == header]
    if not matching_channels:
        matching_channels = [channel for channel in channels if f"_{header}_" in f"_{normalize_header(channel.name)}_"]
    matching_channels = _apply_preferences(matching_channels, _is_electricity)
    if len(matching_channels) != 1:
        choice_list = format_channel_names(matching_channels or channels, _MAX_LISTED_CHOICES)
        raise WattsiftError(f"{source}: --column {name!r} should name one of {choice_list}.")
    return matching_channels[0]


def _apply_preferences(
    channels: list[MeasurementChannel], *predicates: Callable[[MeasurementChannel], object]
) -> list[MeasurementChannel]:
    """Filter `channels` by each of `predicates` in turn, skipping a predicate that no remaining channel satisfies."""
    for predicate in predicates:
        channels = [channel for channel in channels if predicate(channel)] or channels
    return channels


def _select_aggregate_channels(
    source: TableSource, channels: list[MeasurementChannel], options: ReadOptions
) -> list[MeasurementChannel]:
    """Return the import and export `channels` that cover the entire home."""
    all_subjects = {channel: extract_subject_tokens(channel.tokens) for channel in channels}
    shared_tokens = frozenset.intersection(*all_subjects.values())
    subjects_by_channel = {channel: tokens - shared_tokens for channel, tokens in all_subjects.items()}

    populated_channels = [channel for channel in channels if not channel.is_empty] or channels
    import_channels = [channel for channel in populated_channels if not channel.is_export]
    export_channels = [channel for channel in populated_channels if channel.is_export]
    candidates = _filter_primary_candidates(import_channels or export_channels, subjects_by_channel, options)
    reference_channel = candidates[0]
    matching_exports = [
        channel
        for channel in (export_channels if import_channels else [])
        if channel.is_energy == reference_channel.is_energy
        and (
            channel.matches_pattern(MAINS_PATTERN)
            or subjects_by_channel[channel] <= subjects_by_channel[reference_channel] | {"generation"}
        )
    ]

    # A net channel already includes the export, so it is preferred only if there is no export channel.
    candidates = _apply_preferences(
        candidates, lambda channel: channel.matches_pattern(NET_PATTERN) != bool(matching_exports)
    )
    selected_channels = _select_total_or_components(source, candidates, subjects_by_channel)
    if matching_exports and not selected_channels[0].matches_pattern(NET_PATTERN):
        is_named_register = selected_channels[0].matches_pattern(REGISTER_PATTERN)
        export_candidates = _apply_preferences(
            matching_exports, lambda channel: channel.matches_pattern(REGISTER_PATTERN) == is_named_register
        )
        selected_channels += _select_total_or_components(source, export_candidates, subjects_by_channel)

    # A phase or a tariff that is blank in the sample may have values later in the file.
    base_names = {_strip_phase_and_tariff(channel) for channel in selected_channels if channel.phase_and_tariff}
    blank_components = [
        channel
        for channel in channels
        if channel not in populated_channels
        and channel.phase_and_tariff
        and _strip_phase_and_tariff(channel) in base_names
    ]
    return selected_channels + blank_components


def _filter_primary_candidates(
    channels: list[MeasurementChannel], subjects_by_channel: _SubjectsByChannel, options: ReadOptions
) -> list[MeasurementChannel]:
    """Return the `channels` that most likely measure the grid connection, preferring the kind `options.kind`."""

    def is_grid_connection(channel: MeasurementChannel) -> bool:
        return channel.matches_pattern(MAINS_PATTERN) or channel.matches_pattern(IMPORT_PATTERN)

    candidates = _apply_preferences(
        channels,
        lambda channel: is_grid_connection(channel) or not subjects_by_channel[channel],
        is_grid_connection,
        lambda channel: not channel.is_apparent,
    )
    if options.kind:
        prefers_energy = options.kind != "power"
    else:
        # High-frequency power allows appliance detection. Low-frequency power may be instantaneous samples, which omit
        # consumption that the meter's energy includes.
        prefers_energy = not any(channel.is_high_frequency and not channel.is_energy for channel in candidates)
    prefers_register = options.kind == "register"
    return _apply_preferences(
        candidates,
        lambda channel: channel.is_energy == prefers_energy,
        lambda channel: channel.declared_unit,
        lambda channel: (channel.is_cumulative is True) == prefers_register or channel.phase_and_tariff,
    )


def _strip_phase_and_tariff(channel: MeasurementChannel) -> str:
    return " ".join(TARIFF_PATTERN.sub("", PHASE_PATTERN.sub("", channel.tokens)).split())


def _select_total_or_components(
    source: TableSource, candidates: list[MeasurementChannel], subjects_by_channel: _SubjectsByChannel
) -> list[MeasurementChannel]:
    """Return the total channel among `candidates`, or if there is none, the tariff or phase channels."""
    candidates = _apply_preferences(
        candidates, lambda channel: not subjects_by_channel[channel], lambda channel: not channel.phase_and_tariff
    )
    has_one_subject = len({subjects_by_channel[channel] for channel in candidates}) == 1
    if has_one_subject and not candidates[0].phase_and_tariff:
        candidates = _apply_preferences(
            candidates,
            lambda channel: channel.matches_pattern(TOTAL_PATTERN),
            lambda channel: not channel.matches_pattern(VALUE_PATTERN),
        )
    channels_without_phase = [channel for channel in candidates if not channel.matches_pattern(PHASE_PATTERN)]
    channels_without_tariff = [channel for channel in candidates if not channel.matches_pattern(TARIFF_PATTERN)]
    candidates = channels_without_phase or channels_without_tariff or candidates
    are_disjoint = len({channel.phase_and_tariff for channel in candidates}) == len(candidates)
    if len(candidates) > 1 and not (has_one_subject and are_disjoint):
        raise WattsiftError(
            f"{source} has {format_channel_names(candidates, _MAX_LISTED_CHOICES)}. Name the whole home's with "
            "--column (repeat it for columns to sum), or name the column that identifies the meter with --meter-column."
        )
    return candidates
