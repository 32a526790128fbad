"""Expired messages make room on a topic without a durable subscription, also from behind those that never expire."""

import sqlite3
from contextlib import closing
from random import Random

import pytest

import zspa
from brokers.native.protocol import MESSAGES
from brokers.native.server import inspection
from brokers.native.server.backlog import Run
from brokers.native.server.clock import Clock
from brokers.native.server.policy import Policy, TopicPolicy
from brokers.native.server.store import Store
from brokers.native.server.topics import Topics
from tests.native.test_storage import flip_a_bit_of
from zspa import Message
from zspa.actors.transport.frames import encode
from zspa.bus.options import SubscriptionOptions
from zspa.testing import running_broker
from zspa.testing.contract.steps import NAME, TOPIC, drain, publish, report

RETENTION_SECONDS = 150


@pytest.fixture
async def broker():
    async with running_broker(topics={TOPIC: {"max_size": "100kB"}}) as broker:
        yield broker


async def flood_with_expired(domain):
    for _ in range(30):
        await publish(domain, Message(bytes(10_000), ttl=1e-6))


async def test_what_never_expires_outlasts_floods_and_restarts_and_comes_once_in_order(broker, shop):
    for number in "012":
        await publish(shop, Message(b"brief", ttl=1e-6), Message(number.encode(), key="k"))
        await flood_with_expired(shop)
        await broker.stop()
        await broker.start()
    kept = await shop.peek(TOPIC, count=1000)
    assert [message.body for message in kept[:3]] == [b"0", b"1", b"2"]
    assert (await broker.administration.topics())[0].messages == len(kept)
    async with shop.subscribe(TOPIC, NAME) as subscription:
        assert await drain(subscription) == ["0", "1", "2"]
    assert ((await report(shop)).backlog, (await report(shop)).dead) == (0, len(kept) - 3)


async def test_a_long_run_that_never_expires_costs_nobody_a_refusal(shop):
    for _ in range(300):
        await publish(shop, "lasting")
    await flood_with_expired(shop)


async def test_a_damaged_message_is_not_written_again_as_a_sound_one(broker, shop):
    await publish(shop, Message(b"brief", ttl=1e-6))
    await publish(shop, "precious")
    await broker.stop()
    flip_a_bit_of(broker.folder / "store.sqlite", b"precious")
    await broker.start()
    with pytest.raises(zspa.Full):
        await flood_with_expired(shop)
    async with shop.subscribe(TOPIC, NAME, expired="discard") as subscription:
        assert await drain(subscription) == []
    assert [letter.reason async for letter in shop.dead_letters(TOPIC, NAME)] == ["damaged"]


class World:
    """The real rules of one topic, beside lists of what it must hold and each reader must get."""

    def __init__(self, database, seed):
        self.store, self.clock, self.random = Store(database, "memory"), Clock(None, 0, 2e9), Random(seed)
        self.published, self.owed = {}, {}
        self.restart()

    def restart(self):
        policy = Policy(topics={TOPIC: TopicPolicy(RETENTION_SECONDS)})
        self.topics = Topics(self.store, policy, self.clock, self.random)
        self.topic = self.topics.ensure(TOPIC)

    def publish(self):
        choose = self.random.choice
        messages = [Message(b"", choose("ab"), ttl=choose([None, 1, 1, 1, 5])) for _ in range(choose([1, 1, 4]))]
        self.topic.log.append("shop", self.clock.now, messages, encode(messages), [each.id for each in messages])
        self.published |= {each.id: self.clock.now + (each.ttl or RETENTION_SECONDS) for each in messages}
        for name in self.owed:
            self.owed[name] += filter(self.topic.subscriptions[name].selection.wants, messages)

    def subscribe(self):
        if (name := self.random.choice(["all", "some"])) not in self.owed:
            options = SubscriptionOptions(subject="*" if name == "all" else "a")
            subscription = self.topics.subscribe(TOPIC, name, "shop", True, options)
            self.owed[name] = list(filter(subscription.selection.wants, self.held()))

    def leave(self):
        if self.owed:
            self.topics.delete(self.topic.subscriptions[self.owed.popitem()[0]])

    def read(self):
        for name, owed in self.owed.items():
            subscription = self.topic.subscriptions[name]
            backlog = subscription.backlog
            for _ in range(self.random.choice([1, 50])):
                if (backlog.ready or backlog.fill(2)) and backlog.ready:
                    taken = backlog.take(1, {})
                    is_run = isinstance(taken, Run)
                    assert (MESSAGES.decode(taken.packed)[0] if is_run else taken.message) == owed.pop(0)
                    backlog.remove(taken.offsets if is_run else [taken.offset])
            assert inspection.report_subscription(subscription, self.clock.now, 1000).backlog == len(owed)
            subscription.changed = True
            self.topics.save(subscription)

    def make_room(self):
        self.topic.drop_settled(1)

    def retain(self):
        self.topic.drop_old(self.clock.now)

    def held(self):
        return inspection.peek_topic(self.topic.log, -1, 1000).messages

    def check(self):
        log, ids = self.topic.log, [message.id for message in self.held()]
        due = {each for each, until in self.published.items() if until > self.clock.now}.union(ids)
        assert ids == [each for each in self.published if each in due]
        assert (log.count_from(log.start), log.end, log.damaged_messages) == (len(ids), len(self.published), set())
        assert log.size == self.store.value("SELECT total(length(messages) + length(ids)) FROM batches")


@pytest.mark.parametrize("seed", range(10))
def test_sifting_loses_repeats_and_miscounts_nothing_amid_readers_retention_and_restarts(seed, monkeypatch):
    monkeypatch.setattr("brokers.native.server.topic._SHORTEST_STEP_BYTES", 5000)
    with closing(sqlite3.connect(":memory:", isolation_level=None)) as database:
        world = World(database, seed)
        steps = [world.publish, world.make_room, world.read, world.leave] * 3
        for second in range(800):
            world.clock.set(second, 2e9 + second)
            world.random.choice([*steps, world.subscribe, world.retain, world.restart])()
            world.check()
        world.clock.set(second + 5, 2e9 + second + 5)
        while world.owed:
            world.leave()
        for _ in world.published:
            world.make_room()
        assert not any(message.ttl for message in world.held())
