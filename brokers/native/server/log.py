"""A topic's log: checksummed batches of messages, each message with an offset.

Offsets are consecutive but for one gap, which `sift` leaves where it has dropped messages from behind others.
"""

import contextlib
import logging
import sqlite3
import struct
import zlib
from collections import OrderedDict
from collections.abc import Iterator, Mapping

import msgspec

from brokers.native.protocol import BATCH_MESSAGES, MESSAGES
from brokers.native.server.batch import Batch, damaged_batch
from brokers.native.server.store import Store
from zspa.actors.transport.frames import encode
from zspa.bus.message import Message
from zspa.errors import Damaged

log = logging.getLogger("zspa.broker")

_OFFSET_BITS = 44
_CACHE_BYTES = 16 * 2**20
_BATCHES_PER_TRIM = 2000
_BYTES_PER_TRIM = 64 * 2**20
_DELETE_BETWEEN = "DELETE FROM batches WHERE place BETWEEN ? AND ?"
_IDS = msgspec.msgpack.Decoder(list[str])


class Gap(msgspec.Struct, array_like=True):
    """It may be empty. What lies before it has been sifted."""

    first: int = 0
    end: int = 0
    bytes_before: int = 0
    bytes_through: int = 0


class LogRecord(msgspec.Struct, array_like=True):
    name: str
    start: int = 0
    bytes_dropped: int = 0
    gap: Gap = msgspec.field(default_factory=Gap)

    def close_leading_gap(self) -> None:
        """Once nothing is left before the gap, the log starts after it."""
        if self.start >= self.gap.first:
            self.start = max(self.start, self.gap.end)
            self.bytes_dropped = max(self.bytes_dropped, self.gap.bytes_through)
            self.gap = Gap(self.start, self.start, self.bytes_dropped, self.bytes_dropped)


class BatchCache:
    """Recently used batches of all topics, so that a fan-out reads and decodes each once."""

    def __init__(self) -> None:
        self._batches: OrderedDict[int, Batch] = OrderedDict()
        self._size = 0

    def get(self, place: int) -> Batch | None:
        batch = self._batches.get(place)
        if batch:
            self._batches.move_to_end(place)
        return batch

    def add(self, place: int, batch: Batch) -> None:
        self._batches[place] = batch
        self._size += batch.memory
        while self._size > _CACHE_BYTES and len(self._batches) > 1:
            self._size -= self._batches.popitem(last=False)[1].memory

    def drop(self, place: int) -> None:
        if batch := self._batches.pop(place, None):
            self._size -= batch.memory


class Log:
    def __init__(self, store: Store, cache: BatchCache, topic_id: int, record: LogRecord) -> None:
        self.id, self.name = topic_id, record.name
        self._store, self._cache, self._record = store, cache, record
        self._base = topic_id << _OFFSET_BITS
        self._top = self._base + (1 << _OFFSET_BITS) - 1
        record.close_leading_gap()
        self.end, self._bytes_through = record.gap.end, record.gap.bytes_through
        self.damaged_messages: set[int] = set()
        for place, first, bytes_through in self._rows("first, bytes_through", self.end, "DESC LIMIT 1"):
            if not (isinstance(first, int) and 0 <= place - self._base - first < BATCH_MESSAGES):
                raise Damaged(f"the end of the topic {self.name} in {store.name} is damaged; restore it from a backup")
            self.end, self._bytes_through = place - self._base + 1, bytes_through

    @property
    def start(self) -> int:
        return self._record.start

    @property
    def size(self) -> int:
        gap = self._record.gap
        return self._bytes_through - self._record.bytes_dropped - (gap.bytes_through - gap.bytes_before)

    def count_from(self, offset: int) -> int:
        gap = self._record.gap
        return self.end - offset - max(0, gap.end - max(offset, gap.first))

    def skip_gap(self, offset: int) -> int:
        gap = self._record.gap
        return gap.end if gap.first <= offset < gap.end else offset

    def append(self, sender: str, now: float, messages: list[Message], packed: bytes, ids: list[str]) -> None:
        self._bytes_through = self._insert(self.end, self._bytes_through, sender, now, messages, packed, ids)
        self.end += len(messages)

    def batch_at(self, offset: int) -> Batch:
        """The batch that holds `offset`, which lies between `start` and `end`, and not in the gap."""
        if batch := self._cache.get(self._base + offset):
            return batch
        for _, first in self._rows("first", offset, "LIMIT 1"):
            if (
                isinstance(first, int)
                and (batch := self._cache.get(self._base + first))
                and first <= offset < batch.end
            ):
                return batch
        return self._read(offset)

    def batches_from(self, offset: int) -> Iterator[Batch]:
        while (offset := self.skip_gap(offset)) < self.end:
            batch = self.batch_at(offset)
            yield batch
            offset = batch.end

    def unsifted(self) -> Iterator[Batch]:
        return self.batches_from(self._record.gap.end)

    def stored_at(self, offset: int) -> float | None:
        return next((at for _, at in self._rows("stored_at", offset, "LIMIT 1") if isinstance(at, float)), None)

    def ids_since(self, moment: float) -> Iterator[tuple[float, str, list[str]]]:
        """The time, sender and ids of each batch stored after `moment`, newest first."""
        for _, stored_at, sender, ids in self._rows("stored_at, CAST(sender AS BLOB), ids", self.start, "DESC"):
            try:
                if stored_at <= moment:
                    return
                yield stored_at, sender.decode(), _IDS.decode(ids)
            except (msgspec.DecodeError, ValueError, TypeError, AttributeError):
                # Reported when the batch is read.
                continue

    def trim(self, keep_from: int, older_than: float, free_bytes: int = 0) -> bool:
        """Drop batches before `keep_from`: the old ones, and more until `free_bytes` have gone. Works in steps."""
        record = self._record
        start, dropped = record.start, record.bytes_dropped
        for place, through, stored_at in self._rows("bytes_through, stored_at", start, f"LIMIT {_BATCHES_PER_TRIM}"):
            freed, last = dropped - record.bytes_dropped, place - self._base
            if last >= keep_from or (freed >= free_bytes and (stored_at > older_than or freed > _BYTES_PER_TRIM)):
                break
            self._cache.drop(self._base + start)
            start, dropped = last + 1, through
        if start == record.start:
            return False
        self._store.write(_DELETE_BETWEEN, (self._base, self._base + start - 1))
        record.start, record.bytes_dropped = start, dropped
        self._save()
        return True

    def sift(self, kept: Mapping[Batch, list[int]]) -> None:
        """Of the first `unsifted` batches, which no subscription may need, keep only these offsets.

        Their messages move to before the gap, in order. So they get other offsets, and keep their age.
        """
        gap, end = self._record.gap, max(batch.end for batch in kept)
        [(_, through)] = self._rows("bytes_through", end - 1, "LIMIT 1")
        if gap.first + sum(map(len, kept.values())) == end:
            # They are all where they belong.
            gap.first, gap.bytes_before = end, through
        else:
            self._store.write(_DELETE_BETWEEN, (self._base + gap.end, self._base + end - 1))
            for batch, offsets in kept.items():
                self._cache.drop(self._base + batch.first)
                if offsets:
                    messages = MESSAGES.decode(packed := batch.pack(offsets))
                    ids = [message.id for message in messages]
                    gap.bytes_before = self._insert(
                        gap.first, gap.bytes_before, batch.sender, batch.stored_at, messages, packed, ids
                    )
                    gap.first += len(offsets)
        gap.end, gap.bytes_through = end, through
        self._save()

    def _insert(
        self, first: int, before: int, sender: str, at: float, messages: list[Message], packed: bytes, ids: list[str]
    ) -> int:
        """Takes the count of bytes `before` the new batch, and returns that through it."""
        batch = Batch(first, first + len(messages), sender, at, packed)
        batch.note_headers(messages)
        packed_ids = encode(ids)
        through = before + len(packed) + len(packed_ids)
        place = self._base + batch.end - 1
        checksum = _checksum(place, first, at, sender, batch.plain, packed_ids, packed)
        self._store.write(
            "INSERT INTO batches VALUES (?, ?, ?, ?, ?, ?, ?, ?, ?)",
            (place, first, through, at, sender, int(batch.plain), checksum, packed_ids, packed),
        )
        self._store.uncommitted_bytes += len(packed)
        self._cache.add(self._base + first, batch)
        return through

    def _save(self) -> None:
        self._record.close_leading_gap()
        self._store.save("topic", self.id, self._record)

    def _rows(self, columns: str, offset: int, order: str) -> sqlite3.Cursor:
        query = f"SELECT place, {columns} FROM batches WHERE place BETWEEN ? AND ? ORDER BY place {order}"
        return self._store.read(query, (self._base + offset, self._top))

    def _read(self, offset: int) -> Batch:
        end = min(offset + BATCH_MESSAGES, self.end)
        rows = self._rows("first, stored_at, CAST(sender AS BLOB), plain, checksum, ids, messages", offset, "LIMIT 1")
        for place, first, stored_at, sender, plain, checksum, ids, packed in rows.fetchall():
            end = min(end, place - self._base + 1)
            with contextlib.suppress(ValueError, TypeError, AttributeError, struct.error):
                if checksum == _checksum(place, first, stored_at, sender.decode(), plain, ids, packed):
                    batch = Batch(first, place - self._base + 1, sender.decode(), stored_at, packed)
                    if not plain:
                        batch.note_headers(MESSAGES.decode(packed))
                    if batch.first <= offset:
                        self._cache.add(self._base + batch.first, batch)
                        return batch
                    end = min(end, batch.first)
        if offset not in self.damaged_messages:
            log.error("messages %d to %d of the topic %s are damaged on disk", offset, end - 1, self.name)
        self.damaged_messages.update(range(offset, end))
        return damaged_batch(offset, end)


def _checksum(place: int, first: int, stored_at: float, sender: str, plain: int, ids: bytes, messages: bytes) -> int:
    # SQLite's own integrity check does not notice a flipped bit in a blob.
    return zlib.crc32(
        messages, zlib.crc32(struct.pack("<qqdq", place, first, stored_at, plain) + sender.encode() + ids)
    )
