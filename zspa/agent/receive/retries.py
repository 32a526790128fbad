"""The order in which the messages of one batch are tried, where some must wait for others."""

from collections import defaultdict, deque
from collections.abc import Mapping
from itertools import islice

from zspa.agent.model.messages import APPLIED, PARTLY_APPLIED, Arrival, Disposition
from zspa.agent.receive.identify import LATER
from zspa.agent.receive.links import waiter


def by_record(arrivals: list[Arrival]) -> list[list[Arrival]]:
    """Each record's first message, then each one's second, and so on."""
    if len({arrival.change.id for arrival in arrivals}) == len(arrivals):
        return [arrivals]
    turns: dict[int, list[Arrival]] = defaultdict(list)
    counts: dict[str, int] = {}
    for arrival in arrivals:
        turn = counts[arrival.change.id] = counts.get(arrival.change.id, 0) + 1
        turns[turn].append(arrival)
    return list(turns.values())


class Retries:
    """Trying all that wait whenever one has landed would make a chain cost the square of its length."""

    def __init__(self) -> None:
        self._later: dict[object, deque[Arrival]] = defaultdict(deque)
        self._waiting: dict[object, list[Arrival]] = defaultdict(list)
        self._early: list[Arrival] = []
        self._has_landed = False

    def after(self, tried: list[Arrival], outcomes: Mapping[int, Disposition]) -> list[Arrival]:
        """The messages to try next."""
        landed = []
        for arrival in tried:
            outcome = outcomes[arrival.position]
            if outcome is APPLIED or outcome is PARTLY_APPLIED:
                landed.append(arrival)
            if outcome.fate == "early":
                self._early.append(arrival)
            elif outcome.fate == "waiting":
                (self._later if outcome.reason == LATER else self._waiting)[outcome.behind].append(arrival)
        self._has_landed |= bool(landed)
        # Where each stands behind another, one must go alone.
        is_stuck = all(outcomes[arrival.position].reason == LATER for arrival in tried)
        due = [queue.popleft() for queue in islice(self._later.values(), 1 if is_stuck else None)]
        self._later = defaultdict(deque, {mark: queue for mark, queue in self._later.items() if queue})
        for arrival in landed if self._waiting else ():
            due += self._waiting.pop(waiter(arrival.change.id), ())
        return _in_order(due) or self._all_others()

    def _all_others(self) -> list[Arrival]:
        """What has landed may have cleared their way too."""
        if not self._has_landed:
            return []
        # Backwards, since each may want the unique value that the next gives up, as when a list is numbered anew.
        due = _in_order([arrival for queue in self._waiting.values() for arrival in queue]) + self._early[::-1]
        self._waiting, self._early, self._has_landed = defaultdict(list), [], False
        return due


def _in_order(arrivals: list[Arrival]) -> list[Arrival]:
    return sorted(arrivals, key=lambda arrival: arrival.position)
