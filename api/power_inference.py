"""Run a power model over one home's recorded power, for evaluation and calibration."""

from typing import NamedTuple

import numpy as np
import polars as pl
from numpy.typing import NDArray

from ..models.heat_pump.model import HeatPumpModel
from ..models.power.model import PowerModel
from ..processors.core.readings import SettledSteps
from ..processors.meter.file_rules.batching import build_meter_batch
from ..processors.meter.mode import EVALUATION_MODE
from ..processors.meter.model_set import ModelSet
from ..processors.meter.processor import MeterProcessor
from ..processors.meter.settings import MeterSettings
from ..schemas.events import ApplianceEvent
from ..schemas.readings import MAX_TIMESTAMP_MS
from ..schemas.runs import ApplianceRun
from .file_runner import run_to_end


class PowerPredictions(NamedTuple):
    """One home's events, runs and settled steps, with all open runs ended at its last reading."""

    events: list[ApplianceEvent]
    runs: list[ApplianceRun]
    settled: SettledSteps


def predict_appliances(model: PowerModel, time_ms: NDArray[np.int64], watts: NDArray[np.float64]) -> PowerPredictions:
    """Return the events, runs and steps that `model` predicts for `watts` at `time_ms`, with the default settings."""
    processor = MeterProcessor(ModelSet(model, HeatPumpModel(), rules={}), MeterSettings(), mode=EVALUATION_MODE)
    table = pl.DataFrame({"time_ms": time_ms, "watts": watts})
    table = table.with_columns(line=pl.int_range(pl.len(), dtype=pl.Int64), meter_id=pl.lit("home"))
    # The empty result provides the array shapes of the settled steps if there is no reading.
    results = [processor.load_kernels()]
    # Labelled homes may have any dates, so none of their readings counts as being in the future.
    run_to_end(processor, [build_meter_batch(table, received_ms=MAX_TIMESTAMP_MS)], results.append)
    return PowerPredictions(
        events=[event for result in results for event in result.events],
        runs=[run for result in results for run in result.runs],
        settled=SettledSteps.concatenate([result.settled for result in results if result.settled]),
    )
