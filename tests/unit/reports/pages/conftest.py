import pytest

from tests.helpers.factories import make_kettle_readings
from tests.helpers.report_pages import FORMULA_NAME, MARKUP_NAME, build_power_table, disaggregate_to_report


@pytest.fixture
def open_report(browser):
    """Yield a function that opens a report file in Chromium and returns the page.

    A console message, a script error, a dialog, an image or a request for any other URL fails the test.
    """
    unexpected_events = []
    report_urls = []

    def record_event(event):
        unexpected_events.append(event)

    def check_request(request):
        if request.url not in report_urls:
            unexpected_events.append(request)

    def open_report(report_path):
        report_urls.append(report_path.as_uri())
        page.goto(report_path.as_uri())
        assert page.locator("img, path[d*=NaN], path[d*=null]").count() == 0
        return page

    with browser.new_context() as context:
        page = context.new_page()
        for event_name in ("console", "pageerror", "dialog"):
            page.on(event_name, record_event)
        page.on("request", check_request)
        yield open_report
    assert unexpected_events == []


@pytest.fixture(scope="session")
def kettle_report_path(tmp_path_factory):
    """Return the report path for two meters, each with two hours of readings and a kettle run, and a rejected reading.

    The meter `FORMULA_NAME` has no readings from 3600 s to 5400 s.
    """
    readings_with_gap = [
        (meter_id, elapsed_s, power_w)
        for meter_id, elapsed_s, power_w in make_kettle_readings(6, FORMULA_NAME, 7200)
        if not 3600 <= elapsed_s < 5400
    ]
    out_of_range_reading = ("m", 0, 1e12)
    table = build_power_table([*readings_with_gap, *make_kettle_readings(6, MARKUP_NAME, 7200), out_of_range_reading])
    return disaggregate_to_report(tmp_path_factory.mktemp("kettle_report"), table)
