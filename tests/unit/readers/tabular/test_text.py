"""Encodings are detected or taken from the option, and invalid bytes affect only the containing row."""

import os

import pytest

from tests.helpers.reading_files import EXPECTED_POWER_ROWS, build_power_csv, get_power_rows, read_content
from wattsift.readers.readings import read_readings
from wattsift.schemas.errors import WattsiftError


def encode_power_csv(meter_id, encoding):
    return build_power_csv().replace("007", meter_id).encode(encoding)


def build_expected_rows(meter_id):
    return [(meter_id, time_ms, watts) for _, time_ms, watts in EXPECTED_POWER_ROWS]


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16"])
@pytest.mark.parametrize("meter_id", ["Süd", "é", "Łódź", "Määrä", "서울", "home🔌1"])
def test_unicode_is_not_detected_as_a_code_page(tmp_path, meter_id, encoding):
    readings = read_content(tmp_path, encode_power_csv(meter_id, encoding))
    assert get_power_rows(readings) == build_expected_rows(meter_id)


@pytest.mark.parametrize(
    ("meter_id", "encoding"),
    [
        ("Müller", "cp1252"),
        ("Määrä", "cp1252"),
        ("Århus", "cp1252"),
        ("경북", "cp949"),
        ("Москва", "cp1251"),
        ("東京", "cp932"),
        ("北京", "gb18030"),
    ],
)
def test_code_page_is_detected_after_many_ascii_lines_with_a_diagnostic(tmp_path, meter_id, encoding):
    ascii_lines = "".join(f"a,{1773490000 + second},100\n" for second in range(20_000))
    content = build_power_csv("meter_id,timestamp,power_w\n" + ascii_lines).replace("007,2", f"{meter_id},2")
    readings = read_content(tmp_path, content.encode(encoding))
    assert set(readings.table["meter_id"]) == {"a", meter_id}
    assert f"read as {encoding.upper()}. If a name is wrong, give --encoding" in readings.diagnostics[0]


@pytest.mark.parametrize(("meter_id", "encoding"), [("Łódź", "cp1250"), ("一", "GBK"), ("Genève", "mac_roman")])
def test_encoding_option_overrides_detection(tmp_path, meter_id, encoding):
    readings = read_content(tmp_path, encode_power_csv(meter_id, encoding), encoding=encoding)
    assert get_power_rows(readings) == build_expected_rows(meter_id)
    assert readings.diagnostics == []


def test_utf_8_byte_order_mark_overrides_the_encoding_option(tmp_path):
    readings = read_content(tmp_path, build_power_csv().encode("utf-8-sig"), encoding="cp1252")
    assert get_power_rows(readings) == EXPECTED_POWER_ROWS


@pytest.mark.parametrize(
    ("encoding", "expected_message"),
    [("ansi-1", "--encoding ansi-1 is unknown"), ("hex", "is unknown"), ("utf-8", "not valid UTF-8.*--encoding")],
)
def test_wrong_encoding_option_is_named_in_the_error(tmp_path, encoding, expected_message):
    with pytest.raises(WattsiftError, match=expected_message):
        read_content(tmp_path, "이름,값\n서울,많음\n".encode("cp949"), encoding=encoding)


def test_utf_8_is_detected_despite_an_invalid_byte_in_the_first_row(tmp_path):
    readings = read_content(tmp_path, encode_power_csv("Süd", "utf-8").replace(b"\xbc", b"", 1))
    assert readings.table["meter_id"].to_list() == [None, *["Süd"] * (len(EXPECTED_POWER_ROWS) - 1)]
    assert "not valid UTF-8" in readings.diagnostics[0]


@pytest.mark.parametrize(("meter_id", "encoding"), [("007", "utf-8"), ("007", "utf-8-sig"), ("Müller", "utf-8")])
@pytest.mark.parametrize("invalid_bytes", [b"1\xff0", b"\xff\xfe\x01\x02", bytes(range(255, 127, -1))], ids=len)
def test_invalid_bytes_affect_only_their_row(tmp_path, meter_id, encoding, invalid_bytes):
    readings = read_content(tmp_path, encode_power_csv(meter_id, encoding) + b"\n" + invalid_bytes + b"\n")
    assert get_power_rows(readings)[:-1] == build_expected_rows(meter_id)


def test_pipe_is_rejected_before_it_is_read(tmp_path):
    os.mkfifo(tmp_path / "pipe")
    with pytest.raises(WattsiftError, match="Save it to a file"):
        read_readings(tmp_path / "pipe")
