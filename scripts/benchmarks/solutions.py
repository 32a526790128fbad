"""The servers that the agents' rows read from and write to."""

import os
import shutil
import sqlite3
import subprocess
import sys
import tempfile
from importlib.util import find_spec
from pathlib import Path

from benchmarks.trial import NotInstalled

_PAGE = 500


def postgresql(trial, port):
    """Start a server with its default settings, and return its URL. It refuses to run as root."""
    folders = sorted(map(str, Path("/usr/lib/postgresql").glob("*/bin")), reverse=True)
    if not (pg_ctl := shutil.which("pg_ctl", path=os.pathsep.join([*os.get_exec_path(), *folders]))):
        raise NotInstalled("PostgreSQL is not installed")
    if not find_spec("psycopg"):
        raise NotInstalled("psycopg is not installed")
    folder = trial.enter_context(tempfile.TemporaryDirectory(prefix="zspa-bench-", dir=trial.folder.parent))
    if user := "nobody" if os.geteuid() == 0 else None:
        shutil.chown(folder, user)

    def control(*arguments):
        command = [pg_ctl, "-D", "data", *arguments]
        subprocess.run(command, cwd=folder, user=user, check=True, stdout=subprocess.DEVNULL)

    control("init", "-o", "-U postgres -A trust -E UTF8 --no-locale --no-sync")
    control("start", "-l", "log", "-o", f"-p {port} -h 127.0.0.1 -k ''")
    trial.callback(control, "stop", "-m", "immediate")
    return f"postgresql://postgres@127.0.0.1:{port}"


def new_database(server, name, create_table):
    """Returns its URL."""
    import psycopg

    for database, statement in ("postgres", f"CREATE DATABASE {name}"), (name, create_table):
        with psycopg.connect(f"{server}/{database}", autocommit=True) as connection:
            connection.execute(statement)
    return f"{server}/{name}"


def rest_api(trial, port, file):
    """Serve the customers of a SQLite file, and return the API's URL."""
    trial.start(sys.executable, "-P", "-m", __name__, port, file, port=port)
    return f"http://127.0.0.1:{port}"


def _serve(port, file):
    from aiohttp import web

    database = sqlite3.connect(file, isolation_level=None)
    database.row_factory = sqlite3.Row
    database.execute("PRAGMA synchronous = OFF")

    async def listing(request):
        sql = "SELECT * FROM customers WHERE id > ? ORDER BY id LIMIT ?"
        rows = list(map(dict, database.execute(sql, [request.query.get("after", 0), _PAGE])))
        more = {"Link": f'</customers?after={rows[-1]["id"]}>; rel="next"'} if len(rows) == _PAGE else {}
        return web.json_response(rows, headers=more)

    async def one(request):
        row = database.execute("SELECT * FROM customers WHERE id = ?", [request.match_info["id"]]).fetchone()
        return web.json_response(row and dict(row), status=200 if row else 404)

    async def add(request):
        row = await request.json()
        database.execute("INSERT INTO customers VALUES (:id, :name, :email, :city, :balance)", row)
        return web.json_response(row, status=201)

    application = web.Application()
    application.add_routes([web.get("/customers", listing), web.get("/customers/{id}", one)])
    application.add_routes([web.post("/customers", add)])
    web.run_app(application, host="127.0.0.1", port=port, access_log=None)


if __name__ == "__main__":
    _serve(int(sys.argv[1]), sys.argv[2])
