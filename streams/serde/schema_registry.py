"""A blocking client for the Schema Registry's REST API.

The client follows no redirects, and its errors never contain the URL, which may include a password. The API is
specified in https://docs.confluent.io/platform/current/schema-registry/develop/api.html.
"""

import ssl
import threading
import time
from base64 import b64encode
from collections.abc import Callable
from contextlib import closing
from functools import cache, partial
from http import HTTPStatus
from http.client import HTTPConnection, HTTPException, HTTPSConnection
from pathlib import Path
from typing import Any, TypeVar
from urllib.parse import SplitResult, quote, unquote, urlsplit

import msgspec
from msgspec import Struct

from ...schemas.errors import WattsiftError
from ..settings import Settings
from .avro_reader import AvroReader
from .errors import AvroDecodeError

ResponseT = TypeVar("ResponseT")

MAX_CACHED_SCHEMAS = 128
MAX_SCHEMA_BYTES = 256 * 1024
MAX_REFERENCES = 32
MAX_LOOKUPS_PER_S = 100

_TIMEOUT_S = 5
_MAX_RESPONSE_BYTES = 8 << 20
_MEDIA_TYPE = "application/vnd.schemaregistry.v1+json"
_DEFAULT_PORTS = {"http": 80, "https": 443}

# These are values of `error_code` in the body of a 404 response.
_UNKNOWN_SUBJECT = 40401
_UNKNOWN_VERSION = 40402
_UNKNOWN_SCHEMA = 40403

_ERROR_HINTS = {
    401: "Check the user and password in schema_registry_url.",
    403: "Check the permissions of the user in schema_registry_url.",
    409: "wattsift's schema is not compatible with the subject's. Use another topic, or relax its compatibility level.",
    422: "It rejects wattsift's schema, or its mode allows no new one. Register the topic's .avsc from docs/schemas.",
    429: "Its rate limit is exceeded.",
}
_DEFAULT_ERROR_HINT = "Check that it is healthy, and that schema_registry_url is its address."


class SchemaRegistryError(WattsiftError):
    """A registry request was inconclusive, so a record must be neither accepted nor rejected."""


class _SchemaReference(Struct, frozen=True):
    subject: str
    version: int


class _SchemaResponse(Struct, rename="camel"):
    schema: str
    schema_type: str | None = None
    references: list[_SchemaReference] | None = None


class _RegistrationResponse(Struct):
    id: int


class _CompatibilityResponse(Struct):
    is_compatible: bool


class _ErrorResponse(Struct):
    error_code: int


class SchemaRegistryClient:
    """A thread-safe client for the registry at `url`. If `ca_file` is given, TLS trusts only its certificates."""

    def __init__(self, url: str, ca_file: Path | None = None) -> None:
        url_parts, host, port = _parse_url(url)
        self._create_connection = _build_connection_factory(url_parts.scheme, host, port, ca_file)
        self._base_path = url_parts.path.rstrip("/")
        self._headers = {"Accept": _MEDIA_TYPE, "Content-Type": _MEDIA_TYPE}
        if url_parts.username:
            credentials = unquote(f"{url_parts.username}:{url_parts.password or ''}")
            self._headers["Authorization"] = f"Basic {b64encode(credentials.encode()).decode()}"
        self.exposes_credentials = bool(url_parts.username) and url_parts.scheme == "http"
        self.reader_cache: dict[int, AvroReader | AvroDecodeError] = {}
        """The results of `get_reader`, oldest first. An unknown id is not cached, because it may be assigned later."""
        self.schema_id_cache: dict[tuple[str, str], int] = {}
        """The ids of the registered schemas, by subject and schema JSON."""
        self._lock = threading.Lock()
        self._next_lookup_time_s = 0.0

    def get_reader(self, schema_id: int) -> AvroReader | AvroDecodeError:
        """Return the reader for records with `schema_id`, or the error that applies to all such records."""
        if cached_result := self.reader_cache.get(schema_id):
            return cached_result
        try:
            reader_or_error = AvroReader(self._fetch_schemas(schema_id))
        except AvroDecodeError as error:
            reader_or_error = error.copy_without_traceback()
            if reader_or_error.reason == "unknown_schema":
                return reader_or_error
        with self._lock:
            self.reader_cache[schema_id] = reader_or_error
            if len(self.reader_cache) > MAX_CACHED_SCHEMAS:
                oldest_schema_id = next(iter(self.reader_cache))
                del self.reader_cache[oldest_schema_id]
        return reader_or_error

    def register_schema(self, subject: str, schema: str) -> int:
        """Return the id of `schema` under `subject`. Write permission is needed only if it isn't registered yet."""
        if (subject, schema) not in self.schema_id_cache:
            expected_error_codes = (_UNKNOWN_SUBJECT, _UNKNOWN_SCHEMA)
            response = self._send_request(f"/subjects/{subject}", _RegistrationResponse, schema, expected_error_codes)
            if not response:
                response = self._send_request(f"/subjects/{subject}/versions", _RegistrationResponse, schema)
            assert response
            self.schema_id_cache[subject, schema] = response.id
        return self.schema_id_cache[subject, schema]

    def is_schema_compatible(self, subject: str, schema: str) -> bool:
        """Return whether `schema` is compatible with the latest version of `subject`, or true if there is none."""
        path = f"/compatibility/subjects/{subject}/versions/latest"
        response = self._send_request(path, _CompatibilityResponse, schema, (_UNKNOWN_SUBJECT, _UNKNOWN_VERSION))
        return not response or response.is_compatible

    def check_connection(self) -> None:
        """Raise `SchemaRegistryError` unless the registry is reachable and accepts the credentials."""
        self._send_request("/schemas/types", list[str])

    def _fetch_schemas(self, schema_id: int) -> list[Any]:
        """Return the schemas that `schema_id` refers to, in dependency order, followed by the schema `schema_id`."""
        schema_texts: list[str] = []
        visited_references: set[_SchemaReference] = set()

        def fetch_schema(path: str, expected_error_codes: tuple[int, ...]) -> None:
            self._wait_for_rate_limit()
            response = self._send_request(path, _SchemaResponse, expected_error_codes=expected_error_codes)
            if not response:
                detail = f"The registry lacks schema {schema_id}, or a schema that it refers to."
                raise AvroDecodeError("unknown_schema", detail)
            if response.schema_type not in (None, "AVRO"):
                raise AvroDecodeError("malformed", f"Schema {schema_id} is {response.schema_type[:20]}, and not Avro.")
            for reference in response.references or ():
                fetch_reference(reference)
            schema_texts.append(response.schema)
            if sum(len(text.encode()) for text in schema_texts) > MAX_SCHEMA_BYTES:
                raise AvroDecodeError("too_large", f"Schema {schema_id} is over the limit of {MAX_SCHEMA_BYTES} bytes.")

        def fetch_reference(reference: _SchemaReference) -> None:
            if reference in visited_references:
                return
            visited_references.add(reference)
            if len(visited_references) > MAX_REFERENCES:
                raise AvroDecodeError("too_large", f"Schema {schema_id} has over {MAX_REFERENCES} references.")
            subject = quote(reference.subject, safe="")
            path = f"/subjects/{subject}/versions/{reference.version}?deleted=true"
            fetch_schema(path, (_UNKNOWN_SUBJECT, _UNKNOWN_VERSION))

        fetch_schema(f"/schemas/ids/{schema_id}", (_UNKNOWN_SCHEMA,))
        try:
            return [msgspec.json.decode(text) for text in schema_texts]
        except (msgspec.DecodeError, RecursionError) as error:
            raise AvroDecodeError("malformed", f"Schema {schema_id} is not valid Avro.") from error

    def _wait_for_rate_limit(self) -> None:
        """Sleep until another lookup is within MAX_LOOKUPS_PER_S, counted over all threads."""
        with self._lock:
            now_s = time.monotonic()
            wait_s = max(self._next_lookup_time_s - now_s, 0)
            self._next_lookup_time_s = now_s + wait_s + 1 / MAX_LOOKUPS_PER_S
        time.sleep(wait_s)

    def _send_request(
        self,
        path: str,
        response_type: type[ResponseT],
        schema: str | None = None,
        expected_error_codes: tuple[int, ...] = (),
    ) -> ResponseT | None:
        """POST `schema` to `path`, or GET `path` if `schema` is None, and decode the response as `response_type`.

        Return None for a 404 whose error code is in `expected_error_codes`. Any other 404 raises `SchemaRegistryError`,
        because a proxy or a wrong base path can also cause one.
        """
        body = schema and msgspec.json.encode({"schema": schema})
        try:
            with closing(self._create_connection()) as connection:
                connection.request("POST" if body else "GET", self._base_path + path, body, self._headers)
                response = connection.getresponse()
                content = response.read(_MAX_RESPONSE_BYTES)
        except (OSError, HTTPException, ValueError) as error:
            cause = getattr(error, "strerror", None) or type(error).__name__
            raise SchemaRegistryError(
                f"Can't reach the schema registry ({cause}). Check schema_registry_url and schema_registry_ca_file."
            ) from None
        try:
            if response.status == HTTPStatus.OK:
                return msgspec.json.decode(content, type=response_type)
            if response.status == HTTPStatus.NOT_FOUND:
                error_code = msgspec.json.decode(content, type=_ErrorResponse).error_code
                if error_code in expected_error_codes:
                    return None
        except (msgspec.DecodeError, ValueError, RecursionError):
            pass
        hint = _ERROR_HINTS.get(response.status, _DEFAULT_ERROR_HINT)
        raise SchemaRegistryError(
            f"The schema registry gave no usable response to {path} (HTTP {response.status}). {hint}"
        )


def _parse_url(url: str) -> tuple[SplitResult, str, int]:
    """Return the components, the host and the port of `url`."""
    try:
        url_parts = urlsplit(url.strip())
        port = url_parts.port or _DEFAULT_PORTS[url_parts.scheme]
        # An unencoded `/`, `?` or `#` in the password moves the `@` out of the authority component.
        has_unencoded_password = "@" in url_parts.path + url_parts.query + url_parts.fragment
        if not url_parts.hostname or url_parts.scheme not in _DEFAULT_PORTS or has_unencoded_password:
            raise ValueError
    except (ValueError, KeyError):
        raise WattsiftError(
            "schema_registry_url must look like https://user:password@host:8081, with the password percent-encoded."
        ) from None
    return url_parts, url_parts.hostname, port


def _build_connection_factory(scheme: str, host: str, port: int, ca_file: Path | None) -> Callable[[], HTTPConnection]:
    if scheme == "http":
        return partial(HTTPConnection, host, port, timeout=_TIMEOUT_S)
    try:
        ssl_context = ssl.create_default_context(cafile=ca_file)
    except OSError as error:
        raise WattsiftError(f"schema_registry_ca_file can't be loaded: {error}") from error
    return partial(HTTPSConnection, host, port, timeout=_TIMEOUT_S, context=ssl_context)


_get_cached_client = cache(SchemaRegistryClient)


def get_registry_client(settings: Settings) -> SchemaRegistryClient | None:
    """Return the process-wide client, or None if `schema_registry_url` is not set.

    All partitions use the same client, so they share its caches and its rate limit.
    """
    url = settings.schema_registry_url
    return _get_cached_client(url.get_secret_value(), settings.schema_registry_ca_file) if url else None
