"""What has gone wrong with an actor's work, in a form that can be sent and stored."""

from collections.abc import Iterable

import msgspec

from zspa.discretion import HIDDEN_IN_A_REPORT, discreet
from zspa.errors import Error

ALL_WORK = ""
"""In place of the name of one piece of work, where the actor could do none."""


class Failure(msgspec.Struct, frozen=True):
    """An error loses its `private` parts when it leaves its process, so this carries both of its wordings."""

    work: str
    """What failed, such as "capturing orders"."""
    whole: str
    """The cause, which may quote a record."""
    discreet: str
    """The cause without any key or value of a record."""

    @classmethod
    def of(cls, error: BaseException, work: str = ALL_WORK) -> "Failure":
        text = str(error) if isinstance(error, Error | OSError) else f"{type(error).__name__}: {error}"
        text = text or type(error).__name__
        return cls(work, _sendable(text), _sendable(discreet(text, error, HIDDEN_IN_A_REPORT)))

    def line(self, *, records: bool) -> str:
        """The work and the cause. With `records`, it may quote a record."""
        cause = self.whole if records else self.discreet
        return f"{self.work}: {cause}" if self.work else cause


def one_for_each_cause(failures: Iterable[Failure]) -> list[Failure]:
    """One outage stops many pieces of work. This names them together."""
    by_cause: dict[str, list[Failure]] = {}
    for failure in failures:
        by_cause.setdefault(failure.whole, []).append(failure)
    merged = []
    for alike in by_cause.values():
        works = dict.fromkeys(failure.work for failure in alike)
        named = ALL_WORK if ALL_WORK in works else ", ".join(works)
        merged.append(msgspec.structs.replace(alike[0], work=named))
    return merged


def _sendable(text: str) -> str:
    """An error may quote a file's name that is not UTF-8."""
    return text.encode(errors="backslashreplace").decode()
