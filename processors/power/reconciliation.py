"""Continue after a predecessor whose exact state can't be rebuilt, because the model changed or input was lost."""

from collections import defaultdict
from collections.abc import Iterable, Mapping
from typing import NamedTuple

import numpy as np

from ...schemas.events import ApplianceEvent, make_event
from ...schemas.runs import ApplianceRun
from ...schemas.times import to_epoch_ms
from ...schemas.topics import Topic
from ..core.processor import decode_valid_records
from ..core.state_table import StateRows, StateTable
from .state import PowerLayout


class StoredPowerState(NamedTuple):
    """The power rows of a predecessor's snapshot."""

    layout: PowerLayout
    meter_ids: list[str]
    rows: StateRows


class _OnEvent(NamedTuple):
    """The fields that an `unknown` event copies from the preceding `on` event."""

    power_w: float
    confidence: float
    model: str


def reconcile_events(
    table: StateTable,
    previous_state: StoredPowerState | None,
    published_records: Mapping[Topic, Iterable[bytes]],
    stream_time_ms: int,
) -> list[ApplianceEvent]:
    """Return an `unknown` event for each appliance last published as `on`, and suppress output for published times.

    `published_records` is the predecessor's output since `previous_state`. Every appliance in `table` is set to off, so
    that an appliance that is still running produces a new `on` event.
    """
    open_events: dict[tuple[str, str], _OnEvent] = {}
    published_until_ms: dict[str, int] = defaultdict(int)
    if previous_state:
        for meter_id, row in zip(previous_state.meter_ids, previous_state.rows, strict=True):
            published_until_ms[meter_id] = int(max(row["ordering"]["released_ms"], row["suppressed_until_ms"]))
            live_runs = zip(previous_state.layout.appliances, row["live_runs"].tolist(), strict=True)
            for appliance, (since_ms, power_w, confidence) in live_runs:
                if since_ms:
                    on_event = _OnEvent(float(round(power_w)), round(confidence, 3), previous_state.layout.model)
                    open_events[meter_id, appliance] = on_event
    for event in decode_valid_records(published_records.get(Topic.APPLIANCE_EVENTS, ()), ApplianceEvent):
        published_until_ms[event.meter_id] = max(published_until_ms[event.meter_id], to_epoch_ms(event.timestamp))
        if event.state == "on":
            open_events[event.meter_id, event.appliance] = _OnEvent(event.power_w, event.confidence, event.model)
        else:
            open_events.pop((event.meter_id, event.appliance), None)
    for run in decode_valid_records(published_records.get(Topic.APPLIANCE_RUNS, ()), ApplianceRun):
        published_until_ms[run.meter_id] = max(published_until_ms[run.meter_id], to_epoch_ms(run.end))

    published_row_indices = table.get_or_create_rows(list(published_until_ms))
    rows = table.rows[: len(table.ids)]
    rows["seen_ms"][published_row_indices] = stream_time_ms
    rows["suppressed_until_ms"][published_row_indices] = list(published_until_ms.values())
    rows["suppressed_until_ms"] = np.maximum(rows["suppressed_until_ms"], rows["ordering"]["released_ms"])
    rows["live_runs"] = 0
    rows["settled_runs"] = 0

    events = []
    for (meter_id, appliance), on_event in sorted(open_events.items()):
        time_ms = int(rows["suppressed_until_ms"][table.row_by_id[meter_id]])
        events.append(make_event(meter_id, appliance, "unknown", time_ms, time_ms, *on_event))
    return events
