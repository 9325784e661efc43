"""The arrays that the alert kernels store and exchange. Timestamps are epoch seconds, and 0 means unset."""

from typing import Annotated, Any, NamedTuple, get_args

import numpy as np
from numpy.typing import NDArray

from ...schemas.alerts import RuleKind
from ..core.calendar import LocalCalendar

RULE_KINDS = get_args(RuleKind)
GENERAL, LEFT_ON, OVERLOAD, FRIDGE_STOPPED, FRIDGE_NEVER_STOPS, ALWAYS_ON_JUMP, HIGH_MONTH, SILENT = range(
    len(RULE_KINDS)
)
"""The kernels test ranges of these codes: power thresholds come first, then fridge rules, then baseline comparisons."""

# The kinds of observation. They are bit flags, so that a rule can apply to several.
POWER_OBSERVATION = 1  # one frame of the power model
INTERVAL_OBSERVATION = 2
DAY_OBSERVATION = 4

# The indices of a rule's two schedule masks.
ACTIVE_HOURS = 0
QUIET_HOURS = 1

OUTAGE_HOME_INDEX = -1
"""The `home` of an outage's transitions, since an outage belongs to no single home."""

LOAD_THRESHOLDS_W = (600, 1000, 1600, 2400, 4000)
"""Power levels above the home's base load. A threshold episode is a continuous period at or above one of them."""
DAILY_MIN_COUNT = 17
MONTHLY_MEAN_COUNT = 13
MAX_LEARNED_LOADS = 4

OBSERVATION_DTYPE = np.dtype(
    [
        ("home", "i4"),
        ("zone", "i2"),
        ("kind", "i2"),
        ("record_index", "i8"),
        ("start_s", "i8"),
        ("length_s", "i4"),
        ("mean_w", "f4"),
        ("min_w", "f4"),  # only for a day
        ("on_bitmask", "u4"),  # only for a power frame; one bit per appliance
    ]
)
Observation = Annotated[Any, OBSERVATION_DTYPE]
Observations = Annotated[Any, OBSERVATION_DTYPE]

RULE_DTYPE = np.dtype(
    [
        ("kind", "i8"),
        ("observation_kinds", "i8"),  # POWER_OBSERVATION, INTERVAL_OBSERVATION or both
        ("appliance_bit", "i8"),  # 0 if the rule names no appliance
        ("min_duration_s", "i8"),
        ("cool_down_s", "i8"),
        ("above_w", "f8"),
        ("below_w", "f8"),
        ("ratio", "f8"),
        ("has_active_hours", "i8"),  # the rule sets `between`
    ]
)
RuleRecord = Annotated[Any, RULE_DTYPE]
RuleArray = Annotated[Any, RULE_DTYPE]

RULE_STATE_DTYPE = np.dtype(
    [
        ("raised_s", "<u4"),
        ("cleared_s", "<u4"),
        # When the condition became true. For a SILENT rule, 1 + the fleet time of the meter's last observation.
        ("since_s", "<u4"),
        # When the condition was last true. For a SILENT rule, the duration that the meter's last upload covered.
        ("active_s", "<u4"),
        # For a SILENT rule, the longest recent silence after which the meter uploaded its entire backlog.
        ("max_upload_delay_s", "<u4"),
        ("in_outage", "u1"),
    ]
)
"""The state of one rule for one home."""
RuleState = Annotated[Any, RULE_STATE_DTYPE]
RuleStateArray = Annotated[Any, RULE_STATE_DTYPE]

THRESHOLD_EPISODE_DTYPE = np.dtype(
    [
        ("start_s", "<u4"),  # 0 if no episode is in progress
        ("end_s", "<u4"),  # lags behind the event time by the time recently spent below the threshold
        ("load_w", "<f4"),  # above the base load
        ("on_bitmask", "<u4"),  # the appliances that were on at the start
    ]
)
ThresholdEpisodeArray = Annotated[Any, THRESHOLD_EPISODE_DTYPE]

LEARNED_LOAD_DTYPE = np.dtype(
    [
        ("last_seen_s", "<u4"),
        ("load_w", "<f4"),
        ("max_duration_s", "<f4"),
        ("run_count", "<u4"),
    ]
)
LearnedLoad = Annotated[Any, LEARNED_LOAD_DTYPE]
LearnedLoadArray = Annotated[Any, LEARNED_LOAD_DTYPE]

BASELINE_DTYPE = np.dtype(
    [
        ("event_time_s", "<u4"),  # the end of the last evaluated power or interval observation
        ("base_load_w", "<f4"),
        ("last_power_s", "<u4"),  # the start of the last power observation
        ("observed_s", "<u4"),  # the total duration of the power observations, capped
        ("flat_start_s", "<u4"),  # the current flat period, in which the mains power is nearly constant
        ("flat_end_s", "<u4"),
        ("flat_w", "<f4"),
        ("max_flat_s", "<f4"),  # the duration of the longest recent flat period
        ("min_flat_w", "<f4"),  # the power of the lowest recent flat period
        ("last_day", "<i4"),  # the newest local day observed
        ("month_day_count", "<i4"),  # the number of days observed in the current month
        ("recent_min_w", "<f4"),  # the lowest daily minimum of the last few days
        ("baseline_min_w", "<f4"),
        ("month_mean_w", "<f4"),  # the current month's mean power, or 0 until it has enough days
        ("baseline_month_mean_w", "<f4"),
    ]
)
Baseline = Annotated[Any, BASELINE_DTYPE]
BaselineArray = Annotated[Any, BASELINE_DTYPE]

FLEET_STATE_DTYPE = np.dtype(
    [
        ("raised_s", "<i8"),  # when the open outage was raised
        ("fleet_time_s", "<i8"),  # the mean total duration that a reporting meter has delivered
        ("delivered_s", "<i8"),  # the duration that all meters have delivered since the last scan
        ("observation_count", "<i8"),  # since the last scan
        ("reporting_count", "<i8"),
        ("home_count", "<i8"),
        ("last_event_time_s", "<i8"),
        ("max_event_time_s", "<i8"),
        ("pending_advance_s", "<i8"),  # how much further `max_event_time_s` has advanced than `fleet_time_s`
    ]
)
"""The partition-wide state of one SILENT rule."""
FleetState = Annotated[Any, FLEET_STATE_DTYPE]
FleetStateArray = Annotated[Any, FLEET_STATE_DTYPE]

TRANSITION_DTYPE = np.dtype(
    [
        ("record_index", "i8"),
        ("home", "i8"),  # OUTAGE_HOME_INDEX for an outage
        ("rule_index", "i8"),
        ("time_s", "i8"),
        ("raised_s", "i8"),
        ("since_s", "i8"),  # 0 if the alert is cleared
        ("value", "f8"),  # for the message: a power in watts, or the number of silent meters in an outage
        ("reference_value", "f8"),  # for the message: the baseline power, or the total number of meters
    ]
)
"""An alert being raised or cleared."""
Transition = Annotated[Any, TRANSITION_DTYPE]
TransitionArray = Annotated[Any, TRANSITION_DTYPE]

AlertRows = Annotated[Any, "a structured array that has the fields of build_alert_fields"]


def build_alert_fields(rule_count: int) -> list[tuple[Any, ...]]:
    """Return the dtype fields of a home's alert state for `rule_count` rules."""
    return [
        ("baseline", BASELINE_DTYPE),
        ("daily_min_w", "<f4", (DAILY_MIN_COUNT,)),
        ("monthly_mean_w", "<f4", (MONTHLY_MEAN_COUNT,)),
        ("threshold_episodes", THRESHOLD_EPISODE_DTYPE, (len(LOAD_THRESHOLDS_W),)),
        ("learned_loads", LEARNED_LOAD_DTYPE, (MAX_LEARNED_LOADS,)),
        ("rule_states", RULE_STATE_DTYPE, (rule_count,)),
        ("zone", "<i2"),
    ]


class AlertContext(NamedTuple):
    """The rules, the state of a partition's homes, and the output buffer of the alert kernels."""

    rules: RuleArray
    schedule_masks: NDArray[np.bool_]
    """Shape (rules, 2, minutes of the day). The second axis is ACTIVE_HOURS and QUIET_HOURS."""
    calendar: LocalCalendar
    rule_states: RuleStateArray
    """Shape (homes, rules)."""
    baselines: BaselineArray
    daily_min_w: NDArray[np.float32]
    """Shape (homes, DAILY_MIN_COUNT), newest first. 0 marks a missing value."""
    monthly_mean_w: NDArray[np.float32]
    """Shape (homes, MONTHLY_MEAN_COUNT), newest first. 0 marks a missing value."""
    threshold_episodes: ThresholdEpisodeArray
    """Shape (homes, thresholds)."""
    learned_loads: LearnedLoadArray
    """Shape (homes, MAX_LEARNED_LOADS): the loads that have had long runs in each home."""
    zone: NDArray[np.int16]
    """Shape (homes,): the time zone index of each home."""
    fleet_states: FleetStateArray
    """Shape (rules,)."""
    is_changed_by_scan: NDArray[np.bool_]
    """Shape (homes,): the homes whose state a scan for silent meters has modified."""
    transitions: TransitionArray
    transition_count: NDArray[np.int64]
    """The number of transitions written. It is a one-element array so that kernels can update it."""
