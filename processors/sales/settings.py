"""The settings that affect the sales processor's output."""

from typing import Literal

from pydantic import Field

from ..core.calendar import RegionSettings


class SalesSettings(RegionSettings):
    forecast_method: Literal["default", "paper"] = Field(
        default="default", description="The forecast method. `paper` needs the `train` extra."
    )
    forecast_delay_s: float = Field(
        default=15,
        ge=0,
        le=3600,
        description="A region is published once its inputs have been unchanged for this long, and at least hourly.",
    )
    month_close_s: float = Field(
        default=259_200, ge=0, le=1e8, description="A month without billed sales closes this long after its end."
    )
    min_coverage: float = Field(
        default=0.7, gt=0, le=1, description="A metered month with a lower `coverage` is treated as missing."
    )
    country: str | None = Field(
        default=None,
        pattern="^[A-Za-z]{2}$",
        description="The country whose holidays are used. By default, the prefix of the region's name, as in KR-Busan.",
    )
