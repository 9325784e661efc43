"""Write small simulated input files, under the file names that the manual's examples use."""

import json
import shutil

import numpy as np
import polars as pl

from tests.helpers.factories import START_TIME, simulate_day_readings, simulate_labelled_home, write_readings_csv
from tests.helpers.heat_pump_homes import make_survey
from tests.helpers.waveform_records import KITCHEN_RUNS, write_plaid_csv
from wattsift.models.power.bundle import SHIPPED_BUNDLE_DIRECTORY
from wattsift.models.sales.simulation import simulate_sales
from wattsift.models.waveform.simulation import APPLIANCE_SPECTRA, SimulatedRun, simulate_samples

_PLAID_APPLIANCES = ["fridge", "laptop", "microwave"] * 4
_SURVEY_HOME_COUNT = 16
_SURVEY_INTERVAL_S = 900
_SURVEY_INTERVAL_COUNT = 14 * 96
_WAVEFORM_DURATION_S = 8
_WAVEFORM_RATE_HZ = 2400
_COMTRADE_AMPERES_PER_COUNT = 0.001
_COMTRADE_VOLTS_PER_COUNT = 0.02


def write_sample_readings(path, meter_id="m-18"):
    return write_readings_csv(path, simulate_day_readings(1, meter_id=meter_id))


def write_utility_export(path):
    """Write half-hourly energy with a title line, semicolons, day-first dates and decimal commas."""
    rows = [
        f"04.03.2026 {time_s // 3600:02}:{time_s // 60 % 60:02};0,{21 + time_s % 7}"
        for time_s in range(0, 86_400, 1800)
    ]
    next_day_row = rows[0].replace("04.", "05.", 1)
    path.write_text("\n".join(["Meter readings", "Start;Consumption (kWh)", *rows, next_day_row]))


def write_labelled_home(path):
    home = simulate_labelled_home(1, days=1)
    heat_pump_cycle_w = np.repeat([0, 1500], [600, 300])
    heat_pump_w = np.tile(heat_pump_cycle_w, 16)
    columns = {"timestamp": home.time_ms, "aggregate": home.aggregate_w + heat_pump_w, "heat_pump": heat_pump_w}
    pl.DataFrame(columns | home.appliances_w).write_csv(path)


def write_homes_directory(directory):
    directory.mkdir()
    write_labelled_home(directory / "1.csv")


def copy_shipped_model(directory):
    shutil.copytree(SHIPPED_BUNDLE_DIRECTORY, directory)


def write_alert_rules(path):
    path.write_text("[rules.overload]\nabove_w = 2000\n")


def write_billed_sales(path):
    rows = [f"KR,{sales.month},{sales.sales_mwh},{sales.mean_temp_c}" for sales in simulate_sales("KR", 2014 * 12, 84)]
    path.write_text("\n".join(["region,month,sales_mwh,mean_temp_c", *rows]))


def write_daily_temperatures(path):
    rows = [f"2021-01-{day:02},{day % 5}\n" for day in range(1, 32)]
    path.write_text("date,mean_temp_c\n" + "".join(rows))


def write_waveform_csv(path):
    voltage, current = simulate_samples(KITCHEN_RUNS, _WAVEFORM_DURATION_S, _WAVEFORM_RATE_HZ)
    time_s = np.arange(len(voltage)) / _WAVEFORM_RATE_HZ
    rows = np.column_stack([time_s, voltage, current])
    np.savetxt(path, rows, fmt="%.6f", delimiter=",", header="time,voltage,current", comments="")


def write_comtrade_record(path):
    """Write a COMTRADE 1999 configuration file to `path`, and its ASCII data file beside it."""
    voltage, current = simulate_samples(KITCHEN_RUNS, _WAVEFORM_DURATION_S, _WAVEFORM_RATE_HZ)
    configuration_lines = [
        "home,meter,1999",
        "2,2A,0D",
        f"1,IA,A,,A,{_COMTRADE_AMPERES_PER_COUNT},0,0,-32767,32767,1,1,P",
        f"2,VA,A,,V,{_COMTRADE_VOLTS_PER_COUNT},0,0,-32767,32767,1,1,P",
        "50",
        "1",
        f"{_WAVEFORM_RATE_HZ},{len(voltage)}",
        "04/03/2026,07:15:30.000000",
        "04/03/2026,07:15:32.000000",
        "ASCII",
        "1",
    ]
    path.write_text("\n".join(configuration_lines) + "\n")
    sample_indices = np.arange(len(voltage))
    time_us = sample_indices * 1e6 / _WAVEFORM_RATE_HZ
    columns = [sample_indices + 1, time_us, current / _COMTRADE_AMPERES_PER_COUNT, voltage / _COMTRADE_VOLTS_PER_COUNT]
    np.savetxt(path.with_suffix(".dat"), np.rint(columns).T, fmt="%d", delimiter=",")


def write_plaid_directory(directory):
    (directory / "CSV").mkdir(parents=True)
    entries = []
    for record_id, appliance in enumerate(_PLAID_APPLIANCES, start=1):
        runs = [SimulatedRun(APPLIANCE_SPECTRA[appliance], 0)]
        voltage_v = 115 + record_id
        samples = simulate_samples(runs, 0.5, 3000, 60, voltage_v, seed=record_id)
        write_plaid_csv(directory / "CSV" / f"{record_id}.csv", samples)
        metadata = {
            "appliance": {"type": appliance},
            "header": {"sampling_frequency": "3000Hz"},
            "location": str(record_id % 2),
        }
        entries.append({"id": record_id, "meta": metadata})
    (directory / "meta1.json").write_text(json.dumps(entries))


def write_survey_intervals(path):
    epoch_s = int(START_TIME.timestamp()) + _SURVEY_INTERVAL_S * np.arange(_SURVEY_INTERVAL_COUNT)
    timestamps = pl.from_epoch(pl.Series(epoch_s))
    watts_per_kwh = 3_600_000 / _SURVEY_INTERVAL_S
    tables = []
    for home_index, daily_loads in enumerate(make_survey(_SURVEY_HOME_COUNT).homes):
        energy_kwh = np.hstack([daily_load.power_w for daily_load in daily_loads]) / watts_per_kwh
        tables.append(pl.DataFrame({"meter_id": f"m{home_index}", "timestamp": timestamps, "energy_kwh": energy_kwh}))
    pl.concat(tables).write_csv(path, datetime_format="%Y-%m-%dT%H:%M:%SZ")


def write_survey_labels(path):
    meter_ids = [f"m{home_index}" for home_index in range(_SURVEY_HOME_COUNT)]
    has_heat_pump = make_survey(_SURVEY_HOME_COUNT).has_heat_pump
    pl.DataFrame({"meter_id": meter_ids, "heat_pump": has_heat_pump}).write_csv(path)


INPUT_WRITERS = {
    "readings.csv": write_sample_readings,
    "export.csv": write_utility_export,
    "home.csv": write_labelled_home,
    "other-home.csv": write_labelled_home,
    "m-17.csv": write_labelled_home,
    "homes": write_homes_directory,
    "my-model": copy_shipped_model,
    "my-rules.toml": write_alert_rules,
    "sales.csv": write_billed_sales,
    "temperatures.csv": write_daily_temperatures,
    "record.csv": write_waveform_csv,
    "record.cfg": write_comtrade_record,
    "PLAID": write_plaid_directory,
    "other-records": write_plaid_directory,
    "intervals.csv": write_survey_intervals,
    "other-intervals.csv": write_survey_intervals,
    "survey.csv": write_survey_labels,
    "other-survey.csv": write_survey_labels,
}
"""Maps a file or directory name in the manual to the function that creates it at a given path."""
