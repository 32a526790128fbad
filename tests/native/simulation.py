"""The real broker and client rules under a simulated network, clock and disk, checked against a simple model.

The faults: either end of a connection learns late that it is cut; payloads are delayed; clients crash; the broker
crashes before a commit, after it, or part way through its answers; the disk fills; time leaps; the wall clock jumps.
"""

import sqlite3
from collections import defaultdict, deque
from contextlib import ExitStack, closing
from datetime import UTC, datetime
from random import Random
from unittest.mock import patch

from brokers.native import protocol
from brokers.native.client.core import ClientCore, Memory
from brokers.native.protocol import FROM_BROKER, MESSAGES, SettleAction, Settlement
from brokers.native.server.clock import Clock
from brokers.native.server.core import BrokerCore
from brokers.native.server.members import Member, operator
from brokers.native.server.policy import Policy, TopicPolicy
from brokers.native.server.store import Store
from zspa.actors.transport.address import Address, Endpoint
from zspa.bus.administration import Rights
from zspa.bus.message import Message, pack
from zspa.bus.options import SubscriptionOptions

TOPIC = "orders"
SUBJECTS = {"all": "*", "some": "a"}
CLIENTS = ["north", "south", "east"]
YEAR = 365 * 86400


class Crash(Exception):
    pass


class Model:
    """What has been promised so far."""

    def __init__(self):
        self.messages = {}
        self.streams = defaultdict(list)
        self.confirmed = set()
        self.stored = {}
        self.handled = defaultdict(set)
        self.durable = defaultdict(set)
        self.died = defaultdict(set)
        self.delivered_last = {}

    def wanted(self, subscription):
        return [each for each in self.stored if SUBJECTS[subscription] in ("*", self.messages[each][1].subject)]

    def on_stored(self, message_id):
        assert message_id not in self.stored, f"{message_id} was stored twice"
        self.stored[message_id] = True

    def on_delivered(self, subscription, message, now):
        assert message.id in self.stored, f"{message.id} was delivered before it was on disk"
        assert message.id not in self.durable[subscription], f"{message.id} returned after it was durably settled"
        lane = self._lane(message.id)
        if lane is None or message.id in self.died[subscription]:
            return
        neighbours = [each for each in self.wanted(subscription) if self._lane(each) == lane]
        at = neighbours.index(message.id)
        finished = self.handled[subscription] | self.died[subscription]
        assert set(neighbours[:at]) <= finished, f"{message.id} overtook an earlier message with its key"
        last = self.delivered_last.get((subscription, lane), message.id)
        assert neighbours.index(last) <= at, f"{message.id} came after a later message with its key"
        self.delivered_last[subscription, lane] = message.id

    def check_end(self):
        assert self.confirmed <= self.stored.keys(), "a confirmed message was not stored"
        for ids in self.streams.values():
            kept = [each in self.stored for each in ids]
            assert kept == sorted(kept, reverse=True), "a publisher's later message was stored without an earlier one"
        for subscription in SUBJECTS:
            missing = set(self.wanted(subscription)) - self.handled[subscription]
            assert not missing, f"{sorted(missing)} never reached {subscription}"

    def _lane(self, message_id):
        """None if its place in the order is not promised: it may be scheduled, or expire and be replayed unseen."""
        sender, message = self.messages[message_id]
        return None if message.key is None or message.deliver_at or message.ttl else (sender, message.key)


class SimulatedStore(Store):
    """A crash is a rollback. The model learns what is stored by looking at each commit."""

    def __init__(self, database, world):
        super().__init__(database, "the simulated store")
        self._world, self._place = world, 0
        self.full = False

    def has_room(self, size):
        return not self.full

    def commit(self):
        self._world.maybe_crash()
        super().commit()
        query = "SELECT place, messages FROM batches WHERE place > ?"
        for place, packed in self.read(query, [self._place]).fetchall():
            self._place = place
            for message in MESSAGES.decode(packed):
                self._world.model.on_stored(message.id)
        for name, message_id in self._world.dead_letters():
            self._world.model.died[name].add(message_id)
        self._world.maybe_crash()


class Wire:
    """One connection: the broker's `Link`, and a queue each way."""

    def __init__(self, world, client):
        self.world, self.client, self.key = world, client, client.name
        self.up, self.down = deque(), deque()
        self.cut = False
        self.subscriptions = {}
        self.session = world.core.connect(self)

    def send(self, payload):
        self.world.maybe_crash()
        for event in FROM_BROKER.decode(payload).events:
            if isinstance(event, protocol.Deliver):
                for message in MESSAGES.decode(event.messages):
                    self.world.model.on_delivered(self.subscriptions[event.consumer], message, self.world.now)
        self.down.append(payload)

    def close(self, reason):
        raise AssertionError(f"the broker hung up on an honest client: {reason}")

    def pass_up(self):
        if self.up and not self.cut:
            payload = self.up.popleft()
            for command in protocol.FROM_MEMBER.decode(payload).commands:
                if isinstance(command, protocol.Attach):
                    self.subscriptions[command.consumer] = command.name
            self.world.core.receive(self.session, payload)


class Client:
    def __init__(self, world, name):
        self.world, self.name = world, name
        self.wire = None
        self.memory = Memory()
        self.restart()

    def restart(self):
        if self.wire:
            self.wire.cut = True
        self.wire = None
        self.core = ClientCore(self.memory, self._transmit, lambda: None, lambda: self.world.now, self.world.random)
        self.consumers, self.settled, self.outboxes = {}, defaultdict(list), {}

    def reconnect(self):
        if self.wire:
            self.wire.cut = True
            self.core.closed()
            # As the transport does for a dialer that it knows.
            self.world.forget(self.wire)
        self.wire = Wire(self.world, self)
        self.world.wires.append(self.wire)
        self.core.opened()

    def publish(self):
        random, model = self.world.random, self.world.model
        outbox = self.core.outbox(TOPIC)
        self.outboxes[outbox.stream] = outbox
        for _ in range(random.choice([1, 1, 2, 6])):
            later = datetime.fromtimestamp(self.world.wall + 5, UTC) if random.random() < 0.05 else None
            message = Message(
                b"",
                subject=random.choice("aab"),
                id=f"m{len(model.messages)}",
                key=random.choice([None, "x", "x", "y", "z"]),
                ttl=3.0 if random.random() < 0.05 else None,
                deliver_at=later,
            )
            model.messages[message.id] = (self.name, message)
            model.streams[outbox.stream].append(message.id)
            outbox.add(pack(message))

    def consumer(self, name):
        if name not in self.consumers or self.consumers[name].ended:
            options = SubscriptionOptions(
                subject=SUBJECTS[name],
                max_attempts=3,
                prefetch=self.world.random.choice([1, 3, 50]),
                lock=5,
                max_lock=20,
            )
            self.consumers[name] = self.core.subscribe(TOPIC, name, options)
        return self.consumers[name]

    def take(self, name):
        consumer = self.consumer(name)
        delivery = consumer.take(self.world.now)
        assert not delivery or delivery.attempt <= consumer.options.max_attempts
        return delivery

    def settle(self, name, outcome):
        consumer = self.consumer(name)
        if consumer.in_hand:
            delivery = self.world.random.choice(list(consumer.in_hand.values()))
            consumer.settle(delivery, outcome and Settlement(delivery.offset, outcome))
            if outcome in (None, SettleAction.DISCARD):
                self.world.model.handled[name].add(delivery.message.id)
                self.settled[consumer].append(delivery)

    def pass_down(self):
        if not self.wire or self.wire.cut or not self.wire.down:
            return
        payload, model = self.wire.down.popleft(), self.world.model
        for event in FROM_BROKER.decode(payload).events:
            if isinstance(event, protocol.Attached) and (consumer := self.core.consumers.get(event.consumer)):
                self.settled[consumer] = [each for each in self.settled[consumer] if each.offset not in event.lost]
        self.core.receive(payload)
        assert not self.memory.history, "a client took a store that had lost nothing for a rewound one"
        for stream, outbox in self.outboxes.items():
            model.confirmed.update(model.streams[stream][: outbox.confirmed])
        for consumer in [consumer for consumer in self.settled if not consumer.unsaved]:
            model.durable[consumer.name].update(delivery.message.id for delivery in self.settled.pop(consumer))

    def _transmit(self, payload):
        self.wire.up.append(payload)


class World:
    def __init__(self, seed, database):
        self.random, self.model = Random(seed), Model()
        self.now, self.wall = 0.0, 2e9
        self.crash_rate = 0.0
        self.store = SimulatedStore(database, self)
        self.clock = Clock(None, self.now, self.wall)
        self.wires = []
        self._start_broker()
        for name, subject in SUBJECTS.items():
            self.core.topics.subscribe(TOPIC, name, "@all", False, SubscriptionOptions(subject, max_attempts=3))
        self.core.finish_turn()
        self.clients = [Client(self, name) for name in CLIENTS]
        self.crash_rate = self.random.choice([0, 0.005, 0.03])

    def run(self, steps):
        steps_by_weight = {
            self._exchange: 30,
            self._work: 30,
            self._turn: 15,
            self._publish: 6,
            self._pass_time: 5,
            self._mend: 4,
            self._operate: 1,
            self._break: self.random.choice([0, 1, 4]),
        }
        for step in self.random.choices(list(steps_by_weight), list(steps_by_weight.values()), k=steps):
            try:
                step(self.random.choice(self.clients))
            except Crash:
                self._restart_broker()
        self._drain()
        self.model.check_end()

    def maybe_crash(self):
        if self.random.random() < self.crash_rate:
            raise Crash

    def forget(self, wire):
        if wire in self.wires:
            self.wires.remove(wire)
            self.core.disconnect(wire.session)

    def dead_letters(self):
        query = "SELECT subscription, id FROM aside WHERE reason IS NOT NULL"
        return [(self.core.topics.subscriptions[each].record.name, id) for each, id in self.store.read(query)]

    def _start_broker(self):
        members = [Member(name, name, Rights(("*",), ("*",)), "all") for name in CLIENTS]
        policy = Policy(topics={TOPIC: TopicPolicy(retention_seconds=10)})
        address = Address("", Endpoint("simulated", 1))
        self.core = BrokerCore("simulated", address, policy, members, self.random, self.store, self.clock)

    def _restart_broker(self):
        self.store.roll_back()
        for wire in self.wires:
            wire.cut = True
        self.wires = []
        self._start_broker()

    def _exchange(self, client):
        client.core.flush()
        for _ in range(self.random.choice([1, 5])):
            if client.wire:
                client.wire.pass_up()
            client.pass_down()

    def _work(self, client):
        name = self.random.choice(list(SUBJECTS))
        for _ in range(self.random.choice([0, 1, 3])):
            client.take(name)
        for _ in range(self.random.choice([0, 1, 3])):
            client.settle(name, self.random.choice([None, None, None, SettleAction.RETRY, *SettleAction]))

    def _turn(self, client):
        self.core.finish_turn()

    def _publish(self, client):
        client.publish()

    def _pass_time(self, client, seconds=None):
        seconds = seconds or self.random.choice([0.1, 0.5, 0.5, 2, 2, 700])
        self.now += seconds
        self.wall += seconds
        self.clock.set(self.now, self.wall)
        for each in self.clients:
            each.core.tick()
        self.core.finish_turn()
        self.core.tick(min(seconds, 2))

    def _mend(self, client):
        self.store.full = False
        if not client.wire or client.wire.cut:
            client.reconnect()
        for wire in [wire for wire in self.wires if wire.cut and self.random.random() < 0.5]:
            self.forget(wire)

    def _operate(self, client):
        name = self.random.choice(list(SUBJECTS))
        if self.random.random() < 0.5:
            client.consumer(name).wake_deferred()
        else:
            self._replay(name)

    def _replay(self, name):
        # The model must see what is dead before it is revived.
        self.core.finish_turn()
        self.core.questions.answer(operator(""), protocol.ClearDeadLetters(TOPIC, name, None, -1, replay=True))

    def _break(self, client):
        match self.random.choice(["cut", "cut", "crash", "leave", "disk", "clock", "broker"]):
            case "cut" if client.wire:
                client.wire.cut = True
            case "crash":
                client.restart()
            case "leave":
                client.consumer(self.random.choice(list(SUBJECTS))).leave(failed=self.random.choice([None, "raised"]))
            case "disk":
                self.store.full = True
            case "clock":
                self.wall += self.random.choice([-YEAR, YEAR])
            case "broker":
                raise Crash

    def _drain(self):
        """With the faults over, everything must come through."""
        self.crash_rate = 0.0
        for _ in range(400):
            for client in self.clients:
                self._mend(client)
                for name in SUBJECTS:
                    while client.take(name) or client.consumer(name).in_hand:
                        client.settle(name, None)
                self._exchange(client)
            self.core.finish_turn()
            quiet = not any(wire.up or wire.down for wire in self.wires)
            busy = any(
                consumer.buffer or consumer.unsaved for each in self.clients for consumer in each.consumers.values()
            )
            busy = busy or any(each.core.outbox(TOPIC).unconfirmed_bytes for each in self.clients)
            if quiet and not busy and all(each.core.ready for each in self.clients) and len(self.wires) == len(CLIENTS):
                reports = self.core.questions.subscriptions(operator(""), TOPIC)
                if not any(report.backlog or report.dead for report in reports):
                    return
                for name in SUBJECTS:
                    self._replay(name)
                # Long enough for what was scheduled by a clock that has since jumped back.
                self._pass_time(None, YEAR)
        raise AssertionError("the backlogs did not drain")


def simulate(seed, steps=600):
    with ExitStack() as stack:
        # Small limits, so that a short run reaches what only a large backlog would.
        stack.enter_context(patch("brokers.native.server.lanes.MAX_FOLLOWERS", 2 + seed % 7))
        stack.enter_context(patch("brokers.native.server.subscription._MOST_SUSPECTS_AT_ONCE", 1 + seed % 4))
        stack.enter_context(patch("brokers.native.server.log._CACHE_BYTES", 5000))
        world = World(seed, stack.enter_context(closing(sqlite3.connect(":memory:", isolation_level=None))))
        try:
            world.run(steps)
        except Exception as error:
            error.add_note(f"in the simulation with seed {seed}")
            raise
    return world.model
