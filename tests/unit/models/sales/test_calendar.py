from wattsift.models.sales.calendar import count_days_by_month, resolve_country


def test_country_is_resolved_from_the_option_or_the_region_prefix():
    assert resolve_country("KR-Busan") == "KR"
    assert resolve_country("Krakow") is None
    assert resolve_country("x", "us") == "US"


def test_lunar_holidays_move_between_months():
    long_holidays = count_days_by_month("KR", 2012 * 12, 2013 * 12 + 2).long_holidays
    assert long_holidays[:2].tolist() == [3, 0]
    assert long_holidays[12:].tolist() == [0, 3]
