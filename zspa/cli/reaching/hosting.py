"""Puts one actor of a file on a node, in a process of its own or inside a command."""

import asyncio
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager
from pathlib import Path
from typing import TYPE_CHECKING

from zspa.actors.node import ActorNode
from zspa.actors.ref import Ref
from zspa.cli.reaching.delegate import Delegate
from zspa.cli.reaching.operator_key import OperatorKey
from zspa.cli.reaching.presence import Presence
from zspa.identity.folder import FolderLock
from zspa.identity.secrets import SecretStore
from zspa.kinds.contact import Contact
from zspa.kinds.neighbours import introduce_neighbours
from zspa.kinds.site import Place, Site
from zspa.sqlite import require_sqlite

if TYPE_CHECKING:
    from zspa.kinds.settings import KindSettings


@asynccontextmanager
async def hosted(site: Site, name: str, settings: "KindSettings", secrets: SecretStore) -> AsyncIterator[Ref]:
    """The actor, started but not told to `begin`, where commands can find it."""
    require_sqlite()
    presence = Presence(site.folder(name))
    # Looked at first, or the actor would find its own port taken by the process that is just leaving.
    FolderLock(presence.folder).release()
    with OperatorKey(Path(site.state)) as key:
        operator = (await key.identity()).public.public_key
        actor = settings.build(Place(site, name, operator))
        listen, advertise = actor.listen_on() or ("tcp://127.0.0.1:0", None)
        async with ActorNode(presence.folder, listen=listen, advertise=advertise, secrets=secrets) as node:
            node.allow(operator, shared=True)
            introduce_neighbours(node, site)
            ref = await node.spawn(actor, name=name)
            await node.spawn(Delegate(actor), name=Delegate.name_beside(name))
            Contact(node.local_address).write(presence.folder)
            try:
                with presence.serving() as serving:
                    serving.sign()
                    await serving.wait(shared=False)
                    yield ref
            finally:
                await _answer_the_last(presence)


async def _answer_the_last(presence: Presence) -> None:
    """Commands ask nothing new of an actor that is not served, but some may be waiting for an answer."""
    if not ((task := asyncio.current_task()) and task.cancelling()):
        with presence.asking() as asking:
            await asking.wait(shared=False)
