"""Replay the partition ranges of a plan, in this process or in a process pool."""

import os
import signal
import threading
from collections.abc import Callable
from concurrent.futures import ProcessPoolExecutor, wait
from ctypes import Array, c_byte, c_longlong
from functools import partial
from multiprocessing import connection, get_context, parent_process
from pathlib import Path
from typing import NamedTuple

from ...schemas.errors import WattsiftError
from ..kafka.event_loop import run_coroutine
from ..runtime.agent_specs import AgentSpec, ProcessorFactory
from ..runtime.garbage_collection import reduce_gc_frequency
from ..settings import Settings
from .partition_replay import replay_partition
from .plan import ReplayPlan

ProgressCallback = Callable[[int, int], None]
"""A callback that receives the processed offset count and the total offset count."""

_MIN_READINGS_PER_PROCESS = 500_000
"""The minimum workload that amortises the start-up time of a process, which is several seconds."""
_PROGRESS_INTERVAL_S = 0.2


class _RangeRunner:
    """Replays ranges of `plan` in the current process, and loads each agent's model only once."""

    def __init__(self, settings: Settings, plan: ReplayPlan, work_directory: Path) -> None:
        self._settings = settings
        self._plan = plan
        self._work_directory = work_directory
        self._processor_factories: dict[AgentSpec, ProcessorFactory] = {}

    def replay_range(self, range_index: int, on_progress: Callable[[int], None]) -> None:
        """Replay the range at `range_index`, and call `on_progress` with the processed offset count."""
        partition_range = self._plan.partition_ranges[range_index]
        agent_spec = partition_range.agent_spec
        if agent_spec not in self._processor_factories:
            self._processor_factories[agent_spec] = agent_spec.load_processor_factory(self._settings)
        processor = self._processor_factories[agent_spec](partition_range.partition)
        with reduce_gc_frequency():
            run_coroutine(
                replay_partition(
                    settings=self._settings,
                    request=self._plan.request,
                    partition_range=partition_range,
                    processor=processor,
                    work_directory=self._work_directory,
                    on_offset=lambda offset: on_progress(offset - partition_range.start),
                )
            )


def execute_plan(
    settings: Settings, plan: ReplayPlan, work_directory: Path, max_processes: int | None, on_progress: ProgressCallback
) -> None:
    """Replay `plan` into `work_directory`. If `max_processes` is None, the workload determines the process count."""
    process_count = min(max_processes or _choose_process_count(plan), len(plan.partition_ranges))
    if process_count == 1:
        _execute_sequentially(settings, plan, work_directory, on_progress)
    else:
        _execute_in_pool(settings, plan, work_directory, process_count, on_progress)


def _choose_process_count(plan: ReplayPlan) -> int:
    reading_count = sum(
        partition_range.offset_count * partition_range.agent_spec.readings_per_record
        for partition_range in plan.partition_ranges
    )
    return min(os.cpu_count() or 1, 1 + reading_count // _MIN_READINGS_PER_PROCESS)


def _execute_sequentially(
    settings: Settings, plan: ReplayPlan, work_directory: Path, on_progress: ProgressCallback
) -> None:
    runner = _RangeRunner(settings, plan, work_directory)
    offset_counts = [partition_range.offset_count for partition_range in plan.partition_ranges]

    def report_progress(range_index: int, processed_count: int) -> None:
        on_progress(sum(offset_counts[:range_index]) + processed_count, sum(offset_counts))

    for range_index in range(len(offset_counts)):
        runner.replay_range(range_index, partial(report_progress, range_index))


class _SharedProgress(NamedTuple):
    """The shared memory through which the parent and the pool's processes communicate."""

    processed_counts: "Array[c_longlong]"
    """The number of processed offsets of each range."""
    stop_flag: c_byte


def _execute_in_pool(
    settings: Settings, plan: ReplayPlan, work_directory: Path, process_count: int, on_progress: ProgressCallback
) -> None:
    offset_counts = [partition_range.offset_count for partition_range in plan.partition_ranges]
    indices_by_descending_size = sorted(range(len(offset_counts)), key=lambda range_index: -offset_counts[range_index])
    spawn_context = get_context("spawn")
    shared_progress = _SharedProgress(
        spawn_context.RawArray(c_longlong, len(offset_counts)), spawn_context.RawValue(c_byte, 0)
    )
    with ProcessPoolExecutor(
        max_workers=process_count,
        mp_context=spawn_context,
        initializer=_initialize_pool_process,
        initargs=(settings, plan, work_directory, shared_progress),
    ) as pool:
        pending_futures = {
            pool.submit(_replay_range_in_pool, range_index) for range_index in indices_by_descending_size
        }
        try:
            while pending_futures:
                finished_futures, pending_futures = wait(pending_futures, timeout=_PROGRESS_INTERVAL_S)
                for future in finished_futures:
                    future.result()
                on_progress(sum(shared_progress.processed_counts), sum(offset_counts))
        finally:
            shared_progress.stop_flag.value = 1
            pool.shutdown(cancel_futures=True)


_pool_process_state: tuple[_RangeRunner, _SharedProgress] | None = None
"""The runner and the shared progress of a pool process. None in the parent process."""


def _initialize_pool_process(
    settings: Settings, plan: ReplayPlan, work_directory: Path, shared_progress: _SharedProgress
) -> None:
    global _pool_process_state
    signal.signal(signal.SIGINT, signal.SIG_IGN)  # The parent handles Ctrl-C, and sets `stop_flag`.
    threading.Thread(target=_exit_with_parent, daemon=True).start()
    _pool_process_state = (_RangeRunner(settings, plan, work_directory), shared_progress)


def _exit_with_parent() -> None:
    """Wait until the parent process has ended, and then exit this process."""
    parent = parent_process()
    connection.wait([parent.sentinel] if parent else [])
    os._exit(1)


def _replay_range_in_pool(range_index: int) -> None:
    assert _pool_process_state is not None
    runner, shared_progress = _pool_process_state

    def report_progress(processed_count: int) -> None:
        shared_progress.processed_counts[range_index] = processed_count
        if shared_progress.stop_flag.value:
            raise WattsiftError("The replay was stopped.")

    runner.replay_range(range_index, report_progress)
