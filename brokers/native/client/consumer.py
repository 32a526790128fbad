"""A client's rules for one consumer: what it has, what it has settled, and what the broker knows of that."""

import logging
from collections import deque
from itertools import islice, repeat
from typing import TYPE_CHECKING

from brokers.native import protocol
from brokers.native.client.delivery import NativeDelivery
from brokers.native.client.pace import Pace
from brokers.native.protocol import BATCH_MESSAGES, MESSAGES, SettleAction, Settlement, Suspicion
from zspa.actors.transport.frames import decode
from zspa.bus.options import SubscriptionOptions
from zspa.bus.signal import Signal
from zspa.errors import Error, Invalid, LockLost

if TYPE_CHECKING:
    from brokers.native.client.core import ClientCore

log = logging.getLogger("zspa.broker")

_BUFFER_BYTES = 8 * 2**20


class Consumer:
    def __init__(
        self, core: "ClientCore", topic: str, name: str, temporary: bool, options: SubscriptionOptions
    ) -> None:
        self.topic, self.name, self.temporary, self.options = topic, name, temporary, options
        self.id = -1
        self.attached = self.leaving = False
        self.ended: Error | None = None
        self.signal = Signal()
        self.pace = Pace(options.prefetch, core.now())
        self.buffer: deque[NativeDelivery] = deque()
        self.in_hand: dict[int, NativeDelivery] = {}
        self.reports_sent = self.reports_confirmed = 0
        self.drained = False
        self._core = core
        self._subscription: int | None = None
        self._unreported: list[NativeDelivery] = []
        self._unconfirmed: deque[tuple[int, list[NativeDelivery]]] = deque()
        self._settled_per_report = max(BATCH_MESSAGES, options.prefetch // 8)
        """Each report may cost the broker a commit, and frees room for more deliveries."""
        self._report_due = False
        self._wake_from: int | None = None
        self._wake_sent = False
        self._reported_at = core.now()
        self._received = self._received_bytes = self._freed_bytes = 0
        self._credit_messages = self._credit_bytes = 0
        self._ever_received = 0
        self._arrivals: deque[tuple[int, int]] = deque()
        self._suspects: dict[int, Suspicion] = {}
        self._announced: NativeDelivery | None = None
        self._wait_for_report = 0
        self.careful = False

    @property
    def ever_attached(self) -> bool:
        return self._subscription is not None

    @property
    def unsaved(self) -> bool:
        return bool(self._unreported or self._unconfirmed)

    @property
    def awaits_report(self) -> bool:
        return self.reports_confirmed < self._wait_for_report

    def take(self, now: float) -> NativeDelivery | None:
        if not self.buffer or (self.careful and not self._may_take(self.buffer[0])):
            return None
        delivery = self.buffer.popleft()
        delivery.taken_at = now
        self.in_hand[delivery.offset] = delivery
        if not self._report_due:
            self.report_soon()
        return delivery

    def settle(self, delivery: NativeDelivery, settlement: Settlement | None = None) -> None:
        if self.in_hand.get(delivery.offset) is not delivery:
            raise delivery.lost or Invalid(f"the message {delivery.message.id} was already settled")
        del self.in_hand[delivery.offset]
        delivery.settlement = settlement
        self._unreported.append(delivery)
        if self.careful and self._suspects.pop(delivery.offset, Suspicion.NONE):
            # Or a crash on the next message would be blamed on this one.
            self._wait_for_report = self.reports_sent + 1
        if len(self._unreported) >= self._settled_per_report:
            self.flush()
        elif not self._report_due:
            self.report_soon()

    def wake_deferred(self) -> int:
        self._wake_from, self._wake_sent = self.report_soon(), False
        return self._wake_from

    def report_soon(self) -> int:
        """Returns the number of a report that will hold everything up to now."""
        self._report_due = True
        self._core.flush_soon(self)
        return self.reports_sent + 1

    def flush(self) -> None:
        if not self.attached:
            return
        self._report_due = False
        self.reports_sent += 1
        self._reported_at = self._core.now()
        settled, self._unreported = self._unreported, []
        if settled:
            self._unconfirmed.append((self.reports_sent, settled))
        others = [delivery.settlement for delivery in settled if delivery.settlement is not None]
        while len(others) > BATCH_MESSAGES:
            # Only the last part bears the new number, whose confirmation then stands for them all. A waking must
            # follow every deferral, and new credit would let what is unconfirmed outgrow a report.
            self._report(0, [], others[:BATCH_MESSAGES], wake=False)
            del others[:BATCH_MESSAGES]
        completed = [delivery.offset for delivery in settled if delivery.settlement is None]
        self._renew_credit()
        self._report(self.reports_sent, completed, others, wake=self._wake_from is not None and not self._wake_sent)
        self._wake_sent = True

    def tick(self, now: float) -> None:
        for delivery in [each for each in self.in_hand.values() if now - each.taken_at > self.options.max_lock]:
            text = f"it was not settled within {self.options.max_lock:g} s"
            self.settle(delivery, Settlement(delivery.offset, SettleAction.RETRY, description=text))
            delivery.lost = LockLost(f"the message {delivery.message.id} went back: {text}; raise max_lock")
        if now - self._reported_at >= self.options.lock / 4:
            self.report_soon()

    def attach(self, consumer_id: int) -> None:
        """On a new connection, or after losing the locks. Asks to keep what is in hand or not yet confirmed."""
        self.suspend()
        self.id = consumer_id
        self._unreported = [*(each for _, settled in self._unconfirmed for each in settled), *self._unreported]
        self._unconfirmed.clear()
        holding = [*self.in_hand.values(), *self._unreported]
        offsets = [(delivery.offset, delivery.attempt) for delivery in holding]
        self._core.send(
            protocol.Attach(self.id, self.topic, self.name, self.temporary, self.options, self._subscription, offsets)
        )

    def suspend(self) -> None:
        """The broker has given the buffered messages back to the subscription, so they must not be started on."""
        self._ever_received += self._received - len(self.buffer)
        self.attached = self._wake_sent = False
        self.buffer.clear()
        self._arrivals.clear()
        self._received = self._received_bytes = self._freed_bytes = 0
        self._credit_messages = self._credit_bytes = 0
        self._suspects, self._announced, self.careful = {}, None, False

    def leave(self, *, failed: str | None) -> None:
        """Take nothing more. What is in hand goes back, as a failed attempt if there is a description of one."""
        self.leaving = True
        self.buffer.clear()
        self._announced = None
        for delivery in list(self.in_hand.values()):
            if failed is not None:
                self.settle(delivery, Settlement(delivery.offset, SettleAction.RETRY, description=failed))
            delivery.lost = LockLost(f"the message {delivery.message.id} went back when its subscription was left")
        self.in_hand.clear()
        if self.attached:
            self._detach()

    def end(self, error: Error) -> None:
        self.suspend()
        self.ended = self.ended or error
        for delivery in self.in_hand.values():
            delivery.lost = error
        self.in_hand.clear()
        self._core.forget_consumer(self)
        self.signal.fire()

    def on_attached(self, event: protocol.Attached) -> None:
        self.attached, self._subscription = True, event.subscription
        lost = set(event.lost)
        for offset in lost.intersection(self.in_hand):
            delivery = self.in_hand.pop(offset)
            delivery.lost = LockLost(f"the lock on the message {delivery.message.id} was lost; it is delivered again")
        late = sum(delivery.offset in lost and delivery.settlement is None for delivery in self._unreported)
        if late:
            log.warning("%d messages of %s were completed after their locks were lost, and come again", late, self.name)
        self._unreported = [delivery for delivery in self._unreported if delivery.offset not in lost]
        if self.leaving:
            self._detach()
        else:
            self.flush()
        self.signal.fire()

    def on_deliver(self, event: protocol.Deliver) -> None:
        if self.leaving:
            return
        messages = decode(MESSAGES, event.messages)
        sender, attempt = repeat(event.sender), repeat(event.attempt)
        self.buffer.extend(map(NativeDelivery, repeat(self), event.offsets, messages, sender, attempt))
        self._received += len(messages)
        self._received_bytes += len(event.messages)
        self._arrivals.append((self._received, self._received_bytes))
        if event.suspicion:
            self._suspects[event.offsets[0]], self.careful = event.suspicion, True
        self.signal.fire()

    def on_reported(self, event: protocol.Reported) -> None:
        self.reports_confirmed, self.drained = max(self.reports_confirmed, event.number), event.drained
        while self._unconfirmed and self._unconfirmed[0][0] <= event.number:
            self._unconfirmed.popleft()
        if self._wake_from is not None and event.number >= self._wake_from:
            self._wake_from = None
        self.signal.fire()

    def _detach(self) -> None:
        self.flush()
        self._core.send(protocol.Detach(self.id))

    def _may_take(self, delivery: NativeDelivery) -> bool:
        """The broker must know when we start on a suspect, so that it can tell which message kills its consumers."""
        if any(self._suspects[offset] is Suspicion.ISOLATE for offset in self._suspects.keys() & self.in_hand.keys()):
            return False
        suspicion = self._suspects.get(delivery.offset)
        if suspicion is Suspicion.ISOLATE and self.in_hand:
            return False
        if suspicion and self._announced is not delivery:
            self._announced, self._wait_for_report = delivery, self.report_soon()
        if self.awaits_report:
            return False
        self._announced, self.careful = None, bool(self._suspects)
        return True

    def _blameable(self) -> list[int]:
        """What the broker must know is in hand, should we die: the suspects, and whether one message is alone."""
        named = {*islice(self.in_hand, 2), *self._suspects.keys() & self.in_hand.keys()}
        return [*named, *([self._announced.offset] if self._announced else [])]

    def _renew_credit(self) -> None:
        taken = self._received - len(self.buffer)
        while self._arrivals and self._arrivals[0][0] <= taken:
            self._freed_bytes = self._arrivals.popleft()[1]
        ahead = self.pace.ahead(self._ever_received + taken, self._reported_at)
        self._credit_messages = 0 if self.leaving else taken + ahead
        self._credit_bytes = self._freed_bytes + _BUFFER_BYTES

    def _report(self, number: int, completed: list[int], settlements: list[Settlement], *, wake: bool) -> None:
        report = protocol.Report(
            consumer=self.id,
            number=number,
            completed=completed,
            settlements=settlements,
            in_hand=self._blameable(),
            credit_messages=self._credit_messages,
            credit_bytes=self._credit_bytes,
            wake_deferred=wake,
        )
        self._core.send(report)
