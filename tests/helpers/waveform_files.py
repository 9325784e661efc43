"""Simulated waveform files, and the results of classifying them."""

import json

import numpy as np

from tests.helpers.waveform_records import write_plaid_csv
from wattsift.models.waveform.features import compute_cycle_features
from wattsift.models.waveform.simulation import APPLIANCE_SPECTRA, SimulatedRun, simulate_samples
from wattsift.processors.waveform.recordings import compute_steady_cycle
from wattsift.readers.waveforms.sample_tables import DEFAULT_START_TIME, PLAID_RATE_HZ

PLAID_LABELS = ["fridge", "laptop", "microwave"] * 6


def get_state_changes(summary, start=DEFAULT_START_TIME):
    """Return the appliance, the state and the seconds since `start` of each result in a ClassificationSummary."""
    return [
        (result.appliance, result.state, round((result.timestamp - start).total_seconds(), 1))
        for result in summary.results
    ]


def simulate_plaid_samples(runs, duration_s, seed=0):
    """Return samples with PLAID's sample rate, mains frequency and voltage."""
    return simulate_samples(runs, duration_s, PLAID_RATE_HZ, mains_hz=60, voltage_rms_v=120, seed=seed)


def simulate_steady_load(appliance, seed):
    """Return half a second of `appliance`, with its power scaled by a random factor of 0.9 to 1.1."""
    gain = np.random.default_rng(seed).uniform(0.9, 1.1)
    spectrum = {order: power_va * gain for order, power_va in APPLIANCE_SPECTRA[appliance].items()}
    return simulate_plaid_samples([SimulatedRun(spectrum, 0)], 0.5, seed)


def simulate_feature_rows(appliances):
    cycles = [compute_steady_cycle(*simulate_steady_load(appliance, 0), PLAID_RATE_HZ) for appliance in appliances]
    return compute_cycle_features(np.array(cycles))


def write_switch_on_csv(path, appliance):
    """Write a PLAID record of two seconds, in which `appliance` switches on at 0.5 s."""
    return write_plaid_csv(path, simulate_plaid_samples([SimulatedRun(APPLIANCE_SPECTRA[appliance], 0.5)], 2))


def write_plaid_directory(directory, release):
    """Write simulated records of PLAID_LABELS in the layout of the PLAID `release`, which is "2014" or "2018"."""
    records_directory = directory / ("CSV" if release == "2014" else "submetered")
    records_directory.mkdir()
    metadata_by_id = {}
    for record_id, label in enumerate(PLAID_LABELS, 1):
        write_plaid_csv(records_directory / f"{record_id}.csv", simulate_steady_load(label, record_id))
        metadata_by_id[str(record_id)] = {
            "appliance": {"type": label.title(), "status": "off-on"},
            "header": {"sampling_frequency": "30000Hz"},
            "location": f"house{record_id % 2}",
        }
    if release == "2014":
        entries = [{"id": record_id, "meta": metadata} for record_id, metadata in metadata_by_id.items()]
        (directory / "meta1.json").write_text(json.dumps(entries))
    else:
        (directory / "metadata_submetered.json").write_text(json.dumps(metadata_by_id))
        (directory / "metadata_aggregated.json").write_text('{"1": {"appliances": []}}')
    return directory
