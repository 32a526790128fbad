"""`csv:FOLDER` or `csv:FILE`. A table is the file with that stem."""

import re
from array import array
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from itertools import islice
from pathlib import Path

from zspa.agent.connectors.base import PAGE_ROWS, Connector, Solution, Uncertain
from zspa.agent.connectors.csv.cells import folded, write_cell
from zspa.agent.connectors.csv.check import CsvExaminer
from zspa.agent.connectors.csv.draft import Draft
from zspa.agent.connectors.csv.files import CsvFile
from zspa.agent.connectors.csv.options import CsvOptions
from zspa.agent.connectors.csv.records import Records
from zspa.agent.connectors.csv.sheet import Sheet, row_text
from zspa.agent.model.tables import Column, Key, Row, Selection, Table
from zspa.errors import ConfigError, Unreachable

_SUFFIXES = (".csv", ".tsv", ".txt")


class CsvConnector(Connector):
    Options = CsvOptions
    transactional = True
    enforces_keys = False
    is_export = True

    def __init__(self, solution: Solution) -> None:
        super().__init__(solution)
        path = solution.base / Path(solution.url.partition(":")[2]).expanduser()
        self._only = path if path.suffix.lower() in _SUFFIXES else None
        self._folder = path.parent if self._only else path
        self._files: dict[Path, CsvFile] = {}
        self._drafts: dict[Path, Draft] = {}
        self._unended: set[str] = set()
        self._line_numbers: dict[str, Sequence[int]] = {}
        """By table, the line on which each row of the last listing starts."""
        self._open: dict[str, Draft] | None = None
        """The drafts that the open transaction has touched."""

    def folders(self) -> list[Path]:
        return [self._only.resolve().parent if self._only else self._folder]

    def examiner(self) -> CsvExaminer:
        return CsvExaminer(self, self._file)

    def tables(self) -> list[str]:
        with _explained():
            return sorted({path.stem for path in self._paths()})

    def describe(self, table: str) -> Table:
        """Any name is a table, since its file may be written or exported later."""
        try:
            with _explained():
                file = self._file(table)
                text = file.read(stamp) if (stamp := file.rested_stamp()) else ""
        except Unreachable:
            if table not in self.solution.published:
                raise
            # Raising would keep the agent from all its files. Its look at this one will meet the error again.
            text = ""
        if not re.search(r"\S[^\S\r\n]*[\r\n]", text):
            return Table(key=("id",), open=True)
        headings = Sheet(str(file.path), text, (), self.options).headings
        names = ["id" if folded(heading) == "id" else heading for heading in headings if heading]
        return Table(dict.fromkeys(names, Column()), ("id",) if "id" in names else (), open=True)

    def fingerprint(self, selection: Selection) -> object:
        with _explained():
            return self._file(selection.table).rested_stamp() or None

    def pages(self, selection: Selection) -> Iterator[list[Row]]:
        with _explained():
            file = self._file(selection.table)
            records = self._records(file, file.read(file.rested_stamp()), selection)
        self._unended.discard(selection.table)
        if not records.sheet.text.endswith(("\r", "\n")):
            self._unended.add(selection.table)
        # A file may prove broken or cut off at its very end, so no row is handed over before all have been seen.
        self._line_numbers[selection.table] = array("I", (line.number for line in records.sheet.rows()))
        rows = (records.row(line, selection.columns) for line in records.sheet.rows())
        while page := list(islice(rows, PAGE_ROWS)):
            yield page

    def locate(self, selection: Selection, position: int) -> str:
        return f"line {self._line_numbers[selection.table][position]}"

    def costs_whole_table(self, selection: Selection, match: Sequence[str]) -> bool:
        return True

    def may_be_cut_off(self, selection: Selection) -> bool:
        return selection.table in self._unended

    def find(self, selection: Selection, columns: tuple[str, ...], wanted: Sequence[Key]) -> list[Row]:
        with self._opened(selection) as draft:
            return draft.find(selection.columns, columns, wanted)

    def add_rows(self, selection: Selection, rows: Sequence[Row], tokens: Sequence[str]) -> list[Key]:
        with self._editing(selection) as draft:
            return [draft.add(row) for row in rows]

    def update_rows(self, selection: Selection, updates: Sequence[tuple[Key, Row]]) -> None:
        with self._editing(selection) as draft:
            for key, values in updates:
                draft.update(key, values)

    def delete_rows(self, selection: Selection, keys: Sequence[Key]) -> None:
        with self._editing(selection) as draft:
            for key in keys:
                draft.delete(key)

    @contextmanager
    def transaction(self) -> Iterator[dict[str, Draft]]:
        if self._open is not None:
            yield self._open
            return
        touched: dict[str, Draft] = {}
        self._open = touched
        try:
            yield touched
            _save([draft for draft in touched.values() if draft.edited])
        finally:
            self._open = None
            for draft in touched.values():
                draft.roll_back()

    def close(self) -> None:
        for draft in self._drafts.values():
            draft.file.close()
        self._drafts.clear()

    @contextmanager
    def _editing(self, selection: Selection) -> Iterator[Draft]:
        with self._opened(selection) as draft:
            # Refused only at the commit, an add would be in doubt once the other program has taken its key.
            draft.file.require_closed()
            yield draft

    @contextmanager
    def _opened(self, selection: Selection) -> Iterator[Draft]:
        with self.transaction() as touched, _explained():
            if selection.table not in touched or touched[selection.table].is_bare:
                touched[selection.table] = self._draft(selection)
            yield touched[selection.table]

    def _draft(self, selection: Selection) -> Draft:
        file = self._file(selection.table)
        stamp, kept = file.rested_stamp(), self._drafts.get(file.path)
        if kept and not (kept.is_bare or kept.edited) and (kept.stamp, kept.key) == (stamp, selection.key):
            return kept
        # A file that is only written may be taken away by its reader. One that is published must not start afresh.
        published = selection.table in self.solution.published
        text = file.read(stamp) if stamp or published else ""
        if not published and not text.strip():
            separator = self.options.separator or ("\t" if file.path.suffix.lower() == ".tsv" else ",")
            text = row_text([write_cell(column) for column in selection.columns], separator, "\r\n")
        self._drafts[file.path] = Draft(file, stamp, self._records(file, text, selection))
        return self._drafts[file.path]

    def _records(self, file: CsvFile, text: str, selection: Selection) -> Records:
        records = Records(Sheet(str(file.path), text, selection.columns, self.options), selection.key, self.options)
        for column in selection.columns:
            records.position(column)
        return records

    def _file(self, table: str) -> CsvFile:
        if self._only:
            path = self._only
        else:
            found = [path for path in self._paths() if table.casefold() in (path.stem.casefold(), path.name.casefold())]
            if len(found) > 1:
                names = " and ".join(path.name for path in found)
                raise ConfigError(f"{names} in {self._folder} are both the table {table!r}; remove or rename one")
            name = table if table.lower().endswith(_SUFFIXES) else f"{table}.csv"
            path = found[0] if found else self._folder / name
        return self._files.setdefault(path, CsvFile(path, self.options))

    def _paths(self) -> list[Path]:
        paths = [self._only] if self._only else sorted(self._folder.glob("*"))
        return [path for path in paths if path.suffix.lower() in _SUFFIXES and not path.name.startswith((".", "~$"))]


def _save(drafts: list[Draft]) -> None:
    for count, draft in enumerate(drafts):
        try:
            with _explained():
                draft.save()
        except Unreachable as error:
            if count or draft.file.stamp() != draft.stamp:
                raise Uncertain(str(error)) from None
            raise


@contextmanager
def _explained() -> Iterator[None]:
    try:
        yield
    except FileNotFoundError as error:
        raise Unreachable(f"there is no file {error.filename}") from None
    except OSError as error:
        raise Unreachable(f"{error.filename or 'a CSV file'}: {error.strerror}") from None
