"""Build interval, register and weather records, and parse the energy records that result from them."""

from tests.helpers.factories import create_meter_processor, make_batch, make_record, parse_output
from wattsift.schemas.readings import WEATHER_METER_ID
from wattsift.schemas.topics import Topic

HOUR_S = 3600
DAY_S = 86_400

# This Kafka timestamp is in 2030, so that no reading of a test is rejected for being in the future.
_RECEIVED_MS = 1_900_000_000_000


def make_interval_record(seconds, kwh, meter_id="m", **extra_fields):
    return make_record(meter_id, seconds, None, energy_kwh=kwh, **extra_fields)


def make_register_record(seconds, kwh, meter_id="m", **extra_fields):
    return make_record(meter_id, seconds, None, register_kwh=kwh, **extra_fields)


def make_power_record(seconds, watts, meter_id="m", step_s=60):
    """Return a packed record of the power readings in `watts`, which start at `seconds` and are `step_s` apart."""
    return make_record(meter_id, seconds, [float(power_w) for power_w in watts], interval_s=step_s)


def make_weather_record(day, celsius, region="all"):
    """Return the record of the mean temperature of `region`, `day` days after START_TIME."""
    return make_record(WEATHER_METER_ID, day * DAY_S, None, mean_temp_c=celsius, region=region)


def make_forget_record(meter_id="m"):
    return make_record(meter_id, 0, None, forget=True)


def process_records(records, processor=None, **settings):
    """Return the output for `records` of `processor`, or by default of a new processor with `settings`."""
    if processor is None:
        processor = create_meter_processor(**settings)
    return processor.process(make_batch(records, [_RECEIVED_MS] * len(records)))


def get_latest_revisions(output, period="interval"):
    """Return the last revision of each energy record of `period` in `output`, sorted by meter id and start time."""
    energy_records = parse_output(output, Topic.APPLIANCE_ENERGY)
    latest_by_id = {record["id"]: record for record in energy_records if record["period"] == period}
    return sorted(latest_by_id.values(), key=lambda record: (record["meter_id"], record["start"]))


def sum_energy(records, name="import_kwh"):
    """Return the sum over the energy `records` of `name`, which is either a field or an end use."""
    return sum(record[name] if name in record else record["energy_kwh"].get(name, 0) for record in records)
