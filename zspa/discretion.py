"""Keeps the contents of records out of what is logged or reported of an exception."""

import re
import traceback
from collections.abc import Iterator

from zspa.errors import ActorFailed, ConfigError, Error

HIDDEN = "[hidden without --log-records]"
HIDDEN_IN_A_REPORT = "[hidden without status --details]"
_GAP = "\ufffc"
# Any other exception than zspa's may quote a record, unless it is of these libraries or has one of these names.
_CARRIERS = {"azure", "nats", "pika", "ssl", "zmq"}
_ABOUT_NO_RECORD = {"ImportError", "ConnectionError", "TimeoutError", "ConnectError", "ConnectTimeout", "ProxyError"}
_ABOUT_A_DATABASE = {"OperationalError", "InterfaceError"}
_DAMAGE = ("SQLITE_CORRUPT", "SQLITE_NOTADB")
# MariaDB puts values in single quotes, and also says "can't".
_QUOTED = re.compile(r"(?<!n)'.*'|\b(?:DETAIL|CONTEXT|LINE \d+):.*|\[(?:SQL|parameters):.*", re.DOTALL)
_PATH_OF_A_REQUEST = re.compile(r"((?:GET|POST|PUT|PATCH|DELETE|, to) https?://[^/\s]+/)\S*[^\s:;,]")


def discreet(text: str, error: BaseException, placeholder: str = HIDDEN) -> str:
    """`text`, which may quote `error` and its causes, without what these may tell of a record."""
    parts = private_parts(error)
    # Drivers' texts are passed on in one line.
    parts |= {" ".join(part.split()) for part in parts if part.strip()}
    for part in sorted(parts, key=len, reverse=True):
        # A short one may also be a piece of some other word.
        text = text.replace(part, _GAP) if len(part) > 20 else re.sub(_as_a_word(part), _GAP, text)
    # A REST API has a record's key in it.
    return _PATH_OF_A_REQUEST.sub(rf"\1{_GAP}", text).replace(_GAP, placeholder)


def private_parts(error: BaseException) -> set[str]:
    """The pieces of text in `error` and its causes that may quote a record."""
    return {part for cause in _chain(error) for part in _private_parts(cause) if part}


def discreet_traceback(error: BaseException) -> str:
    sections = [
        "".join(["Traceback (most recent call last):\n", *traceback.format_tb(cause.__traceback__)])
        + f"{type(cause).__name__}: {discreet(str(cause), cause)}"
        for cause in _chain(error)
    ]
    return "\nThat led to:\n".join(reversed(sections))


def _as_a_word(part: str) -> str:
    return r"(?<!\w)" * part[0].isalnum() + re.escape(part) + r"(?!\w)" * part[-1].isalnum()


def _chain(error: BaseException) -> Iterator[BaseException]:
    """Also what `from None` has set aside, since its text is often part of the new one."""
    waiting, seen = [error], set[int]()
    while waiting:
        if id(cause := waiting.pop()) not in seen:
            seen.add(id(cause))
            yield cause
            # What is wrong with a setting is found before any record is read, and is of no use without its cause.
            if not isinstance(cause, ConfigError):
                occasion = cause.occasion if isinstance(cause, Error) else None
                waiting += filter(None, [occasion, cause.__context__, cause.__cause__])
                waiting += cause.exceptions if isinstance(cause, BaseExceptionGroup) else ()


def _private_parts(error: BaseException) -> list[str]:
    if isinstance(error, ActorFailed) and error.kind and not error.error:
        return [str(error).partition(f"{error.kind}: ")[2]]
    if isinstance(error, Error):
        return list(error.private)
    names = {kind.__name__ for kind in type(error).__mro__}
    is_of_a_carrier = type(error).__module__.partition(".")[0] in _CARRIERS
    if is_of_a_carrier or names & _ABOUT_NO_RECORD or (isinstance(error, OSError) and error.errno):
        return []
    if names & _ABOUT_A_DATABASE or getattr(error, "sqlite_errorname", None) in _DAMAGE:
        return _QUOTED.findall(str(error))
    return [str(error), repr(error).removeprefix(type(error).__name__)]
