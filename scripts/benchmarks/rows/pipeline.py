"""The durable pipeline. Ours goes through the public API, one message at a time."""

import asyncio
import os
import time
from contextlib import AsyncExitStack
from dataclasses import replace
from functools import partial

import zspa
from benchmarks.broker import Broker
from benchmarks.peers import jetstream, rabbitmq, redis_streams
from benchmarks.pipeline import SUBJECT, TOPIC, Pipeline
from benchmarks.row import Figure, Row


def ours(job, trial):
    broker = Broker(trial)
    return job.rate(trial, (produce, *broker.invite("shop")), (consume, *broker.invite("billing")))


async def join(node, invitation, sealed):
    domain = await node.join(invitation)
    return await node.seal(domain) if sealed else domain


async def produce(ready, folder, invitation, job, sealed=False):
    async with zspa.Node(folder) as node:
        domain = await join(node, invitation, sealed)
        ready()
        started = time.monotonic()
        await publish(domain, job)
    return started


async def publish(domain, job):
    body = os.urandom(job.body_bytes)
    async with domain.publisher(TOPIC, window=job.window) as publisher:
        for key in job.message_keys():
            await publisher.send(zspa.Message(body, subject=SUBJECT, key=key))


async def consume(ready, folder, invitation, job, sealed=False):
    async with zspa.Node(folder) as node:
        domain = await join(node, invitation, sealed)
        async with AsyncExitStack() as stack:
            names = job.subscription_names()
            subscriptions = [await stack.enter_async_context(domain.subscribe(TOPIC, name)) for name in names]
            ready()
            await asyncio.gather(*(_complete(subscription, job.count) for subscription in subscriptions if job.count))
        return time.monotonic()


async def _complete(subscription, left):
    async for delivery in subscription:
        await delivery.complete()
        if not (left := left - 1):
            break


def peers(job):
    third = replace(job, count=job.count // 3)
    return {
        "Redis Streams": partial(redis_streams.pipeline, third),
        "Redis Streams, bare connections": partial(redis_streams.pipeline_on_bare_connections, third),
        "Redis Streams, Lua batches": partial(redis_streams.pipeline_in_lua, job),
        "NATS JetStream": partial(jetstream.pipeline, third),
        "RabbitMQ quorum queues": partial(rabbitmq.pipeline, replace(job, count=job.count // 10)),
    }


JOB = Pipeline(count=300_000, window=1000)
ROWS = [
    Row(
        "pipeline",
        "256-byte messages, each confirmed from disk with at most 1,000 outstanding, and settled",
        [Figure("throughput", "msg/s", ratio=3)],
        partial(ours, JOB),
        peers(JOB),
    )
]
