"""Many members of one broker in one process, each with a node and a connection of its own."""

import asyncio
from contextlib import AsyncExitStack, asynccontextmanager

import zspa

_AT_ONCE = 25


@asynccontextmanager
async def joined(members):
    """A node and its domain for each folder and invitation. They start and end side by side."""
    stacks, room = [AsyncExitStack() for _ in members], asyncio.Semaphore(_AT_ONCE)

    async def join(stack, folder, invitation):
        async with room:
            node = await stack.enter_async_context(zspa.Node(folder))
            return node, await node.join(invitation)

    try:
        yield await asyncio.gather(*(join(stack, *member) for stack, member in zip(stacks, members, strict=True)))
    finally:
        await asyncio.gather(*(stack.aclose() for stack in stacks))


async def invite_shops(office, folder, count, rights):
    """The folder, beside `folder`, and the invitation of each."""
    names = (f"shop-{number}" for number in range(count))
    return [(folder.with_name(name), await office.invite(name, rights)) for name in names]


@asynccontextmanager
async def shops(folder, invitation, count, rights):
    """The domain of the manager who has the invitation, and those of the shops that it has invited."""
    async with (
        joined([(folder, invitation)]) as [(_, office)],
        joined(await invite_shops(office, folder, count, rights)) as members,
    ):
        yield office, [domain for _, domain in members]
