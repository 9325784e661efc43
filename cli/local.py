"""The `local` and `demo` commands, which start their own Kafka and Redis servers."""

import signal
import time
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import Annotated

import typer

_STARTUP_MESSAGE = "Starting Kafka and Redis. The first run also downloads Kafka, about 50 MB."
_SERVER_POLL_INTERVAL_S = 0.5
_INTERRUPTED_EXIT_CODE = 130


@contextmanager
def exit_on_signal() -> Iterator[None]:
    """Exit the `with` block without an error on the first SIGINT, SIGTERM or SIGHUP.

    Later signals are ignored, so that they cannot interrupt the clean-up. The previous handlers are not restored, so
    use this only in a command, whose process exits afterwards.
    """
    stop_signals = (signal.SIGINT, signal.SIGTERM, signal.SIGHUP)

    def handle_stop_signal(_signal_number: int, _frame: object) -> None:
        for stop_signal in stop_signals:
            signal.signal(stop_signal, signal.SIG_IGN)
        raise KeyboardInterrupt

    for stop_signal in stop_signals:
        signal.signal(stop_signal, handle_stop_signal)
    with suppress(KeyboardInterrupt):
        yield


def run_local(
    data_directory: Annotated[Path, typer.Option("--dir", help="The servers' data directory.")] = Path(".wattsift"),
    kafka_port: Annotated[int, typer.Option(min=0, max=65_535, help="Kafka's port. 0 selects a free port.")] = 9092,
    redis_port: Annotated[int, typer.Option(min=0, max=65_535, help="Redis's port. 0 selects a free port.")] = 6379,
) -> None:
    """Run Kafka and Redis servers on loopback, until Ctrl-C."""
    from ..infra.local import local_stack

    typer.echo(_STARTUP_MESSAGE, err=True)
    with exit_on_signal(), local_stack(data_directory, kafka_port, redis_port) as stack:
        typer.echo(f"export WATTSIFT_KAFKA_BOOTSTRAP={stack.kafka_bootstrap}")
        typer.echo(f"export WATTSIFT_REDIS_URL={stack.redis_url}")
        typer.echo("Ready. Run those lines in another terminal, followed by `wattsift topics create`. Ctrl-C stops.")
        while True:
            time.sleep(_SERVER_POLL_INTERVAL_S)
            stack.kafka.raise_if_exited()
            stack.redis.raise_if_exited()


def run_demo_command(
    check: Annotated[
        bool, typer.Option("--check", help="Open no browser, and exit with 0 once every kind of output has arrived.")
    ] = False,
    homes: Annotated[int, typer.Option(min=1, max=10_000, help="The number of simulated homes.")] = 12,
) -> None:
    """Stream simulated homes through local Kafka and Redis servers."""
    from ..streams.runtime.garbage_collection import reduce_gc_frequency
    from .demo import run_demo

    typer.echo(_STARTUP_MESSAGE, err=True)
    with exit_on_signal(), reduce_gc_frequency():
        run_demo(homes, check)
        return
    # This line is reached only after a stop signal, and an interrupted `--check` counts as a failure.
    if check:
        raise typer.Exit(_INTERRUPTED_EXIT_CODE)
