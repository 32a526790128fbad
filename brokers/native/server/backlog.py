"""One subscription's unsettled messages, and which of them may be delivered next.

Such a message is in exactly one place: in the log from `cursor` on; `open`, which is read from the log but
not settled; or in a row `aside`. Memory holds only offsets, and only of what is ready, locked or next in its lane.
"""

import math
from collections import deque
from collections.abc import Collection, Mapping
from itertools import islice, takewhile

import msgspec

from brokers.native.protocol import BATCH_MESSAGES
from brokers.native.server.aside import Aside, Item, State
from brokers.native.server.batch import Batch
from brokers.native.server.clock import Clock
from brokers.native.server.lanes import Lanes
from brokers.native.server.log import Log
from brokers.native.server.offsets import Offsets
from brokers.native.server.selection import Selection
from zspa.actors.transport.frames import encode

_RUN_BYTES = 256 * 1024


class Run(msgspec.Struct, gc=False):
    """Messages that can be delivered together."""

    sender: str
    attempt: int
    offsets: list[int]
    packed: bytes


class Backlog:
    def __init__(
        self, log: Log, aside: Aside, clock: Clock, selection: Selection, cursor: int, open: Offsets, round: int
    ) -> None:
        self.log, self.aside, self.selection = log, aside, selection
        self.cursor, self.open, self.round = cursor, open, round
        self.ready: deque[int] = deque()
        self._clock = clock
        self._lanes = Lanes()
        self._loaded: set[int] = set()
        self._batch: Batch | None = None
        aside.unload()
        for offset in self.open:
            lane = self._batch_at(offset).keyed.get(offset)
            if lane is None or self._lanes.join(lane, offset):
                self.ready.append(offset)

    @property
    def wake_at(self) -> float:
        """When something may become ready, though nothing else happens."""
        patient_until = self._lanes.patient_until if self.held_up else None
        return min(self.aside.next_due, patient_until or math.inf)

    @property
    def held_up(self) -> bool:
        return self._lanes.crowded and self.cursor < self.log.end

    def item(self, offset: int) -> Item:
        """One that is in memory, or still in the log."""
        if offset in self._loaded:
            return self.aside.get(offset)
        return self._logged(self._batch_at(offset), offset)

    def fill(self, room: int) -> bool:
        """Look for more that is ready, in both places so that neither starves. Says whether anything moved."""
        due = self.aside.next_due <= self._clock.now and self._load_due(room)
        return self._read_log(room) or due

    def take(self, room: int, suspects: Mapping[int, object]) -> Run | Item:
        """The next of `ready`: a run to deliver, or one item that has expired or is damaged."""
        ready, now, first = self.ready, self._clock.now, self.ready[0]
        if first in self._loaded:
            if run := self._take_loaded(room, suspects):
                return run
        elif not (batch := self._batch_at(first)).damaged:
            offsets = list(islice(ready, min(room, batch.end - batch.first)))
            ordered = sorted(offsets)
            if ordered[0] < batch.first or ordered[-1] >= batch.end:
                offsets = list(takewhile(range(batch.first, batch.end).__contains__, offsets))
            if self._loaded or suspects:
                offsets = list(takewhile(lambda each: each not in self._loaded and not suspects.get(each), offsets))
            if batch.fresh_until <= now:
                offsets = list(takewhile(lambda each: self._logged(batch, each).expires > now, offsets))
            if len(offsets) == len(ready):
                ready.clear()
            else:
                for _ in offsets:
                    ready.popleft()
            if offsets:
                return Run(batch.sender, 1, offsets, batch.pack(offsets))
        item = self.item(ready.popleft())
        if item.damaged or item.expires <= now:
            return item
        return Run(item.sender, item.attempts + 1, [first], encode([item.message]))

    def release(self, offsets: Collection[int]) -> None:
        """Locked messages come back as they were, to go first."""
        self.ready.extendleft(sorted(offsets, reverse=True))

    def remove(self, offsets: Collection[int]) -> None:
        """Locked messages are settled for good."""
        self.open.remove(offsets)
        if rows := self._loaded and self._loaded.intersection(offsets):
            self._loaded -= rows
            self.aside.remove(rows)
        if self._lanes.heads:
            successors, emptied = self._lanes.advance(offsets)
            self.ready.extend(successors)
            self.aside.promote(emptied)

    def bury(self, item: Item) -> None:
        self.remove([item.offset])
        self.aside.put(item, State.DEAD)

    def postpone(self, item: Item, state: State, delay: float) -> None:
        """A locked message waits on disk, and so do those behind it."""
        self.open.remove([item.offset])
        self._loaded.discard(item.offset)
        due = min(self._clock.now + delay, item.expires)
        self.aside.put(item, state, due, round=self.round if state is State.DEFERRED else 0)
        self._put_behind(self._lanes.close(item.offset))

    def wake_deferred(self) -> None:
        self.round += 1
        self.aside.next_due = -math.inf

    def reclaim(self, offset: int, attempts: Collection[int]) -> bool:
        """Make a waiting row ready at once, if it has had one of these numbers of attempts."""
        state, had, may_go = self.aside.state_of(offset) or (State.DEAD, 0, False)
        if state > State.DEFERRED or had not in attempts or not may_go:
            return False
        self._load([(offset, self.aside.get(offset).lane)])
        return True

    def _take_loaded(self, room: int, suspects: Mapping[int, object]) -> Run | None:
        """The rows at the front of `ready`, as far as one delivery can hold them."""
        front = takewhile(lambda each: each in self._loaded and not suspects.get(each), islice(self.ready, room))
        items: list[Item] = []
        parts: list[msgspec.Raw] = []
        size = 0
        for item in map(self.aside.get, front):
            alike = not items or (item.sender, item.attempts) == (items[0].sender, items[0].attempts)
            if not alike or item.damaged or item.expires <= self._clock.now:
                break
            items.append(item)
            parts.append(msgspec.Raw(encode(item.message)))
            if (size := size + len(parts[-1])) >= _RUN_BYTES:
                break
        if not items:
            return None
        offsets = [self.ready.popleft() for _ in items]
        return Run(items[0].sender, items[0].attempts + 1, offsets, encode(parts))

    def _load_due(self, room: int) -> bool:
        rows = self.aside.due(self._clock.now, self.round, room)
        heads = [(offset, lane) for offset, lane, in_lane in rows if in_lane or lane is None]
        self._load(heads)
        for offset, lane, in_lane in rows:
            if lane is not None and not in_lane:
                if lane in self._lanes or self.aside.occupied([lane]):
                    self.aside.move([offset], State.BEHIND)
                else:
                    self._load([(offset, lane)])
        return bool(rows)

    def _load(self, heads: list[tuple[int, str | None]]) -> None:
        if heads:
            self.aside.move([offset for offset, _ in heads], State.LOADED)
        for offset, lane in heads:
            self._loaded.add(offset)
            self.ready.append(offset)
            if lane is not None:
                self._lanes.join(lane, offset)

    def _read_log(self, room: int) -> bool:
        if self.held_up:
            evicted = self._lanes.evict_stuck(self._clock.now, self.cursor)
            self._put_behind(evicted)
            return bool(evicted)
        if self.cursor >= self.log.end:
            return False
        batch = self._batch_at(self.cursor)
        end = min(batch.end, self.cursor + (room if self.selection.everything else BATCH_MESSAGES))
        picked = self.selection.pick(batch, self.cursor, end)
        self.cursor = self.log.skip_gap(end)
        self.selection.note_read(picked)
        if batch.scheduled:
            picked = [offset for offset in picked if offset not in batch.scheduled or not self._schedule(batch, offset)]
        lanes = batch.keyed
        if lanes and (on_disk := self.aside.occupied([*map(lanes.get, picked)])):
            for offset in picked:
                if lanes.get(offset) in on_disk:
                    self.aside.put(self._logged(batch, offset), State.BEHIND)
            picked = [offset for offset in picked if lanes.get(offset) not in on_disk]
        self.open.add(picked)
        self.ready.extend(self._lanes.heads_among(picked, lanes))
        return True

    def _schedule(self, batch: Batch, offset: int) -> bool:
        """Whether the message is for later. It joins its lane only then, or it would hold up its key meanwhile."""
        item = self._logged(batch, offset)
        due = self._clock.due(item.message)
        if due > self._clock.now:
            self.aside.put(item, State.WAITING, due, in_lane=False)
        return due > self._clock.now

    def _put_behind(self, followers: list[int]) -> None:
        for offset in followers:
            self.aside.put(self.item(offset), State.BEHIND)
        self.open.remove(followers)

    def _batch_at(self, offset: int) -> Batch:
        if not (self._batch and self._batch.first <= offset < self._batch.end):
            self._batch = self.log.batch_at(offset)
        return self._batch

    def end_turn(self) -> None:
        """Lets go of the batch at hand, which is otherwise memory outside the cache's limit."""
        self._batch = None

    def _logged(self, batch: Batch, offset: int) -> Item:
        message = batch.message(offset)
        expires = self._clock.expiry(message, batch.stored_at)
        return Item(offset, batch.sender, message, batch.stored_at, expires, damaged=batch.damaged)
