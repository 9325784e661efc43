from datetime import UTC, datetime

import numpy as np
import pytest

from tests.helpers.waveform_files import get_state_changes
from tests.helpers.waveform_records import KITCHEN_RUNS, KITCHEN_STATE_CHANGES
from wattsift.models.waveform.simulation import simulate_samples
from wattsift.readers.waveforms import WaveformOptions, read_waveform
from wattsift.reports.classification import classify
from wattsift.schemas.errors import WattsiftError


@pytest.mark.parametrize("data_format", ["ASCII", "BINARY"])
def test_channels_are_read_in_primary_values(tmp_path, data_format):
    voltage, current = simulate_samples(KITCHEN_RUNS, 8, 2400)
    (tmp_path / "bay.cfg").write_text(
        "station,device,1999\n"
        "3,3A,0D\n"
        "1,IN,N,,A,1,0,0,-32767,32767,1,1,P\n"
        "2,IA,A,,A,0.0001,0,0,-32767,32767,50,5,S\n"
        "3,VA,A,,kV,0.00002,0,0,-32767,32767,1,1,P\n"
        f"50\n1\n2400,{len(voltage)}\n"
        "04/03/2026,07:15:30.000000\n"
        "04/03/2026,07:15:32.000000\n"
        f"{data_format}\n1\n"
    )
    sample_indices = np.arange(len(voltage))
    columns = np.rint(
        [sample_indices + 1, sample_indices * 1e6 / 2400, np.zeros(len(voltage)), current / 0.001, voltage / 0.02]
    )
    if data_format == "BINARY":
        np.rec.fromarrays(columns, "<u4,<u4,<i2,<i2,<i2").tofile(tmp_path / "bay.dat")
    else:
        np.savetxt(tmp_path / "bay.dat", columns.T, "%d", ",")
    summary = classify(tmp_path / "bay.cfg", options=WaveformOptions(timezone="Europe/Berlin"))
    assert get_state_changes(summary, datetime(2026, 3, 4, 6, 15, 30, tzinfo=UTC)) == KITCHEN_STATE_CHANGES
    assert summary.results[0].delta_p_w == pytest.approx(1250, abs=2)


def read_ramp_record(directory, revision_suffix, date, final_lines):
    """Write to `directory` and read a COMTRADE record that declares ten samples at 2 kHz, but contains six.

    The current channel has a skew of half a sample.
    """
    data_lines = [f"{index + 1},{500 * index},{10 * index},{10 * index + 5}\n" for index in range(6)]
    (directory / "a.dat").write_text("".join(data_lines))
    (directory / "a.cfg").write_text(
        f"station,device{revision_suffix}\n"
        "2,2A,0D\n"
        "1,VA,A,,V,1,0,0,-99,99,1,1,P\n"
        "2,IA,A,,A,1,0,250,-99,99,1,1,P\n"
        "50\n1\n2000,10\n"
        f"{date},07:15:30.000000\n"
        f"{date},07:15:30.000000\n"
        f"ASCII\n{final_lines}"
    )
    return read_waveform(directory / "a.cfg", WaveformOptions())


def test_utc_offset_skew_and_truncation_are_applied(tmp_path):
    recording, diagnostics = read_ramp_record(tmp_path, ",2013", "04/03/2026", "1\n-5h30,-5h30\n0,0\n")
    assert recording.start == datetime(2026, 3, 4, 12, 45, 30, tzinfo=UTC)
    assert recording.voltage[1:, 0].tolist() == [10, 20, 30, 40, 50]
    assert recording.current[1:, 0].tolist() == [10, 20, 30, 40, 50]
    assert "ends after 6 of its 10 samples" in diagnostics[1]


def test_the_1991_revision_has_the_month_first_and_a_two_digit_year(tmp_path):
    recording, _ = read_ramp_record(tmp_path, "", "03/04/26", "")
    assert recording.start == datetime(2026, 3, 4, 7, 15, 30, tzinfo=UTC)


@pytest.mark.parametrize("file_name", ["sample_ascii.cfg", "sample_ascii.cff", "sample_bin.cfg", "sample_float32.cff"])
def test_the_error_for_a_missing_channel_lists_the_available_channels(data_directory, file_name):
    with pytest.raises(WattsiftError, match=r"needs a voltage and a current.*channels: (IA|VA|test)"):
        classify(data_directory / "native" / "comtrade" / file_name)
