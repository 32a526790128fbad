"""A topic: its log, its subscriptions, and how much it may hold."""

import math
from functools import cached_property

from brokers.native.server.aside import bytes_aside
from brokers.native.server.batch import Batch
from brokers.native.server.clock import Clock
from brokers.native.server.log import Log
from brokers.native.server.policy import TopicPolicy
from brokers.native.server.store import Store
from brokers.native.server.subscription import Subscription
from zspa.errors import Full, TooLarge

# The last tenth of a topic is rationed, so that one sender's flood leaves room for the others.
_OPEN_SHARE = 0.9
_RATION_SHARE = 0.01
_ASIDE_SHARE = 0.5
_SHORTEST_STEP_BYTES, _LONGEST_STEP_BYTES = 2**20, 8 * 2**20
_MOVED_ON_A_FULL_DISK_BYTES = 2**20


class Topic:
    def __init__(self, store: Store, log: Log, policy: TopicPolicy, clock: Clock) -> None:
        self.log, self.name, self.policy = log, log.name, policy
        self.subscriptions: dict[str, Subscription] = {}
        self._store, self._clock = store, clock
        self._rations_used: dict[str, int] = {}
        self._trim_at = -math.inf

    @cached_property
    def bytes_aside(self) -> dict[str, int]:
        return bytes_aside(self._store, self.log.id)

    @property
    def is_full(self) -> bool:
        crowded = self.log.size > self.policy.max_bytes * _OPEN_SHARE
        return crowded and (self._keep_from() <= self.log.start or not self._has_durable_subscription())

    def aside_changed(self) -> None:
        vars(self).pop("bytes_aside", None)

    def make_room(self, sender: str, size: int) -> None:
        """Drop what every subscription has settled until `size` more bytes fit, or raise."""
        limit = self.policy.max_bytes
        if size > limit:
            raise TooLarge(f"{size} bytes at once are more than the topic {self.name} holds; raise its max_size")
        if self.bytes_aside.get(sender, 0) > limit * _ASIDE_SHARE:
            raise Full(
                f"too many of {sender}'s messages on the topic {self.name} are delayed, deferred or dead; "
                "have them settled or purged, or raise the topic's max_size"
            )
        while (excess := self.log.size + size - int(limit * _OPEN_SHARE)) > 0:
            if not self.drop_settled(excess + int(limit * _RATION_SHARE / 10)):
                break
        if excess <= 0:
            self._rations_used.clear()
        elif self.log.size + size <= limit and self._rations_used.get(sender, 0) < limit * _RATION_SHARE:
            self._rations_used[sender] = self._rations_used.get(sender, 0) + size
        else:
            raise Full(
                f"the topic {self.name} is full of unsettled messages; "
                "let its subscribers catch up, delete a subscription that nobody reads, or raise its max_size"
            )

    def drop_settled(self, size: int) -> bool:
        """Before their time, for lack of room. A first durable subscription may yet want all that has not expired."""
        if self._has_durable_subscription():
            return self.log.trim(self._keep_from(), -math.inf, size)
        return self._drop_expired(min(max(size, _SHORTEST_STEP_BYTES), _LONGEST_STEP_BYTES))

    def drop_old(self, now: float) -> bool:
        """One step of retention by age. Says whether it dropped anything."""
        if now < self._trim_at or self.log.start == self.log.end:
            return False
        retention = self.policy.retention_seconds
        if self.log.trim(self._keep_from(), now - retention):
            return True
        self._trim_at = (self.log.stored_at(self.log.start) or 0.0) + retention
        return False

    def _drop_expired(self, step_bytes: int) -> bool:
        """Passes messages that never expire. It stops at one that has yet to, since it never looks back."""
        log, clock, keep_from = self.log, self._clock, self._keep_from()
        kept: dict[Batch, list[int]] = {}
        size_before, read_bytes, moved_bytes = log.size, 0, 0
        for batch in log.unsifted():
            if batch.damaged or batch.end > keep_from or read_bytes > step_bytes:
                break
            read_bytes += batch.memory
            expiry = {at: clock.expiry(batch.message(at), batch.stored_at) for at in range(batch.first, batch.end)}
            lasting = [offset for offset, moment in expiry.items() if moment > clock.now]
            if any(expiry[offset] < math.inf for offset in lasting):
                break
            if lasting and not self._may_move(moved_bytes := moved_bytes + len(batch.pack(lasting))):
                break
            kept[batch] = lasting
        if kept:
            log.sift(kept)
        return log.size < size_before

    def _may_move(self, size: int) -> bool:
        """What is kept gets written again. A full disk spends some of its reserve on that, or it would stay full."""
        return self._store.uncommitted_bytes + size <= _MOVED_ON_A_FULL_DISK_BYTES or self._store.has_room(size)

    def _has_durable_subscription(self) -> bool:
        return not all(subscription.record.temporary for subscription in self.subscriptions.values())

    def _keep_from(self) -> int:
        return min((subscription.keep_from for subscription in self.subscriptions.values()), default=self.log.end)
