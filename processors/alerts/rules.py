"""The alert rules, and how a user's rules file overrides the defaults in `defaults.toml`."""

from collections.abc import Mapping, Sequence
from typing import Annotated, Any, Literal, Self, TypeVar

from pydantic import BaseModel, Field, ValidationError, model_validator

from ...schemas.alerts import RuleKind
from ...schemas.errors import WattsiftError, format_validation_errors
from ..core.calendar import TimeRange

MAX_RULES = 64

_COMMON_FIELDS = {"kind", "enabled", "meters", "for_minutes", "quiet_hours", "cool_down_hours"}
_EXTRA_FIELDS_BY_KIND = {
    "general": {"appliance", "above_w", "below_w", "between"},
    "left_on": {"appliance", "above_w", "between"},
    "overload": {"above_w", "between"},
    "always_on_jump": {"above_w", "ratio"},
    "high_month": {"above_w", "ratio"},
}
_REQUIRED_FIELD_BY_KIND = {
    "left_on": "for_minutes",
    "overload": "above_w",
    "fridge_stopped": "for_minutes",
    "fridge_never_stops": "for_minutes",
    "silent": "for_minutes",
}
_Watts = Annotated[float, Field(ge=-1e9, le=1e9)]
_RuleName = Annotated[str, Field(pattern=r"^[\w .-]{1,64}$")]
_Model = TypeVar("_Model", bound=BaseModel)


class AlertRule(BaseModel, extra="forbid"):
    kind: RuleKind = "general"
    enabled: bool = True
    meters: Literal["all", "power", "intervals"] = "all"
    appliance: str | None = None
    above_w: _Watts | None = None
    below_w: _Watts | None = None
    ratio: float = Field(default=1.5, ge=1, le=1000)
    for_minutes: float = Field(default=0, ge=0, le=100_000)
    between: TimeRange | None = None
    quiet_hours: TimeRange | Literal[""] = ""
    cool_down_hours: float = Field(default=6, ge=0, le=10_000)

    @model_validator(mode="after")
    def _validate_fields_for_kind(self) -> Self:
        allowed_fields = _COMMON_FIELDS | _EXTRA_FIELDS_BY_KIND.get(self.kind, set())
        unsupported_fields = sorted(self.model_fields_set - allowed_fields)
        if unsupported_fields:
            raise ValueError(f"a rule of the kind {self.kind} has no {unsupported_fields[0]}")
        required_field = _REQUIRED_FIELD_BY_KIND.get(self.kind)
        if required_field and not getattr(self, required_field):
            raise ValueError(f"a rule of the kind {self.kind} needs {required_field}")
        if self.kind == "general" and self.appliance is None and self.above_w is None and self.below_w is None:
            raise ValueError("a rule needs a kind, an appliance, above_w or below_w")
        if self.above_w is not None and self.below_w is not None and self.above_w >= self.below_w:
            raise ValueError(f"above_w ({self.above_w:g}) must be less than below_w ({self.below_w:g})")
        return self


class RulesFile(BaseModel, extra="forbid"):
    defaults: bool = True
    quiet_hours: TimeRange | None = None
    rules: dict[_RuleName, dict[str, Any]] = {}


def parse_rules_file(document: Mapping[str, Any], file_name: str) -> RulesFile:
    """Validate the structure of a TOML `document`. Its rules are validated once they are merged with the defaults."""
    return _validate_model(RulesFile, document, file_name)


def merge_rules(
    default_file: RulesFile, user_file: RulesFile, appliances: Sequence[str], file_name: str
) -> dict[str, AlertRule]:
    """Return the enabled rules by name, with `user_file`, which errors call `file_name`, applied to `default_file`.

    A default rule is omitted if its appliance is not in `appliances`. For a rule in `user_file`, that is an error.
    """
    default_rules = {
        name: fields for name, fields in default_file.rules.items() if user_file.defaults or name in user_file.rules
    }
    global_fields = {"quiet_hours": user_file.quiet_hours} if user_file.quiet_hours else {}

    rules = {}
    for name in default_rules | user_file.rules:
        default_fields = default_rules.get(name, {})
        user_fields = user_file.rules.get(name, {})
        if "kind" in user_fields and user_fields["kind"] != default_fields.get("kind"):
            default_fields = {}  # a rule of another kind replaces the default rule entirely
        location = f"{file_name}, rule {name}"
        rule = _validate_model(AlertRule, default_fields | global_fields | user_fields, location)
        if not rule.enabled:
            continue
        if rule.appliance is None or rule.appliance in appliances:
            rules[name] = rule
        elif name in user_file.rules:
            raise WattsiftError(
                f"{location}: the model has no appliance {rule.appliance!r}, only {', '.join(appliances)}."
            )
    if len(rules) > MAX_RULES:
        raise WattsiftError(f"{file_name} results in {len(rules)} enabled rules, and the limit is {MAX_RULES}.")
    return rules


def _validate_model(model_class: type[_Model], fields: Mapping[str, Any], location: str) -> _Model:
    """Return `model_class` built from `fields`, or raise a WattsiftError whose message starts with `location`."""
    try:
        return model_class(**fields)
    except ValidationError as error:
        raise WattsiftError(f"{location}: {format_validation_errors(error.errors())}") from None
