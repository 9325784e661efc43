"""The scaling workloads of simulated readings, as CSV columns or as JSON records. No code was tuned on them."""

import math
from collections.abc import Callable
from dataclasses import dataclass

import numpy as np
import polars as pl

from wattsift.models.power.fleet import SimulatedFleet
from wattsift.processors.core.processor import KeyValue

from .harness import ISO_TIMESTAMP, QUARTER_HOUR_ENERGY_KWH

_START_MS = 1_577_836_800_000  # 2020-01-01
_STRING_FIELDS = ("meter_id", "timestamp", "region")
_LATE_READING_DELAY_MS = 601_000
_READINGS_PER_REGION = 500

# Each rule raises an alert after 30 s above its threshold, and clears it five minutes after the power drops.
_FREQUENT_ALERT_RULES = "".join(
    f"[rules.over_{threshold_w}]\nabove_w = {threshold_w}\nfor_minutes = 0.5\ncool_down_hours = 0\n"
    for threshold_w in (150, 200, 300, 400, 600, 1000, 1500, 2000)
)


@dataclass(frozen=True)
class ReadingWorkload:
    name: str
    generate_readings: Callable[[int], pl.DataFrame]
    """Maps a row count to approximately that many readings, with at least `meter_id`, `time_ms` and `watts`."""
    baseline_row_count: int = 100_000
    rules_toml: str = ""
    is_single_partition: bool = False
    """Whether all records are sent to one partition. Such a workload has no equivalent file."""

    def build_table(self, row_count: int) -> pl.DataFrame:
        """Return `row_count` readings with the columns of a readings file, all as strings."""
        readings = self.generate_readings(row_count)
        table = readings.select("meter_id", ISO_TIMESTAMP, pl.exclude("meter_id", "time_ms"))
        return table.rename({"watts": "power_w"}).cast(pl.String)

    def build_records(self, row_count: int) -> list[KeyValue]:
        """Return `row_count` readings as JSON records. The JSON is built as text, so an invalid number is malformed."""
        table = self.build_table(row_count)
        json_fields = []
        for column_name in table.columns:
            value_template = '"{}"' if column_name in _STRING_FIELDS else "{}"
            json_fields.append(pl.format(f'"{column_name}": {value_template}', column_name))
        json_object = "{" + pl.concat_str(json_fields, separator=", ", ignore_nulls=True) + "}"
        return table.select("meter_id", value=json_object).cast(pl.Binary).rows()


def _generate_fleet_readings(row_count: int, meter_count: int = 200, cadence_s: int = 30) -> pl.DataFrame:
    readings_per_meter = math.ceil(row_count / meter_count)
    return SimulatedFleet(meter_count, cadence_s, _START_MS).generate_readings(0, readings_per_meter).head(row_count)


def _generate_irregular_readings(row_count: int) -> pl.DataFrame:
    """Return about `row_count` readings, 25% each at mean cadences of 2, 10 and 50 s and at 15-minute intervals."""
    rng = np.random.default_rng(0)
    rows_per_group = row_count // 4
    groups = []
    for mean_cadence_s, meter_count in ((2, 8), (10, 40), (50, 200)):
        # Readings are generated at twice the mean rate and jittered, and then a random half is dropped.
        dense_cadence_s = mean_cadence_s // 2
        dense_readings = _generate_fleet_readings(row_count, meter_count, dense_cadence_s)
        jitter_ms = 1000 * rng.integers(dense_cadence_s, size=dense_readings.height)
        jittered_readings = dense_readings.with_columns(
            pl.col("meter_id") + f"-{mean_cadence_s}", pl.col("time_ms") + jitter_ms
        )
        groups.append(jittered_readings.filter(rng.random(row_count) < 0.5).head(rows_per_group))
    interval_readings = _generate_fleet_readings(rows_per_group, meter_count=500, cadence_s=900).select(
        pl.col("meter_id") + "-900", "time_ms", energy_kwh=QUARTER_HOUR_ENERGY_KWH.round(3)
    )
    groups.append(interval_readings)

    # Sorting by the index within each group interleaves the groups.
    indexed_groups = [group.with_columns(index_in_group=pl.int_range(pl.len())) for group in groups]
    return pl.concat(indexed_groups, how="diagonal").sort("index_in_group", maintain_order=True).drop("index_in_group")


def _generate_partly_invalid_readings(row_count: int) -> pl.DataFrame:
    """Return `row_count` readings, of which 10% have a timestamp in 1970, a 601 s delay or a non-numeric power."""
    # Three of the 30 equally likely codes select an error.
    error_code = pl.lit(pl.Series(np.random.default_rng(0).integers(30, size=row_count)))
    has_invalid_timestamp = error_code == 0
    is_late = error_code == 1
    has_invalid_power = error_code == 2
    time_ms = pl.col("time_ms")
    late_time_ms = time_ms - _LATE_READING_DELAY_MS
    return _generate_fleet_readings(row_count).with_columns(
        time_ms=pl.when(has_invalid_timestamp).then(0).when(is_late).then(late_time_ms).otherwise(time_ms),
        watts=pl.when(has_invalid_power).then(pl.lit("error")).otherwise(pl.col("watts").cast(pl.String)),
    )


def _generate_regional_readings(row_count: int) -> pl.DataFrame:
    """Return readings in which every meter has its own region, so that the region count grows with `row_count`."""
    readings = _generate_fleet_readings(row_count, meter_count=max(row_count // _READINGS_PER_REGION, 1))
    return readings.with_columns(region=pl.col("meter_id").str.replace("sim", "region"))


FLEET_WORKLOAD = ReadingWorkload("200 meters at 30 s", _generate_fleet_readings)
READING_WORKLOADS = (
    FLEET_WORKLOAD,
    ReadingWorkload(
        "One meter at 60 s, up to two years",
        lambda row_count: _generate_fleet_readings(row_count, meter_count=1, cadence_s=60),
    ),
    ReadingWorkload(
        "Meters with one reading each",
        lambda row_count: _generate_fleet_readings(row_count, meter_count=row_count),
        baseline_row_count=50_000,
    ),
    ReadingWorkload("One hot partition", _generate_fleet_readings, is_single_partition=True),
    ReadingWorkload("Irregular and mixed rates", _generate_irregular_readings),
    ReadingWorkload("A tenth of the readings bad", _generate_partly_invalid_readings),
    ReadingWorkload("Many alerts", _generate_fleet_readings, rules_toml=_FREQUENT_ALERT_RULES),
    ReadingWorkload("200 regions, and then 2,000", _generate_regional_readings),
)
