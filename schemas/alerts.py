"""The record type of the `alerts` topic."""

from typing import Annotated, Literal

from msgspec import Meta, Struct

from .times import Timestamp

RuleKind = Literal[
    "general", "left_on", "overload", "fridge_stopped", "fridge_never_stops", "always_on_jump", "high_month", "silent"
]
AlertKind = Literal[RuleKind, "outage"]


class Alert(Struct, frozen=True, gc=False):
    """An alert was raised or cleared. Each `id` is published once per `state`."""

    id: Annotated[str, Meta(description="A hash of the meter, the rule and `raised_at`.")]
    meter_id: Annotated[str | None, Meta(description="Null for an `outage`, which affects many meters.")]
    rule: Annotated[str, Meta(description="The name of the rule that raised the alert.")]
    kind: AlertKind
    state: Literal["raised", "cleared"]
    timestamp: Annotated[Timestamp, Meta(description="The meter time at which the alert entered `state`.")]
    raised_at: Timestamp
    since: Annotated[Timestamp | None, Meta(description="The start time of the condition. Null in a `cleared` alert.")]
    appliance: str | None
    message: str
    format: Literal[1] = 1
