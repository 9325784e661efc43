"""Validate the arguments that the commands declare as a choice."""

from typing import Any, TypeVar, get_args

from ..schemas.errors import WattsiftError

Choice = TypeVar("Choice")


def resolve_choice(argument_name: str, value: Choice, literal_type: Any) -> Choice:
    """Return the member of `literal_type` that equals `value`, ignoring case, or None if `value` is None."""
    if value is None:
        return value
    choices = get_args(literal_type)
    for choice in choices:
        if choice.lower() == str(value).lower():
            return choice
    raise WattsiftError(f"`{argument_name}` must be one of {', '.join(map(repr, choices))}, not {value!r}.")
