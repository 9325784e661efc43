"""Settings, in order of precedence from arguments, `WATTSIFT_*` environment variables and a TOML file."""

import os
import tomllib
from pathlib import Path
from typing import Annotated, Any, Literal, Self

from pydantic import Field, SecretStr, ValidationError, model_validator
from pydantic_settings import BaseSettings, EnvSettingsSource, SettingsConfigDict, SettingsError

from ..processors.meter.settings import MeterSettings
from ..processors.sales.settings import SalesSettings
from ..processors.waveform.settings import WaveformSettings
from ..schemas.channels import RECORD_TYPES
from ..schemas.errors import WattsiftError, format_validation_errors
from ..schemas.topics import Topic
from .dashboard_settings import DashboardSettings

DEFAULT_SETTINGS_FILE = Path("wattsift.toml")


class Settings(DashboardSettings, SalesSettings, MeterSettings, WaveformSettings, BaseSettings):  # pyright: ignore[reportIncompatibleVariableOverride]
    """All settings. The table in docs/settings.md repeats each field's description."""

    model_config = SettingsConfigDict(env_prefix="WATTSIFT_", extra="forbid", hide_input_in_errors=True)

    kafka_bootstrap: str = Field(
        default="127.0.0.1:9092", pattern=r"\w", description="The bootstrap brokers as host:port, separated by commas."
    )
    kafka_security_protocol: Literal["PLAINTEXT", "SSL", "SASL_PLAINTEXT", "SASL_SSL"] = Field(
        default="PLAINTEXT", description="Kafka's `security.protocol`: PLAINTEXT, SSL, SASL_PLAINTEXT or SASL_SSL."
    )
    kafka_sasl_mechanism: Literal["PLAIN", "SCRAM-SHA-256", "SCRAM-SHA-512"] = Field(
        default="PLAIN", description="The SASL mechanism: PLAIN, SCRAM-SHA-256 or SCRAM-SHA-512."
    )
    kafka_username: str | None = Field(default=None, description="The SASL user name.")
    kafka_password: SecretStr | None = Field(default=None, description="The SASL password.")
    kafka_ca_file: Path | None = Field(
        default=None, description="A PEM file of CA certificates to trust for Kafka, instead of the system's."
    )
    kafka_cert_file: Path | None = Field(default=None, description="A PEM client certificate, for mutual TLS.")
    kafka_key_file: Path | None = Field(
        default=None, description="The client certificate's private key, if it is not in `kafka_cert_file`."
    )
    redis_url: SecretStr = Field(
        default=SecretStr("redis://127.0.0.1:6379/0"), description="The Redis server. Use `rediss://` for TLS."
    )
    redis_password: SecretStr | None = Field(
        default=None, description="The Redis password, if it is not in `redis_url`."
    )
    redis_ca_file: Path | None = Field(
        default=None, description="A PEM file of CA certificates to trust for Redis, in addition to the system's."
    )
    schema_registry_url: SecretStr | None = Field(
        default=None,
        description="The schema registry, which enables [Avro](avro.md) input. The URL may contain `user:password@`.",
    )
    schema_registry_ca_file: Path | None = Field(
        default=None, description="A PEM file of CA certificates to trust for the registry, instead of the system's."
    )
    avro_topics: list[Topic] = Field(default=[], description="The default names of the topics to write as Avro.")

    topic_prefix: str = Field(
        default="",
        pattern=r"^[a-zA-Z0-9._-]{0,200}$",
        description="The prefix of default topic names, the consumer group, transactional ids and Redis keys.",
    )
    topics: dict[Topic, Annotated[str, Field(pattern=r"^[a-zA-Z0-9._-]{1,249}$")]] = Field(
        default={}, description="Custom topic names, keyed by default name. `topic_prefix` is not applied to them."
    )
    model: Path | None = Field(
        default=None, description="The directory of a power model to use instead of the shipped one."
    )
    waveform_model: Path | None = Field(
        default=None, description="The directory of a waveform model to use instead of the shipped one."
    )
    heat_pump_model: Path | None = Field(
        default=None, description="The directory of a heat pump model to use instead of the shipped one."
    )
    rules: Path | None = Field(default=None, description="A TOML file of [alert rules](alerts.md#rules).")

    linger_s: float = Field(
        default=0.3,
        ge=0.001,
        le=5,
        description="How long the broker accumulates live records for a fetch. A higher value uses less CPU.",
    )
    checkpoint_interval_s: float = Field(
        default=5,
        gt=0,
        description="The interval between checkpoints in Redis. It rises to at most 80 s if over 1,250 rows changed.",
    )
    backup_interval_s: float = Field(
        default=600, gt=0, description="The interval between writes of changed meters to the changelog."
    )
    backup_readings: int = Field(
        default=2_000_000,
        gt=0,
        description="A partition also writes to the changelog after this many readings, which bounds recovery time.",
    )
    compaction_lag_s: float = Field(
        default=3600,
        ge=1,
        description="How long superseded changelog records are kept. `topics create` sets it on new state topics.",
    )
    session_timeout_s: float = Field(
        default=10,
        ge=1,
        le=30,
        description="A worker without a heartbeat for this long loses its partitions. Brokers usually need 6 or more.",
    )
    stall_timeout_s: float = Field(
        default=120, ge=5, description="A worker that makes no progress for this long exits."
    )
    http_host: str = Field(default="127.0.0.1", description="The address that health checks and metrics are served on.")
    http_port: int = Field(
        default=0, ge=0, le=65_535, description="The port for health and metrics. 0 selects a free port and logs it."
    )

    webhook_url: SecretStr | None = Field(default=None, description="The URL that `wattsift webhook` posts alerts to.")
    webhook_secret: SecretStr | None = Field(
        default=None, description="The secret that signs webhook requests: `whsec_` followed by a base64 key."
    )
    webhook_allow_http: bool = Field(default=False, description="Allow an `http://` URL with a non-loopback host.")
    webhook_timeout_s: float = Field(
        default=15, gt=0, le=300, description="The timeout of one webhook request, including the connection."
    )
    webhook_max_backoff_s: float = Field(default=60, gt=0, le=3600, description="The maximum backoff between retries.")
    webhook_rate_per_minute: float = Field(
        default=60, ge=1, description="The maximum request rate of one webhook process, including retries."
    )
    webhook_max_age_s: float = Field(
        default=604_800, gt=0, description="An alert whose event time is older than this is skipped."
    )

    @model_validator(mode="after")
    def _validate_combinations(self) -> Self:
        uses_sasl = self.kafka_security_protocol.startswith("SASL")
        if uses_sasl != bool(self.kafka_username and self.kafka_password):
            raise ValueError(
                "kafka_username and kafka_password must be set together with kafka_security_protocol SASL_SSL or "
                "SASL_PLAINTEXT"
            )
        if (self.kafka_ca_file or self.kafka_cert_file) and not self.kafka_security_protocol.endswith("SSL"):
            raise ValueError("kafka_ca_file and kafka_cert_file need kafka_security_protocol SSL or SASL_SSL")
        if self.redis_ca_file and not self.redis_url.get_secret_value().startswith("rediss://"):
            raise ValueError("redis_ca_file needs a rediss:// URL")
        registry_url = self.schema_registry_url.get_secret_value() if self.schema_registry_url else ""
        if self.schema_registry_ca_file and not registry_url.startswith("https://"):
            raise ValueError("schema_registry_ca_file needs an https:// schema_registry_url")
        if self.avro_topics and not registry_url:
            raise ValueError("avro_topics needs schema_registry_url")
        for topic in self.avro_topics:
            if topic not in RECORD_TYPES:
                raise ValueError(f"avro_topics can't include {topic}, which has a format of its own")
        if len({self.get_topic_name(topic) for topic in Topic}) < len(Topic):
            raise ValueError("topics must give every topic a unique name")
        return self

    def get_topic_name(self, topic: Topic) -> str:
        """Return the name of `topic` in Kafka: its custom name, or else its default name with `topic_prefix`."""
        return self.topics.get(topic, self.topic_prefix + topic)

    @property
    def group_id(self) -> str:
        return f"{self.topic_prefix}wattsift"


def load_settings(file: Path | str | None = None, **overrides: Any) -> Settings:
    """Load the settings. `overrides` take precedence over environment variables, which override the TOML file.

    The file is `file`, or else $WATTSIFT_CONFIG, or else `wattsift.toml` in the current directory if it exists.
    """
    path = _find_settings_file() if file is None else Path(file)
    try:
        file_values = tomllib.loads(path.read_text(encoding="utf-8-sig")) if path else {}
    except (OSError, ValueError) as error:
        raise WattsiftError(f"The settings file {path} can't be read: {error}") from error
    try:
        environment_values = EnvSettingsSource(Settings)()
        return Settings(**(file_values | environment_values | overrides))
    except ValidationError as error:
        raise WattsiftError(f"Bad setting: {format_validation_errors(error.errors())}") from None
    except SettingsError as error:
        raise WattsiftError(f"Bad setting: {error}. Write a table in an environment variable as JSON.") from None


def _find_settings_file() -> Path | None:
    if configured_path := os.environ.get("WATTSIFT_CONFIG"):
        return Path(configured_path)
    return DEFAULT_SETTINGS_FILE if DEFAULT_SETTINGS_FILE.exists() else None
