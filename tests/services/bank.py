"""A router, a proxy and services on a real broker, inside the test's process."""

import asyncio
import time
from collections import Counter
from contextlib import AsyncExitStack, closing, suppress

import zspa
from zspa.services.access import Access, CallerEntry, ServiceEntry
from zspa.services.cache import Cache, Policy
from zspa.services.calls import Calls
from zspa.services.proxy import Proxy
from zspa.services.router import Router
from zspa.services.store import Store


class Balance(zspa.Service):
    """Answers while `open` is set."""

    def __init__(self):
        self.asked, self.open = [], asyncio.Event()
        self.open.set()

    async def answer(self, request):
        self.asked.append(request)
        number = len(self.asked)
        await self.open.wait()
        if request.client == "secret" and request.caller != "teller":
            raise zspa.Forbidden("that client is the teller's")
        if request.data == "crash":
            raise KeyError("a password")
        return request.data if request.client == "echo" else f"{request.data} #{number}"


class Bank(AsyncExitStack):
    def __init__(self, broker, folder, sealed):
        super().__init__()
        self.broker, self.sealed, self._folder = broker, sealed, folder
        self.balance, self.policy = Balance(), Policy()
        self.callers = {}
        self.services = {"balance": ServiceEntry(["balance"], sealed), "proxy": ServiceEntry(["cache"], sealed)}

    async def open(self):
        self.bus = await self._member("bus", True)
        self.start(Router(self.bus, Access("bus", self.callers, self.services), Counter()).queue.work())
        self.store = self.enter_context(closing(Store(self._folder / "proxy.sqlite")))
        self.calls = Calls(self.store, Cache(self.store, 10**6), lambda service: self.policy, time.time())
        self.cache = await self.party("cache")
        self.start(Proxy(self.cache, "cache", "bus", self.calls, self.store).work())
        self.provider = await self.party("balance", "balance")
        self.serving = self.start(self.balance.serve(self.provider, "balance", router="bus"))
        self.teller = await self.caller("teller", ["balance", "legacy", "nothing"])

    def start(self, work):
        task = asyncio.create_task(work)
        self.push_async_callback(stop, task)
        return task

    async def party(self, name, group=None):
        """It has every right, and the router trusts it on every topic: neither must be what protects the others."""
        domain = await self._member(name, self.sealed, group)
        if self.sealed:
            await domain.trust(await self.bus.trust_code(), wait=30)
        return domain

    async def caller(self, name, services):
        self.callers[name] = CallerEntry(services, seal=self.sealed)
        return await self.party(name)

    async def dead(self, topic):
        domain = self.bus if topic == "requests" else self.broker.domain
        return [letter async for letter in domain.dead_letters(topic, topic)]

    async def limit(self, topic, max_size="100kB"):
        await self._restart_broker({topic: {"max_size": max_size}})

    async def fill(self, topic, sender):
        """Until the topic takes no more from `sender`."""
        await self.limit(topic)
        for size in (10_000, 1000, 100):
            with suppress(zspa.Full):
                while True:
                    await sender.publish(topic, zspa.Message(bytes(size)))

    async def make_room(self):
        await self._restart_broker({})

    async def _restart_broker(self, topics):
        await self.broker.stop()
        self.broker.settings["topics"] = topics
        await self.broker.start()

    async def _member(self, name, sealed, group=None):
        node = await self.broker.node(name)
        domain = await node.join(await self.broker.invite(name, group=group))
        return await node.seal(domain) if sealed else domain


async def stop(task):
    task.cancel()
    await asyncio.wait([task])
    assert task.cancelled() or task.result() is None


def ask(domain, data="EUR", *, service="balance", client="42", live_time=60, **options):
    return zspa.Caller(domain).call(service, data, client=client, live_time=live_time, **options)
