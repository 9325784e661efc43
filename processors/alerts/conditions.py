"""Evaluate the condition of every rule for each observation."""

from numba import njit

from ...models.jit import jit_no_alloc, to_int64
from ..core.local_time import get_minute_of_day
from .baseline import FLAT_TOLERANCE_W, update_daily_baseline, update_flatness
from .load_episodes import find_left_on_start_s, is_left_on_alert_active, update_load_episodes
from .silence import is_scan_due, record_activity, scan_silent_meters
from .state import (
    ACTIVE_HOURS,
    ALWAYS_ON_JUMP,
    DAY_OBSERVATION,
    FRIDGE_NEVER_STOPS,
    FRIDGE_STOPPED,
    LEFT_ON,
    OVERLOAD,
    POWER_OBSERVATION,
    SILENT,
    AlertContext,
    Baseline,
    Observation,
    Observations,
    RuleRecord,
)
from .transitions import clear_alert, try_raise_alert

_CLEAR_DELAY_S = 300
"""An alert is cleared once its condition has been false for this long."""
_FRIDGE_CLEAR_DELAY_S = 86_400
"""The delay is longer for fridge rules, because their conditions can only be true while no other load varies."""
_FRIDGE_WARM_UP_S = 86_400
_MAX_GAP_S = 60
_POWER_PRECEDENCE_S = 6 * 3600
_MAX_LATENESS_S = 8 * 86_400


@njit(cache=True, nogil=True, error_model="numpy")
def evaluate_rules(start_index: int, observations: Observations, context: AlertContext) -> int:
    """Evaluate `observations` from `start_index` on, and return the first index that was not processed.

    The kernel returns early when `context.transitions` might not hold the transitions of another observation.
    """
    rules = context.rules
    rule_states = context.rule_states
    fleet_states = context.fleet_states
    baselines = context.baselines
    zone_indices = context.zone
    transition_count = context.transition_count
    max_transition_count = len(context.transitions) - (len(rule_states) + 3) * len(rules)
    for observation_index in range(start_index, len(observations)):
        if transition_count[0] > max_transition_count:
            return observation_index
        observation = observations[observation_index]
        baseline = baselines[observation.home]
        zone_indices[observation.home] = observation.zone

        if observation.kind == DAY_OBSERVATION:
            update_daily_baseline(context, observation)
        elif _should_evaluate(baseline, observation):
            is_power = observation.kind == POWER_OBSERVATION
            gap_s = abs(observation.start_s - baseline.event_time_s)
            is_after_gap = gap_s > _MAX_GAP_S
            has_fridge_alert = False
            if is_power:
                baseline.last_power_s = observation.start_s
                update_load_episodes(context, observation, gap_s)

            for rule_index in range(len(rules)):
                rule = rules[rule_index]
                rule_state = rule_states[observation.home, rule_index]
                if rule.kind == SILENT:
                    fleet_states[rule_index].observation_count += 1
                if not rule.observation_kinds & observation.kind:
                    rule_state.since_s = 0
                    if rule_state.raised_s:
                        home_index = to_int64(observation.home)
                        clear_alert(context, observation.record_index, home_index, rule_index, observation.start_s)
                    continue
                if rule.kind == SILENT:
                    record_activity(context, observation, rule_index)
                    continue

                if is_after_gap and rule.kind <= OVERLOAD:
                    rule_state.since_s = 0
                is_met = _is_condition_met(rule, baseline, observation, is_after_gap)
                if rule.kind == LEFT_ON and is_power:
                    load_start_s = find_left_on_start_s(context, observation, rule)
                    if load_start_s and (rule_state.raised_s or not is_left_on_alert_active(context, observation)):
                        is_met = True
                        rule_state.since_s = load_start_s
                if is_met or rule_state.since_s or rule_state.raised_s:
                    _update_rule_state(context, observation, rule_index, is_met)
                    has_fridge_alert |= rule_state.raised_s > 0 and FRIDGE_STOPPED <= rule.kind <= FRIDGE_NEVER_STOPS

            if is_power:
                update_flatness(baseline, observation, is_after_gap, has_fridge_alert)
            baseline.event_time_s = observation.start_s + observation.length_s

        # Scans run only at the end of a record, so that the result does not depend on how records are batched.
        if (
            observation_index + 1 == len(observations)
            or observations[observation_index + 1].record_index != observation.record_index
        ):
            for rule_index in range(len(rules)):
                if rules[rule_index].kind == SILENT and is_scan_due(fleet_states[rule_index]):
                    scan_silent_meters(context, observation.record_index, rule_index)
    return len(observations)


@jit_no_alloc
def _should_evaluate(baseline: Baseline, observation: Observation) -> bool:
    """Return False if `observation` is late, or is an interval within _POWER_PRECEDENCE_S of `baseline.last_power_s`.

    An observation that is _MAX_LATENESS_S or more behind is not late: the home's event time came from a bad timestamp.
    """
    lateness_s = baseline.event_time_s - observation.start_s - observation.length_s
    if 0 <= lateness_s < _MAX_LATENESS_S:
        return False
    if observation.kind == POWER_OBSERVATION:
        return True
    return abs(observation.start_s - baseline.last_power_s) > _POWER_PRECEDENCE_S


@jit_no_alloc
def _is_condition_met(rule: RuleRecord, baseline: Baseline, observation: Observation, is_after_gap: bool) -> bool:
    """Return whether `observation` meets the condition of `rule`, ignoring the rule's active hours."""
    if rule.kind == LEFT_ON:
        return observation.on_bitmask & rule.appliance_bit != 0
    if rule.kind <= OVERLOAD:
        is_in_range = rule.above_w < observation.mean_w < rule.below_w
        return is_in_range and (not rule.appliance_bit or observation.on_bitmask & rule.appliance_bit != 0)
    if rule.kind >= ALWAYS_ON_JUMP:
        current_w, baseline_w = _get_current_and_baseline_w(rule, baseline)
        return baseline_w > 0 and current_w > baseline_w * rule.ratio and current_w > baseline_w + rule.above_w

    # The remaining kinds are the fridge rules, which need an unusually long flat period.
    if observation.kind != POWER_OBSERVATION or is_after_gap:
        return False
    flat_s = to_int64(baseline.flat_end_s) - to_int64(baseline.flat_start_s)
    if flat_s < max(rule.min_duration_s, 1.5 * baseline.max_flat_s):
        return False
    was_cycling = baseline.observed_s - flat_s >= _FRIDGE_WARM_UP_S and 0 < baseline.max_flat_s < rule.min_duration_s
    is_running = baseline.flat_w > baseline.min_flat_w + 1.5 * FLAT_TOLERANCE_W
    return was_cycling and baseline.flat_w >= 0 and is_running == (rule.kind == FRIDGE_NEVER_STOPS)


@jit_no_alloc
def _get_current_and_baseline_w(rule: RuleRecord, baseline: Baseline) -> tuple[float, float]:
    """Return the two powers that an ALWAYS_ON_JUMP or HIGH_MONTH `rule` compares."""
    if rule.kind == ALWAYS_ON_JUMP:
        return baseline.recent_min_w, baseline.baseline_min_w
    return baseline.month_mean_w, baseline.baseline_month_mean_w


@jit_no_alloc
def _update_rule_state(context: AlertContext, observation: Observation, rule_index: int, is_met: bool) -> None:
    """Record `is_met` in the home's state for `rule_index`, and raise or clear the alert once its delay has elapsed."""
    home_index = to_int64(observation.home)
    end_s = observation.start_s + observation.length_s
    rule = context.rules[rule_index]
    rule_state = context.rule_states[home_index, rule_index]
    baseline = context.baselines[home_index]
    is_fridge_rule = FRIDGE_STOPPED <= rule.kind <= FRIDGE_NEVER_STOPS
    if is_met and rule.has_active_hours:
        minute_of_day = get_minute_of_day(context.calendar, to_int64(observation.zone), observation.start_s * 1000)
        is_met = context.schedule_masks[rule_index, ACTIVE_HOURS, minute_of_day]

    if not is_met:
        inactive_s = end_s - rule_state.active_s
        # An appliance such as a washing machine pauses during a run, which must not restart the duration.
        is_pause = rule.kind == LEFT_ON and inactive_s < rule.min_duration_s // 5
        if not is_pause:
            rule_state.since_s = 0
        clear_delay_s = _FRIDGE_CLEAR_DELAY_S if is_fridge_rule else _CLEAR_DELAY_S
        if rule_state.raised_s and inactive_s >= clear_delay_s:
            clear_alert(context, observation.record_index, home_index, rule_index, end_s)
        return

    if not rule_state.since_s:
        rule_state.since_s = baseline.flat_start_s if is_fridge_rule else observation.start_s
    rule_state.active_s = end_s
    since_s = to_int64(rule_state.since_s)
    if not rule_state.raised_s and end_s - since_s >= rule.min_duration_s:
        if rule.kind >= ALWAYS_ON_JUMP:
            current_w, baseline_w = _get_current_and_baseline_w(rule, baseline)
        else:
            current_w = observation.mean_w
            baseline_w = observation.mean_w
        try_raise_alert(
            context, observation.record_index, home_index, rule_index, end_s, since_s, current_w, baseline_w
        )
