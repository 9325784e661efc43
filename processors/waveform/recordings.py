"""A recorded waveform, and the extraction of its cycles with the kernels of the stream processor."""

from datetime import datetime
from typing import NamedTuple

import numpy as np

from ...models.waveform.features import POINTS_PER_CYCLE, FloatArray, align_cycle_phase
from ...schemas.frames import FrameEncoder
from .cycles import segment_cycles
from .state import WINDOW_CYCLES

_REVERSED_SENSOR_POWER_FACTOR = -0.3
"""A load cannot generate power, so a phase with a power factor below this has a reversed current sensor."""


class Recording(NamedTuple):
    meter_id: str
    voltage: FloatArray
    """In volts, with shape (samples,) or (samples, phases)."""
    current: FloatArray
    """In amperes, with the same shape as `voltage`."""
    rate_hz: float
    start: datetime

    def frames(self, exports: bool = False) -> list[bytes]:
        """Encode the samples as `meter-samples` frames. `exports` declares generation behind the meter."""
        return FrameEncoder(self.rate_hz, self.start, exports=exports).encode(self.voltage, self.current, last=True)


def extract_cycles(voltage: FloatArray, current: FloatArray, rate_hz: float) -> FloatArray:
    """Return all complete cycles of `voltage` and `current`, with shape (cycles, phases, 2, POINTS_PER_CYCLE).

    `voltage` and `current` have shape (samples,) or (samples, phases).
    """
    channels = np.stack([voltage, current], axis=-1).reshape(len(voltage), -1).T
    cycles = segment_cycles(np.ascontiguousarray(channels, np.float32), rate_hz)
    return cycles.astype(np.float64).reshape(len(cycles), len(channels) // 2, 2, POINTS_PER_CYCLE)


def compute_steady_cycle(
    voltage: FloatArray, current: FloatArray, rate_hz: float, use_median: bool = False
) -> FloatArray | None:
    """Return the mean or median of the last WINDOW_CYCLES cycles of one load, with the phase currents summed.

    Return None if the last second of samples has no complete cycle.
    """
    last_second = slice(-round(rate_hz), None)
    cycles = extract_cycles(voltage[last_second], current[last_second], rate_hz)[-WINDOW_CYCLES:]
    if not len(cycles):
        return None
    phase_cycles = align_cycle_phase(np.median(cycles, axis=0) if use_median else cycles.mean(axis=0))
    phase_voltages = phase_cycles[:, 0]
    phase_currents = phase_cycles[:, 1]
    active_power = (phase_voltages * phase_currents).mean(axis=1, keepdims=True)
    apparent_power = phase_cycles.std(axis=2).prod(axis=1, keepdims=True)
    is_reversed = active_power < _REVERSED_SENSOR_POWER_FACTOR * apparent_power
    return np.stack([phase_voltages[0], np.where(is_reversed, -phase_currents, phase_currents).sum(axis=0)])
