"""The options and the result types that all readers of meter readings share."""

from collections.abc import Iterator
from dataclasses import dataclass, replace
from typing import Literal

import polars as pl

from .tabular.dates import DateOrder
from .tabular.numbers import DecimalMark

ReadingUnit = Literal["W", "kW", "Wh", "kWh", "MWh"]
ReadingKind = Literal["power", "energy", "register"]


@dataclass(frozen=True)
class ReadOptions:
    """Overrides for the properties that a reader otherwise infers from a file."""

    timezone: str | None = None
    """The time zone of naive timestamps. The default is the `timezone` setting, or UTC without settings."""
    unit: ReadingUnit | None = None
    """The unit of values whose header specifies no unit."""
    date_order: DateOrder | None = None
    decimal: DecimalMark | None = None
    """The decimal mark of numbers, or None to infer the mark."""
    columns: tuple[str, ...] = ()
    """The columns or sensors whose sum is the home's aggregate."""
    kind: ReadingKind | None = None
    meter_column: str | None = None
    """The column that identifies the meter, or "none" if the file has one meter."""
    encoding: str | None = None
    """The Python codec name for a text file, or None to detect the encoding."""

    @property
    def effective_timezone(self) -> str:
        return "UTC" if self.timezone is None else self.timezone

    def apply_default_timezone(self, zone: str) -> "ReadOptions":
        """Return these options with `timezone` set to `zone`, unless `timezone` is already set or `zone` is UTC.

        UTC is only the default of the setting, and must not override the conventional time zone of a file format.
        """
        if self.timezone is None and zone != "UTC":
            return replace(self, timezone=zone)
        return self


@dataclass(frozen=True)
class ReadingsFile:
    """All readings of a source, in one table."""

    table: pl.DataFrame
    """The readings, with READING_COLUMNS, in processing order."""
    diagnostics: list[str]
    """Messages for the user about the interpretation of the source."""


@dataclass(frozen=True)
class ReadingsStream:
    """All readings of a source, in chunks."""

    chunks: Iterator[tuple[pl.DataFrame, float]]
    """Tables with READING_COLUMNS, in processing order, each with the fraction of the rows yielded so far."""
    diagnostics: list[str]
    """Messages for the user about the interpretation of the source."""
