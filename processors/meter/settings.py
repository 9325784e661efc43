"""The settings that affect the meter processor's output."""

from ..energy.settings import EnergySettings
from ..power.settings import PowerSettings


class MeterSettings(PowerSettings, EnergySettings):
    """The power and energy settings. Every field is part of the processor's fingerprint."""
