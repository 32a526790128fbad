"""What differs between SQL databases, in a module for each."""

import sqlalchemy as sa

from zspa.agent.connectors.sql.databases.base import Database
from zspa.agent.connectors.sql.databases.mariadb import MariaDB
from zspa.agent.connectors.sql.databases.postgresql import PostgreSQL
from zspa.agent.connectors.sql.databases.sqlite import SQLite

__all__ = ["Database", "MariaDB", "PostgreSQL", "SQLite", "database_for"]


def database_for(url: sa.URL, time_zone: str | None) -> Database:
    known = {"sqlite": SQLite, "postgresql": PostgreSQL, "mysql": MariaDB, "mariadb": MariaDB}
    return known.get(url.get_backend_name(), Database)(time_zone)
