"""Map the circuit labels of data sets and energy monitors to wattsift's appliance names."""

import re
from pathlib import Path

from ...schemas.errors import WattsiftError

_NAMES_BY_SYNONYM = {
    "dishwaser": "dishwasher",
    "dish_washer": "dishwasher",
    "refrigerator": "fridge",
    "washingmachine": "washing_machine",
    "clothes_washer": "washing_machine",
    "clothes_dryer": "dryer",
    "furance": "furnace",
    "electric_kettle": "kettle",
    "microwave_oven": "microwave",
}
_LEG_SUFFIX_PATTERN = re.compile(r"_(l|leg_?|phase_)[123abc]$")
_MAINS_PATTERN = re.compile(r"(?:(.+)_)?mains(?:_?[123abc])?")
_EMPORIA_KINDS = (
    *("air_conditioner", "clothes_dryer", "clothes_washer", "dishwasher", "electric_vehicle", "furnace"),
    *("heat_pump", "microwave", "refrigerator", "water_heater"),
)

_REFIT_APPLIANCES_BY_HOUSE = {
    1: "fridge freezer freezer - washing_machine dishwasher computer television electric_heater",
    2: "fridge washing_machine dishwasher television microwave toaster hi_fi kettle fan",
    3: "toaster fridge freezer tumble_dryer dishwasher washing_machine television microwave kettle",
    4: "fridge freezer fridge washing_machine washing_machine computer television microwave kettle",
    5: "fridge tumble_dryer washing_machine dishwasher computer television microwave kettle toaster",
    6: "freezer washing_machine dishwasher computer television microwave kettle toaster computer",
    7: "fridge freezer freezer tumble_dryer washing_machine dishwasher television toaster kettle",
    8: "fridge freezer - washing_machine toaster computer television microwave kettle",
    9: "fridge washer_dryer washing_machine dishwasher television microwave kettle hi_fi electric_heater",
    10: "- - freezer fridge washing_machine dishwasher television microwave food_mixer",
    11: "fridge fridge washing_machine dishwasher computer microwave kettle router hi_fi",
    12: "fridge - - - - - - - -",
    13: "television - washing_machine dishwasher - - - microwave kettle",
    15: "fridge tumble_dryer washing_machine dishwasher computer television microwave - toaster",
    16: "fridge fridge electric_heater electric_heater washing_machine dishwasher computer television dehumidifier",
    17: "freezer fridge tumble_dryer washing_machine computer television microwave kettle -",
    18: "fridge freezer fridge washer_dryer washing_machine dishwasher computer television microwave",
    19: "fridge washing_machine television microwave kettle toaster bread_maker - hi_fi",
    20: "fridge freezer tumble_dryer washing_machine dishwasher computer television microwave kettle",
    21: "fridge tumble_dryer washing_machine dishwasher food_mixer television - vivarium pond_pump",
}
"""The appliance in each of _REFIT_COLUMNS, or - where the READMEs of REFIT's two releases disagree.

The source is Murray, Stankovic and Stankovic (2017).
"""
_REFIT_COLUMNS = [f"appliance{number}" for number in range(1, 10)]


def normalize_circuit_name(name: str) -> str:
    """Return the appliance name for the snake-case label `name`. Circuits with the same result are summed.

    >>> [normalize_circuit_name(name) for name in ("dishwaser", "chest_freezer", "dryer_l2", "barn_mains_b")]
    ['dishwasher', 'fridge', 'dryer', 'barn_mains_b']
    """
    name = _LEG_SUFFIX_PATTERN.sub("", name)
    if "fridge" in name or "freezer" in name:
        return "fridge"
    return _NAMES_BY_SYNONYM.get(name, name)


def is_mains(name: str) -> bool:
    return _match_mains(name) is not None


def map_circuit_columns(path: Path, columns: list[str]) -> dict[str, str]:
    """Map `columns`, which are normalized headers without units, to `aggregate` and appliance names."""
    if set(_REFIT_COLUMNS) <= set(columns):
        labels = _map_refit_columns(path)
    elif "aggregate" not in columns:
        labels = _map_monitor_columns(path, columns)
    else:
        labels = {}
    return {column: normalize_circuit_name(labels.get(column, column)) for column in columns}


def _match_mains(name: str) -> re.Match[str] | None:
    """Match `name` as the mains or a mains leg. Group 1 is the monitor name that prefixes `name`, if any."""
    return _MAINS_PATTERN.fullmatch(_LEG_SUFFIX_PATTERN.sub("", name))


def _map_refit_columns(path: Path) -> dict[str, str]:
    """Return the appliance of each REFIT column, for the house whose number is in the name of `path`."""
    house_match = re.search(r"house[ _-]?(\d+)", path.stem, re.IGNORECASE)
    if not house_match or int(house_match[1]) not in _REFIT_APPLIANCES_BY_HOUSE:
        raise WattsiftError(
            f"{path} has REFIT's columns, whose appliances depend on the house. "
            "Restore its original name, such as House_2.csv, or name the columns after the appliances."
        )
    appliances = _REFIT_APPLIANCES_BY_HOUSE[int(house_match[1])].split()
    return {column: appliance for column, appliance in zip(_REFIT_COLUMNS, appliances, strict=True) if appliance != "-"}


def _map_monitor_columns(path: Path, columns: list[str]) -> dict[str, str]:
    """Map the mains legs in `columns` to `aggregate`, and remove the monitor's name from the other columns."""
    monitors_by_leg = {}
    for column in columns:
        if match := _match_mains(column):
            monitors_by_leg[column] = match[1]
    monitor_names = set(monitors_by_leg.values())
    has_total_and_legs = len(monitors_by_leg) > 1 and any(column.endswith("mains") for column in monitors_by_leg)
    if len(monitor_names) > 1 or has_total_and_legs:
        raise WattsiftError(
            f"{path}: {', '.join(monitors_by_leg)} may be legs to sum, or may overlap. Name the total `aggregate`."
        )
    labels = {}
    if monitor_name := next(iter(monitor_names), None):
        labels = {column: _parse_emporia_label(column.removeprefix(f"{monitor_name}_")) for column in columns}
    return labels | dict.fromkeys(monitors_by_leg, "aggregate")


def _parse_emporia_label(name: str) -> str:
    """Return the appliance for an Emporia header `name`, which is a circuit kind followed by the user's label."""
    for kind in _EMPORIA_KINDS:
        if name == kind or name.startswith(f"{kind}_"):
            return kind
    return name.removeprefix("other_")
