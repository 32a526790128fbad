"""Takes a batch of one topic's messages through select, map and apply, and says what becomes of each."""

from collections.abc import Callable, Iterator, Sequence

import msgspec

from zspa.agent.config.flows import Inflow
from zspa.agent.context import Context
from zspa.agent.ledger.facts import Fact
from zspa.agent.model.change import Change
from zspa.agent.model.messages import (
    APPLIED,
    MISFITS,
    Arrival,
    Declined,
    Disposition,
    ReceivedMessage,
    discard,
    outcome_of,
)
from zspa.agent.model.record import Entry, Hold, pack
from zspa.agent.model.tables import Row
from zspa.agent.receive import select
from zspa.agent.receive.apply import apply
from zspa.agent.receive.identify import UNCERTAIN_ADD, Ruling
from zspa.agent.receive.links import Linker
from zspa.bus.patterns import matches
from zspa.errors import NotAdmitted
from zspa.trust.settings import split_topic

PATIENCE_SECONDS = 5
"""How long a record that another stands in the way of gets, before it is a dead letter."""
_PATIENCE_WHILE_BUSY_SECONDS = 300
_GRAVITY = ["discarded", "applied", "held", "waiting", "early", "dead"]

Apply = Callable[[Context, Inflow, list[Arrival], Linker, Ruling | None], dict[int, Disposition]]


class HeldMessage(msgspec.Struct, array_like=True):
    domain: str
    topic: str
    message: ReceivedMessage


class Intake:
    def __init__(self, context: Context, apply: Apply = apply) -> None:
        self.scope = Linker(context)
        self.applied = 0
        self._context, self._ledger, self._senders, self._apply = context, context.ledger, context.senders, apply
        self._early: dict[str, tuple[float, int]] = {}
        self._waiting: dict[str, int] = {}
        """For each message that waits, the hash of what the journal says of it."""
        self._returned: list[Fact[int]] = []
        """When each of the batch's messages first came, of those that have come before."""

    def inflows(self, domain: str, topic: str) -> Iterator[Inflow]:
        for inflow in (inflow for table in self._context.tables for inflow in table.inflows):
            named, bare = split_topic(inflow.block.topic)
            try:
                if bare == topic and self._context.domains.membership(named)[0] == domain:
                    yield inflow
            except NotAdmitted:
                continue

    def take(
        self,
        domain: str,
        topic: str,
        messages: Sequence[ReceivedMessage],
        *,
        last_call: bool = False,
        ruling: tuple[int, Ruling] | None = None,
    ) -> list[Disposition]:
        """With `last_call`, no other message is on its way. A `ruling` is for the table with that number."""
        inflows = [one for one in self.inflows(domain, topic) if not ruling or one.table.number == ruling[0]]
        entry, outcomes, self._returned = Entry(), [APPLIED] * len(messages), []
        self.scope.forget()
        wanted, names = self._select(domain, topic, messages, inflows, outcomes)
        if self._senders.has_newcomers:
            # Before any record has their ids, or after a crash it would be published without them.
            self._senders.save()
        for number, (inflow, arrivals) in enumerate(zip(inflows, wanted, strict=True)):
            found = self._apply(self._context, inflow, arrivals, self.scope, ruling and ruling[1])
            for arrival in arrivals:
                position, outcome = arrival.position, found[arrival.position]
                self.applied += outcome is APPLIED
                if outcome.fate == "held":
                    self._hold(entry, inflow, arrival, outcome, HeldMessage(domain, topic, arrival.message))
                outcomes[position] = _graver(outcomes[position], outcome) if position in names else outcome
                if outcome is not APPLIED or number + 1 < len(inflows):
                    names[position] = arrival.change
        for position, change in names.items():
            outcomes[position] = self._conclude(entry, messages[position], change, outcomes[position], last_call)
        if self._waiting or self._early:
            self._forget_settled(messages, outcomes)
        with self._ledger.transaction():
            if not ruling:
                self._count_completed(domain, topic, sum([one.fate in ("applied", "held") for one in outcomes]))
            self._senders.save()
            for first_came in self._returned:
                first_came.clear_with(entry)
            self._ledger.write(entry)
        return outcomes

    def _select(
        self,
        domain: str,
        topic: str,
        messages: Sequence[ReceivedMessage],
        inflows: list[Inflow],
        outcomes: list[Disposition],
    ) -> tuple[list[list[Arrival]], dict[int, Change | None]]:
        """What each block wants, and the changes of the messages that any declined."""
        wanted: list[list[Arrival]] = [[] for _ in inflows]
        declined: dict[int, Change | None] = {}
        member, counter, senders = self._context.domains.membership(domain)[1], self._ledger.counter, self._senders
        by_subject = {
            subject: [
                (one, queue) for one, queue in zip(inflows, wanted, strict=True) if matches(one.block.subject, subject)
            ]
            for subject in {message.subject for message in messages}
        }

        def decline(position: int, change: Change | None, error: Exception) -> None:
            outcome = outcome_of(error)
            outcomes[position] = _graver(outcomes[position], outcome) if position in declined else outcome
            declined[position] = change

        for position, message in enumerate(messages):
            try:
                if message.sender == member or not by_subject[message.subject]:
                    raise discard("own message" if message.sender == member else "other subject", message.subject)
                body, change = select.read(message, counter)
            except Declined as error:
                decline(position, None, error)
                continue
            sender = senders.of(domain, message)
            if change:
                senders.hear(sender, topic, change)
            for inflow, queue in by_subject[message.subject]:
                try:
                    queue.append(self._arrival(inflow, position, message, sender.local_name, body, change, member))
                except (Declined, *MISFITS) as error:
                    decline(position, change, error)
        return wanted, declined

    def _arrival(
        self,
        inflow: Inflow,
        position: int,
        message: ReceivedMessage,
        sender: str,
        body: Row,
        change: Change | None,
        member: str,
    ) -> Arrival:
        self.scope.origin, self.scope.record_id = message.sender, change.id if change else sender
        if change and change.via == member and change.action == "delete":
            raise discard("own message", "it passes on a delete that our own change caused")
        select.check(inflow, message, body, change, self.scope)
        if change:
            arrival = Arrival(position, message, sender, body, change, False)
        else:
            first_came = self._ledger.state.first_came[message.sender, message.id]
            if counter := first_came.get():
                self._returned.append(first_came)
            made = select.foreign_change(inflow, message, sender, body, counter or self._ledger.counter.tick())
            arrival = Arrival(position, message, sender, body, made, True, not inflow.block.source_key)
        if inflow.rules and not arrival.is_delete and select.says_delete(inflow, body, self.scope):
            arrival.change = select.as_delete(arrival.change)
        return arrival

    def _hold(self, entry: Entry, inflow: Inflow, arrival: Arrival, outcome: Disposition, held: HeldMessage) -> None:
        table, name = inflow.table.number, arrival.change.id
        entry.holds.append(Hold(table, outcome.reason, name, outcome.description, pack(held)))
        if outcome.reason == UNCERTAIN_ADD:
            entry.doubts.append((table, name))

    def _conclude(
        self, entry: Entry, message: ReceivedMessage, change: Change | None, outcome: Disposition, last_call: bool
    ) -> Disposition:
        if outcome.fate == "early" and self._has_waited_enough(message.id, last_call):
            outcome = msgspec.structs.replace(outcome, fate="dead")
        if outcome.fate == "waiting":
            self._early.pop(message.id, None)
        if outcome.fate != "applied" and outcome.reason != "own message":
            event = "waiting" if outcome.fate == "early" else outcome.fate
            detail = ": ".join(filter(None, (outcome.reason, outcome.description)))
            is_repeat = event == "waiting" and self._waiting.get(message.id) == hash(detail)
            # Repeats would soon be all that the journal has. One to a batch keeps the cause on view in `status`.
            if not (is_repeat and entry.events):
                entry.log(0, event, detail[:1000], change.id if change else message.id.replace("\n", " "))
            if event == "waiting":
                self._waiting[message.id] = hash(detail)
        if change and not change.incarnation and outcome.fate not in ("applied", "discarded"):
            # When it comes again, it must not pass for newer than what has come since.
            self._ledger.state.first_came[message.sender, message.id].set_with(entry, change.counter)
        if outcome.fate == "dead" and change:
            return msgspec.structs.replace(outcome, description=f"{outcome.description} (record {change.id})")
        return outcome

    def _forget_settled(self, messages: Sequence[ReceivedMessage], outcomes: list[Disposition]) -> None:
        for message, outcome in zip(messages, outcomes, strict=True):
            if outcome.fate not in ("waiting", "early"):
                self._waiting.pop(message.id, None)
                self._early.pop(message.id, None)

    def _has_waited_enough(self, message: str, last_call: bool) -> bool:
        now = self._ledger.now()
        since, applied = self._early.get(message, (now, -1))
        self._early[message] = since, self.applied
        waited = abs(now - since)
        is_quiet = applied == self.applied
        return (is_quiet and last_call) or waited >= (PATIENCE_SECONDS if is_quiet else _PATIENCE_WHILE_BUSY_SECONDS)

    def _count_completed(self, domain: str, topic: str, count: int) -> None:
        completed = self._ledger.state.completed[domain, topic]
        completed.set(completed.get() + count)
        self._ledger.state.sure_until.set(self._ledger.counter.value)


def _graver(one: Disposition, other: Disposition) -> Disposition:
    """A message that several blocks want has one fate."""
    return max(one, other, key=lambda outcome: _GRAVITY.index(outcome.fate))
