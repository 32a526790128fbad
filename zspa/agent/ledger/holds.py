"""What waits in the ledger for a person: holds, and the values that lost a merge."""

from collections.abc import Collection, Sequence

import msgspec

from zspa.agent.ledger.database import Database
from zspa.agent.model.record import Conflict, Hold, pack

_ALL = -1
_unpack_hold = msgspec.msgpack.Decoder(Hold).decode
_unpack_conflict = msgspec.msgpack.Decoder(Conflict).decode


class Holds:
    def __init__(self, database: Database) -> None:
        self._database = database

    def numbered(self, most: int = _ALL) -> dict[int, tuple[float, Hold]]:
        """The oldest first, each with the time at which it began."""
        rows = self._database.run("SELECT id, time, hold FROM holds ORDER BY id LIMIT ?", most)
        return {number: (time, _unpack_hold(hold)) for number, time, hold in rows}

    def of_kinds(self, table: int, kinds: Collection[str]) -> list[Hold]:
        sql = "SELECT hold FROM wanted CROSS JOIN holds ON kind = value AND tbl = ?"
        return [_unpack_hold(hold) for (hold,) in self._database.among(sql, list(kinds), table)]

    def names(self, table: int, kind: str) -> set[str]:
        rows = self._database.run("SELECT name FROM holds WHERE tbl = ? AND kind = ?", table, kind)
        return {name for (name,) in rows}

    def kind_of(self, table: int, name: str) -> str | None:
        kind: str | None = self._database.one("SELECT kind FROM holds WHERE tbl = ? AND name = ?", table, name)
        return kind

    def count(self) -> int:
        return int(self._database.one("SELECT count(*) FROM holds"))

    def records_by_kind(self) -> dict[str, int]:
        return dict(self._database.run("SELECT kind, sum(count) FROM holds GROUP BY kind"))

    def add(self, holds: Sequence[Hold]) -> None:
        """One that has the name and kind of an earlier one takes its place, and keeps its id and time."""
        self._database.run_many(
            "INSERT INTO holds VALUES (NULL, ?, ?, ?, ?, ?, ?) "
            "ON CONFLICT DO UPDATE SET count = excluded.count, hold = excluded.hold",
            [(self._database.now(), hold.table, hold.name, hold.kind, hold.count, pack(hold)) for hold in holds],
        )

    def replace(self, table: int, kinds: Collection[str], holds: Sequence[Hold]) -> None:
        """Make `holds` the table's only ones of these kinds. Nothing is written if they are already."""
        stored = {(hold.name, hold.kind): hold for hold in self.of_kinds(table, kinds)}
        wanted = {(hold.name, hold.kind): hold for hold in holds}
        if stored != wanted:
            with self._database.transaction():
                lifted = [(table, name, kind) for name, kind in stored.keys() - wanted.keys()]
                self._database.run_many("DELETE FROM holds WHERE tbl = ? AND name = ? AND kind = ?", lifted)
                self.add(holds)

    def remove(self, number: int) -> None:
        self._database.run("DELETE FROM holds WHERE id = ?", number)

    def remove_named(self, tables_and_names: Sequence[tuple[int, str]]) -> None:
        self._database.run_many("DELETE FROM holds WHERE tbl = ? AND name = ?", tables_and_names)


class Conflicts:
    def __init__(self, database: Database) -> None:
        self._database = database

    def open_ones(self, most: int = _ALL) -> dict[int, tuple[float, Conflict]]:
        """By id, the oldest first, each with its time."""
        rows = self._database.run("SELECT id, time, conflict FROM conflicts WHERE open ORDER BY id LIMIT ?", most)
        return {number: (time, _unpack_conflict(conflict)) for number, time, conflict in rows}

    def count_open(self) -> int:
        return int(self._database.one("SELECT count(*) FROM conflicts WHERE open"))

    def add(self, conflicts: Sequence[Conflict]) -> None:
        self._database.run_many(
            "INSERT OR IGNORE INTO conflicts VALUES (NULL, ?, 1, ?, ?)",
            [(self._database.now(), pack([one.record, one.column, one.version]), pack(one)) for one in conflicts],
        )

    def close(self, number: int) -> None:
        """Its row stays, so that the same clash, heard of by another way, is not reported again."""
        self._database.run("UPDATE conflicts SET open = 0, conflict = NULL WHERE id = ?", number)
