"""Build frames of simulated waveforms, run them through the waveform processor, and parse its output."""

from functools import cache

import numpy as np

from tests.helpers.factories import START_TIME, make_batch, parse_output, to_elapsed_seconds
from wattsift.models.waveform.model import WaveformModel
from wattsift.models.waveform.simulation import APPLIANCE_SPECTRA, SimulatedRun, simulate_samples
from wattsift.processors.waveform.processor import WaveformProcessor
from wattsift.processors.waveform.settings import WaveformSettings
from wattsift.schemas.frames import FrameEncoder
from wattsift.schemas.topics import Topic

get_waveform_model = cache(WaveformModel)

KITCHEN_RUNS = [
    SimulatedRun(APPLIANCE_SPECTRA["fridge"], start_s=0),
    SimulatedRun(APPLIANCE_SPECTRA["microwave"], start_s=2, end_s=6),
    SimulatedRun(APPLIANCE_SPECTRA["laptop"], start_s=4),
]
KITCHEN_STATE_CHANGES = [("microwave", "on", 2), ("laptop", "on", 4), ("microwave", "off", 6)]
"""The expected result of `get_classified_state_changes` for KITCHEN_RUNS."""


def create_waveform_processor(**settings):
    return WaveformProcessor(get_waveform_model(), WaveformSettings(**settings))


def make_frame_records(samples, rate_hz=6400, samples_per_frame=640, key=b"m", is_final=False, **encoder_options):
    """Return the records of the frames of `samples`, a pair of voltage and current arrays that start at START_TIME."""
    voltage, current = samples
    encoder = FrameEncoder(rate_hz, START_TIME, **encoder_options)
    return [(key, frame) for frame in encoder.encode(voltage, current, samples_per_frame, is_final)]


def simulate_steady_samples(seconds=6):
    """Return the voltage and current of a fridge and a heater that are always on, with shape (2, samples)."""
    runs = [SimulatedRun(APPLIANCE_SPECTRA[appliance], start_s=0) for appliance in ("fridge", "heater")]
    return np.array(simulate_samples(runs, seconds))


def process_frame_records(records, **settings):
    return create_waveform_processor(**settings).process(make_batch(records))


def parse_classifications(output):
    return parse_output(output, Topic.APPLIANCE_CLASSIFICATIONS)


def get_classified_state_changes(output):
    """Return the appliance, the state and the elapsed seconds, rounded to 0.1 s, of each classification in `output`."""
    state_changes = []
    for classification in parse_classifications(output):
        time_s = round(to_elapsed_seconds(classification["timestamp"]), 1)
        state_changes.append((classification["appliance"], classification["state"], time_s))
    return state_changes


def write_plaid_csv(path, samples):
    """Write `samples` to `path` in PLAID's format, which has the current first and no header. Return `path`."""
    voltage, current = samples
    np.savetxt(path, np.column_stack([current, voltage]), fmt="%.3f", delimiter=",")
    return path
