"""Real servers for the solutions that agents connect to, each on a port and in a folder of its own."""

import json
import os
import pwd
import secrets
import shutil
import signal
import socket
import subprocess
import tempfile
from contextlib import closing, contextmanager, suppress
from pathlib import Path

import pytest
import sqlalchemy as sa

from tests.installed import missing, module, program
from tests.sites import PATIENCE_SECONDS, free_port, wait_until

_INSTALLED = Path(__file__).parents[1] / ".venv" / "servers"
TRYTON_PASSWORD = "seven tall ledgers"


class Server:
    stop_signal = signal.SIGTERM

    def __init__(self, unprivileged=False):
        self.folder, self.port, self._process = Path(tempfile.mkdtemp(prefix="zspa-test-")), free_port(), None
        self._user = pwd.getpwnam("nobody").pw_uid if unprivileged and os.geteuid() == 0 else None
        if self._user:
            os.chown(self.folder, self._user, -1)

    def prepare(self, *command, **environment):
        done = subprocess.run(
            command, cwd=self.folder, user=self._user, env=os.environ | environment, capture_output=True, text=True
        )
        assert done.returncode == 0, done.stdout + done.stderr

    def start(self, *command):
        self._command = [str(part) for part in command] or self._command
        with (self.folder / "log").open("ab") as log:
            self._process = subprocess.Popen(self._command, cwd=self.folder, user=self._user, stdout=log, stderr=log)
        wait_until(lambda: self._process.poll() is not None or self.answers(), self._command[0])
        assert self._process.poll() is None, (self.folder / "log").read_text()

    def answers(self):
        with socket.socket() as probe:
            return probe.connect_ex(("127.0.0.1", self.port)) == 0

    def stop(self):
        if self._process:
            self._process.send_signal(self.stop_signal)
            self._process.wait(PATIENCE_SECONDS)

    @contextmanager
    def down(self):
        self.stop()
        try:
            yield
        finally:
            self.start()

    def close(self):
        self.stop()
        shutil.rmtree(self.folder)


class DatabaseServer(Server):
    def __init__(self, scheme, driver, superuser, first_database):
        module(driver)
        super().__init__(unprivileged=True)
        self._driver, self._first = f"{scheme}+{driver}", first_database
        self._root = f"{scheme}://{superuser}@127.0.0.1:{self.port}/"

    def new_database(self, *statements, made_with=""):
        """The superuser's URL of a new database, in which `statements` have run."""
        name = "test_" + secrets.token_hex(6)
        self.run(self._root + self._first, f"CREATE DATABASE {name} {made_with}")
        if statements:
            self.run(self._root + name, *statements)
        return self._root + name

    def run(self, url, *statements):
        """The rows of the last statement."""
        url = sa.make_url(url).set(drivername=self._driver)
        with sa.create_engine(url, poolclass=sa.NullPool, isolation_level="AUTOCOMMIT").connect() as connection:
            results = [connection.execute(sa.text(statement)) for statement in statements]
            return [tuple(row) for row in results[-1]] if results and results[-1].returns_rows else []

    def connected(self, url, **options):
        """The driver's own connection."""
        url = sa.make_url(url).set(drivername=self._driver)
        return closing(sa.create_engine(url, poolclass=sa.NullPool, **options).raw_connection())

    def start_postgresql(self, programs):
        self.programs, self.stop_signal = programs, signal.SIGINT
        self.start(programs / "postgres", "-D", "data", "-p", self.port, "-h", "127.0.0.1", "-k", "", "-F")

    def execute(self, url, sql, parameters=()):
        """Past SQLAlchemy's reading of the text, which takes a colon for a parameter."""
        with self.connected(url, isolation_level="AUTOCOMMIT") as connection:
            cursor = connection.cursor()
            cursor.execute(sql, parameters or None)
            return [tuple(row) for row in cursor.fetchall()] if cursor.description else []

    def answers(self):
        with suppress(sa.exc.OperationalError):
            return self.run(self._root + self._first, "SELECT 1")


@pytest.fixture(scope="session")
def postgresql():
    initdb = Path(program("initdb"))
    with closing(DatabaseServer("postgresql", "psycopg", "postgres", "postgres")) as server:
        server.prepare(initdb, "-D", "data", "-U", "postgres", "-A", "trust", "-E", "UTF8", "--no-locale", "--no-sync")
        server.start_postgresql(initdb.resolve().parent)
        yield server


@pytest.fixture(scope="session")
def mariadb():
    yield from _mariadb()


@pytest.fixture(scope="session")
def mariadb_in_berlin():
    """In the zone of its machine, which it knows only as SYSTEM."""
    yield from _mariadb("env", "TZ=Europe/Berlin")


def _mariadb(*launcher):
    mariadbd, install = program("mariadbd"), program("mariadb-install-db")
    with closing(DatabaseServer("mysql", "pymysql", "root", "mysql")) as server:
        shared = ["--no-defaults", f"--datadir={server.folder}/data", "--innodb-log-file-size=8M"]
        # A server that starts deletes the temporary tables that it finds, those of other servers too.
        shared.append(f"--tmpdir={server.folder}")
        server.prepare(install, *shared, "--auth-root-authentication-method=normal", "--skip-test-db")
        own = [
            f"--socket={server.folder}/socket",
            "--character-set-server=utf8mb4",
            "--innodb-flush-log-at-trx-commit=0",
            "--log-bin=changes",
            "--binlog-format=ROW",
        ]
        server.start(*launcher, mariadbd, *shared, *own, "--bind-address=127.0.0.1", f"--port={server.port}")
        yield server


@pytest.fixture
def pgbouncer(postgresql):
    """In transaction mode, with one session for all clients of a database. Gives a function that reroutes a URL."""
    command = program("pgbouncer")
    with closing(Server(unprivileged=True)) as server:
        (server.folder / "users").write_text('"postgres" ""\n')
        (server.folder / "pgbouncer.ini").write_text(
            f"[databases]\n* = host=127.0.0.1 port={postgresql.port}\n"
            f"[pgbouncer]\nlisten_addr = 127.0.0.1\nlisten_port = {server.port}\nunix_socket_dir =\n"
            "auth_type = trust\nauth_file = users\npool_mode = transaction\ndefault_pool_size = 1\n"
        )
        server.start(command, "pgbouncer.ini")
        yield lambda url: url.replace(f":{postgresql.port}/", f":{server.port}/")


def _installed(path):
    return _INSTALLED / path if (_INSTALLED / path).exists() else missing(f"{Path(path).name} (scripts/test-servers)")


@pytest.fixture
def json_server():
    """Starts json-server with the collections that it is given."""
    command = program("node"), _installed("node_modules/.bin/json-server")
    with closing(Server()) as server:

        def start(**collections):
            (server.folder / "db.json").write_text(json.dumps(collections))
            server.start(*command, "db.json", "--quiet", "--host", "127.0.0.1", "--port", server.port)
            server.url = f"http://127.0.0.1:{server.port}"
            return server

        yield start


@pytest.fixture(scope="session")
def tryton():
    trytond = _installed("tryton/bin/trytond")
    with closing(Server()) as server:
        (server.folder / "erp.sqlite").touch()
        (server.folder / "password").write_text(TRYTON_PASSWORD)
        (server.folder / "trytond.conf").write_text(
            f"[database]\nuri = sqlite://\npath = {server.folder}\n[web]\nlisten = 127.0.0.1:{server.port}\n"
        )
        setup = "-c", "trytond.conf", "-d", "erp", "-u", "party", "--activate-dependencies", "--email", ""
        server.prepare(trytond.with_name("trytond-admin"), *setup, TRYTONPASSFILE="password")
        server.start(trytond, "-c", "trytond.conf", "-d", "erp")
        server.url = f"http://127.0.0.1:{server.port}/erp/"
        yield server
