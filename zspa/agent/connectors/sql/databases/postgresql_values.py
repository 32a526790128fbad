"""PostgreSQL values that Python's types cannot hold travel as the server's text."""

import json
from decimal import Decimal
from functools import partial
from typing import Any

import psycopg
from psycopg.abc import AdaptContext, Buffer
from psycopg.adapt import Loader
from psycopg.types.json import set_json_loads
from psycopg.types.string import TextLoader


class _MomentOrText(Loader):
    """`infinity`, or a year before 1 or after 9999, must not stop its whole table."""

    def __init__(self, oid: int, context: AdaptContext | None = None) -> None:
        super().__init__(oid, context)
        usual: Any = psycopg.adapters.get_loader(oid, self.format)
        self._load = usual(oid, context).load

    def load(self, data: Buffer) -> Any:
        try:
            return self._load(data)
        except psycopg.DataError:
            return bytes(data).decode()


def keep_exact(connection: psycopg.Connection[Any]) -> None:
    set_json_loads(partial(json.loads, parse_float=Decimal), connection)
    # A timedelta has no months.
    connection.adapters.register_loader("interval", TextLoader)
    for name in "date", "timestamp", "timestamptz":
        connection.adapters.register_loader(name, _MomentOrText)
