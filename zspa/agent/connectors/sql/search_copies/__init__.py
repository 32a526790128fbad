"""Spares a load the scan, batch after batch, of columns that have no index.

An indexed copy of those columns and the key is a temporary table of our connection, so the solution's schema stays as
it is. The copy follows what we write. Once anybody else may have written it is void, and searches scan again.
"""

from zspa.agent.connectors.sql.databases import MariaDB, PostgreSQL, SQLite
from zspa.agent.connectors.sql.search_copies.base import SearchCopies
from zspa.agent.connectors.sql.search_copies.mariadb import MariaDBCopies
from zspa.agent.connectors.sql.search_copies.postgresql import PostgreSQLCopies
from zspa.agent.connectors.sql.search_copies.sqlite import SQLiteCopies
from zspa.agent.connectors.sql.session import Session


def search_copies(session: Session) -> SearchCopies:
    known: dict[type, type[SearchCopies]] = {SQLite: SQLiteCopies, PostgreSQL: PostgreSQLCopies, MariaDB: MariaDBCopies}
    return known.get(type(session.database), SearchCopies)(session)
