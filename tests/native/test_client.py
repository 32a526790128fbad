"""Awkward but ordinary uses of a domain."""

import asyncio
import math
import sys
from datetime import timedelta
from decimal import Decimal

import pytest

import zspa
from tests.relay import relay_to
from tests.waiting import eventually
from zspa import Message
from zspa.actors.transport.frames import PIECE_BYTES
from zspa.testing.contract.steps import NAME, TOPIC, consume, drain, publish, report, take, texts


async def test_a_subscription_rides_out_a_broker_whose_node_outlasts_it(broker, shop):
    async with shop.subscribe(TOPIC, NAME) as subscription:
        await broker.ref.stop()
        await eventually(lambda: shop.problem and "stopping" not in str(shop.problem))
        assert isinstance(shop.problem, zspa.Unreachable)
        await broker.stop()
        await broker.start()
        await publish(shop, "a")
        assert await consume(subscription, 1) == ["a"]


async def test_a_slow_link_that_keeps_moving_is_no_timeout(broker):
    async with relay_to(broker.url) as relay:
        far = await (await broker.node("far")).join(relay.redirect(await broker.invite("far")))
        far.timeout, relay.bytes_per_second = 3, 2**21
        await publish(far, Message(bytes(7 * 2**20)))
        assert [len(message.body) for message in await far.peek(TOPIC)] == [7 * 2**20]


async def test_a_publisher_outlives_a_refusal_that_cost_it_nothing(shop):
    async with shop.publisher(TOPIC) as publisher:
        await publisher.send(Message(b"before"))
        await publisher.flush()
        with pytest.raises(zspa.Forbidden):
            await publish(shop, Message(b"forged", properties={"origincode": "office"}))
        await publisher.send(Message(b"after"))
    assert [message.body for message in await shop.peek(TOPIC)] == [b"before", b"after"]


@pytest.mark.parametrize("limit", [sys.maxsize, math.inf, 2.5])
async def test_any_number_will_do_as_a_limit(shop, limit):
    await publish(shop, *"abc")
    async with shop.subscribe(TOPIC, NAME) as subscription:
        assert texts(await subscription.receive(limit))[0] == "a"
        await subscription.wake_deferred()


@pytest.mark.parametrize("delay", [Decimal("0.01"), True, "1", timedelta(seconds=1), math.nan])
async def test_an_unfit_delay_is_refused_and_the_delivery_can_still_be_settled(shop, delay):
    await publish(shop, "a")
    async with shop.subscribe(TOPIC, NAME) as subscription:
        [delivery] = await take(subscription, 1)
        with pytest.raises(zspa.Invalid):
            await delivery.defer(delay)
        await delivery.complete()


@pytest.mark.parametrize("options", [{"properties": {"n": 2**70}}, {"subject": "\udc80"}, {"name": 7}])
async def test_a_subscription_that_cannot_be_sent_is_refused_at_once(shop, options):
    with pytest.raises(zspa.Invalid):
        shop.subscribe(TOPIC, **options)


@pytest.mark.parametrize("moment", ["9999-12-31T23:59:59-01:00", "0001-01-01T00:00:00+01:00"])
async def test_a_time_that_could_not_be_read_back_is_refused(broker, shop, moment):
    with pytest.raises(zspa.Invalid, match="date value out of range"):
        await publish(shop, Message(b"", deliver_at=moment))
    assert not await shop.peek(TOPIC)


async def test_many_tasks_share_a_subscription_through_cancellations_and_restarts(broker, shop):
    bodies, handled = [str(number) for number in range(600)], []

    async def work(subscription):
        while True:
            try:
                async with asyncio.timeout(0.02):
                    delivery = await anext(subscription)
            except TimeoutError:
                continue
            await asyncio.sleep(0.002)
            await delivery.complete()
            handled.append(delivery.message.body.decode())

    await publish(shop, *bodies)
    async with shop.subscribe(TOPIC, NAME) as subscription:
        workers = [asyncio.create_task(work(subscription)) for _ in range(20)]
        for count in (100, 300):
            await eventually(lambda count=count: len(handled) >= count)
            await broker.stop()
            await broker.start()
        await eventually(lambda: len(handled) >= len(bodies))
        assert all(worker.cancel() for worker in workers)
        assert await drain(subscription) == []
    assert sorted(handled) == sorted(bodies)


async def test_rights_given_as_one_string_name_one_topic(broker):
    await publish(await broker.member("shop", publish=TOPIC), "a")
    [member] = await broker.administration.members()
    assert member.rights.publish == (TOPIC,)


async def test_what_a_newer_zspa_remembered_of_a_domain_is_refused_by_name(broker):
    node = await broker.node("shop")
    await (await node.join(await broker.invite("shop"))).close()
    [path] = (node.folder / "domains").iterdir()
    path.write_text('{"format": 2}')
    with pytest.raises(zspa.Damaged, match=path.name):
        await node.join(broker.url)


async def test_a_pool_of_tasks_takes_what_it_can_work_on_and_leaves_the_rest_to_others(shop):
    await publish(shop, *map(str, range(400)))
    async with shop.subscribe(TOPIC, NAME) as subscription:
        await asyncio.gather(*(anext(subscription) for _ in range(40)))
        await subscription.wake_deferred()
        assert 40 <= (await report(shop)).locked < 100


@pytest.mark.parametrize("way", ["up", "down"])
async def test_a_link_on_which_a_whole_piece_looks_like_silence_gets_short_ones(broker, monkeypatch, way):
    monkeypatch.setattr("zspa.actors.transport.dialer.TICK_SECONDS", 0.15)
    monkeypatch.setattr("zspa.actors.transport.dialer._MOST_SILENT_TICKS", 11)
    large = Message(bytes(PIECE_BYTES))
    async with relay_to(broker.url) as relay:
        far = await (await broker.node("far")).join(relay.redirect(await broker.invite("far")))
        relay.bytes_per_second = PIECE_BYTES // 3
        await publish(far if way == "up" else broker.domain, large)
        assert await (broker.domain if way == "up" else far).peek(TOPIC) == [large]
