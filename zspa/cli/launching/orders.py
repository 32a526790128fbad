"""What the launcher and the processes that it starts tell each other, each as one line of JSON."""

import os
import signal
from typing import Any, BinaryIO

import msgspec

from zspa.cli.logs import LogStyle
from zspa.errors import Error
from zspa.kinds.site import Site

DRAIN = b"\n"
"""To a host: finish the work in hand, then stop. Any other line is the `Site` after a reload."""


class Order(msgspec.Struct, frozen=True):
    site: Site
    name: str
    table: bytes
    """The actor's own table, packed, with its references filled in."""
    secrets: dict[str, Any]
    """The `[secrets]` table, with its references filled in."""
    begin: bool
    """False under `run --once`, where the launcher asks for each round."""
    log: LogStyle
    hung_after: float
    registration: dict[str, Any] | None
    """Its `RegistrationSettings`, if it is to register with a hub."""


class Door(msgspec.Struct, frozen=True):
    """One actor's workbench or, without an actor, the metrics."""

    actor: str | None
    descriptor: int
    """Of its listening socket."""
    token: str | None


class WorkbenchOrder(msgspec.Struct, frozen=True):
    file: str
    document: bytes
    actors: list[str]
    """Those that the launcher runs."""
    doors: list[Door]
    log: LogStyle
    hung_after: float


class StartReport(msgspec.Struct, frozen=True):
    """Without a code: the actor has started. With one: this error ended it."""

    code: str | None = None
    text: str = ""
    private: tuple[str, ...] = ()
    """The parts of `text` that quote a record, as under `--log-records`."""

    @property
    def error(self) -> Error | None:
        return None if self.code is None else Error.from_code(self.code, self.text).hiding(*self.private)


def pipe_to_launcher() -> BinaryIO:
    """Standard output. Whatever is printed from now on joins the log, and cannot be taken for an answer."""
    # A hang-up is the launcher's business. And a terminal may stop a process in another group for writing to it.
    for number in (signal.SIGHUP, signal.SIGTTOU):
        signal.signal(number, signal.SIG_IGN)
    pipe = os.fdopen(os.dup(1), "wb", buffering=0)
    os.dup2(2, 1)
    return pipe
