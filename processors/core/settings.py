"""The settings that every processor of meters has."""

from pydantic import BaseModel, Field


class InputSettings(BaseModel):
    max_ahead_s: float = Field(
        default=172_800,
        ge=0,
        le=1e10,
        description="A reading is rejected if its timestamp is more than this after its arrival.",
    )
    idle_expiry_s: float = Field(
        default=259_200, ge=1, le=1e10, description="A meter expires if no record of it arrives for this long."
    )
