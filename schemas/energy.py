"""The record type of the `appliance-energy` topic."""

import datetime
from typing import Annotated, Literal

from msgspec import Meta, Struct

from .times import Timestamp

ALWAYS_ON = "always_on"
OTHER_END_USE = "other"
INTERVAL_END_USES = (ALWAYS_ON, "sustained_load", "heating", "cooling")
"""The end uses that interval readings can distinguish, in addition to OTHER_END_USE."""


class ApplianceEnergy(Struct, frozen=True, gc=False):
    """A meter's energy in an interval or a local day, by end use. A later record with the same `id` replaces it."""

    id: str
    meter_id: str
    period: Literal["interval", "day"]
    date: Annotated[datetime.date | None, Meta(description="The local date, if `period` is `day`.")]
    start: Timestamp
    end: Timestamp
    revision: Annotated[int, Meta(description="The revision number of this `id`, starting at 0.")]
    source: Annotated[
        Literal["power", "intervals"], Meta(description="The type of readings that the energy is computed from.")
    ]
    covered_s: Annotated[float, Meta(description="The duration that readings cover. Gaps contribute no energy.")]
    import_kwh: float
    export_kwh: float
    energy_kwh: Annotated[
        dict[str, float],
        Meta(description="The energy by end use, including `always_on` and `other`. The values sum to `import_kwh`."),
    ]
    cost: Annotated[dict[str, float] | None, Meta(description="The cost by end use, if a tariff is configured.")]
    heat_pump_probability: Annotated[
        float | None, Meta(description="The probability of a heat pump, in an interval meter's daily record.")
    ]
    format: Literal[1] = 1
