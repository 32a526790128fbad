"""Writing text so that nothing in it can act on a terminal. Small enough for every process to import."""

import io
import re
import sys

# Control characters but for tab and newline, what reorders or breaks lines unseen, and what UTF-8 cannot encode.
_ACTIVE = re.compile("[\x00-\x08\x0b-\x1f\x7f-\x9f\u2028-\u202e\u2066-\u2069\ud800-\udfff]")


def write_utf8() -> None:
    """Whatever the locale. In a narrower encoding Python would write escapes, which are neither JSON nor XML."""
    for stream in (sys.stdout, sys.stderr):
        if isinstance(stream, io.TextIOWrapper):
            stream.reconfigure(encoding="utf-8", errors="backslashreplace")


def inert(text: str) -> str:
    """`text` with every character that a terminal would obey spelled out, in the way that JSON spells it."""
    return _ACTIVE.sub(lambda found: f"\\u{ord(found[0]):04x}", text)


def inert_xml(document: str) -> str:
    """Like `inert`, in the way that XML spells a character, so that a parser reads the same text."""
    return _ACTIVE.sub(lambda found: f"&#{ord(found[0])};", document)


def one_line(text: str) -> str:
    """Like `inert`, for text that must not pass for a row or log line of its own either."""
    return inert(text).replace("\n", "\\n").replace("\t", "\\t")


def show(text: str) -> None:
    """Print a result."""
    print(inert(text), flush=True)


def say(text: str) -> None:
    """Print progress or a remark, which is no part of the result."""
    print(inert(text), file=sys.stderr, flush=True)
