"""Power readings are integrated into quarter-hours and days without losing or duplicating energy."""

from collections import Counter

import numpy as np
import pytest
from hypothesis import given

from tests.helpers.energy_balance import DATES_BEFORE_DST_TRANSITIONS, SEEDS, TIMEZONES, assert_energy_conserved
from tests.helpers.energy_records import (
    get_latest_revisions,
    make_forget_record,
    make_power_record,
    process_records,
    sum_energy,
)
from tests.helpers.factories import (
    create_meter_processor,
    make_batch,
    make_kettle_readings,
    make_record,
    make_records,
    parse_output,
    to_elapsed_seconds,
)
from wattsift.schemas.topics import Topic


@given(SEEDS, TIMEZONES, DATES_BEFORE_DST_TRANSITIONS)
def test_energy_is_conserved_across_gaps_and_dst_transitions(seed, timezone, date):
    rng = np.random.default_rng(seed)
    spacings_s = rng.choice([7.5, 60, 61, 290, 301, 5000], 1500, p=[0.2, 0.4, 0.1, 0.28, 0.01, 0.01])
    spacings_s[-1] = 60
    power_w = rng.choice([-900, 0, 120, 200, 2900], 1501).astype(float)
    offsets_s = np.append(0, spacings_s.cumsum())
    record = make_record("m", to_elapsed_seconds(f"{date}T00:07Z"), power_w.tolist(), offsets_s=offsets_s.tolist())

    output = process_records([record, make_forget_record()], timezone=timezone)

    is_covered = spacings_s <= 300
    energy_kwh = (power_w[:-1] * spacings_s / 3.6e6)[is_covered]
    assert_energy_conserved(output, energy_kwh[energy_kwh > 0].sum(), -energy_kwh[energy_kwh < 0].sum())
    assert sum_energy(get_latest_revisions(output), "covered_s") == pytest.approx(spacings_s[is_covered].sum())
    counts_by_id = Counter(record["id"] for record in parse_output(output, Topic.APPLIANCE_ENERGY))
    assert max(counts_by_id.values()) == 1


def test_a_settled_quarter_hour_is_split_by_appliance():
    output = process_records(make_records(make_kettle_readings(until_s=3700)))

    idle_quarter, kettle_quarter = get_latest_revisions(output)
    kettle_run = parse_output(output, Topic.APPLIANCE_RUNS)[0]
    assert idle_quarter["energy_kwh"] == {"always_on": 0.0375}
    assert kettle_quarter["import_kwh"] == pytest.approx(0.0375 + 2.7 * 0.05)
    assert kettle_quarter["energy_kwh"]["kettle"] == pytest.approx(kettle_run["energy_kwh"], abs=1e-5)


def test_an_expired_meter_that_resends_its_backlog_loses_no_energy():
    processor = create_meter_processor(idle_expiry_s=3600)
    power_w = [600] * 200
    output = processor.process(make_batch([make_power_record(0, power_w[:100])]))

    later_records = [make_power_record(0, [1], "other"), make_power_record(0, power_w), make_forget_record()]
    output.add_output(process_records(later_records, processor))

    assert_energy_conserved(output, 0.6 * 199 / 60, 0)
    (region_update,) = parse_output(processor.punctuate(0), Topic.REGION_NEWS)
    assert region_update["metered"]["import_j"] == pytest.approx(600 * 199 * 60, rel=0.02)
