"""The stored state of homes: its layout, its migration to another model or other rules, and its description."""

from collections.abc import Sequence
from typing import Annotated, Any

import numpy as np
from msgspec import Struct

from ...models.heat_pump.model import MIN_DAY_COUNT
from ...schemas.energy import ALWAYS_ON
from ...schemas.times import from_epoch_ms
from ..alerts.evaluator import RuleKey
from ..alerts.state import FLEET_STATE_DTYPE, FleetStateArray, build_alert_fields
from ..core.processor import Snapshot
from ..core.state_table import unpack_rows
from ..energy.attribution import MAX_ATTRIBUTION_INTERVAL_S
from ..energy.daily_aggregates import DAY_DTYPE
from ..energy.interval_store import BASE_LOAD, KIND_REGISTERS
from ..energy.interval_table import unpack_interval_rows
from ..energy.output_buffer import END_USES
from ..energy.power_integration import INTEGRATION_STATE_DTYPE, POWER_RETENTION_DAYS, QUARTER_APPLIANCES_WH
from ..energy.source_coverage import SOURCE_COVERAGE_DTYPE
from ..energy.weather import FIT_DAY_COUNT, MIN_FIT_DAYS
from .state_keys import HOME_KEY_PREFIX

HomeRows = Annotated[Any, "a structured array with the dtype of HomeLayout.build_row_dtype"]

_LAYOUT_DEPENDENT_FIELDS = ("rule_states", "daily_totals", "open_quarters")
_DESCRIBED_INTERVAL_COUNT = 4


class HomeLayout(Struct, frozen=True, rename={"open_quarter_count": "quarters", "is_priced": "priced"}):
    """The parameters that determine the dtype of a home's row."""

    appliances: list[str]
    rules: list[RuleKey]
    open_quarter_count: int
    is_priced: bool

    @property
    def end_uses(self) -> list[str]:
        return [ALWAYS_ON, *self.appliances]

    def build_row_dtype(self) -> np.dtype:
        return np.dtype(
            [
                ("seen_ms", "<i8"),
                ("integration_state", INTEGRATION_STATE_DTYPE),
                ("daily_totals", "<f8", (POWER_RETENTION_DAYS, len(_build_entry_labels(self)))),
                ("days", DAY_DTYPE, (POWER_RETENTION_DAYS,)),
                ("open_quarters", "<f4", (self.open_quarter_count, len(_build_quarter_labels(self)))),
                *build_alert_fields(len(self.rules)),
                ("source_coverage", SOURCE_COVERAGE_DTYPE),
            ],
            align=True,
        )


class HomeStateHeader(Struct, frozen=True):
    """The part of a snapshot's header that holds the homes' layout and the partition-wide alert state."""

    layout: HomeLayout
    fleet_rows: bytes
    """The bytes of the FLEET_STATE_DTYPE array, which has one row per rule."""

    @property
    def fleet_states(self) -> FleetStateArray:
        return np.frombuffer(self.fleet_rows, FLEET_STATE_DTYPE)


def select_rows_by_prefix(prefix: bytes, snapshot: Snapshot) -> dict[bytes, bytes]:
    """Return the rows of `snapshot` whose key starts with `prefix`, with the prefix removed from each key."""
    return {key[len(prefix) :]: row for key, row in snapshot.entries.items() if key.startswith(prefix)}


def select_power_rows(snapshot: Snapshot) -> Snapshot:
    """Return `snapshot` with only the power meters' rows, whose keys have no prefix."""
    prefix_byte = HOME_KEY_PREFIX[0]
    return snapshot._replace(entries={key: row for key, row in snapshot.entries.items() if key[0] != prefix_byte})


def find_common_indices(old_items: Sequence[object], new_items: Sequence[object]) -> tuple[list[int], list[int]]:
    """Return the indices in `old_items` and the indices in `new_items` of the items that are in both."""
    common_items = [item for item in old_items if item in new_items]
    return [old_items.index(item) for item in common_items], [new_items.index(item) for item in common_items]


def migrate_home_rows(old_rows: HomeRows, old_layout: HomeLayout, new_rows: HomeRows, new_layout: HomeLayout) -> None:
    """Copy `old_rows` into `new_rows`. The energy of an appliance that `new_layout` lacks becomes `other`."""
    for field_name in new_rows.dtype.names:
        if field_name not in _LAYOUT_DEPENDENT_FIELDS:
            new_rows[field_name] = old_rows[field_name]

    old_indices, new_indices = find_common_indices(old_layout.rules, new_layout.rules)
    new_rows["rule_states"][:, new_indices] = old_rows["rule_states"][:, old_indices]

    old_indices, new_indices = find_common_indices(_build_entry_labels(old_layout), _build_entry_labels(new_layout))
    new_rows["daily_totals"][:, :, new_indices] = old_rows["daily_totals"][:, :, old_indices]

    old_indices, new_indices = find_common_indices(_build_quarter_labels(old_layout), _build_quarter_labels(new_layout))
    quarter_slice = slice(min(old_layout.open_quarter_count, new_layout.open_quarter_count))
    new_rows["open_quarters"][:, quarter_slice, new_indices] = old_rows["open_quarters"][:, quarter_slice, old_indices]


def _build_entry_labels(layout: HomeLayout) -> list[object]:
    """Return a label for each `daily_totals` column of `layout`, for matching the columns of two layouts."""
    labels: list[object] = [*range(END_USES), *layout.end_uses]
    if layout.is_priced:
        labels.append(("cost", None))  # the cost of the total import
        labels.extend(("cost", end_use) for end_use in layout.end_uses)
    return labels


def _build_quarter_labels(layout: HomeLayout) -> list[object]:
    """Return a label for each `open_quarters` column of `layout`, for matching the columns of two layouts."""
    return [*range(QUARTER_APPLIANCES_WH), *layout.appliances]


def describe_home(header: HomeStateHeader, packed_row: bytes) -> dict[str, Any]:
    """Return the open alerts in a home's `packed_row`, for `wattsift inspect`."""
    row = unpack_rows([packed_row], header.layout.build_row_dtype())[0]
    raised_times_s = row["rule_states"]["raised_s"].tolist()
    open_alerts = {
        rule_key.rule: from_epoch_ms(raised_s * 1000)
        for rule_key, raised_s in zip(header.layout.rules, raised_times_s, strict=True)
        if raised_s
    }
    return {"open_alerts": open_alerts}


def describe_intervals(packed_row: bytes) -> dict[str, Any]:
    """Return a summary of an interval meter's `packed_row`, for `wattsift inspect`."""
    row = unpack_interval_rows([packed_row])[0]
    header = row["buffer_header"]
    slots = np.roll(row["slots"], -header["head_index"])[: header["slot_count"]]
    latest_slots = slots[["timestamp_s", "import_kwh"]][-_DESCRIBED_INTERVAL_COUNT:].tolist()
    heat_pump_probability = float(header["heat_pump_probability"])
    return {
        "kind": "register" if header["kind"] == KIND_REGISTERS else "interval energy",
        "interval_s": int(header["interval_s"]) or None,
        "days_with_weather": round(float(row["weather_fits"][BASE_LOAD, FIT_DAY_COUNT])),
        "heat_pump_probability": heat_pump_probability if heat_pump_probability >= 0 else None,
        "latest": [
            {"timestamp": from_epoch_ms(timestamp_s * 1000), "energy_kwh": round(import_kwh, 5)}
            for timestamp_s, import_kwh in latest_slots
        ],
    }


def describe_capabilities(description: dict[str, Any]) -> dict[str, str]:
    """Return, for each output, `yes` if the meter in `description` supports it, or else the input that it needs."""
    intervals = description.get("intervals") or {}
    interval_s = intervals.get("interval_s") or 0
    has_appliances = any(appliance["state"] != "unknown" for appliance in description.get("appliances", {}).values())
    has_short_intervals = 0 < interval_s <= MAX_ATTRIBUTION_INTERVAL_S
    has_weather_fit = intervals.get("days_with_weather", 0) >= MIN_FIT_DAYS
    has_heat_pump_probability = intervals.get("heat_pump_probability") is not None

    interval_hint = f"needs interval energy every {MAX_ATTRIBUTION_INTERVAL_S // 60} minutes or less"
    weather_hint = f"needs {MIN_FIT_DAYS} days of interval energy with the region's `daily-weather`"
    requirements = {
        "appliances": (has_appliances, "needs power every 60 s or less"),
        "energy": (has_appliances or interval_s > 0, "needs a second reading, or `interval_s` with slow power"),
        "always_on": (has_appliances or has_short_intervals, interval_hint),
        "sustained_load": (has_short_intervals, interval_hint),
        "heating_and_cooling": (has_weather_fit, weather_hint),
        "heat_pump": (has_heat_pump_probability, f"{interval_hint}, for {MIN_DAY_COUNT} days"),
    }
    return {output: "yes" if is_met else hint for output, (is_met, hint) in requirements.items()}
