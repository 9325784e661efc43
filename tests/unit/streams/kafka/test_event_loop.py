import asyncio
import signal
import threading

import pytest

from wattsift.streams.kafka.event_loop import iter_async_generator, run_coroutine


def run_inside_event_loop(coroutine):
    """Call `run_coroutine(coroutine)` inside a running loop with Python's default SIGINT handler, as in a notebook."""

    async def run_cell():
        return run_coroutine(coroutine)

    loop = asyncio.new_event_loop()
    try:
        return loop.run_until_complete(run_cell())
    finally:
        loop.close()


parametrize_coroutine_runners = pytest.mark.parametrize("run", [run_coroutine, run_inside_event_loop])


@parametrize_coroutine_runners
def test_the_result_is_returned(run):
    assert run(asyncio.sleep(0, result=42)) == 42


@parametrize_coroutine_runners
def test_an_exception_is_propagated(run):
    async def raise_error():
        raise ValueError("from the coroutine")

    with pytest.raises(ValueError, match="from the coroutine"):
        run(raise_error())


@parametrize_coroutine_runners
def test_sigint_cancels_the_coroutine_and_waits_for_its_cleanup(run):
    completed_steps = []

    async def interrupt_main_thread():
        try:
            await asyncio.sleep(0.05)
            signal.pthread_kill(threading.main_thread().ident, signal.SIGINT)
            await asyncio.sleep(30)
            completed_steps.append("body")
        finally:
            await asyncio.sleep(0.05)
            completed_steps.append("clean-up")

    previous_handler = signal.signal(signal.SIGINT, signal.default_int_handler)
    try:
        with pytest.raises(KeyboardInterrupt):
            run(interrupt_main_thread())
    finally:
        signal.signal(signal.SIGINT, previous_handler)
    assert completed_steps == ["clean-up"]


def check_lazy_iteration():
    generator_events = []

    async def generate_loops():
        try:
            while True:
                generator_events.append("item")
                yield asyncio.get_running_loop()
        finally:
            await asyncio.sleep(0)
            generator_events.append("clean-up")

    loops = iter_async_generator(generate_loops())
    assert generator_events == []
    assert next(loops) is next(loops)
    loops.close()
    assert generator_events == ["item", "item", "clean-up"]


def test_an_async_generator_is_iterated_lazily_on_one_loop_and_closed():
    check_lazy_iteration()


def test_an_async_generator_is_iterated_inside_a_running_loop():
    async def run_cell():
        check_lazy_iteration()

    asyncio.run(run_cell())


def test_the_threads_current_event_loop_is_preserved():
    async def generate_numbers():
        yield 1
        yield 2

    with asyncio.Runner() as host_runner:
        host_loop = host_runner.get_loop()
        run_coroutine(asyncio.sleep(0))
        assert list(iter_async_generator(generate_numbers())) == [1, 2]
        assert asyncio.get_event_loop() is host_loop
