"""Version vectors: which edits a value has taken into account."""

from collections.abc import Callable
from typing import Annotated

from msgspec import Meta

Version = tuple[tuple[Annotated[int, Meta(ge=0, le=2**62)], str], ...]
"""For each solution that had a hand in a value, its counter at the time, highest first.

An edit's counter is above every counter that its author knew. So comparing two versions as plain tuples gives a
fixed order in which an edit always comes after those that it had seen. That order picks the winner of a clash.
"""

NEVER: Version = ()
_MOST_AHEAD = 2**50


def covers(one: Version, other: Version) -> bool:
    """Whether `one` has seen everything that `other` has."""
    if one == other:
        return True
    counters = {writer: counter for counter, writer in one}
    return all(counters.get(writer, -1) >= counter for counter, writer in other)


def join(one: Version, other: Version) -> Version:
    if not one or one == other:
        return other
    counters = {writer: counter for counter, writer in sorted(one + other)}
    return tuple(sorted([(counter, writer) for writer, counter in counters.items()], reverse=True))


def counter_of(version: Version, writer: str) -> int:
    for counter, name in version:
        if name == writer:
            return counter
    return 0


def author(version: Version) -> str:
    return version[0][1] if version else ""


def overruling(winner: Version, loser: Version) -> Version:
    """The version under which `winner` beats `loser` against the fixed order. Every agent derives the same one."""
    counter, writer = winner[0]
    return join(join(winner, loser), ((counter, f"!{writer}"),))


class Counter:
    """An agent's own counter.

    It never falls behind the wall clock's milliseconds, so that it is ahead of its old self even after the ledger is
    lost. Nothing depends on that clock being right: the counter never goes back, and peers tell one that is behind.
    """

    def __init__(self, value: int, now: Callable[[], float]) -> None:
        self.value = value
        self._now = now

    def tick(self) -> int:
        self.value = max(self.value + 1, int(self._now() * 1000))
        return self.value

    def is_credible(self, counter: int) -> bool:
        """The limit moves with time, so that nobody can push our counter to where it cannot go on."""
        return 0 <= counter <= self.value or 0 < counter < self._now() * 1000 + _MOST_AHEAD

    def witness(self, counter: int) -> None:
        if counter > self.value:
            self.value = counter
