"""The dtype of a meter's power state row. A time of 0 means unset, because no valid reading has that time."""

from typing import Annotated, Any

import msgspec
import numpy as np
from msgspec import Struct

from ...schemas.times import from_epoch_ms
from ..core.state_table import StateRows, unpack_rows

ORDERING_DTYPE = np.dtype(
    [
        ("max_time_ms", "<i8"),  # the time of the newest accepted reading
        ("released_ms", "<i8"),  # the newest reading that has left the reorder buffer
        ("released_w", "<f4"),
        ("pending_count", "<i4"),  # the readings in the reorder buffer
        ("quarantined_ms", "<i8"),  # a reading far beyond max_time_ms, until the next one confirms or contradicts it
        ("quarantined_origin", "<i8"),
        ("quarantined_w", "<f4"),
        ("padding", "<i4"),
    ]
)
OrderingStates = Annotated[Any, ORDERING_DTYPE]
"""(meters,)"""

STEP_DTYPE = np.dtype(
    [
        ("energy_wms", "<f8"),  # of the open step so far, in watt-milliseconds
        ("covered_from_ms", "<i8"),  # the time from which readings cover the open step
        ("first_reading_ms", "<i8"),  # the first reading in the open step
        ("frame_count", "<i8"),  # the frames completed since the last gap
    ]
)
StepStates = Annotated[Any, STEP_DTYPE]
"""(meters,)"""

LIVE_RUN_DTYPE = np.dtype([("since_ms", "<i8"), ("power_w", "<f4"), ("confidence", "<f4")])
LiveRuns = Annotated[Any, LIVE_RUN_DTYPE]
"""(meters, appliances): the last `on` event of each appliance that is on. `since_ms` is 0 while it is off."""

WINDOW_DTYPE = np.dtype([("start_ms", "<i8"), ("frame_count", "<i8")])
WindowStates = Annotated[Any, WINDOW_DTYPE]
"""(meters,): the range of the frames that have not settled yet."""

SETTLED_RUN_DTYPE = np.dtype(
    [
        ("start_ms", "<i8"),
        ("confirmed_event_ms", "<i8"),  # the time of the live event that the settled run confirms
        ("live_start_ms", "<i8"),
        ("overlapping_start_ms", "<i8"),  # the start of the first settled run that the live run overlaps
        ("energy_wh", "<f8"),
        ("mean_probability", "<f4"),
        ("step_count", "<i4"),
        ("is_live_confirmed", "<i4"),
        ("max_live_probability", "<f4"),
    ]
)
SettledRuns = Annotated[Any, SETTLED_RUN_DTYPE]
"""(meters, appliances): the open settled run and the open live run of each appliance, as of the last settled step."""


class PowerLayout(Struct, frozen=True):
    """The sizes that determine a row's dtype. Snapshots store the layout, so that any later model can read the rows."""

    model: str
    appliances: list[str]
    pending_size: int
    recurrent_state_size: int = msgspec.field(name="memory_size")
    steps_per_frame: int
    window_frames: int
    live_logits_size: int = msgspec.field(name="note_size")

    def build_row_dtype(self) -> np.dtype:
        appliance_count = len(self.appliances)
        window_shape = (self.window_frames, self.steps_per_frame)
        return np.dtype(
            [
                ("seen_ms", "<i8"),  # the stream time of the meter's last record
                ("suppressed_until_ms", "<i8"),  # a predecessor has already published the output up to this time
                ("is_apparent", "<i8"),
                ("ordering", ORDERING_DTYPE),
                ("step", STEP_DTYPE),
                ("window", WINDOW_DTYPE),
                ("live_runs", LIVE_RUN_DTYPE, (appliance_count,)),
                ("settled_runs", SETTLED_RUN_DTYPE, (appliance_count,)),
                ("pending_ms", "<i8", (self.pending_size,)),
                ("pending_w", "<f4", (self.pending_size,)),
                ("recurrent_state", "<f4", (self.recurrent_state_size,)),
                ("frame_w", "<f4", (self.steps_per_frame,)),
                ("window_w", "<f4", window_shape),
                ("frame_offset_ms", "<u2", (self.steps_per_frame,)),
                ("window_offset_ms", "<u2", window_shape),
                ("window_logits", "i1", (self.window_frames, self.live_logits_size)),
            ],
            align=True,
        )

    def unpack_stored_rows(self, stored_rows: list[bytes]) -> StateRows:
        return unpack_rows(stored_rows, self.build_row_dtype())


def describe_power_state(layout: PowerLayout, stored_row: bytes) -> dict[str, Any]:
    """Return the appliance states and buffered readings in `stored_row`, for `wattsift inspect`."""
    row = layout.unpack_stored_rows([stored_row])[0]
    ordering = row["ordering"]
    pending_count = ordering["pending_count"]
    readings = [
        (ordering["released_ms"], ordering["released_w"]),
        *zip(row["pending_ms"][:pending_count], row["pending_w"][:pending_count], strict=True),
        (ordering["quarantined_ms"], ordering["quarantined_w"]),
    ]
    appliances: dict[str, dict[str, Any]] = {}
    for name, (since_ms, power_w, _) in zip(layout.appliances, row["live_runs"].tolist(), strict=True):
        if since_ms:
            appliances[name] = {"state": "on", "since": from_epoch_ms(since_ms), "power_w": round(power_w, 1)}
        else:
            appliances[name] = {"state": "off" if row["step"]["frame_count"] else "unknown"}
    return {
        "model": layout.model,
        "measures": "apparent power" if row["is_apparent"] else "active power",
        "appliances": appliances,
        "window": [
            {"timestamp": from_epoch_ms(int(time_ms)), "power_w": round(float(power_w), 2)}
            for time_ms, power_w in readings
            if time_ms
        ],
    }
