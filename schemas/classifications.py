"""The record type of the `appliance-classifications` topic."""

from typing import Annotated, Literal

from msgspec import Meta, Struct

from .times import Timestamp

UNKNOWN_APPLIANCE = "unknown"


class ApplianceClassification(Struct, gc=False, frozen=True):
    """A switching event in a meter's waveform, with the predicted appliance class."""

    id: Annotated[str, Meta(description="A hash of the meter, appliance, state, timestamp and model.")]
    meter_id: str
    appliance: Annotated[
        str, Meta(description="The predicted class, or `unknown` for a load unlike the training data.")
    ]
    state: Literal["on", "off"]
    timestamp: Annotated[Timestamp, Meta(description="The start of the mains cycle in which the load switched.")]
    detected_at: Annotated[Timestamp, Meta(description="The meter time at which the current had settled.")]
    delta_p_w: Annotated[float, Meta(description="The change in active power.")]
    delta_q_var: Annotated[float, Meta(description="The change in fundamental reactive power. Inductive is positive.")]
    phases: Annotated[list[Literal["A", "B", "C"]], Meta(description="The phases on which the current changed.")]
    confidence: Annotated[float, Meta(ge=0, le=1, description="The probability of `appliance`; 0 for `unknown`.")]
    probabilities: Annotated[
        dict[str, float], Meta(description="The probability of each class, given that the load is of a known class.")
    ]
    model: str
    format: Literal[1] = 1
