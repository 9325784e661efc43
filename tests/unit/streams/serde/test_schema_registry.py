"""The registry client's caches, limits, TLS and handling of failures."""

import ssl
import subprocess
from types import SimpleNamespace

import pytest

from tests.helpers.avro_records import INPUT_TOPIC, SAMPLE_READING_AVRO, decode_avro_values, encode_avro_records
from tests.helpers.factories import make_record
from tests.helpers.mock_registry import DISCONNECT, FIRST_SCHEMA_ID, make_reading_schema, run_mock_registry
from wattsift.schemas.errors import WattsiftError
from wattsift.schemas.topics import Topic
from wattsift.streams import doctor
from wattsift.streams.serde import schema_registry
from wattsift.streams.serde.schema_registry import SchemaRegistryClient, SchemaRegistryError, get_registry_client
from wattsift.streams.settings import Settings, load_settings


@pytest.mark.parametrize(
    "error_response",
    [
        DISCONNECT,
        (500, {"error_code": 50001}),
        (401, {}),
        (403, {}),
        (404, {"error_code": 404}),
        (302, {}),
        (200, "<p>"),
    ],
)
def test_a_registry_failure_raises_an_error_and_rejects_no_record(registry, error_response):
    value = registry.make_wire_header(make_reading_schema()) + SAMPLE_READING_AVRO
    registry.forced_response = error_response
    with pytest.raises(SchemaRegistryError) as error_info:
        decode_avro_values(registry, [value])
    assert "hunter2" not in str(error_info.value)
    assert len(registry.request_paths) == 1

    registry.forced_response = None
    assert not decode_avro_values(registry, [value]).decode_errors

    # The schema is cached, so a second failure has no effect.
    registry.forced_response = error_response
    assert not decode_avro_values(registry, [value]).decode_errors


def test_an_unknown_id_is_looked_up_once_per_batch_and_resolves_after_registration(registry):
    header = b"\0" + FIRST_SCHEMA_ID.to_bytes(4)
    value = header + SAMPLE_READING_AVRO
    assert len(decode_avro_values(registry, [value] * 50).decode_errors) == 50
    assert len(registry.request_paths) == 1
    assert registry.make_wire_header(make_reading_schema()) == header
    assert not decode_avro_values(registry, [value]).decode_errors


def test_the_cache_size_and_the_lookup_rate_are_bounded(registry, monkeypatch):
    delays_s = []
    monkeypatch.setattr(schema_registry, "time", SimpleNamespace(monotonic=lambda: 5.0, sleep=delays_s.append))
    monkeypatch.setattr(schema_registry, "MAX_CACHED_SCHEMAS", 3)
    schemas = [make_reading_schema() | {"doc": str(index)} for index in range(5)]
    valid_values = [registry.make_wire_header(schema) + SAMPLE_READING_AVRO for schema in schemas]
    unknown_id_values = [b"\0" + schema_id.to_bytes(4) for schema_id in range(5)]

    assert len(decode_avro_values(registry, valid_values + unknown_id_values).decode_errors) == 5
    assert len(get_registry_client(registry.settings).reader_cache) == 3
    assert delays_s == pytest.approx([index / schema_registry.MAX_LOOKUPS_PER_S for index in range(10)])


def test_a_registered_schema_is_not_written_again_and_an_incompatible_subject_is_named(registry):
    records = [make_record("m", 0, 1.0)]
    expected_records = encode_avro_records(registry, INPUT_TOPIC, records)
    get_registry_client(registry.settings).schema_id_cache.clear()
    registry.incompatible_subjects = {"aggregate-power-value", "alerts-value"}

    assert encode_avro_records(registry, INPUT_TOPIC, records) == expected_records
    with pytest.raises(SchemaRegistryError, match=r"alerts-value.*not compatible"):
        encode_avro_records(registry, Topic.ALERTS, [])
    findings = list(doctor._check_schema_registry(registry.settings))
    assert [finding.level for finding in findings] == ["ok", "warning", "problem"]
    assert "aggregate-power-value" in findings[2].text


def test_tls_trusts_only_the_ca_file(tmp_path):
    certificate_path = tmp_path / "cert.pem"
    key_path = tmp_path / "key.pem"
    command = "openssl req -x509 -newkey ed25519 -nodes -days 2 -subj /CN=test -addext subjectAltName=IP:127.0.0.1"
    subprocess.run([*command.split(), "-keyout", key_path, "-out", certificate_path], check=True, capture_output=True)
    ssl_context = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
    ssl_context.load_cert_chain(certificate_path, key_path)

    with run_mock_registry(ssl_context) as server:
        url = server.url.replace("http", "https")
        settings = Settings(schema_registry_url=url, schema_registry_ca_file=certificate_path)
        assert [finding.level for finding in doctor._check_schema_registry(settings)] == ["ok"]
        with pytest.raises(SchemaRegistryError, match="CERTIFICATE_VERIFY_FAILED"):
            list(doctor._check_schema_registry(Settings(schema_registry_url=url)))
        with pytest.raises(SchemaRegistryError, match="user and password"):
            SchemaRegistryClient(url.replace("hunter2", "wrong"), certificate_path).check_connection()


@pytest.mark.parametrize(
    ("setting_values", "expected_message"),
    [
        ({"avro_topics": ["alerts"]}, "needs schema_registry_url"),
        ({"avro_topics": ["meter-samples"], "schema_registry_url": "http://127.0.0.1"}, "meter-samples"),
        ({"schema_registry_ca_file": "ca.pem", "schema_registry_url": "http://127.0.0.1"}, "https://"),
        ({"schema_registry_url": "http://ops:hunter2/x@127.0.0.1"}, "percent-encoded"),
        ({"schema_registry_url": "127.0.0.1:8081"}, "must look like"),
    ],
)
def test_an_invalid_setting_is_reported_without_the_password(setting_values, expected_message):
    with pytest.raises(WattsiftError, match=expected_message) as error_info:
        get_registry_client(load_settings(**setting_values))
    assert "hunter2" not in str(error_info.value)
