"""Cache hits, from a caller through the router to the proxy and back: five processes, and three durable publishes."""

import asyncio
import os
import random
import shutil
import time
from contextlib import closing
from functools import partial
from statistics import median

import zspa
from benchmarks.broker import ZSPA_NODE, zspa_node
from benchmarks.peers.jetstream import start_nats
from benchmarks.row import Figure, Row, cost
from benchmarks.trial import free_port
from zspa.services.cache import Cache, Policy
from zspa.services.store import Store

SITE = """
[router.bus]
callers.teller = {{ services = ["balance"], seal = {seal} }}
services.balance = {{}}

[proxy.cache]
seal = {seal}
max_size = "1GB"
"""
ANSWER = "17.50"
LIVE_TIME = 86400
IN_FLIGHT = 200


class Bank:
    """The service itself is not there, so that a miss cannot pass for a hit."""

    def __init__(self, trial, entries, cache, *, sealed=False, engine_url=None):
        self.entries, self._folder, self._sealed = entries, trial.folder, sealed
        port = None if engine_url else free_port()
        bus = (
            f'[domain.bench]\nurl = "{engine_url}"'
            if engine_url
            else f'[broker.bench]\nlisten = "tcp://127.0.0.1:{port}"'
        )
        (trial.folder / "zspa.toml").write_text(bus + SITE.format(seal=str(sealed).lower()))
        (state := trial.folder / "state" / "cache").mkdir(mode=0o700, parents=True)
        with shutil.copy(cache, state / cache.name).open() as copy:
            os.fsync(copy)  # Or writing it out would slow the broker's syncs.
        trial.start(ZSPA_NODE, "-c", "zspa.toml", "run", port=port)
        self._url = (
            f"{engine_url}?member=teller"
            if engine_url
            else zspa_node(self._folder, "invite", "teller", "--publish", "*", "--subscribe", "*")
        )

    async def measure(self, job):
        async with zspa.Node(self._folder / "teller") as node:
            domain = plain = await node.join(self._url)
            if self._sealed:
                domain = await node.seal(plain)
                await domain.trust(zspa_node(self._folder, "trust", "code", "bus", "--topic", "requests"), wait=30)

            async def hit():
                client = str(random.randrange(self.entries))
                assert await zspa.Caller(domain).call("balance", "EUR", client=client, live_time=LIVE_TIME) == ANSWER

            await hit()
            return await job(plain, hit)


def filled_cache(trial, entries):
    path = trial.folder / "proxy.sqlite"
    with closing(Store(path)) as store:
        cache, now = Cache(store, 10**9), time.time()
        for client in range(entries):
            request = zspa.Request("balance", str(client), "EUR", "teller")
            cache.keep(Policy().key_of(request), request, ANSWER, now - 3, now)
        store.commit()
    return path


async def milliseconds(step, count):
    samples = []
    for _ in range(count):
        started = time.perf_counter()
        await step()
        samples.append((time.perf_counter() - started) * 1000)
    return samples


def latency(trial, *, sealed):
    each = trial.scaled(100)

    async def job(domain, hit):
        publishes, hits = [], []
        # In turns, so that a busy spell of the machine hits both alike.
        for _ in range(10):
            publishes += await milliseconds(lambda: domain.publish("plain", zspa.Message(bytes(256))), each)
            hits += await milliseconds(hit, each)
        return {"publish": median(publishes), "hit": median(hits), "hit / publish": median(hits) / median(publishes)}

    return asyncio.run(Bank(trial, 1000, trial.kept(filled_cache, 1000), sealed=sealed).measure(job))


def hits_per_second(trial, entries=1000, start_engine=None):
    each = trial.scaled(75)

    async def job(domain, hit):
        started = time.perf_counter()
        await asyncio.gather(*(milliseconds(hit, each) for _ in range(IN_FLIGHT)))
        return each * IN_FLIGHT / (time.perf_counter() - started)

    with trial.apart() as own:
        bank = Bank(own, entries, trial.kept(filled_cache, entries), engine_url=start_engine and start_engine(own))
        return asyncio.run(bank.measure(job))


def growth(trial):
    small, large = hits_per_second(trial), hits_per_second(trial, trial.scaled(1_000_000))
    return {"with 1,000 entries": small, "with a million": large, "million / thousand": 100 * large / small}


def latency_figures(bound):
    return [cost("publish", "ms"), cost("hit", "ms"), cost("hit / publish", "x", bound=bound)]


ROWS = [
    Row(
        "hit",
        "the median cache hit against one durable publish, one at a time",
        latency_figures(6),
        lambda trial: latency(trial, sealed=False),
    ),
    Row(
        "sealed-hit",
        "the same with the hit sealed on every hop, and the publish not",
        latency_figures(None),
        lambda trial: latency(trial, sealed=True),
    ),
    Row(
        "hits",
        f"cache hits, {IN_FLIGHT} at a time, against the same router and proxy on JetStream",
        [Figure("throughput", "hits/s", ratio=2)],
        hits_per_second,
        {"NATS JetStream": partial(hits_per_second, start_engine=start_nats)},
    ),
    Row(
        "cache-size",
        f"hits on random entries, {IN_FLIGHT} at a time",
        [
            Figure("with 1,000 entries", "hits/s"),
            Figure("with a million", "hits/s"),
            Figure("million / thousand", "%", bound=80),
        ],
        growth,
    ),
]
