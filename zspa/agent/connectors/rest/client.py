"""Requests to one API: logging in, and keeping the pauses that it asks for."""

import re
import ssl
import threading
import time
from contextlib import closing, suppress
from email.utils import parsedate_to_datetime
from pathlib import Path
from typing import Any, NamedTuple
from urllib.parse import quote_plus

import httpx

from zspa.agent.connectors.rest.documents import parse
from zspa.agent.connectors.rest.options import Credentials, RestOptions
from zspa.agent.model.values import to_json
from zspa.errors import ConfigError, Unreachable

MAX_ANSWER_BYTES = 64 * 2**20
LONGEST_PAUSE_SECONDS = 120
"""A longer `Retry-After` ends the listing, which starts again when the time has passed."""
PAUSE_AFTER_FAULT_SECONDS = 0.2
FIRST_PAUSE_SECONDS = 1.0
"""After a spent quota that does not say for how long. It doubles each time that the quota is still spent."""
_LONGEST_UNNAMED_PAUSE_SECONDS = 900
_LONGEST_BAN_SECONDS = 86400
_EARLIEST_UNIX_TIME = 10**9
"""A quota's reset is seconds from now, or a Unix time in seconds or milliseconds. Only its size tells which."""
_ATTEMPTS = 6
_LONGEST_PAUSE_WITHIN_A_REQUEST_SECONDS = 4
"""Of those that double. After that the agent reports the problem, and tries again later."""
_QUOTA = re.compile(
    r"(?:quota|(?:rate|request|daily|usage|api|call)[ _-]?limit)s?[\w ]{0,30}(?:exceeded|reached|exhausted)"
    r"|exceeded[\w -]{0,40}(?:quota|rate.?limit)|rate.?limited|too.?many.?requests|resource.exhausted|throttled",
    re.IGNORECASE,
)


class Answer(NamedTuple):
    response: httpx.Response
    content: bytes

    @property
    def status(self) -> int:
        return self.response.status_code

    def json(self) -> Any:
        """None for 204 No Content."""
        if self.status == 204:
            return None
        try:
            return parse(self.content, self.response.charset_encoding)
        except (ValueError, LookupError, ArithmeticError, RecursionError) as error:
            raise Failure(f"{self} is not JSON ({error})") from None

    def excerpt(self, length: int) -> str:
        return " ".join(self.content[:length].decode(errors="replace").split())

    def __str__(self) -> str:
        return f"the answer to {_named(self.response.request)}"


class Failure(Unreachable):
    """A request was sent and did not succeed. Only the caller can find out whether the record or the API is why."""

    def __init__(self, text: str, answer: Answer | None = None) -> None:
        super().__init__(text)
        self.answer = answer
        """The API's error, or None if there was no answer that could be read."""
        self.status = answer.status if answer else 0


class Throttled(Unreachable):
    """The API still asks for a pause, though it has had some."""

    def __init__(self, text: str, may_be_about_one_record: bool = False) -> None:
        super().__init__(text)
        self.may_be_about_one_record = may_be_about_one_record
        """As when one customer's mailbox is over its quota. Nothing shows that other requests are turned away too."""


class Client:
    def __init__(self, options: RestOptions, folder: Path) -> None:
        self.stopping = threading.Event()
        self._options, self._folder = options, folder
        self._http: httpx.Client | None = None
        self._token: str | None = None
        self._banned_until = 0.0
        self._unnamed_pause = 0.0
        self._last_throttled: int | None = None
        """The hash of the request that was last turned away for a quota, unless a write has been taken since."""
        self._throttled_alone: set[int] = set()
        """The hashes of those that were turned away just before a write was taken."""

    def close(self) -> None:
        http, self._http = self._http, None
        if http:
            http.close()

    def ask(self, method: str, url: httpx.URL, body: Any = None, headers: dict[str, str] | None = None) -> Answer:
        """The answer if it is a success. A pause that the API asks for is kept, and an expired token renewed."""
        content = None if body is None else to_json(body).encode()
        headers = self._options.headers | (headers or {}) | ({"Content-Type": "application/json"} if content else {})
        identity = hash((method, url, content))
        # The write that was turned away before this one has sat out the pauses for both.
        is_next_in_line = method != "GET" and self._last_throttled not in (None, identity)
        for _ in range(_ATTEMPTS):
            self._wait_out_ban(url)
            renewable = self._token is not None
            request = self._connection().build_request(method, url, content=content, headers=headers)
            answer = self._exchange(request, self._authorise(request))
            if answer.status == 401:
                self._token = None
            is_banned = self._note_ban(answer)
            has_waited_enough = self._unnamed_pause > _LONGEST_PAUSE_WITHIN_A_REQUEST_SECONDS
            needs_new_token = renewable and self._token is None
            if not needs_new_token and (not is_banned or has_waited_enough or is_next_in_line):
                break
        if answer.response.is_server_error:
            self._banned_until = max(self._banned_until, time.monotonic() + PAUSE_AFTER_FAULT_SECONDS)
        if is_banned or ("Retry-After" in answer.response.headers and answer.response.is_client_error):
            raise self._throttled(answer, identity)
        if answer.response.is_success and method != "GET" and self._last_throttled is not None:
            self._throttled_alone.add(self._last_throttled)
            self._last_throttled = None
        return _judged(answer)

    def _throttled(self, answer: Answer, request: int) -> Throttled:
        """If two requests in a row are turned away, or the API counts no calls left, the quota is everybody's."""
        text = f"{_stated(answer)}, which asks for a pause; it will be tried again"
        if _is_used_up(answer.response):
            return Throttled(text)
        if request in self._throttled_alone:
            return Throttled(text, may_be_about_one_record=True)
        previous, self._last_throttled = self._last_throttled, request
        return Throttled(text, may_be_about_one_record=previous in (None, request))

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
                try:
                    answer = self._exchange(request, credentials)
                except Failure as failure:
                    # The request that needed the token has not been sent.
                    raise Unreachable(str(failure)) from None
                if self._note_ban(answer) or answer.status not in (400, 401, 403):
                    break
            else:
                raise ConfigError(f"options.auth: {_named(request)} refuses client_id, client_secret or token_form")
            grant = None
            with suppress(Failure):
                grant = answer.json() if answer.response.is_success else None
            token = grant.get("access_token") if isinstance(grant, dict) else None
            if not (isinstance(token, str) and token.isascii() and token.isprintable()):
                raise Unreachable(f"{answer} ({answer.status}) has no access_token")
            self._token = token
        return self._token

    def _exchange(self, request: httpx.Request, basic: tuple[str, str] | None) -> Answer:
        content, deadline = bytearray(), time.monotonic() + 10 * self._options.timeout
        try:
            sent = self._connection().send(request, stream=True, auth=basic or httpx.USE_CLIENT_DEFAULT)
            with closing(sent) as response:
                for chunk in response.iter_bytes():
                    content += chunk
                    if len(content) > MAX_ANSWER_BYTES or time.monotonic() > deadline:
                        limit = f"{MAX_ANSWER_BYTES >> 20} MiB or ten times options.timeout"
                        raise Failure(f"the answer to {_named(request)} is past {limit}; ask for smaller pages")
        except (httpx.ConnectError, httpx.ConnectTimeout, httpx.ProxyError) as error:
            raise Unreachable(f"cannot connect for {_named(request)}: {error}") from None
        except httpx.HTTPError as error:
            raise Failure(f"no whole answer to {_named(request)}: {type(error).__name__}") from None
        return Answer(response, bytes(content))

    def _note_ban(self, answer: Answer) -> bool:
        """Whether the API asks for a pause. If so, nothing is sent until that is over."""
        if not _is_over_quota(answer):
            self._unnamed_pause = 0.0
            return False
        if (seconds := _named_pause(answer.response)) is None:
            doubled = max(2 * self._unnamed_pause, FIRST_PAUSE_SECONDS)
            seconds = self._unnamed_pause = min(doubled, _LONGEST_UNNAMED_PAUSE_SECONDS)
        self._banned_until = time.monotonic() + min(seconds, _LONGEST_BAN_SECONDS)
        return True

    def _wait_out_ban(self, url: httpx.URL) -> None:
        left = self._banned_until - time.monotonic()
        if left > LONGEST_PAUSE_SECONDS or (left > 0 and self.stopping.wait(left)):
            raise Unreachable(f"{url.host} has asked to be left alone for another {left:.0f} s (Retry-After or quota)")


def _is_over_quota(answer: Answer) -> bool:
    response = answer.response
    if response.status_code == 429 or (response.status_code in (403, 503) and "Retry-After" in response.headers):
        return True
    # GitHub, Google and Salesforce answer 403, as they do to credentials that lack a right.
    return response.status_code == 403 and (_is_used_up(response) or bool(_QUOTA.search(answer.excerpt(2000))))


def _is_used_up(response: httpx.Response) -> bool:
    return _quota_header(response, "Remaining") == "0"


def _quota_header(response: httpx.Response, name: str) -> str:
    spellings = f"X-RateLimit-{name}", f"X-Rate-Limit-{name}", f"RateLimit-{name}"
    return next((response.headers[header].strip() for header in spellings if header in response.headers), "")


def _named_pause(response: httpx.Response) -> float | None:
    """The seconds that the API asks us to wait, if it says."""
    asked = response.headers.get("Retry-After", "").strip()
    if not asked and _is_used_up(response):
        asked = _quota_header(response, "Reset")
    now = time.time()
    with suppress(ValueError):
        # The server's own clock, as ours may differ.
        now = parsedate_to_datetime(response.headers.get("Date", "")).timestamp()
    if re.fullmatch(r"[0-9]{1,15}(\.[0-9]+)?", asked):
        number = float(asked)
        if number < _EARLIEST_UNIX_TIME:
            return number
        moment = number if number < 1000 * _EARLIEST_UNIX_TIME else number / 1000
    else:
        try:
            moment = parsedate_to_datetime(asked).timestamp()
        except ValueError:
            return None
    return moment - now if moment > now else None


def _judged(answer: Answer) -> Answer:
    response = answer.response
    if response.is_success:
        return answer
    said, excerpt = _stated(answer), answer.excerpt(500)
    if response.has_redirect_location:
        target = response.headers["Location"].partition("?")[0][:200]
        raise Failure(f"{said}, to {target}; name the final URL in the settings", answer)
    if excerpt and response.request.method != "GET":
        raise Failure(f"{said}: {excerpt}", answer).hiding(excerpt)
    raise Failure(said, answer)


def _stated(answer: Answer) -> str:
    return f"{answer} is {answer.status} {httpx.codes.get_reason_phrase(answer.status)}"


def _named(request: httpx.Request) -> str:
    """Without the user and the query, either of which may hold a secret."""
    return f"{request.method} {request.url.copy_with(userinfo=b'', query=None)}"
