"""Tries the files of a CSV solution."""

import os
from collections.abc import Callable, Iterator
from itertools import chain
from pathlib import Path

from zspa.agent.connectors.base import Connector
from zspa.agent.connectors.check import Examiner, Use
from zspa.agent.connectors.csv.files import CsvFile
from zspa.agent.connectors.csv.sheet import Sheet
from zspa.agent.model.tables import Key, Unreadable
from zspa.errors import ConfigError, Error
from zspa.kinds.findings import Finding
from zspa.kinds.mistakes import suggest

_LET_IN = "change its owner or mode"


class CsvExaminer(Examiner):
    causes = (
        ("Permission denied", "no-right", _LET_IN),
        ("being written by another", "note", "run `check` again when that has finished"),
    )

    def __init__(self, connector: Connector, file_of: Callable[[str], CsvFile]) -> None:
        super().__init__(connector)
        self._file_of = file_of

    def examine(self, use: Use) -> Iterator[Finding]:
        file = self._file_of(use.read.table)
        # A file is replaced, not written to, and a missing folder is made.
        folder = _nearest_that_exists(file.path.resolve().parent)
        if not os.access(folder, os.R_OK | os.X_OK | (os.W_OK if use.actions else 0)):
            text = f"this user may not {'write to' if use.actions else 'read'} {folder}"
            yield Finding("no-right", use.subject, text, _LET_IN)
        elif not file.stamp() and use.published:
            known = self._connector.tables()
            wrong = f"the name: {suggest(use.read.table, known)}" if known else "`solution`"
            yield Finding(
                "missing-table", use.subject, f"there is no file {file.path}", f"export it, or correct {wrong}"
            )
        elif file.stamp() and ((text := file.read(file.rested_stamp())).strip() or use.published):
            yield from self._contents(use, Sheet(str(file.path), text, use.read.columns, self._connector.options))

    def passed(self, use: Use) -> str:
        return "can be read and written" if use.actions else "can be read"

    def _contents(self, use: Use, sheet: Sheet) -> Iterator[Finding]:
        is_whole = True
        for column in use.read.columns:
            try:
                sheet.position(column)
            except ConfigError as error:
                is_whole = False
                yield Finding.worded("missing-column", use.subject, str(error), "correct the name")
        if is_whole and (bad := next(self._bad_rows(use), None)):
            position, problem = bad
            text = f"{sheet.name}, {self._connector.locate(use.read, position)}: {problem}"
            yield Finding.worded("failing", use.subject, text, "correct the row")

    def _bad_rows(self, use: Use) -> Iterator[tuple[int, str]]:
        """The position of each row that can be neither published nor written to, and why."""
        names = ", ".join(use.read.key)
        first_rows: dict[Key, tuple[int, int]] = {}
        """By key, the position of its first row and the hash of that row's values."""
        for position, row in enumerate(chain.from_iterable(self._connector.pages(use.read))):
            if use.excludes and use.excludes(row):
                continue
            key, values = use.read.key_of(row), hash(tuple(row.values()))
            first, first_values = first_rows.setdefault(key, (position, values))
            if unreadable := next((value for value in row.values() if isinstance(value, Unreadable)), None):
                yield position, unreadable.cause
            elif None in key:
                yield position, f"the key {names} is empty; fill it in, or remove the row"
            elif first != position and not (use.append_only and values == first_values):
                other = self._connector.locate(use.read, first)
                yield position, f"duplicate key: {other} has the same {names}; remove one of them"

    def explain(self, subject: str, error: Error) -> Finding:
        """No file is out of reach: the connector says so of one that it cannot take as it is."""
        finding = super().explain(subject, error)
        return (
            Finding.worded("failing", subject, str(error), "correct the file")
            if finding.code == "unreachable"
            else finding
        )


def _nearest_that_exists(folder: Path) -> Path:
    return next(path for path in (folder, *folder.parents) if os.path.exists(path))  # noqa: PTH110 - it never raises
