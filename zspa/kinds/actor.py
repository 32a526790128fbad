"""The actor that a `[KIND.NAME]` table launches."""

from collections.abc import Mapping
from typing import Any

import msgspec

from zspa.actors.actor import Actor
from zspa.actors.handlers import handler
from zspa.bus.domain import Domain
from zspa.bus.message import Message
from zspa.bus.reports import DeadLetter
from zspa.errors import ConfigError
from zspa.kinds.failures import ALL_WORK, Failure
from zspa.kinds.findings import Finding
from zspa.kinds.neighbours import introduce_neighbours
from zspa.kinds.site import Place, Site

DRAIN_SECONDS = 10
NO_ANSWER = "no answer"
"""The summary of an actor that cannot say how it is doing."""

# The measures that have a column on the screen of `zspa-node status`.
WAITING = "waiting_messages"
OUTBOX = "outbox_messages"
OLDEST = "oldest_waiting_seconds"
DEAD = "dead_letters"
LAST_SYNC = "last_sync_timestamp_seconds"


class Measure(msgspec.Struct, frozen=True):
    """One number, for programs."""

    name: str
    """As Prometheus would have it, without `zspa_`. One that ends in `_total` only grows, but for a restart."""
    value: float
    labels: dict[str, str] = msgspec.field(default_factory=dict)


class Status(msgspec.Struct, frozen=True):
    """What `zspa-node status` shows of one actor."""

    summary: str
    """One line for people."""
    details: dict[str, Any] = msgspec.field(default_factory=dict)
    """JSON values. A list of flat objects is shown as a table."""
    problems: list[str] = msgspec.field(default_factory=list)
    """What is failing now. Any makes the exit status 1."""
    attention: list[str] = msgspec.field(default_factory=list)
    """What needs a person. Any makes the exit status 3."""
    measures: list[Measure] = msgspec.field(default_factory=list)
    remarks: list[str] = msgspec.field(default_factory=list)
    """What looks like a mistake, but may be meant. The exit status ignores it."""
    without_records: dict[str, str] = msgspec.field(default_factory=dict)
    """For each text among the problems and details that may quote a record: what to show unless a person asks."""


class Round(msgspec.Struct, frozen=True):
    """How one round of `run --once` went for one actor."""

    changed: bool
    failures: list[Failure]
    """All of this run so far."""
    can_go_on: bool


class Offer(msgspec.Struct, frozen=True):
    """What an actor adds to its registration with a hub."""

    tags: tuple[str, ...] = ()
    services: dict[str, str] = {}
    """URLs by name."""
    address: str | None = None
    """Where callers reach it, if not at its own address."""


class SiteActor(Actor):
    """`on_start` only opens its state, so that a command can start a stopped actor just to ask it something."""

    def __init__(self, place: Place) -> None:
        self.place = place

    def listen_on(self) -> tuple[str, str | None] | None:
        """The endpoints on which its node must listen and advertise, if a port on loopback will not do."""
        return None

    def domains(self) -> Mapping[str, Domain]:
        """The domains of which it is a member, by name and without sealing. Commands reach remote ones through it."""
        return {}

    async def open_message(self, domain: str, topic: str, message: Message) -> Message:
        """The message as this actor can read it, for a person to look at. Raises why it cannot."""
        return message

    async def open_dead_letter(self, domain: str, letter: DeadLetter) -> DeadLetter:
        """One of its own dead letters, with as much of the description and message as it can read."""
        return letter

    @handler
    async def begin(self) -> None:
        """Start working, in the background and until stopped. What this raises on its first start ends `run`."""

    @handler
    async def run_round(self, first: bool) -> bool:
        """Do what can be done now, for `run --once`, and say whether anything changed.

        Only the `first` round looks for new work outside zspa. Raises what it cannot reach.
        """
        return False

    def failed_work(self) -> list[Failure]:
        """The pieces of work that have failed in its rounds, while the others went on."""
        return []

    @handler
    async def take_round(self, first: bool) -> Round:
        """Calls `run_round`. An error is put into words here, since only this process knows what it quotes."""
        try:
            changed = await self.run_round(first)
        except ConfigError:
            raise
        except Exception as error:
            return Round(True, [*self.failed_work(), Failure.of(error)], can_go_on=False)
        return Round(changed, self.failed_work(), can_go_on=True)

    @handler
    async def unproven_work(self) -> list[str]:
        """The work that has not yet succeeded since `begin`. `status` goes on telling of its earlier failures."""
        return [ALL_WORK] if (await self.status()).problems else []

    @handler
    async def drain(self) -> None:
        """Take no new work, and finish what is in hand. It has `DRAIN_SECONDS`, and is then stopped."""

    @handler
    async def meet(self, site: Site) -> None:
        """A reload has changed the file around it, in ways that its `outlook` leaves out."""
        introduce_neighbours(self.node, site)

    @handler
    async def offer(self) -> Offer:
        """Asked after `begin`."""
        return Offer()

    @handler
    async def check(self) -> list[Finding]:
        """Try what needs its identity or state, such as its domains, for `zspa-node check`. Publishes nothing."""
        return []

    @handler
    async def status(self) -> Status:
        raise NotImplementedError
