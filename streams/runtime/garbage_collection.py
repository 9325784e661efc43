"""Tune Python's garbage collector and glibc's allocator for bulk processing."""

import ctypes
import gc
import platform
from collections.abc import Iterator
from contextlib import contextmanager

_GENERATION_0_THRESHOLD = 50_000
_M_ARENA_MAX = -8
"""The `mallopt` parameter for the maximum number of arenas, from glibc's malloc.h."""


@contextmanager
def reduce_gc_frequency() -> Iterator[None]:
    """Collect garbage less often inside the block, and restore the collector's settings afterwards.

    A fetch allocates tens of thousands of short-lived objects, none of which is in a reference cycle.
    """
    previous_thresholds = gc.get_threshold()
    # `gc.unfreeze` cannot be selective, so nothing is frozen here if the host application has frozen any objects.
    should_freeze = gc.get_freeze_count() == 0
    if should_freeze:
        gc.freeze()
    gc.set_threshold(_GENERATION_0_THRESHOLD)
    try:
        yield
    finally:
        gc.set_threshold(*previous_thresholds)
        if should_freeze:
            gc.unfreeze()


def limit_malloc_arenas() -> None:
    """Make all threads share one glibc arena, so that each can reuse the memory that another has freed.

    The setting is irreversible, so call this function only in a dedicated wattsift process.
    """
    if platform.libc_ver()[0] == "glibc":
        ctypes.CDLL(None).mallopt(_M_ARENA_MAX, 1)
