"""Detect meters that have stopped reporting while the other meters of their partition continue.

Silence is measured in fleet time, which is the mean duration of the readings that the reporting meters deliver. Fleet
time does not advance while a worker is down or no input arrives, so a backlog raises the same alerts as live traffic.
"""

from ...models.jit import jit_inline, jit_no_alloc, to_int64
from .state import OUTAGE_HOME_INDEX, AlertContext, FleetState, Observation, RuleState
from .transitions import append_transition, clear_alert, try_raise_alert

OUTAGE_METER_THRESHOLD = 3
OUTAGE_FRACTION_THRESHOLD = 0.01
"""Silent meters are reported as one outage if they exceed both this fraction and OUTAGE_METER_THRESHOLD."""

_SCAN_INTERVAL_S = 300
_MAX_MISSED_UPLOADS = 3
_MAX_SCANNED_HOMES_PER_OBSERVATION = 64
"""A scan visits every home, so this bounds its amortized cost."""
_SUSPECT_TIMEOUT_FRACTION = 0.5
"""A meter counts towards an outage once it has been silent for this fraction of its timeout."""


@jit_inline
def record_activity(context: AlertContext, observation: Observation, rule_index: int) -> None:
    """Record that the meter of `observation` is reporting, and clear its alert for the SILENT rule `rule_index`."""
    fleet_state = context.fleet_states[rule_index]
    rule_state = context.rule_states[observation.home, rule_index]
    is_first_at_fleet_time = rule_state.since_s != fleet_state.fleet_time_s + 1
    if is_first_at_fleet_time:
        if not rule_state.since_s or not _is_reporting(fleet_state, rule_state) or rule_state.in_outage:
            fleet_state.reporting_count += 1
        silent_s = fleet_state.fleet_time_s + 1 - rule_state.since_s if rule_state.since_s else 0
        event_time_s = context.baselines[observation.home].event_time_s
        is_contiguous = observation.start_s <= event_time_s
        upload_delay_s = min(silent_s, fleet_state.last_event_time_s - event_time_s) if is_contiguous else 0
        rule_state.max_upload_delay_s = max(rule_state.max_upload_delay_s - silent_s, upload_delay_s, 0)
        # The upload duration is reduced and not reset, so an upload that outpaces fleet time accumulates across scans.
        rule_state.active_s = max(rule_state.active_s - 2 * silent_s, 0)
        rule_state.since_s = fleet_state.fleet_time_s + 1
        rule_state.in_outage = 0
    rule_state.active_s += observation.length_s

    end_s = observation.start_s + observation.length_s
    fleet_state.delivered_s += observation.length_s
    fleet_state.last_event_time_s = end_s
    fleet_state.pending_advance_s += max(end_s - (fleet_state.max_event_time_s or observation.start_s), 0)
    fleet_state.max_event_time_s = max(fleet_state.max_event_time_s, end_s)
    if rule_state.raised_s:
        clear_alert(context, observation.record_index, to_int64(observation.home), rule_index, end_s)


@jit_no_alloc
def _compute_upload_timeout_s(rule_state: RuleState) -> int:
    """Return _MAX_MISSED_UPLOADS times the meter's upload period in seconds, as estimated from `rule_state`."""
    return _MAX_MISSED_UPLOADS * max(to_int64(rule_state.active_s), to_int64(rule_state.max_upload_delay_s))


@jit_no_alloc
def _is_reporting(fleet_state: FleetState, rule_state: RuleState) -> bool:
    silent_s = fleet_state.fleet_time_s + 1 - rule_state.since_s
    return silent_s <= max(_compute_upload_timeout_s(rule_state), _MAX_MISSED_UPLOADS * _SCAN_INTERVAL_S)


@jit_no_alloc
def is_scan_due(fleet_state: FleetState) -> bool:
    """Return whether `fleet_state` has _SCAN_INTERVAL_S of readings per meter, and enough observations for a scan.

    A scan requires one observation per _MAX_SCANNED_HOMES_PER_OBSERVATION homes.
    """
    return (
        fleet_state.delivered_s >= _SCAN_INTERVAL_S * max(fleet_state.reporting_count, 1)
        and fleet_state.observation_count * _MAX_SCANNED_HOMES_PER_OBSERVATION >= fleet_state.home_count
    )


@jit_no_alloc
def _measure_silence(context: AlertContext, home_index: int, rule_index: int) -> tuple[int, float]:
    """Return how long the meter of `home_index` has been silent, in seconds and as a fraction of its timeout."""
    fleet_state = context.fleet_states[rule_index]
    rule_state = context.rule_states[home_index, rule_index]
    fleet_time_lag_s = fleet_state.fleet_time_s + 1 - rule_state.since_s
    event_time_lag_s = fleet_state.last_event_time_s - context.baselines[home_index].event_time_s
    silent_s = min(fleet_time_lag_s, event_time_lag_s)
    timeout_s = max(context.rules[rule_index].min_duration_s, _compute_upload_timeout_s(rule_state))
    return silent_s, silent_s / timeout_s


@jit_no_alloc
def scan_silent_meters(context: AlertContext, record_index: int, rule_index: int) -> None:
    """Advance fleet time, then raise or clear the outage and the per-meter alerts of the SILENT rule `rule_index`."""
    fleet_state = context.fleet_states[rule_index]
    rule = context.rules[rule_index]
    rule_states = context.rule_states

    # 1. Advance fleet time, but no further than the maximum event time has advanced.
    advance_s = min(fleet_state.delivered_s // max(fleet_state.reporting_count, 1), fleet_state.pending_advance_s)
    fleet_state.fleet_time_s += advance_s
    fleet_state.pending_advance_s -= advance_s
    fleet_state.delivered_s = 0
    fleet_state.observation_count = 0

    # 2. Count the meters that have no open alert, by state.
    fleet_state.reporting_count = 0
    fleet_state.home_count = 0
    meter_count = 0
    in_outage_count = 0
    suspect_count = 0
    timed_out_count = 0
    for home_index in range(len(rule_states)):
        rule_state = rule_states[home_index, rule_index]
        if context.baselines[home_index].event_time_s:
            fleet_state.home_count += 1
        if not rule_state.since_s or rule_state.raised_s:
            continue
        meter_count += 1
        if rule_state.in_outage:
            in_outage_count += 1
            continue
        _, timeout_fraction = _measure_silence(context, home_index, rule_index)
        if _is_reporting(fleet_state, rule_state):
            fleet_state.reporting_count += 1
        if timeout_fraction >= _SUSPECT_TIMEOUT_FRACTION:
            suspect_count += 1
        if timeout_fraction >= 1:
            timed_out_count += 1

    # 3. Clear or raise the outage. A new outage replaces an old one, whose meters may have been decommissioned.
    now_s = fleet_state.last_event_time_s
    outage_threshold = max(OUTAGE_METER_THRESHOLD, OUTAGE_FRACTION_THRESHOLD * meter_count)
    is_outage_starting = timed_out_count > 0 and suspect_count > outage_threshold
    is_outage_ending = (
        fleet_state.raised_s > 0 and in_outage_count <= outage_threshold and suspect_count <= outage_threshold
    )
    is_outage_stale = 0 < fleet_state.raised_s < now_s - max(rule.cool_down_s, _SCAN_INTERVAL_S)
    if is_outage_ending or (is_outage_starting and is_outage_stale):
        append_transition(
            context,
            record_index,
            OUTAGE_HOME_INDEX,
            rule_index,
            max(now_s, fleet_state.raised_s),
            fleet_state.raised_s,
            0,
        )
        fleet_state.raised_s = 0
    if is_outage_starting and not fleet_state.raised_s:
        fleet_state.raised_s = now_s
        outage_start_s = now_s - rule.min_duration_s
        transition = append_transition(
            context, record_index, OUTAGE_HOME_INDEX, rule_index, now_s, now_s, outage_start_s
        )
        transition.value = suspect_count
        transition.reference_value = meter_count

    # 4. Move meters into or out of the outage, and raise an alert for each other meter that has timed out.
    if not timed_out_count and not is_outage_ending:
        return
    for home_index in range(len(rule_states)):
        rule_state = rule_states[home_index, rule_index]
        if not rule_state.since_s or rule_state.raised_s:
            continue
        silent_s, timeout_fraction = _measure_silence(context, home_index, rule_index)
        if not (rule_state.in_outage or timeout_fraction >= _SUSPECT_TIMEOUT_FRACTION):
            continue
        context.is_changed_by_scan[home_index] = True
        if rule_state.in_outage and is_outage_ending:
            rule_state.since_s = fleet_state.fleet_time_s  # restarts the timeout of a meter that is still silent
            rule_state.in_outage = 0
        elif is_outage_starting:
            rule_state.in_outage = 1
        elif timeout_fraction >= 1 and not rule_state.in_outage:
            since_s = to_int64(context.baselines[home_index].event_time_s)
            try_raise_alert(context, record_index, home_index, rule_index, since_s + silent_s, since_s, 0.0, 0.0)
