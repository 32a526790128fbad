"""What an agent remembers of each solution that sends to it."""

from collections.abc import Callable, Iterable

import msgspec

from zspa.agent.ledger.ledger import Ledger
from zspa.agent.ledger.state import Sender
from zspa.agent.model.change import Change, solution_of
from zspa.agent.model.messages import ReceivedMessage

_INCARNATIONS_KEPT = 50
_MOST_MENTIONS = 1000


class Behind(msgspec.Struct, frozen=True):
    """A sender started from a counter below one that it had used: its ledger was lost or restored."""

    incarnation: str
    counter: int


class Audience(msgspec.Struct, frozen=True):
    """Which of a record's ids one domain may hear. They spell keys, and those are their solutions' data."""

    solutions: dict[str, str]
    """The domain's own name for each that it knows, by the name in our ledger."""
    hears_all: bool

    def told(self, names: Iterable[str]) -> tuple[str, ...]:
        told = []
        for name in names:
            if known_as := self.solutions.get(solution := solution_of(name)):
                told.append(known_as + name[len(solution) :])
            elif self.hears_all:
                told.append(name)
        return tuple(told)


class Senders:
    def __init__(self, ledger: Ledger, own_names: Callable[[], list[str]]) -> None:
        self._ledger, self._own_names = ledger, own_names
        self.has_newcomers = False
        """It has heard of a solution since it was last saved."""
        self.all = {(one.domain, one.name): one for one in ledger.state.senders.get()}
        self.behind: dict[tuple[str, str, str], Behind] = {}
        """Whom to tell, by domain, topic and name."""

    def save(self) -> None:
        self._ledger.state.senders.set(list(self.all.values()))
        self.has_newcomers = False

    def audience(self, domain: str, member: str, share_ids: bool = False) -> Audience:
        """Of `domain`, in which we are `member`."""
        here, ours = [one for one in self.all.values() if one.domain == domain], self._own_names()
        # Naming a solution of another domain does not make it one of this.
        mentioned = {name for one in here for name in one.mentions}
        mentioned.difference_update(ours, [one.local_name for one in self.all.values()])
        solutions = {name: name for name in (member, *mentioned)} | {one.local_name: one.name for one in here}
        return Audience(solutions, share_ids or len(ours) == 1)

    def of(self, domain: str, message: ReceivedMessage) -> Sender:
        if not (sender := self.all.get((domain, message.sender))):
            name, agent = message.sender, message.sender_id
            namesakes = [one for one in self.all.values() if one.name == name]
            local = next((one.local_name for one in namesakes if agent and one.id == agent), None)
            taken = namesakes or name in self._own_names()
            self.has_newcomers = True
            sender = self.all[domain, name] = Sender(
                domain, name, agent, local or (f"{name}@{domain}" if taken else name)
            )
        return sender

    def localise(self, domain: str, name: str) -> str:
        """An id that was heard in `domain`, as our ledger spells it."""
        sender = self.all.get((domain, solution_of(name)))
        return sender.local_name + name[len(sender.name) :] if sender else name

    def hear(self, sender: Sender, topic: str, change: Change) -> None:
        """Take note of a change, and put its ids in our spelling."""
        highest = sender.counters.get(topic, 0)
        if change.incarnation not in (known := sender.incarnations.get(topic, ())):
            # The latest first, where the next message finds it at once.
            sender.incarnations[topic] = [change.incarnation, *known[:_INCARNATIONS_KEPT]]
            if _number(change.incarnation.partition("-")[0]) < highest:
                self.behind[sender.domain, topic, sender.name] = Behind(change.incarnation, highest)
        if change.counter > highest:
            sender.counters[topic] = change.counter
            self._ledger.counter.witness(change.counter)
        if sender.database or "~" in change.id:
            self._follow_database(sender, change)
        if sender.local_name != sender.name:
            change.id = self.localise(sender.domain, change.id)
        if change.aliases:
            change.aliases = tuple([self.localise(sender.domain, alias) for alias in change.aliases])
            for solution in map(solution_of, change.aliases):
                if solution not in sender.mentions and len(sender.mentions) < _MOST_MENTIONS:
                    sender.mentions.add(solution)
                    self.has_newcomers = True

    def _follow_database(self, sender: Sender, change: Change) -> None:
        prefix, _, rest = change.id.partition("/")
        sender.database = max(sender.database, database := _number(prefix.partition("~")[2]))
        if database < sender.database < change.counter:
            # It forgot, with its ledger, that its first database is no more.
            change.id = f"{sender.name}~{sender.database}/{rest}"


def _number(text: str) -> int:
    return int(text) if text.isascii() and text.isdigit() and len(text) < 19 else 0
