"""The order of the end uses in a stacked energy chart."""

from collections.abc import Iterable

from ...schemas.energy import ALWAYS_ON, OTHER_END_USE

EXPORT_SERIES = "export"
"""The name of the series of exported energy, which has negative values and is drawn below the axis."""


def sort_in_stack_order(end_uses: Iterable[str]) -> list[str]:
    """Return `end_uses` from the bottom of a stack to its top: `always_on`, the rest alphabetically, then `other`."""
    return sorted(end_uses, key=lambda end_use: (end_use != ALWAYS_ON, end_use == OTHER_END_USE, end_use))
