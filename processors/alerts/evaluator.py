"""Evaluate the alert rules for a partition's homes, and convert the kernels' transitions to alert records."""

from collections.abc import Iterable, Mapping, Sequence
from typing import NamedTuple

import numpy as np

from ...schemas.alerts import Alert, AlertKind
from ...schemas.events import compute_record_id
from ...schemas.times import from_epoch_ms, to_epoch_ms
from ..core.calendar import LocalCalendar, parse_time_range
from ..core.state_table import StateTable, allocate_mapped_zeros
from .conditions import evaluate_rules
from .rules import AlertRule
from .state import (
    ACTIVE_HOURS,
    FLEET_STATE_DTYPE,
    INTERVAL_OBSERVATION,
    OUTAGE_HOME_INDEX,
    POWER_OBSERVATION,
    QUIET_HOURS,
    RULE_DTYPE,
    RULE_KINDS,
    TRANSITION_DTYPE,
    AlertContext,
    AlertRows,
    FleetStateArray,
    Observations,
)

_RAISED_MESSAGES = {
    "general": "The home draws {value:,.0f} W, and has met the rule for {duration}.",
    "left_on": "{load} has been on for {duration}, and the home draws {value:,.0f} W.",
    "overload": "The home has been overloaded for {duration}, and draws {value:,.0f} W.",
    "fridge_stopped": "No fridge has started for {duration}.",
    "fridge_never_stops": "A fridge seems to have run for {duration} without a rest.",
    "always_on_jump": "The always-on load has risen from {reference_value:,.0f} W to {value:,.0f} W.",
    "high_month": "This month uses {daily_kwh:,.1f} kWh a day, against a usual {reference_daily_kwh:,.1f}.",
    "silent": "The meter has sent nothing for {duration}.",
    "outage": "{value:,.0f} of a partition's {reference_value:,.0f} meters have fallen silent together.",
}
_CLEARED_MESSAGE = "It is over."
_REMOVED_MESSAGE = "It is no longer watched."

_OBSERVATION_KINDS_BY_METERS = {
    "power": POWER_OBSERVATION,
    "intervals": INTERVAL_OBSERVATION,
    "all": POWER_OBSERVATION | INTERVAL_OBSERVATION,
}
_SPARE_TRANSITIONS_PER_RULE = 1000


class RuleKey(NamedTuple):
    """The fields of an alert that identify its rule."""

    rule: str
    kind: AlertKind
    appliance: str | None


AlertTimes = dict[tuple[str | None, RuleKey], int]
"""A time in epoch seconds for each pair of meter id and rule. The meter id of an outage is None."""


def build_rule_keys(rules: Mapping[str, AlertRule]) -> list[RuleKey]:
    return [RuleKey(name, rule.kind, rule.appliance) for name, rule in rules.items()]


def find_open_alerts(
    rule_keys: Sequence[RuleKey], meter_ids: Sequence[str], rows: AlertRows, fleet_states: FleetStateArray
) -> AlertTimes:
    """Return the time at which each open alert in `rows` and each open outage in `fleet_states` was raised."""
    open_alerts: AlertTimes = {}
    raised_s = rows["rule_states"]["raised_s"]
    for home_index, rule_index in np.argwhere(raised_s).tolist():
        open_alerts[meter_ids[home_index], rule_keys[rule_index]] = int(raised_s[home_index, rule_index])
    outage_raised_s = fleet_states["raised_s"]
    for rule_index in np.flatnonzero(outage_raised_s).tolist():
        open_alerts[None, rule_keys[rule_index]] = int(outage_raised_s[rule_index])
    return open_alerts


class AlertEvaluator:
    """Evaluates `rules` for the homes in `table`, whose rows have the fields of `build_alert_fields`."""

    def __init__(
        self,
        rules: Mapping[str, AlertRule],
        appliances: Sequence[str],
        table: StateTable,
        calendar: LocalCalendar,
        partition: int,
    ) -> None:
        self.rule_keys = build_rule_keys(rules)
        self.fleet_states: FleetStateArray = np.zeros(len(rules), FLEET_STATE_DTYPE)
        self._table = table
        self._calendar = calendar
        self._partition = partition
        self._transitions = np.empty(0, TRANSITION_DTYPE)
        self._rules = np.array([_encode_rule(rule, appliances) for rule in rules.values()], RULE_DTYPE)
        self._schedule_masks = np.zeros((len(rules), 2, 1440), np.bool_)
        for rule_index, rule in enumerate(rules.values()):
            if rule.between:
                self._schedule_masks[rule_index, ACTIVE_HOURS] = parse_time_range(rule.between)
            if rule.quiet_hours:
                self._schedule_masks[rule_index, QUIET_HOURS] = parse_time_range(rule.quiet_hours)

    def evaluate_observations(self, observations: Observations) -> list[Alert]:
        """Return the alerts that `observations`, which must be sorted by `record_index`, raise or clear."""
        if not len(observations) or not self.rule_keys:
            return []
        context = self._build_context()
        transitions = []
        next_index = 0
        while next_index < len(observations):
            context.transition_count[0] = 0
            next_index = evaluate_rules(next_index, observations, context)
            transitions += context.transitions[: context.transition_count[0]].tolist()

        meter_ids = self._table.ids
        if context.is_changed_by_scan.any():
            # The lookup marks the rows as changed, so that the next incremental snapshot includes them.
            changed_home_indices = np.flatnonzero(context.is_changed_by_scan).tolist()
            self._table.get_or_create_rows([meter_ids[home_index] for home_index in changed_home_indices])

        keyed_alerts = []
        for record_index, home_index, rule_index, time_s, raised_s, since_s, value, reference_value in transitions:
            meter_id = None if home_index == OUTAGE_HOME_INDEX else meter_ids[home_index]
            rule_key = self.rule_keys[rule_index]
            if since_s:
                kind = _get_alert_kind(meter_id, rule_key)
                message = _format_raised_message(kind, rule_key.appliance, time_s - since_s, value, reference_value)
            else:
                message = _CLEARED_MESSAGE
            alert = self._build_alert(meter_id, rule_key, time_s, raised_s, since_s, message)
            keyed_alerts.append(((record_index, meter_id or ""), alert))
        # A scan visits homes in row order, which differs after a restore. Sorting by meter id makes it deterministic.
        keyed_alerts.sort(key=lambda keyed_alert: keyed_alert[0])
        return [alert for _, alert in keyed_alerts]

    def _build_context(self) -> AlertContext:
        rows = self._table.rows
        capacity = (len(rows) + _SPARE_TRANSITIONS_PER_RULE) * len(self._rules)
        if len(self._transitions) < capacity:
            self._transitions = allocate_mapped_zeros(capacity, TRANSITION_DTYPE)
        return AlertContext(
            rules=self._rules,
            schedule_masks=self._schedule_masks,
            calendar=self._calendar,
            rule_states=rows["rule_states"],
            baselines=rows["baseline"],
            daily_min_w=rows["daily_min_w"],
            monthly_mean_w=rows["monthly_mean_w"],
            threshold_episodes=rows["threshold_episodes"],
            learned_loads=rows["learned_loads"],
            zone=rows["zone"],
            fleet_states=self.fleet_states,
            is_changed_by_scan=np.zeros(len(rows), np.bool_),
            transitions=self._transitions,
            transition_count=np.zeros(1, np.int64),
        )

    def clear_meter_alerts(self, meter_ids: Sequence[str]) -> list[Alert]:
        """Return a `cleared` record for each open alert of `meter_ids`, whose rows the caller is about to remove."""
        rows = self._table.rows[[self._table.row_by_id[meter_id] for meter_id in meter_ids]]
        open_alerts = find_open_alerts(self.rule_keys, meter_ids, rows, fleet_states=self.fleet_states[:0])
        return [
            self._build_removal_alert(meter_id, rule_key, raised_s)
            for (meter_id, rule_key), raised_s in open_alerts.items()
        ]

    def reconcile_alerts(self, snapshot_alerts: AlertTimes, published_alerts: Iterable[Alert]) -> list[Alert]:
        """Restore the open alerts from `snapshot_alerts` and the `published_alerts` that followed that snapshot.

        Return a `cleared` record for each open alert whose rule no longer exists.
        """
        raised_times = dict(snapshot_alerts)
        cleared_times: AlertTimes = {}
        for alert in published_alerts:
            rule_kind = "silent" if alert.kind == "outage" else alert.kind
            key = (alert.meter_id, RuleKey(alert.rule, rule_kind, alert.appliance))
            if alert.state == "cleared":
                raised_times.pop(key, None)
                cleared_times[key] = to_epoch_ms(alert.timestamp) // 1000
            else:
                raised_times[key] = to_epoch_ms(alert.raised_at) // 1000

        self._table.rows["rule_states"]["raised_s"] = 0
        self.fleet_states["raised_s"] = 0
        for field_name, alert_times in (("raised_s", raised_times), ("cleared_s", cleared_times)):
            for (meter_id, rule_key), time_s in alert_times.items():
                if rule_key not in self.rule_keys:
                    continue
                rule_index = self.rule_keys.index(rule_key)
                if meter_id:
                    home_index = self._table.get_or_create_rows([meter_id])[0]
                    self._table.rows["rule_states"][field_name][home_index, rule_index] = time_s
                elif field_name == "raised_s":  # an outage has no cleared time
                    self.fleet_states[field_name][rule_index] = time_s

        return [
            self._build_removal_alert(meter_id, rule_key, raised_s)
            for (meter_id, rule_key), raised_s in raised_times.items()
            if rule_key not in self.rule_keys
        ]

    def _build_removal_alert(self, meter_id: str | None, rule_key: RuleKey, raised_s: int) -> Alert:
        """Return the `cleared` record for a removed `meter_id` or `rule_key`, timestamped at the meter's event time."""
        home_index = self._table.row_by_id.get(meter_id or "")
        event_time_s = 0 if home_index is None else int(self._table.rows["baseline"]["event_time_s"][home_index])
        time_s = max(event_time_s, raised_s)
        return self._build_alert(meter_id, rule_key, time_s, raised_s, since_s=0, message=_REMOVED_MESSAGE)

    def _build_alert(
        self, meter_id: str | None, rule_key: RuleKey, time_s: int, raised_s: int, since_s: int, message: str
    ) -> Alert:
        """Return the alert of `meter_id` and `rule_key` at `time_s`: `cleared` if `since_s` is 0, or else `raised`."""
        kind = _get_alert_kind(meter_id, rule_key)
        subject = meter_id or f"partition {self._partition}"
        return Alert(
            id=compute_record_id(subject, rule_key.rule, kind, raised_s * 1000, ""),
            meter_id=meter_id,
            rule=rule_key.rule,
            kind=kind,
            state="raised" if since_s else "cleared",
            timestamp=from_epoch_ms(time_s * 1000),
            raised_at=from_epoch_ms(raised_s * 1000),
            since=from_epoch_ms(since_s * 1000) if since_s else None,
            appliance=rule_key.appliance,
            message=message,
        )


def _get_alert_kind(meter_id: str | None, rule_key: RuleKey) -> AlertKind:
    return rule_key.kind if meter_id else "outage"


def _format_raised_message(
    kind: AlertKind, appliance: str | None, duration_s: int, value: float, reference_value: float
) -> str:
    duration_minutes = duration_s // 60
    return _RAISED_MESSAGES[kind].format(
        load=f"A load like the {appliance.replace('_', ' ')}" if appliance else "A large load",
        duration=f"{duration_minutes} min" if duration_minutes < 180 else f"{duration_minutes / 60:.0f} h",
        value=value,
        reference_value=reference_value,
        daily_kwh=value * 24 / 1000,
        reference_daily_kwh=reference_value * 24 / 1000,
    )


def _encode_rule(rule: AlertRule, appliances: Sequence[str]) -> tuple[float, ...]:
    """Return the values of `rule` in the field order of RULE_DTYPE."""
    # For the baseline comparisons, `above_w` is a margin over the baseline and not an absolute threshold.
    default_above_w = 0 if rule.kind in ("always_on_jump", "high_month") else -np.inf
    appliance_bit = 1 << appliances.index(rule.appliance) if rule.appliance else 0
    return (
        RULE_KINDS.index(rule.kind),
        _OBSERVATION_KINDS_BY_METERS[rule.meters],
        appliance_bit,
        round(rule.for_minutes * 60),
        round(rule.cool_down_hours * 3600),
        default_above_w if rule.above_w is None else rule.above_w,
        np.inf if rule.below_w is None else rule.below_w,
        rule.ratio,
        bool(rule.between),
    )
