"""What has happened to each record, for `trace` and `status`. The oldest entries make room for new ones."""

from collections.abc import Mapping, Sequence
from typing import NamedTuple

from zspa.agent.ledger.database import Database
from zspa.agent.ledger.facts import Fact

JOURNAL_BYTES = 200_000_000
JOURNAL_ROWS = 200_000
_RECENT_ROWS = 1000

Totals = dict[str, tuple[int, float]]


class Happening(NamedTuple):
    order: int
    time: float
    event: str
    detail: str


class Total(NamedTuple):
    records: int
    last_time: float


class Journal:
    def __init__(self, database: Database) -> None:
        self._database = database
        self._totals = Fact[Totals](database, "tally", Totals, dict)

    def add(self, events: Mapping[tuple[int, str, str], Sequence[str]]) -> None:
        """`events` has, by table, event and detail, the keys to which that happened. They share one row."""
        if not events:
            return
        database, now = self._database, self._database.now()
        # `reach` adds up the sizes of all rows so far, so that the oldest can be dropped cheaply.
        reach = database.one("SELECT coalesce(max(reach), 0) FROM journal")
        totals, rows = self._totals.get(), []
        for (table, event, detail), keys in events.items():
            text, name = "\n".join(["", *keys, ""]), f"{table} {event}"
            reach += max(len(text), JOURNAL_BYTES // JOURNAL_ROWS)
            rows.append((reach, now, table, event, detail, text))
            totals[name] = totals.get(name, (0, 0))[0] + len(keys), now
        database.run_many("INSERT INTO journal VALUES (NULL, ?, ?, ?, ?, ?, ?)", rows)
        database.run("DELETE FROM journal WHERE reach < ?", reach - JOURNAL_BYTES)
        self._totals.set(totals)

    def totals(self, table: int, events: Sequence[str]) -> dict[str, Total]:
        """For each event, since the ledger began."""
        totals = self._totals.get()
        return {event: Total(*totals.get(f"{table} {event}", (0, 0.0))) for event in events}

    def about(self, table: int, key: str, most: int) -> list[Happening]:
        """The latest first. Table 0 has what became of messages, under their records' ids."""
        sql = "SELECT id, time, event, detail FROM journal WHERE tbl = ? AND instr(keys, ?) ORDER BY id DESC LIMIT ?"
        return list(map(Happening._make, self._database.run(sql, table, f"\n{key}\n", most)))

    def latest(self, events: Sequence[str], most: int) -> list[Happening]:
        """The latest first, and each event and detail only once."""
        recent = f"SELECT id, time, event, detail FROM journal ORDER BY id DESC LIMIT {_RECENT_ROWS}"
        sql = (
            f"SELECT max(id), max(time), event, detail FROM ({recent}) WHERE event IN (SELECT value FROM wanted) "
            "GROUP BY event, detail ORDER BY 1 DESC LIMIT ?"
        )
        return list(map(Happening._make, self._database.among(sql, events, most)))
