"""Run each use case on a DataFrame or a path, and return DataFrames.

The functions are imported on first use, so that a command loads only the models that it needs.
"""

from importlib import import_module
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from .classification import ClassificationResult as ClassificationResult
    from .classification import classify_waveforms as classify_waveforms
    from .disaggregation import DisaggregationResult as DisaggregationResult
    from .disaggregation import disaggregate_readings as disaggregate_readings
    from .forecasting import SalesForecastResult as SalesForecastResult
    from .forecasting import forecast_sales as forecast_sales

_MODULE_BY_NAME = {
    "ClassificationResult": "classification",
    "classify_waveforms": "classification",
    "DisaggregationResult": "disaggregation",
    "disaggregate_readings": "disaggregation",
    "SalesForecastResult": "forecasting",
    "forecast_sales": "forecasting",
}


def __getattr__(name: str) -> Any:
    if name not in _MODULE_BY_NAME:
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    return getattr(import_module(f".{_MODULE_BY_NAME[name]}", __name__), name)


def __dir__() -> list[str]:
    return list(_MODULE_BY_NAME)
