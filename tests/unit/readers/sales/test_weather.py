"""Tables of daily temperatures."""

from datetime import date, datetime
from zoneinfo import ZoneInfo

import polars as pl
import pytest

from wattsift.readers.sales import TableOptions, read_weather


@pytest.mark.parametrize(
    "cell",
    [
        date(2026, 1, 2),
        datetime(2026, 1, 2, tzinfo=ZoneInfo("Asia/Seoul")),
        datetime(2026, 1, 2, 23, tzinfo=ZoneInfo("America/Chicago")),
        "2026-01-02",
        "2026-01-02T00:00:00+09:00",
        "2026-01-02 23:00:00.000 -0600",
        "2026-01-02T00:00Z",
    ],
    ids=str,
)
def test_a_day_is_the_date_in_the_cells_own_time_zone(cell):
    (weather_record,) = read_weather(pl.DataFrame({"date": [cell], "mean_temp_c": [4.5]}), TableOptions()).records
    assert (weather_record.date, weather_record.mean_temp_c) == (date(2026, 1, 2), 4.5)
