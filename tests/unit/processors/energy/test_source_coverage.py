"""A meter that sends both power and intervals is counted once in the region's total."""

import pytest

from tests.helpers.energy_records import DAY_S, HOUR_S, make_interval_record, process_records
from tests.helpers.factories import create_meter_processor, make_record, parse_output
from wattsift.schemas.topics import Topic


def make_mixed_source_records(duration_h, power_hours, interval_delay_s):
    """Return a constant 1 kW load as quarter-hour intervals, and as power readings during `power_hours`.

    The records are in order of arrival. Each interval arrives `interval_delay_s` after the interval's end time.
    """
    arrivals = [
        (start_s + 900 + interval_delay_s, make_interval_record(start_s, 0.25, interval_s=900))
        for start_s in range(0, duration_h * HOUR_S, 900)
    ]
    arrivals += [
        (time_s, make_record("m", time_s, 1000.0))
        for hour_index in power_hours
        for time_s in range(hour_index * HOUR_S, (hour_index + 1) * HOUR_S, 60)
    ]
    arrivals.sort(key=lambda arrival: arrival[0])
    return [record for _, record in arrivals]


@pytest.mark.parametrize("interval_delay_s", [0, 2 * HOUR_S, DAY_S, 2 * DAY_S])
@pytest.mark.parametrize("power_hours", [range(48), range(10), range(20, 48), [*range(5, 9), *range(30, 40)]])
def test_each_time_range_is_counted_from_one_source(power_hours, interval_delay_s):
    processor = create_meter_processor()
    records = make_mixed_source_records(48, power_hours, interval_delay_s)
    duplicate_record = make_interval_record(47 * HOUR_S, 0.25, interval_s=900)

    process_records([*records, duplicate_record], processor)

    (region_update,) = parse_output(processor.punctuate(0), Topic.REGION_NEWS)
    metered_total = region_update["metered"]
    assert 47.5 <= metered_total["import_j"] / 3.6e6 <= 48
    assert sum(metered_total["covered_ms"]) == metered_total["import_j"]  # 1 kW is one joule per millisecond
