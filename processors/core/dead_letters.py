"""Build the dead letters of an input partition."""

from operator import itemgetter
from typing import NamedTuple

import msgspec

from ...schemas.dead_letters import MAX_KEY_BYTES, MAX_POSITIONS, DeadLetter, DeadLetterReason
from ...schemas.readings import MAX_RECORD_BYTES
from .processor import KeyValue, RecordBatch


class InputPartition(NamedTuple):
    topic: str
    partition: int

    def build_dead_letter(
        self,
        batch: RecordBatch,
        record_index: int,
        reason: DeadLetterReason,
        detail: str,
        positions: list[int] | None = None,
    ) -> DeadLetter:
        """Return the dead letter for record `record_index` of `batch`, or for its packed readings at `positions`."""
        key = batch.keys[record_index]
        value = batch.values[record_index]
        return DeadLetter(
            topic=self.topic,
            partition=self.partition,
            offset=batch.offsets[record_index],
            reason=reason,
            detail=detail,
            key=key and key[:MAX_KEY_BYTES],
            value=value and value[:MAX_RECORD_BYTES],
            count=len(positions) if positions else 1,
            positions=positions and positions[:MAX_POSITIONS],
        )

    def encode_unreadable_range(
        self, start_offset: int, end_offset: int, reason: DeadLetterReason, detail: str
    ) -> KeyValue:
        """Return the encoded dead letter for the unreadable records from `start_offset` up to `end_offset`."""
        dead_letter = DeadLetter(
            self.topic, self.partition, start_offset, reason, detail, None, None, count=end_offset - start_offset
        )
        return None, msgspec.json.encode(dead_letter)


def encode_dead_letters(dead_letters: list[tuple[int, DeadLetter]]) -> list[KeyValue]:
    """Encode `dead_letters`, ordered by the index of the input record that each is paired with."""
    sorted_dead_letters = sorted(dead_letters, key=itemgetter(0))
    return [(dead_letter.key, msgspec.json.encode(dead_letter)) for _, dead_letter in sorted_dead_letters]
