"""Write the result files of `disaggregate` incrementally, so that none has to fit in memory."""

from collections.abc import Sequence
from pathlib import Path

import msgspec
import numpy as np
import polars as pl

from ...api.disaggregation import to_rejection_table
from ...api.energy_tables import to_long_table
from ...api.result_tables import ResultTables
from ...processors.meter.result import MeterResult, RejectedInput
from .spreadsheets import write_csv

_encode_lines = msgspec.json.Encoder().encode_lines


class ResultFileWriter:
    """Writes into `output_directory`, and keeps the power and energy in `spill_directory` until `write_tables`."""

    def __init__(self, output_directory: Path, spill_directory: Path, appliances: Sequence[str]) -> None:
        self._output_directory = output_directory
        self._tables = ResultTables(appliances, spill_directory)
        self.event_count = 0
        self.raised_alert_count = 0
        self._append_rejections([])

    @property
    def meter_count(self) -> int:
        return len(self._tables.meter_ids)

    def write_result(self, result: MeterResult) -> None:
        for file_stem, records in (("events", result.events), ("runs", result.runs), ("alerts", result.alerts)):
            with (self._output_directory / f"{file_stem}.jsonl").open("ab") as file:
                file.write(_encode_lines(records))
        self.event_count += len(result.events)
        self.raised_alert_count += sum(alert.state == "raised" for alert in result.alerts)
        if result.rejections:
            self._append_rejections(result.rejections)
        self._tables.add_result(result)

    def write_tables(self) -> None:
        """Write `power.parquet`, `energy.csv` and `energy_daily.csv`, after the last result."""
        self._tables.scan_power().sink_parquet(self._output_directory / "power.parquet", compression="lz4")
        meter_ids = self._tables.meter_ids
        with (
            (self._output_directory / "energy.csv").open("wb") as interval_file,
            (self._output_directory / "energy_daily.csv").open("wb") as daily_file,
        ):
            for end_uses, table in self._tables.iter_energy():
                for file, is_daily in ((interval_file, False), (daily_file, True)):
                    write_csv(to_long_table(table, end_uses, meter_ids, is_daily, _format_times), file, not file.tell())

    def _append_rejections(self, rejections: Sequence[RejectedInput]) -> None:
        with (self._output_directory / "refused.csv").open("ab") as file:
            to_rejection_table(rejections).write_csv(file, include_header=not file.tell())


def _format_times(time_ms: pl.Series) -> pl.Series:
    """Return `time_ms` as ISO 8601 text. Timestamps repeat across meters, so each distinct value is formatted once."""
    distinct_times_ms, inverse_indices = np.unique(time_ms.to_numpy(), return_inverse=True)
    return pl.Series(distinct_times_ms).cast(pl.Datetime("ms")).dt.strftime("%Y-%m-%dT%H:%M:%SZ")[inverse_indices]
