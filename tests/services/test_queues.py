"""A queue settles each message once what it called for is done."""

import asyncio
from contextlib import AsyncExitStack

import pytest

import zspa
from tests.services.bank import stop
from tests.waiting import eventually
from zspa.services import queues
from zspa.services.postings import Posting
from zspa.services.queues import Queue


@pytest.fixture
async def start():
    def start(queue):
        stack.push_async_callback(stop, task := asyncio.create_task(queue.work()))
        return task

    async with AsyncExitStack() as stack:
        yield start


def forwarding(domain, topic_of=lambda body: "out"):
    def handle(delivery):
        return Posting(domain, topic_of(delivery.message.body), zspa.Message(delivery.message.body))

    return Queue(domain, "in", handle, lingers=True)


async def counted(broker, state):
    return sum(getattr(report, state) for report in await broker.domain.subscriptions("in"))


async def test_a_replay_that_arrives_while_the_first_copy_lingers_is_not_handled(sealed_bank, start, monkeypatch):
    monkeypatch.setattr(queues, "_LINGER_SECONDS", 600)
    bank, domain = sealed_bank, sealed_bank.broker.domain
    handled = []

    def handle(delivery):
        return Posting(bank.bus.plain, "out", zspa.Message(b""), lambda: handled.append(delivery.message.body))

    start(Queue(bank.bus, "in", handle, lingers=True))
    await bank.teller.publish("in", zspa.Message(b"pay"))
    await eventually(lambda: handled)
    await domain.publish("in", *await domain.peek("in"))
    await bank.teller.publish("in", zspa.Message(b"last"))
    await eventually(lambda: b"last" in handled)
    assert handled == [b"pay", b"last"]


async def test_the_last_run_is_completed_though_no_other_follows(zspa_broker, start):
    domain = await zspa_broker.member("bus")
    start(forwarding(domain))
    await asyncio.gather(*(domain.publish("in", zspa.Message(b"%d" % number)) for number in range(120)))

    async def all_completed():
        return await counted(zspa_broker, "completed") == 120

    await eventually(all_completed)
    assert len(await domain.peek("out", count=200)) == 120


async def test_what_waits_for_its_confirmation_holds_up_no_other_topic_and_survives_a_stop(
    zspa_broker, start, monkeypatch
):
    domain = await zspa_broker.member("bus")
    await asyncio.gather(*(domain.publish("in", zspa.Message(body)) for body in (b"slow", b"quick")))

    class Silent:
        async def send(self, message): ...

        async def flush(self):
            await asyncio.Event().wait()

    publisher = domain.publisher
    monkeypatch.setattr(domain, "publisher", lambda topic: Silent() if topic == "slow" else publisher(topic))
    working = start(forwarding(domain, bytes.decode))
    await eventually(lambda: counted(zspa_broker, "completed"))
    await stop(working)
    async with domain.subscribe("in", "in", ordered=False) as subscription:
        assert [each.message.body for each in await subscription.receive(10)] == [b"slow"]


async def test_finishing_waits_for_a_settlement_that_takes_its_time(zspa_broker, start, monkeypatch):
    domain, began, settle = await zspa_broker.member("bus"), asyncio.Event(), queues.settle

    async def slowly(delivery, outcome):
        began.set()
        await domain.subscriptions()
        await settle(delivery, outcome)

    monkeypatch.setattr(queues, "settle", slowly)
    await domain.publish("in", zspa.Message(b""))
    working = start(queue := Queue(domain, "in", lambda delivery: domain.connected))
    await began.wait()
    await queue.finish()
    await stop(working)
    assert await counted(zspa_broker, "completed") == 1


async def test_a_round_that_was_cut_short_leaves_its_messages_to_the_next(zspa_broker):
    domain, rounds = await zspa_broker.member("bus"), []

    async def errand():
        rounds.append(None)
        if len(rounds) == 1:
            await asyncio.Event().wait()

    await domain.publish("in", zspa.Message(b""))
    queue = Queue(domain, "in", lambda delivery: errand)
    first = asyncio.create_task(queue.drain())
    await eventually(lambda: rounds)
    await stop(first)
    assert await queue.drain()
    assert await counted(zspa_broker, "completed") == 1
