"""Publishes many messages from one task, and tells how each of them fared."""

import asyncio
from collections import defaultdict
from collections.abc import Callable, Sequence

import msgspec

from zspa.actors.tasks import all_of
from zspa.bus.domain import Domain, Publisher
from zspa.bus.message import Message
from zspa.errors import Error, TimedOut, Unreachable
from zspa.trust.domain import SealedDomain

_SILENCE = (Unreachable, TimedOut)
"""They leave open what was stored, and each further message would wait as long for the same."""


class Posting(msgspec.Struct):
    """A message that is ready to be published."""

    domain: Domain
    topic: str
    message: Message
    stored: Callable[[], None] | None = None
    """Called once it is on disk."""
    instead: Callable[[Error], "Posting"] | None = None
    """Given why it failed, returns what to publish in its place, or raises."""

    async def send(self) -> None:
        if failures := await send_together([self]):
            raise failures[0]


async def send_together(postings: Sequence[Posting]) -> dict[int, Error]:
    """Returns why some failed, by their positions. The others are on disk, or what stands in for them is."""
    runs: defaultdict[tuple[Domain, str], dict[int, Message]] = defaultdict(dict)
    for position, posting in enumerate(postings):
        runs[posting.domain, posting.topic][position] = posting.message
    failures: dict[int, Error] = {}
    for (domain, topic), messages in runs.items():
        failures |= await _publish(domain, topic, messages)
    for position, posting in enumerate(postings):
        if posting.stored and position not in failures:
            posting.stored()

    async def substitute(position: int) -> None:
        if instead := postings[position].instead:
            try:
                await instead(failures.pop(position)).send()
            except Error as error:
                failures[position] = error

    if failures:
        # Side by side, since each may go to a topic of its own.
        await all_of(map(substitute, [*failures]))
    return failures


async def _publish(domain: Domain, topic: str, messages: dict[int, Message]) -> dict[int, Error]:
    """Each has a publisher of its own, since a shared one would not say which were stored before a refusal."""
    ready: Sequence[Message | Error] = [*messages.values()]
    if isinstance(domain, SealedDomain):
        try:
            ready = await domain.seal_each(topic, [*messages.values()])
        except Error as error:
            return dict.fromkeys(messages, error)
        domain = domain.plain
    failures: dict[int, Error] = {}
    publishers: dict[int, Publisher] = {}
    for position, message in zip(messages, ready, strict=True):
        if isinstance(message, Error):
            failures[position] = message
            continue
        try:
            publisher = domain.publisher(topic)
            await publisher.send(message)
            publishers[position] = publisher
        except _SILENCE as error:
            return dict.fromkeys(messages, error) | failures
        except Error as error:
            failures[position] = error
    for position, publisher in publishers.items():
        try:
            await publisher.flush()
        except _SILENCE as error:
            return {later: error for later in publishers if later >= position} | failures
        except Error as error:
            failures[position] = error
    return failures


class Courier:
    """Sends together what it is given in one turn of the loop, for those who need to hear only of a failure."""

    def __init__(self) -> None:
        self._postings: list[Posting] = []
        self._listeners: list[Callable[[Error], None]] = []
        self._tasks: set[asyncio.Task[None]] = set()

    def add(self, posting: Posting, failed: Callable[[Error], None]) -> None:
        if not self._postings:
            self._tasks.add(task := asyncio.create_task(self._send()))
            task.add_done_callback(self._tasks.discard)
        self._postings.append(posting)
        self._listeners.append(failed)

    def give_up(self) -> None:
        """What has not left yet never will, and nobody hears of it."""
        self._postings, self._listeners = [], []
        for task in self._tasks:
            task.cancel()

    async def _send(self) -> None:
        postings, listeners, self._postings, self._listeners = self._postings, self._listeners, [], []
        for position, error in (await send_together(postings)).items():
            listeners[position](error)
