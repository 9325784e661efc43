"""Seeded random batches that contain every kind of valid and invalid record that each processor can receive."""

from itertools import accumulate

import msgspec
import numpy as np

from tests.helpers.factories import RECEIVED_MS, SENSITIVE_RULES_PATH, make_batch, make_record
from tests.helpers.waveform_records import make_frame_records
from wattsift.models.sales.simulation import simulate_sales
from wattsift.models.waveform.simulation import simulate_samples, simulate_switching_runs
from wattsift.schemas.frames import FORGET_FRAME
from wattsift.schemas.readings import WEATHER_METER_ID
from wattsift.schemas.sales import DailyWeather, EconomicIndicator
from wattsift.schemas.sales_agent_input import MeteredMonth, SalesAgentInput

SHORT_EXPIRY_SETTINGS = {"idle_expiry_s": 240, "rules": SENSITIVE_RULES_PATH}
"""Processor settings under which one batch is long enough to expire meters and raise alerts."""

_GAP_PROBABILITY = 0.01
_GAP_S = 900
_POWER_CHANGE_PROBABILITY = 0.15
_INTERVAL_S = 900

_WAVEFORM_DURATION_S = 9
_WAVEFORM_RATE_HZ = 2000
_FRAME_MUTATION_COUNT = 5


def make_adversarial_meter_batch(seed, size=900):
    """Return `size` records of meters with mixed cadences, including every kind that a meter topic can contain."""
    rng = np.random.default_rng(seed)
    meter_count = int(rng.choice([1, 3, 12, 150]))
    meter_times_s = np.zeros(meter_count)
    meter_powers_w = np.full(meter_count, 150.0)
    cadences_s = rng.choice([0.2, 1, 6, 8.3, 30, 60], meter_count)
    meter_indices = rng.integers(meter_count, size=size).tolist()
    # A uniform variate selects the kind of each record.
    kind_variates = rng.random(size)

    records = []
    for meter_index, kind_variate in zip(meter_indices, kind_variates, strict=True):
        meter_id = f"m{meter_index}"
        cadence_s = float(cadences_s[meter_index])
        gap_s = _GAP_S if kind_variate < _GAP_PROBABILITY else 0
        meter_times_s[meter_index] += cadence_s + gap_s
        if rng.random() < _POWER_CHANGE_PROBABILITY:
            meter_powers_w[meter_index] = rng.choice([150, 260, 1400, 2900])
        time_s = round(float(meter_times_s[meter_index]), 3)
        power_w = float(meter_powers_w[meter_index])

        if kind_variate > 0.88:  # a packed record, whose readings are sometimes null
            packed_power_w = None if rng.random() < 0.03 else power_w
            reading_count = int(rng.integers(1, 60))
            record = make_record(meter_id, time_s, [packed_power_w] * reading_count, interval_s=cadence_s)
            meter_times_s[meter_index] += (reading_count - 1) * cadence_s
        elif kind_variate > 0.80:  # a late, reordered, duplicate, outlying or impossible timestamp
            time_shift_s = float(rng.choice([-500, -20, -cadence_s, 5000, 3e9]))
            record = make_record(meter_id, time_s + time_shift_s, power_w)
        elif kind_variate > 0.78:  # malformed JSON, a tombstone, or a value that doesn't match its key
            _, other_meter_value = make_record("other", time_s, power_w)
            record = (meter_id.encode(), rng.choice([b"{", None, other_meter_value]))
        elif kind_variate > 0.77:  # energy from a meter that also sends power
            record = _make_energy_or_weather_record(rng, "m", meter_index % 3, len(records))
        elif kind_variate > 0.70:  # energy from a meter that sends no power
            record = _make_energy_or_weather_record(rng, "i", meter_index % 6, len(records))
        elif kind_variate > 0.695:
            record = make_record(meter_id, time_s, None, forget=True)
        else:
            record = make_record(meter_id, time_s, power_w)
        records.append(record)
    return _make_batch_with_jitter(rng, records)


def _make_energy_or_weather_record(rng, meter_id_prefix, meter_number, record_index):
    """Return a register reading if `meter_number` is odd, or else an interval reading. It is often late.

    One record in ten is a daily temperature instead.
    """
    meter_id = f"{meter_id_prefix}{meter_number}"
    delay_intervals = int(rng.choice([0, 0, 1, 3, 200]))
    time_s = _INTERVAL_S * (record_index // 2 - delay_intervals)
    if rng.random() < 0.1:
        return make_record(WEATHER_METER_ID, time_s, None, mean_temp_c=float(rng.uniform(-5, 30)))
    if meter_number % 2:
        register_kwh = float(rng.choice([0, 999 + time_s / 3600], p=[0.1, 0.9]))
        return make_record(meter_id, time_s, None, register_kwh=register_kwh)
    return make_record(meter_id, time_s, None, energy_kwh=float(rng.choice([-0.2, 0.1, 2.0])))


def _make_batch_with_jitter(rng, records):
    """Return `records` as a batch whose Kafka timestamps advance by a second on average, and sometimes decrease."""
    steps_ms = rng.integers(-500, 2500, len(records)).tolist()
    return make_batch(records, [RECEIVED_MS + elapsed_ms for elapsed_ms in accumulate(steps_ms)])


def make_adversarial_frame_batch(seed):
    """Return the frames of two meters, with lost, duplicate, reordered and malformed frames, and forget requests."""
    rng = np.random.default_rng(seed)
    records_by_meter = []
    for meter_index in range(2):
        runs = simulate_switching_runs(_WAVEFORM_DURATION_S, seed + meter_index, mean_interval_s=0.9)
        samples = simulate_samples(runs, _WAVEFORM_DURATION_S, _WAVEFORM_RATE_HZ, mains_hz=(49.8, 50.2), seed=seed)
        meter_records = make_frame_records(samples, _WAVEFORM_RATE_HZ, samples_per_frame=333, key=b"%d" % meter_index)
        records_by_meter.append(meter_records)
    records = [record for concurrent_records in zip(*records_by_meter, strict=True) for record in concurrent_records]

    for index in rng.integers(len(records), size=_FRAME_MUTATION_COUNT).tolist():
        index %= len(records)  # an earlier mutation may have removed a record
        key, frame = records[index]
        replacements = [
            [],  # a lost frame
            [(key, frame), (key, frame)],  # a duplicate
            [records[index // 2]],  # an earlier frame
            [(key, frame[:-1]), (None, frame)],  # a truncated frame, and a frame without a key
            [(key, FORGET_FRAME)],
        ]
        records[index : index + 1] = replacements[rng.integers(len(replacements))]
    return _make_batch_with_jitter(rng, records)


def make_region_inputs(seed):
    """Return sales inputs by the field of `SalesAgentInput` that carries them.

    The region "old" has enough history for a forecast, and the region "new" does not.
    """
    return {
        "billed": simulate_sales("old", 2024 * 12, 28, seed) + simulate_sales("new", 2026 * 12, 3, seed),
        "weather": [DailyWeather("old", f"2026-02-{day:02}", (seed + day) % 30) for day in range(1, 29)],
        "economy": [EconomicIndicator("old", period, 100 + seed % 9) for period in ("2026", "2026-Q1")],
    }


def make_adversarial_json_batch(seed, items):
    """Return `items` as JSON records in random order, together with duplicates, a tombstone and malformed values."""
    rng = np.random.default_rng(seed)
    valid_values = [msgspec.json.encode(item) for item in items]
    duplicate_values = valid_values[::9]
    values = [*valid_values, *duplicate_values, None, b"{", b"{}"]
    return _make_batch_with_jitter(rng, [(None, values[index]) for index in rng.permutation(len(values))])


def make_adversarial_region_batch(seed):
    """Return a batch of the sales processor's input, with every kind of payload and with ticks that have none."""
    updates = [
        SalesAgentInput(format=1, **{field_name: payload})
        for field_name, payloads in make_region_inputs(seed).items()
        for payload in payloads
    ]
    for source in ("a", "b"):
        metered_month = MeteredMonth(
            region="old", month=2026 * 12 + 4, source=source, import_j=10**14, export_j=0, covered_ms=[86_400_000] * 31
        )
        updates.append(SalesAgentInput(format=1, metered=metered_month))
    ticks = [SalesAgentInput(format=1)] * 3
    return make_adversarial_json_batch(seed, updates + ticks)
