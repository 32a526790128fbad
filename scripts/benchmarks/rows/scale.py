"""What a broker process needs when it is idle, far behind, crowded, or held up by one key."""

import asyncio
import os
import time
from contextlib import AsyncExitStack

import psutil

import zspa
from benchmarks.broker import Broker, memory_samples, resident_megabytes
from benchmarks.crowd import shops
from benchmarks.pipeline import SUBJECT, TOPIC, Pipeline
from benchmarks.row import Figure, Row, cost
from benchmarks.rows.pipeline import consume, produce

_IDLE_SECONDS = 10
_FILLING, _RUNNING, _RESTART = (
    "most memory while it filled, once",
    "most memory after a restart, while 500,000 more come",
    "from `run` after a kill to the first delivery",
)
_STUCK = "stuck"


def idle(trial):
    broker = Broker(trial)
    return trial.together((_watch_idling, *broker.invite("billing"), broker.process.pid, trial.scaled(_IDLE_SECONDS)))[
        0
    ]


async def _watch_idling(ready, folder, invitation, pid, seconds):
    process = psutil.Process(pid)
    async with zspa.Node(folder) as node, (domain := await node.join(invitation)).subscribe(TOPIC, "billing") as orders:
        await domain.publish(TOPIC, zspa.Message(b"{}"))
        await (await anext(orders)).complete()
        await orders.flush()
        process.cpu_percent()
        await asyncio.sleep(seconds)
        return {"processor": process.cpu_percent(), "memory": resident_megabytes(process)}


def backlog(trial):
    broker, shop, billing, filling = trial.kept(_filled_broker)
    started = time.monotonic()
    broker.start()
    restart = asyncio.run(_first_delivery(*billing)) - started
    running = _publish_and_kill(trial, broker, shop, 500_000)
    return {_FILLING: [filling.pop()] if filling else [], _RUNNING: running, _RESTART: restart}


def _filled_broker(trial):
    broker, shop, billing = _broker_with_members(trial)
    asyncio.run(_first_delivery(*billing, wait=False))
    return broker, shop, billing, [_publish_and_kill(trial, broker, shop, 10_000_000)]


def _publish_and_kill(trial, broker, shop, count):
    """Returns the broker's most megabytes."""
    with memory_samples(broker.process) as memory:
        trial.together((produce, *shop, Pipeline(count).scaled(trial)))
    broker.kill()
    return max(memory)


async def _first_delivery(folder, invitation, wait=True):
    async with zspa.Node(folder) as node, (await node.join(invitation)).subscribe(TOPIC, "billing") as orders:
        if wait:
            await anext(orders)
        return time.monotonic()


def crowd(trial):
    broker = Broker(trial)
    with memory_samples(broker.process) as memory:
        [rate] = trial.together((_fan_out, *broker.invite("office", manager=True), trial.scaled(500)))
    return {"deliveries": rate, "most memory": max(memory)}


async def _fan_out(ready, folder, invitation, members, messages=200):
    async def drain(subscription):
        for _ in range(messages):
            await (await anext(subscription)).complete()
        await subscription.flush()

    async with (
        shops(folder, invitation, members, zspa.Rights(subscribe=(TOPIC,))) as (office, domains),
        AsyncExitStack() as stack,
    ):
        subscriptions = [
            await stack.enter_async_context(shop.subscribe(TOPIC, f"{shop.member}.{letter}"))
            for shop in domains
            for letter in "ab"
        ]
        started = time.monotonic()
        async with office.publisher(TOPIC) as publisher:
            for _ in range(messages):
                await publisher.send(zspa.Message(os.urandom(256), subject=SUBJECT))
        await asyncio.gather(*map(drain, subscriptions))
        return messages * len(subscriptions) / (time.monotonic() - started)


def stuck(trial):
    with trial.apart() as apart:
        free = _keyed_rate(trial, *_broker_with_members(apart)[1:])
    broker, shop, billing = trial.kept(_jammed_broker)
    before = resident_megabytes(broker.process)
    _add_to_jam(trial, shop, billing, 200_000)
    more = resident_megabytes(broker.process) - before
    return {"rate of the other keys": 100 * _keyed_rate(trial, shop, billing) / free, "memory for 200,000 more": more}


def _broker_with_members(trial):
    broker = Broker(trial, max_size="20GB")
    return broker, broker.invite("shop"), broker.invite("billing")


def _jammed_broker(trial):
    broker, shop, billing = _broker_with_members(trial)
    _add_to_jam(trial, shop, billing, 1_000_000)
    return broker, shop, billing


def _add_to_jam(trial, shop, billing, count):
    trial.together((_jam, *shop, trial.scaled(count)), (_pass_jam, *billing))


def _keyed_rate(trial, shop, billing):
    return Pipeline(count=200_000, keys=200_000).rate(trial, (produce, *shop), (consume, *billing))


async def _jam(ready, folder, invitation, count):
    async with zspa.Node(folder) as node, (await node.join(invitation)).publisher(TOPIC) as publisher:
        body = os.urandom(256)
        for _ in range(count):
            await publisher.send(zspa.Message(body, subject=SUBJECT, key=_STUCK))
        await publisher.send(zspa.Message(body, subject=SUBJECT))


async def _pass_jam(ready, folder, invitation):
    """Put off the stuck key for an hour, and wait for the message that follows all of its messages."""
    async with zspa.Node(folder) as node, (await node.join(invitation)).subscribe(TOPIC, "billing") as orders:
        while (delivery := await anext(orders)).message.key == _STUCK:
            await delivery.defer(3600)
        await delivery.complete()


ROWS = [
    Row(
        "idle",
        f"a broker with one quiet consumer, for {_IDLE_SECONDS} s",
        [cost("memory", "MB", bound=50), cost("processor", "%", bound=1)],
        idle,
    ),
    Row(
        "backlog",
        "a broker with 10 million 256-byte messages waiting",
        [cost(_FILLING, "MB", bound=150), cost(_RUNNING, "MB", bound=150), cost(_RESTART, "s", bound=2)],
        backlog,
    ),
    Row(
        "crowd",
        "200 messages to 1,000 subscriptions over 500 connections",
        [Figure("deliveries", "msg/s"), cost("most memory", "MB")],
        crowd,
    ),
    Row(
        "stuck",
        "a million messages wait behind one key, and each run adds 200,000; against a broker with none",
        [Figure("rate of the other keys", "%", bound=80), cost("memory for 200,000 more", "MB", bound=1)],
        stuck,
    ),
]
