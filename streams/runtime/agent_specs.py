"""The agents that a worker runs. Partition tasks, recovery and metrics are generic over `AgentSpec`.

The processors are imported inside the loader functions, so that a command that only needs an agent's topics does not
wait for numba and onnxruntime to load.
"""

import asyncio
import threading
from collections.abc import Callable
from dataclasses import dataclass
from functools import cache, partial
from importlib.util import find_spec
from typing import TypeVar

from ...processors.core.dead_letters import InputPartition
from ...processors.core.processor import Processor, RecordBatch
from ...processors.sales.router import REGION_INPUT_TOPICS, RegionInputRouter
from ...schemas.errors import make_missing_extra_error
from ...schemas.frames import FrameEncoder
from ...schemas.times import from_epoch_ms
from ...schemas.topics import Topic
from ..settings import Settings

ResultT = TypeVar("ResultT")

ProcessorFactory = Callable[[int], Processor]
"""A function that creates the processor for a partition number. It is called in a thread."""

_PROGRESS_INTERVAL_S = 1
_WARM_UP_RECEIVED_MS = 2**41
"""An arrival time after the timestamps of the warm-up records, so that none of them is rejected."""


@dataclass(frozen=True)
class AgentSpec:
    """An agent's topics and processor.

    Partition p of the input writes to partition p of every other topic, except for `broadcast_topics` and the single
    partition of `Topic.REGION_NEWS`.
    """

    name: str
    input_topic: Topic
    output_topics: tuple[Topic, ...]
    """The agent's result topics. Every agent also writes dead letters."""
    changelog_topic: Topic | None
    """The compacted topic that stores the agent's state, or None for a stateless agent."""
    load_processor_factory: Callable[[Settings], ProcessorFactory]
    """Loads the model once, and returns the factory of the partitions' processors."""
    downstream_topics: tuple[Topic, ...] = ()
    """The agents' input topics that this agent also writes to."""
    broadcast_topics: tuple[Topic, ...] = ()
    """The agents' input topics in which this agent writes each record to every partition."""
    starts_lazily: bool = False
    """Whether a partition is opened only once it has a record, because many deployments never use the input."""
    is_scalable: bool = True
    """Whether the agent's topics are created with the requested partition count, rather than a single partition."""
    runs_in_thread: bool = False
    """Whether the agent's processor runs in a thread, with the input paused, because one fetch can take seconds."""
    warm_up_record_count: int = 500_000
    """The number of input offsets that a state rebuild reprocesses."""
    migrates_full_state: bool = False
    """Whether a stored state with any fingerprint makes the warm-up unnecessary."""
    readings_per_record: int = 1
    """The cost of reprocessing one input in `Processor.counts`, in units of one power reading."""

    @property
    def copartitioned_topics(self) -> tuple[Topic, ...]:
        """The topics that need at least as many partitions as `input_topic`."""
        return (
            *self.output_topics,
            *(topic for topic in self.downstream_topics if topic != Topic.REGION_NEWS),
            Topic.DEAD_LETTERS,
        )

    async def run_processor_call(
        self, processor_call: Callable[[], ResultT], on_progress: Callable[[], None]
    ) -> ResultT:
        """Return `processor_call()`. If `runs_in_thread`, run it in a thread and call `on_progress` every second."""
        if not self.runs_in_thread:
            return processor_call()
        future = asyncio.ensure_future(asyncio.to_thread(processor_call))
        while True:
            await asyncio.wait([future], timeout=_PROGRESS_INTERVAL_S)
            if future.done():
                return future.result()
            on_progress()


def _build_warm_up_batch(record_values: list[bytes]) -> RecordBatch:
    """Return a single-meter batch of `record_values`, whose processing triggers numba's JIT compilation."""
    return RecordBatch(
        keys=[b"m"] * len(record_values),
        values=[*record_values],
        offsets=[0] * len(record_values),
        received_ms=[_WARM_UP_RECEIVED_MS] * len(record_values),
    )


def _load_power_factory(settings: Settings) -> ProcessorFactory:
    from ...processors.meter.processor import MeterProcessor
    from ..model_loading import load_model_set

    model_set = load_model_set(settings.model, settings.heat_pump_model, settings.rules)
    # JIT compilation takes seconds, so it is triggered before the worker joins its consumer group.
    timestamps = [b"2020-01-01T00:0%d:00Z" % minute for minute in range(4)]
    record_values = [b'{"meter_id": "m", "timestamp": "%s", "power_w": 0}' % timestamp for timestamp in timestamps]
    record_values.append(record_values[0].replace(b"power_w", b"energy_kwh"))
    MeterProcessor(model_set, settings).process(_build_warm_up_batch(record_values))
    topic_name = settings.get_topic_name(Topic.AGGREGATE_POWER)
    return lambda partition: MeterProcessor(model_set, settings, topic_name, partition)


def _load_waveform_factory(settings: Settings) -> ProcessorFactory:
    from ...models.waveform.model import WaveformModel
    from ...processors.waveform.processor import WaveformProcessor

    @cache
    def load_model() -> WaveformModel:
        model = WaveformModel(settings.waveform_model)
        frames = FrameEncoder(6400, from_epoch_ms(2**40)).encode([0.0], [0.0])
        WaveformProcessor(model, settings).process(_build_warm_up_batch(list(frames)))
        return model

    model_lock = threading.Lock()  # Partitions are opened concurrently.
    if settings.waveform_model:
        load_model()  # An error in a custom model must be reported at start-up.

    def create_processor(partition: int) -> Processor:
        # The shipped model is loaded on first use, so a worker without waveform input never loads or compiles it.
        with model_lock:
            model = load_model()
        return WaveformProcessor(model, settings, settings.get_topic_name(Topic.METER_SAMPLES), partition)

    return create_processor


def _load_sales_factory(settings: Settings) -> ProcessorFactory:
    from ...models.sales.calendar import resolve_country
    from ...processors.sales.processor import SalesProcessor
    from .forecast_subprocess import compute_region_updates_in_subprocess

    if settings.country:
        resolve_country("", settings.country)  # This raises an error for an unknown country.
    if settings.forecast_method == "paper" and not (find_spec("torch") and find_spec("xgboost")):
        raise make_missing_extra_error("train")
    topic_name = settings.get_topic_name(Topic.REGION_NEWS)
    compute_updates = partial(compute_region_updates_in_subprocess, settings)
    return lambda partition: SalesProcessor(settings, compute_updates, InputPartition(topic_name, partition))


def _build_router_spec(topic: Topic) -> AgentSpec:
    """Return the stateless agent that forwards the region input `topic` to the agents that use it."""

    def load_router_factory(settings: Settings) -> ProcessorFactory:
        return lambda partition: RegionInputRouter(topic, InputPartition(settings.get_topic_name(topic), partition))

    return AgentSpec(
        name=str(topic),
        input_topic=topic,
        output_topics=(),
        changelog_topic=None,
        load_processor_factory=load_router_factory,
        downstream_topics=(Topic.REGION_NEWS,),
        broadcast_topics=(Topic.AGGREGATE_POWER,) if topic == Topic.DAILY_WEATHER else (),
        starts_lazily=True,
        is_scalable=False,
    )


POWER_AGENT = AgentSpec(
    name="power",
    input_topic=Topic.AGGREGATE_POWER,
    output_topics=(Topic.APPLIANCE_EVENTS, Topic.APPLIANCE_RUNS, Topic.APPLIANCE_ENERGY, Topic.ALERTS),
    changelog_topic=Topic.POWER_STATE,
    load_processor_factory=_load_power_factory,
    downstream_topics=(Topic.REGION_NEWS,),
)
WAVEFORM_AGENT = AgentSpec(
    name="waveform",
    input_topic=Topic.METER_SAMPLES,
    output_topics=(Topic.APPLIANCE_CLASSIFICATIONS,),
    changelog_topic=Topic.WAVEFORM_STATE,
    load_processor_factory=_load_waveform_factory,
    downstream_topics=(Topic.AGGREGATE_POWER,),
    starts_lazily=True,
    warm_up_record_count=2000,
    readings_per_record=40,
)
SALES_AGENT = AgentSpec(
    name="sales",
    input_topic=Topic.REGION_NEWS,
    output_topics=(Topic.MONTHLY_FEATURES, Topic.SALES_FORECASTS),
    changelog_topic=Topic.SALES_STATE,
    load_processor_factory=_load_sales_factory,
    downstream_topics=(Topic.REGION_NEWS,),
    starts_lazily=True,
    is_scalable=False,
    runs_in_thread=True,
    migrates_full_state=True,
)
AGENT_SPECS = (WAVEFORM_AGENT, *map(_build_router_spec, REGION_INPUT_TOPICS), POWER_AGENT, SALES_AGENT)
"""All agents in topological order: each precedes the agents that consume its output."""
