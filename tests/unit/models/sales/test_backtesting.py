import pytest

from benchmarks.sales import KOREA_DATASET, US_DATASET, backtest_dataset


@pytest.mark.parametrize(
    ("dataset", "is_ex_post", "max_mape"),
    [(KOREA_DATASET, False, 2.45), (KOREA_DATASET, True, 1.75), (US_DATASET, False, 2.05), (US_DATASET, True, 1.1)],
)
def test_mape_on_real_national_sales_is_below_the_limit(data_directory, dataset, is_ex_post, max_mape):
    assert backtest_dataset(data_directory, dataset, is_ex_post).scores["wattsift"].mape < max_mape
