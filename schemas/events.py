"""The record type of the `appliance-events` topic."""

from hashlib import blake2b
from typing import Annotated, Literal

from msgspec import Meta, Struct

from .times import Timestamp, from_epoch_ms

ApplianceState = Literal["on", "off", "unknown"]


class ApplianceEvent(Struct, gc=False, frozen=True):
    """An appliance switched on or off, or its meter's data stopped while it was on."""

    id: Annotated[str, Meta(description="A hash of the meter, appliance, state, timestamp and model.")]
    meter_id: str
    appliance: str
    state: ApplianceState
    timestamp: Annotated[
        Timestamp, Meta(description="The switching time. For `unknown`, the time of the last reading.")
    ]
    detected_at: Annotated[Timestamp, Meta(description="The meter time of the reading that triggered the event.")]
    power_w: Annotated[
        float, Meta(description="The estimated power. 0 for `off`; for `unknown`, that of the `on` event.")
    ]
    confidence: Annotated[
        float, Meta(ge=0, le=1, description="The confidence in `state`. For `unknown`, that of the `on` event.")
    ]
    model: str
    format: Literal[1] = 1


def compute_record_id(meter_id: str, appliance: str, kind: str, time_ms: int, model: str) -> str:
    """Return a hash of `meter_id`, `appliance`, `kind`, `time_ms` and `model`, which is stable across reprocessing."""
    return blake2b(f"{meter_id}|{appliance}|{kind}|{time_ms}|{model}".encode(), digest_size=16).hexdigest()


def make_event(
    meter_id: str,
    appliance: str,
    state: ApplianceState,
    time_ms: int,
    detected_ms: int,
    power_w: float,
    confidence: float,
    model: str,
) -> ApplianceEvent:
    """Return the event of a switch at `time_ms` that was detected at `detected_ms`, both since the Unix epoch."""
    return ApplianceEvent(
        id=compute_record_id(meter_id, appliance, state, time_ms, model),
        meter_id=meter_id,
        appliance=appliance,
        state=state,
        timestamp=from_epoch_ms(time_ms),
        detected_at=from_epoch_ms(detected_ms),
        power_w=power_w,
        confidence=confidence,
        model=model,
    )
