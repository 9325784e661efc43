"""Raise and clear alerts by appending transitions. `record_index` identifies the input record that caused each one."""

from ...models.jit import jit_no_alloc, to_int64
from ..core.local_time import get_minute_of_day
from .state import QUIET_HOURS, AlertContext, Transition


@jit_no_alloc
def append_transition(
    context: AlertContext, record_index: int, home_index: int, rule_index: int, time_s: int, raised_s: int, since_s: int
) -> Transition:
    """Append a transition to `context.transitions`, and return it. `since_s` is 0 if the alert is cleared."""
    transition = context.transitions[context.transition_count[0]]
    context.transition_count[0] += 1
    transition.record_index = record_index
    transition.home = home_index
    transition.rule_index = rule_index
    transition.time_s = time_s
    transition.raised_s = raised_s
    transition.since_s = since_s
    transition.value = 0
    transition.reference_value = 0
    return transition


@jit_no_alloc
def try_raise_alert(
    context: AlertContext,
    record_index: int,
    home_index: int,
    rule_index: int,
    time_s: int,
    since_s: int,
    value: float,
    reference_value: float,
) -> None:
    """Raise an alert at `time_s`, unless that time is within the rule's cool-down or quiet hours."""
    rule_state = context.rule_states[home_index, rule_index]
    if time_s <= rule_state.cleared_s + context.rules[rule_index].cool_down_s:
        return
    minute_of_day = get_minute_of_day(context.calendar, to_int64(context.zone[home_index]), time_s * 1000)
    if context.schedule_masks[rule_index, QUIET_HOURS, minute_of_day]:
        return
    rule_state.raised_s = time_s
    transition = append_transition(context, record_index, home_index, rule_index, time_s, time_s, since_s)
    transition.value = value
    transition.reference_value = reference_value


@jit_no_alloc
def clear_alert(context: AlertContext, record_index: int, home_index: int, rule_index: int, time_s: int) -> None:
    """Clear the open alert of `home_index` and `rule_index` at the maximum of `time_s` and its `raised_s`."""
    rule_state = context.rule_states[home_index, rule_index]
    raised_s = to_int64(rule_state.raised_s)
    rule_state.cleared_s = max(time_s, raised_s)
    rule_state.raised_s = 0
    append_transition(context, record_index, home_index, rule_index, to_int64(rule_state.cleared_s), raised_s, 0)
