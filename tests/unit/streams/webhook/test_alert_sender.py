"""The delays between the webhook's requests."""

import asyncio
import time
from contextlib import aclosing
from email.utils import formatdate

import pytest

from tests.helpers.webhook_receiver import WEBHOOK_SECRET, make_alert, run_mock_receiver
from wattsift.streams.settings import Settings
from wattsift.streams.webhook import alert_sender
from wattsift.streams.webhook.alert_sender import WebhookSender, parse_retry_after
from wattsift.streams.webhook.target import WebhookTarget


class FakeClock:
    """Replaces the `time` and `asyncio` modules, so that `sleep` advances `now_s` without waiting."""

    now_s = 0
    time = time.time
    Lock = asyncio.Lock

    def monotonic(self):
        return self.now_s

    async def sleep(self, delay_s):
        self.now_s += delay_s


def test_delays_follow_the_rate_limit_the_backoff_and_retry_after(monkeypatch):
    fake_clock = FakeClock()
    monkeypatch.setattr(alert_sender, "time", fake_clock)
    monkeypatch.setattr(alert_sender, "asyncio", fake_clock)
    monkeypatch.setattr(alert_sender.random, "uniform", max)

    async def measure_delivery_s(sender, alert_ids):
        start_s = fake_clock.now_s
        for alert_id in alert_ids:
            await sender.send_alert(make_alert(alert_id), {})
        return fake_clock.now_s - start_s

    async def check_delays(receiver):
        settings = Settings(webhook_url=receiver.settings["webhook_url"], webhook_secret=WEBHOOK_SECRET)
        async with aclosing(WebhookSender(settings, WebhookTarget(settings))) as sender:
            assert await measure_delivery_s(sender, ["a", "b", "c", "d", "e"]) == 4
            receiver.queued_statuses = {"failing_raised": [500] * 9, "throttled_raised": [429]}
            assert await measure_delivery_s(sender, ["failing"]) == 1 + sum([1, 2, 4, 8, 16, 32, 60, 60, 60])
            receiver.retry_after = "90"
            assert await measure_delivery_s(sender, ["throttled"]) == 1 + 90

    with run_mock_receiver() as receiver:
        asyncio.run(check_delays(receiver))


@pytest.mark.parametrize(
    ("header", "expected_delay_s"),
    [("7", 7), ("9" * 5000, 600), (formatdate(2**33), 600), (formatdate(0), 0), ("-1", 0), ("nan", 0), ("", 0)],
    ids=lambda value: str(value)[:16],
)
def test_retry_after_is_capped(header, expected_delay_s):
    assert parse_retry_after(header) == expected_delay_s
