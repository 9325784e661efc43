"""A partition's checkpoint in Redis: one hash, with a field for each meter and one for the header."""

from itertools import chain, islice
from typing import Any, Protocol

import msgspec
import redis

from ...processors.core.processor import Snapshot
from ..settings import Settings
from .stored_state import HEADER_KEY, SnapshotHeader, StoredState, parse_stored_state

_FIELDS_PER_COMMAND = 200


class _NamedAgent(Protocol):
    @property
    def name(self) -> str: ...


def get_checkpoint_key(settings: Settings, agent: _NamedAgent, partition: int) -> str:
    """Return the Redis key of the checkpoint of `agent` for `partition`."""
    return f"{settings.group_id}:{agent.name}:{partition}"


class CheckpointStore:
    """Reads and writes the checkpoint at `key`. The methods block, so the worker calls them in a thread."""

    def __init__(self, client: redis.Redis, key: str) -> None:
        self._client = client
        self._key = key
        self._last_written_header: bytes | None = None

    @property
    def needs_full_snapshot(self) -> bool:
        """Whether the checkpoint may differ from the last `save_checkpoint` result."""
        return self._last_written_header is None

    def load_checkpoint(self) -> StoredState | None:
        hash_fields: Any = self._client.hgetall(self._key)
        return parse_stored_state(hash_fields)

    def save_checkpoint(self, header: SnapshotHeader, snapshot: Snapshot) -> bool:
        """Write `header` and `snapshot` atomically. `snapshot` must be full if `needs_full_snapshot`, or else a delta.

        A delta is applied only if Redis still has the last written header, which contains the owner's token and the
        offset. Return False on a mismatch, which means that Redis was flushed, rolled back or written by another owner.
        """
        expected_header = self._last_written_header
        self._last_written_header = None
        encoded_header = msgspec.json.encode(header)
        # A redis-py pipeline would keep three more copies of the state, so the commands are sent one at a time.
        pool = self._client.connection_pool
        connection = pool.get_connection()

        def execute_command(*command: str | bytes) -> Any:
            connection.send_command(*command)
            return connection.read_response()

        try:
            execute_command("WATCH", self._key)
            if expected_header is not None and execute_command("HGET", self._key, HEADER_KEY) != expected_header:
                return False
            execute_command("MULTI")
            if expected_header is None:
                execute_command("UNLINK", self._key)
            elif snapshot.removed_keys:
                execute_command("HDEL", self._key, *snapshot.removed_keys)
            fields_and_values = chain((HEADER_KEY, encoded_header), chain.from_iterable(snapshot.entries.items()))
            while arguments := list(islice(fields_and_values, 2 * _FIELDS_PER_COMMAND)):
                execute_command("HSET", self._key, *arguments)
            replies = execute_command("EXEC")
            if replies is None or any(isinstance(reply, Exception) for reply in replies):
                return False
            self._last_written_header = encoded_header
            return True
        finally:
            if self._last_written_header is None:
                connection.disconnect()  # The connection may still be in the WATCH or MULTI state.
            pool.release(connection)
