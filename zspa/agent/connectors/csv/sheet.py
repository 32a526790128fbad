"""The table in the text of a CSV file: where it starts, what parts its cells, and whether it is whole."""

import csv
import io
import re
from collections import deque
from collections.abc import Iterator, Sequence
from contextlib import suppress
from itertools import islice, pairwise, tee, zip_longest
from typing import Any, NamedTuple

from zspa.agent.connectors.csv.cells import BROKEN_BYTE, folded
from zspa.agent.connectors.csv.options import CsvOptions
from zspa.agent.mapping.spellings import number_readings
from zspa.errors import ConfigError, Unreachable
from zspa.kinds.mistakes import suggest

SEPARATORS = ",;\t|"
HEADER_WITHIN_ROWS = 50
_LINE = re.compile(r"[^\r\n]*+(?:\r\n?|\n)|[^\r\n]+")
# A spreadsheet may split at several separators at once, but not inside quotes.
_FORMULA_WITHIN = re.compile(r"[,;\t|] *+[=+\-@]")
_TOTAL = re.compile(r"(?:grand |sub)?totals?:?|summe:?|sum:?|gesamt:?", re.IGNORECASE)


class Line(NamedTuple):
    """One row of a file, which may span lines."""

    number: int
    start: int
    end: int
    cells: list[str]
    flaw: str = ""
    """Why its cells cannot be matched with the headings, if they cannot."""

    @property
    def is_blank(self) -> bool:
        return not "".join(self.cells).strip()


class Sheet:
    """The header is the first row that names the most of `columns`, or without them the one with the most words."""

    def __init__(self, name: str, text: str, columns: Sequence[str], options: CsvOptions) -> None:
        self.name = name
        self.text = text
        self._footer_rows = options.footer_rows
        self.separator, self.header = self._find_header(set(map(folded, columns)), options.separator or SEPARATORS)
        self.headings = [cell.strip() for cell in self.header.cells]
        if any(map(BROKEN_BYTE.search, self.headings)):
            raise self.fault(self.header, "a heading is not valid UTF-8; type it in again")
        self.newline = next((end for end in ("\r\n", "\n", "\r") if text.endswith(end, 0, self.header.end)), "\r\n")

    def position(self, column: str) -> int:
        """Where a column is. A heading that is spelled the same goes before one that differs in case or spaces."""
        found = [at for at, heading in enumerate(self.headings) if heading == column]
        found = found or [at for at, heading in enumerate(self.headings) if folded(heading) == folded(column)]
        if len(found) == 1:
            return found[0]
        if found:
            raise self.fault(self.header, f"{len(found)} columns are named {column!r}; rename all but one")
        if self.header.end == len(self.text) and self.text[-1] not in "\r\n":
            raise self.fault(self.header, f"the file ends before the column {column!r}, so it looks half-written")
        known = [heading[:80] for heading in self.headings[:100] if heading]
        raise ConfigError(f"{self.name} has no column {column!r}; {suggest(column, known)}")

    def rows(self) -> Iterator[Line]:
        """The rows that hold records. Each has a cell for every heading, or else a `flaw`.

        Raises, at the latest after the last row, if the file as a whole is broken or cut off.
        """
        count, flawed, first_flawed = 0, 0, None
        lines, ahead = tee(self._measured())
        for line, following in zip_longest(lines, islice(ahead, 1, None)):
            count += 1
            if following is None:
                self._require_proper_end(line)
            if line.flaw:
                flawed, first_flawed = flawed + 1, first_flawed or line
            elif following and following.flaw and len(following.cells) == 1 and len(line.cells) > 2:
                flaw = "the next line may be the rest of this row; put a value with a line break between double quotes"
                line = line._replace(flaw=flaw)
            yield line
        if first_flawed and flawed * 2 > count:
            raise self.fault(first_flawed, f"{first_flawed.flaw}. Most rows are like this")

    def _measured(self) -> Iterator[Line]:
        """The rows between the header and the footer, with a `flaw` where they have too few or too many cells."""
        lines = self._parse(self.separator, self.header.end, self.header.number + 1, strict=True)
        named = max(at for at, heading in enumerate(self.headings, 1) if heading)
        widths = {named, len(self.headings)}
        maybe_footer: deque[Line] = deque()
        for count, line in enumerate(line for line in lines if not line.is_blank and line.cells != self.header.cells):
            if count == 0 and len(line.cells) > named and not "".join(line.cells[named:]).strip():
                # Some programs end each row with a separator, but not the header.
                widths.add(len(line.cells))
            is_misfit = len(line.cells) not in widths and not line.flaw
            maybe_footer.append(line._replace(flaw=self._misfit(line)) if is_misfit else line)
            if len(maybe_footer) > self._footer_rows:
                yield maybe_footer.popleft()

    def _misfit(self, line: Line) -> str:
        if len(line.cells) > len(self.headings):
            fix = f"put a value with {self.separator!r} in it between double quotes"
        else:
            fix = "give it an empty cell for each value that it lacks"
        return f"the header has {len(self.headings)} cells, but this row has {len(line.cells)}; {fix}"

    def _require_proper_end(self, last: Line) -> None:
        if _is_total(last.cells):
            raise self.fault(last, "this looks like a row of totals; remove it, or set options.footer_rows = 1")
        if last.flaw and len(last.cells) < len(self.headings):
            counts = last.flaw.partition(";")[0]
            fix = "the file looks half-written; if the row is a footer, set options.footer_rows = 1"
            raise self.fault(last, f"{counts}; {fix}")

    def would_read(self, cells: Sequence[str]) -> bool:
        """Whether `rows` would take these cells for a record, wherever they stand."""
        return cells != self.header.cells and not _is_total(cells)

    def cells_of(self, text: str) -> list[str]:
        reader = csv.reader(io.StringIO(text, newline=""), delimiter=self.separator, skipinitialspace=True)
        return _trimmed(next(reader), text, 0)

    def text_of(self, cells: Sequence[str]) -> str:
        return row_text(cells, self.separator, self.newline)

    def fault(self, line: Line, problem: str) -> Unreachable:
        """The agent waits for a better file, and meanwhile deletes nothing."""
        return Unreachable(f"{self.name}, line {line.number}: {problem}")

    def _find_header(self, wanted: set[str], separators: str) -> tuple[str, Line]:
        def merit(line: Line, following: Line | None) -> tuple[int, bool, int, int]:
            if named := len(wanted.intersection(map(folded, line.cells))):
                return named, True, 0, -line.number
            words = sum(any(map(str.isalpha, cell)) for cell in line.cells)
            return 0, words > 1 and len(line.cells) == len((following or line).cells), words, -line.number

        candidates = [
            (merit(line, following), separator, line)
            for separator in separators
            for line, following in pairwise([*self._top(separator), None])
            if line
        ]
        if not candidates:
            raise Unreachable(f"{self.name} is empty, as after a failed export; it needs at least a header")
        return max(candidates, key=lambda candidate: candidate[0])[1:]

    def _top(self, separator: str) -> list[Line]:
        lines: list[Line] = []
        # The wrong separator can make one endless cell of the rest.
        with suppress(Unreachable):
            lines.extend(islice(self._parse(separator, 0, 1, strict=False), HEADER_WITHIN_ROWS))
        return [line for line in lines if not line.is_blank]

    def _parse(self, separator: str, start: int, first_number: int, *, strict: bool) -> Iterator[Line]:
        end, number = start, first_number

        def source() -> Iterator[str]:
            nonlocal end
            for line in _LINE.finditer(self.text, end):
                end = line.end()
                yield line[0]

        reader = csv.reader(source(), delimiter=separator, skipinitialspace=True, strict=strict)
        while start < len(self.text):
            try:
                cells = next(reader)
                line = Line(number, start, end, _trimmed(cells, self.text, start))
            except csv.Error as error:
                line = Line(number, start, end, self.text[start:end].split(separator), str(error))
            if line.flaw:
                line = self._unparsed(line, spans_lines=first_number + reader.line_num > number + 1)
            yield line
            start, number = end, first_number + reader.line_num

    def _unparsed(self, line: Line, *, spans_lines: bool) -> Line:
        """A row at which the parser gave up is one bad row if it plainly ends with its line. Otherwise this raises."""
        if not spans_lines and "expected after" in line.flaw:
            return line._replace(flaw='text follows a closing quote; write a quote inside a value twice, as ""')
        has_open_quote = self.text.count('"', line.start, line.end) % 2 == 1
        if not spans_lines and not has_open_quote and "field limit" in line.flaw:
            return line._replace(flaw=f"a cell has more than {csv.field_size_limit():,} characters; shorten it")
        raise self.fault(line, f"{line.flaw}; a quote is left open, or the file is half-written")


def row_text(cells: Sequence[str], separator: str, newline: str) -> str:
    out = io.StringIO()
    needs_quotes = any(cell != cell.strip() or _FORMULA_WITHIN.search(cell) for cell in cells)
    quoting: Any = csv.QUOTE_ALL if needs_quotes else csv.QUOTE_MINIMAL
    # The writer quotes only those line ends that it writes itself.
    csv.writer(out, delimiter=separator, lineterminator="\r\n", quoting=quoting).writerow(cells)
    return out.getvalue()[:-2] + newline


def _trimmed(cells: list[str], text: str, start: int) -> list[str]:
    """Spaces around a value count only inside quotes. The row is at `start` in `text`."""
    trimmed = list(map(str.strip, cells))
    # The reader does not tell which cells had quotes.
    for position, cell in enumerate(cells if trimmed != cells else ()):
        while text.startswith(" ", start):
            start += 1
        if text.startswith('"', start):
            trimmed[position] = cell
            start += cell.count('"') + 2
        start += len(cell) + 1
    return trimmed


def _is_total(cells: Sequence[str]) -> bool:
    label, *others = [cell.strip() for cell in cells if cell.strip()] or [""]
    return bool(_TOTAL.fullmatch(label) and others and all(map(number_readings, others)))
