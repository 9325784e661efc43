"""Drive the meter processor over recorded readings, on two cores."""

from collections import deque
from collections.abc import Callable, Iterable
from concurrent.futures import Future, ThreadPoolExecutor

from ..processors.meter.batch import MeterBatch
from ..processors.meter.processor import MeterProcessor
from ..processors.meter.result import MeterResult, PendingSlice

_MAX_PENDING_SLICES = 6
"""The queue length between the threads. It buffers bursts, which occur when many meters' windows fill at once."""


class BoundedExecutor(ThreadPoolExecutor):
    """Runs calls in order in one thread, and blocks submission above `max_pending_count` pending calls."""

    def __init__(self, max_pending_count: int) -> None:
        super().__init__(max_workers=1)
        self._max_pending_count = max_pending_count
        self._pending_futures: deque[Future[None]] = deque()

    def submit_bounded(self, function: Callable[..., None], *arguments: object) -> None:
        self.wait_for_pending(self._max_pending_count)
        self._pending_futures.append(self.submit(function, *arguments))

    def wait_for_pending(self, max_pending_count: int = 0) -> None:
        """Block until at most `max_pending_count` calls are unfinished. Raise the error of a call that failed."""
        while len(self._pending_futures) > max_pending_count:
            self._pending_futures.popleft().result()


def run_to_end(
    processor: MeterProcessor, batches: Iterable[MeterBatch], on_result: Callable[[MeterResult], None]
) -> None:
    """Process `batches` and flush `processor`, passing each result to `on_result` in order.

    `on_result` runs in a worker thread, except for the results of the flush.
    """

    def complete_slice(pending_slice: PendingSlice) -> None:
        for result in pending_slice.complete_slice():
            on_result(result)

    executor = BoundedExecutor(_MAX_PENDING_SLICES)
    try:
        for batch in batches:
            for pending_slice in processor.process_readings(batch, executor.wait_for_pending):
                executor.submit_bounded(complete_slice, pending_slice)
        executor.wait_for_pending()
    finally:
        executor.shutdown(cancel_futures=True)
    for result in processor.flush_meters():
        on_result(result)
