"""The dashboard's API and its page in Chromium, with records that the tests publish to a Kafka broker."""

import json
import logging
import threading
from contextlib import ExitStack, contextmanager
from http.client import HTTPConnection, HTTPMessage
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from typing import NamedTuple
from urllib.parse import quote, urlsplit
from zlib import crc32

import msgspec
import pytest
import redis
from aiokafka.partitioner import DefaultPartitioner
from confluent_kafka import TopicPartition
from playwright.sync_api import expect

from tests.helpers.dashboard_records import (
    make_alert,
    make_appliance_event,
    make_classification,
    make_dead_letter,
    make_energy_record,
    make_forecast,
    make_power_record,
    make_retracted_run,
    minute_to_ms,
)
from tests.helpers.tcp_proxy import TcpProxy
from tests.integration.deployment import Deployment, wait_until
from wattsift.reports.dashboard import health, recent_outputs, record_range
from wattsift.reports.dashboard.server import serve_dashboard
from wattsift.schemas.topics import Topic
from wattsift.streams.kafka.clients import open_kafka_admin
from wattsift.streams.runtime.agent_specs import POWER_AGENT
from wattsift.streams.settings import Settings
from wattsift.streams.state.checkpoint_store import get_checkpoint_key
from wattsift.streams.topics import create_topics

MARKUP_METER_ID = '<img src=x onerror="window.ran=1">&#'
INJECTION_METER_IDS = [MARKUP_METER_ID, '=HYPERLINK("x",A1)']
TOKEN = "a-token-for-these-tests"

expect.set_options(timeout=30_000)


class HttpResponse(NamedTuple):
    status: int
    text: str
    headers: HTTPMessage


def send_request(url, path, method="GET", headers=None):
    connection = HTTPConnection(urlsplit(url).netloc, timeout=60)
    connection.request(method, path, headers=headers or {})
    response = connection.getresponse()
    return HttpResponse(response.status, response.read().decode(), response.headers)


def fetch_overview(url):
    return json.loads(send_request(url, "/api/overview").text)


def fetch_meter_view(url, meter_id):
    return json.loads(send_request(url, f"/api/meter?id={quote(meter_id)}").text)


def wait_until_caught_up(url):
    wait_until(lambda: fetch_overview(url)["live"], describe_failure=lambda: fetch_overview(url))


@contextmanager
def start_dashboard(**setting_values):
    with serve_dashboard(Settings(**setting_values, dashboard_port=0)) as server:
        yield server.url


def publish_records(deployment, topic, records, partition=1):
    keyed_values = [(getattr(record, "meter_id", None) or "", msgspec.json.encode(record)) for record in records]
    deployment.send_records(keyed_values, partition, topic)


def publish_readings(deployment):
    """Publish seven records. The meter "home" has a kettle run, a gap, three more readings and a timestamp outlier."""
    power_w = [2100.0 if 10 <= minute < 13 else 100.0 for minute in range(30)]
    records = [make_power_record(meter_id, 0, power_w, interval_s=60) for meter_id in ("home", *INJECTION_METER_IDS)]
    records += [make_power_record("home", minute, 150.0) for minute in (50, 51, 52)]
    records.append(make_power_record("home", 2000, 9.0))
    publish_records(deployment, Topic.AGGREGATE_POWER, records)


def publish_outputs(deployment):
    state_changes = [("kettle", "on", 10), ("kettle", "off", 13), ("microwave", "on", 20), ("microwave", "off", 21)]
    events = [make_appliance_event(meter_id, "kettle", "on", 10) for meter_id in INJECTION_METER_IDS]
    events += [make_appliance_event("home", *state_change) for state_change in state_changes]
    energy_records = [make_energy_record(revision=0, kettle_kwh=7.0), make_energy_record(revision=1, kettle_kwh=0.25)]
    alerts = [
        make_alert("ongoing", "raised"),
        make_alert("transient", "raised"),
        make_alert("transient", "cleared"),
        make_alert(MARKUP_METER_ID, "raised", meter_id=MARKUP_METER_ID),
    ]
    dead_letters = [make_dead_letter(reason, detail=MARKUP_METER_ID) for reason in ("late", "late", "malformed")]
    dead_letters.append(make_dead_letter("too_large", value=bytes(512 << 10)))
    forecasts = [make_forecast("north", "2023-12", revision=0), make_forecast("north", "2024-01", revision=1)]

    publish_records(deployment, Topic.APPLIANCE_EVENTS, events)
    publish_records(deployment, Topic.APPLIANCE_RUNS, [make_retracted_run("home", "microwave", 20, 21)])
    publish_records(deployment, Topic.APPLIANCE_ENERGY, energy_records)
    publish_records(deployment, Topic.ALERTS, alerts)
    publish_records(deployment, Topic.APPLIANCE_CLASSIFICATIONS, [make_classification("hairdryer")])
    publish_records(deployment, Topic.DEAD_LETTERS, dead_letters)
    publish_records(deployment, Topic.SALES_FORECASTS, forecasts, partition=0)


def publish_aborted_alert(deployment):
    alerts_topic = deployment.settings.get_topic_name(Topic.ALERTS)
    producer = deployment.create_producer(**{"transactional.id": deployment.settings.group_id})
    producer.init_transactions(60)
    producer.begin_transaction()
    producer.produce(alerts_topic, msgspec.json.encode(make_alert("aborted", "raised")), key="home", partition=1)
    producer.flush(60)
    producer.abort_transaction(60)


@pytest.fixture(scope="module", autouse=True)
def short_check_interval():
    with pytest.MonkeyPatch.context() as monkeypatch:
        monkeypatch.setattr(health, "CHECK_INTERVAL_S", 0.3)
        yield


@pytest.fixture
def page(browser):
    """A browser page. A script error or a Content-Security-Policy violation fails the test."""
    error_messages = []

    def record_policy_violation(message):
        if "Content Security Policy" in message.text:
            error_messages.append(message.text)

    with browser.new_context() as context:
        page = context.new_page()
        page.on("pageerror", lambda error: error_messages.append(str(error)))
        page.on("console", record_policy_violation)
        yield page
        # The cross-origin test violates `frame-ancestors` on purpose.
        assert [message for message in error_messages if "frame-ancestors" not in message] == []


@pytest.fixture(scope="module")
def populated_deployment(servers, tmp_path_factory):
    """A deployment without workers that has records of every kind, and a consumer lag of five offsets."""
    kafka_bootstrap, redis_url = servers
    directory = tmp_path_factory.mktemp("deployment")
    deployment = Deployment(directory, ExitStack(), kafka_bootstrap=kafka_bootstrap, redis_url=redis_url)
    publish_readings(deployment)
    publish_outputs(deployment)
    publish_aborted_alert(deployment)
    consumer = deployment.create_consumer()
    consumer.commit(offsets=[TopicPartition(deployment.input_topic, partition=1, offset=2)], asynchronous=False)
    consumer.close()
    return deployment


@pytest.fixture(scope="module")
def dashboard_url(populated_deployment):
    with start_dashboard(**populated_deployment.setting_overrides) as url:
        wait_until_caught_up(url)
        yield url


def test_page_shows_committed_output_updates_live_and_writes_nothing(populated_deployment, dashboard_url, page):
    page.goto(dashboard_url)
    expect(page.locator("#tiles b")).to_have_text(["up", "up", "0", "5", "2", "4"])
    expect(page.locator("#errors")).to_contain_text("No worker is running")
    expect(page.locator("#agents tr", has_text="power").locator("td")).to_have_text(["power", "2", "5", "5"])
    cleared_alert_cells = page.locator("#alerts tr", has_text="transient").locator("td")
    expect(cleared_alert_cells).to_contain_text(["cleared", "Raised by transient."])
    expect(page.locator("#alerts")).not_to_contain_text("aborted")
    reasons_and_counts = page.locator("#dead-letters td:nth-child(-n+2)")
    expect(reasons_and_counts).to_have_text(["late", "2", "malformed", "1", "too_large", "1"])
    expect(page.locator("#classifications")).to_contain_text("hairdryer")
    expect(page.locator("#forecast-caption")).to_have_text("Forecast from 2024-01.")
    expect(page.locator("#forecast path.band-95")).to_be_visible()
    expect(page.locator("#timeline .track-name")).to_have_text(["kettle"])  # The microwave run was retracted.
    expect(page.locator("#totals td")).to_have_text(["other", "0.50", "kettle", "0.25"])
    expect(page.locator("#meter-coverage")).to_contain_text("all the records that Kafka retains")

    publish_records(populated_deployment, Topic.ALERTS, [make_alert("ongoing", "cleared")])
    expect(page.locator("#tiles .tile", has_text="Open alerts").locator("b")).to_have_text("1")

    settings = populated_deployment.settings
    with open_kafka_admin(settings) as admin:
        all_group_ids = [group["group_id"] for group in admin.list_groups()]
        committed_offsets = admin.list_group_offsets(settings.group_id)[settings.group_id]
    group_id_prefix = settings.topic_prefix.rstrip(".")
    assert [group_id for group_id in all_group_ids if group_id.startswith(group_id_prefix)] == [settings.group_id]
    assert [committed.offset for committed in committed_offsets.values()] == [2]
    redis_client = redis.Redis.from_url(populated_deployment.setting_overrides["redis_url"])
    assert redis_client.keys(f"{settings.group_id}*") == []


def test_timeline_has_peaks_and_gaps_and_excludes_a_timestamp_outlier(dashboard_url):
    timeline = fetch_meter_view(dashboard_url, "home")["timeline"]
    mains_by_time = dict(zip(timeline["start"], timeline["mains"], strict=True))
    kettle_by_time = dict(zip(timeline["start"], timeline["series"][0]["values"], strict=True))
    expected_mains_w = {9: 100, 10: 2100, 12: 2100, 13: 100, 31: None, 49: None, 51: 150}
    expected_kettle_w = {9: 0, 10: 2000, 12: 2000, 13: 0, 40: None}
    assert {minute: mains_by_time[minute_to_ms(minute)] for minute in expected_mains_w} == expected_mains_w
    assert {minute: kettle_by_time[minute_to_ms(minute)] for minute in expected_kettle_w} == expected_kettle_w
    assert max(mains_by_time) == minute_to_ms(52)


def test_meter_ids_are_rendered_as_text_and_an_unknown_id_shows_a_message(dashboard_url, page):
    page.goto(dashboard_url)
    for meter_id in INJECTION_METER_IDS:
        page.locator("#events").get_by_role("button", name=meter_id, exact=True).click()
        expect(page.locator("#meter-title")).to_have_text(f"Meter {meter_id}")
        expect(page.locator("#timeline .track-name")).to_be_visible()
    assert page.evaluate("[window.ran ?? null, document.images.length]") == [None, 0]

    page.fill("#meter-id", "unknown-meter")
    page.press("#meter-id", "Enter")
    expect(page.locator("#meter-message")).to_contain_text("has no recent records")
    expect(page.locator("#timeline")).to_be_hidden()


def test_cross_origin_page_cannot_fetch_load_or_frame_the_dashboard(dashboard_url, page):
    embedding_html = f'<iframe src="{dashboard_url}"></iframe><script src="{dashboard_url}charts.js"></script>'

    class EmbeddingPageHandler(BaseHTTPRequestHandler):
        def do_GET(self):
            self.send_response(200)
            self.send_header("Content-Type", "text/html")
            self.end_headers()
            self.wfile.write(embedding_html.encode())

    with ThreadingHTTPServer(("127.0.0.1", 0), EmbeddingPageHandler) as embedding_server:
        threading.Thread(target=embedding_server.serve_forever, args=(0.05,), daemon=True).start()
        try:
            page.goto(f"http://127.0.0.1:{embedding_server.server_port}/")
        finally:
            embedding_server.shutdown()
    fetch_script = "([url, mode]) => fetch(url, {mode}).then(() => 'fulfilled', () => 'rejected')"
    for mode in ("cors", "no-cors"):
        assert page.evaluate(fetch_script, [f"{dashboard_url}api/overview", mode]) == "rejected"
    assert page.evaluate("typeof Charts") == "undefined"
    assert page.frames[1].locator("#tiles").count() == 0


@pytest.mark.parametrize(
    ("method", "path", "header_templates", "expected_status"),
    [
        ("GET", "/api/overview", {"Host": "localhost:{port}"}, 200),
        ("GET", "/", {"Host": "[::1]:{port}"}, 200),
        ("GET", "/api/overview", {"Host": "rebound.invalid:{port}"}, 403),
        ("GET", "/api/overview", {"Host": "127.0.0.1.rebound.invalid:{port}"}, 403),
        ("GET", "/api/overview", {"Origin": "http://127.0.0.1:1"}, 403),
        ("GET", "/api/overview", {"Origin": "null"}, 403),
        ("GET", "/api/overview", {"Sec-Fetch-Site": "same-deployment"}, 403),
        ("POST", "/api/overview", {}, 405),
        ("GET", "/../server.py", {}, 404),
        pytest.param("GET", f"/api/meter?id={'x' * 257}", {}, 400, id="meter-id-too-long"),
        ("GET", "/api/meter?id=home&hours=-1", {}, 400),
    ],
)
def test_requests_are_validated_and_every_response_has_the_security_headers(
    dashboard_url, method, path, header_templates, expected_status
):
    port = urlsplit(dashboard_url).port
    headers = {name: template.format(port=port) for name, template in header_templates.items()}
    response = send_request(dashboard_url, path, method, headers)
    assert response.status == expected_status
    assert response.headers["Cache-Control"] == "no-store"
    assert response.headers["X-Frame-Options"] == "DENY"
    assert "default-src 'none'" in response.headers["Content-Security-Policy"]
    assert [name for name in response.headers if name.lower().startswith("access-control")] == []


def test_token_is_required_and_neither_it_nor_a_meter_id_is_logged(populated_deployment, page, caplog):
    caplog.set_level(logging.INFO)
    api_paths = ["/api/overview", "/api/meter?id=home", "/api/forecast?region=north", f"/api/overview?token={TOKEN}"]
    incorrect_header = {"Authorization": f"Bearer {TOKEN[:-1]}\xe9"}
    oversized_header = {"Authorization": f"Bearer {TOKEN}{'x' * 9000}"}
    with start_dashboard(**populated_deployment.setting_overrides, dashboard_token=TOKEN) as url:
        for path in api_paths:
            assert send_request(url, path).status == 401
            assert send_request(url, path, headers=incorrect_header).status == 401
        assert send_request(url, "/api/meter?id=home", headers=oversized_header).status == 400

        page.goto(url)
        page.fill("#token", "incorrect")
        page.press("#token", "Enter")
        expect(page.locator("#login-message")).to_have_text("The token is incorrect.")
        expect(page.locator("#content")).to_be_hidden()

        page.fill("#token", TOKEN)
        page.press("#token", "Enter")
        expect(page.locator("#totals")).to_contain_text("kettle")
        assert page.url == url
        assert page.context.cookies() == []
    assert [line for line in caplog.text.splitlines() if TOKEN in line or "id=home" in line] == []


def test_reads_are_limited_to_an_offset_range_that_the_api_reports(populated_deployment, monkeypatch):
    monkeypatch.setattr(record_range, "MAX_SCANNED_OFFSETS", 4)
    monkeypatch.setitem(recent_outputs.MAX_LAG_OFFSETS, Topic.DEAD_LETTERS, 60)
    dead_letters = [make_dead_letter("tombstone", key=None, value=None)] * 100
    publish_records(populated_deployment, Topic.DEAD_LETTERS, dead_letters, partition=0)
    with start_dashboard(**populated_deployment.setting_overrides) as url:
        wait_until_caught_up(url)
        overview = fetch_overview(url)
        assert overview["dead_letters"][0]["records"] == 30  # The limit is divided between two partitions.
        assert overview["reach"]["dead-letters"]["since_ms"] > 0

        meter_view = fetch_meter_view(url, "home")
        assert set(meter_view["timeline"]["mains"]) == {None, 150}
        assert meter_view["reach"]["aggregate-power"]["offsets"] == 4
        assert meter_view["reach"]["aggregate-power"]["whole"] is False

        publish_records(populated_deployment, Topic.AGGREGATE_POWER, [make_power_record("home", 53, 160.0)])
        assert set(fetch_meter_view(url, "home")["timeline"]["mains"]) == {None, 150, 160}


def test_meter_outside_its_default_partition_is_located_through_redis(populated_deployment, dashboard_url):
    def is_partition_zero_by_default(key):
        return DefaultPartitioner()(key, [0, 1], [0, 1]) == 0 and crc32(key) % 2 == 0

    meter_key = next(filter(is_partition_zero_by_default, (f"meter-{index}".encode() for index in range(100))))
    meter_id = meter_key.decode()
    publish_records(populated_deployment, Topic.AGGREGATE_POWER, [make_power_record(meter_id, 0, 70.0)], partition=1)
    assert not fetch_meter_view(dashboard_url, meter_id)["known"]

    redis_client = redis.Redis.from_url(populated_deployment.setting_overrides["redis_url"])
    redis_client.hset(get_checkpoint_key(populated_deployment.settings, POWER_AGENT, 1), meter_key, b"state")
    assert fetch_meter_view(dashboard_url, meter_id)["timeline"]["mains"] == [70]


def test_page_reports_unavailable_servers_and_missing_topics_and_then_recovers(servers, page, monkeypatch):
    monkeypatch.setattr("wattsift.streams.kafka.clients.CONNECT_TIMEOUT_S", 1)
    kafka_bootstrap, redis_url = servers
    topic_prefix = "created-later."
    with ExitStack() as exit_stack:
        kafka_proxy = TcpProxy(exit_stack, f"//{kafka_bootstrap}")
        redis_proxy = TcpProxy(exit_stack, redis_url)
        with start_dashboard(
            kafka_bootstrap=kafka_proxy.address, redis_url=f"redis://{redis_proxy.address}", topic_prefix=topic_prefix
        ) as url:
            wait_until(lambda: fetch_overview(url)["kafka"] == "down")
            assert send_request(url, "/api/meter?id=home").status == 503
            page.goto(url)
            expect(page.locator("#tiles b")).to_have_text(["down", "down", *["\N{EN DASH}"] * 4])
            expect(page.locator("#errors p")).to_contain_text(["Can't reach Kafka", "Can't use Redis"])

            kafka_proxy.is_forwarding = True
            redis_proxy.is_forwarding = True
            expect(page.locator("#errors")).to_contain_text("wattsift topics create")

            create_topics(Settings(kafka_bootstrap=kafka_bootstrap, topic_prefix=topic_prefix), partitions=1)
            expect(page.locator("#tiles b")).to_have_text(["up", "up", "0", "0", "0", "0"])
            expect(page.locator("#alerts")).to_have_text("No alerts.")
            expect(page.locator("#meter-message")).to_contain_text("No meter has had output")
            expect(page.locator("#forecast")).to_contain_text("No forecast yet")
        expect(page.locator("#errors")).to_contain_text("server is not responding")
