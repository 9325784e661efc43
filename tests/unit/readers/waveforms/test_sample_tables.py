from datetime import UTC, datetime

import numpy as np
import pytest

from tests.helpers.waveform_files import get_state_changes, simulate_steady_load
from tests.helpers.waveform_records import KITCHEN_RUNS, KITCHEN_STATE_CHANGES, write_plaid_csv
from wattsift.models.waveform.simulation import simulate_samples
from wattsift.readers.waveforms import WaveformOptions, read_waveform
from wattsift.readers.waveforms.sample_tables import DEFAULT_START_TIME
from wattsift.reports.classification import classify
from wattsift.schemas.errors import WattsiftError

RATE_HZ = 4000


def format_kitchen_rows(format_row):
    """Return `format_row(time_s, volts, amperes)` for each sample of KITCHEN_RUNS."""
    voltage, current = simulate_samples(KITCHEN_RUNS, 8, RATE_HZ)
    return list(map(format_row, np.arange(len(voltage)) / RATE_HZ, voltage, current))


@pytest.mark.parametrize(
    ("header", "format_row", "rate_hz"),
    [
        pytest.param(
            "Time (ms);Voltage (V);Current (mA)",
            lambda time_s, volts, amperes: f"{time_s * 1e3:.4f};{volts:.2f};{amperes * 1e3:.1f}".replace(".", ","),
            None,
            id="units and decimal commas",
        ),
        pytest.param(
            "Kitchen\n\nt\tI\tU",
            lambda time_s, volts, amperes: f"{time_s:.6f}\t{amperes:.4f}\t{volts:.2f}",
            None,
            id="title and tabs",
        ),
        pytest.param("", lambda _, volts, amperes: f"{volts:.2f},{amperes:.4f},", RATE_HZ, id="no header"),
    ],
)
def test_common_csv_layouts_are_read(tmp_path, header, format_row, rate_hz):
    path = tmp_path / "kitchen.csv"
    path.write_text("\n".join([header, *format_kitchen_rows(format_row)]))
    assert get_state_changes(classify(path, options=WaveformOptions(rate_hz))) == KITCHEN_STATE_CHANGES


def write_timestamped_csv(path, header):
    rows = format_kitchen_rows(
        lambda time_s, volts, amperes: f"2026-03-04T00:00:{time_s:09.6f}Z,{volts:.2f},{amperes:.4f}"
    )
    path.write_text("\n".join([header, *rows, ""]))
    return path


def test_a_timestamp_column_sets_the_start_time(tmp_path):
    summary = classify(write_timestamped_csv(tmp_path / "kitchen.csv", "timestamp,v_c,i_c"))
    assert get_state_changes(summary, datetime(2026, 3, 4, tzinfo=UTC)) == KITCHEN_STATE_CHANGES


def test_voltage_and_current_of_different_phases_are_rejected(tmp_path):
    with pytest.raises(WattsiftError, match="for each phase"):
        classify(write_timestamped_csv(tmp_path / "kitchen.csv", "timestamp,v_b,i_c"))


def test_read_waveform_accepts_a_str_path(tmp_path):
    path = write_plaid_csv(tmp_path / "7.csv", simulate_steady_load("laptop", 0))
    recording, _ = read_waveform(str(path), WaveformOptions())
    assert (recording.meter_id, recording.rate_hz, recording.start) == ("7", 30_000, DEFAULT_START_TIME)
