"""The channels of a table of readings: the value columns, or the sensors within a value column."""

import re
from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property

import polars as pl

from ...schemas.reading_table import MAX_POWER_SPACING_S
from ..rows import ReadingKind
from ..tabular.table import format_labels, normalize_header
from .header_tokens import (
    APPARENT_POWER_PATTERN,
    ENERGY_PATTERN,
    EXPORT_PATTERN,
    GENERATION_PATTERN,
    KWH_PER_ENERGY_UNIT,
    MAINS_PATTERN,
    PHASE_PATTERN,
    POWER_PATTERN,
    REGISTER_PATTERN,
    TARIFF_PATTERN,
    WATTS_PER_POWER_UNIT,
    find_unit,
    tokenize_header,
)

EXPECTED_COLUMNS_DESCRIPTION = (
    "a time and a power or an energy, such as `timestamp` and `power_w`, `energy_kwh` or `register_kwh`"
)

CANONICAL_HEADERS = (
    "power_w",
    "power_kw",
    "power",
    "apparent_power_va",
    "apparent_power_kva",
    "energy_kwh",
    "energy_wh",
    "energy_mwh",
    "register_kwh",
    "export_kwh",
    "export_register_kwh",
)
"""The value columns of wattsift's own format, in order of precedence."""

_MAX_REGISTER_DECREASE_RATIO = 0.1
_MIN_REGISTER_VALUE_TO_INCREASE_RATIO = 100
_MIN_REGISTER_INCREASES = 12
_MIN_CANONICAL_REGISTER_INCREASES = 60
"""Higher than _MIN_REGISTER_INCREASES, because a canonical header such as `energy_kwh` specifies the kind."""


@dataclass(frozen=True, eq=False)
class MeasurementChannel:
    """A value column, or the rows of such a column that belong to one sensor."""

    name: str
    sample: pl.DataFrame
    """The `meter`, `time_ms` and `value` of the first rows, in time order."""
    title_unit: str | None
    """The unit in the table's title, which applies if `name` has none."""
    unit: str = ""
    """The resolved unit. `unit` and `kind` are set only on the channels of a `Measurement`."""
    kind: ReadingKind | None = None

    @cached_property
    def tokens(self) -> str:
        return tokenize_header(self.name)

    def matches_pattern(self, pattern: re.Pattern[str]) -> bool:
        return bool(pattern.search(self.tokens))

    @property
    def declared_unit(self) -> str | None:
        """The unit in `name`, if there is one."""
        return find_unit(self.tokens)

    @property
    def unit_scale(self) -> float:
        """The factor that converts a value in `unit` to W or to kWh."""
        return (WATTS_PER_POWER_UNIT | KWH_PER_ENERGY_UNIT)[self.unit]

    @property
    def has_canonical_header(self) -> bool:
        return normalize_header(self.name) in CANONICAL_HEADERS

    @property
    def is_empty(self) -> bool:
        return not self.sample["value"].count()

    @property
    def is_apparent(self) -> bool:
        return self.declared_unit in ("va", "kva") or self.matches_pattern(APPARENT_POWER_PATTERN)

    @property
    def is_export(self) -> bool:
        # "Production" is exported energy on a utility meter, but includes self-consumption on an inverter.
        is_utility_meter = self.matches_pattern(MAINS_PATTERN) or self.matches_pattern(TARIFF_PATTERN)
        return self.matches_pattern(EXPORT_PATTERN) or (self.matches_pattern(GENERATION_PATTERN) and is_utility_meter)

    @property
    def is_energy(self) -> bool:
        """Whether the channel measures energy and not power, inferred from the unit, or else `name` and `sample`."""
        if unit := self.declared_unit or self.title_unit:
            return unit in KWH_PER_ENERGY_UNIT
        if self.matches_pattern(POWER_PATTERN):
            return False
        return (
            self.matches_pattern(ENERGY_PATTERN) or self.matches_pattern(REGISTER_PATTERN) or self.is_cumulative is True
        )

    @property
    def is_cumulative(self) -> bool | None:
        """Whether the sampled values are those of a register, or None if the sample is inconclusive."""
        deltas = self.sample_deltas["delta"]
        increase_count = int((deltas > 0).sum())
        decrease_count = int((deltas < 0).sum())
        if decrease_count > _MAX_REGISTER_DECREASE_RATIO * increase_count:
            return False
        if increase_count:
            median_value = pl.lit(self.sample_deltas["value"]).median()
            median_increase = pl.lit(deltas).filter(deltas > 0).median()
            if pl.select(median_value > _MIN_REGISTER_VALUE_TO_INCREASE_RATIO * median_increase).item():
                return True
        min_increase_count = _MIN_CANONICAL_REGISTER_INCREASES if self.has_canonical_header else _MIN_REGISTER_INCREASES
        return True if increase_count >= min_increase_count else None

    @property
    def phase_and_tariff(self) -> tuple[str, ...]:
        """The tokens of the phase and the tariff to which the channel is limited, if any."""
        return (*PHASE_PATTERN.findall(self.tokens), *TARIFF_PATTERN.findall(self.tokens))

    @cached_property
    def sample_deltas(self) -> pl.DataFrame:
        """Each `value` of `sample`, with `elapsed_s`, `delta` and `is_reset` since the meter's previous row."""
        rows = self.sample.drop_nulls().unique(["meter", "time_ms"], maintain_order=True)
        value = pl.col("value")
        # A reset requires three low values, so that a single invalid reading is not detected as a reset.
        is_reset = pl.max_horizontal(value, value.shift(-1), value.shift(-2)) < value.shift() / 2
        return rows.select(
            "value",
            elapsed_s=pl.col("time_ms").diff().over("meter") / 1000,
            delta=value.diff().over("meter"),
            is_reset=is_reset.over("meter"),
        ).drop_nulls("delta")

    @property
    def is_high_frequency(self) -> bool:
        """Whether the median spacing is at most MAX_POWER_SPACING_S, or is unknown."""
        return self.sample_deltas.select(pl.col("elapsed_s").median() <= MAX_POWER_SPACING_S).item() is not False


@dataclass(frozen=True)
class Measurement:
    """Channels of one kind, whose sums are the home's import and export."""

    kind: ReadingKind
    import_channels: list[MeasurementChannel]
    export_channels: list[MeasurementChannel]

    @property
    def channels(self) -> list[MeasurementChannel]:
        return self.import_channels + self.export_channels


def format_channel_names(channels: Sequence[MeasurementChannel], max_count: int = 5) -> str:
    return format_labels((channel.name for channel in channels), max_count, "`{}`".format)
