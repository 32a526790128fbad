"""An HTTP server on loopback whose every answer the test decides."""

import json
import threading
from contextlib import ExitStack, closing, contextmanager
from decimal import Decimal
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path
from typing import Any, NamedTuple
from urllib.parse import parse_qsl, urlsplit

from zspa.agent.connectors.base import Solution, open_connector
from zspa.agent.model.values import to_json

HANG_UP = object()


class Call(NamedTuple):
    method: str
    path: str
    query: dict
    headers: Any
    body: bytes

    @property
    def json(self):
        return json.loads(self.body, parse_float=Decimal)


class Reply(NamedTuple):
    status: int
    body: Any = None
    headers: dict | None = None


class _Handler(BaseHTTPRequestHandler):
    protocol_version = "HTTP/1.1"
    disable_nagle_algorithm = True

    def serve(self):
        url, body = urlsplit(self.path), self.rfile.read(int(self.headers.get("Content-Length", 0)))
        self.server.calls.append(call := Call(self.command, url.path, dict(parse_qsl(url.query)), self.headers, body))
        if (reply := self.server.answer(call)) is HANG_UP:
            self.close_connection = True
            return
        status, body, headers = reply if isinstance(reply, Reply) else Reply(200, reply)
        content = body if isinstance(body, bytes) else b"" if status == 204 else to_json(body).encode()
        self.send_response_only(status)
        for name, value in ({"Content-Length": len(content)} | (headers or {})).items():
            self.send_header(name, value)
        self.end_headers()
        self.wfile.write(content)

    do_GET = do_POST = do_PUT = do_PATCH = do_DELETE = serve


@contextmanager
def serving(answer, tls=None):
    """`answer(call)` gives a body, a `Reply` or `HANG_UP`. The server has `url`, `calls` and `answer`."""
    with ThreadingHTTPServer(("127.0.0.1", 0), _Handler) as server:
        server.answer, server.calls, server.url = answer, [], f"http://127.0.0.1:{server.server_port}"
        if tls:
            server.socket = tls.wrap_socket(server.socket, server_side=True)
            server.url = server.url.replace("http", "https")
        server.handle_error = lambda *_: None
        threading.Thread(target=server.serve_forever, args=(0.01,)).start()
        try:
            yield server
        finally:
            server.shutdown()


@contextmanager
def serving_connectors():
    """A server, whose `open(answer, **options)` gives a connector to it."""
    with serving(None) as api, ExitStack() as connectors:

        def open_(answer, url=api.url, **options):
            api.answer = answer
            return connectors.enter_context(closing(open_connector(Solution(url, Path(), options=options))))

        api.open = open_
        yield api


class Store:
    """The answers of a plain API with one collection, listed 100 at a time by `offset`. It keeps numbers exact."""

    def __init__(self, records=()):
        self.records = {str(record["id"]): record for record in records}
        self._last = len(self.records)

    def __call__(self, call):
        key = call.path.split("/")[2:]
        if not key and call.method == "GET":
            return list(self.records.values())[int(call.query.get("offset", 0)) :][:100]
        if not key:
            self._last += 1
            return Reply(201, self.records.setdefault(str(self._last), {"id": self._last} | call.json))
        if key[0] not in self.records:
            return Reply(404)
        if call.method == "DELETE":
            return self.records.pop(key[0])
        if call.method == "PATCH":
            self.records[key[0]] |= call.json
        return self.records[key[0]]
