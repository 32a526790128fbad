"""Calling a JSON API with the standard library, since a broker has no memory to spare for a larger client."""

import ssl
from contextlib import closing
from functools import cache, partial
from http.client import HTTPConnection, HTTPException, HTTPSConnection
from typing import TypeVar

import msgspec

from zspa.errors import Error, NotAdmitted, Unreachable
from zspa.web.urls import Location

Answer = TypeVar("Answer")


class _Refusal(msgspec.Struct):
    code: str
    error: str


def call_json(
    method: str, url: str, token: str | None, body: object, kind: type[Answer], *, timeout: float, max_bytes: int
) -> Answer:
    """Blocks. It follows no redirection, which could take the token elsewhere."""
    where, _, query = url.partition("?")
    place = Location.parse(where)
    headers = {"Content-Type": "application/json"} | ({"Authorization": f"Bearer {token}"} if token else {})
    target = "/" + "/".join(place.path) + (f"?{query}" if query else "")
    connect = partial(HTTPSConnection, context=_tls()) if place.scheme == "https" else HTTPConnection
    try:
        with closing(connect(place.host, place.port, timeout=timeout)) as connection:
            connection.request(method, target, None if body is None else msgspec.json.encode(body), headers)
            response = connection.getresponse()
            content = response.read(max_bytes)
    except (OSError, HTTPException, UnicodeError) as error:
        raise Unreachable(f"no answer from {where}: {error}; check that it runs, and the URL") from None
    if response.status == 401:
        raise NotAdmitted(f"{where} {'refuses the token' if token else 'needs a token'}")
    try:
        if response.status < 300:
            return msgspec.json.decode(content or b"null", type=kind)
        refusal = msgspec.json.decode(content, type=_Refusal)
    except (msgspec.DecodeError, UnicodeDecodeError, RecursionError):
        raise Error(f"{where} answered {response.status}, and not as zspa does; check the URL") from None
    raise Error.from_code(refusal.code, f"{where} refuses: {refusal.error}")


@cache
def _tls() -> ssl.SSLContext:
    """Made once, since it reads every trusted certificate."""
    return ssl.create_default_context()
