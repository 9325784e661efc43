import pytest
from aiohttp import web
from aiohttp.test_utils import make_mocked_request

from wattsift.reports.dashboard.access import AccessPolicy
from wattsift.streams.settings import Settings


@pytest.fixture
def non_loopback_policy():
    settings = Settings(
        dashboard_host="0.0.0.0", dashboard_token="a-token-for-these-tests", dashboard_names=["Configured.invalid"]
    )
    return AccessPolicy(settings)


@pytest.mark.parametrize("host", ["192.0.2.1:8350", "configured.invalid"])
def test_ip_address_or_configured_name_is_allowed_but_requires_the_token(non_loopback_policy, host):
    request = make_mocked_request("GET", "/", {"Host": host})
    non_loopback_policy.check_origin(request)
    with pytest.raises(web.HTTPUnauthorized):
        non_loopback_policy.check_token(request)


def test_unconfigured_host_name_is_rejected(non_loopback_policy):
    with pytest.raises(web.HTTPForbidden):
        non_loopback_policy.check_origin(make_mocked_request("GET", "/", {"Host": "unconfigured.invalid"}))
