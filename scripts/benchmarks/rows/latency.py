"""How long a message takes: until it is confirmed, and under load until it is delivered."""

import asyncio
import os
import time
from functools import partial
from statistics import median

import zspa
from benchmarks.broker import Broker
from benchmarks.peers import redis_streams
from benchmarks.pipeline import SUBJECT, TOPIC, Pipeline
from benchmarks.row import Figure, Row, cost
from benchmarks.rows import pipeline
from benchmarks.steady_load import SteadyLoad, age, stamped

_PUBLISHES = 5000
_LOAD_SECONDS = 2


def one_publish(trial):
    return trial.together((_publish_one_by_one, *Broker(trial).invite("shop"), trial.scaled(_PUBLISHES)))[0]


async def _publish_one_by_one(ready, folder, invitation, count):
    async with zspa.Node(folder) as node:
        domain, body, seconds = await node.join(invitation), os.urandom(256), []
        for _ in range(count):
            started = time.perf_counter()
            await domain.publish(TOPIC, zspa.Message(body, subject=SUBJECT))
            seconds.append(time.perf_counter() - started)
    return 1e6 * median(seconds)


def one_publish_of_peer(publisher, trial):
    publish, body, seconds = publisher(trial), os.urandom(256), []
    for _ in range(trial.scaled(_PUBLISHES)):
        started = time.perf_counter()
        publish(body)
        seconds.append(time.perf_counter() - started)
    return 1e6 * median(seconds)


def at_half_load(flat_out, under_load, trial):
    with trial.apart() as first:
        rate = flat_out(Pipeline(trial.scaled(100_000)), first)
    return under_load(SteadyLoad.of(rate / 2, trial.scaled(1000 * _LOAD_SECONDS) / 1000), trial)


def _under_load(load, trial):
    broker = Broker(trial)
    return load.measure(trial, (_produce_steadily, *broker.invite("shop")), (_consume_ages, *broker.invite("billing")))


async def _produce_steadily(ready, folder, invitation, load):
    async with zspa.Node(folder) as node, (await node.join(invitation)).publisher(TOPIC) as publisher:
        ready()
        for wait in load.waits():
            await asyncio.sleep(wait)
            body = stamped(wait)
            for _ in range(load.burst_messages):
                await publisher.send(zspa.Message(body, subject=SUBJECT))


async def _consume_ages(ready, folder, invitation, load):
    async with zspa.Node(folder) as node, (await node.join(invitation)).subscribe(TOPIC, "billing") as orders:
        ages = []
        ready()
        for _ in range(load.count):
            delivery = await anext(orders)
            ages.append(age(delivery.message.body))
            await delivery.complete()
    return ages


ROWS = [
    Row(
        "one-publish",
        "one 256-byte message at a time, until it is confirmed from disk",
        [cost("median", "µs", ratio=0.5)],
        one_publish,
        {
            "Redis Streams": partial(one_publish_of_peer, redis_streams.publisher),
            "Redis Streams, bare connections": partial(one_publish_of_peer, redis_streams.bare_publisher),
        },
    ),
    Row(
        "half-load",
        "from publishing to delivery, each at a steady half of its own best rate",
        [cost("p99", "ms"), cost("median", "ms"), Figure("load", "msg/s")],
        partial(at_half_load, pipeline.ours, _under_load),
        {"Redis Streams, Lua batches": partial(at_half_load, redis_streams.pipeline_in_lua, redis_streams.under_load)},
    ),
]
