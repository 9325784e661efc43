import polars as pl
import pytest

from tests.helpers.report_pages import MARKUP_NAME
from wattsift.reports.pages import result_scans


def test_downsampling_preserves_the_peak_and_the_mean(kettle_report_path, monkeypatch):
    monkeypatch.setattr(result_scans, "MAX_TIMELINE_POINTS", 24)
    result_directory = kettle_report_path.parent
    points = result_scans.scan_power(result_directory, [MARKUP_NAME], meter_day_count=1, is_single_meter=False)
    power_rows = pl.read_parquet(result_directory / "power.parquet", glob=False).filter(meter_id=MARKUP_NAME)
    assert len(points) == 2
    assert points["kettle_w"].max() == round(power_rows["kettle_w"].max())
    assert points["kettle_w"].max() > 2000
    assert points["mean_w"].mean() == pytest.approx(power_rows["aggregate_w"].mean(), abs=1)
