"""Keeps one topic moving one way, whatever is down in the meantime."""

import asyncio
import logging
from collections.abc import Callable
from contextlib import suppress

import msgspec

from zspa.bridge.carrier import BATCH, Carrier
from zspa.bridge.senders import RecentSenders
from zspa.bridge.settings import Way
from zspa.bus.domain import Domain, Subscription
from zspa.bus.names import BACKPLANE
from zspa.bus.options import SubscriptionKeywords
from zspa.errors import Error, Invalid, NotFound
from zspa.formats import Format
from zspa.identity.files import write_private
from zspa.kinds.duty import Duty
from zspa.kinds.site import Place

log = logging.getLogger(__name__)

_LOOK_AT_TARGET_SECONDS = 5.0
_LOCK_SECONDS = 7 * 24 * 3600.0


class _Target(msgspec.Struct):
    history: str
    repeating: bool = False
    """It has lost messages, and has not yet been sent all that the source keeps."""


def _history_of(domain: Domain) -> str:
    """A domain that was set up afresh, and joined again, differs in its identity alone."""
    return f"{domain.identity} {domain.history}"


def _subscribe(source: Domain, topic: str, name: str, repeating: bool) -> Subscription:
    """A batch keeps its locks however slow the line is, since a publisher gives up by itself once nothing moves."""
    options = SubscriptionKeywords(
        prefetch=3 * BATCH, expired="discard" if topic == BACKPLANE or repeating else "dead-letter"
    )
    try:
        return source.subscribe(topic, name, **(options | {"max_lock": _LOCK_SECONDS}))
    except Invalid:
        # RabbitMQ allows no lock so long.
        return source.subscribe(topic, name, **options)


class Crossing(Duty):
    def __init__(self, way: Way, find: Callable[[str], Domain], place: Place) -> None:
        super().__init__(f"carrying {way.topic} to {way.target}")
        name = f"{way.target} {way.topic}"
        self.way, self.carrier = way, Carrier(way.topic, RecentSenders(place.folder / "senders" / name))
        self._find = find
        self._history_file = place.folder / "histories" / name

    async def serve(self) -> None:
        await self.cross(forever=True)

    async def cross(self, *, forever: bool) -> None:
        source = self._find(self.way.source)
        await source.connected()
        name = f"{source.member}.{self.way.target}"
        while not await self._carry(source, name, forever=forever, repeating=False):
            await self._repeat(source, f"{name}.carried-again")

    async def _repeat(self, source: Domain, name: str) -> None:
        """Through a subscription of its own, since the usual one has dead letters and old messages to keep."""
        topic, target = self.way.topic, self._find(self.way.target)
        if self._recall(target).history != _history_of(target):
            log.warning("%s has lost messages; carrying all that %s keeps of %s again", target.name, source.name, topic)
            with suppress(NotFound):
                await source.delete_subscription(topic, name)
            self._note(_Target(_history_of(target), repeating=True))
        if await self._carry(source, name, forever=False, repeating=True):
            if refused := sum(report.dead for report in await source.subscriptions(topic) if report.name == name):
                log.warning(
                    "%s has refused %d of the messages of %s that were carried again", target.name, refused, topic
                )
            await source.delete_subscription(topic, name)
            self._note(_Target(self._recall(target).history))

    async def _carry(self, source: Domain, name: str, *, forever: bool, repeating: bool) -> bool:
        """Until there is no more, and then True; or False as soon as the target needs something else."""
        topic = self.way.topic
        # The subscription comes first, so that the source keeps everything while the target is away.
        async with _subscribe(source, topic, name, repeating) as subscription:
            try:
                target = self._find(self.way.target)
                await target.connected()
                # The agents behind the bridge cannot see that the history has changed, and so would not publish again.
                while self._recall(target) == _Target(_history_of(target), repeating):
                    if not await self._carry_next(subscription, source, target, forever):
                        return True
                return False
            except Error as error:
                # Left without an exception, the subscription gives back what is in hand at the cost of no attempt.
                failure = error
        raise failure

    async def _carry_next(self, subscription: Subscription, source: Domain, target: Domain, forever: bool) -> bool:
        """Says whether to go on."""
        if not (deliveries := await subscription.poll(BATCH)):
            self.recovered()
            if not forever:
                return False
            try:
                async with asyncio.timeout(_LOOK_AT_TARGET_SECONDS):
                    deliveries = await subscription.receive(BATCH)
            except TimeoutError:
                await target.connected()
                return True
        await self.carrier.carry(deliveries, source, target)
        self.recovered()
        return True

    def _recall(self, target: Domain) -> _Target:
        file = self._history_file
        if not file.exists():
            self._note(_Target(_history_of(target)))
        try:
            return Format.BRIDGE_HISTORY.decode(file.read_bytes(), _Target, file)
        except msgspec.DecodeError:
            return _Target("")

    def _note(self, target: _Target) -> None:
        write_private(self._history_file, Format.BRIDGE_HISTORY.encode(target))
