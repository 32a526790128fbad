"""Trying what an actor needs outside zspa, with neither the actor nor its state."""

from collections.abc import Mapping
from contextlib import ExitStack
from errno import EADDRINUSE
from typing import TYPE_CHECKING

import msgspec

from zspa.actors.transport.address import Endpoint
from zspa.errors import Invalid
from zspa.kinds.findings import Finding
from zspa.kinds.site import Place

if TYPE_CHECKING:
    from zspa.kinds.settings import KindSettings


class Examination(msgspec.Struct, frozen=True):
    place: Place
    running: bool
    """Whether the actor runs, and so holds its own ports."""
    others: Mapping[str, "KindSettings"] = {}
    """The settings of the file's other actors, by name, as far as they are valid."""


def try_ports(listens: Mapping[str, str], held: ExitStack) -> list[Finding]:
    """Listen on each "HOST:PORT" until `held` closes, so that two settings with one port are found out too."""
    findings = []
    for setting, where in listens.items():
        try:
            endpoint = Endpoint.parse(where if "://" in where else f"tcp://{where}")
            held.enter_context(endpoint.create_server())
        except Invalid as error:
            findings.append(Finding.of(setting, error))
        except OSError as error:
            if error.errno == EADDRINUSE:
                text = f"another program, or another setting of this file, has {endpoint}"
                findings.append(Finding("in-use", setting, text, "stop that program, or choose another port"))
            else:
                text = f"cannot listen on {endpoint}: {error.strerror}"
                advice = "use an address of this machine, and a port above 1023"
                findings.append(Finding("configuration", setting, text, advice))
        else:
            if endpoint.port:
                findings.append(Finding("ok", setting, f"{endpoint} is free"))
    return findings
