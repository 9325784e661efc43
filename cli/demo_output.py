"""Print the output records of the demo's worker to the terminal."""

import msgspec
import typer

from ..schemas.alerts import Alert
from ..schemas.classifications import ApplianceClassification
from ..schemas.energy import ApplianceEnergy
from ..schemas.events import ApplianceEvent
from ..schemas.runs import ApplianceRun
from ..schemas.sales import MonthlyFeatures, SalesForecast
from ..schemas.topics import Topic

_RECORD_TYPES_AND_KINDS: dict[Topic, tuple[type, str]] = {
    Topic.APPLIANCE_EVENTS: (ApplianceEvent, "events"),
    Topic.APPLIANCE_RUNS: (ApplianceRun, "runs"),
    Topic.APPLIANCE_ENERGY: (ApplianceEnergy, "energy"),
    Topic.ALERTS: (Alert, "alerts"),
    Topic.APPLIANCE_CLASSIFICATIONS: (ApplianceClassification, "classifications"),
    Topic.MONTHLY_FEATURES: (MonthlyFeatures, "months"),
    Topic.SALES_FORECASTS: (SalesForecast, "forecasts"),
}
OUTPUT_TOPICS = tuple(_RECORD_TYPES_AND_KINDS)
EXPECTED_OUTPUT_KINDS = frozenset(
    {"on events", "off events", "runs", "energy", "alerts", "classifications", "months", "forecasts"}
)
"""The results of `print_output_record` that `wattsift demo --check` waits for."""

_COLOURS_BY_STATE = {"on": "green", "off": "bright_black", "unknown": "yellow"}
_FORECAST_BAR_WIDTH = 40


def print_output_record(topic: Topic, value: bytes) -> str:
    """Decode `value`, a record of `topic`, and return its output kind, such as "on events".

    Events, classifications, alerts and forecasts are printed. The other records are only validated.
    """
    record_type, output_kind = _RECORD_TYPES_AND_KINDS[topic]
    record = msgspec.json.decode(value, type=record_type)
    match record:
        case ApplianceEvent():
            _print_state_change(record, record.power_w)
            return f"{record.state} {output_kind}"
        case ApplianceClassification():
            _print_state_change(record, record.delta_p_w)
        case Alert():
            _print_alert(record)
        case SalesForecast():
            _print_forecast(record)
    return output_kind


def _print_state_change(record: ApplianceEvent | ApplianceClassification, power_w: float) -> None:
    power_text = f"{power_w:>5.0f} W" if record.state == "on" else ""
    typer.secho(
        f"{record.timestamp:%H:%M:%S}  {record.meter_id:<14}{record.appliance:<17}{record.state:<8}{power_text:>7}"
        f"  confidence {record.confidence:.2f}",
        fg=_COLOURS_BY_STATE[record.state],
    )


def _print_alert(alert: Alert) -> None:
    typer.secho(
        f"{alert.timestamp:%H:%M:%S}  {alert.meter_id or '':<14}{alert.rule} {alert.state}: {alert.message}", fg="red"
    )


def _print_forecast(forecast: SalesForecast) -> None:
    """Print one bar per month of `forecast`, with `#` up to the lower 80% bound and `-` up to the upper bound."""
    typer.secho(f"\nSales forecast for {forecast.region}, in MWh, with its 80% interval:", fg="cyan")
    max_upper_mwh = max(month_forecast.upper_80 for month_forecast in forecast.months)
    for month_forecast in forecast.months:
        lower_width = round(_FORECAST_BAR_WIDTH * month_forecast.lower_80 / max_upper_mwh)
        upper_width = round(_FORECAST_BAR_WIDTH * month_forecast.upper_80 / max_upper_mwh)
        bar = "#" * lower_width + "-" * (upper_width - lower_width)
        values_text = (
            f"{month_forecast.forecast_mwh:>8,.0f}  ({month_forecast.lower_80:,.0f} to {month_forecast.upper_80:,.0f})"
        )
        typer.secho(f"{month_forecast.month}  {bar:<{_FORECAST_BAR_WIDTH}}{values_text}", fg="cyan")
    typer.echo()
