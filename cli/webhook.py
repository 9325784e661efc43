"""The command that delivers alerts to a webhook."""

from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from ..streams.settings import Settings


def run_webhook_command(settings: "Settings") -> None:
    """Post alerts to webhook_url, signed with webhook_secret."""
    from ..streams.runtime.json_logging import configure_json_logging
    from ..streams.webhook import run_webhook

    configure_json_logging()
    run_webhook(settings)
