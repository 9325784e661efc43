"""The settings of the power stage."""

from typing import Self

from pydantic import Field, model_validator

from ..core.settings import InputSettings


class PowerSettings(InputSettings):
    grace_s: float = Field(
        default=30,
        ge=0,
        le=600,
        description="The grace period: a reading this far behind its meter's newest is still put in order.",
    )
    max_gap_s: float = Field(
        default=300,
        ge=61,
        le=3600,
        description="A power reading's value holds for this long. A longer time without readings is a gap.",
    )

    @model_validator(mode="after")
    def _validate_grace_period(self) -> Self:
        if self.grace_s >= self.max_gap_s:
            raise ValueError("grace_s must be less than max_gap_s")
        return self
