"""A test driver for the sales processor."""

import msgspec

from tests.helpers.factories import RECEIVED_MS, make_batch, parse_output
from wattsift.processors.core.dead_letters import InputPartition
from wattsift.processors.core.processor import ProcessorOutput
from wattsift.processors.sales.processor import SalesProcessor
from wattsift.processors.sales.region_update import compute_region_update
from wattsift.processors.sales.router import RegionInputRouter
from wattsift.processors.sales.settings import SalesSettings
from wattsift.schemas.topics import Topic


class SalesProcessorDriver:
    """Drives a `SalesProcessor` as the worker does, with a simulated clock, and collects its output."""

    def __init__(self, now_ms=RECEIVED_MS, **settings):
        self.settings = SalesSettings(**settings)
        self.now_ms = now_ms
        self.published_output = ProcessorOutput()
        self.processor = self.create_processor()

    def create_processor(self):
        def compute_updates(regions, now_ms):
            return [compute_region_update(region, now_ms, self.settings) for region in regions]

        return SalesProcessor(self.settings, compute_updates, InputPartition("news", 0))

    def consume_output(self, output):
        """Pass the `Topic.REGION_NEWS` records in another processor's `output` to the sales processor."""
        records = output.records.get(Topic.REGION_NEWS, [])
        batch = make_batch(records, [self.now_ms] * len(records))
        for topic, published_records in self.processor.process(batch).records.items():
            self.published_output.add_records(topic, published_records)

    def send_inputs(self, records, topic=Topic.BILLED_SALES):
        batch = make_batch([(None, msgspec.json.encode(record)) for record in records])
        self.consume_output(RegionInputRouter(topic, InputPartition(topic, 0)).process(batch))

    def advance_clock(self, seconds=20):
        """Advance the clock by `seconds`, which by default exceeds the publish delay, and process any tick."""
        self.now_ms += seconds * 1000
        self.consume_output(self.processor.punctuate(self.now_ms))
        return self

    def collect_metered_totals(self, *meter_processors):
        """Consume the monthly totals of `meter_processors`, and advance the clock so that they are published."""
        for meter_processor in meter_processors:
            self.consume_output(meter_processor.punctuate(self.now_ms))
        return self.advance_clock()

    def get_features_by_month(self):
        """Return the last published features of each month."""
        return {row["month"]: row for row in parse_output(self.published_output, Topic.MONTHLY_FEATURES)}

    def get_forecasts(self):
        return parse_output(self.published_output, Topic.SALES_FORECASTS)

    def get_dead_letters(self):
        return parse_output(self.published_output, Topic.DEAD_LETTERS)
