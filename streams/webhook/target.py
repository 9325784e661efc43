"""Validate the receiver's URL and key, and sign requests as in Standard Webhooks 1.0.0 (www.standardwebhooks.com)."""

import hmac
from base64 import b64decode, b64encode
from contextlib import suppress
from ipaddress import ip_address

from yarl import URL

from ...schemas.errors import WattsiftError
from ..settings import Settings

_MIN_KEY_BYTES = 24
_SECRET_HINT = 'Generate one with: echo "whsec_$(openssl rand -base64 32)"'


class WebhookTarget:
    """The validated `webhook_url` and `webhook_secret`. Error messages contain neither value.

    Both values are validated here rather than in `Settings`, so that an invalid value doesn't stop other commands.
    """

    def __init__(self, settings: Settings) -> None:
        self.url = _parse_url(settings)
        self._signing_key = _decode_signing_key(settings)

    def build_signed_headers(self, message_id: str, time_s: int, body: bytes) -> dict[str, str]:
        """Return the headers that authenticate `body` as message `message_id`, sent at the Unix time `time_s`."""
        digest = hmac.digest(self._signing_key, f"{message_id}.{time_s}.".encode() + body, "sha256")
        return {
            "webhook-id": message_id,
            "webhook-timestamp": str(time_s),
            "webhook-signature": f"v1,{b64encode(digest).decode()}",
        }


def _parse_url(settings: Settings) -> URL:
    if not settings.webhook_url:
        raise WattsiftError("webhook_url is not set. Give it as WATTSIFT_WEBHOOK_URL, or in the settings file.")
    url = None
    host = None
    # The error is raised outside the handler, because its context would contain the URL.
    with suppress(ValueError):
        url = URL(settings.webhook_url.get_secret_value().strip())
        host = url.host
    if not url or not host or url.scheme not in ("http", "https"):
        raise WattsiftError("webhook_url must look like https://host/path.")
    if url.scheme == "http" and not (settings.webhook_allow_http or _is_loopback(host)):
        raise WattsiftError("webhook_url would send alerts unencrypted. Use https://, or set webhook_allow_http.")
    return url


def _is_loopback(host: str) -> bool:
    try:
        return ip_address(host).is_loopback
    except ValueError:
        return host == "localhost"


def _decode_signing_key(settings: Settings) -> bytes:
    if not settings.webhook_secret:
        raise WattsiftError(
            f"webhook_secret is not set. Give it as WATTSIFT_WEBHOOK_SECRET, or in the settings file. {_SECRET_HINT}"
        )
    encoded_key = settings.webhook_secret.get_secret_value().strip().removeprefix("whsec_")
    key = b""
    with suppress(ValueError):
        key = b64decode(encoded_key, validate=True)
    if len(key) < _MIN_KEY_BYTES:
        raise WattsiftError(
            f"webhook_secret must be whsec_ and at least {_MIN_KEY_BYTES} bytes in base64. {_SECRET_HINT}"
        )
    return key
