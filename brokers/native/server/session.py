"""The broker's view of one connection, and of each consumer on it."""

from typing import TYPE_CHECKING

from brokers.native.protocol import Event
from zspa.actors.transport.service import Link
from zspa.bus.options import SubscriptionOptions

if TYPE_CHECKING:
    from brokers.native.server.members import Member
    from brokers.native.server.subscription import Subscription

_ALWAYS_ALLOWED_BYTES = 512 * 1024
_SESSION_BYTES = 4 * 2**20
_PLENTY_BYTES = 32 * 2**20
MAX_TRANSIT_BYTES = 128 * 2**20


class Traffic:
    """What waits to be sent after the commit, and how much has been sent but is not known to have arrived."""

    def __init__(self) -> None:
        self.speaking: dict[Session, None] = {}
        self.transit_bytes = 0


class Session:
    def __init__(self, link: Link, traffic: Traffic, member: "Member") -> None:
        self.link, self.member = link, member
        self.resumed = False
        self.consumers: dict[int, Consumer] = {}
        self.events: list[Event] = []
        self.transit_bytes = 0
        self._traffic = traffic
        self._sent_bytes = self.queued_bytes = self._seen_bytes = 0

    def say(self, event: Event, size: int = 0) -> None:
        self.events.append(event)
        self._traffic.speaking[self] = None
        if size:
            self.queued_bytes += size
            self._account()

    def send(self, payload: bytes) -> None:
        self.events, self.queued_bytes = [], 0
        self._sent_bytes += len(payload)
        self._account()
        self.link.send(payload)

    def note_seen(self, seen_bytes: int) -> None:
        self._seen_bytes = max(self._seen_bytes, min(seen_bytes, self._sent_bytes))
        self._account()

    def end(self) -> None:
        self._traffic.speaking.pop(self, None)
        self.queued_bytes, self._seen_bytes = 0, self._sent_bytes
        self._account()

    @property
    def has_room(self) -> bool:
        """Whether more may be delivered. Connections that do not read cannot use up the share of those that do."""
        total = self._traffic.transit_bytes
        allowed = _SESSION_BYTES if total < _PLENTY_BYTES else _ALWAYS_ALLOWED_BYTES
        return self.transit_bytes < allowed and total < MAX_TRANSIT_BYTES

    def _account(self) -> None:
        transit = self._sent_bytes + self.queued_bytes - self._seen_bytes
        self._traffic.transit_bytes += transit - self.transit_bytes
        self.transit_bytes = transit


class Consumer:
    def __init__(
        self, session: Session, consumer_id: int, subscription: "Subscription", options: SubscriptionOptions
    ) -> None:
        self.session, self.id, self.subscription, self.options = session, consumer_id, subscription, options
        self.held: set[int] = set()
        self.in_hand: list[int] = []
        """What it last said that its program is working on: every suspect, and at least two if it has that many."""
        self.silent_seconds = 0.0
        self.delivered_messages = self.delivered_bytes = 0
        self.credit_messages = self.credit_bytes = 0

    @property
    def room(self) -> int:
        """How many more messages it asks for."""
        if self.delivered_bytes >= self.credit_bytes:
            return 0
        return max(0, min(self.credit_messages - self.delivered_messages, self.options.prefetch - len(self.held)))
