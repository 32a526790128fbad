"""What `zspa-node check` reports."""

from typing import Literal

import msgspec

from zspa.errors import Error

Code = Literal[
    "ok",
    "note",
    "configuration",
    "missing-secret",
    "missing-table",
    "missing-column",
    "unreachable",
    "timed-out",
    "wrong-key",
    "not-admitted",
    "forbidden",
    "no-right",
    "in-use",
    "damaged",
    "failing",
    "does-nothing",
    "not-trusted",
    "little-disk",
    "needs-a-person",
]
"""Programs rely on these. docs/diagnosis.md says what each means."""

_CORRECT_THE_FILE = "correct the file"
_BY_ERROR: dict[str, tuple[Code, str]] = {
    "configuration": ("configuration", _CORRECT_THE_FILE),
    "invalid": ("configuration", _CORRECT_THE_FILE),
    "unreachable": ("unreachable", "check that it runs, its address, and the network"),
    "timed-out": ("timed-out", "check that it runs and is not overloaded, and the network"),
    "wrong-key": ("wrong-key", "check its address"),
    "not-admitted": ("not-admitted", "ask its operator for the right credentials"),
    "forbidden": ("forbidden", "ask its operator for that right"),
    "in-use": ("in-use", "stop the other one"),
    "damaged": ("damaged", "restore it from a backup"),
}
_OTHERWISE: tuple[Code, str] = "failing", "see the log of `zspa-node run`"


class Finding(msgspec.Struct, frozen=True):
    """The outcome of one try."""

    code: Code
    subject: str
    """What was tried, such as "table customers"."""
    text: str
    advice: str = ""
    """What to do. Only "ok" has none."""

    @classmethod
    def worded(cls, code: Code, subject: str, message: str, advice: str) -> "Finding":
        """From a message in zspa's manner, "what happened; what to do". `advice` is for one that lacks the latter."""
        text, _, own = message.removeprefix(f"{subject}: ").partition("; ")
        return cls(code, subject, text, own or advice)

    @classmethod
    def of(cls, subject: str, error: Error) -> "Finding":
        code, advice = _BY_ERROR.get(error.code, _OTHERWISE)
        return cls.worded(code, subject, str(error), advice)

    @property
    def is_fault(self) -> bool:
        return self.code not in ("ok", "note")
