"""Output records for the tests of the dashboard. Times are given in minutes after `_START_MS`."""

from wattsift.schemas.alerts import Alert
from wattsift.schemas.classifications import ApplianceClassification
from wattsift.schemas.dead_letters import DeadLetter
from wattsift.schemas.energy import ApplianceEnergy
from wattsift.schemas.events import make_event
from wattsift.schemas.readings import PowerRecord
from wattsift.schemas.runs import make_run
from wattsift.schemas.sales import MonthForecast, SalesForecast
from wattsift.schemas.times import from_epoch_ms

_START_MS = 1_700_000_100_000


def minute_to_ms(minute):
    return _START_MS + minute * 60_000


def minute_to_datetime(minute):
    return from_epoch_ms(minute_to_ms(minute))


def make_power_record(meter_id, minute, power_w, **fields):
    return PowerRecord(meter_id, minute_to_datetime(minute), power_w, **fields)


def make_appliance_event(meter_id, appliance, state, minute):
    power_w = 2000.0 if state == "on" else 0.0
    detected_ms = minute_to_ms(minute + 1)
    return make_event(meter_id, appliance, state, minute_to_ms(minute), detected_ms, power_w, confidence=0.9, model="m")


def make_retracted_run(meter_id, appliance, start_minute, end_minute):
    start_ms = minute_to_ms(start_minute)
    end_ms = minute_to_ms(end_minute)
    return make_run(meter_id, appliance, True, False, start_ms, end_ms, 0, energy_kwh=0.0, confidence=0.1, model="m")


def make_alert(rule, state, meter_id="home"):
    """Return an alert whose id is `rule`, so that a cleared alert matches the raised alert of the same rule."""
    return Alert(
        id=rule,
        meter_id=meter_id,
        rule=rule,
        kind="general",
        state=state,
        timestamp=minute_to_datetime(9),
        raised_at=minute_to_datetime(9),
        since=None,
        appliance=None,
        message=f"Raised by {rule}." if state == "raised" else "The condition has ended.",
    )


def make_energy_record(revision, kettle_kwh):
    """Return a revision of the first quarter-hour of the meter "home", in which `other` is 0.5 kWh."""
    return ApplianceEnergy(
        id="e",
        meter_id="home",
        period="interval",
        date=None,
        start=minute_to_datetime(0),
        end=minute_to_datetime(15),
        revision=revision,
        source="power",
        covered_s=900.0,
        import_kwh=kettle_kwh + 0.5,
        export_kwh=0.0,
        energy_kwh={"kettle": kettle_kwh, "other": 0.5},
        cost=None,
        heat_pump_probability=None,
    )


def make_classification(appliance):
    return ApplianceClassification(
        id="c",
        meter_id="scope",
        appliance=appliance,
        state="on",
        timestamp=minute_to_datetime(5),
        detected_at=minute_to_datetime(5),
        delta_p_w=1200.0,
        delta_q_var=0.0,
        phases=["A"],
        confidence=0.8,
        probabilities={},
        model="m",
    )


def make_dead_letter(reason, detail="", key=b"k", value=b"v"):
    return DeadLetter(topic="t", partition=0, offset=0, reason=reason, detail=detail, key=key, value=value)


def make_forecast(region, origin, revision):
    """Return a forecast of 50 MWh for each month of 2024."""
    values_mwh = dict.fromkeys(MonthForecast.__struct_fields__[1:], 50)
    values_mwh |= {"lower_80": 45, "upper_80": 55, "lower_95": 40, "upper_95": 60}
    months = [MonthForecast(month=f"2024-{month_number:02}", **values_mwh) for month_number in range(1, 13)]
    return SalesForecast(
        id="f", region=region, origin=origin, revision=revision, input_version="v", method="m", months=months, notes=[]
    )
