"""Run asynchronous code from synchronous code, also in a thread that has a running event loop, as a notebook does."""

import asyncio
from collections.abc import AsyncGenerator, Awaitable, Callable, Coroutine, Generator
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing
from typing import Any, TypeVar

import uvloop

ResultT = TypeVar("ResultT")


def run_coroutine(coroutine: Coroutine[Any, Any, ResultT]) -> ResultT:
    """Run `coroutine` to completion on a new event loop, and return its result or raise its exception.

    A thread can run only one event loop. If the calling thread already runs one, the new loop runs in another thread
    and the caller blocks. In both cases Ctrl-C cancels `coroutine`, waits for its clean-up and then raises
    `KeyboardInterrupt`.
    """
    with closing(_BlockingRunner()) as runner:
        return runner.run_coroutine(coroutine)


def iter_async_generator(generator: AsyncGenerator[ResultT, None]) -> Generator[ResultT, None, None]:
    """Yield the items of `generator` lazily. The semantics are those of `run_coroutine`, with one event loop."""

    # The generator is first used inside these coroutines, so that it never registers with the caller's event loop.
    async def get_next_item() -> ResultT:
        return await anext(generator)

    async def close_generator() -> None:
        await generator.aclose()

    with closing(_BlockingRunner()) as runner:
        try:
            while True:
                yield runner.run_coroutine(get_next_item())
        except StopAsyncIteration:
            return
        finally:
            runner.run_coroutine(close_generator())


class _BlockingRunner:
    """An `asyncio.Runner` that also works while the calling thread has a running event loop."""

    def __init__(self) -> None:
        # With a `loop_factory`, the runner does not replace the thread's current event loop.
        self._runner = asyncio.Runner(loop_factory=uvloop.new_event_loop)

    def run_coroutine(self, coroutine: Coroutine[Any, Any, ResultT]) -> ResultT:
        if not _has_running_event_loop():
            return self._runner.run(coroutine)
        # The task exists before the thread starts, so that an interrupt can cancel it at any time.
        loop = self._runner.get_loop()
        task = loop.create_task(coroutine)
        return _call_in_new_thread(
            lambda: self._runner.run(_await_result(task)), on_error=lambda: loop.call_soon_threadsafe(task.cancel)
        )

    def close(self) -> None:
        if _has_running_event_loop():
            _call_in_new_thread(self._runner.close)
        else:
            self._runner.close()


def _has_running_event_loop() -> bool:
    try:
        asyncio.get_running_loop()
    except RuntimeError:
        return False
    return True


async def _await_result(awaitable: Awaitable[ResultT]) -> ResultT:
    """Wrap `awaitable` in a coroutine, which is the only type that `asyncio.Runner.run` accepts."""
    return await awaitable


def _call_in_new_thread(function: Callable[[], ResultT], on_error: Callable[[], object] = lambda: None) -> ResultT:
    """Return the result of `function`. On any `BaseException`, call `on_error` and then join the thread."""
    with ThreadPoolExecutor(max_workers=1, thread_name_prefix="wattsift") as executor:
        try:
            return executor.submit(function).result()
        except BaseException:
            on_error()
            raise
