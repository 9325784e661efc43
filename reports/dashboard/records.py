"""Decode the record values that the dashboard reads, from JSON or Avro."""

from typing import Any

import msgspec

from ...processors.core.decoding import decode_json
from ...processors.core.processor import RecordBatch
from ...processors.meter.decoding import DecodedReadings, decode_meter_batch
from ...schemas.alerts import Alert
from ...schemas.classifications import ApplianceClassification
from ...schemas.dead_letters import DeadLetterReason
from ...schemas.energy import ApplianceEnergy
from ...schemas.events import ApplianceEvent
from ...schemas.months import IsoMonth
from ...schemas.runs import ApplianceRun
from ...schemas.sales import SalesForecast
from ...schemas.topics import Topic
from ...streams.serde.avro_deserializer import decode_to_json
from ...streams.settings import Settings


class DeadLetterSummary(msgspec.Struct):
    """The fields of a dead letter that the dashboard shows. The original key and value are omitted."""

    reason: DeadLetterReason
    detail: str


class MonthlySalesPoint(msgspec.Struct, gc=False):
    """The fields of a `monthly-features` record that the forecast chart uses."""

    region: str
    month: IsoMonth
    sales_mwh: float | None


_RECORD_TYPES_BY_TOPIC = {
    Topic.APPLIANCE_EVENTS: ApplianceEvent,
    Topic.APPLIANCE_RUNS: ApplianceRun,
    Topic.APPLIANCE_ENERGY: ApplianceEnergy,
    Topic.APPLIANCE_CLASSIFICATIONS: ApplianceClassification,
    Topic.ALERTS: Alert,
    Topic.SALES_FORECASTS: SalesForecast,
    Topic.MONTHLY_FEATURES: MonthlySalesPoint,
    Topic.DEAD_LETTERS: DeadLetterSummary,
}
_DECODERS_BY_TOPIC = {topic: msgspec.json.Decoder(record_type) for topic, record_type in _RECORD_TYPES_BY_TOPIC.items()}


def decode_power_readings(settings: Settings, batch: RecordBatch) -> DecodedReadings:
    """Return the power readings in `batch`, a batch of the `aggregate-power` topic, as columns."""
    json_batch = _convert_values_to_json(settings, Topic.AGGREGATE_POWER, batch)
    return decode_meter_batch(json_batch, settings.max_gap_s).power


def decode_output_records(settings: Settings, topic: Topic, batch: RecordBatch) -> list[Any]:
    """Return one record of the type of `topic` for each value in `batch`, or None where decoding fails."""
    json_values = _convert_values_to_json(settings, topic, batch).values
    if topic == Topic.DEAD_LETTERS:
        # `decode_json` enforces the input size limit, which the dead letter of a `too_large` record exceeds.
        return [_decode_dead_letter(value) for value in json_values]
    records, _ = decode_json(json_values, _DECODERS_BY_TOPIC[topic].decode)
    return records


def _convert_values_to_json(settings: Settings, topic: Topic, batch: RecordBatch) -> RecordBatch:
    if not settings.schema_registry_url:
        return batch
    json_values = [decode_to_json(settings, topic, value) if value else value for value in batch.values]
    return batch._replace(values=json_values)


def _decode_dead_letter(value: bytes | None) -> DeadLetterSummary | None:
    try:
        return _DECODERS_BY_TOPIC[Topic.DEAD_LETTERS].decode(value or b"")
    except (msgspec.DecodeError, UnicodeDecodeError, RecursionError):
        return None
