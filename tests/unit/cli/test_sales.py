import polars as pl

from tests.helpers.factories import run_cli
from tests.helpers.sales_layouts import MERGED_CELLS_ROWS, write_csv_rows
from tests.helpers.sales_series import forecast_series, make_sales_series, make_sales_table


def test_forecast_writes_the_csv_file_its_details_and_a_report(tmp_path):
    make_sales_table("=north").write_csv(tmp_path / "sales.csv", separator=";", decimal_comma=True)
    output = run_cli("forecast", tmp_path / "sales.csv", "--origin", "2020-01", "--out", tmp_path / "forecast.csv")
    assert "blind" in output
    forecasts = pl.read_csv(tmp_path / "forecast.csv")
    assert forecasts.columns == ["region", "month", "forecast_mwh", "lower_80", "upper_80", "lower_95", "upper_95"]
    assert forecasts.row(23)[:2] == ("'=north", "2021-12")
    assert forecasts["forecast_mwh"].to_list() == forecast_series(make_sales_series())["forecast_mwh"].tolist()
    assert "seasonal_naive_mwh" in pl.read_csv(tmp_path / "forecast-details.csv").columns
    assert "<h2>=north</h2>" in (tmp_path / "forecast-report.html").read_text()


def test_encoding_flag_applies_to_the_sales_and_the_weather(tmp_path):
    (tmp_path / "sales.csv").write_text(make_sales_table("Łódź").write_csv(), "cp1250")
    weather_text = "region,date,mean_temp_c\nŁódź,2019-01-01,3\nŚląskie,2019-01-01,2\n"
    (tmp_path / "weather.csv").write_text(weather_text, "cp1250")
    flags = ["--daily-weather", "weather.csv", "--encoding", "cp1250", "--out", "forecast.csv"]
    assert "are not used: Śląskie." in run_cli("forecast", "sales.csv", *flags, cwd=tmp_path)
    assert set(pl.read_csv(tmp_path / "forecast.csv")["region"]) == {"Łódź"}


def test_forecast_accepts_table_flags_and_prints_its_interpretation(tmp_path):
    rows_without_title = MERGED_CELLS_ROWS[1:]
    flags = ["--sales-unit", "gwh", "--region-column", "none", "--out", tmp_path / "forecast.csv"]
    assert "sales in GWh, by --sales-unit" in run_cli("forecast", write_csv_rows(tmp_path, rows_without_title), *flags)


def test_evaluate_sales_compares_with_statsforecast(tmp_path):
    make_sales_table(month_count=48).write_csv(tmp_path / "sales.csv")
    flags = ["--horizon", 12, "--origin", "2015-01", "--out", tmp_path]
    output = run_cli("evaluate", "sales", tmp_path / "sales.csv", *flags)
    assert "MAPE of AutoETS" in (tmp_path / "report.html").read_text()
    score_rows = [line.split("|") for line in output.splitlines()[4:-1]]
    mape_by_model = {cells[1].strip(): float(cells[2]) for cells in score_rows}
    assert mape_by_model.keys() == {"wattsift", "AutoETS", "AutoARIMA", "AutoTheta", "seasonal naive"}
    assert all(0.5 < mape < 10 for mape in mape_by_model.values())
