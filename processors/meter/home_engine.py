"""Compute each home's energy by end use, and its alerts, from settled power and from interval readings."""

from collections.abc import Sequence
from functools import partial
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from ...schemas.alerts import Alert
from ...schemas.energy import INTERVAL_END_USES
from ...schemas.regions import DEFAULT_REGION
from ..alerts.evaluator import AlertEvaluator, build_rule_keys
from ..alerts.state import DAY_OBSERVATION, INTERVAL_OBSERVATION, OBSERVATION_DTYPE, POWER_OBSERVATION, Observations
from ..core.calendar import build_calendar
from ..core.readings import END_OF_STREAM_MS, ReleasedReadings, SettledSteps
from ..core.state_table import StateTable
from ..energy import output_buffer
from ..energy.daily_aggregates import DailyAggregates
from ..energy.interval_store import IntervalRows, IntervalStore
from ..energy.interval_table import IntervalTable
from ..energy.interval_upsert import IntervalReadings, upsert_intervals
from ..energy.output_buffer import EnergyRows, OutputBuffer, collect_kernel_rows, get_row_size
from ..energy.power_integration import PowerIntegrationState, count_open_quarters, integrate_power
from ..energy.rollup import EnergyDeltas
from ..energy.source_coverage import SourceCoverageArray
from ..energy.weather import WeatherStore
from ..power.engine import LiveInference
from .home_state import HomeLayout, HomeRows
from .model_set import ModelSet
from .settings import MeterSettings

_JOULES_PER_MILLIWATT_HOUR = 3.6

# These estimates only size the first output buffer.
_POWER_READINGS_PER_OUTPUT_ROW = 8
_OUTPUT_ROWS_PER_INTERVAL = 3


class ReadingOrigins(NamedTuple):
    """The home, the input record and the region of each reading, as columns."""

    home: NDArray[np.int32]
    """The row index of each reading's home in `HomeEngine.table`."""
    record_index: NDArray[np.int64]
    region_index: NDArray[np.int64]
    """An index into `regions`."""
    regions: Sequence[str]


class EnergyResult(NamedTuple):
    """The result of processing a batch of readings from one source."""

    energy_rows: EnergyRows
    deltas: EnergyDeltas
    observations: Observations
    """The input of `HomeEngine.evaluate_alerts`."""
    zone: NDArray[np.int64]
    """The time zone index of each reading."""


class HomeEngine:
    """The energy and alert state of one partition's homes. Up to `interval_cache_rows` interval rows are unpacked."""

    def __init__(
        self, model_set: ModelSet, settings: MeterSettings, interval_cache_rows: int, partition: int = 0
    ) -> None:
        manifest = model_set.power_model.manifest
        appliances = model_set.power_model.appliance_names
        self._settings = settings
        self._calendar = build_calendar(settings.timezone_names)
        self._step_ms = manifest.step_s * 1000
        self._frame_s = manifest.step_s * manifest.steps_per_frame
        self._prices = settings.tariff.build_price_table() if settings.tariff else np.empty((0, 7, 96))
        self._heat_pump_weights = model_set.heat_pump_model.weights

        self.layout = HomeLayout(
            appliances=appliances,
            rules=build_rule_keys(model_set.rules),
            open_quarter_count=count_open_quarters(settings.max_gap_s),
            is_priced=bool(settings.tariff),
        )
        self.table = StateTable(self.layout.build_row_dtype())
        self.interval_table = IntervalTable(interval_cache_rows)
        self.weather = WeatherStore(settings.heating_base_c, settings.cooling_base_c)
        self.alert_evaluator = AlertEvaluator(model_set.rules, appliances, self.table, self._calendar, partition)

    @property
    def source_coverage(self) -> SourceCoverageArray:
        """The source coverage column of the home table. It is a view, valid until the table grows."""
        return self.table.rows["source_coverage"]

    def process_power(
        self, live_inference: LiveInference, settled_steps: SettledSteps, origins: ReadingOrigins
    ) -> EnergyResult:
        """Integrate the released readings of `live_inference` and `settled_steps`. `origins` has one row per input."""
        zone_indices = self._update_zones(origins)
        energy_rows, spans = self._integrate_power(
            live_inference.released_readings, settled_steps, origins, zone_indices, final=False
        )

        start_ms, length_ms, power_w = spans
        reading_index = live_inference.released_readings["trigger_index"].astype(np.int64)
        net_j = np.rint(power_w * length_ms / 1000)
        import_j = np.maximum(net_j, 0)
        deltas = EnergyDeltas(
            reading_index=reading_index,
            time_ms=start_ms.astype(np.int64),
            import_j=import_j,
            export_j=import_j - net_j,
            covered_ms=length_ms,
        )

        frames = live_inference.frames
        frame_reading_index = reading_index[frames.trigger_index]
        observations = np.zeros(len(frame_reading_index), OBSERVATION_DTYPE)
        observations["home"] = origins.home[frame_reading_index]
        observations["zone"] = zone_indices[frame_reading_index]
        observations["kind"] = POWER_OBSERVATION
        observations["record_index"] = origins.record_index[frame_reading_index]
        observations["start_s"] = frames.start_ms // 1000
        observations["length_s"] = self._frame_s
        observations["mean_w"] = frames.mean_w.mean(axis=1)
        observations["on_bitmask"] = live_inference.on_bitmask
        is_day = energy_rows.rows[:, output_buffer.KIND] == output_buffer.DAY
        if is_day.any():
            day_observations = _build_observations(energy_rows, zone_indices, is_selected=is_day)
            observations = _merge_observations([observations, day_observations])
        return EnergyResult(energy_rows, deltas, observations, zone_indices)

    def process_intervals(
        self, readings: IntervalReadings, origins: ReadingOrigins
    ) -> tuple[EnergyResult, NDArray[np.uint8]]:
        """Upsert interval and register `readings`, and return the result and the status code of each reading."""
        zone_indices = self._update_zones(origins)
        rows, status_codes = self._upsert_intervals(readings, origins, zone_indices)
        energy_rows = self._build_energy_rows("intervals", INTERVAL_END_USES, rows, origins)

        delta_rows = rows[rows[:, output_buffer.KIND] == output_buffer.DELTA]
        deltas = EnergyDeltas(
            reading_index=delta_rows[:, output_buffer.READING_INDEX].astype(np.int64),
            time_ms=delta_rows[:, output_buffer.START].astype(np.int64),
            import_j=np.rint(delta_rows[:, output_buffer.IMPORT_COLUMN] * _JOULES_PER_MILLIWATT_HOUR),
            export_j=np.rint(delta_rows[:, output_buffer.EXPORT_COLUMN] * _JOULES_PER_MILLIWATT_HOUR),
            covered_ms=delta_rows[:, output_buffer.COVERED_MS_COLUMN].copy(),
        )
        observations = _build_observations(energy_rows, zone_indices)
        return EnergyResult(energy_rows, deltas, observations, zone_indices), status_codes

    def evaluate_alerts(self, results: Sequence[EnergyResult]) -> list[Alert]:
        """Return the alerts that `results` raise or clear. Pass all results for one range of records in one call."""
        if not results:
            return []
        observations = _merge_observations([result.observations for result in results])
        return self.alert_evaluator.evaluate_observations(observations)

    def flush_power(
        self, meter_ids: Sequence[str], released_readings: ReleasedReadings, settled_steps: SettledSteps, final: bool
    ) -> EnergyRows:
        """Integrate the readings and steps that `PowerEngine.flush_meters` produced for `meter_ids`.

        Incomplete quarter-hours and days remain open unless `final` is true.
        """
        origins, zone_indices = self._build_flush_origins(meter_ids)
        energy_rows, _ = self._integrate_power(released_readings, settled_steps, origins, zone_indices, final)
        return energy_rows

    def flush_intervals(self, meter_ids: Sequence[str]) -> EnergyRows:
        """Publish the open register intervals and the incomplete days of the interval meters among `meter_ids`."""
        meter_ids = [meter_id for meter_id in meter_ids if meter_id in self.interval_table.row_by_id]
        origins, zone_indices = self._build_flush_origins(meter_ids)
        if meter_ids:
            end_of_stream_ms = np.full(len(meter_ids), END_OF_STREAM_MS)
            zeros = np.zeros(len(meter_ids))
            sentinels = IntervalReadings(
                meter=self.interval_table.get_or_create_rows(meter_ids),
                time_ms=end_of_stream_ms,
                energy_kwh=zeros,
                export_kwh=zeros,
                length_s=zeros,
                origin=np.arange(len(meter_ids)),
                received_ms=end_of_stream_ms,
            )
            rows, _ = self._upsert_intervals(sentinels, origins, zone_indices)
        else:
            rows = np.empty((0, get_row_size(len(INTERVAL_END_USES))))
        return self._build_energy_rows("intervals", INTERVAL_END_USES, rows, origins)

    def _build_flush_origins(self, meter_ids: Sequence[str]) -> tuple[ReadingOrigins, NDArray[np.int64]]:
        """Return the origins and the stored time zone indices for one sentinel reading for each of `meter_ids`."""
        home_indices = self.table.get_or_create_rows(meter_ids)
        zeros = np.zeros(len(meter_ids), np.int64)
        origins = ReadingOrigins(home_indices, record_index=zeros, region_index=zeros, regions=[DEFAULT_REGION])
        return origins, self.table.rows["zone"][home_indices].astype(np.int64)

    def _update_zones(self, origins: ReadingOrigins) -> NDArray[np.int64]:
        """Return the time zone index of each reading in `origins`, and store the index in the reading's home row."""
        zone_indices = self._settings.get_timezone_indices(origins.regions)[origins.region_index]
        self.table.rows["zone"][origins.home] = zone_indices
        return zone_indices

    def _integrate_power(
        self,
        released_readings: ReleasedReadings,
        settled_steps: SettledSteps,
        origins: ReadingOrigins,
        zone_indices: NDArray[np.int64],
        final: bool,
    ) -> tuple[EnergyRows, NDArray[np.float64]]:
        """Integrate `released_readings` and `settled_steps`, and return the closed quarter-hours and days.

        The second result is the `spans` array that `integrate_power` writes.
        """
        home_rows = self.table.rows
        integration_state = PowerIntegrationState(
            states=home_rows["integration_state"],
            open_quarters=home_rows["open_quarters"],
            step_ms=self._step_ms,
            max_gap_ms=round(self._settings.max_gap_s * 1000),
            is_final=final,
        )
        spans = np.zeros((3, len(released_readings)))

        def run_kernel(start_index: int, buffer: OutputBuffer) -> int:
            aggregates = self._build_daily_aggregates(home_rows, buffer)
            return integrate_power(
                start_index,
                released_readings,
                settled_steps,
                origins.home,
                zone_indices,
                integration_state,
                aggregates,
                spans,
            )

        end_uses = self.layout.end_uses
        expected_row_count = len(released_readings) // _POWER_READINGS_PER_OUTPUT_ROW
        rows = collect_kernel_rows(run_kernel, range(len(released_readings)), expected_row_count, len(end_uses))
        return self._build_energy_rows("power", end_uses, rows, origins), spans

    def _upsert_intervals(
        self, readings: IntervalReadings, origins: ReadingOrigins, zone_indices: NDArray[np.int64]
    ) -> tuple[NDArray[np.float64], NDArray[np.uint8]]:
        """Run `upsert_intervals`, and return its output rows and status codes, both in the order of `readings`.

        The kernel gets the readings sorted by meter, so that each meter's row is loaded into the cache once.
        """
        sort_indices = readings.meter.argsort(kind="stable")
        sorted_readings = IntervalReadings._make(column[sort_indices] for column in readings)
        sorted_zone_indices = zone_indices[sort_indices]
        sorted_status_codes = np.zeros(len(sort_indices), np.uint8)
        weather_lookup = self.weather.build_lookup(
            origins.regions, origins.region_index[sort_indices], sorted_readings.time_ms
        )
        cached_rows = self.interval_table.cached_rows
        max_ahead_ms = round(self._settings.max_ahead_s * 1000)

        def run_kernel(cached_readings: IntervalReadings, start_index: int, buffer: OutputBuffer) -> int:
            store = IntervalStore(
                buffer_header=cached_rows["buffer_header"],
                registers=cached_rows["registers"],
                weather_fits=cached_rows["weather_fits"],
                hvac_shares=cached_rows["hvac_shares"],
                heat_pump_summary=cached_rows["heat_pump_summary"],
                slots=cached_rows["slots"],
                daily_aggregates=self._build_daily_aggregates(cached_rows, buffer),
                weather_lookup=weather_lookup,
                heat_pump_weights=self._heat_pump_weights,
                is_timestamp_at_end=self._settings.interval_stamp == "end",
            )
            return upsert_intervals(
                start_index, cached_readings, sorted_zone_indices, store, max_ahead_ms, sorted_status_codes
            )

        cache_indices = np.empty_like(sorted_readings.meter)
        row_chunks = []
        for index_range in self.interval_table.split_into_ranges(sorted_readings.meter):
            chunk_slice = slice(index_range.start, index_range.stop)
            cache_indices[chunk_slice] = self.interval_table.load_into_cache(sorted_readings.meter[chunk_slice])
            # The kernel reads `meter` as an index into the cache, and stops at the end of that column.
            kernel = partial(run_kernel, sorted_readings._replace(meter=cache_indices[: index_range.stop]))
            expected_row_count = _OUTPUT_ROWS_PER_INTERVAL * len(index_range)
            row_chunks.append(collect_kernel_rows(kernel, index_range, expected_row_count, len(INTERVAL_END_USES)))

        rows = np.concatenate(row_chunks)
        reading_index = sort_indices[rows[:, output_buffer.READING_INDEX].astype(np.intp)]
        rows[:, output_buffer.READING_INDEX] = reading_index
        status_codes = np.empty_like(sorted_status_codes)
        status_codes[sort_indices] = sorted_status_codes
        return rows.take(reading_index.argsort(kind="stable"), axis=0), status_codes

    def _build_daily_aggregates(self, rows: HomeRows | IntervalRows, buffer: OutputBuffer) -> DailyAggregates:
        return DailyAggregates(
            days=rows["days"],
            totals=rows["daily_totals"],
            calendar=self._calendar,
            prices=self._prices,
            output_buffer=buffer,
        )

    def _build_energy_rows(
        self, source: str, end_uses: Sequence[str], rows: NDArray[np.float64], origins: ReadingOrigins
    ) -> EnergyRows:
        """Select the INTERVAL and DAY rows of a kernel's output `rows`, and attach their homes and input records."""
        rows = rows[rows[:, output_buffer.KIND] <= output_buffer.DAY]
        reading_index = rows[:, output_buffer.READING_INDEX].astype(np.intp)
        return EnergyRows(
            source=source,
            end_uses=end_uses,
            is_priced=self.layout.is_priced,
            rows=rows,
            home=origins.home[reading_index],
            record_index=origins.record_index[reading_index],
        )


def _build_observations(
    energy_rows: EnergyRows, zone_indices: NDArray[np.int64], is_selected: NDArray[np.bool_] | None = None
) -> Observations:
    """Return an observation for each of `energy_rows` that has IS_NEW_OBSERVATION set and is in the mask `is_selected`.

    `zone_indices` has one element per reading. Without a mask, every row is selected.
    """
    is_observed = energy_rows.rows[:, output_buffer.IS_NEW_OBSERVATION] > 0
    if is_selected is not None:
        is_observed &= is_selected
    rows = energy_rows.rows[is_observed]
    observations = np.zeros(len(rows), OBSERVATION_DTYPE)
    if not len(rows):
        return observations

    is_day = rows[:, output_buffer.KIND] == output_buffer.DAY
    start_ms = rows[:, output_buffer.START]
    end_ms = rows[:, output_buffer.END]
    # An interval's mean power is net of export, like a power reading. A day's mean power counts only the import.
    import_mwh = rows[:, output_buffer.IMPORT_COLUMN]
    energy_mwh = np.where(is_day, import_mwh, import_mwh - rows[:, output_buffer.EXPORT_COLUMN])
    observations["home"] = energy_rows.home[is_observed]
    observations["zone"] = zone_indices[rows[:, output_buffer.READING_INDEX].astype(np.intp)]
    observations["kind"] = np.where(is_day, DAY_OBSERVATION, INTERVAL_OBSERVATION)
    observations["record_index"] = energy_rows.record_index[is_observed]
    observations["start_s"] = start_ms // 1000
    observations["length_s"] = (end_ms - start_ms) // 1000
    observations["mean_w"] = energy_mwh * 3600 / rows[:, output_buffer.COVERED_MS_COLUMN]
    observations["min_w"] = rows[:, output_buffer.DAILY_MIN_W]
    return observations


def _merge_observations(observation_arrays: list[Observations]) -> Observations:
    """Return the stable merge of `observation_arrays`, each of which is sorted by `record_index`."""
    non_empty_arrays = [array for array in observation_arrays if len(array)]
    if not non_empty_arrays:
        return observation_arrays[0]
    if len(non_empty_arrays) == 1:
        return non_empty_arrays[0]
    # The rows are copied as opaque bytes, because NumPy copies structured rows field by field, which is slower.
    raw_rows = np.concatenate([array.view(f"V{OBSERVATION_DTYPE.itemsize}") for array in non_empty_arrays])
    sort_indices = raw_rows.view(OBSERVATION_DTYPE)["record_index"].argsort(kind="stable")
    return raw_rows[sort_indices].view(OBSERVATION_DTYPE)
