"""Track whether each component of a worker is making progress."""

import time
from dataclasses import dataclass, field

_READINESS_TIMEOUT_S = 5
"""The time without progress after which a component fails the readiness check."""


@dataclass(eq=False)
class Heartbeat:
    """The status of one component: the group membership, or a partition task."""

    name: str
    is_serving: bool = False
    last_error: str = ""
    """The component's last error, until its next success."""
    last_progress_time_s: float = field(default_factory=time.monotonic)

    def record_success(self) -> None:
        self.last_progress_time_s = time.monotonic()
        self.last_error = ""

    def record_progress(self) -> None:
        """Update `last_progress_time_s`, unless `last_error` is set, because an error may repeat indefinitely."""
        if not self.last_error:
            self.last_progress_time_s = time.monotonic()

    def describe_failure(self) -> str:
        reason = self.last_error or ("no progress" if self.is_serving else "starting")
        return f"{self.name}: {reason}"


class HealthMonitor:
    """The heartbeats of a worker. The event loop is the only writer, and other threads are readers."""

    def __init__(self, stall_timeout_s: float) -> None:
        self._stall_timeout_s = stall_timeout_s
        self._heartbeats: tuple[Heartbeat, ...] = ()  # The tuple is immutable, so readers need no lock.

    def register_heartbeat(self, name: str) -> Heartbeat:
        heartbeat = Heartbeat(name)
        self._heartbeats += (heartbeat,)
        return heartbeat

    def unregister_heartbeat(self, heartbeat: Heartbeat) -> None:
        self._heartbeats = tuple(
            other_heartbeat for other_heartbeat in self._heartbeats if other_heartbeat is not heartbeat
        )

    def get_readiness_failures(self) -> list[str]:
        """Describe each component that is not serving, or has made no progress for `_READINESS_TIMEOUT_S`."""
        now_s = time.monotonic()
        return [
            heartbeat.describe_failure()
            for heartbeat in self._heartbeats
            if not heartbeat.is_serving or now_s - heartbeat.last_progress_time_s > _READINESS_TIMEOUT_S
        ]

    def get_liveness_failures(self) -> list[str]:
        """Describe each component that has made no progress for `stall_timeout_s`."""
        now_s = time.monotonic()
        return [
            heartbeat.describe_failure()
            for heartbeat in self._heartbeats
            if now_s - heartbeat.last_progress_time_s > self._stall_timeout_s
        ]
