"""The worker and replay give the same results as the drivers of tests/unit/test_driver_contract.py."""

from contextlib import ExitStack

from tests.helpers.drivers import RESULT_TOPICS, assert_meets_contract, collect_topic_results, make_contract_records
from tests.helpers.factories import SENSITIVE_RULES_PATH, read_json_lines
from tests.integration.deployment import Deployment
from wattsift.streams.replay.run import replay

ENERGY_KIND = "intervals"


def test_the_worker_and_replay_meet_the_contract(servers, tmp_path):
    kafka_bootstrap, redis_url = servers
    with ExitStack() as cleanup:
        # With one partition, a record's offset is its index, and the order of the meters' records is kept.
        deployment = Deployment(
            tmp_path, cleanup, 1, kafka_bootstrap=kafka_bootstrap, redis_url=redis_url, rules=SENSITIVE_RULES_PATH
        )
        deployment.send_records(make_contract_records(ENERGY_KIND))
        deployment.start_worker()
        deployment.wait_until_consumed()
        live_records = {topic: deployment.read_json_records(topic) for topic in RESULT_TOPICS}
    assert_meets_contract(collect_topic_results(live_records), ENERGY_KIND, is_flushed=False)

    replay(deployment.settings, tmp_path / "replay")
    replayed_records = {topic: read_json_lines(tmp_path / "replay", f"{topic}.jsonl") for topic in RESULT_TOPICS}
    assert_meets_contract(collect_topic_results(replayed_records), ENERGY_KIND, is_flushed=False)
