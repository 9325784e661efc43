"""Classify switching events from the steady-state cycles before and after them."""

from collections.abc import Sequence
from typing import Literal, NamedTuple

import numpy as np
from numpy.typing import NDArray

from ...models.waveform.features import POINTS_PER_CYCLE, FloatArray, align_cycle_phase
from ...models.waveform.model import WaveformModel
from ...schemas.classifications import ApplianceClassification
from ...schemas.events import compute_record_id
from ...schemas.frames import MAX_PHASES
from ...schemas.times import from_epoch_ms
from .cycles import SampleArray

_PHASE_NAMES: tuple[Literal["A", "B", "C"], ...] = ("A", "B", "C")
_MIN_PHASE_CHANGE_FRACTION = 0.3
"""A phase belongs to a load if its current changed by at least this fraction of the largest change on any phase."""
_MIN_POWER_FACTOR = 0.12
"""The sign of the active power change gives the direction of a switching event only above this power factor."""


class SwitchingEvent(NamedTuple):
    meter_id: str
    start_ms: int
    settled_ms: int
    steady_cycles: SampleArray
    """The steady-state cycles before and after the event, with shape (MAX_CHANNELS, 2, POINTS_PER_CYCLE)."""


class IsolatedLoads(NamedTuple):
    """The loads that switched, without the background. Every array has one row per switching event."""

    cycles: FloatArray
    """The cycle of the load while it is on, summed over its phases, with shape (n, 2, POINTS_PER_CYCLE)."""
    is_on: NDArray[np.bool_]
    delta_power: NDArray[np.complex128]
    """The change in complex power, P + jQ."""
    phase_mask: NDArray[np.bool_]
    """The phases of the load, with shape (n, MAX_PHASES)."""


def compute_complex_power(voltage: FloatArray, current: FloatArray) -> NDArray[np.complex128]:
    """Return P + jQ (active and fundamental reactive power) of the `voltage` and `current` cycles on the last axis.

    >>> angle = np.linspace(0, 2 * np.pi, POINTS_PER_CYCLE, endpoint=False)
    >>> complex(compute_complex_power(200 * np.sin(angle), 2 * np.sin(angle - np.pi / 3)).round())
    (100+173j)
    """
    fundamental_product = np.fft.rfft(voltage)[..., 1] * np.fft.rfft(current)[..., 1].conj()
    reactive_power = fundamental_product.imag * 2 / POINTS_PER_CYCLE**2
    return (voltage * current).mean(axis=-1) + 1j * reactive_power


def isolate_loads(steady_cycles: SampleArray) -> IsolatedLoads:
    """Return the switched load of each event in `steady_cycles`: the cycle after minus the cycle before.

    `steady_cycles` has shape (n, MAX_CHANNELS, 2, POINTS_PER_CYCLE).
    """
    # The axes become (before or after, event, phase, voltage or current, point).
    cycles = steady_cycles.astype(np.float64).reshape(-1, MAX_PHASES, 2, 2, POINTS_PER_CYCLE).transpose(3, 0, 1, 2, 4)
    cycles_before, cycles_after = align_cycle_phase(cycles)
    voltage_before = cycles_before[:, :, 0]
    voltage_after = cycles_after[:, :, 0]
    current_before = cycles_before[:, :, 1]
    current_after = cycles_after[:, :, 1]

    delta_current = current_after - current_before
    delta_rms = delta_current.std(axis=2)
    phase_mask = delta_rms >= _MIN_PHASE_CHANGE_FRACTION * delta_rms.max(axis=1, keepdims=True)
    mean_voltage = (voltage_before + voltage_after) / 2
    delta_power = (compute_complex_power(mean_voltage, delta_current) * phase_mask).sum(axis=1)

    # A capacitor or an inductor draws almost no active power, so the change in RMS current gives its direction.
    has_current_increased = ((current_after.var(axis=2) - current_before.var(axis=2)) * phase_mask).sum(axis=1) > 0
    has_active_power = np.abs(delta_power.real) > _MIN_POWER_FACTOR * np.abs(delta_power)
    is_on = np.where(has_active_power, delta_power.real > 0, has_current_increased)

    # A large load causes a voltage drop, so pair its current with the voltage that was measured while it was on.
    on_state_voltages = np.where(is_on[:, None, None], voltage_after, voltage_before)
    load_voltage = on_state_voltages[np.arange(len(is_on)), delta_rms.argmax(axis=1)]
    load_current = (delta_current * phase_mask[..., None]).sum(axis=1) * np.where(is_on, 1, -1)[:, None]
    return IsolatedLoads(
        cycles=np.stack([load_voltage, load_current], axis=1),
        is_on=is_on,
        delta_power=delta_power,
        phase_mask=phase_mask,
    )


def classify_switching_events(model: WaveformModel, events: Sequence[SwitchingEvent]) -> list[ApplianceClassification]:
    if not events:
        return []
    loads = isolate_loads(np.stack([event.steady_cycles for event in events]))
    predictions = model.classify_cycles(loads.cycles)
    classifications = []
    for event, prediction, is_on, delta_power, phase_mask in zip(
        events, predictions, loads.is_on.tolist(), loads.delta_power.tolist(), loads.phase_mask.tolist(), strict=True
    ):
        state = "on" if is_on else "off"
        classifications.append(
            ApplianceClassification(
                id=compute_record_id(event.meter_id, prediction.appliance, state, event.start_ms, model.id),
                meter_id=event.meter_id,
                appliance=prediction.appliance,
                state=state,
                timestamp=from_epoch_ms(event.start_ms),
                detected_at=from_epoch_ms(event.settled_ms),
                delta_p_w=round(delta_power.real, 1),
                delta_q_var=round(delta_power.imag, 1),
                phases=[name for name, has_changed in zip(_PHASE_NAMES, phase_mask, strict=True) if has_changed],
                confidence=prediction.confidence,
                probabilities=prediction.probabilities,
                model=model.id,
            )
        )
    return classifications
