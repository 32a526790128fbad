"""Making, listing, replaying and purging dead letters, and how that grows from 10,000 of them to 100,000."""

import time

import zspa
from benchmarks.broker import Broker, memory_samples
from benchmarks.growth import growth_figures, with_growth
from benchmarks.pipeline import TOPIC, Pipeline
from benchmarks.row import Row
from benchmarks.rows.pipeline import publish

_STEPS = ["making", "listing", "replaying", "purging"]
_MEMORY = "most memory of the broker"


def dead_letters(trial):
    return with_growth(*(_measure(trial, trial.scaled(count)) for count in (10_000, 100_000)))


def _measure(outer, count):
    with outer.apart() as trial:
        broker = Broker(trial)
        with memory_samples(broker.process) as memory:
            [seconds] = trial.together((_go_through, *broker.invite("billing"), count))
    return seconds | {_MEMORY: max(memory)}


async def _go_through(ready, folder, invitation, count):
    async def make():
        async with domain.subscribe(TOPIC, "billing") as orders:
            for _ in range(count):
                await (await anext(orders)).dead_letter("unknown customer", "the order names a customer that we lack")
        return count

    async def read():
        return sum([1 async for _ in domain.dead_letters(TOPIC, "billing")])

    async def timed(step):
        started = time.monotonic()
        assert await step == count
        return time.monotonic() - started

    async with zspa.Node(folder) as node:
        domain = await node.join(invitation)
        await publish(domain, Pipeline(count))
        seconds = [await timed(make()), await timed(read()), await timed(domain.replay(TOPIC, "billing"))]
        await make()
        return dict(zip(_STEPS, [*seconds, await timed(domain.purge(TOPIC, "billing"))], strict=True))


ROWS = [
    Row(
        "dead-letters",
        "100,000 dead letters, and the growth from a tenth of that",
        growth_figures(dict.fromkeys(_STEPS, "s") | {_MEMORY: "MB"}),
        dead_letters,
    )
]
