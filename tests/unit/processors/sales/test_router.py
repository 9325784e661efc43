from tests.helpers.factories import make_batch, parse_output
from wattsift.processors.core.dead_letters import InputPartition
from wattsift.processors.sales.router import RegionInputRouter
from wattsift.schemas.topics import Topic


def test_invalid_records_become_dead_letters_and_valid_records_are_forwarded():
    record_values = [
        b'{"region": "a", "date": "2026-01-01", "mean_temp_c": 5}',
        b'{"region": "a", "date": "0001-01-01", "mean_temp_c": 5}',
        b'{"region": "a", "date": "2026-01-02", "mean_temp_c": 280}',
        None,
    ]
    router = RegionInputRouter(Topic.DAILY_WEATHER, InputPartition("weather", 0))
    output = router.process(make_batch([(None, value) for value in record_values]))
    reasons = [dead_letter["reason"] for dead_letter in parse_output(output, Topic.DEAD_LETTERS)]
    assert reasons == ["bad_timestamp", "malformed", "tombstone"]
    assert len(output.records[Topic.REGION_NEWS]) == 1
