"""The rows of messages that have left a subscription's ordinary flow."""

import sqlite3
from contextlib import closing
from random import Random

import pytest

from brokers.native.server.aside import Aside, Item, State
from brokers.native.server.store import Store
from zspa import Message

KEYS = ["", "\0", "a\0b", "a", "é", *map(str, range(200))]


@pytest.mark.parametrize("waiting", [0, 1, 2, 12, 13, 14, 150])
def test_the_keys_with_a_row_are_found_whether_they_are_few_or_many(waiting):
    random = Random(waiting)
    with closing(sqlite3.connect(":memory:", isolation_level=None)) as database:
        store = Store(database, "store")
        ours, theirs = (Aside(store, 1, subscription, lambda: None) for subscription in (1, 2))
        items = [Item(offset, "shop", Message(b"", key=key), 0, 1) for offset, key in enumerate(KEYS)]
        behind = random.sample(items, waiting)
        for item in items:
            ours.put(item, State.BEHIND if item in behind else State.DEAD)
            theirs.put(item, State.BEHIND)
        for count in 0, 1, 8, 16, 104, len(items):
            asked = {item.lane for item in random.sample(items, count)}
            assert ours.occupied([*asked, None]) == asked & {item.lane for item in behind}


def test_many_keys_are_asked_about_in_short_statements_since_sqlite_keeps_each_in_memory():
    with closing(sqlite3.connect(":memory:", isolation_level=None)) as database:
        database.setlimit(sqlite3.SQLITE_LIMIT_VARIABLE_NUMBER, 300)
        aside = Aside(Store(database, "store"), 1, 1, lambda: None)
        items = [Item(offset, "shop", Message(b"", key=str(offset)), 0, 1) for offset in range(1001)]
        for item in items[::2]:
            aside.put(item, State.BEHIND)
        assert aside.occupied([item.lane for item in items]) == {item.lane for item in items[::2]}
