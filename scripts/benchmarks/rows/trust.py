"""A head office that pairs with its shops, hears from each, revokes one, and is heard by the rest under a new key."""

import asyncio
import time

import psutil

import zspa
from benchmarks.broker import Broker, memory_samples, resident_megabytes
from benchmarks.crowd import invite_shops, joined
from benchmarks.growth import growth_figures, with_growth
from benchmarks.row import Row
from zspa.bus.names import BACKPLANE

_PEERS = 100
_MESSAGES = 100
_TOPICS = ["sales", "prices"]
_TIME, _OFFICE, _SHOP, _STORED = "time", "head office's CPU", "one shop's CPU", "stored on the backplane"
_OFFICE_MEMORY, _BROKER_MEMORY = "head office's memory", "most memory of the broker"
_COSTS = {_TIME: "s", _OFFICE: "s", _SHOP: "s", _STORED: "MB", _OFFICE_MEMORY: "MB", _BROKER_MEMORY: "MB"}


def peers(trial):
    return with_growth(*(_fleet(trial, max(2, trial.scaled(_PEERS) // 10) * times) for times in (1, 10)))


def _fleet(outer, count):
    with outer.apart() as trial:
        broker = Broker(trial)
        office = broker.invite("office", manager=True)
        shops, codes = asyncio.run(_invite(*office, count))
        with memory_samples(broker.process) as memory:
            costs, shops_seconds = trial.together((_office, *office, count), (_shops, shops, codes))
    return costs | {_SHOP: shops_seconds / count, _BROKER_MEMORY: max(memory)}


async def _invite(folder, invitation, count):
    """Each shop's folder and invitation, and a trust code for each."""
    rights = zspa.Rights(publish=("sales",), subscribe=("prices",))
    async with zspa.Node(folder) as node:
        office = await node.seal(await node.join(invitation))
        shops = await invite_shops(office.plain, folder, count, rights)
        return shops, [await office.trust_code(_TOPICS) for _ in shops]


async def _office(ready, folder, invitation, count):
    async with zspa.Node(folder) as node:
        office = await node.seal(await node.join(invitation))
        async with office.subscribe("sales", "office") as sales:
            await asyncio.to_thread(ready)
            started, cpu = time.monotonic(), time.process_time()
            await _take(sales, count * _MESSAGES)
            await office.revoke("shop-0")
            await _send(office, "prices", _MESSAGES)
            await _take(sales, count - 1)
        costs = {_TIME: time.monotonic() - started, _OFFICE: time.process_time() - cpu}
        [backplane] = [topic for topic in await office.plain.topics() if topic.name == BACKPLANE]
        return costs | {_STORED: backplane.size_bytes / 1e6, _OFFICE_MEMORY: resident_megabytes(psutil.Process())}


async def _shops(ready, shops, codes):
    async def trade(shop, code):
        async with shop.subscribe("prices", shop.member) as prices:
            await shop.trust(code, _TOPICS, wait=60)
            await _send(shop, "sales", _MESSAGES)
            if shop.member != "shop-0":
                await _take(prices, _MESSAGES)
                await _send(shop, "sales", 1)

    async with joined(shops) as members:
        sealed = [await node.seal(domain) for node, domain in members]
        await asyncio.to_thread(ready)
        cpu = time.process_time()
        await asyncio.gather(*map(trade, sealed, codes))
        return time.process_time() - cpu


async def _send(domain, topic, count):
    async with domain.publisher(topic) as publisher:
        for _ in range(count):
            await publisher.send(zspa.Message(bytes(256), subject=f"Note.{domain.member}"))


async def _take(subscription, count):
    for _ in range(count):
        await (await anext(subscription)).complete()


ROWS = [
    Row(
        "peers",
        f"{_PEERS} trusted peers pair, exchange messages and follow a revocation; and the growth from a tenth of them",
        growth_figures(_COSTS),
        peers,
    )
]
