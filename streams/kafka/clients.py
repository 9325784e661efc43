"""Connections to Kafka and Redis. Every client gets its address and credentials from this module."""

import logging
import ssl
from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager, ExitStack, closing, contextmanager
from functools import cache
from pathlib import Path
from typing import Any

import redis
from kafka import KafkaAdminClient, KafkaConsumer
from kafka.errors import KafkaError, SaslAuthenticationFailedError, UnsupportedSaslMechanismError
from kafka.net.compat import KafkaNetClient
from redis.backoff import NoBackoff
from redis.retry import Retry

from ...schemas.errors import WattsiftError
from ..settings import Settings

CONNECT_TIMEOUT_S = 5
MAX_BATCH_BYTES = 900_000
"""The maximum size of a record batch that wattsift's producers write. Kafka's default limit is 1 MiB."""

_ERROR_HINTS = {
    "InvalidSessionTimeoutError": "Raise session_timeout_s to the brokers' group.min.session.timeout.ms.",
    "GroupAuthorizationFailedError": "Allow the Kafka user to read this group.",
    "TopicAuthorizationFailedError": "Allow the Kafka user to use this topic.",
    "MessageSizeTooLargeError": "Raise the topic's max.message.bytes, or send smaller records.",
}


def build_kafka_options(settings: Settings) -> dict[str, Any]:
    """Return the connection options for `settings` that both kafka-python and aiokafka accept."""
    # Java's clients ignore a scheme such as SASL_SSL://, so providers publish their addresses with one.
    addresses = settings.kafka_bootstrap.replace(",", " ").split()
    options: dict[str, Any] = {
        "bootstrap_servers": [address.rpartition("://")[2] for address in addresses],
        "client_id": "wattsift",
        "security_protocol": settings.kafka_security_protocol,
    }
    if settings.kafka_security_protocol.endswith("SSL"):
        options["ssl_context"] = _load_tls_context(
            settings.kafka_ca_file, settings.kafka_cert_file, settings.kafka_key_file
        )
    if settings.kafka_password:
        options["sasl_mechanism"] = settings.kafka_sasl_mechanism
        options["sasl_plain_username"] = settings.kafka_username
        options["sasl_plain_password"] = settings.kafka_password.get_secret_value()
    return options


@cache
def _load_tls_context(ca_file: Path | None, cert_file: Path | None, key_file: Path | None) -> ssl.SSLContext:
    try:
        tls_context = ssl.create_default_context(cafile=ca_file)
        if cert_file:
            tls_context.load_cert_chain(cert_file, key_file)
    except OSError as error:
        raise WattsiftError(f"kafka_ca_file, kafka_cert_file or kafka_key_file can't be loaded: {error}") from error
    return tls_context


class _FirstErrorHandler(logging.Handler):
    """Stores the first logged exception. kafka-python logs a connection error, but raises only a timeout."""

    first_error: Exception | None = None

    def emit(self, record: logging.LogRecord) -> None:
        for argument in record.args or ():
            if isinstance(argument, Exception) and self.first_error is None:
                self.first_error = argument


def _create_client(client_factory: Callable[..., Any], **options: Any) -> Any:
    # If its constructor fails, a kafka-python client leaks the thread and the sockets of its network client.
    with ExitStack() as cleanup_on_failure:

        def create_network_client(**config: Any) -> KafkaNetClient:
            network_client = cleanup_on_failure.enter_context(closing(KafkaNetClient(**config)))
            # kafka-python does not pass `allow_auto_create_topics` to the cluster metadata.
            network_client.cluster.config["allow_auto_create_topics"] = False
            return network_client

        client = client_factory(kafka_client=create_network_client, **options)
        cleanup_on_failure.pop_all()
        return client


def _connect_client(client_factory: Callable[..., Any], settings: Settings, options: dict[str, Any]) -> Any:
    """Return a connected client from `client_factory`. Try the full bootstrap list, and then each single server.

    kafka-python selects one server, so an unreachable host can consume the entire bootstrap timeout.
    """
    options = build_kafka_options(settings) | options
    options["bootstrap_timeout_ms"] = CONNECT_TIMEOUT_S * 1000
    servers = options.pop("bootstrap_servers")
    server_lists = [servers]
    if len(servers) > 1:
        server_lists += [[server] for server in servers]

    handler = _FirstErrorHandler()
    network_logger = logging.getLogger("kafka.net.manager")
    network_logger.addHandler(handler)
    try:
        for server_list in server_lists:
            try:
                return _create_client(client_factory, bootstrap_servers=server_list, **options)
            except (KafkaError, OSError, ValueError) as error:
                handler.first_error = handler.first_error or error
            if _is_authentication_failure(settings, handler.first_error):
                raise WattsiftError(
                    f"Kafka rejected the login of {settings.kafka_username!r} by {settings.kafka_sasl_mechanism}. "
                    "Check kafka_username, kafka_password, kafka_sasl_mechanism and kafka_security_protocol."
                ) from handler.first_error
    finally:
        network_logger.removeHandler(handler)
    raise WattsiftError(
        f"Can't reach Kafka at {settings.kafka_bootstrap} by {settings.kafka_security_protocol} "
        f"({handler.first_error}). "
        "Check kafka_bootstrap, kafka_security_protocol and kafka_ca_file, or start one with `wattsift local`."
    ) from handler.first_error


def _is_authentication_failure(settings: Settings, error: Exception | None) -> bool:
    if isinstance(error, SaslAuthenticationFailedError | UnsupportedSaslMechanismError):
        return True
    # The broker disconnects when it rejects a login, and kafka-python may detect that before it reads the response.
    return bool(settings.kafka_password) and "socket disconnected" in str(error)


@contextmanager
def open_kafka_client(client_factory: Callable[..., Any], settings: Settings, **options: Any) -> Iterator[Any]:
    """Yield a kafka-python client from `client_factory`, and convert `KafkaError` to `WattsiftError`."""
    try:
        with closing(_connect_client(client_factory, settings, options)) as client:
            yield client
    except KafkaError as error:
        raise WattsiftError(f"Kafka at {settings.kafka_bootstrap} returned an error: {error}") from error


def wrap_kafka_error(summary: str, error: Exception, default_hint: str = "Run `wattsift doctor`.") -> WattsiftError:
    """Return a `WattsiftError` for an aiokafka `error`, with the hint for its type or else `default_hint`."""
    hint = _ERROR_HINTS.get(type(error).__name__, default_hint)
    return WattsiftError(f"{summary} ({error!r}). {hint}")


def open_kafka_admin(settings: Settings) -> AbstractContextManager[Any]:
    return open_kafka_client(KafkaAdminClient, settings)


def open_kafka_consumer(settings: Settings, **options: Any) -> AbstractContextManager[Any]:
    """Open a `read_committed` consumer with the additional `options`, without group membership or auto-commit."""
    return open_kafka_client(
        KafkaConsumer, settings, enable_auto_commit=False, isolation_level="read_committed", **options
    )


def create_redis_client(settings: Settings) -> redis.Redis:
    """Return a client for `settings.redis_url` that connects lazily."""
    options: dict[str, Any] = {}
    if settings.redis_password:
        options["password"] = settings.redis_password.get_secret_value()
    if settings.redis_ca_file:
        options["ssl_ca_certs"] = str(settings.redis_ca_file)
    try:
        client = redis.Redis.from_url(
            settings.redis_url.get_secret_value(),
            socket_connect_timeout=CONNECT_TIMEOUT_S,
            socket_timeout=CONNECT_TIMEOUT_S,
            retry=Retry(NoBackoff(), retries=1),  # One retry replaces a connection that a restart left stale.
            **options,
        )
        # `make_connection` opens no socket, but rejects an unknown URL option such as ?ssl=true.
        client.connection_pool.make_connection()
    except (ValueError, TypeError):
        raise WattsiftError("redis_url must look like redis://host:6379/0 or rediss://host:6379/0.") from None
    return client


class RedisUnreachableError(WattsiftError):
    """A Redis failure that may be transient, unlike an authentication failure."""


@contextmanager
def open_redis_session(settings: Settings) -> Iterator[redis.Redis]:
    """Yield a client for `settings.redis_url`, and convert `redis.RedisError` to `WattsiftError`."""
    try:
        with create_redis_client(settings) as client:
            yield client
    except redis.AuthenticationError as error:
        raise WattsiftError("Redis rejected the login. Check redis_password, or the password in redis_url.") from error
    except redis.RedisError as error:
        raise RedisUnreachableError(
            f"Can't use Redis ({error}). Check redis_url, or start one with `wattsift local`."
        ) from error
