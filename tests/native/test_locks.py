import asyncio
import sys
import time

import pytest

import zspa
from tests.relay import relay_to
from tests.waiting import eventually
from zspa.testing.contract.steps import NAME, TOPIC, consume, drain, publish, report, take, texts


async def test_b7_a_slow_handler_and_those_prefetched_lose_no_lock_and_no_attempt(shop):
    await publish(shop, *map(str, range(500)))
    async with shop.subscribe(TOPIC, NAME, lock=1, max_lock=30) as subscription:
        await consume(subscription, 100)
        [slow] = await take(subscription, 1)
        await asyncio.sleep(2.5)
        assert (await report(shop)).locked > 1
        await slow.complete()
        rest = await take(subscription, 399)
    assert texts(rest) == [str(number) for number in range(101, 500)]
    assert {delivery.attempt for delivery in rest} == {1}


async def test_a_silent_consumer_loses_its_locks_to_another(broker, shop):
    first, second = await broker.node("first"), await broker.member("second", group="billers")
    await publish(shop, "a")
    async with relay_to(broker.url) as relay:
        silent = await first.join(relay.redirect(await broker.invite("first", group="billers")))
        async with silent.subscribe(TOPIC, NAME, lock=0.5) as losing:
            [held] = await take(losing, 1)
            relay.frozen = True
            async with second.subscribe(TOPIC, NAME) as winning:
                assert texts(await take(winning, 1)) == ["a"]
                relay.frozen = False
                relay.cut()
                await losing.wake_deferred()
                with pytest.raises(zspa.LockLost):
                    await held.complete()


async def test_a_consumer_keeps_what_it_has_in_hand_across_a_restart(broker, shop):
    await publish(shop, *"abc")
    async with shop.subscribe(TOPIC, NAME) as subscription:
        first, second = await take(subscription, 2)
        await broker.stop()
        await first.complete()
        await broker.start()
        await subscription.flush()
        await second.complete()
        assert await drain(subscription) == ["c"]


async def test_a_temporary_subscription_vanishes_with_its_dead_owner(broker, shop, monkeypatch):
    monkeypatch.setattr("brokers.native.server.consuming.TEMPORARY_GRACE_SECONDS", 0.1)
    await shop.subscribe(TOPIC).__aenter__()
    await shop.close()

    async def is_gone():
        return not await broker.domain.subscriptions()

    await eventually(is_gone)


async def test_consumers_of_one_subscription_must_agree_on_its_rules(shop):
    async with shop.subscribe(TOPIC, NAME, subject="a"):
        with pytest.raises(zspa.InUse, match="other options"):
            await shop.subscribe(TOPIC, NAME, subject="b").__aenter__()


FRAGILE_CONSUMER = """
import asyncio, os, sys, zspa

async def handle(delivery):
    if sys.argv[3] == "concurrently":
        await asyncio.sleep(0.05)
    if delivery.message.body == b"poison":
        os._exit(9)
    print(delivery.message.body.decode(), delivery.attempt, flush=True)
    await delivery.complete()

async def main():
    async with zspa.Node(sys.argv[1]) as node:
        domain = await node.join(sys.argv[2])
        async with domain.subscribe("orders", "billing", max_attempts=2) as subscription:
            while deliveries := await subscription.poll(10):
                if sys.argv[3] == "concurrently":
                    await asyncio.gather(*map(handle, deliveries))
                else:
                    for delivery in deliveries:
                        await handle(delivery)

asyncio.run(main())
"""


@pytest.mark.parametrize(("manner", "crowd"), [("in turn", False), ("concurrently", False), ("in turn", True)])
async def test_b9_a_message_that_kills_its_consumer_is_alone_in_being_dead_lettered(
    broker, shop, tmp_path, monkeypatch, manner, crowd
):
    if crowd:
        monkeypatch.setattr("brokers.native.server.subscription._MOST_SUSPECTS_AT_ONCE", 5)
    neighbours = [str(number) for number in range(20)]
    await publish(shop, *neighbours[:7], "poison", *neighbours[7:])
    arguments = ["-c", FRAGILE_CONSUMER, tmp_path / "fragile", await broker.invite("fragile"), manner]
    handled, exits = set(), []
    for _ in range(4 + crowd):
        consumer = await asyncio.create_subprocess_exec(sys.executable, *arguments, stdout=asyncio.subprocess.PIPE)
        handled.update((await consumer.communicate())[0].decode().splitlines())
        exits.append(consumer.returncode)
    assert exits == [9] * (3 + crowd) + [0], (
        "one crash casts suspicion, or two on a crowd, and each further one is an attempt"
    )
    assert handled == {f"{body} 1" for body in neighbours}
    assert [letter.message.body async for letter in broker.domain.dead_letters(TOPIC, NAME)] == [b"poison"]


@pytest.mark.parametrize("years", [1, -1])
async def test_c4_a_jump_of_the_wall_clock_expires_nothing_and_makes_nothing_stick(broker, shop, monkeypatch, years):
    await publish(shop, zspa.Message(b"held", ttl=3600), zspa.Message(b"retried", ttl=3600))
    await shop.publish("unread", zspa.Message(b"kept"))
    async with shop.subscribe(TOPIC, NAME, retry_delay=1) as subscription:
        held, retried = await take(subscription, 2)
        await retried.retry()
        await subscription.flush()
        monkeypatch.setattr(time, "time", lambda real=time.time: real() + years * 365 * 86400)
        [again] = await take(subscription, 1)
        assert (await report(shop)).oldest_seconds < 120
        await held.complete()
        await again.retry()
        await subscription.flush()
        monkeypatch.setattr(time, "time", lambda jumped=time.time: jumped() + years * 365 * 86400)
        await broker.stop()
        await broker.start()
        assert await consume(subscription, 1) == ["retried"]
    assert ((await report(shop)).dead, len(await shop.peek("unread"))) == (0, 1)


async def test_waking_reaches_all_that_was_deferred_before_it_however_many_reports_that_takes(shop):
    await publish(shop, *map(str, range(400)))
    async with shop.subscribe(TOPIC, NAME) as subscription:
        for delivery in await take(subscription, 400):
            await delivery.defer(3600)
        await subscription.wake_deferred()
        assert len(await drain(subscription)) == 400
