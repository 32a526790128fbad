"""The log of each process: on standard error, as lines for people or as JSON."""

import json
import logging
import sys
import threading
from datetime import UTC, datetime

import msgspec

from zspa.cli.terminal import inert, one_line, write_utf8
from zspa.discretion import discreet, discreet_traceback


class LogStyle(msgspec.Struct, frozen=True):
    level: int = logging.WARNING
    as_json: bool = False
    records: bool = False
    """Whether the contents of records may show."""


class LogFormat(logging.Formatter):
    def __init__(self, speaker: str, style: LogStyle) -> None:
        super().__init__()
        self._speaker, self._log_style = speaker, style

    def format(self, record: logging.LogRecord) -> str:
        message, trace = self._texts(record)
        if not self._log_style.as_json:
            line = f"{self.formatTime(record, '%Y-%m-%d %H:%M:%S')} {record.levelname:<7} {self._speaker}: {message}"
            return one_line(line) + (inert("\n" + trace).replace("\n", "\n  ") if trace else "")
        entry = {
            "time": datetime.fromtimestamp(record.created, UTC).isoformat(timespec="milliseconds"),
            "level": record.levelname.lower(),
            "actor": self._speaker,
            "pid": record.process,
            "logger": record.name,
            "message": message,
        }
        return json.dumps(entry | {"traceback": trace} if trace else entry)

    def _texts(self, record: logging.LogRecord) -> tuple[str, str]:
        message, raised = record.getMessage(), record.exc_info[1] if record.exc_info else None
        if self._log_style.records:
            return message, self.formatException(record.exc_info) if raised and record.exc_info else ""
        if record.name == "asyncio":
            # It goes on to spell out tasks and callbacks, with their arguments and results.
            message = message.partition("\n")[0].partition("(")[0]
        for mentioned in (raised, *(record.args if isinstance(record.args, tuple) else ())):
            if isinstance(mentioned, BaseException):
                message = discreet(message, mentioned)
        return message, discreet_traceback(raised) if raised else ""


def log_to_standard_error(speaker: str, style: LogStyle) -> None:
    """Show zspa's own log from the style's level upwards, the warnings of libraries, and uncaught exceptions."""
    write_utf8()
    handler = logging.StreamHandler()
    handler.setFormatter(LogFormat(speaker, style))
    logging.basicConfig(handlers=[handler], level=max(style.level, logging.WARNING), force=True)
    for package in ("zspa", "brokers"):
        logging.getLogger(package).setLevel(style.level)
    logging.captureWarnings(True)
    # A log that cannot be written, as on a full disk, would be complained of with the raw arguments.
    logging.raiseExceptions = False
    sys.excepthook = lambda kind, error, trace: _log_uncaught(error)
    sys.unraisablehook = lambda unraisable: _log_uncaught(unraisable.exc_value)
    threading.excepthook = lambda uncaught: _log_uncaught(uncaught.exc_value)


def _log_uncaught(error: BaseException | None) -> None:
    if not isinstance(error, SystemExit | KeyboardInterrupt):
        logging.getLogger("zspa").critical("an exception was not handled", exc_info=error)
