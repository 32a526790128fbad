"""Asks for the rows that have one of many values, in as many statements as that takes."""

from collections.abc import Iterator, Sequence
from itertools import chain, repeat

from zspa.agent.connectors.base import PAGE_ROWS
from zspa.agent.connectors.sql.statements import Statements
from zspa.agent.model.tables import Columns, Key

_COMPOSITE_PAGE = 64
_VALUES_PER_SCAN = 10_000
_MOST_PARAMETERS = 32_766
"""Of one statement in SQLite, which takes the fewest."""


def selects_among(
    statements: Statements,
    columns: Columns,
    by: Columns,
    wanted: Sequence[Key],
    order: Columns = (),
    *,
    scanning: bool = False,
) -> Iterator[tuple[str, Key]]:
    """Each statement with its parameters. With `scanning`, no index serves `by`, so each takes as many as it can."""
    most = PAGE_ROWS if len(by) == 1 else _COMPOSITE_PAGE
    if scanning:
        most = min(_VALUES_PER_SCAN, _MOST_PARAMETERS // len(by))
    wanted = statements.parameters(by, wanted)
    for start in range(0, len(wanted), most):
        page = wanted[start : start + most]
        # Few lengths, so that few statements are compiled.
        size = min(most, 1 << (len(page) - 1).bit_length())
        parameters = tuple(chain(*page, *repeat(page[-1], size - len(page))))
        yield statements.select_among(columns, by, size, order, scanning), parameters
