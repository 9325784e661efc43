import pytest

from wattsift.readers.sales import detect_table_reader, read_gdp, read_sales, read_weather


@pytest.mark.parametrize(
    ("text", "expected_reader"),
    [
        ("timestamp,power_w\n2024-01-01 00:00,1\n2024-01-01 00:01,2", None),
        ("meter_id,date,energy_kwh\na,2024-01-01,1\na,2024-01-02,2", None),
        ("date,month,kwh\n2024-01-01,1,1\n2024-01-02,1,2", None),
        ("year,month,day,hour,kwh\n2024,1,1,0,1\n2024,1,1,1,2", None),
        ("time,1,2,3\n2024-01-01 00:00,2010,2011,2012\n2024-01-01 00:01,1,2,3", None),
        ("Billing period,March\nstart,kwh\n2024-03-01 00:00,1\n2024-03-01 00:30,1", None),
        ("1303132929 222.2\n1303132930 222.1", None),
        ("date,mean_temp_c\n2024-01-01,1", read_weather),
        ("period,gdp\n2024-Q1,1", read_gdp),
        ("period,sales_mwh,gdp\n2024-01,1,1", read_sales),
    ],
)
def test_header_selects_the_reader_and_meter_readings_select_none(tmp_path, text, expected_reader):
    path = tmp_path / "table.csv"
    path.write_text(text)
    assert detect_table_reader(path) is expected_reader


def test_directory_has_no_table_reader(tmp_path):
    (tmp_path / "table.csv").write_text("period,sales_mwh\n2024-01,1")
    assert detect_table_reader(tmp_path) is None
