"""Feeds a broker's rules with payloads that are nearly right. It may refuse them, but never fail in any other way."""

import sqlite3
from contextlib import closing, contextmanager, suppress
from datetime import UTC, datetime
from random import Random

import msgspec

import zspa
from brokers.native import protocol as p
from brokers.native.server.clock import Clock
from brokers.native.server.core import BrokerCore
from brokers.native.server.members import operator
from brokers.native.server.policy import Policy
from brokers.native.server.store import Store
from zspa.actors.transport import frames
from zspa.actors.transport.address import Address, Endpoint
from zspa.bus.options import SubscriptionOptions

MESSAGES = [
    zspa.Message(b"one", id="1", key="k", ttl=5, properties={"origincode": "operator"}),
    zspa.Message(b"two", id="2", key="k", deliver_at=datetime(2030, 1, 1, tzinfo=UTC)),
    zspa.Message(b"three", id="3", subject="s"),
]
RIGHTS = zspa.Rights(publish=("a*",))
QUESTIONS = [
    p.Peek("t", None, -1, 5),
    p.Peek("t", "s", -1, 5),
    p.ListSubscriptions(None),
    p.ListDeadLetters("t", "s", ["1"], -1),
    p.ClearDeadLetters("t", "s", None, -1, True),
    p.Invite("m", RIGHTS, "g", 5.0, False),
    p.Grant("m", RIGHTS),
    p.Revoke("m", RIGHTS),
    p.ListMembers(),
    p.ListTopics(),
    p.DeleteSubscription("t", "s"),
]
CONVERSATION = [
    p.Resume(p.Mark(b"run", 3)),
    p.Publish(b"stream", "t", 1, 0, msgspec.Raw(frames.encode(MESSAGES))),
    p.Attach(1, "t", "s", False, SubscriptionOptions(properties={}), None, [(0, 1)]),
    p.Report(1, 1, [], [], [], 10, 1000, False),
    p.Report(1, 2, [], [p.Settlement(0, p.SettleAction.DEFER, delay=0.0)], [2], 10, 1000, True),
    p.Attach(2, "t", "s", False, SubscriptionOptions(), None, [(0, 1), (1, 1), (2, 1)]),
    p.Report(1, 3, [2], [p.Settlement(0, p.SettleAction.DEAD_LETTER, "r", "d")], [], 10, 1000, False),
    p.Detach(1),
    *(p.Request(1, question) for question in QUESTIONS),
]
PAYLOADS = [frames.encode(p.FromMember(0, [command])) for command in CONVERSATION]
ODD_VALUES = [
    None,
    True,
    -1,
    0,
    1,
    2,
    2**63,
    2**64 - 1,
    -(2**63),
    1e308,
    float("nan"),
    "",
    "*",
    "\0",
    "t" * 300,
    b"",
    [],
    {},
]
ODD_VALUES += [datetime.min.replace(tzinfo=UTC), datetime.max.replace(tzinfo=UTC)]


class Member:
    key = "key"

    def __init__(self, core):
        self.core, self.session = core, core.connect(self)

    def send(self, payload):
        p.FROM_BROKER.decode(payload)

    def say(self, payload):
        try:
            self.core.receive(self.session, payload)
        except zspa.Error:
            self.core.disconnect(self.session)
            self.session = self.core.connect(self)
            self.core.receive(self.session, PAYLOADS[0])
        self.core.finish_turn()
        self.core.tick(0.5)


@contextmanager
def connected_member():
    with closing(sqlite3.connect(":memory:", isolation_level=None)) as database:
        where, store = Address("key", Endpoint("nowhere", 1)), Store(database, "memory")
        yield Member(BrokerCore("fuzzed", where, Policy(), [operator("key")], Random(0), store, Clock(None, 0, 2e9)))


def with_changed_bytes(payload, random):
    at, length = random.randrange(len(payload)), random.choice([0, 1, 1, 1, 4])
    return payload[:at] + random.randbytes(random.choice([length, length, 0, 2])) + payload[at + length :]


def with_changed_value(payload, random):
    def change(value):
        if not value or not isinstance(value, list | dict) or random.random() < 0.1:
            return random.choice([*ODD_VALUES, value * 2 if isinstance(value, list) else None])
        at = random.choice(list(value) if isinstance(value, dict) else range(len(value)))
        value[at] = change(value[at])
        return value

    return frames.encode([0, [change(msgspec.msgpack.decode(payload)[1][0])]])


def fuzz(seed):
    """Returns how many payloads were changed."""
    random, changed = Random(seed), 0
    with connected_member() as member:
        for payload in PAYLOADS:
            for _ in range(random.choice([0, 1, 3])):
                member.say(random.choice([with_changed_bytes, with_changed_value])(payload, random))
                with suppress(frames.Malformed):
                    frames.read_frame(with_changed_bytes(frames.frame(frames.Kind.DATA, payload), random))
                changed += 1
            member.say(payload)
    return changed
