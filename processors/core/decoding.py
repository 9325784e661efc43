"""Decode a batch of JSON records, and reject those that are malformed or exceed the size and nesting limits."""

import re
from collections.abc import Callable
from typing import Any, NamedTuple, TypeVar

import msgspec
import numpy as np

from ...schemas.dead_letters import DeadLetterReason
from ...schemas.readings import MAX_NESTING_DEPTH, MAX_RECORD_BYTES

T = TypeVar("T")

TOMBSTONE_REJECTION: tuple[DeadLetterReason, str] = "tombstone", "The record has no value."
TOO_LARGE_REJECTION: tuple[DeadLetterReason, str] = (
    "too_large",
    f"The record is over the limit of {MAX_RECORD_BYTES} bytes.",
)

_JSON_STRING_PATTERN = re.compile(rb'"(?:[^"\\]++|\\.?)*+"?', re.DOTALL)
_DEPTH_CHANGE_BY_BYTE = np.zeros(256, np.int8)
_DEPTH_CHANGE_BY_BYTE[list(b"[{")] = 1
_DEPTH_CHANGE_BY_BYTE[list(b"]}")] = -1


class Rejection(NamedTuple):
    record_index: int
    """The record's index in the batch."""
    reason: DeadLetterReason
    detail: str


def decode_json(values: list[bytes | None], decode: Callable[[Any], T]) -> tuple[list[T | None], list[Rejection]]:
    """Return the result of `decode` for each of `values`, with None for each rejected value, and the rejections."""
    rejections: dict[int, Rejection] = {}
    # Nesting takes two bytes a level, so a batch of short records is within the limits.
    if None in values or max(map(len, values), default=0) > 2 * MAX_NESTING_DEPTH:  # pyright: ignore[reportArgumentType]
        rejections = {
            index: Rejection(index, *error) for index, error in enumerate(map(_check_limits, values)) if error
        }
    if rejections:
        values = [b"" if index in rejections else value for index, value in enumerate(values)]

    decoded_records: list[T | None] = []
    remaining_values = iter(values)
    while len(decoded_records) < len(values):
        try:
            decoded_records.extend(map(decode, remaining_values))  # `extend` keeps the records before an error
        except (msgspec.DecodeError, UnicodeDecodeError) as error:
            rejections.setdefault(len(decoded_records), Rejection(len(decoded_records), "malformed", str(error)))
            decoded_records.append(None)
    return decoded_records, list(rejections.values())


def _check_limits(value: bytes | None) -> tuple[DeadLetterReason, str] | None:
    """Return the reason and detail if `value` is a tombstone or exceeds the size or nesting limit, or else None."""
    if value is None:
        return TOMBSTONE_REJECTION
    if len(value) > MAX_RECORD_BYTES:
        return TOO_LARGE_REJECTION
    if value.count(b"[") + value.count(b"{") > MAX_NESTING_DEPTH:
        structural_bytes = np.frombuffer(_JSON_STRING_PATTERN.sub(b"", value), np.uint8)
        if _DEPTH_CHANGE_BY_BYTE[structural_bytes].cumsum().max(initial=0) > MAX_NESTING_DEPTH:
            return "too_deep", f"The JSON nests deeper than the limit of {MAX_NESTING_DEPTH} levels."
    return None
