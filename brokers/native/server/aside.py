"""The messages that have left one subscription's ordinary flow: delayed, deferred, held behind their key, or dead.

Each has a row with its own copy, so it costs no memory and does not keep the log from being trimmed.
"""

import json
import math
import zlib
from collections.abc import Callable, Collection, Iterator, Sequence
from enum import IntEnum

import msgspec

from brokers.native.server.batch import stand_in
from brokers.native.server.lanes import lane_prefix
from brokers.native.server.store import Store
from zspa.actors.transport.frames import encode
from zspa.bus.message import Message

_MESSAGE = msgspec.msgpack.Decoder(Message)
_INTO_ASIDE = "INTO aside VALUES (?, ?, ?, ?, ?, ?, ?, ?, ?, ?, ?, ?, ?, ?, ?, ?, ?, ?, ?)"
_AMONG = "offset IN (SELECT value FROM json_each(?))"
_IN_LANES = "aside INDEXED BY aside_by_lane WHERE subscription = ? AND in_lane"
_LANES_PER_QUERY = 250
"""Each length makes a statement of its own, which stays in memory."""
# It hops from lane to lane, where DISTINCT would read every row of a long one.
_FIRST_LANES = f"""
WITH RECURSIVE hops (name) AS (
    VALUES ('') UNION ALL
    SELECT (SELECT min(lane) FROM {_IN_LANES} AND lane > name) FROM hops WHERE name IS NOT NULL LIMIT ?
) SELECT name FROM hops
"""


class State(IntEnum):
    WAITING = 0
    """Until `due`. If it is not `in_lane`, it then queues behind its key like a new message."""
    DEFERRED = 1
    """Until `due`, or until the subscription's round has moved on."""
    BEHIND = 2
    """Until the message before it with the same key is settled."""
    LOADED = 3
    """Ready or locked."""
    DEAD = 4


class Item(msgspec.Struct, gc=False):
    """One message of a subscription, from the log or from a row."""

    offset: int
    sender: str
    message: Message
    stored_at: float
    expires: float
    attempts: int = 0
    deferrals: int = 0
    damaged: bool = False
    reason: str = ""
    description: str = ""

    @property
    def lane(self) -> str | None:
        return None if self.message.key is None else lane_prefix(self.sender) + self.message.key


class Total(msgspec.Struct):
    sender: str
    state: int
    messages: int


class Aside:
    def __init__(self, store: Store, topic_id: int, subscription_id: int, on_change: Callable[[], None]) -> None:
        self._store, self._topic, self._id = store, topic_id, subscription_id
        self._on_change = on_change
        self.next_due = -math.inf
        """No row is due before this."""

    def put(self, item: Item, state: State, due: float = 0.0, *, round: int = 0, in_lane: bool = True) -> None:
        packed = b"" if item.damaged else encode(item.message)
        lane, dead = item.lane, state is State.DEAD
        self._on_change()
        row = (
            *(self._id, item.offset, self._topic, item.sender, item.message.id),
            *(lane, int(in_lane and lane is not None and not dead), int(state), round, due),
            *(item.attempts, item.deferrals, item.stored_at, item.expires, len(packed) + len(item.description)),
            *(item.reason if dead else None, item.description, zlib.crc32(packed), packed),
        )
        # Before a REPLACE, SQLite copies every page that it will touch, which doubles the cost of a new row.
        if not self._store.write(f"INSERT OR IGNORE {_INTO_ASIDE}", row):
            self._store.write(f"REPLACE {_INTO_ASIDE}", row)
        if state <= State.DEFERRED:
            self.next_due = min(self.next_due, due)

    def get(self, offset: int) -> Item:
        return next(self._items("offset = ?", offset))

    def get_all(self, offsets: Collection[int]) -> Iterator[Item]:
        return self._items(f"{_AMONG} ORDER BY offset", json.dumps(list(offsets)))

    def state_of(self, offset: int) -> tuple[int, int, bool] | None:
        """Its state, its attempts, and whether it may go ahead of others with its key."""
        query = "SELECT state, attempts, in_lane OR lane IS NULL FROM aside WHERE subscription = ? AND offset = ?"
        row: tuple[int, int, bool] | None = self._store.read(query, (self._id, offset)).fetchone()
        return row

    def remove(self, offsets: Collection[int]) -> None:
        self._change_rows("DELETE FROM aside", offsets)

    def remove_all(self) -> None:
        self._store.write("DELETE FROM aside WHERE subscription = ?", [self._id])
        self._store.write("DELETE FROM aside_totals WHERE topic = ? AND subscription = ?", (self._topic, self._id))
        self._on_change()

    def move(self, offsets: Collection[int], state: State) -> None:
        """Put rows into their lanes, as loaded or behind."""
        self._change_rows(
            f"UPDATE aside SET state = {int(state)}, round = 0, due = 0, in_lane = lane IS NOT NULL", offsets
        )

    def revive(self, offsets: Collection[int]) -> None:
        """A replayed message starts afresh, and no longer expires."""
        self._change_rows(
            f"UPDATE aside SET state = {State.WAITING}, attempts = 0, deferrals = 0, expires = 9e999, reason = NULL",
            offsets,
        )
        self.next_due = -math.inf

    def unload(self) -> None:
        """After a restart nothing is in memory, whatever the rows say."""
        if any(total.state == State.LOADED for total in self.totals()):
            self._store.write(
                f"UPDATE aside SET state = {State.WAITING} WHERE subscription = ? AND state = {State.LOADED}",
                [self._id],
            )

    def due(self, now: float, round: int, limit: int) -> list[tuple[int, str | None, bool]]:
        """The offset, lane and `in_lane` of rows whose wait is over."""
        rows: list[tuple[int, str | None, bool]] = []
        self.next_due = math.inf
        for condition, woken in (
            (f"state = {State.WAITING} AND round = 0", False),
            (f"state = {State.DEFERRED} AND round = {round}", False),
            (f"state = {State.DEFERRED} AND round < {round}", True),
        ):
            query = f"SELECT due, offset, lane, in_lane FROM aside WHERE subscription = ? AND {condition}"
            for taken, (due, *row) in enumerate(self._store.read(f"{query} ORDER BY round, due, offset", [self._id])):
                if taken == limit or (due > now and not woken):
                    self.next_due = min(self.next_due, now if woken else due)
                    break
                rows.append(tuple(row))
        return rows

    def occupied(self, lanes: Sequence[str | None]) -> set[str]:
        """Those of `lanes` that have a row. Mostly few have, and listing those is quicker than asking about each."""
        if not lanes:
            return set()
        few = len(lanes) // 8
        listed = {lane for (lane,) in self._store.read(_FIRST_LANES, (self._id, few + 2))} - {"", None}
        if len(listed) <= few:
            return listed.intersection(lanes)
        has_row = f"SELECT 1 FROM {_IN_LANES} AND lane = name"
        found: set[str] = set()
        for start in range(0, len(lanes), _LANES_PER_QUERY):
            asked = lanes[start : start + _LANES_PER_QUERY]
            # Not `json_each`, which would end a key at a NUL.
            values = ", ".join(["(?)"] * len(asked))
            query = f"WITH asked (name) AS (VALUES {values}) SELECT name FROM asked WHERE EXISTS ({has_row})"
            found.update(lane for (lane,) in self._store.read(query, [*asked, self._id]))
        return found

    def promote(self, lanes: Sequence[str]) -> None:
        """Each of `lanes` has lost its head. Make the first row behind it due."""
        if occupied := self.occupied(lanes):
            first = f"SELECT rowid FROM {_IN_LANES} AND lane = ? ORDER BY offset LIMIT 1"
            update = f"UPDATE aside SET state = {State.WAITING} WHERE rowid = ({first})"
            self._store.write_each(update, ((self._id, lane) for lane in occupied))
            self.next_due = -math.inf

    def unsettled(self, after: int) -> Iterator[Item]:
        return self._items(f"offset > ? AND +state != {State.DEAD} ORDER BY offset", after)

    def dead(self, after: int, ids: list[str] | None) -> Iterator[tuple[int, int]]:
        """The offset and size of each dead letter."""
        if ids is None:
            condition = f"state = {State.DEAD} AND round = 0 AND due = 0 AND offset > ? ORDER BY offset"
        else:
            condition = f"id IN ({', '.join('?' * len(ids))}) AND reason IS NOT NULL AND +offset > ? ORDER BY +offset"
        query = f"SELECT offset, size FROM aside WHERE subscription = ? AND {condition}"
        return self._store.read(query, (self._id, *(ids or ()), after))

    def totals(self) -> list[Total]:
        query = "SELECT sender, state, messages FROM aside_totals WHERE topic = ? AND subscription = ? AND messages"
        return [Total(*row) for row in self._store.read(query, (self._topic, self._id))]

    def _items(self, condition: str, *parameters: object) -> Iterator[Item]:
        columns = "offset, sender, stored_at, expires, attempts, deferrals, reason, description, checksum, message"
        query = f"SELECT {columns} FROM aside WHERE subscription = ? AND {condition}"
        for row in self._store.read(query, (self._id, *parameters)):
            offset, sender, stored_at, expires, attempts, deferrals, reason, description, checksum, packed = row
            damaged = not packed or not isinstance(packed, bytes) or zlib.crc32(packed) != checksum
            message = stand_in(offset) if damaged else _MESSAGE.decode(packed)
            yield Item(
                offset, sender, message, stored_at, expires, attempts, deferrals, damaged, reason or "", description
            )

    def _change_rows(self, statement: str, offsets: Collection[int]) -> None:
        self._store.write(f"{statement} WHERE subscription = ? AND {_AMONG}", (self._id, json.dumps(list(offsets))))
        self._on_change()


def bytes_aside(store: Store, topic_id: int) -> dict[str, int]:
    """By sender, over all subscriptions of a topic."""
    return dict(store.read("SELECT sender, sum(size) FROM aside_totals WHERE topic = ? GROUP BY sender", [topic_id]))
