"""The queue through which Faust's consumer passes one partition's fetches to its partition task."""

import asyncio
import time
from contextlib import suppress
from dataclasses import dataclass, field

from aiokafka import TopicPartition

from .aiokafka_adapter import FetchedRange


@dataclass(eq=False)
class PartitionSubscription:
    """A request to read `partition` from `start_offset`. The consumer fills `fetch_queue` and updates the status."""

    partition: TopicPartition
    start_offset: int
    pauses_when_busy: bool = False
    """Whether to pause the partition while `fetch_queue` is not empty, so that a slow reader blocks no other."""
    is_positioned: bool = False
    """Whether the consumer has set its fetch position to `start_offset`."""
    is_closed: bool = False
    log_end_offset: int = -1
    """The partition's last stable offset, or -1 until the broker has responded."""
    last_response_time_s: float = field(default_factory=time.time)
    """The Unix time of the broker's last response for this partition."""

    def __post_init__(self) -> None:
        self.fetch_queue: asyncio.Queue[FetchedRange] = asyncio.Queue(maxsize=0 if self.pauses_when_busy else 1)

    def close(self) -> None:
        self.is_closed = True
        with suppress(asyncio.QueueEmpty):
            self.fetch_queue.get_nowait()  # This unblocks an agent that is waiting to put the next fetch.
