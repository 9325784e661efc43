"""Stopping `run_webhook`, both outside and inside a running event loop."""

import asyncio
import signal
import subprocess
import sys

import pytest

from wattsift.schemas.errors import WattsiftError
from wattsift.streams.settings import Settings
from wattsift.streams.webhook import run_webhook

SCRIPT = """
import asyncio, signal
from wattsift.streams import webhook

async def deliver_alerts(settings):
    try:
        await asyncio.sleep(0.2)
        print("started", flush=True)
        await asyncio.sleep(60)
    except asyncio.CancelledError:
        print("cancelled")
        raise

async def run_in_notebook_cell():
    webhook.run_webhook(None)

signal.signal(signal.SIGINT, signal.default_int_handler)
webhook.deliver_alerts = deliver_alerts
{call}
print("returned")
"""
DIRECT_CALL = "webhook.run_webhook(None)"
CALL_IN_EVENT_LOOP = "asyncio.new_event_loop().run_until_complete(run_in_notebook_cell())"


@pytest.mark.parametrize(
    ("call", "signal_number"),
    [(DIRECT_CALL, signal.SIGTERM), (DIRECT_CALL, signal.SIGINT), (CALL_IN_EVENT_LOOP, signal.SIGINT)],
)
def test_a_signal_cancels_delivery_and_the_call_returns(call, signal_number):
    command = [sys.executable, "-c", SCRIPT.format(call=call)]
    with subprocess.Popen(command, stdout=subprocess.PIPE, text=True) as process:
        assert process.stdout.readline() == "started\n"
        process.send_signal(signal_number)
        assert process.stdout.read().split() == ["cancelled", "returned"]
    assert process.returncode == 0


def test_an_error_propagates_to_a_caller_inside_a_running_event_loop():
    async def call_run_webhook():
        run_webhook(Settings())

    with pytest.raises(WattsiftError, match="webhook_url is not set"):
        asyncio.run(call_run_webhook())
