"""Track how long the mains power has been above each of LOAD_THRESHOLDS_W, relative to the home's base load.

The `left_on` rules can't rely on the power model alone. It stops detecting a run that is longer than any in its
training data, and most appliances that can be left on are not among its classes.
"""

import numpy as np

from ...models.jit import jit_inline, jit_no_alloc, to_int64
from .state import LEFT_ON, LOAD_THRESHOLDS_W, MAX_LEARNED_LOADS, AlertContext, LearnedLoad, Observation, RuleRecord

_BASE_LOAD_DRIFT_W_PER_S = 10 / 3600
_MAX_BASE_LOAD_FREEZE_S = 7 * 86_400
"""A load that has been left on for longer than this is absorbed into the base load."""
_MAX_GAP_S = 1800
_MAX_DROPOUT_S = 120
_IDENTIFICATION_WINDOW_S = 120
"""An episode's power and appliances are taken from this initial period."""
_MIN_LEARNED_DURATION_S = 2400
_LOAD_MATCH_TOLERANCE = 0.25
_LEARNED_DURATION_MARGIN = 1.5
_LEARNED_DURATION_TIME_CONSTANT_S = 90 * 86_400
_DROPOUT_RECOVERY_RATE = 1.1


@jit_inline
def update_load_episodes(context: AlertContext, observation: Observation, gap_s: int) -> None:
    """Update the home's base load and threshold episodes. `gap_s` is the time since its previous observation ended."""
    baseline = context.baselines[observation.home]
    end_s = observation.start_s + observation.length_s

    # The base load follows the power down immediately and drifts up slowly, except during a `left_on` alert.
    lowest_start_s = context.threshold_episodes[observation.home, 0].start_s
    is_base_load_frozen = (
        lowest_start_s != 0
        and end_s - lowest_start_s < _MAX_BASE_LOAD_FREEZE_S
        and is_left_on_alert_active(context, observation)
    )
    drift_w = 0.0 if is_base_load_frozen else _BASE_LOAD_DRIFT_W_PER_S * observation.length_s
    max_base_load_w = baseline.base_load_w + drift_w if baseline.observed_s else np.inf
    baseline.base_load_w = max(min(max_base_load_w, observation.mean_w), 0.0)
    load_w = observation.mean_w - baseline.base_load_w

    ended_duration_s = 0
    for threshold_index in range(len(LOAD_THRESHOLDS_W) - 1, -1, -1):
        episode = context.threshold_episodes[observation.home, threshold_index]
        threshold_w = LOAD_THRESHOLDS_W[threshold_index]
        # Discard an episode that consists mostly of an episode at a higher threshold that has just ended.
        if 1.5 * ended_duration_s > end_s - episode.start_s:
            episode.start_s = 0
        if load_w >= threshold_w and gap_s <= _MAX_GAP_S:
            episode.end_s += gap_s

        if episode.start_s and (
            gap_s > _MAX_GAP_S or (load_w < threshold_w and end_s - episode.end_s > _MAX_DROPOUT_S)
        ):
            duration_s = episode.end_s - episode.start_s
            if duration_s >= _MIN_LEARNED_DURATION_S:
                ended_duration_s = duration_s
                learned_load = _find_learned_load(context, observation, episode.load_w)
                previous_max_s = _compute_learned_duration_s(learned_load, episode.load_w, end_s)
                learned_load.load_w = episode.load_w
                learned_load.last_seen_s = end_s
                learned_load.max_duration_s = max(previous_max_s, ended_duration_s)
                learned_load.run_count = learned_load.run_count + 1 if previous_max_s else 1
            episode.start_s = 0

        if load_w >= threshold_w:
            if not episode.start_s:
                episode.start_s = observation.start_s
                episode.end_s = end_s
                episode.on_bitmask = 0
            age_s = end_s - episode.start_s
            if age_s <= _IDENTIFICATION_WINDOW_S:
                episode.load_w = load_w
                episode.on_bitmask |= observation.on_bitmask
            elif age_s <= _MIN_LEARNED_DURATION_S:
                # The estimate decreases slowly, and only early in the episode, because a charger's power tapers off.
                decrease_w = min(load_w - episode.load_w, 0.0)
                episode.load_w += decrease_w * observation.length_s / (4 * _IDENTIFICATION_WINDOW_S)
            # Time below the threshold is recovered slowly, so that the frequent pauses of a thermostat accumulate and
            # end the episode, while a rare dropout does not.
            episode.end_s = min(episode.end_s + _DROPOUT_RECOVERY_RATE * observation.length_s, end_s)


@jit_no_alloc
def _compute_learned_duration_s(learned_load: LearnedLoad, load_w: float, time_s: int) -> float:
    """Return the maximum duration of `learned_load`, decayed to `time_s`, or 0 if it does not match `load_w`."""
    if abs(learned_load.load_w - load_w) > _LOAD_MATCH_TOLERANCE * load_w:
        return 0.0
    return learned_load.max_duration_s * np.exp((learned_load.last_seen_s - time_s) / _LEARNED_DURATION_TIME_CONSTANT_S)


@jit_no_alloc
def _find_learned_load(context: AlertContext, observation: Observation, load_w: float) -> LearnedLoad:
    """Return the home's learned load that matches `load_w`, or else the one with the shortest decayed duration."""
    time_s = observation.start_s
    shortest_load = context.learned_loads[observation.home, 0]
    for load_index in range(MAX_LEARNED_LOADS):
        candidate_load = context.learned_loads[observation.home, load_index]
        if _compute_learned_duration_s(candidate_load, load_w, time_s):
            return candidate_load
        candidate_duration_s = _compute_learned_duration_s(candidate_load, candidate_load.load_w, time_s)
        if candidate_duration_s < _compute_learned_duration_s(shortest_load, shortest_load.load_w, time_s):
            shortest_load = candidate_load
    return shortest_load


@jit_inline
def find_left_on_start_s(context: AlertContext, observation: Observation, rule: RuleRecord) -> int:
    """Return the start of an episode that matches `rule` and has lasted its `min_duration_s`, or 0 if there is none.

    A load that has had several long runs in this home must also outlast them by _LEARNED_DURATION_MARGIN.
    """
    end_s = observation.start_s + observation.length_s
    lowest_start_s = context.threshold_episodes[observation.home, 0].start_s
    if not lowest_start_s or end_s - lowest_start_s < rule.min_duration_s:
        return 0
    for threshold_index in range(len(LOAD_THRESHOLDS_W) - 1, -1, -1):
        episode = context.threshold_episodes[observation.home, threshold_index]
        age_s = end_s - episode.start_s if episode.start_s else 0
        learned_load = _find_learned_load(context, observation, episode.load_w)
        if learned_load.run_count > 1 and age_s >= rule.min_duration_s / 2:
            learned_duration_s = _compute_learned_duration_s(learned_load, episode.load_w, end_s)
            if age_s <= _LEARNED_DURATION_MARGIN * learned_duration_s:
                return 0
        matches_appliance = not rule.appliance_bit or episode.on_bitmask & rule.appliance_bit != 0
        if age_s >= rule.min_duration_s and episode.load_w > rule.above_w and matches_appliance:
            return to_int64(episode.start_s)
    return 0


@jit_no_alloc
def is_left_on_alert_active(context: AlertContext, observation: Observation) -> bool:
    """Return whether any `left_on` rule has an open alert for the home, or is in its cool-down.

    One load can match several of these rules, and must raise only one alert.
    """
    is_active = False
    for rule_index in range(len(context.rules)):
        rule = context.rules[rule_index]
        if rule.kind == LEFT_ON:
            rule_state = context.rule_states[observation.home, rule_index]
            is_active |= rule_state.raised_s > 0 or observation.start_s < rule_state.cleared_s + rule.cool_down_s
    return is_active
