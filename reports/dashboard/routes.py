"""The HTTP routes of the dashboard: the static files of the page, and the JSON API that the page polls."""

import logging
from collections.abc import Callable
from functools import partial
from importlib.resources import files
from types import ModuleType
from typing import Any, NamedTuple

import msgspec
from aiohttp import web
from aiohttp.typedefs import Handler

from ...schemas.errors import WattsiftError
from ...schemas.readings import MAX_METER_ID_LENGTH
from ...streams.settings import Settings
from .. import dashboard, pages
from ..pages.charts import build_chart_script
from .access import SECURITY_HEADERS, AccessPolicy
from .health import HealthMonitor
from .lookup import MeterLookup
from .output_consumer import OutputConsumer

# The logger name appears in the JSON log, so it does not depend on this module's name.
logger = logging.getLogger("wattsift.reports.dashboard.server")

_DEFAULT_HOURS = 24
_MAX_HOURS = 168
_VALID_HOURS_VALUES = frozenset(str(hours) for hours in range(1, _MAX_HOURS + 1))


class _StaticFile(NamedTuple):
    content_type: str
    read_text: Callable[[], str]


def _read_resource(package: ModuleType, file_name: str) -> str:
    return (files(package) / file_name).read_text("utf-8")


_STATIC_FILES = {
    "/": _StaticFile("text/html", partial(_read_resource, dashboard, "index.html")),
    "/dashboard.js": _StaticFile("text/javascript", partial(_read_resource, dashboard, "dashboard.js")),
    "/dashboard.css": _StaticFile("text/css", partial(_read_resource, dashboard, "dashboard.css")),
    "/charts.js": _StaticFile("text/javascript", build_chart_script),
    "/style.css": _StaticFile("text/css", partial(_read_resource, pages, "style.css")),
}
"""The static files by URL path. These contain no meter data and require no token, so the page can prompt for one."""


def create_application(
    settings: Settings, access_policy: AccessPolicy, health_monitor: HealthMonitor, output_consumer: OutputConsumer
) -> web.Application:
    """Return the aiohttp application, in which `access_policy` checks every request."""

    @web.middleware
    async def authorize_request(request: web.Request, handler: Handler) -> web.StreamResponse:
        access_policy.check_origin(request)
        if request.path not in _STATIC_FILES:
            access_policy.check_token(request)
        return await handler(request)

    api_handlers = _ApiHandlers(settings, health_monitor, output_consumer)
    application = web.Application(middlewares=[authorize_request, _convert_exceptions])
    application.on_response_prepare.append(_add_security_headers)
    for path in _STATIC_FILES:
        application.router.add_get(path, _get_static_file)
    application.router.add_get("/api/overview", api_handlers.get_overview)
    application.router.add_get("/api/meter", api_handlers.get_meter)
    application.router.add_get("/api/forecast", api_handlers.get_forecast)
    return application


class _ApiHandlers:
    """The request handlers of the routes under `/api/`."""

    def __init__(self, settings: Settings, health_monitor: HealthMonitor, output_consumer: OutputConsumer) -> None:
        self._timezone = settings.timezone
        self._health_monitor = health_monitor
        self._output_consumer = output_consumer
        self._meter_lookup = MeterLookup(settings, health_monitor)

    async def get_overview(self, _request: web.Request) -> web.Response:
        consumer = self._output_consumer
        health_status = self._health_monitor.get_status()
        # While Kafka or a topic is unavailable, the health status already states the cause of the consumer's error.
        if consumer.error_message and self._health_monitor.partition_counts:
            health_status["problems"].append(consumer.error_message)
        return _create_json_response(
            {
                **health_status,
                "live": consumer.is_caught_up,
                "timezone": self._timezone,
                **consumer.output_cache.build_overview(),
            }
        )

    async def get_meter(self, request: web.Request) -> web.Response:
        meter_id = request.query.get("id", "")
        hours_text = request.query.get("hours", str(_DEFAULT_HOURS))
        if not 0 < len(meter_id) <= MAX_METER_ID_LENGTH:
            raise web.HTTPBadRequest(text=f"A meter id must have 1 to {MAX_METER_ID_LENGTH} characters.")
        if hours_text not in _VALID_HOURS_VALUES:
            raise web.HTTPBadRequest(text=f"hours must be an integer from 1 to {_MAX_HOURS}.")

        partition_hint = self._output_consumer.output_cache.find_meter_partition(meter_id)
        meter_view = await self._meter_lookup.fetch_meter_view(meter_id, partition_hint, int(hours_text))
        open_alerts = self._output_consumer.output_cache.get_open_alerts(meter_id)
        return _create_json_response({"meter_id": meter_id, "open_alerts": open_alerts, **meter_view})

    async def get_forecast(self, request: web.Request) -> web.Response:
        forecast = self._output_consumer.output_cache.get_forecast(request.query.get("region", ""))
        if forecast is None:
            raise web.HTTPNotFound(text="There is no recent forecast for this region.")
        return _create_json_response(forecast)


async def _get_static_file(request: web.Request) -> web.Response:
    static_file = _STATIC_FILES[request.path]
    return web.Response(text=static_file.read_text(), content_type=static_file.content_type, charset="utf-8")


@web.middleware
async def _convert_exceptions(request: web.Request, handler: Handler) -> web.StreamResponse:
    """Respond with HTTP 503 to a `WattsiftError`, and with HTTP 500 to an unexpected exception."""
    try:
        return await handler(request)
    except web.HTTPException:
        raise
    except WattsiftError as error:
        raise web.HTTPServiceUnavailable(text=str(error)) from None
    except Exception as error:  # Only the type is reported, because the message may contain a record.
        logger.error("A request failed", extra={"error": type(error).__name__})
        raise web.HTTPInternalServerError(text=f"The dashboard failed ({type(error).__name__}).") from None


async def _add_security_headers(_request: web.Request, response: web.StreamResponse) -> None:
    response.headers.update(SECURITY_HEADERS)


def _create_json_response(body: dict[str, Any]) -> web.Response:
    return web.Response(body=msgspec.json.encode(body), content_type="application/json")
