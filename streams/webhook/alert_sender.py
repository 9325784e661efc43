"""Post an alert within the rate limit, and retry until the receiver accepts or rejects it."""

import asyncio
import logging
import random
import time
from datetime import UTC
from email.utils import parsedate_to_datetime

import aiohttp
import msgspec

from ...schemas.alerts import Alert
from ..settings import Settings
from .target import WebhookTarget

log = logging.getLogger(__name__)

MAX_RETRY_AFTER_S = 600
_INITIAL_BACKOFF_S = 1
_SUCCESS_STATUSES = range(200, 300)
_REJECTION_STATUSES = (409, 413, 422)
"""The statuses that reject a single alert. 400 is excluded, because receivers also use it for an invalid signature."""


def parse_retry_after(header: str) -> float:
    """Return the delay in seconds that a `Retry-After` header requests, up to MAX_RETRY_AFTER_S.

    `header` is a number of seconds or an HTTP date. The result is 0 for any other value.
    """
    try:
        if header.isdecimal():
            delay_s = float(header)
        else:
            retry_time = parsedate_to_datetime(header)
            delay_s = retry_time.replace(tzinfo=retry_time.tzinfo or UTC).timestamp() - time.time()
    except (ValueError, OverflowError):
        return 0
    return min(max(delay_s, 0), MAX_RETRY_AFTER_S)


class WebhookSender:
    """The HTTP client for `target`. All partitions share one instance, and therefore one rate limit."""

    def __init__(self, settings: Settings, target: WebhookTarget) -> None:
        self._settings = settings
        self._target = target
        self._rate_limit_lock = asyncio.Lock()
        self._next_request_time_s = 0.0
        self._session = aiohttp.ClientSession(
            headers={"Content-Type": "application/json", "User-Agent": "wattsift"},
            timeout=aiohttp.ClientTimeout(total=settings.webhook_timeout_s),
            cookie_jar=aiohttp.DummyCookieJar(),
            auto_decompress=False,
        )

    async def aclose(self) -> None:
        await self._session.close()

    async def send_alert(self, alert: Alert, log_fields: dict[str, int]) -> int | None:
        """Return None once `alert` is delivered, or the HTTP status if the receiver rejects it.

        `log_fields` identifies the alert in the log, which must not contain the alert's content.
        """
        body = msgspec.json.encode({"type": f"alert.{alert.state}", "timestamp": alert.timestamp, "data": alert})
        backoff_s = _INITIAL_BACKOFF_S
        while True:
            await self._wait_for_rate_limit()
            try:
                status = await self._post_message(f"{alert.id}_{alert.state}", body)
            except (aiohttp.ClientError, OSError, ValueError) as error:
                cause = type(error).__name__  # The error's message may contain the URL, which is a secret.
            else:
                if status in _SUCCESS_STATUSES:
                    return None
                if status in _REJECTION_STATUSES:
                    return status
                cause = f"HTTP {status}"
            log.warning(
                "An alert was not delivered, and will be retried. "
                "If this persists, check the receiver, webhook_url and webhook_secret",
                extra={**log_fields, "cause": cause},
            )
            backoff_s = min(backoff_s, self._settings.webhook_max_backoff_s)
            await asyncio.sleep(backoff_s * random.uniform(0.5, 1))
            backoff_s *= 2

    async def _post_message(self, message_id: str, body: bytes) -> int:
        """POST `body` as the signed message `message_id`, and return the HTTP status."""
        headers = self._target.build_signed_headers(message_id, int(time.time()), body)
        # The response body is never read. Leaving the block closes a connection that has unread data.
        async with self._session.post(self._target.url, data=body, headers=headers, allow_redirects=False) as response:
            if response.status >= _SUCCESS_STATUSES.stop:
                self._delay_next_request(parse_retry_after(response.headers.get("Retry-After", "")))
            return response.status

    async def _wait_for_rate_limit(self) -> None:
        async with self._rate_limit_lock:
            # A `Retry-After` in the response to another partition may extend the delay during the sleep.
            while (delay_s := self._next_request_time_s - time.monotonic()) > 0:  # noqa: ASYNC110
                await asyncio.sleep(delay_s)
            self._delay_next_request(60 / self._settings.webhook_rate_per_minute)

    def _delay_next_request(self, delay_s: float) -> None:
        self._next_request_time_s = max(self._next_request_time_s, time.monotonic() + delay_s)
