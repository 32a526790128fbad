"""How `zspa-node check` tries a solution. A connector that can tell more has a subclass beside it."""

import re
from collections.abc import Callable, Iterator, Sequence
from typing import ClassVar, Protocol, runtime_checkable

import msgspec

from zspa.agent.connectors.base import Connector
from zspa.agent.connectors.simple import SimpleConnector
from zspa.agent.model.tables import Row, Selection
from zspa.errors import Error
from zspa.kinds.examination import Examination
from zspa.kinds.findings import Code, Finding

SOLUTION = "solution"


class Use(msgspec.Struct, frozen=True):
    """What an agent does with one table. Children have their own."""

    read: Selection
    added: tuple[str, ...] = ()
    """The columns that it gives a new row."""
    updated: tuple[str, ...] = ()
    deletes: bool = False
    published: bool = False
    triggers: bool = False
    append_only: bool = False
    excludes: Callable[[Row], bool] | None = None
    """Whether `where` leaves a row out."""

    @property
    def subject(self) -> str:
        return f"table {self.read.table}"

    @property
    def actions(self) -> list[str]:
        wanted = {"add": self.added, "update": self.updated, "delete": self.deletes}
        return [action for action, is_wanted in wanted.items() if is_wanted]


class Examiner:
    """Its methods may raise as the connector's do. None of them writes."""

    causes: ClassVar[Sequence[tuple[str, Code, str]]] = ()
    """What the text of an error gives away: a regular expression, the code, and the advice."""

    def __init__(self, connector: Connector) -> None:
        self._connector = connector

    def reach(self, examination: Examination) -> Iterator[Finding]:
        """Try what all tables depend on. If this raises, they are not tried."""
        self._connector.tables()
        return iter(())

    def examine(self, use: Use) -> Iterator[Finding]:
        """Yields nothing if all is well."""
        first = next(self._connector.pages(use.read), [])
        absent = [column for column in use.read.columns if not any(column in row for row in first)]
        if first and absent:
            text = f"none of its first records has {', '.join(absent)}"
            yield Finding("note", use.subject, text, "check the spelling, unless the solution leaves out empty fields")
        kind = type(self._connector)
        for action in use.actions if issubclass(kind, SimpleConnector) else ():
            if getattr(kind, action) is getattr(SimpleConnector, action):
                advice = f"write its method `{action}`, or take that out of `allow`"
                yield Finding("no-right", use.subject, f"{kind.__name__} cannot {action} records", advice)

    def hides(self, table: str, column: str) -> bool:
        """Whether a column that `describe` lacks may be there all the same, and only want a right."""
        return False

    def passed(self, use: Use) -> str:
        """What has been shown if `examine` finds no fault."""
        return "can be read; writing cannot be tried without changing it" if use.actions else "can be read"

    def has_triggers(self) -> bool:
        return type(self._connector).changes is not Connector.changes

    def explain(self, subject: str, error: Error) -> Finding:
        for pattern, code, advice in self.causes:
            if re.search(pattern, str(error)):
                return Finding(code, subject, str(error).partition("; ")[0], advice)
        return Finding.of(subject, error)


@runtime_checkable
class HasExaminer(Protocol):
    """A connector that can tell more of its solution than `Examiner` does."""

    def examiner(self) -> Examiner: ...


def examiner_of(connector: Connector) -> Examiner:
    return connector.examiner() if isinstance(connector, HasExaminer) else Examiner(connector)
