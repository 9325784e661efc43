"""The default topic names, before the settings add a prefix or rename them."""

from enum import StrEnum


class Topic(StrEnum):
    AGGREGATE_POWER = "aggregate-power"
    METER_SAMPLES = "meter-samples"
    APPLIANCE_CLASSIFICATIONS = "appliance-classifications"
    APPLIANCE_EVENTS = "appliance-events"
    APPLIANCE_RUNS = "appliance-runs"
    APPLIANCE_ENERGY = "appliance-energy"
    ALERTS = "alerts"
    BILLED_SALES = "billed-sales"
    DAILY_WEATHER = "daily-weather"
    ECONOMIC_INDICATORS = "economic-indicators"
    MONTHLY_FEATURES = "monthly-features"
    SALES_FORECASTS = "sales-forecasts"
    DEAD_LETTERS = "dead-letters"
    REGION_NEWS = "wattsift-region-news"
    """An internal topic with all inputs of the sales agent in a single order."""
    # These internal topics are the agents' changelogs, from which state is restored if Redis loses it.
    POWER_STATE = "wattsift-power-state"
    WAVEFORM_STATE = "wattsift-waveform-state"
    SALES_STATE = "wattsift-sales-state"
