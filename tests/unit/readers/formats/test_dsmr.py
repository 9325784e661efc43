"""Reading captures of a DSMR meter's P1 port."""

import re
from datetime import UTC, datetime

import numpy as np
import pytest

from tests.helpers.format_files import HOUR_S, assert_rejected, read_format, write_text_file
from wattsift.readers.formats import dsmr


def compute_crc16(content):
    """Return the CRC-16/ARC of `content`, independently of the library that the reader uses."""
    crc = 0
    for byte in content:
        crc ^= byte
        for _ in range(8):
            crc = (crc >> 1) ^ 0xA001 if crc & 1 else crc >> 1
    return crc


def make_telegram(timestamp, import_kw=1.5, export_kw=0.0, low_tariff_kwh=10.0, serial="4530"):
    """Return a P1 telegram. If `timestamp` is None, omit the time and the checksum, as in DSMR 2 and 3."""
    lines = [
        "/ISK5\\2M550T",
        "",
        *([f"0-0:1.0.0({timestamp})"] if timestamp else []),
        f"0-0:96.1.1({serial})",
        f"1-0:1.8.1({low_tariff_kwh:010.3f}*kWh)",
        "1-0:1.8.2(000020.000*kWh)",
        "1-0:2.8.1(000001.000*kWh)",
        "1-0:2.8.2(000002.000*kWh)",
        f"1-0:1.7.0({import_kw:06.3f}*kW)",
        f"1-0:2.7.0({export_kw:06.3f}*kW)",
        "0-1:24.2.1(101209112500W)(12785.123*m3)",
        "!",
    ]
    text = "\r\n".join(lines)
    checksum = f"{compute_crc16(text.encode()):04X}" if timestamp else ""
    return f"{text}{checksum}\r\n"


def extract_obis_values(text, obis_code):
    return np.array(re.findall(rf"1-0:{obis_code}\((.*)\*k", text), float)


def test_the_power_of_a_real_capture_agrees_with_its_registers(data_directory):
    path = data_directory / "native/dsmr_p1/serial-capture.txt"
    text = path.read_text()
    register_kwh = extract_obis_values(text, "1.8.1") + extract_obis_values(text, "1.8.2")

    table, diagnostics = read_format(path)

    assert table["watts"].to_list() == pytest.approx(extract_obis_values(text, "1.7.0") * 1000)
    assert "1 truncated" in diagnostics
    assert table["time_ms"][0] == datetime(2019, 3, 24, 14, 5, 19, tzinfo=UTC).timestamp() * 1000
    integrated_kwh = (table["watts"] * table["time_ms"].diff()).sum() / 3.6e9
    assert integrated_kwh == pytest.approx(np.ptp(register_kwh), abs=0.002)


@pytest.mark.parametrize("block_bytes", [7, 1000])
def test_corrupt_telegrams_are_counted_and_time_is_continuous_across_a_dst_change(tmp_path, monkeypatch, block_bytes):
    monkeypatch.setattr(dsmr, "_BLOCK_BYTES", block_bytes)
    path = tmp_path / "p1"
    first_telegram = make_telegram("231029025950S")
    second_telegram = make_telegram("231029020000W", import_kw=0, export_kw=0.4)
    third_telegram = make_telegram("231029020010W")
    crlf_text = (
        first_telegram
        + second_telegram[:70]
        + second_telegram
        + third_telegram.replace("01.500", "91.500")
        + third_telegram
        + third_telegram[:90]
    )
    for text in (crlf_text, crlf_text.replace("\r\n", "\n")):
        table, diagnostics = read_format(write_text_file(path, text))
        assert table["watts"].to_list() == [1500, -400, 1500]
        assert set(table["time_ms"].diff()[1:]) == {10_000}
        assert table["line"].to_list() == [1, 17, 41]
        assert "2 truncated, 1 with a wrong checksum" in diagnostics
    helsinki_table, _ = read_format(path, timezone="Europe/Helsinki")
    assert helsinki_table["time_ms"][0] == table["time_ms"][0] - HOUR_S * 1000


def test_infrequent_telegrams_produce_register_readings(tmp_path):
    text = make_telegram("240101000000W") + make_telegram("240101001500W", low_tariff_kwh=10.5)
    table, _ = read_format(write_text_file(tmp_path / "p1", text))
    rows = table.select("energy_kwh", "export_kwh", "register", "watts").rows()
    assert rows == [(30, 3, True, None), (30.5, 3, True, None)]


def test_a_capture_without_timestamps_or_valid_checksums_or_of_two_meters_is_rejected(tmp_path):
    path = tmp_path / "p1"
    telegram = make_telegram("240101000000W")
    assert_rejected(write_text_file(path, make_telegram(None) * 2), "has no time")
    assert_rejected(write_text_file(path, telegram + make_telegram("240101001500W", serial="4531")), "another meter")
    assert_rejected(write_text_file(path, telegram.replace("4530", "XXXX")), "1 with a wrong checksum")
