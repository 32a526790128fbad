"""An agent's own database, as the rest of the agent sees it."""

import sqlite3
from collections.abc import Callable
from contextlib import AbstractContextManager, closing
from pathlib import Path

import msgspec

from zspa.agent.ledger import facts
from zspa.agent.ledger.database import Database
from zspa.agent.ledger.doubts import Doubts
from zspa.agent.ledger.holds import Conflicts, Holds
from zspa.agent.ledger.journal import Journal
from zspa.agent.ledger.outbox import Outbox
from zspa.agent.ledger.records import Records, Tables
from zspa.agent.ledger.scratch import AlteredRows, KeySpellings, WaitingRows
from zspa.agent.ledger.state import PEER_SCHEMAS, State
from zspa.agent.model.keys import plain_key
from zspa.agent.model.record import Entry
from zspa.agent.model.versions import Counter
from zspa.errors import Damaged
from zspa.identity.restoration import Restoration

LEDGER_FILE = "ledger.sqlite"


class Ledger:
    def __init__(self, path: Path | str, now: Callable[[], float]) -> None:
        self.now = now
        try:
            database = self._database = Database(path, now)
            self.state = State(database)
            self.counter = Counter(self.state.counter.get(), now)
            self.tables, self.records = Tables(database), Records(database)
            self.holds, self.conflicts, self.doubts = Holds(database), Conflicts(database), Doubts(database)
            self.journal = Journal(database)
            self.outbox = Outbox(database, self.holds, self.journal)
            if restoration := Restoration.of(Path(path)):
                self._mark_restored(restoration)
                Restoration.settle(Path(path))
        except sqlite3.DatabaseError as error:
            raise Damaged(
                f"the ledger {path} cannot be opened ({error}); restore a backup, or move it away to catch up anew"
            ) from None

    def _mark_restored(self, restoration: Restoration) -> None:
        """A domain that was restored with it has the same counts, and so would not show that."""
        state = self.state
        with self.transaction():
            state.was_restored.set(True)
            state.sure_until.set(self.counter.value)
            state.backed_up_at.set(max(self.counter.value, int(restoration.backed_up * 1000)))
            for number in self.tables.names():
                state.relearning[number].set(True)

    def close(self) -> None:
        self._database.close()

    def size(self) -> int:
        """In bytes."""
        return self._database.size()

    def transaction(self, *, keep: bool = True) -> AbstractContextManager[None]:
        """One inside another is part of it. Without `keep` it is a rehearsal."""
        return self._database.transaction(keep=keep)

    def write(self, entry: Entry) -> None:
        """All that one step of work has brought about, in one transaction."""
        with self.transaction():
            self.records.write(entry)
            self.doubts.dismiss(entry.settled)
            self.holds.remove_named(entry.settled)
            self.doubts.mark_held(entry.doubts)
            self.outbox.add(entry.parcels)
            self.conflicts.add(entry.conflicts)
            self.holds.add(entry.holds)
            self.journal.add(entry.events)
            for name, value in entry.facts.items():
                facts.store(self._database, name, value)
            self.state.counter.set(self.counter.value)

    def forget_tables(self) -> None:
        """The solution was replaced. What waits in the outbox is still true of the old one."""
        for table in "tables", "records", "names", "doubts", "conflicts", "holds", "journal":
            self._database.run(f"DELETE FROM {table}")

    def altered_rows(self) -> AlteredRows:
        return AlteredRows(self._database)

    def waiting_rows(self) -> WaitingRows:
        return WaitingRows(self._database)

    def key_spellings(self, table: int) -> KeySpellings:
        return KeySpellings(self._database, table, plain_key)


def read_peer_schemas(path: Path) -> list[tuple[tuple[str, ...], bytes]]:
    """`State.peer_schemas`, for somebody other than the ledger's agent. There are none if it cannot be read."""
    try:
        with closing(sqlite3.connect(f"{path.absolute().as_uri()}?mode=rw", uri=True)) as database:
            rows = database.execute(facts.STARTING_WITH, (PEER_SCHEMAS,)).fetchall()
        return [(facts.words_of(name, PEER_SCHEMAS), msgspec.msgpack.decode(value, type=bytes)) for name, value in rows]
    except (sqlite3.Error, msgspec.DecodeError):
        return []
