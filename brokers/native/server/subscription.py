"""A subscription's rules: who gets which message, and what each way of settling it does."""

import math
from collections import deque
from functools import cached_property
from random import Random

import msgspec

from brokers.native.protocol import BATCH_MESSAGES, Deliver, Report, SettleAction, Settlement, Suspicion
from brokers.native.server.aside import Aside, Item, State
from brokers.native.server.backlog import Backlog, Run
from brokers.native.server.clock import Clock
from brokers.native.server.log import Log
from brokers.native.server.offsets import Offsets
from brokers.native.server.selection import Selection
from brokers.native.server.session import Consumer
from zspa.bus.options import SubscriptionOptions
from zspa.bus.settling import MAX_DISCARD_REASONS, back_off

_STEPS_PER_TURN = 256
_MOST_SUSPECTS_AT_ONCE = 100


class SubscriptionRecord(msgspec.Struct, array_like=True):
    topic: int
    name: str
    owner: str
    temporary: bool
    options: SubscriptionOptions
    cursor: int
    open: list[tuple[int, int]] = []
    suspects: dict[int, Suspicion] = {}
    """What a consumer held when it died."""
    round: int = 0
    completed: int = 0
    discarded: dict[str, int] = {}


class Subscription:
    def __init__(
        self, subscription_id: int, record: SubscriptionRecord, log: Log, aside: Aside, clock: Clock, random: Random
    ) -> None:
        self.id, self.record, self.log, self.aside = subscription_id, record, log, aside
        self.selection = Selection(record.options.subject, record.options.properties)
        self.consumers: deque[Consumer] = deque()
        self.changed = False
        self.abandoned_at = clock.now
        self._clock, self._random = clock, random
        self._quiet_until = -math.inf

    @cached_property
    def backlog(self) -> Backlog:
        """Made on first use, so that a start does not read every subscription's messages."""
        record = self.record
        return Backlog(
            self.log, self.aside, self._clock, self.selection, record.cursor, Offsets(record.open), record.round
        )

    @property
    def keep_from(self) -> int:
        """The first offset that it needs of the log, as of its last snapshot."""
        return self.record.open[0][0] if self.record.open else self.record.cursor

    def snapshot(self) -> SubscriptionRecord:
        record, backlog = self.record, self.backlog
        record.cursor, record.open, record.round = backlog.cursor, backlog.open.runs(), backlog.round
        self.changed = False
        return record

    def reconfigure(self, options: SubscriptionOptions) -> None:
        self.record.options = options
        self.backlog.selection = self.selection = Selection(options.subject, options.properties)
        self.changed = True

    def attach(self, consumer: Consumer, holding: list[tuple[int, int]], resumes: bool) -> list[int]:
        """Returns those of `holding` that it may not keep."""
        self.consumers.append(consumer)
        backlog, lost = self.backlog, []
        ready = set(backlog.ready) if holding else set()
        for offset, attempt in holding:
            # Its disappearance may have been counted as an attempt.
            fitting = (attempt - 1, attempt) if offset in self.record.suspects else (attempt - 1,)
            if (offset in ready and backlog.item(offset).attempts in fitting) or backlog.reclaim(offset, fitting):
                consumer.held.add(offset)
                ready.discard(offset)
                if (item := backlog.item(offset)).attempts == attempt:
                    item.attempts -= 1
                    self.aside.put(item, State.LOADED)
            elif offset in backlog.open or offset >= backlog.cursor or self.aside.state_of(offset):
                lost.append(offset)
        if consumer.held:
            backlog.ready = deque(offset for offset in backlog.ready if offset not in consumer.held)
        if resumes and self.record.suspects:
            # The consumer is alive after all, so no message killed it.
            self.record.suspects.clear()
            self.changed = True
        return lost

    def detach(self, consumer: Consumer, *, died: bool) -> None:
        self.consumers.remove(consumer)
        self.abandoned_at, self._quiet_until = self._clock.now, -math.inf
        if died and consumer.held:
            self._blame(consumer)
        self.backlog.release(consumer.held)

    def settle(self, consumer: Consumer, report: Report) -> None:
        consumer.in_hand, consumer.silent_seconds = report.in_hand, 0.0
        consumer.credit_messages, consumer.credit_bytes = report.credit_messages, report.credit_bytes
        if completed := consumer.held.intersection(report.completed):
            consumer.held -= completed
            self.backlog.remove(sorted(completed))
            self.record.completed += len(completed)
            self.changed = True
        for settlement in report.settlements:
            if settlement.offset in consumer.held:
                consumer.held.remove(settlement.offset)
                self._apply(settlement)
        if suspects := self.record.suspects:
            for offset in [*completed, *(settlement.offset for settlement in report.settlements)]:
                suspects.pop(offset, None)
        if report.wake_deferred:
            self.backlog.wake_deferred()
            self.changed = True

    def dispatch(self) -> bool:
        """Deliver to the consumers in turn. Says whether it stopped only to give others a turn."""
        backlog, steps = self.backlog, 0
        while steps < _STEPS_PER_TURN and (consumer := self._next_consumer()):
            room = min(consumer.room, BATCH_MESSAGES)
            if not backlog.ready and not backlog.fill(room):
                return False
            self.changed = True
            steps += 1
            if backlog.ready:
                share = min(room, math.ceil(len(backlog.ready) / len(self.consumers)))
                taken = backlog.take(share, self.record.suspects)
                if isinstance(taken, Run):
                    self._deliver(consumer, taken)
                else:
                    self._drop_unusable(taken)
        return steps == _STEPS_PER_TURN

    def sweep(self) -> bool:
        """Expire messages at the front while nobody asks for any. Says whether there is more to do."""
        if self._clock.now < self._quiet_until or any(consumer.room for consumer in self.consumers):
            return False
        backlog = self.backlog
        for _ in range(_STEPS_PER_TURN):
            if not backlog.ready:
                if not backlog.fill(1):
                    return False
                self.changed = True
            elif (item := backlog.item(backlog.ready[0])).expires <= self._clock.now:
                backlog.ready.popleft()
                self._drop_unusable(item)
            else:
                self._quiet_until = -math.inf if self.consumers else item.expires
                return False
        return True

    def _next_consumer(self) -> Consumer | None:
        for _ in range(len(self.consumers)):
            consumer = self.consumers[0]
            if consumer.room and consumer.session.has_room:
                return consumer
            self.consumers.rotate(-1)
        return None

    def _deliver(self, consumer: Consumer, run: Run) -> None:
        packed = run.packed
        suspicion = self.record.suspects.get(run.offsets[0], Suspicion.NONE)
        consumer.held.update(run.offsets)
        consumer.delivered_messages += len(run.offsets)
        consumer.delivered_bytes += len(packed)
        event = Deliver(consumer.id, run.sender, run.attempt, suspicion, run.offsets, msgspec.Raw(packed))
        consumer.session.say(event, len(packed))
        self.consumers.rotate(-1)

    def _apply(self, settlement: Settlement) -> None:
        self.changed = True
        if settlement.outcome is SettleAction.DISCARD:
            self._discard(settlement.offset, settlement.reason)
            return
        item = self.backlog.item(settlement.offset)
        if settlement.outcome is SettleAction.DEFER:
            item.deferrals += 1
            delay = back_off(1.0, item.deferrals, self._random) if settlement.delay is None else settlement.delay
            self.backlog.postpone(item, State.DEFERRED, delay)
        elif settlement.outcome is SettleAction.RETRY:
            delay = back_off(self.record.options.retry_delay, item.attempts + 1, self._random)
            self._fail_attempt(item, settlement.description, delay)
        else:
            item.attempts += 1
            self._bury(item, settlement.reason, settlement.description)

    def _blame(self, consumer: Consumer) -> None:
        """A crash costs a message an attempt only when no other can have caused it; until then all are suspects.

        The client tells us before it starts on a suspect, so the next crash has a culprit. That is a round trip for
        each, and most crashes are no message's fault, so a crowd is only noted the first time.
        """
        suspects, held = self.record.suspects, consumer.held
        accused = [offset for offset in set(consumer.in_hand) & held if suspects.get(offset) or len(held) == 1]
        for offset in held:
            if offset in suspects or len(held) <= _MOST_SUSPECTS_AT_ONCE:
                suspects[offset] = suspects.get(offset) or Suspicion.ANNOUNCE
            else:
                suspects[offset] = Suspicion.NONE
        if len(accused) == 1 and len(consumer.in_hand) == 1:
            held.remove(accused[0])
            self._fail_attempt(self.backlog.item(accused[0]), "its consumer died or fell silent while handling it", 0.0)
        else:
            suspects.update(dict.fromkeys(accused, Suspicion.ISOLATE))
        self.changed = True

    def _fail_attempt(self, item: Item, description: str, delay: float) -> None:
        item.attempts += 1
        if item.attempts >= self.record.options.max_attempts:
            self._bury(item, "too many attempts", description)
        else:
            self.backlog.postpone(item, State.WAITING, delay)

    def _drop_unusable(self, item: Item) -> None:
        self.changed = True
        if item.damaged:
            self._bury(item, "damaged", "it failed its checksum on the broker's disk; have it published again")
        elif self.record.options.expired == "discard":
            self._discard(item.offset, "expired")
        else:
            self._bury(item, "expired", "its time to live passed before it was settled")

    def _bury(self, item: Item, reason: str, description: str) -> None:
        item.reason, item.description = reason, description
        self.record.suspects.pop(item.offset, None)
        self.backlog.bury(item)

    def _discard(self, offset: int, reason: str) -> None:
        discarded = self.record.discarded
        if reason not in discarded and len(discarded) >= MAX_DISCARD_REASONS:
            reason = "other"
        discarded[reason] = discarded.get(reason, 0) + 1
        self.record.suspects.pop(offset, None)
        self.backlog.remove([offset])
