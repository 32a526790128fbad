"""The broker's rules, apart from sockets and timers.

Payloads come in through `receive`. `finish_turn` commits all that they changed at once, and only then sends any
answer or delivery. After a failed commit the core is thrown away and a new one is read from the store.
"""

from random import Random
from typing import assert_never

import msgspec

from brokers.native import protocol
from brokers.native.protocol import FROM_MEMBER, FromBroker, Mark, Refusal
from brokers.native.server import history
from brokers.native.server.clock import Clock
from brokers.native.server.consuming import Consuming
from brokers.native.server.members import Member, Members
from brokers.native.server.policy import Policy
from brokers.native.server.publishing import Publishing
from brokers.native.server.questions import Questions
from brokers.native.server.session import Session, Traffic
from brokers.native.server.store import Store
from brokers.native.server.topics import Topics
from zspa.actors.transport.address import Address
from zspa.actors.transport.frames import Malformed, decode, encode
from zspa.actors.transport.service import Link
from zspa.errors import Error, Full, NotAdmitted

_NOTHING = msgspec.Raw(encode(None))
_MAX_UNREAD_ANSWER_BYTES = 32 * 2**20
_SMALL_PAYLOAD_BYTES = 16 * 1024
_BYTES_FREED_PER_TICK = 8 * 2**20


class BrokerCore:
    def __init__(
        self,
        name: str,
        address: Address,
        policy: Policy,
        configured: list[Member],
        random: Random,
        store: Store,
        clock: Clock,
    ) -> None:
        self.name, self.address, self.clock = name, address, clock
        self._store, self._policy = store, policy
        self.members = Members(store, clock, configured)
        self.topics = Topics(store, policy, clock, random)
        self.publishing = Publishing(store, policy, clock, self.topics)
        self.consuming = Consuming(self.topics, self.members, clock)
        self.questions = Questions(self)
        self.sessions: dict[Session, None] = {}
        self._traffic = Traffic()
        self._expelled: list[tuple[Session, Error]] = []
        self._run = random.randbytes(16)
        history.begin_run(store, Mark(self._run, self.topics.stored))

    def connect(self, link: Link) -> Session:
        member = self.members.with_key(link.key)
        if member is None:
            raise NotAdmitted(f"the key {link.key} is not a member of {self.name}")
        session = Session(link, self._traffic, member)
        self.sessions[session] = None
        return session

    def disconnect(self, session: Session, *, died: bool = True) -> None:
        if session in self.sessions:
            del self.sessions[session]
            for consumer in list(session.consumers.values()):
                self.consuming.detach(consumer, NotAdmitted("the connection has ended"), died=died)
            session.end()
            self.consuming.relieve()

    def sessions_of(self, member: str) -> list[Session]:
        return [session for session in self.sessions if session.member.name == member]

    def expel(self, member: str, reason: Error) -> None:
        for session in self.sessions_of(member):
            self.disconnect(session, died=False)
            self._expelled.append((session, reason))

    def hang_up(self, reason: Error) -> None:
        """Close every connection of a core that is being thrown away."""
        for session in [*self.sessions, *(session for session, _ in self._expelled)]:
            session.link.close(reason)

    def receive(self, session: Session, payload: bytes | memoryview) -> None:
        """A `zspa.Error` raised here costs the sender its connection."""
        if session not in self.sessions:
            return
        frame = decode(FROM_MEMBER, payload)
        session.note_seen(frame.seen_bytes)
        self.consuming.relieve()
        for command in frame.commands:
            if not session.resumed:
                self._greet(session, command)
            elif session in self.sessions:
                self._obey(session, command)

    def tick(self, seconds: float) -> None:
        """Locks, expiry and retention. `seconds` is how long we have been listening since the last tick."""
        self.consuming.tick(self.sessions, seconds)
        self.publishing.recent_ids.expire(self.clock.now)
        short_of_disk = not self._store.has_room(_BYTES_FREED_PER_TICK // 4)
        for topic in self.topics:
            if not topic.drop_old(self.clock.now) and short_of_disk:
                topic.drop_settled(_BYTES_FREED_PER_TICK)

    def finish_turn(self) -> None:
        self.consuming.dispatch()
        self._store.commit()
        speaking, self._traffic.speaking = self._traffic.speaking, {}
        # Deliveries were added last, and go first: a request's next hop waits for one, and rarely for a confirmation.
        latest_first = reversed(speaking)
        # But not large ones, or a publisher would stand idle while they are encrypted.
        for session in sorted(latest_first, key=lambda each: each.queued_bytes > _SMALL_PAYLOAD_BYTES):
            if session in self.sessions:
                session.send(encode(FromBroker(self.topics.stored, session.events)))
        while self._expelled:
            session, reason = self._expelled.pop()
            session.link.close(reason)

    def _greet(self, session: Session, command: protocol.Command) -> None:
        member = session.member
        if session.link.key != member.key:
            raise NotAdmitted("the invitation has been used")
        if member.invited_until is not None and isinstance(command, protocol.Redeem):
            self.members.redeem(member, command.public_key)
            session.say(protocol.Redeemed())
        elif member.invited_until is None and isinstance(command, protocol.Resume):
            rewound = command.mark is not None and not history.includes(self._store, command.mark, self.topics.stored)
            session.resumed = True
            session.say(protocol.Welcome(self.name, member.name, self._policy.max_body_bytes, self._run, rewound))
        else:
            raise Malformed("a member starts with Resume, and an invitation is only good for Redeem")

    def _obey(self, session: Session, command: protocol.Command) -> None:
        match command:
            case protocol.Publish():
                self._publish(session, command)
            case protocol.Report():
                self.consuming.report(session, command)
            case protocol.Attach():
                self.consuming.attach(session, command)
            case protocol.Detach():
                if consumer := session.consumers.get(command.consumer):
                    self.consuming.detach(consumer)
            case protocol.Request():
                self._respond(session, command)
            case protocol.Resume() | protocol.Redeem():
                raise Malformed("a connection is greeted only once")
            case _:
                assert_never(command)

    def _publish(self, session: Session, batch: protocol.Publish) -> None:
        try:
            topic = self.publishing.publish(session.member, batch)
        except Malformed:
            raise
        except Error as error:
            session.say(protocol.Published(batch.stream, batch.number, Refusal.of(error)))
            return
        session.say(protocol.Published(batch.stream, batch.number))
        for subscription in topic.subscriptions.values() if topic else ():
            if subscription.consumers:
                self.consuming.stir(subscription)

    def _respond(self, session: Session, request: protocol.Request) -> None:
        try:
            if session.transit_bytes > _MAX_UNREAD_ANSWER_BYTES:
                raise Full("too many answers are on their way to this connection; ask again later")
            answer = encode(self.questions.answer(session.member, request.question))
        except Error as error:
            session.say(protocol.Response(request.id, Refusal.of(error), _NOTHING))
        else:
            if session in self.sessions:
                session.say(protocol.Response(request.id, None, msgspec.Raw(answer)), len(answer))
