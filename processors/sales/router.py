"""Validate the records of a regional input topic, and forward them to the agents that consume them."""

from collections import Counter
from datetime import UTC, datetime, time

import msgspec

from ...schemas.months import MAX_YEAR, MIN_YEAR
from ...schemas.readings import WEATHER_METER_ID, PowerRecord
from ...schemas.sales import BilledSales, DailyWeather, EconomicIndicator
from ...schemas.sales_agent_input import SalesAgentInput
from ...schemas.topics import Topic
from ..core.dead_letters import InputPartition, encode_dead_letters
from ..core.decoding import Rejection, decode_json
from ..core.processor import Processor, ProcessorOutput, RecordBatch, encode_keyed_records

REGION_INPUT_TOPICS = {
    Topic.BILLED_SALES: (BilledSales, "billed"),
    Topic.DAILY_WEATHER: (DailyWeather, "weather"),
    Topic.ECONOMIC_INDICATORS: (EconomicIndicator, "economy"),
}
"""Each topic's record type, and the field of `SalesAgentInput` that carries it."""


class RegionInputRouter(Processor):
    """A stateless processor that forwards every valid record to the sales agent, and weather also to the meters."""

    def __init__(self, topic: Topic, input_partition: InputPartition) -> None:
        record_type, self._field_name = REGION_INPUT_TOPICS[topic]
        self._decode_record = msgspec.json.Decoder(record_type).decode
        self._input_partition = input_partition
        self.counts = Counter(used=0, rejected=0)

    def process(self, batch: RecordBatch) -> ProcessorOutput:
        decoded_records, rejections = decode_json(batch.values, self._decode_record)
        records = []
        for record_index, record in enumerate(decoded_records):
            if isinstance(record, DailyWeather) and not MIN_YEAR <= record.date.year <= MAX_YEAR:
                detail = f"The date is not within {MIN_YEAR} to {MAX_YEAR}."
                rejections.append(Rejection(record_index, "bad_timestamp", detail))
            elif record is not None:
                records.append(record)
        self.counts.update(used=len(decoded_records) - len(rejections), rejected=len(rejections))

        messages = (SalesAgentInput(format=1, **{self._field_name: record}) for record in records)
        weather_records = (_to_power_record(record) for record in records if isinstance(record, DailyWeather))
        dead_letters = [
            (rejection.record_index, self._input_partition.build_dead_letter(batch, *rejection))
            for rejection in rejections
        ]
        output = ProcessorOutput()
        output.add_records(Topic.REGION_NEWS, [(None, msgspec.json.encode(message)) for message in messages])
        output.add_records(Topic.AGGREGATE_POWER, encode_keyed_records(weather_records))
        output.add_records(Topic.DEAD_LETTERS, encode_dead_letters(dead_letters))
        return output


def _to_power_record(weather: DailyWeather) -> PowerRecord:
    """Wrap `weather` for the readings topic, where its offset fixes its order relative to the readings in a replay."""
    midnight = datetime.combine(weather.date, time(), UTC)
    return PowerRecord(WEATHER_METER_ID, midnight, region=weather.region, mean_temp_c=weather.mean_temp_c)
