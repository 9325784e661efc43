"""Terminal output of the commands: sanitised text and progress bars."""

import re
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager
from functools import partial

import typer

_CONTROL_CHARACTER_PATTERN = re.compile(r"[\x00-\x08\x0a-\x1f\x7f-\x9f]")
"""Matches every control character except the tab."""


def print_line(line: str, to_stderr: bool = False) -> None:
    """Print `line` to stdout, or to stderr if `to_stderr` is true.

    Control characters are escaped, so that text from a file or a record cannot inject terminal escape sequences.
    """
    typer.echo(_CONTROL_CHARACTER_PATTERN.sub(_escape_control_character, line), err=to_stderr)


def print_lines(lines: Iterable[str] | str, to_stderr: bool = False) -> None:
    """Print each of `lines` with `print_line`. A single string is split at its line breaks."""
    if isinstance(lines, str):
        lines = lines.split("\n")
    for line in lines:
        print_line(line, to_stderr)


@contextmanager
def show_progress_bar(label: str, total: int | None = None) -> Iterator[Callable[..., None]]:
    """Show a progress bar labelled `label` if stderr is a terminal, and yield rich's `Progress.update` for that bar."""
    from rich.console import Console
    from rich.progress import Progress

    console = Console(stderr=True)
    with Progress(console=console, transient=True, disable=not console.is_terminal) as progress_bar:
        task_id = progress_bar.add_task(label, total=total)
        yield partial(progress_bar.update, task_id)


@contextmanager
def show_progress_fraction(label: str, initial_label: str = "Reading") -> Iterator[Callable[[float], None]]:
    """Show a progress bar, and yield a callback that takes the completed fraction, from 0 to 1.

    The label is `initial_label` until the first call of the callback, and `label` afterwards.
    """
    with show_progress_bar(initial_label) as update_progress_bar:
        yield lambda fraction: update_progress_bar(description=label, completed=fraction, total=1)


def _escape_control_character(match: re.Match[str]) -> str:
    return f"\\u{ord(match[0]):04x}"
