"""Validation of the webhook's URL and secret, and the request signature."""

import pytest

from tests.helpers.webhook_receiver import WEBHOOK_SECRET
from wattsift.schemas.errors import WattsiftError
from wattsift.streams.settings import Settings
from wattsift.streams.webhook.target import WebhookTarget


def test_the_signature_matches_the_published_test_vector():
    target = WebhookTarget(Settings(webhook_url="http://localhost/", webhook_secret=WEBHOOK_SECRET))
    headers = target.build_signed_headers("msg_p5jXN8AQM9LWM0D4loKWxJek", 1614265330, b'{"test": 2432232314}')
    assert headers["webhook-signature"] == "v1,g0hM9SsE+OTPJTGt/tmIKtSyZlE3uFJELVlNIOLJ1OE="


@pytest.mark.parametrize(
    ("url", "secret", "expected_message"),
    [
        (None, WEBHOOK_SECRET, "webhook_url is not set"),
        ("hunter2", WEBHOOK_SECRET, "must look like"),
        ("ftp://localhost/hunter2", WEBHOOK_SECRET, "must look like"),
        ("https://localhost:hunter2/", WEBHOOK_SECRET, "must look like"),
        ("http://localhost.hunter2.invalid/", WEBHOOK_SECRET, "unencrypted"),
        ("http://[::1]/hunter2", "", "webhook_secret is not set"),
        ("https://localhost/", "hunter2!" * 9, "in base64"),
        ("https://localhost/", "whsec_hunter22", "at least 24 bytes"),
    ],
)
def test_an_invalid_url_or_secret_is_reported_without_its_value(url, secret, expected_message):
    with pytest.raises(WattsiftError, match=expected_message) as error_info:
        WebhookTarget(Settings(webhook_url=url, webhook_secret=secret))
    assert "hunter2" not in str(error_info.value)
    assert error_info.value.__context__ is None


def test_plain_http_can_be_allowed():
    settings = Settings(webhook_url="http://pager.invalid/", webhook_secret=WEBHOOK_SECRET, webhook_allow_http=True)
    assert WebhookTarget(settings).url.scheme == "http"
