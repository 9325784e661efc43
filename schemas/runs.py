"""The record type of the `appliance-runs` topic."""

from typing import Annotated, Literal

from msgspec import Meta, Struct

from .events import compute_record_id
from .times import Timestamp, from_epoch_ms


class ApplianceRun(Struct, gc=False, frozen=True):
    """An appliance run as determined from later readings, or the retraction of a live event."""

    id: str
    meter_id: str
    appliance: str
    status: Annotated[
        Literal["confirmed", "added", "retracted"],
        Meta(description="`added` is a run that had no live event of its own. `retracted` is not a run."),
    ]
    start: Timestamp
    end: Timestamp
    energy_kwh: float
    confidence: Annotated[float, Meta(ge=0, le=1, description="The confidence that the appliance ran.")]
    event_id: Annotated[str | None, Meta(description="The live `on` event that is confirmed or retracted.")]
    merged_into: Annotated[str | None, Meta(description="The id of the run that a retracted event was part of.")]
    cut_short: Annotated[bool, Meta(description="The data stopped at `end`, and the run may have continued.")]
    model: str
    format: Literal[1] = 1


def make_run(
    meter_id: str,
    appliance: str,
    retracted: bool,
    cut_short: bool,
    start_ms: int,
    end_ms: int,
    related_time_ms: int,
    energy_kwh: float,
    confidence: float,
    model: str,
) -> ApplianceRun:
    """Return the record of a run from `start_ms` to `end_ms`, or of the retraction of a live event at `start_ms`.

    For a run, `related_time_ms` is the time of the live event that it confirms. For a retraction, it is the start of
    the run that contains the event. `related_time_ms` is 0 if there is no such event or run.
    """
    if retracted:
        status = "retracted"
        event_ms = start_ms
        merged_run_ms = related_time_ms
    else:
        status = "confirmed" if related_time_ms else "added"
        event_ms = related_time_ms
        merged_run_ms = 0
    return ApplianceRun(
        id=compute_record_id(meter_id, appliance, "retracted" if retracted else "run", start_ms, model),
        meter_id=meter_id,
        appliance=appliance,
        status=status,
        start=from_epoch_ms(start_ms),
        end=from_epoch_ms(end_ms),
        energy_kwh=energy_kwh,
        confidence=confidence,
        event_id=compute_record_id(meter_id, appliance, "on", event_ms, model) if event_ms else None,
        merged_into=compute_record_id(meter_id, appliance, "run", merged_run_ms, model) if merged_run_ms else None,
        cut_short=cut_short,
        model=model,
    )
