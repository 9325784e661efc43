import polars as pl
import pytest

from wattsift.readers.heat_pump_labels import read_heat_pump_labels
from wattsift.schemas.errors import WattsiftError


def test_csv_labels_accept_a_title_line_and_variant_spellings(tmp_path):
    path = tmp_path / "labels.csv"
    path.write_text("Survey\nMeter ID;HeatPump\n007;Yes\nb;FALSE\nc;\nd; 1\nd;true\n")
    assert read_heat_pump_labels(path) == {"007": True, "b": False, "d": True}


def test_parquet_labels_accept_integer_ids_and_booleans(tmp_path):
    path = tmp_path / "labels.parquet"
    pl.DataFrame({"meter_id": [1, 2], "heat_pump": [True, False]}).write_parquet(path)
    assert read_heat_pump_labels(path) == {"1": True, "2": False}


@pytest.mark.parametrize(
    ("rows", "expected_message"),
    [
        ("a,maybe", "line 2: heat_pump is 'maybe'"),
        ("a,1\na,0", "both yes and no"),
        (",yes", "no meter_id"),
        ("a,", "no labels"),
    ],
)
def test_invalid_labels_are_rejected(tmp_path, rows, expected_message):
    path = tmp_path / "labels.csv"
    path.write_text(f"meter_id,heat_pump\n{rows}\n")
    with pytest.raises(WattsiftError, match=expected_message):
        read_heat_pump_labels(path)
