"""Count the alerts of the default rules in real homes, and measure their recall on faults injected into those homes."""

from collections import Counter
from collections.abc import Callable, Iterator, Sequence
from functools import partial
from pathlib import Path
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from benchmarks.harness import run_data_benchmarks
from benchmarks.real_meters import (
    FLEET_INTERVALS_S,
    MeterSeries,
    get_mains_series,
    load_fleet,
    load_real_homes,
    process_meter_series,
)
from wattsift.models.power.ground_truth import compute_true_states, get_activation_rule
from wattsift.models.power.homes import LabelledHome
from wattsift.reports.comparison import SECONDS_PER_MONTH
from wattsift.reports.writers.markdown import format_markdown_table
from wattsift.schemas.alerts import Alert
from wattsift.schemas.times import DAY_MS, to_epoch_ms

_HOUR_MS = 3_600_000
_MAX_FAULTS_PER_HOME = 8
_MAX_LOAD_CHANGES_PER_HOME = 2
_APPLIANCE_ALERT_KINDS = ("left_on", "fridge_stopped", "fridge_never_stops")
_COUNTED_ALERT_KINDS = (*_APPLIANCE_ALERT_KINDS, "overload", "always_on_jump", "high_month")
_FRIDGE_ON_W = 50
_FRIDGE_STEP_READINGS = 20
_ALIGNED_START_MS = 10**12
"""The common start time to which the submetered homes are shifted, so that their readings overlap in time."""
_LONDON_SILENCE_START_MS = 1_365_000_000_000
_MIN_LONDON_COVERAGE_S = 3e7

_Times = NDArray[np.int64]
_Powers = NDArray[np.float64]
_PowerTransform = Callable[[_Times, _Powers], _Powers]
"""Maps the times and the power of the readings during a fault to the faulty power."""


class InjectedFault(NamedTuple):
    kind_prefix: str
    """The prefix of the `Alert.kind` values that count as a detection of the fault."""
    original: MeterSeries
    """The meter's readings without the fault."""
    faulty: MeterSeries
    """The meter's readings with the fault, which lasts from `start_ms` to `end_ms`."""
    start_ms: int
    end_ms: int
    other_meters: Sequence[MeterSeries] = ()
    """The unmodified meters that are processed in the same partition as `original` and `faulty`."""


def collect_raised_alerts(meters: Sequence[MeterSeries]) -> list[Alert]:
    return [alert for result in process_meter_series(meters) for alert in result.alerts if alert.state == "raised"]


def measure_false_alerts(data_directory: Path) -> str:
    """Return a Markdown table of the alert counts by kind for the unmodified data sets in `data_directory`."""
    submetered_meters = [get_mains_series(home) for home in load_real_homes(data_directory)]
    data_sets: dict[str, list[MeterSeries]] = {}
    for meter in submetered_meters:
        data_sets.setdefault(meter.name.split("/")[0], []).append(meter)
    for fleet_name in FLEET_INTERVALS_S:
        data_sets[fleet_name] = load_fleet(data_directory, fleet_name)
    alert_counts_by_meter = {
        meter.name: Counter(alert.kind for alert in collect_raised_alerts([meter]))
        for meters in data_sets.values()
        for meter in meters
    }

    rows = [["", "Home-months", "Appliance alerts a month", *(f"`{kind}`" for kind in _COUNTED_ALERT_KINDS)]]
    for data_set_name, meters in {"**All submetered homes**": submetered_meters, **data_sets}.items():
        home_months = sum(meter.durations_s.sum() for meter in meters) / SECONDS_PER_MONTH
        alert_counts = sum((alert_counts_by_meter[meter.name] for meter in meters), Counter())
        monthly_rate = sum(alert_counts[kind] for kind in _APPLIANCE_ALERT_KINDS) / home_months
        rate_text = "" if data_set_name in FLEET_INTERVALS_S else f"{monthly_rate:.2f}"
        rows.append(
            [
                data_set_name,
                f"{home_months:,.1f}",
                rate_text,
                *(str(alert_counts[kind]) for kind in _COUNTED_ALERT_KINDS),
            ]
        )
    return format_markdown_table(rows)


def _inject_fault(
    kind_prefix: str, meter: MeterSeries, start_ms: int, duration_ms: int, history_ms: int, transform: _PowerTransform
) -> InjectedFault:
    """Apply `transform` to `meter` for `duration_ms` from `start_ms`, keeping `history_ms` of earlier readings."""
    end_ms = start_ms + duration_ms
    original_meter = meter.slice_time_range(start_ms - history_ms, end_ms + _HOUR_MS)
    is_faulty = (start_ms <= original_meter.time_ms) & (original_meter.time_ms < end_ms)
    faulty_w = original_meter.watts.copy()
    faulty_w[is_faulty] = transform(original_meter.time_ms[is_faulty], faulty_w[is_faulty])
    return InjectedFault(kind_prefix, original_meter, original_meter._replace(watts=faulty_w), start_ms, end_ms)


def _sample_start_times(
    meter: MeterSeries, candidates_ms: _Times, duration_ms: int, history_ms: int, rng: np.random.Generator
) -> list[int]:
    """Return a sample of the `candidates_ms` at which readings cover 90% of `history_ms` and 99% of `duration_ms`."""
    cumulative_coverage_ms = np.append(0, meter.durations_s.cumsum() * 1000)

    def get_coverage_ms(offset_ms: int) -> NDArray[np.float64]:
        return cumulative_coverage_ms[meter.time_ms.searchsorted(candidates_ms + offset_ms)]

    has_history = get_coverage_ms(0) - get_coverage_ms(-history_ms) >= 0.9 * history_ms
    is_fault_covered = get_coverage_ms(duration_ms) - get_coverage_ms(0) >= 0.99 * duration_ms
    return rng.permutation(candidates_ms[has_history & is_fault_covered])[:_MAX_FAULTS_PER_HOME].tolist()


def _generate_left_on_faults(
    home: LabelledHome, appliance: str, is_repeating: bool, rng: np.random.Generator
) -> Iterator[InjectedFault]:
    """Yield faults that extend runs of `appliance` in `home`.

    The run repeats for 8 hours if `is_repeating`. Otherwise, `appliance` draws its full power for 4 hours.
    """
    meter = get_mains_series(home)
    appliance_w = np.nan_to_num(home.appliances_w[appliance])
    step_s = float(np.median(np.diff(home.time_ms))) / 1000
    is_on = compute_true_states(appliance_w, get_activation_rule(appliance, appliance_w), step_s)
    start_indices, stop_indices = np.flatnonzero(np.diff(is_on, prepend=False, append=False)).reshape(-1, 2).T
    run_starts_ms = home.time_ms[start_indices]
    duration_ms = _HOUR_MS * (8 if is_repeating else 4)
    full_power_w = np.percentile(appliance_w[is_on], 95) if is_on.any() else 0

    def extend_run(run_slice: slice, time_ms: _Times, mains_w: _Powers) -> _Powers:
        run_times_ms = home.time_ms[run_slice]
        is_after_run = time_ms > run_times_ms[-1]
        if is_repeating:
            period_ms = run_times_ms[-1] - run_times_ms[0] + 1
            wrapped_times_ms = run_times_ms[0] + (time_ms - run_times_ms[0]) % period_ms
            repeated_w = appliance_w[run_slice][run_times_ms.searchsorted(wrapped_times_ms)]
            return mains_w + np.where(is_after_run, repeated_w, 0)
        shortfall_w = (full_power_w - np.interp(time_ms, home.time_ms, appliance_w)).clip(0)
        return mains_w + np.where(is_after_run, full_power_w, shortfall_w)

    for start_ms in _sample_start_times(meter, run_starts_ms, duration_ms, 2 * _HOUR_MS, rng):
        run_index = run_starts_ms.searchsorted(start_ms)
        transform = partial(extend_run, slice(start_indices[run_index], stop_indices[run_index]))
        yield _inject_fault("left_on", meter, start_ms, duration_ms, 45 * DAY_MS, transform)


def _generate_fridge_faults(home: LabelledHome, is_running: bool, rng: np.random.Generator) -> Iterator[InjectedFault]:
    """Yield 36-hour faults in which the fridge of `home` draws its running power if `is_running`, or else 0 W."""
    meter = get_mains_series(home)
    fridge_w = np.interp(meter.time_ms, home.time_ms, np.nan_to_num(home.appliances_w["fridge"]))
    fridge_steps_w = fridge_w[_FRIDGE_STEP_READINGS:] - fridge_w[:-_FRIDGE_STEP_READINGS]
    mains_steps_w = meter.watts[_FRIDGE_STEP_READINGS:] - meter.watts[:-_FRIDGE_STEP_READINGS]
    is_switch_off = fridge_steps_w < -_FRIDGE_ON_W
    if meter.durations_s.sum() < 3 * 86_400 or not is_switch_off.any():
        return
    # The submeter and the mains are calibrated differently, so the fridge is scaled to match the steps in the mains.
    fridge_w = fridge_w * np.median(mains_steps_w[is_switch_off] / fridge_steps_w[is_switch_off])
    constant_w = np.median(fridge_w[fridge_w > _FRIDGE_ON_W]) if is_running else 0

    def replace_fridge_power(time_ms: _Times, mains_w: _Powers) -> _Powers:
        return mains_w - np.interp(time_ms, meter.time_ms, fridge_w) + constant_w

    duration_ms = 36 * _HOUR_MS
    for start_ms in _sample_start_times(meter, meter.time_ms[::1000], duration_ms, 2 * DAY_MS, rng):
        yield _inject_fault("fridge", meter, start_ms, duration_ms, 14 * DAY_MS, replace_fridge_power)


def _generate_load_faults(
    kind: str, meters: Sequence[MeterSeries], duration_ms: int, history_ms: int, transform: _PowerTransform
) -> Iterator[InjectedFault]:
    """Yield faults that apply `transform` to each of `meters` for `duration_ms`, from random start times.

    If `kind` is "high_month", each start time is the start of a calendar month.
    """
    rng = np.random.default_rng(0)
    for meter in meters:
        if kind == "high_month":
            months = np.unique(meter.time_ms.astype("M8[ms]").astype("M8[M]"))
            candidates_ms = months.astype("M8[ms]").astype(np.int64)
        else:
            candidates_ms = meter.time_ms[::97]
        start_times_ms = _sample_start_times(meter, candidates_ms, duration_ms, history_ms, rng)
        for start_ms in start_times_ms[:_MAX_LOAD_CHANGES_PER_HOME]:
            yield _inject_fault(kind, meter, start_ms, duration_ms, history_ms, transform)


def _generate_silence_faults(meters: Sequence[MeterSeries], start_ms: int, duration_ms: int) -> Iterator[InjectedFault]:
    """Yield one fault for each of `meters`, in which only that meter is silent for `duration_ms` from `start_ms`."""
    end_ms = start_ms + duration_ms
    meters = [meter.slice_time_range(start_ms - duration_ms, end_ms) for meter in meters]
    for meter in meters:
        other_meters = [other_meter for other_meter in meters if other_meter is not meter]
        yield InjectedFault("silent", meter, meter.slice_time_range(0, start_ms), start_ms, end_ms, other_meters)


def generate_faults(data_directory: Path) -> dict[str, list[InjectedFault]]:
    """Return faults injected into the homes in `data_directory`, keyed by a label such as "Fridge stopped"."""
    rng = np.random.default_rng(0)
    homes = load_real_homes(data_directory)
    faults_by_label: dict[str, list[InjectedFault]] = {}

    for appliance in ("kettle", "microwave", "electric_shower", "dishwasher", "washing_machine"):
        faults_by_label[f"{appliance.replace('_', ' ').capitalize()} left on"] = [
            fault
            for home in homes
            if appliance in home.appliances_w
            for fault in _generate_left_on_faults(home, appliance, is_repeating=False, rng=rng)
        ]
    faults_by_label["A wash repeats itself"] = [
        fault
        for home in homes
        for appliance in ("dishwasher", "washing_machine")
        if appliance in home.appliances_w
        for fault in _generate_left_on_faults(home, appliance, is_repeating=True, rng=rng)
    ]
    for label, is_running in (("Fridge stopped", False), ("Fridge never stops", True)):
        faults_by_label[label] = [
            fault
            for home in homes
            if "fridge" in home.appliances_w
            for fault in _generate_fridge_faults(home, is_running, rng)
        ]

    power_meters = [get_mains_series(home) for home in homes]
    interval_meters = load_fleet(data_directory, "london")
    meters = [*power_meters, *interval_meters]
    faults_by_label["20 kW more for 90 minutes"] = list(
        _generate_load_faults("overload", meters, 90 * 60_000, _HOUR_MS, lambda _, mains_w: mains_w + 20_000)
    )
    faults_by_label["200 W more for a week"] = list(
        _generate_load_faults("always_on_jump", meters, 7 * DAY_MS, 18 * DAY_MS, lambda _, mains_w: mains_w + 200)
    )
    faults_by_label["A month at twice the use"] = list(
        _generate_load_faults("high_month", meters, 28 * DAY_MS, 92 * DAY_MS, lambda _, mains_w: 2 * mains_w)
    )

    aligned_meters = [
        meter._replace(time_ms=meter.time_ms - meter.time_ms[0] + _ALIGNED_START_MS) for meter in power_meters
    ]
    faults_by_label["A power meter stops"] = list(
        _generate_silence_faults(aligned_meters, _ALIGNED_START_MS + 6 * _HOUR_MS, 6 * _HOUR_MS)
    )
    long_running_meters = [meter for meter in interval_meters if meter.durations_s.sum() > _MIN_LONDON_COVERAGE_S]
    faults_by_label["An interval meter stops"] = list(
        _generate_silence_faults(long_running_meters, _LONDON_SILENCE_START_MS, 6 * DAY_MS)
    )
    return faults_by_label


def measure_detection_delay_ms(fault: InjectedFault) -> int | None:
    """Return the delay from `fault.start_ms` to the first alert that detects `fault`, or None if no alert does.

    Alerts that `fault.original` also raises, and alerts after `fault.end_ms`, are ignored.
    """

    def collect_alert_times_ms(meter: MeterSeries) -> set[int]:
        return {
            to_epoch_ms(alert.timestamp)
            for alert in collect_raised_alerts([meter, *fault.other_meters])
            if alert.kind.startswith(fault.kind_prefix) and alert.meter_id == meter.name
        }

    new_times_ms = collect_alert_times_ms(fault.faulty) - collect_alert_times_ms(fault.original)
    delays_ms = [time_ms - fault.start_ms for time_ms in new_times_ms if fault.start_ms < time_ms <= fault.end_ms]
    return min(delays_ms, default=None)


def measure_recall(data_directory: Path) -> str:
    """Return a Markdown table of the recall and median delay for faults injected into the homes in `data_directory`."""
    rows = [["Fault", "Homes", "Injected", "Caught", "Median delay"]]
    injected_count = 0
    detected_count = 0
    for label, faults in generate_faults(data_directory).items():
        delays_ms = [delay_ms for delay_ms in map(measure_detection_delay_ms, faults) if delay_ms is not None]
        injected_count += len(faults)
        detected_count += len(delays_ms)
        home_count = len({fault.original.name for fault in faults})
        recall_text = f"{100 * len(delays_ms) / len(faults):.0f}%"
        delay_text = f"{np.median(delays_ms) / _HOUR_MS:.1f} h" if delays_ms else ""
        rows.append([label, str(home_count), str(len(faults)), recall_text, delay_text])
    rows.append(["**All**", "", str(injected_count), f"**{100 * detected_count / injected_count:.1f}%**", ""])
    return format_markdown_table(rows)


if __name__ == "__main__":
    run_data_benchmarks(__doc__, "alerts.md", {"false_alerts": measure_false_alerts, "caught": measure_recall})
