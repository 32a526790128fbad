"""The least SQLite that zspa's own stores need. Python brings it along, so no package's version can ask for it."""

import sqlite3
from contextlib import closing

from zspa.errors import Error

LEAST_SQLITE = (3, 35)
"""The first with RETURNING, and with ON CONFLICT DO UPDATE that names no columns."""


def require_sqlite() -> str:
    """The version of this Python's SQLite. Raises if that will not do."""
    found = sqlite3.sqlite_version
    remedy = "use a Python with a newer one, as that of Debian 12, Ubuntu 22.04, python.org or conda-forge"
    if sqlite3.sqlite_version_info < LEAST_SQLITE:
        least = ".".join(map(str, LEAST_SQLITE))
        raise Error(f"this Python has SQLite {found}, and zspa needs {least} or later; {remedy}")
    # Before 3.38, these were left out of a build unless it asked for them.
    with closing(sqlite3.connect(":memory:")) as database:
        try:
            database.execute("SELECT * FROM json_each('[]')")
        except sqlite3.OperationalError:
            raise Error(f"this Python's SQLite {found} lacks the JSON functions, which zspa needs; {remedy}") from None
    return found
