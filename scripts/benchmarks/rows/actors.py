"""Actors: `tell` and `ask`, within a process and between two, and many actors in one node."""

import asyncio
import time
from statistics import median

import psutil

import zspa
from benchmarks.broker import resident_megabytes
from benchmarks.growth import growth_figures, with_growth
from benchmarks.peers import actor_systems, nats_requests
from benchmarks.peers.jetstream import start_nats
from benchmarks.row import Figure, Row, cost
from benchmarks.trial import free_port

TELLS, ASKS, CROWD = 500_000, 5_000, 10_000


class Counter(zspa.Actor):
    total = 0

    @zspa.handler
    async def add(self, amount: int) -> int:
        self.total += amount
        return self.total

    @zspa.handler
    async def finish(self) -> None:
        self.stop()


async def _tell(counter, count):
    started = time.monotonic()
    for _ in range(count):
        await counter.tell(Counter.add, 1)
    assert await counter.ask(Counter.add, 0) == count
    return count / (time.monotonic() - started)


async def _ask(counter, count):
    seconds = []
    for _ in range(count):
        started = time.perf_counter()
        await counter.ask(Counter.add, 1)
        seconds.append(time.perf_counter() - started)
    return seconds


async def _within_a_process(ready, count):
    async with zspa.Node() as node:
        return await _tell(await node.spawn(Counter), count)


def _between_processes(trial, job, count):
    host, caller, listen = trial.folder / "host", trial.folder / "caller", f"tcp://127.0.0.1:{free_port()}"

    async def introduce():
        async with zspa.Node(host, listen=listen) as hosting, zspa.Node(caller) as calling:
            return f"{hosting.address}/counter", calling.public_key

    address, key = asyncio.run(introduce())
    return trial.together((_host, host, listen, key), (_call, caller, address, job, trial.scaled(count)))[1]


async def _host(ready, folder, listen, key):
    async with zspa.Node(folder, listen=listen) as node:
        node.allow(key)
        counter = await node.spawn(Counter, name="counter")
        ready()
        await counter.stopped()


async def _call(ready, folder, address, job, count):
    async with zspa.Node(folder) as node:
        counter = node.ref(address)
        ready()
        await counter.ask(Counter.add, 0)
        result = await job(counter, count)
        await counter.ask(Counter.finish)
        return result


def _alone(job, count):
    return lambda trial: trial.together((job, trial.scaled(count)))[0]


def _microseconds(contender):
    return lambda trial: median(contender(trial)) * 1e6


def _nats_ask(trial):
    job = start_nats(trial), trial.scaled(ASKS)
    return trial.together((nats_requests.answer, *job), (nats_requests.ask, *job))[1]


async def _crowd(ready, count):
    process = psutil.Process()
    async with zspa.Node() as node:
        before, started = resident_megabytes(process), time.monotonic()
        counters = [await node.spawn(Counter) for _ in range(count)]
        for counter in counters:
            assert await counter.ask(Counter.add, 1) == 1
        megabytes = resident_megabytes(process) - before
    return {"time": time.monotonic() - started, "memory": megabytes}


def many_actors(trial):
    return with_growth(*(_alone(_crowd, size)(trial) for size in (CROWD / 10, CROWD)))


ROWS = [
    Row(
        "tell",
        "`tell` to an actor in another process, until all are handled",
        [Figure("throughput", "msg/s", ratio=20)],
        lambda trial: _between_processes(trial, _tell, TELLS),
        {"Thespian": _alone(actor_systems.thespian_tell, TELLS // 25)},
    ),
    Row(
        "local-tell",
        "`tell` within a process, until all are handled",
        [Figure("throughput", "msg/s", ratio=2)],
        _alone(_within_a_process, TELLS),
        {"Pykka": _alone(actor_systems.pykka_tell, TELLS)},
    ),
    Row(
        "ask",
        "`ask` to an actor in another process, one at a time",
        [cost("median", "µs", ratio=1)],
        _microseconds(lambda trial: _between_processes(trial, _ask, ASKS)),
        {
            "NATS request and reply": _microseconds(_nats_ask),
            "Thespian": _microseconds(_alone(actor_systems.thespian_ask, ASKS // 5)),
        },
    ),
    Row(
        "many-actors",
        "10,000 actors in a node are started, asked once and stopped",
        growth_figures({"time": "s", "memory": "MB"}),
        many_actors,
    ),
]
