"""Three agents under random edits, partitions and crashes. ZSPA_TEST_SEEDS sets how many histories are tried."""

import itertools
import os
import random
from contextlib import suppress

import pytest

from tests.agent.world import PEOPLE, Crash, insert, people, publishes, receives, tidying
from zspa.agent.receive import intent

NAMES = ["a", "b", "c"]
SEEDS = int(os.environ.get("ZSPA_TEST_SEEDS", "12"))
LAYOUTS = {
    "one topic": {name: ("all", ["all"]) for name in NAMES},
    "a topic each": {name: (name, [other for other in NAMES if other != name]) for name in NAMES},
    "ring": {"a": ("a", ["c"]), "b": ("b", ["a"]), "c": ("c", ["b"])},
    "hub": {"a": ("a", ["b", "c"]), "b": ("b", ["a"]), "c": ("c", ["a"])},
}
# One of them never reuses an id, and one lower-cases what it is given.
SCHEMAS = {
    "a": PEOPLE,
    "b": PEOPLE.replace("PRIMARY KEY", "PRIMARY KEY AUTOINCREMENT"),
    "c": PEOPLE + tidying("city = lower(city)"),
}


class History:
    def __init__(self, world, seed, layout, monkeypatch):
        self.world, self.random, self.monkeypatch = world, random.Random(seed), monkeypatch
        self.serial = itertools.count()
        self.added, self.deleted = {name: set() for name in NAMES}, set()
        extra = 'match = ["email"]\n' + self.random.choice(["", 'owner = { name = "b" }'])
        for name, (topic, heard) in LAYOUTS[layout].items():
            capture = self.random.choice(["", 'capture = "triggers"'])
            toml = "hold_deletes = 1\n" + publishes(topic, capture) + "".join(receives(one, extra) for one in heard)
            world.add(name, SCHEMAS[name], toml).skew = self.random.choice([0, 0, 3.2e7, -3.2e7])

    def run(self, steps):
        actions = [self.add] * 2 + [self.update] * 4 + [self.delete, self.crash] + [self.exchange] * 8
        reachable = NAMES
        for _ in range(steps):
            if self.random.random() < 0.08:
                reachable = self.random.sample(NAMES, self.random.randint(0, 3))
            member, action = self.world.members[self.random.choice(NAMES)], self.random.choice(actions)
            if action in (self.exchange, self.crash) and member.name not in reachable:
                member.look()
            else:
                action(member)

    def emails(self, member):
        return sorted({email for email, _, _ in people(member)})

    def add(self, member):
        """Now and then the same person is entered in two places."""
        elsewhere = sorted(
            set().union(*self.added.values()) - self.added[member.name] - self.deleted - set(self.emails(member))
        )
        email = self.random.choice(elsewhere) if elsewhere and self.random.random() < 0.4 else f"p{next(self.serial)}"
        self.added[member.name].add(email)
        member.edit(insert(email, city="c"))

    def update(self, member):
        if emails := self.emails(member):
            value = f"V{next(self.serial)}"
            column = self.random.choice(["name", "city"])
            member.edit(f"UPDATE people SET {column} = '{value}' WHERE email = '{self.random.choice(emails)}'")

    def delete(self, member):
        if emails := self.emails(member):
            self.deleted.add(email := self.random.choice(emails))
            member.edit(f"DELETE FROM people WHERE email = '{email}'")
            # Or SQLite could give its id to the next row, and nobody could tell that from an edit.
            member.look()

    def exchange(self, member):
        topic = self.random.choice(member.settings.receive).topic
        self.random.choice(
            [member.look, member.send, member.send, lambda: member.receive(topic, self.random.randint(1, 9))]
        )()

    def crash(self, member):
        """Just before the solution commits, just after, or between the ledger's commit and settling."""
        target = self.random.choice(
            [(intent, "declare", True), (intent, "fulfil", False), (member.engine, "take", True)]
        )
        owner, name, afterwards = target
        original = getattr(owner, name)

        def die(*arguments, **keywords):
            if afterwards:
                original(*arguments, **keywords)
            raise Crash

        with self.monkeypatch.context() as patch, suppress(Crash):
            patch.setattr(owner, name, die)
            member.receive()
        member.restart()
        member.look()


@pytest.mark.parametrize("layout", LAYOUTS)
@pytest.mark.parametrize("seed", range(SEEDS))
def test_three_agents_end_converged_silent_and_without_twins(world, seed, layout, monkeypatch):
    history = History(world, seed, layout, monkeypatch)
    history.run(150)
    world.settle()

    a, b, c = ([(email, name, city.lower()) for email, name, city in people(world.members[name])] for name in NAMES)
    assert a == b == c
    emails = [email for email, _, _ in a]
    assert len(set(emails)) == len(emails)
    assert set(emails) >= set().union(*history.added.values()) - history.deleted
    for member in world.members.values():
        assert (member.reasons, member.deferred, member.held()) == ([], [], [])
        member.restart()
    traffic = world.traffic
    world.settle()
    assert world.traffic == traffic
