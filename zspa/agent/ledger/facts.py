"""Small typed values under names, in the ledger's table `facts`. `state.py` lists all that there are."""

from collections.abc import Callable
from typing import Any, Generic, TypeVar

import msgspec

from zspa.agent.ledger.database import Database
from zspa.agent.model.record import Entry, pack

Value = TypeVar("Value")
Key = TypeVar("Key")

STARTING_WITH = "SELECT name, value FROM facts WHERE name > ?1 || ' ' AND name < ?1 || '!'"
"""Takes a word, and gives the facts whose names are that word, a space and a key."""


class Fact(Generic[Value]):
    def __init__(self, database: Database, name: str, shape: Any, default: Callable[[], Value]) -> None:
        self._database, self._name, self._shape, self._default = database, name, shape, default

    def get(self) -> Value:
        stored = self._database.one("SELECT value FROM facts WHERE name = ?", self._name)
        return self._default() if stored is None else msgspec.msgpack.decode(stored, type=self._shape)

    def set(self, value: Value) -> None:
        store(self._database, self._name, value)

    def clear(self) -> None:
        store(self._database, self._name, None)

    def set_with(self, entry: Entry, value: Value) -> None:
        """Set it when `entry` is written, in the same transaction."""
        entry.facts[self._name] = value

    def clear_with(self, entry: Entry) -> None:
        """Unless `entry` sets it."""
        entry.facts.setdefault(self._name, None)


class Facts(Generic[Key, Value]):
    """A fact for each key, such as a table's number. A tuple's parts are stored with spaces between."""

    def __init__(self, database: Database, word: str, shape: Any, default: Callable[[], Value]) -> None:
        self._database, self._word, self._shape, self._default = database, word, shape, default

    def __getitem__(self, key: Key) -> Fact[Value]:
        parts = key if isinstance(key, tuple) else (key,)
        return Fact(self._database, " ".join([self._word, *map(str, parts)]), self._shape, self._default)

    def values(self) -> list[Value]:
        return [value for _, value in self.items()]

    def items(self) -> list[tuple[tuple[str, ...], Value]]:
        """Those that are set, each with the words of its key."""
        rows = self._database.run(STARTING_WITH, self._word).fetchall()
        return [(words_of(name, self._word), msgspec.msgpack.decode(stored, type=self._shape)) for name, stored in rows]


def words_of(name: str, word: str) -> tuple[str, ...]:
    return tuple(name.removeprefix(f"{word} ").split(" "))


def store(database: Database, name: str, value: object) -> None:
    """None removes it."""
    if value is None:
        database.run("DELETE FROM facts WHERE name = ?", name)
    else:
        database.run("REPLACE INTO facts VALUES (?, ?)", name, pack(value))
