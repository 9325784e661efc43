"""Encode a `MeterResult` as the records of the output topics."""

import msgspec
import numpy as np

from ...schemas.dead_letters import DeadLetter
from ...schemas.energy import ApplianceEnergy
from ...schemas.topics import Topic
from ..core.dead_letters import InputPartition, encode_dead_letters
from ..core.processor import ProcessorOutput, RecordBatch, encode_keyed_records
from .result import MeterResult, RejectedInput


def build_energy_records(result: MeterResult) -> list[ApplianceEnergy]:
    """Return the records of `result.energy_rows`, sorted by the index of the input record that produced each."""
    records = [record for rows in result.energy_rows for record in rows.to_records(result.home_meter_ids)]
    if len(result.energy_rows) > 1:
        sort_indices = np.concatenate([rows.record_index for rows in result.energy_rows]).argsort(kind="stable")
        records = [records[index] for index in sort_indices]
    return records


def encode_result(
    result: MeterResult, energy_records: list[ApplianceEnergy], batch: RecordBatch, source: InputPartition
) -> ProcessorOutput:
    """Encode the `result` of some records of `batch`, which was read from `source`."""
    output = ProcessorOutput(has_erased_state=result.has_erased_state)
    output.add_records(Topic.APPLIANCE_EVENTS, encode_keyed_records(result.events))
    output.add_records(Topic.APPLIANCE_RUNS, encode_keyed_records(result.runs))
    output.add_records(Topic.APPLIANCE_ENERGY, encode_keyed_records(energy_records))
    output.add_records(Topic.ALERTS, encode_keyed_records(result.alerts))
    dead_letters = [
        (rejection.record_index, _build_dead_letter(rejection, batch, source)) for rejection in result.rejections
    ]
    output.add_records(Topic.DEAD_LETTERS, encode_dead_letters(dead_letters))
    return output


def _build_dead_letter(rejection: RejectedInput, batch: RecordBatch, source: InputPartition) -> DeadLetter:
    record_index, offset, reason, detail, positions, outlier = rejection
    if outlier is None:
        return source.build_dead_letter(batch, record_index, reason, detail, positions)
    key = outlier.meter_id.encode()
    return DeadLetter(source.topic, source.partition, offset, reason, detail, key, msgspec.json.encode(outlier))
