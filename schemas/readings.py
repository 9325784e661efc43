"""The record type of the `aggregate-power` topic."""

from typing import Annotated

from msgspec import Meta, Struct

from .regions import RegionName
from .sales import TEMPERATURE_CONSTRAINT
from .times import Timestamp

MAX_RECORD_BYTES = 512 * 1024
MAX_NESTING_DEPTH = 64
MAX_METER_ID_LENGTH = 256
MAX_POWER_W = 1e9
MAX_ENERGY_KWH = 1e8
MAX_REGISTER_KWH = 1e12
MAX_INTERVAL_S = 90_000  # The 25-hour day on which daylight saving time ends.
MIN_TIMESTAMP_MS = 946_684_800_000  # 2000-01-01. A meter whose clock was reset reports 1970.
MAX_TIMESTAMP_MS = 4_102_444_800_000  # 2100-01-01
WEATHER_METER_ID = "wattsift-weather"

MeterId = Annotated[str, Meta(min_length=1, max_length=MAX_METER_ID_LENGTH)]
ReadingValues = float | list[float | None] | None


class PowerRecord(Struct, gc=False, omit_defaults=True):
    """One power or energy reading, or many readings packed as a list. The record's key is the meter id."""

    meter_id: MeterId
    timestamp: Annotated[Timestamp, Meta(description="The time of the reading, or the start time of a packed record.")]
    power_w: Annotated[ReadingValues, Meta(description="Active power. Negative is export.")] = None
    apparent_power_va: Annotated[
        ReadingValues, Meta(description="Apparent power, for meters that don't report active power.")
    ] = None
    energy_kwh: Annotated[
        ReadingValues, Meta(description="The energy of the interval that starts at `timestamp`. Negative is export.")
    ] = None
    export_kwh: Annotated[
        ReadingValues, Meta(description="The export of the same interval, if `energy_kwh` is only the import.")
    ] = None
    register_kwh: Annotated[ReadingValues, Meta(description="The value of the cumulative import register.")] = None
    export_register_kwh: Annotated[
        ReadingValues, Meta(description="The value of the cumulative export register, sent with `register_kwh`.")
    ] = None
    interval_s: Annotated[
        Annotated[float, Meta(gt=0, le=MAX_INTERVAL_S)] | None,
        Meta(description="The spacing of packed readings, or the length of an interval."),
    ] = None
    offsets_s: Annotated[
        list[Annotated[float, Meta(ge=-1e12, le=1e12)]] | None,
        Meta(description="In a packed record, each reading's offset from `timestamp`."),
    ] = None
    region: Annotated[
        RegionName | None, Meta(description="The region whose monthly sales include this meter. The default is `all`.")
    ] = None
    mean_temp_c: Annotated[
        Annotated[float, TEMPERATURE_CONSTRAINT] | None,
        Meta(description=f"Set in the worker's copies of `daily-weather`, whose `meter_id` is `{WEATHER_METER_ID}`."),
    ] = None
    forget: Annotated[bool, Meta(description="Erase this meter's state. `wattsift forget` sends it.")] = False
