"""The exception for errors that the user can fix, and helpers that build its messages."""

from collections.abc import Iterable, Iterator, Mapping
from contextlib import contextmanager
from pathlib import Path
from typing import Any

_MESSAGES_BY_ERROR_TYPE = {"extra_forbidden": "no such name"}
"""Replacements for the pydantic messages that are unclear to a user."""


class WattsiftError(Exception):
    """An error that the user can fix. The message states the cause and the next step."""


def make_missing_extra_error(name: str) -> WattsiftError:
    """Return the error that tells the user to install the package extra `name`."""
    return WattsiftError(f"This needs the `{name}` extra. Install wattsift with it, as in pip install '.[{name}]'.")


@contextmanager
def require_extra(name: str) -> Iterator[None]:
    """Convert a `ModuleNotFoundError` in the block to an error that names the package extra `name`."""
    try:
        yield
    except ModuleNotFoundError as error:
        raise make_missing_extra_error(name) from error


@contextmanager
def wrap_write_errors(description: str, path: Path, *error_types: type[Exception]) -> Iterator[None]:
    """Create the parent directory of `path`, and convert `OSError` and `error_types` to `WattsiftError`.

    `description` names the output in the message, such as "model".
    """
    try:
        path.parent.mkdir(parents=True, exist_ok=True)
        yield
    except (OSError, *error_types) as error:
        raise WattsiftError(f"The {description} can't be written to {path}: {error}") from error


def format_validation_errors(errors: Iterable[Mapping[str, Any]]) -> str:
    """Format pydantic's `errors` as one line, without the input values, which may be secrets."""
    descriptions = []
    for error in errors:
        message = _MESSAGES_BY_ERROR_TYPE.get(error["type"], error["msg"])
        descriptions.append(" ".join([*map(str, error["loc"]), f"({message})"]))
    return "; ".join(descriptions)
