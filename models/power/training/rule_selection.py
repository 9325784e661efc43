"""Select the appliances that a model is trained for, and the activation rule that labels each one."""

import re
from collections.abc import Mapping, Sequence

import numpy as np

from ....schemas.errors import WattsiftError
from ..bundle import APPLIANCE_NAME_PATTERN, MAX_APPLIANCES, PowerBundle
from ..ground_truth import ACTIVATION_RULES, ActivationRule, find_runs, get_activation_rule
from ..homes import LabelledHome, compute_median_interval_s
from .appliance_variants import APPLIANCE_VARIANTS


def select_activation_rules(
    homes: Sequence[LabelledHome],
    requested_rules: Mapping[str, ActivationRule | None] | None,
    initial_bundle: PowerBundle | None,
) -> dict[str, ActivationRule]:
    """Return the rule of each appliance to train, in the order of the model's outputs.

    The appliances are the keys of `requested_rules`. If there are none, they are the appliances of ACTIVATION_RULES
    that run in `homes`, or else all columns, together with those of `initial_bundle`. Each rule comes from
    `requested_rules`, `initial_bundle` or `get_activation_rule`, in that order of precedence.
    """
    column_names = list(dict.fromkeys(name for home in homes for name in home.appliances_w))
    initial_appliances = initial_bundle.manifest.appliances if initial_bundle else []
    initial_rules = {appliance.name: appliance.rule for appliance in initial_appliances}
    standard_names = [
        name for name, rule in ACTIVATION_RULES.items() if name in initial_rules or _has_any_run(homes, name, rule)
    ]
    default_names = standard_names or column_names
    selected_rules = requested_rules or dict.fromkeys([*default_names, *initial_rules])
    if not 0 < len(selected_rules) <= MAX_APPLIANCES:
        raise WattsiftError(
            f"A model has 1 to {MAX_APPLIANCES} appliances, not {len(selected_rules)}. Select them with --appliance."
        )

    rules = {}
    for name, requested_rule in selected_rules.items():
        if not re.fullmatch(APPLIANCE_NAME_PATTERN, name):
            raise WattsiftError(
                f"{name!r} is not a valid appliance name: use a to z, digits and _, and start with a letter."
            )
        if name not in (*column_names, *initial_rules, *APPLIANCE_VARIANTS):
            raise WattsiftError(f"No home has a column {name}. The columns are: {', '.join(column_names)}.")
        submeters_w = [home.appliances_w[name] for home in homes if name in home.appliances_w]
        rule = requested_rule or initial_rules.get(name)
        if rule is None:
            rule = get_activation_rule(name, np.concatenate([np.empty(0), *submeters_w]))
        is_custom_appliance = bool(requested_rules) and name not in ACTIVATION_RULES
        if is_custom_appliance and submeters_w and not _has_any_run(homes, name, rule):
            raise WattsiftError(f"{name} never runs at {rule.on_from_w:g} W or more. Try --appliance {name}:WATTS.")
        rules[name] = rule
    return rules


def _has_any_run(homes: Sequence[LabelledHome], appliance_name: str, rule: ActivationRule) -> bool:
    """Return whether `rule` finds a run of `appliance_name` in any of `homes`."""
    return any(
        len(find_runs(home.appliances_w[appliance_name], rule, compute_median_interval_s(home.time_ms))) > 0
        for home in homes
        if appliance_name in home.appliances_w
    )
