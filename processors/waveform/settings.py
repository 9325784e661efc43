"""The settings that affect the output of the waveform processor."""

from pydantic import Field

from ..core.settings import InputSettings


class WaveformSettings(InputSettings):
    min_change_va: float = Field(
        default=5, ge=0.1, le=1e6, description="The minimum change in a waveform that counts as a switching event."
    )
    power_interval_s: int = Field(
        default=1, ge=1, le=60, description="The interval at which a waveform meter's mean power is published."
    )
