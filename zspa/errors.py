"""The root error, and those that several packages raise. Each says what happened, to what, and what to do."""

import sys
from typing import ClassVar, Self

_BY_CODE: dict[str, type["Error"]] = {}


class Error(Exception):
    """The root of zspa's errors. `code` is the stable name under which one crosses the wire."""

    code: ClassVar[str] = "error"
    private: tuple[str, ...] = ()
    """The parts of its message that quote a record. Logs and reports leave them out, unless asked."""

    def __init__(self, *arguments: object) -> None:
        super().__init__(*arguments)
        self.occasion = sys.exception()
        """What was being handled, whose text it may quote. Unlike `__context__`, this outlasts being raised again."""

    def hiding(self, *parts: str) -> Self:
        self.private = (*self.private, *parts)
        return self

    def __init_subclass__(cls, code: str | None = None) -> None:
        if code:
            cls.code = code
            _BY_CODE[code] = cls

    @staticmethod
    def from_code(code: str, text: str) -> "Error":
        return _BY_CODE.get(code, Error)(text)


class Unreachable(Error, code="unreachable"):
    """Nobody answers there."""


class WrongKey(Error, code="wrong-key"):
    """Somebody answers there, but not with the key that the address names."""


class NotAdmitted(Error, code="not-admitted"):
    """The other side does not know our key."""


class Forbidden(Error, code="forbidden"):
    """We are admitted, but lack the right to do this."""


class TooLarge(Error, code="too-large"):
    """Something is past a stated limit of size."""


class Full(Error, code="full"):
    """There is no room now; there may be later."""


class TimedOut(Error, TimeoutError, code="timed-out"):
    """No answer came in time. The work may still be done."""


class InUse(Error, code="in-use"):
    """Another process or member has this folder, identity, port or name."""


class NotFound(Error, code="not-found"):
    """There is no such actor, handler, subscription, member or message."""


class Invalid(Error, ValueError, code="invalid"):
    """A value that was passed in is malformed, or cannot be sent."""


class ConfigError(Error, code="configuration"):
    """A setting is wrong. `zspa-node` exits with 2."""


class Damaged(Error, code="damaged"):
    """Stored state is corrupt, missing, or of a newer format."""


class Stopped(Error, code="stopped"):
    """The actor, node, domain or subscription has been closed."""


class LockLost(Error, code="lock-lost"):
    """The delivery is no longer ours to settle, and will be delivered again."""


class Rewound(Error, code="rewound"):
    """The domain has lost messages that it once confirmed: its store was wiped or restored from a backup."""


class ActorFailed(Error, code="actor-failed"):
    """The handler raised an exception in the other actor."""

    def __init__(self, text: str, *, kind: str = "", error: Error | None = None) -> None:
        super().__init__(text)
        self.kind = kind
        """The class name of what the handler raised."""
        self.error = error
        """What the handler raised, if that was a `zspa.Error`."""
