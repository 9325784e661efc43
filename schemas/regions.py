"""The region name type and the regional constants that readings and sales records share."""

from typing import Annotated

from msgspec import Meta

MAX_REGION_LENGTH = 128
MAX_REGIONS = 20_000
DEFAULT_REGION = "all"

RegionName = Annotated[str, Meta(min_length=1, max_length=MAX_REGION_LENGTH)]

# The default base temperatures of degree days are those of the Korea Meteorological Administration.
COOLING_BASE_C = 24
HEATING_BASE_C = 18
