"""The record type of the `dead-letters` topic."""

from typing import Annotated, Literal

from msgspec import Meta, Struct

MAX_KEY_BYTES = 1024
MAX_POSITIONS = 1000

DeadLetterReason = Literal[
    "late",
    "malformed",
    "tombstone",
    "too_large",
    "too_deep",
    "wrong_key",
    "bad_power",
    "bad_register",
    "bad_timestamp",
    "stray_timestamp",
    "input_lost",
    "bad_samples",
    "repeated",
    "frames_lost",
    "no_voltage",
    "clipped",
    "reversed_polarity",
    "no_forecast",
    "part_month",
    "webhook_refused",
    "unknown_schema",
]


class DeadLetter(Struct, frozen=True):
    """An input record that was rejected fully or partly, with the reason."""

    topic: str
    partition: int
    offset: int
    reason: DeadLetterReason
    detail: str
    key: Annotated[bytes | None, Meta(description="The original key, truncated to 1 KiB.")]
    value: Annotated[bytes | None, Meta(description="The original value, truncated to 512 KiB.")]
    count: Annotated[int, Meta(description="The number of affected readings, or of offsets for `input_lost`.")] = 1
    positions: Annotated[
        list[int] | None,
        Meta(description="For a packed record, the zero-based indices of the first 1,000 affected readings."),
    ] = None
    format: Literal[1] = 1
