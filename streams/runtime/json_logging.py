"""The log format of the long-running commands: one JSON object per line, on standard error."""

import logging
from datetime import UTC, datetime

import msgspec

_MIN_REPEAT_INTERVAL_S = 10
_STANDARD_RECORD_ATTRIBUTES = {*vars(logging.makeLogRecord({})), "message", "data"}


class JsonFormatter(logging.Formatter):
    """Formats a log record, with the fields of its `extra` argument, as a JSON object."""

    def format(self, record: logging.LogRecord) -> str:
        log_fields = {
            "time": datetime.fromtimestamp(record.created, UTC),
            "level": record.levelname.lower(),
            "logger": record.name,
            "message": record.getMessage(),
            **{name: value for name, value in vars(record).items() if name not in _STANDARD_RECORD_ATTRIBUTES},
        }
        if record.exc_info:
            log_fields["exception"] = self.formatException(record.exc_info)
        return msgspec.json.encode(log_fields, enc_hook=str).decode()


class _RateLimitFilter(logging.Filter):
    """Passes one record per `_MIN_REPEAT_INTERVAL_S` from each source line in aiokafka.

    While a broker is down, aiokafka logs the same few errors a hundred times per second.
    """

    def __init__(self) -> None:
        super().__init__()
        self._last_log_times_s: dict[tuple[str, int], float] = {}

    def filter(self, record: logging.LogRecord) -> bool:
        if not record.name.startswith("aiokafka"):
            return True
        source_location = (record.pathname, record.lineno)
        if record.created - self._last_log_times_s.get(source_location, 0) < _MIN_REPEAT_INTERVAL_S:
            return False
        self._last_log_times_s[source_location] = record.created
        return True


def configure_json_logging() -> None:
    """Replace the logging configuration of the process. Only commands call this function.

    Libraries log at WARNING and above, because at lower levels they log the contents of records.
    """
    handler = logging.StreamHandler()
    handler.setFormatter(JsonFormatter())
    handler.addFilter(_RateLimitFilter())
    logging.basicConfig(level=logging.WARNING, handlers=[handler], force=True)
    logging.captureWarnings(True)
    logging.getLogger("wattsift").setLevel(logging.INFO)
    # kafka-python also raises the errors that it logs.
    logging.getLogger("kafka").propagate = False
    # Faust's services log under the name of the module that subclasses them.
    logging.getLogger("wattsift.streams.kafka.faust_app").setLevel(logging.WARNING)
    logging.getLogger("mode.timers").setLevel(logging.ERROR)
