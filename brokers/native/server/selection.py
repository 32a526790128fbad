"""Which messages of a topic a subscription wants, and how many of those it has yet to read."""

from bisect import bisect_left
from collections.abc import Sequence
from itertools import compress

from brokers.native.server.batch import Batch
from brokers.native.server.log import Log
from zspa.bus.filter import Filter
from zspa.bus.message import Properties


class Selection(Filter):
    def __init__(self, subject: str, properties: Properties) -> None:
        super().__init__(subject, properties)
        self._counted_to = self._counted = 0

    def pick(self, batch: Batch, start: int, end: int) -> Sequence[int]:
        """The wanted offsets of `batch`, from `start` up to `end`."""
        offsets = range(start, end)
        if self.everything or batch.damaged:
            return offsets
        subjects = batch.subjects[start - batch.first : end - batch.first]
        picked = list(compress(offsets, map(self._fits, subjects)))
        return [each for each in picked if self._has_properties(batch.message(each))] if self._properties else picked

    def note_read(self, picked: Sequence[int]) -> None:
        self._counted -= bisect_left(picked, self._counted_to)

    def count_unread(self, log: Log, cursor: int, max_batches: int) -> int:
        """Carries on from the last count. What it does not get to within `max_batches` counts as wanted."""
        if self.everything:
            return log.count_from(cursor)
        self._counted_to = max(self._counted_to, cursor)
        for _, batch in zip(range(max_batches), log.batches_from(self._counted_to), strict=False):
            self._counted += len(self.pick(batch, self._counted_to, batch.end))
            self._counted_to = log.skip_gap(batch.end)
        return self._counted + log.count_from(self._counted_to)
