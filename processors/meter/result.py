"""The meter processor's results, before they are encoded for a topic or written to a file."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from typing import NamedTuple

from ...schemas.alerts import Alert
from ...schemas.dead_letters import DeadLetterReason
from ...schemas.events import ApplianceEvent
from ...schemas.readings import PowerRecord
from ...schemas.runs import ApplianceRun
from ..core.readings import SettledSteps
from ..energy.output_buffer import EnergyRows


class RejectedInput(NamedTuple):
    """A late or invalid record, or the late or invalid readings of a packed record."""

    record_index: int
    """The index in the batch of the record that caused the rejection."""
    offset: int
    """The Kafka offset or the line of the rejected record."""
    reason: DeadLetterReason
    detail: str
    positions: list[int] | None = None
    """In a packed record, the indices of the rejected readings."""
    outlier: PowerRecord | None = None
    """The reading of a timestamp outlier. A later record rejects it, so its own record may be in an earlier batch."""


@dataclass
class MeterResult:
    power_meter_ids: Sequence[str]
    """The ids that `settled.meter` indexes."""
    home_meter_ids: Sequence[str]
    """The ids that the `home` of `energy_rows` indexes."""
    events: list[ApplianceEvent] = field(default_factory=list)
    runs: list[ApplianceRun] = field(default_factory=list)
    settled: SettledSteps | None = None
    energy_rows: list[EnergyRows] = field(default_factory=list)
    """At most one item for each source: power and intervals."""
    alerts: list[Alert] = field(default_factory=list)
    rejections: list[RejectedInput] = field(default_factory=list)
    has_erased_state: bool = False


class PendingSlice(NamedTuple):
    """Consecutive records of a batch that have passed the live model, and still need the later stages."""

    stop: int
    """The index in the batch after the slice's last record."""
    complete_slice: Callable[[], list[MeterResult]]
    """Runs the backward model and the energy and alert stages. It must be called once per slice, in slice order."""
