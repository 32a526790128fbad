"""Requests to one API, and what each kind of failure means for an agent."""

import ssl
import threading
import time
from contextlib import closing, suppress
from email.utils import parsedate_to_datetime
from pathlib import Path
from typing import Any, NamedTuple
from urllib.parse import quote_plus

import httpx

from zspa.agent.connectors.base import Faulted, Rejected, Uncertain
from zspa.agent.connectors.rest.options import Credentials, RestOptions
from zspa.agent.values import decode, to_json
from zspa.errors import ConfigError, Unreachable

MAX_ANSWER_BYTES = 64 * 2**20
LONGEST_PAUSE_SECONDS = 120
"""A longer `Retry-After` ends the listing, which starts again when the time has passed."""
PAUSE_AFTER_FAULT_SECONDS = 0.2
_LONGEST_BAN_SECONDS = 86400
_ATTEMPTS = 6
_NOT_TAKEN = (408, 423, 425, 429, 503)
_GONE = (404, 410)


class Absent(Unreachable):
    """There is nothing at that URL."""


class Answer(NamedTuple):
    response: httpx.Response
    content: bytes

    def json(self) -> Any:
        try:
            return decode(self.content.removeprefix(b"\xef\xbb\xbf"))
        except (ValueError, RecursionError) as error:
            raise Unreachable(f"{self} is not JSON in UTF-8 ({error})") from None

    def __str__(self) -> str:
        return f"the answer to {_named(self.response.request)}"


class Client:
    def __init__(self, options: RestOptions, folder: Path) -> None:
        self.stopping = threading.Event()
        self._options, self._folder = options, folder
        self._http: httpx.Client | None = None
        self._token: str | None = None
        self._banned_until = 0.0

    def close(self) -> None:
        http, self._http = self._http, None
        if http:
            http.close()

    def ask(self, method: str, url: httpx.URL, body: Any = None, headers: dict[str, str] | None = None) -> Answer:
        """The answer if it is a success. A pause that the API asks for is kept, and an expired token renewed."""
        content = None if body is None else to_json(body).encode()
        headers = self._options.headers | (headers or {}) | ({"Content-Type": "application/json"} if content else {})
        for _ in range(_ATTEMPTS):
            self._wait_out_ban(url)
            renewable = self._token is not None
            request = self._connection().build_request(method, url, content=content, headers=headers)
            answer = self._exchange(request, self._authorise(request))
            if answer.response.status_code == 401:
                self._token = None
            if not (self._note_ban(answer.response) or (renewable and self._token is None)):
                break
        if answer.response.is_server_error:
            self._banned_until = max(self._banned_until, time.monotonic() + PAUSE_AFTER_FAULT_SECONDS)
        return _judged(answer)

    def _connection(self) -> httpx.Client:
        if self._http is None:
            try:
                ca_file = self._options.ca_file and self._folder / self._options.ca_file
                verify = ssl.create_default_context(cafile=ca_file)
            except OSError as error:
                raise ConfigError(f"options.ca_file: {error}; name a file of certificates in PEM format") from None
            self._http = httpx.Client(
                headers={"Accept": "application/json", "User-Agent": "zspa"},
                timeout=self._options.timeout,
                verify=verify,
                # Many servers close an idle connection after 5 s. A write that meets that would be uncertain.
                limits=httpx.Limits(keepalive_expiry=2),
            )
        return self._http

    def _authorise(self, request: httpx.Request) -> tuple[str, str] | None:
        """Put the credentials into `request`, or return those for basic authentication."""
        if (auth := self._options.auth) is None:
            return None
        if auth.header and auth.value:
            request.headers[auth.header] = auth.value
        elif auth.bearer or auth.token_url:
            request.headers["Authorization"] = f"Bearer {auth.bearer or self._access_token(auth)}"
        return None if auth.user is None else (auth.user, auth.password or "")

    def _access_token(self, auth: Credentials) -> str:
        if self._token is None:
            form = {"grant_type": "client_credentials", **auth.token_form}
            client = {"client_id": auth.client_id or "", "client_secret": auth.client_secret or ""}
            # RFC 6749 lets a server take the secret in the form too, and some take it only there.
            basic = (quote_plus(client["client_id"]), quote_plus(client["client_secret"]))
            for fields, credentials in (form, basic), (form | client, None):
                request = self._connection().build_request("POST", auth.token_url or "", data=fields)
                answer = self._exchange(request, credentials, writes=False)
                if answer.response.status_code not in (400, 401, 403):
                    break
            else:
                raise ConfigError(f"options.auth: {_named(request)} refuses client_id, client_secret or token_form")
            self._note_ban(answer.response)
            grant = answer.json() if answer.response.is_success else None
            token = grant.get("access_token") if isinstance(grant, dict) else None
            if not (isinstance(token, str) and token.isascii() and token.isprintable()):
                raise Unreachable(f"{answer} ({answer.response.status_code}) has no access_token")
            self._token = token
        return self._token

    def _exchange(self, request: httpx.Request, basic: tuple[str, str] | None, *, writes: bool = True) -> Answer:
        broken = Uncertain if writes and request.method != "GET" else Unreachable
        content, deadline = bytearray(), time.monotonic() + 10 * self._options.timeout
        try:
            sent = self._connection().send(request, stream=True, auth=basic or httpx.USE_CLIENT_DEFAULT)
            with closing(sent) as response:
                for chunk in response.iter_bytes():
                    content += chunk
                    if len(content) > MAX_ANSWER_BYTES or time.monotonic() > deadline:
                        limit = f"{MAX_ANSWER_BYTES >> 20} MiB or ten times options.timeout"
                        raise broken(f"the answer to {_named(request)} is past {limit}; ask for smaller pages")
        except (httpx.ConnectError, httpx.ConnectTimeout, httpx.ProxyError) as error:
            raise Unreachable(f"cannot connect for {_named(request)}: {error}") from None
        except httpx.HTTPError as error:
            raise broken(f"no whole answer to {_named(request)}: {type(error).__name__}") from None
        return Answer(response, bytes(content))

    def _note_ban(self, response: httpx.Response) -> bool:
        asked = response.headers.get("Retry-After", "").strip()
        if response.status_code != 429 and not (asked and response.status_code in (403, 503)):
            return False
        seconds = float(asked) if asked.replace(".", "", 1).isdecimal() else 1.0
        with suppress(ValueError, TypeError):
            # Against the server's own clock, as ours may differ.
            seconds = (
                parsedate_to_datetime(asked) - parsedate_to_datetime(response.headers.get("Date"))
            ).total_seconds()
        self._banned_until = time.monotonic() + min(seconds, _LONGEST_BAN_SECONDS)
        return True

    def _wait_out_ban(self, url: httpx.URL) -> None:
        left = self._banned_until - time.monotonic()
        if left > LONGEST_PAUSE_SECONDS or (left > 0 and self.stopping.wait(left)):
            raise Unreachable(f"{url.host} has asked to be left alone for another {left:.0f} s (Retry-After)")


def _judged(answer: Answer) -> Answer:
    response = answer.response
    if response.is_success:
        return answer
    status, reads = response.status_code, response.request.method == "GET"
    said = f"{answer} is {status} {httpx.codes.get_reason_phrase(status)}"
    if status in _NOT_TAKEN or "Retry-After" in response.headers:
        raise Unreachable(said)
    if status == 401 or (status == 403 and reads):
        raise ConfigError(f"options.auth: {said}; give credentials that may do this")
    excerpt = " ".join(answer.content[:500].decode(errors="replace").split())
    if not reads and not response.has_redirect_location and excerpt:
        said += f": {excerpt}"
    if status in _GONE:
        raise Absent(said).hiding(excerpt)
    if response.is_client_error and not reads:
        raise Rejected(said)
    if response.has_redirect_location:
        said += f", to {response.headers['Location'].partition('?')[0][:200]}; name the final URL in the settings"
    if response.is_error:
        raise Faulted(said).hiding(excerpt)
    raise (Unreachable if reads else Uncertain)(said).hiding(excerpt)


def _named(request: httpx.Request) -> str:
    """Without the user and the query, either of which may hold a secret."""
    return f"{request.method} {request.url.copy_with(userinfo=b'', query=None)}"
