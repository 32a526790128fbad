"""The pipeline with one thing changed, against each of the three peers."""

import asyncio
import time
from dataclasses import replace
from functools import partial

import zspa
from benchmarks.broker import Broker
from benchmarks.crowd import shops
from benchmarks.peers import jetstream, rabbitmq, redis_streams
from benchmarks.pipeline import TOPIC, Pipeline
from benchmarks.row import Figure, Row
from benchmarks.rows import pipeline
from benchmarks.slow_disk import on_slow_disk

_LUA = "Redis Streams, Lua batches", redis_streams.pipeline_in_lua
_BARE = "Redis Streams, bare connections", redis_streams.pipeline_on_bare_connections


def from_many_members(job, trial):
    broker = Broker(trial)
    producer = (_produce_as_members, *broker.invite("office", manager=True))
    return job.rate(trial, producer, (pipeline.consume, *broker.invite("billing")))


async def _produce_as_members(ready, folder, invitation, job):
    async with shops(folder, invitation, job.publishers, zspa.Rights(publish=(TOPIC,))) as (_, members):
        ready()
        started = time.monotonic()
        await asyncio.gather(*(pipeline.publish(shop, job) for shop in members))
    return started


def _row(name, about, job, *, nats, rabbit, redis=_LUA, ours=pipeline.ours, disk=partial):
    """`nats` and `rabbit` are the counts for those slower peers, so that each run takes a second or two."""
    peers = {
        redis[0]: partial(redis[1], job),
        "NATS JetStream": partial(jetstream.pipeline, replace(job, count=nats)),
        "RabbitMQ quorum queues": partial(rabbitmq.pipeline, replace(job, count=rabbit)),
    }
    figures = [Figure("throughput", "msg/s", ratio=1)]
    return Row(name, about, figures, disk(partial(ours, job)), {peer: disk(run) for peer, run in peers.items()})


ROWS = [
    _row(
        "default-window",
        "the pipeline with 2,000 outstanding, which is our default",
        Pipeline(300_000),
        nats=50_000,
        rabbit=20_000,
    ),
    _row(
        "large",
        "the pipeline with 64 KB bodies, of which 8 MiB may be unconfirmed",
        Pipeline(4000, body_bytes=65_536, window=128),
        nats=4000,
        rabbit=3000,
        redis=_BARE,
    ),
    _row(
        "keyed",
        "the pipeline with one of 10,000 keys on each message",
        Pipeline(150_000, keys=10_000),
        nats=50_000,
        rabbit=20_000,
    ),
    _row(
        "fan-out",
        "the pipeline to 10 subscriptions, counted in messages published",
        Pipeline(40_000, subscriptions=10),
        nats=10_000,
        rabbit=2000,
    ),
    _row(
        "fan-in",
        "the pipeline from 50 publishers, each on its own connection",
        Pipeline(200_000, publishers=50),
        nats=50_000,
        rabbit=10_000,
        ours=from_many_members,
    ),
    _row(
        "drain",
        "settling a backlog of a million; the slower peers get smaller ones",
        Pipeline(1_000_000, backlog=True),
        nats=100_000,
        rabbit=20_000,
    ),
    _row(
        "slow-disk",
        "the pipeline with 5 ms added to every fsync, for which JetStream does not wait",
        Pipeline(100_000),
        nats=50_000,
        rabbit=10_000,
        disk=lambda contender: partial(on_slow_disk, contender),
    ),
]
