"""Build the inputs of the alert rules, and summarize the alerts that they produce."""

from typing import NamedTuple

import numpy as np

from tests.helpers.energy_records import HOUR_S
from tests.helpers.factories import parse_output, to_elapsed_seconds
from wattsift.schemas.topics import Topic


class AlertSummary(NamedTuple):
    rule: str
    state: str
    hour: float
    """The alert's timestamp in hours after the start of the test data, rounded to one decimal."""


def summarize_alerts(output):
    return [
        AlertSummary(alert["rule"], alert["state"], round(to_elapsed_seconds(alert["timestamp"]) / HOUR_S, 1))
        for alert in parse_output(output, Topic.ALERTS)
    ]


def select_alert_fields(output, *fields):
    """Return a tuple of the values of `fields` for each alert in `output`."""
    return [tuple(alert[field] for field in fields) for alert in parse_output(output, Topic.ALERTS)]


def simulate_mains_w(duration_h, *loads, fridge_until_h=np.inf):
    """Return the power per minute of a base load, a cycling fridge, and `loads` of (start hour, end hour, watts)."""
    hour = np.arange(duration_h * 60) / 60
    is_fridge_on = (hour % 1 < 0.4) & (hour < fridge_until_h)
    power_w = np.where(is_fridge_on, 190, 100)
    for start_h, end_h, load_w in loads:
        power_w[(start_h <= hour) & (hour < end_h)] += load_w
    return power_w


def write_rules(directory, text, filename="rules.toml"):
    path = directory / filename
    path.write_text(text)
    return path
