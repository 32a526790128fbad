"""The one contract, for every connector."""

import sqlite3
from contextlib import closing, contextmanager
from pathlib import Path
from typing import ClassVar

import pytest

import zspa
from tests.loopback_api import Reply, Store, serving
from tests.servers import TRYTON_PASSWORD
from tests.sites import example
from zspa.agent.connectors.base import open_connector
from zspa.testing.connectors import ConnectorContract, Solution

TRYTON_EXAMPLE = Path(__file__).parents[3] / "examples" / "tryton"


class People(ConnectorContract):
    table = "people"
    others: ClassVar = {"integer": "big", "decimal": "owed", "date": "born", "datetime": "seen", "bytes": "photo"}


def people_table(key, moment, blob):
    return (
        f"CREATE TABLE people (id {key}, name VARCHAR(200) NOT NULL, email VARCHAR(200), big BIGINT, "
        f"owed NUMERIC(12, 2), born DATE, seen {moment}, photo {blob}, notes TEXT)"
    )


@contextmanager
def moved_away(path):
    away = path.rename(path.with_name("away"))
    yield
    away.rename(path)


class TestSQLite(People):
    @pytest.fixture
    def solution(self, tmp_path, monkeypatch):
        monkeypatch.setattr("zspa.agent.connectors.sql.databases.sqlite.LOCK_SECONDS", 0.05)
        with closing(sqlite3.connect(tmp_path / "crm.db")) as database:
            database.execute(people_table("INTEGER PRIMARY KEY", "DATETIME", "BLOB"))
        return Solution("sqlite:///crm.db", tmp_path)

    @pytest.fixture
    def outage(self, tmp_path):
        @contextmanager
        def locked():
            with closing(sqlite3.connect(tmp_path / "crm.db")) as database:
                database.execute("BEGIN EXCLUSIVE")
                yield

        return locked


class TestPostgreSQL(People):
    @pytest.fixture
    def solution(self, tmp_path, postgresql):
        return Solution(postgresql.new_database(people_table("SERIAL PRIMARY KEY", "TIMESTAMPTZ", "BYTEA")), tmp_path)

    @pytest.fixture
    def outage(self, postgresql):
        return postgresql.down


class TestMariaDB(People):
    @pytest.fixture
    def solution(self, tmp_path, mariadb):
        return Solution(mariadb.new_database(people_table("SERIAL PRIMARY KEY", "DATETIME", "BLOB")), tmp_path)

    @pytest.fixture
    def outage(self, mariadb):
        return mariadb.down


class TestNewCsvFile(People):
    @pytest.fixture
    def solution(self, tmp_path):
        return Solution("csv:exports/", tmp_path, options={"settle": "1ms"})

    @pytest.fixture
    def outage(self, tmp_path):
        @contextmanager
        def not_a_folder():
            with moved_away(tmp_path / "exports"):
                (tmp_path / "exports").touch()
                yield
                (tmp_path / "exports").unlink()

        return not_a_folder


class TestCsvFileFromExcel(TestNewCsvFile):
    @pytest.fixture(autouse=True)
    def _export(self, tmp_path):
        (tmp_path / "exports").mkdir()
        text = "People;;;;;;;\r\n\r\nID;Name ;E-Mail;Big;Owed;Born;Seen;Photo\r\n7;Jörg;;;12,5;31.01.2024;;\r\n"
        (tmp_path / "exports" / "People.CSV").write_text(text, "utf-16", newline="")


class TestLoopbackApi(People):
    # JSON has no bytes, so what an API gives back is the object that it was sent.
    others: ClassVar = {kind: column for kind, column in People.others.items() if kind != "bytes"}
    many = 250

    @pytest.fixture
    def api(self):
        with serving(Store()) as api:
            yield api

    @pytest.fixture
    def solution(self, tmp_path, api):
        return Solution(api.url, tmp_path, options={"paging": {"style": "offset"}})

    @pytest.fixture
    def outage(self, api):
        @contextmanager
        def behind_an_empty_proxy():
            store, api.answer = api.answer, lambda call: Reply(404)
            yield
            api.answer = store

        return behind_an_empty_proxy


class TestJsonServer(People):
    texts = ("name", "contact.email")
    # JavaScript rounds whole numbers past 2**53.
    others: ClassVar = {kind: column for kind, column in TestLoopbackApi.others.items() if kind != "integer"}
    many = 45

    @pytest.fixture
    def server(self, json_server):
        return json_server(people=[])

    @pytest.fixture
    def solution(self, tmp_path, server):
        return Solution(server.url, tmp_path, options={"query": {"_page": 1, "_limit": 20}})

    @pytest.fixture
    def outage(self, server):
        return server.down


class TestTheManualsOwnClass(ConnectorContract):
    table = "people"
    many = 30

    @pytest.fixture
    def solution(self, tmp_path, monkeypatch):
        monkeypatch.syspath_prepend(tmp_path)
        (tmp_path / "cards.py").write_text(example("docs/connectors.md", "python"))
        (tmp_path / "cards" / "people").mkdir(parents=True)
        return Solution("python:cards:Cards", tmp_path, options={"folder": "cards"})

    @pytest.fixture
    def outage(self, tmp_path):
        return lambda: moved_away(tmp_path / "cards")


class TestTryton(ConnectorContract):
    table = "country.organization"
    texts = ("name", "code")
    many = 5

    @pytest.fixture
    def solution(self, tryton):
        options = {"url": tryton.url, "user": "admin", "password": TRYTON_PASSWORD}
        return Solution("python:tryton:Tryton", TRYTON_EXAMPLE, options=options)

    @pytest.fixture
    def outage(self, tryton):
        return tryton.down

    def test_a8_a_record_that_tryton_refuses_is_rejected_with_its_words(self, rows):
        with pytest.raises(zspa.Rejected, match="required"):
            rows.add({"code": "nameless"})

    def test_a_refused_login_stops_the_agent(self, solution):
        solution.options["user"] = "nobody"
        with pytest.raises(zspa.ConfigError, match="refuses the user"):
            open_connector(solution).rows(self.table, ["name"])
