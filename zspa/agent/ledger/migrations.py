"""From each format of the ledger to the next.

A migration spells out the names and shapes of its own two formats, and imports none of today's, which will move on.
"""

import json
import sqlite3
from collections.abc import Callable
from typing import Any

import msgspec

_DEFAULTS_IN_FORMAT_1: dict[str, Any] = {
    **dict.fromkeys(["topic", "table", "where", "topic_by"]),
    **dict.fromkeys(["schema_file", "when", "add_when", "update_when", "delete_when"]),
    **{name: [] for name in ("key", "match", "source_key", "add_only")},
    **{name: {} for name in ("children", "defaults", "owner")},
    **dict.fromkeys(["append_only", "share_ids", "accept_unsealed"], False),
    "seal": True,
    "capture": "compare",
    "subject": "*",
    "allow": ["add", "update"],
}
"""Of publish and receive blocks."""


def _from_format_1(ledger: sqlite3.Connection) -> None:
    ledger.execute("ALTER TABLE doubts ADD accepted INTEGER")
    ledger.execute("ALTER TABLE doubts ADD sent REAL")
    ledger.execute("ALTER TABLE names RENAME life TO generation")
    for number, packed in ledger.execute("SELECT id, hold FROM holds WHERE kind = 'reused key'").fetchall():
        table, _, *rest = msgspec.msgpack.decode(packed)
        renamed = msgspec.msgpack.encode([table, "repeated id", *rest])
        ledger.execute("UPDATE holds SET kind = 'repeated id', hold = ? WHERE id = ?", (renamed, number))
    sql = "SELECT name, value FROM facts WHERE name GLOB 'publishing *' OR name GLOB 'receiving *'"
    proven = []
    for name, packed in ledger.execute(sql).fetchall():
        wordings = list(map(_without_defaults, msgspec.msgpack.decode(packed)))
        ledger.execute("UPDATE facts SET value = ? WHERE name = ?", (msgspec.msgpack.encode(wordings), name))
        proven += wordings
    ledger.execute("REPLACE INTO facts VALUES ('proven blocks', ?)", (msgspec.msgpack.encode(proven),))
    # Values are spelled better now. Doing that takes the solution, so it is left to `recovery/respelling.py`.
    ledger.execute("INSERT INTO facts SELECT 'respell ' || id, ? FROM tables", (msgspec.msgpack.encode(True),))


def _without_defaults(wording: str) -> str:
    """A block's wording is its JSON, followed by its lookup tables."""
    block, end = json.JSONDecoder().raw_decode(wording)
    said = {name: value for name, value in block.items() if value != _DEFAULTS_IN_FORMAT_1.get(name, ...)}
    return json.dumps(said, sort_keys=True) + wording[end:]


MIGRATIONS: dict[int, Callable[[sqlite3.Connection], None]] = {1: _from_format_1}
"""By the format that each starts from."""
