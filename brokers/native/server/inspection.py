"""Looking at topics and subscriptions without taking anything."""

import heapq
from collections.abc import Iterable, Iterator
from itertools import chain, islice

from brokers.native.protocol import BATCH_BYTES, DeadLetterPage, MessagePage
from brokers.native.server.aside import State
from brokers.native.server.log import Log
from brokers.native.server.selection import Selection
from brokers.native.server.subscription import Subscription
from brokers.native.server.topic import Topic
from zspa.actors.transport.frames import encode
from zspa.bus.administration import TopicReport
from zspa.bus.message import Message
from zspa.bus.reports import DeadLetter, SubscriptionReport

PAGE_MESSAGES = 1000
BATCHES_PER_QUESTION = 1000
"""How much of a log one question may read, so that others do not wait long."""


def report_topic(topic: Topic) -> TopicReport:
    log = topic.log
    size = log.size + sum(topic.bytes_aside.values())
    return TopicReport(topic.name, log.count_from(log.start), size, topic.policy.max_bytes, log.end)


def report_subscription(subscription: Subscription, now: float, max_batches: int) -> SubscriptionReport:
    record, backlog, log = subscription.record, subscription.backlog, subscription.log
    totals = subscription.aside.totals()
    in_state = {state: sum(total.messages for total in totals if total.state == state) for state in State}
    aside = sum(in_state.values()) - in_state[State.DEAD]
    logged = len(backlog.open) + subscription.selection.count_unread(log, backlog.cursor, max_batches)
    stored_at = [item.stored_at for item in islice(subscription.aside.unsettled(-1), 1 if aside else 0)]
    if logged and (first := log.stored_at(min(backlog.open, default=backlog.cursor))) is not None:
        stored_at.append(first)
    backlog.end_turn()
    return SubscriptionReport(
        topic=log.name,
        name=record.name,
        owner=record.owner,
        temporary=record.temporary,
        consumers=len(subscription.consumers),
        backlog=logged + aside,
        locked=sum(len(consumer.held) for consumer in subscription.consumers),
        delayed=in_state[State.WAITING] + in_state[State.BEHIND],
        deferred={total.sender: total.messages for total in totals if total.state == State.DEFERRED},
        dead=in_state[State.DEAD],
        completed=record.completed,
        discarded=dict(record.discarded),
        oldest_seconds=max(0.0, now - min(stored_at)) if stored_at else None,
    )


def peek_topic(log: Log, after: int, count: int) -> MessagePage:
    return _page(_scan(log, max(log.start, after + 1), Selection("*", {})), count)


def peek_subscription(subscription: Subscription, after: int, count: int) -> MessagePage:
    backlog = subscription.backlog
    items = heapq.merge(
        (backlog.item(offset) for offset in backlog.open if offset > after),
        subscription.aside.unsettled(after),
        key=lambda item: item.offset,
    )
    read = ((item.offset, None if item.damaged else item.message) for item in items)
    page = _page(chain(read, _scan(subscription.log, max(backlog.cursor, after + 1), subscription.selection)), count)
    backlog.end_turn()
    return page


def dead_offsets(subscription: Subscription, after: int, ids: list[str] | None) -> tuple[list[int], int | None]:
    """One page of them, and its last offset if more may follow."""
    offsets, total = [], 0
    for offset, size in subscription.aside.dead(after, ids):
        offsets.append(offset)
        total += size
        if len(offsets) >= PAGE_MESSAGES or total >= BATCH_BYTES:
            return offsets, offset
    return offsets, None


def list_dead_letters(subscription: Subscription, after: int, ids: list[str] | None) -> DeadLetterPage:
    offsets, last = dead_offsets(subscription, after, ids)
    items = subscription.aside.get_all(offsets)
    where = (subscription.log.name, subscription.record.name)
    letters = [
        DeadLetter(*where, item.sender, item.reason, item.description, item.attempts, item.message) for item in items
    ]
    return DeadLetterPage(letters, last)


def _scan(log: Log, start: int, selection: Selection) -> Iterator[tuple[int, Message | None]]:
    """The wanted messages from `start` on, with a None at the end of each batch."""
    for batch in log.batches_from(start):
        if not batch.damaged:
            offsets = selection.pick(batch, max(start, batch.first), batch.end)
            yield from ((offset, batch.message(offset)) for offset in offsets)
        yield batch.end - 1, None


def _page(numbered: Iterable[tuple[int, Message | None]], count: int) -> MessagePage:
    messages: list[Message] = []
    size = gaps = 0
    for offset, message in numbered:
        if message:
            messages.append(message)
            size += len(encode(message))
        else:
            gaps += 1
        if len(messages) >= min(count, PAGE_MESSAGES) or size >= BATCH_BYTES or gaps >= BATCHES_PER_QUESTION:
            return MessagePage(messages, offset)
    return MessagePage(messages, None)
