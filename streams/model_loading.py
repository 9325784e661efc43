"""Read the models and the alert rules of the meter processor from disk."""

import tomllib
from collections.abc import Sequence
from pathlib import Path

from ..models.heat_pump.model import HeatPumpModel
from ..models.power.model import PowerModel
from ..processors.alerts import rules as alert_rules
from ..processors.alerts.rules import AlertRule, RulesFile, merge_rules, parse_rules_file
from ..processors.meter.model_set import ModelSet
from ..schemas.errors import WattsiftError

_DEFAULT_RULES_PATH = Path(alert_rules.__file__).with_name("defaults.toml")


def load_model_set(
    model: Path | None = None, heat_pump_model: Path | None = None, rules: Path | None = None
) -> ModelSet:
    """Load a `ModelSet` from the paths `model`, `heat_pump_model` and `rules`. None selects the shipped default."""
    power_model = PowerModel(model)
    return ModelSet(
        power_model=power_model,
        heat_pump_model=HeatPumpModel(heat_pump_model),
        rules=read_rules(rules, power_model.appliance_names),
    )


def read_rules(path: Path | None, appliances: Sequence[str]) -> dict[str, AlertRule]:
    """Return the enabled rules by name, with the overrides in the TOML file at `path` applied to the defaults."""
    user_file = _read_rules_file(path) if path else RulesFile()
    return merge_rules(_read_rules_file(_DEFAULT_RULES_PATH), user_file, appliances, str(path))


def _read_rules_file(path: Path) -> RulesFile:
    try:
        return parse_rules_file(tomllib.loads(path.read_text(encoding="utf-8-sig")), str(path))
    except (OSError, ValueError, RecursionError) as error:
        raise WattsiftError(f"The rules file {path} can't be read: {error}") from error
