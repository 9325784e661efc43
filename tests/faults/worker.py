"""A worker that can be killed or suspended between any two steps of the commit protocol, or can violate the protocol.

Run `python -m tests.faults.worker DIRECTORY [VIOLATION...]`. To arm an injection point, write a signal's name to the
file `DIRECTORY/<pid>.<point>`. The worker sends itself that signal the next time it passes the point.
"""

import inspect
import os
import signal
import sys
from collections.abc import Callable
from functools import wraps
from pathlib import Path
from typing import NamedTuple
from uuid import uuid4

from aiokafka import AIOKafkaProducer
from redis.connection import AbstractConnection

from wattsift.processors.core.processor import ProcessorOutput
from wattsift.schemas.topics import Topic
from wattsift.streams.kafka import transactional_producer
from wattsift.streams.kafka.aiokafka_adapter import create_producer
from wattsift.streams.kafka.transactional_producer import TransactionalProducer
from wattsift.streams.runtime.json_logging import configure_json_logging
from wattsift.streams.runtime.partition_task import PartitionTask
from wattsift.streams.runtime.recovery import PartitionRecovery
from wattsift.streams.settings import load_settings
from wattsift.streams.state.checkpoint_store import CheckpointStore
from wattsift.streams.worker import run_worker


class InjectionPoint(NamedTuple):
    """The return from a method, in calls whose positional arguments after `self` satisfy `predicate`."""

    target_class: type
    method_name: str
    predicate: Callable[..., bool] = lambda *_arguments: True


def make_processing_point(topic):
    """Return the point after a part with output for `topic` is processed, and before its transaction begins."""
    return InjectionPoint(PartitionTask, "_advance_offset", lambda part: topic in part.output.records)


def make_write_point(topic):
    """Return the point after records are written to `topic`, and before their transaction is committed."""
    return InjectionPoint(TransactionalProducer, "write_to_topic", lambda target, _records: target == topic)


INJECTION_POINTS = {
    "fenced": InjectionPoint(TransactionalProducer, "fence_previous_owner"),
    "recovered": InjectionPoint(PartitionRecovery, "recover_state"),
    "processed": make_processing_point(Topic.APPLIANCE_EVENTS),
    "output_written": make_write_point(Topic.APPLIANCE_EVENTS),
    "alert_written": make_write_point(Topic.ALERTS),
    "classified": make_processing_point(Topic.APPLIANCE_CLASSIFICATIONS),
    "power_written": make_write_point(Topic.AGGREGATE_POWER),
    "forecast_written": make_write_point(Topic.SALES_FORECASTS),
    "changelog_written": make_write_point(Topic.POWER_STATE),
    "offset_sent": InjectionPoint(AIOKafkaProducer, "send_offsets_to_transaction"),
    "committed": InjectionPoint(TransactionalProducer, "commit_transaction"),
    "checkpoint_half_sent": InjectionPoint(AbstractConnection, "send_command", lambda command, *_: command == "HSET"),
    "checkpointed": InjectionPoint(CheckpointStore, "save_checkpoint"),
}


def install_injection_point(point, trigger_path):
    """Wrap the method of `point`, so that it sends this process the signal named in `trigger_path`, if that exists."""
    original_method = getattr(point.target_class, point.method_name)

    def send_signal_if_armed(arguments):
        if not (point.predicate(*arguments) and trigger_path.exists()):
            return
        signal_name = trigger_path.read_text()
        if signal_name:  # The file is empty while the harness is still writing it.
            trigger_path.unlink()
            os.kill(os.getpid(), signal.Signals[signal_name])

    async def call_async_method(self, *arguments, **options):
        result = await original_method(self, *arguments, **options)
        send_signal_if_armed(arguments)
        return result

    def call_method(self, *arguments, **options):
        result = original_method(self, *arguments, **options)
        send_signal_if_armed(arguments)
        return result

    wrapper = call_async_method if inspect.iscoroutinefunction(original_method) else call_method
    setattr(point.target_class, point.method_name, wraps(original_method)(wrapper))


def disable_fencing():
    """Give every producer a unique transactional id, so that it does not fence the partition's previous owner."""

    def create_unfenced_producer(settings, **options):
        # Only the timeout aborts the open transaction of a suspended worker, so it is shortened.
        overrides = {"transactional_id": uuid4().hex, "transaction_timeout_ms": 15_000}
        return create_producer(settings, **options | overrides)

    transactional_producer.create_producer = create_unfenced_producer


def disable_replay_suppression():
    """Make recovery publish the output of the input that it processes again, instead of discarding it."""
    original_recover_state = PartitionRecovery.recover_state

    async def recover_and_republish(self, processor):
        replayed_output = ProcessorOutput()
        original_process_in_parts = processor.process_in_parts

        def process_and_record(batch):
            for part in original_process_in_parts(batch):
                replayed_output.add_output(part.output)
                yield part

        processor.process_in_parts = process_and_record
        result = await original_recover_state(self, processor)
        del processor.process_in_parts
        for topic, records in replayed_output.records.items():
            result.output.add_records(topic, records)
        return result

    PartitionRecovery.recover_state = recover_and_republish


PROTOCOL_VIOLATIONS = {"no_fencing": disable_fencing, "no_replay_suppression": disable_replay_suppression}


def main():
    trigger_directory, *violation_names = sys.argv[1:]
    for point_name, point in INJECTION_POINTS.items():
        install_injection_point(point, Path(trigger_directory) / f"{os.getpid()}.{point_name}")
    for violation_name in violation_names:
        PROTOCOL_VIOLATIONS[violation_name]()
    configure_json_logging()
    run_worker(load_settings())


if __name__ == "__main__":
    main()
