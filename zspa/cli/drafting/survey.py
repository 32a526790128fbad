"""Reads what a draft needs to know of a solution: its tables and, of a sender, some of their values."""

from collections.abc import Iterable

import msgspec
from msgspec.structs import replace

from zspa.agent.connectors.base import Connector
from zspa.agent.model.tables import Columns, Row, Selection, Table
from zspa.cli.drafting.identifiers import Profile, profile_of
from zspa.cli.drafting.names import likely_keys, words
from zspa.errors import Error

_SECRET = {"password", "passwd", "pwd", "secret", "token", "salt", "hash", "passwordhash", "passwordsalt"}


class Side(msgspec.Struct, frozen=True):
    """One of the two solutions of a draft."""

    agent: str
    solution: str
    """As the file will have it."""
    tables: dict[str, Table]
    makes_tables: bool = False
    options: dict[str, str] = {}
    profiles: dict[str, dict[str, Profile]] = {}
    """By table and column."""
    unreadable: dict[str, str] = {}
    """By table, the cause."""


def describe_all(connector: Connector) -> tuple[dict[str, Table], dict[str, str]]:
    """Its tables, and the cause for each that cannot be described, such as a view of a table that is gone."""
    tables, errors = {}, {}
    for name in connector.tables():
        try:
            tables[name] = connector.describe(name) or Table()
        except Error as error:
            tables[name], errors[name] = Table(), error
    if errors and len(errors) == len(tables):
        raise next(iter(errors.values()))
    return tables, {name: str(error) for name, error in errors.items()}


def with_profiles(side: Side, connector: Connector, names: Iterable[str]) -> Side:
    """Looks at the first page of each of these tables. Types alone do not tell a counter from a code or a UUID."""
    profiles, unreadable = {}, dict(side.unreadable)
    for name in names:
        table = side.tables[name]
        if not (key := key_of(name, table)):
            continue
        untold = [column for column in shareable(table) if table.columns[column].kind in ("text", "any")]
        try:
            rows = _first_page(connector, name, key, tuple(dict.fromkeys([*key, *untold])))
        except Error as error:
            unreadable[name] = _without_values(error)
            continue
        columns = dict.fromkeys([*key, *untold])
        profiles[name] = {column: profile_of(row.get(column) for row in rows) for column in columns}
    return replace(side, profiles=profiles, unreadable=unreadable)


def key_of(name: str, table: Table) -> Columns:
    """Files and views declare no key, so a column that is named like one stands in."""
    return table.key or tuple(likely_keys(table.columns, name)[:1])


def shareable(table: Table) -> list[str]:
    """Its columns, but for those named like a password."""
    return [column for column in table.columns if column in table.key or _SECRET.isdisjoint(words(column))]


def _without_values(error: Error) -> str:
    """The cause goes into the file, where no record's values belong."""
    cause = str(error)
    for part in filter(None, error.private):
        cause = cause.replace(part, "...")
    return cause


def _first_page(connector: Connector, name: str, key: Columns, columns: Columns) -> list[Row]:
    try:
        return next(connector.pages(Selection(name, key, columns)), [])
    except Error:
        # The role may be granted only some columns.
        return next(connector.pages(Selection(name, key, key)), [])
