"""Many members of one broker in one process, each with a node and a connection of its own."""

import asyncio
from contextlib import asynccontextmanager

import zspa

_AT_ONCE = 25


@asynccontextmanager
async def shops(folder, invitation, count, rights):
    """The domain of the manager who has the invitation, and those of the shops that it has invited."""
    nodes, room = [], asyncio.Semaphore(_AT_ONCE)

    async def join(name):
        async with room:
            nodes.append(node := await zspa.Node(folder.with_name(name)).__aenter__())
            return await node.join(await office.invite(name, rights))

    async with zspa.Node(folder) as manager:
        office = await manager.join(invitation)
        try:
            yield office, await asyncio.gather(*(join(f"shop-{number}") for number in range(count)))
        finally:
            await asyncio.gather(*(node.__aexit__(None, None, None) for node in nodes))
