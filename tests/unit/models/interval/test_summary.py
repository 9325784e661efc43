import numpy as np
import pytest

from tests.helpers.heat_pump_homes import simulate_cycling_home
from wattsift.models.heat_pump.homes import DailyLoad, summarise_home

UNUSABLE_DAYS = {
    "vacant": DailyLoad(np.zeros(96), 900),
    "empty": DailyLoad(np.zeros(0), 900),
    "incomplete": DailyLoad(np.full(40, 500.0), 900),
    "two-hour interval": DailyLoad(np.full(12, 500.0), 7200),
    "NaN": DailyLoad(np.r_[np.nan, np.full(95, 500.0)], 900),
    "infinite": DailyLoad(np.r_[np.inf, np.full(95, 500.0)], 900),
}


@pytest.mark.parametrize("unusable_day", UNUSABLE_DAYS.values(), ids=UNUSABLE_DAYS)
def test_unusable_day_leaves_the_summary_unchanged(unusable_day):
    daily_loads = simulate_cycling_home(7)
    assert (summarise_home([*daily_loads, unusable_day]) == summarise_home(daily_loads)).all()


def test_five_minute_readings_produce_the_same_summary_as_quarter_hours():
    quarter_hourly_days = simulate_cycling_home(7)
    five_minute_days = [DailyLoad(daily_load.power_w.repeat(3), 300) for daily_load in quarter_hourly_days]
    assert summarise_home(five_minute_days) == pytest.approx(summarise_home(quarter_hourly_days), abs=1e-5)
