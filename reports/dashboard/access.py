"""Access control for the dashboard. Meter data is sensitive, because it reveals the occupancy of a home."""

import re
from hashlib import sha256
from hmac import compare_digest
from ipaddress import IPv4Address, IPv6Address, ip_address

from aiohttp import web

from ...schemas.errors import WattsiftError
from ...streams.dashboard_settings import DashboardSettings

SECURITY_HEADERS = {
    "Content-Security-Policy": (
        "default-src 'none'; script-src 'self'; style-src 'self'; connect-src 'self'; img-src data:; base-uri 'none'; "
        "form-action 'none'; frame-ancestors 'none'; require-trusted-types-for 'script'; trusted-types 'none'"
    ),
    "Cache-Control": "no-store",
    "Cross-Origin-Opener-Policy": "same-origin",
    "Cross-Origin-Resource-Policy": "same-origin",
    "Referrer-Policy": "no-referrer",
    "Server": "wattsift",
    "X-Content-Type-Options": "nosniff",
    "X-Frame-Options": "DENY",
}
_HOST_HEADER_PATTERN = re.compile(r"(?:\[(?P<ipv6>[0-9a-f:.]+)\]|(?P<name_or_ipv4>[a-z0-9._-]+))(?::[0-9]{1,5})?")
_TOKEN_PATTERN = re.compile(r"[!-~]{16,256}")


class AccessPolicy:
    """Validates the host, the origin and the bearer token of each request.

    The constructor raises `WattsiftError` for settings that would expose the data, so call it before opening the
    listening socket.
    """

    def __init__(self, settings: DashboardSettings) -> None:
        # `localhost` is not resolved, because a resolver could map it to an address that is not loopback.
        self.bind_host = "127.0.0.1" if settings.dashboard_host == "localhost" else settings.dashboard_host
        self._allowed_host_names = {name.lower() for name in ("localhost", self.bind_host, *settings.dashboard_names)}

        token = None if settings.dashboard_token is None else settings.dashboard_token.get_secret_value()
        if token is not None and not _TOKEN_PATTERN.fullmatch(token):
            raise WattsiftError("dashboard_token must have 16 to 256 ASCII characters, with no spaces.")

        bind_address = _parse_ip_address(self.bind_host)
        is_loopback = bind_address is not None and bind_address.is_loopback
        if token is None and (settings.dashboard_names or not is_loopback):
            exposed_hosts = ", ".join(settings.dashboard_names) or repr(self.bind_host)
            raise WattsiftError(
                f"The dashboard requires a token to serve {exposed_hosts}, because other machines could connect to it. "
                "Set WATTSIFT_DASHBOARD_TOKEN, for example to the output of `openssl rand -hex 16`."
            )
        self._authorization_digest = _compute_digest(f"Bearer {token}") if token else None

    def check_origin(self, request: web.Request) -> None:
        """Raise HTTP 403 if `request` has a `Host` header that is not allowed, or is a cross-origin request."""
        host_header = request.headers.get("Host", "").lower()
        if not self._is_allowed_host(host_header):
            raise web.HTTPForbidden(text="The dashboard does not accept this host name. See dashboard_names.\n")

        allowed_origins = (None, f"http://{host_header}", f"https://{host_header}")
        has_allowed_origin = request.headers.get("Origin") in allowed_origins
        has_allowed_fetch_metadata = request.headers.get("Sec-Fetch-Site", "none") in ("none", "same-origin")
        if not (has_allowed_origin and has_allowed_fetch_metadata):
            raise web.HTTPForbidden(text="The dashboard rejects requests from other sites. Type or paste its URL.\n")

    def check_token(self, request: web.Request) -> None:
        """Raise HTTP 401 if a token is configured and the `Authorization` header of `request` does not match it."""
        if self._authorization_digest is None:
            return
        request_digest = _compute_digest(request.headers.get("Authorization", ""))
        if not compare_digest(self._authorization_digest, request_digest):
            raise web.HTTPUnauthorized(
                text="This request requires the dashboard token.\n", headers={"WWW-Authenticate": "Bearer"}
            )

    def _is_allowed_host(self, host_header: str) -> bool:
        """Return whether `host_header` is a configured host name or an allowed IP address.

        Any other name is rejected, because DNS rebinding can make an attacker's name resolve to this server. An IP
        address that is not loopback is allowed only if a token is configured.
        """
        match = _HOST_HEADER_PATTERN.fullmatch(host_header)
        if not match:
            return False
        host = match["ipv6"] or match["name_or_ipv4"]
        address = _parse_ip_address(host)
        if address is not None:
            return address.is_loopback or self._authorization_digest is not None
        return host in self._allowed_host_names


def _parse_ip_address(host: str) -> IPv4Address | IPv6Address | None:
    try:
        return ip_address(host)
    except ValueError:
        return None


def _compute_digest(text: str) -> bytes:
    """Return the SHA-256 digest of `text`. Comparing fixed-length digests does not leak the length of the token."""
    return sha256(text.encode(errors="replace")).digest()
