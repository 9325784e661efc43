"""Simulated monthly sales for demos and tests, but not for measuring accuracy."""

import numpy as np

from ...schemas.months import format_iso_month
from ...schemas.sales import BilledSales


def simulate_sales(region: str, first_month: int, month_count: int, seed: int = 0) -> list[BilledSales]:
    """Return `month_count` months of a growing `region`, whose sales depend on its degree days and GDP."""
    rng = np.random.default_rng(seed)
    calendar_months = (first_month + np.arange(month_count)) % 12
    temperature_c = 12 - 12 * np.cos(2 * np.pi * calendar_months / 12) + rng.normal(0, 1.3, month_count)
    cdd = 30 * np.log1p(np.exp(temperature_c - 22))
    hdd = 30 * np.log1p(np.exp(17 - temperature_c))
    gdp = 100 * np.exp(np.cumsum(rng.normal(0.002, 0.003, month_count)))
    sales_mwh = 400 * gdp * (1 + 0.0016 * cdd + 0.0005 * hdd) * rng.normal(1, 0.008, month_count)
    rows = np.column_stack([sales_mwh, temperature_c, cdd, hdd, gdp]).round(1).tolist()
    return [BilledSales(region, format_iso_month(month), *row) for month, row in enumerate(rows, first_month)]
