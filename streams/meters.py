"""Inspect or erase the stored state of one meter."""

import asyncio
import time
from datetime import UTC, datetime
from typing import Any, NamedTuple

import msgspec

from ..processors.core.processor import KeyValue
from ..processors.meter.home_state import describe_capabilities, describe_home, describe_intervals
from ..processors.meter.state import decode_meter_header, describe_meter
from ..processors.meter.state_keys import HOME_KEY_PREFIX, INTERVAL_KEY_PREFIX
from ..processors.waveform.state import describe_waveform_state
from ..schemas.errors import WattsiftError
from ..schemas.frames import FORGET_FRAME
from ..schemas.readings import MAX_METER_ID_LENGTH, PowerRecord
from .kafka.clients import open_redis_session
from .kafka.event_loop import run_coroutine
from .publish import open_publisher
from .runtime.agent_specs import POWER_AGENT, WAVEFORM_AGENT, AgentSpec
from .settings import Settings
from .state.checkpoint_store import get_checkpoint_key
from .state.stored_state import HEADER_KEY, parse_stored_state
from .topics import get_end_offsets, get_partition_count

_CHECKPOINT_POLL_INTERVAL_S = 0.2


class _CheckpointEntry(NamedTuple):
    """One field of a checkpoint, with the checkpoint's position and header."""

    partition: int
    offset: int
    processor_header: bytes
    value: bytes
    """The encoded state in the checkpoint field."""


def inspect_meter(settings: Settings, meter_id: str) -> dict[str, Any]:
    """Return the state of `meter_id` in the latest checkpoints."""
    meter_key = _encode_meter_id(meter_id)
    power_entry = _find_checkpoint_entry(settings, POWER_AGENT, meter_key)
    interval_entry = _find_checkpoint_entry(settings, POWER_AGENT, INTERVAL_KEY_PREFIX + meter_key)
    home_entry = _find_checkpoint_entry(settings, POWER_AGENT, HOME_KEY_PREFIX + meter_key)
    waveform_entry = _find_checkpoint_entry(settings, WAVEFORM_AGENT, meter_key)

    description: dict[str, Any] = {}
    if power_entry:
        description["partition"] = power_entry.partition
        description["offset"] = power_entry.offset
        description |= describe_meter(power_entry.processor_header, power_entry.value)
    if interval_entry:
        description["intervals"] = describe_intervals(interval_entry.value)
    if home_entry:
        description |= describe_home(decode_meter_header(home_entry.processor_header).homes, home_entry.value)
    if power_entry or interval_entry:
        description["supports"] = describe_capabilities(description)
    if waveform_entry:
        description["waveform"] = describe_waveform_state(waveform_entry.value)
    if not description:
        raise WattsiftError(f"Redis holds nothing of {meter_id!r}. A running worker stores a new meter within 90 s.")
    return {"meter_id": meter_id} | description


def _find_checkpoint_entry(settings: Settings, agent_spec: AgentSpec, key: bytes) -> _CheckpointEntry | None:
    with open_redis_session(settings) as client, client.pipeline(transaction=False) as pipeline:
        # Producers use different partitioners, so the key may be in any partition.
        for partition in range(get_partition_count(settings, agent_spec.input_topic)):
            pipeline.hmget(get_checkpoint_key(settings, agent_spec, partition), [HEADER_KEY, key])
        replies = pipeline.execute()
    for partition, (header, field_value) in enumerate(replies):
        stored_state = parse_stored_state({HEADER_KEY: header}) if field_value else None
        if stored_state:
            return _CheckpointEntry(
                partition, stored_state.snapshot_header.offset, stored_state.snapshot.header, field_value
            )
    return None


def forget_meter(settings: Settings, meter_id: str, wait_s: float = 30) -> bool:
    """Request that the workers erase `meter_id`, and return whether the erasure completed within `wait_s`.

    The request is a record in the input topics, so a recovery that reprocesses the readings repeats the erasure.
    """
    meter_key = _encode_meter_id(meter_id)
    deadline_s = time.monotonic() + wait_s
    power_request = msgspec.json.encode(PowerRecord(meter_id, datetime.now(UTC), forget=True))
    # The waveform state is erased first, because the waveform agent produces power readings.
    is_waveform_erased = _broadcast_and_wait(settings, WAVEFORM_AGENT, (meter_key, FORGET_FRAME), deadline_s)
    is_power_erased = _broadcast_and_wait(settings, POWER_AGENT, (meter_key, power_request), deadline_s)
    return is_waveform_erased and is_power_erased


def _broadcast_and_wait(settings: Settings, agent_spec: AgentSpec, record: KeyValue, deadline_s: float) -> bool:
    """Send `record` to the active partitions of `agent_spec`, and return whether it is checkpointed by `deadline_s`."""
    partitions = [
        partition
        for partition, end_offset in enumerate(get_end_offsets(settings, agent_spec.input_topic))
        if end_offset or not agent_spec.starts_lazily
    ]

    async def send_to_partitions() -> list[int]:
        async with open_publisher(settings, agent_spec.input_topic) as publisher:
            return await asyncio.gather(*(publisher.send_to_partition(partition, [record]) for partition in partitions))

    pending_offsets = dict(zip(partitions, run_coroutine(send_to_partitions()), strict=True))
    while pending_offsets and time.monotonic() < deadline_s:
        time.sleep(_CHECKPOINT_POLL_INTERVAL_S)
        with open_redis_session(settings) as client:
            for partition, offset in list(pending_offsets.items()):
                checkpoint_key = get_checkpoint_key(settings, agent_spec, partition)
                header: Any = client.hget(checkpoint_key, HEADER_KEY)  # pyright: ignore[reportArgumentType]
                stored_state = parse_stored_state({HEADER_KEY: header})
                if stored_state and stored_state.snapshot_header.offset >= offset:
                    del pending_offsets[partition]
    return not pending_offsets


def _encode_meter_id(meter_id: str) -> bytes:
    if not 0 < len(meter_id) <= MAX_METER_ID_LENGTH:
        raise WattsiftError(f"A meter id has 1 to {MAX_METER_ID_LENGTH} characters.")
    return meter_id.encode(errors="replace")
