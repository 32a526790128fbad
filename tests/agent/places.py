"""Agents on each kind of SQL database."""

import json
import sqlite3
from contextlib import closing

import pytest

SERIAL = {
    "sqlite": "INTEGER PRIMARY KEY",
    "postgresql": "SERIAL PRIMARY KEY",
    "mariadb": "INT AUTO_INCREMENT PRIMARY KEY",
}


class Place:
    """An agent on a new database of one kind. SQL is written with double quotes, and {serial} for a generated key."""

    def __init__(self, request, world, kind, name, schema, toml):
        self.kind, self.server = kind, None if kind == "sqlite" else request.getfixturevalue(kind)
        self.url = self.server.new_database() if self.server else f"sqlite:///{name}.db"
        self.member = world.add(name, "", f'solution = "{self.url}"\n{toml}')
        if schema:
            self.run(*schema)

    def execute(self, sql, *parameters):
        """One statement as the driver takes it, with %s for a parameter. Gives its rows."""
        if self.server:
            return self.server.execute(self.url, sql, parameters)
        with closing(sqlite3.connect(self.member.database, isolation_level=None)) as connection:
            return connection.execute(sql.replace("%s", "?"), parameters).fetchall()

    def run(self, *statements):
        statements = [statement.replace("{serial}", SERIAL[self.kind]) for statement in statements]
        if self.server:
            return self.server.run(self.url, *["SET sql_mode = 'ANSI_QUOTES'"] * (self.kind == "mariadb"), *statements)
        if statements[-1].startswith("SELECT"):
            return self.member.query(statements[-1])
        return self.member.edit(";".join(statements))


def sends(fields, table="t", more=""):
    return f'[[publish]]\nobject = "{table}"\ntopic = "{table}"\nfields = {json.dumps(fields.split())}\n{more}\n'


def takes(columns, table="t", more="", **mapped):
    """A receive block that copies `columns`, and follows deletes."""
    pairs = ", ".join(
        f'{name} = "{source}"' for name, source in ({one: one for one in columns.split()} | mapped).items()
    )
    block = f'[[receive]]\ntopic = "{table}"\ntable = "{table}"\nallow = ["add", "update", "delete"]\n'
    return f"{block}map = {{ {pairs} }}\n{more}\n"


@pytest.fixture
def place(request, world):
    return lambda *arguments: Place(request, world, *arguments)


@pytest.fixture(params=SERIAL)
def kind(request):
    return request.param
