"""Accumulate the processor's power and energy in parts, and return them as tables at the end of the input."""

from collections import defaultdict
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import NamedTuple

import numpy as np
import polars as pl
from numpy.typing import NDArray

from ..processors.core.readings import SettledSteps
from ..processors.energy.output_buffer import EnergyRows
from ..processors.meter.file_rules.source_overlap import assign_overlap_groups, resolve_source_overlap, to_overlap_rows
from ..processors.meter.result import MeterResult
from ..schemas.energy import OTHER_END_USE
from .energy_tables import ENERGY_KEY_COLUMNS, select_latest_revisions, to_utc_datetimes, to_wide_table

_STEPS_PER_PART = 1 << 19
_ENERGY_ROWS_PER_PART = 1 << 17

_StoredTable = pl.DataFrame | Path


class _EnergyPart(NamedTuple):
    source: str
    end_uses: Sequence[str]
    """The end uses of `source`, excluding OTHER_END_USE."""
    table: _StoredTable


class _GroupedRowBuffer:
    """Rows of floats by group id, in memory or, with `spill_directory`, in one file for each group."""

    def __init__(self, spill_directory: Path | None) -> None:
        self._spill_directory = spill_directory
        self._bytes_by_group: dict[int, bytearray] = defaultdict(bytearray)
        self._column_count = 0

    def append_rows(self, group_id: int, rows: NDArray[np.float64]) -> None:
        self._column_count = rows.shape[1]
        if self._spill_directory is None:
            self._bytes_by_group[group_id] += rows.tobytes()
        else:
            with (self._spill_directory / f"group-{group_id}").open("ab") as file:
                file.write(rows.tobytes())

    def read_rows(self, group_id: int) -> NDArray[np.float64]:
        if self._spill_directory is None:
            values = np.frombuffer(self._bytes_by_group[group_id])
        else:
            values = np.fromfile(self._spill_directory / f"group-{group_id}")
        return values.reshape(-1, self._column_count)


class ResultTables:
    """Stores result parts in memory, or in files in `spill_directory` if set. Each part is sorted by meter and time."""

    def __init__(self, appliances: Sequence[str], spill_directory: Path | None = None) -> None:
        self._appliances = appliances
        self._spill_directory = spill_directory
        self._spilled_count = 0
        self._power_meter_ids: Sequence[str] = []
        self._home_meter_ids: Sequence[str] = []
        self._pending_steps: list[SettledSteps] = []
        self._pending_energy: dict[str, list[EnergyRows]] = {"power": [], "intervals": []}
        self._power_parts: list[_StoredTable] = []
        self._energy_parts: list[_EnergyPart] = []
        self._revised_keys: list[pl.DataFrame] = []
        self._day_counts: list[pl.DataFrame] = []

    @property
    def meter_ids(self) -> pl.Series:
        """The ids that the `home` of a wide energy table indexes."""
        return pl.Series(self._home_meter_ids, dtype=pl.String)

    def add_result(self, result: MeterResult) -> None:
        # No meter of a file is ever removed, so the latest lists of ids are valid for all earlier results too.
        self._power_meter_ids = result.power_meter_ids
        self._home_meter_ids = result.home_meter_ids
        if result.settled:
            self._pending_steps.append(result.settled)
        if sum(len(steps.meter) for steps in self._pending_steps) >= _STEPS_PER_PART:
            self._store_pending_steps()
        for energy_rows in result.energy_rows:
            pending_energy = self._pending_energy[energy_rows.source]
            pending_energy.append(energy_rows)
            if sum(len(pending_rows.rows) for pending_rows in pending_energy) >= _ENERGY_ROWS_PER_PART:
                self._store_pending_energy(energy_rows.source)

    def scan_power(self) -> pl.LazyFrame:
        """Return the table of `power.parquet`."""
        self._store_pending_steps()
        paths = [part for part in self._power_parts if isinstance(part, Path)]
        power = pl.scan_ipc(paths, glob=False) if paths else pl.concat(map(_load_table, self._power_parts)).lazy()
        meter_ids = pl.Series(self._power_meter_ids, dtype=pl.String)
        return power.with_columns(meter_id=pl.lit(meter_ids).gather("meter_id"))

    def iter_energy(self) -> Iterator[tuple[list[str], pl.DataFrame]]:
        """Yield pairs of end use names and a wide table, with superseded revisions and source overlap removed."""
        for source in self._pending_energy:
            self._store_pending_energy(source)
        groups = assign_overlap_groups(pl.concat(self._day_counts))
        all_end_uses = [*dict.fromkeys(name for part in self._energy_parts for name in part.end_uses), OTHER_END_USE]
        # The rows of the meters that have both sources are gathered from all the parts, a group of meters at a time.
        overlap_buffer = _GroupedRowBuffer(self._spill_directory)
        for part, table in self._iter_latest_revisions():
            end_uses = [*part.end_uses, OTHER_END_USE]
            if groups.height:
                for (group_id,), group_table in table.join(groups, "home").partition_by("group", as_dict=True).items():
                    rows = to_overlap_rows(group_table, part.source, end_uses, all_end_uses)
                    overlap_buffer.append_rows(group_id, rows)
                table = table.join(groups, "home", "anti", maintain_order="left")
            yield end_uses, table
        for group_id in groups["group"].unique(maintain_order=True):
            yield all_end_uses, resolve_source_overlap(overlap_buffer.read_rows(group_id), len(all_end_uses))

    def _iter_latest_revisions(self) -> Iterator[tuple[_EnergyPart, pl.DataFrame]]:
        """Yield each energy part with its table, excluding the rows that a later part revises."""
        latest_revisions = (
            pl.concat(self._revised_keys).group_by("source", *ENERGY_KEY_COLUMNS).agg(latest=pl.max("revision"))
        )
        for part in self._energy_parts:
            table = _load_table(part.table)
            table = table.join(
                latest_revisions.filter(source=part.source), ENERGY_KEY_COLUMNS, "left", maintain_order="left"
            )
            yield part, table.filter(pl.col("revision") == pl.col("latest").fill_null(0))

    def _store_pending_steps(self) -> None:
        if not self._pending_steps:
            return
        steps = SettledSteps.concatenate(self._pending_steps)
        self._pending_steps = []
        sort_indices = np.argsort(steps.meter, kind="stable")
        is_on = steps.is_on.take(sort_indices, axis=0)
        power_w = steps.power_w.take(sort_indices, axis=0)
        columns = {
            "meter_id": steps.meter[sort_indices],
            "timestamp": to_utc_datetimes(pl.Series(steps.start_ms[sort_indices])),
            "aggregate_w": steps.aggregate_w[sort_indices],
        }
        for appliance_index, appliance in enumerate(self._appliances):
            columns[f"{appliance}_w"] = power_w[:, appliance_index]
            columns[f"{appliance}_on"] = is_on[:, appliance_index]
        self._power_parts.append(self._store_table(pl.DataFrame(columns)))

    def _store_pending_energy(self, source: str) -> None:
        pending_energy = self._pending_energy[source]
        if not pending_energy:
            return
        self._pending_energy[source] = []
        table = select_latest_revisions(pl.concat(map(to_wide_table, pending_energy)))
        revised_rows = table.filter(pl.col("revision") > 0)
        self._revised_keys.append(revised_rows.select(*ENERGY_KEY_COLUMNS, "revision", source=pl.lit(source)))
        self._day_counts.append(table.filter("is_day")["home"].value_counts().with_columns(source=pl.lit(source)))
        self._energy_parts.append(_EnergyPart(source, pending_energy[0].end_uses, self._store_table(table)))

    def _store_table(self, table: pl.DataFrame) -> _StoredTable:
        if self._spill_directory is None:
            return table
        self._spilled_count += 1
        path = self._spill_directory / f"{self._spilled_count}.arrow"
        table.write_ipc(path)
        return path


def _load_table(stored_table: _StoredTable) -> pl.DataFrame:
    # Reading the bytes avoids a memory map, whose pages would count towards the process's memory.
    return pl.read_ipc(stored_table.read_bytes()) if isinstance(stored_table, Path) else stored_table
