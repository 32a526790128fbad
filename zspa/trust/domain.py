"""Sealing as a wrapper around any domain."""

import asyncio
import time
from collections.abc import AsyncIterator, Sequence
from contextlib import suppress
from functools import partial
from typing import Self, Unpack
from urllib.parse import urlsplit

import msgspec

from zspa.actors.node import ActorNode
from zspa.bus.domain import DEFAULT_WINDOW, Domain, Publisher
from zspa.bus.message import Message
from zspa.bus.options import SubscriptionKeywords, subscription_options
from zspa.bus.reports import DeadLetter, SubscriptionReport
from zspa.errors import Error, Full, Invalid
from zspa.identity.keys import Identity
from zspa.trust.keyring import DEFAULT_ROTATION_SECONDS
from zspa.trust.memory import Memory, erase_temporary
from zspa.trust.origins import Claims, Origin, TopicReader
from zspa.trust.proofs import MAX_LEAVES
from zspa.trust.publisher import SealedPublisher, check_sealable
from zspa.trust.recipients import Recipients
from zspa.trust.refusals import KeyMissing, Refused
from zspa.trust.relations import Relations, listed
from zspa.trust.remarks import Remarks
from zspa.trust.reports import Waiting
from zspa.trust.sealing import Sealer, is_sealed
from zspa.trust.store import KeyringStore
from zspa.trust.subscription import Intake, SealedSubscription


def server_of(url: str) -> str:
    """What tells one domain from another whatever each calls itself: the pinned key, or else the place."""
    try:
        parts = urlsplit(url.strip())
    except ValueError:
        raise Invalid("the invitation or URL is mistyped; copy it again, whole") from None
    place = parts.netloc.rpartition("@")[2].lower() + parts.path
    return parts.username if parts.scheme == "zspa" and parts.username else place


class SealedDomain(Relations, Domain):
    """A domain that can neither read nor forge what passes through it. Get one from `Node.seal`."""

    rotate_after: float = DEFAULT_ROTATION_SECONDS
    """The age in seconds at which a key is replaced."""
    strict_subjects = False
    """Whether every subject with a dot must end in its signer's name, as those of agents do."""

    def __init__(self, plain: Domain, identity: Identity, store: KeyringStore, *, label: str, name: str) -> None:
        super().__init__(plain, identity, store, label=label, name=name)
        self.remarks = Remarks(identity)
        self.recipients = Recipients(self._keyring)
        self.consumers: set[SealedSubscription] = set()
        self._sealers: dict[str, Sealer] = {}
        self._memories: dict[tuple[str, str], Memory] = {}
        self._closed = False
        erase_temporary(store)

    @classmethod
    async def around(cls, plain: Domain, node: ActorNode, *, label: str, name: str) -> Self:
        """Open the node's keyring for `label`, in which we are `name`. Needs no connection."""
        store = await asyncio.to_thread(KeyringStore, node.folder, node.secrets, label)
        try:
            sealed = cls(plain, node.identity, store, label=label, name=name)
        except BaseException:
            store.close()
            raise
        node.on_close(sealed.close)
        return sealed

    @property
    def name(self) -> str:
        return self.plain.name

    @property
    def member(self) -> str:
        """Our name in the domain, by which peers know us. Known without a connection."""
        return self._keyring.name

    @property
    def url(self) -> str:
        return self.plain.url

    @property
    def history(self) -> str:
        return self.plain.history

    @property
    def problem(self) -> Error | None:
        return self.plain.problem

    @property
    def timeout(self) -> float:
        return self.plain.timeout

    @timeout.setter
    def timeout(self, seconds: float) -> None:
        self.plain.timeout = seconds

    async def connected(self) -> None:
        await self.plain.connected()

    def publisher(self, topic: str, window: int = DEFAULT_WINDOW, *, seal: bool = True) -> Publisher:
        if not seal:
            return self.plain.publisher(topic, window)
        batch = max(1, min(MAX_LEAVES, window // 2))
        plain = self.plain.publisher(topic, window - batch + 1)
        return SealedPublisher(plain, partial(self._sealer, topic), self._begin_publishing(topic), batch)

    async def seal_each(self, topic: str, messages: Sequence[Message]) -> list[Message | Error]:
        """Each ready for `plain`, or why it cannot be sealed. They share signatures, yet each opens alone."""
        claims = self._begin_publishing(topic)
        outcomes: list[Message | Error] = [*messages]
        sealable = []
        for position, message in enumerate(messages):
            try:
                check_sealable(message, claims)
                sealable.append(position)
            except Error as error:
                outcomes[position] = error
        sealer = await self._sealer(topic)
        for start in range(0, len(sealable), MAX_LEAVES):
            batch = sealable[start : start + MAX_LEAVES]
            for position, sealed in zip(batch, sealer.seal([messages[each] for each in batch]), strict=True):
                outcomes[position] = sealed
        return outcomes

    def subscribe(
        self,
        topic: str,
        name: str | None = None,
        *,
        accept_unsealed: bool = False,
        subjects: Sequence[str] | str = "*",
        **options: Unpack[SubscriptionKeywords],
    ) -> SealedSubscription:
        """Delivers only what a peer trusted on `topic` sealed and, with `accept_unsealed`, what nobody did.

        A message that fits none of `subjects` is not waited for or dead-lettered, but discarded, if it does not open.
        """
        plain = self.plain.subscribe(topic, name, **options)
        self.exchange.subscribes.add(topic)
        memory = self._memory(topic, name) if name else Memory(self._store, topic, None)
        intake = Intake(accept_unsealed, listed(subjects), subscription_options(options).max_lock)
        return SealedSubscription(self, plain, self._reader(topic), memory, intake)

    def open(self, topic: str, message: Message) -> Message:
        """A message as its sender wrote it, for a person to look at. Raises why it cannot be opened."""
        return self._reader(topic).open(message)[0] if is_sealed(message) else message

    def open_dead_letter(self, letter: DeadLetter) -> DeadLetter:
        """The dead letter, with as much of its description and message as we can read."""
        reason, description = self.remarks.open(letter.message.id, letter.description)
        message = self._open_if_possible(letter.topic, letter.message)
        return msgspec.structs.replace(letter, reason=reason or letter.reason, description=description, message=message)

    async def waiting(self) -> list[Waiting]:
        """Whose messages are deferred because we lack their trust or their key."""
        waiting = []
        for report in await self.plain.subscriptions():
            if report.deferred and not report.temporary:
                headings, reader = self._memory(report.topic, report.name).waiting, self._reader(report.topic)
                waiting += [
                    Waiting(report.topic, report.name, sender, count)
                    for sender, count in sorted(report.deferred.items())
                    if count and sender in headings and reader.lacks_key(headings[sender])
                ]
        return waiting

    async def peek(self, topic: str, subscription: str | None = None, count: int = 10) -> list[Message]:
        """What cannot be opened is left sealed."""
        return [self._open_if_possible(topic, message) for message in await self.plain.peek(topic, subscription, count)]

    async def subscriptions(self, topic: str | None = None) -> list[SubscriptionReport]:
        return await self.plain.subscriptions(topic)

    async def delete_subscription(self, topic: str, name: str) -> None:
        await self.plain.delete_subscription(topic, name)
        self._memory(topic, name).erase()

    async def dead_letters(
        self, topic: str, subscription: str, ids: Sequence[str] | None = None
    ) -> AsyncIterator[DeadLetter]:
        async for letter in self.plain.dead_letters(topic, subscription, ids):
            yield self.open_dead_letter(letter)

    async def replay(self, topic: str, subscription: str, ids: Sequence[str] | None = None) -> int:
        return await self.plain.replay(topic, subscription, ids)

    async def purge(self, topic: str, subscription: str, ids: Sequence[str] | None = None) -> int:
        return await self.plain.purge(topic, subscription, ids)

    async def close(self) -> None:
        if self._closed:
            return
        self._closed = True
        try:
            await self.backplane.close()
            for memory in (*self._memories.values(), *(each.memory for each in self.consumers)):
                memory.put_away()
        finally:
            await self.plain.close()
            self._store.close()

    def _begin_publishing(self, topic: str) -> Claims:
        self.exchange.publishes.add(topic)
        return Claims(self._keyring, Origin(self.member, self.id), strict=self.strict_subjects)

    async def _sealer(self, topic: str) -> Sealer:
        """A key is on disk, and posted to its readers, before anything is sealed with it."""
        while True:
            key = self._keyring.key_for(topic, time.time(), self.rotate_after)
            if (sealer := self._sealers.get(topic)) and sealer.key is key:
                return sealer
            self._store.save(self._keyring)
            with suppress(Full):  # A flooded backplane delays the key, and need not delay the messages too.
                await self.backplane.catch_up()
            if self._keyring.own.current[topic] == key.id:
                sealer = self._sealers[topic] = Sealer(self._keyring.identity, key)
                return sealer

    async def _after_turn(self) -> None:
        await super()._after_turn()
        for subscription in list(self.consumers):
            await subscription.wake_if_keys_came()

    def _reader(self, topic: str) -> TopicReader:
        return TopicReader(self._keyring, topic, strict=self.strict_subjects)

    def _memory(self, topic: str, subscription: str) -> Memory:
        if (topic, subscription) not in self._memories:
            self._memories[topic, subscription] = Memory(self._store, topic, subscription)
        return self._memories[topic, subscription]

    def _open_if_possible(self, topic: str, message: Message) -> Message:
        try:
            return self.open(topic, message)
        except (KeyMissing, Refused):
            return message
