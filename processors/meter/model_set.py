"""The models and alert rules that the meter processor applies."""

from hashlib import sha256
from typing import NamedTuple

import msgspec

from ...models.heat_pump.model import HeatPumpModel
from ...models.power.model import PowerModel
from ..alerts.rules import AlertRule


class ModelSet(NamedTuple):
    """The models and rules. They hold no per-meter state, so all partitions share one instance."""

    power_model: PowerModel
    heat_pump_model: HeatPumpModel
    rules: dict[str, AlertRule]

    @property
    def id(self) -> str:
        """A hash of the models' ids and the rules."""
        rules = [(name, rule.model_dump()) for name, rule in self.rules.items()]
        return sha256(msgspec.json.encode([self.power_model.id, self.heat_pump_model.id, rules])).hexdigest()
