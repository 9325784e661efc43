"""The error for an Avro record that can't be decoded."""

from ...schemas.dead_letters import DeadLetterReason


class AvroDecodeError(Exception):
    """A decoding failure, with the `reason` and `detail` of its dead letter. `detail` contains no record content."""

    def __init__(self, reason: DeadLetterReason, detail: str) -> None:
        super().__init__(reason, detail)
        self.reason: DeadLetterReason = reason
        self.detail = detail

    def copy_without_traceback(self) -> "AvroDecodeError":
        """Return a copy that is safe to store, because a traceback keeps the record and its schema in memory."""
        return AvroDecodeError(self.reason, self.detail)
