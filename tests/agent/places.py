"""Agents on each kind of SQL database."""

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
        self.run(*schema)

    def run(self, *statements):
        statements = [statement.replace("{serial}", SERIAL[self.kind]) for statement in statements]
        if self.server:
            return self.server.run(self.url, *["SET sql_mode = 'ANSI_QUOTES'"] * (self.kind == "mariadb"), *statements)
        if statements[-1].startswith("SELECT"):
            return self.member.query(statements[-1])
        return self.member.edit(";".join(statements))


@pytest.fixture
def place(request, world):
    return lambda *arguments: Place(request, world, *arguments)


@pytest.fixture(params=SERIAL)
def kind(request):
    return request.param
