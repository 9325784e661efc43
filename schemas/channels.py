"""The record type of each public JSON topic, and whether wattsift receives or sends it."""

from .alerts import Alert
from .classifications import ApplianceClassification
from .dead_letters import DeadLetter
from .energy import ApplianceEnergy
from .events import ApplianceEvent
from .readings import PowerRecord
from .runs import ApplianceRun
from .sales import BilledSales, DailyWeather, EconomicIndicator, MonthlyFeatures, SalesForecast
from .topics import Topic

CHANNELS: dict[Topic, tuple[type, str]] = {
    Topic.AGGREGATE_POWER: (PowerRecord, "receive"),
    Topic.BILLED_SALES: (BilledSales, "receive"),
    Topic.DAILY_WEATHER: (DailyWeather, "receive"),
    Topic.ECONOMIC_INDICATORS: (EconomicIndicator, "receive"),
    Topic.MONTHLY_FEATURES: (MonthlyFeatures, "send"),
    Topic.SALES_FORECASTS: (SalesForecast, "send"),
    Topic.APPLIANCE_EVENTS: (ApplianceEvent, "send"),
    Topic.APPLIANCE_RUNS: (ApplianceRun, "send"),
    Topic.APPLIANCE_ENERGY: (ApplianceEnergy, "send"),
    Topic.ALERTS: (Alert, "send"),
    Topic.APPLIANCE_CLASSIFICATIONS: (ApplianceClassification, "send"),
    Topic.DEAD_LETTERS: (DeadLetter, "send"),
}
"""The record type and the AsyncAPI action, by topic."""

RECORD_TYPES = {topic: record_type for topic, (record_type, _) in CHANNELS.items()}
