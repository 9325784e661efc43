"""Fit forecasts in a subprocess, so that fitting never holds the worker's global interpreter lock."""

import os
import subprocess
import sys

import msgspec
from msgspec import Struct

from ...processors.sales.settings import SalesSettings
from ...processors.sales.state import RegionHistory, RegionUpdate

_TIMEOUT_S = 900
_NICENESS_INCREMENT = 10


class _ForecastRequest(Struct):
    settings_json: str
    regions: list[RegionHistory]
    now_ms: int


def compute_region_updates_in_subprocess(
    settings: SalesSettings, regions: list[RegionHistory], now_ms: int
) -> list[RegionUpdate]:
    """Return `compute_region_update` of each of `regions`, computed in a new Python process."""
    settings_json = settings.model_dump_json(include=set(SalesSettings.model_fields))
    request = _ForecastRequest(settings_json, regions, now_ms)
    command = [sys.executable, "-P", "-m", __name__]
    process = subprocess.run(command, input=msgspec.json.encode(request), capture_output=True, timeout=_TIMEOUT_S)
    if process.returncode:
        last_error_line = process.stderr.decode(errors="replace").strip().rpartition("\n")[2]
        raise RuntimeError(f"The forecast subprocess exited with status {process.returncode}: {last_error_line}")
    return msgspec.json.decode(process.stdout, type=list[RegionUpdate])


def _handle_request() -> None:
    """Read a `_ForecastRequest` from standard input, and write the updates to standard output."""
    os.nice(_NICENESS_INCREMENT)
    from ...processors.sales.region_update import compute_region_update

    request = msgspec.json.decode(sys.stdin.buffer.read(), type=_ForecastRequest)
    settings = SalesSettings.model_validate_json(request.settings_json)
    updates = [compute_region_update(region, request.now_ms, settings) for region in request.regions]
    sys.stdout.buffer.write(msgspec.json.encode(updates))


if __name__ == "__main__":
    _handle_request()
