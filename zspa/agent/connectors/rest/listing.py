"""Walks through the pages of a listing. Since a missing record is a delete, it raises unless it has seen them all."""

import re
from collections.abc import Iterator
from itertools import compress

import httpx

from zspa.agent.connectors.rest.client import Client, Failure
from zspa.agent.connectors.rest.documents import MISSING, flattened, is_flawed, plain_name, reach
from zspa.agent.connectors.rest.options import Resource
from zspa.agent.connectors.rest.page import Page
from zspa.agent.model.tables import Columns, Row
from zspa.agent.model.values import key_text
from zspa.errors import ConfigError, Unreachable

PAGE_SIZE = re.compile(r"(?:(?:page)?(?:limit|size)|perpage|top|count|take|max(?:results|records|items)?)")
"""The `plain_name` of a parameter that says how many records a page has."""
_USUAL_PAGE_SIZES = frozenset({10, 15, 20, 25, 30, 50, 100, 200, 250, 500, 1000, 2000, 2500, 5000, 10000})
_MOST_EMPTY_PAGES = 1000
_DEPTH_LIMIT = re.compile(
    r"result.window|only the first|too deep|(?:max|at most).{0,30}(?:offset|skip|records|results)"
    r"|(?:offset|skip).{0,30}(?:max|at most|too (?:large|big))",
    re.IGNORECASE,
)
"""In an error, says that the API gives no pages this far in, which does not mean that there are no records there."""


_Identity = tuple[str, str]


class Listing:
    """An iterable of pages of documents, in which no record comes twice. It can be walked once."""

    def __init__(self, client: Client, resource: Resource, url: httpx.URL, key: Columns) -> None:
        self._client, self._resource, self._paging, self._key = client, resource, resource.paging, key
        self._start = url
        self._is_numbered = self._paging.style in ("page", "offset")
        self._position = int(self._paging.style == "page") if self._paging.first is None else self._paging.first
        self._seen: dict[_Identity, tuple[httpx.URL, int]] = {}
        """For each record, the page on which it first came, and its `_checksum`."""
        self._received = 0
        self._page_sizes: list[int] = []
        self._is_doubtful = False
        self.first_failure: Failure | None = None
        """What the API answered, if not even the first page came."""
        self.looks_capped = False
        """Once it has ended: it stopped at a full first page, and nothing said that this was the last."""

    @property
    def may_lack_records(self) -> bool:
        """Once it has ended. It is not known to lack any, but shows a sign that it might."""
        return self.looks_capped or self._is_doubtful

    def first_page(self) -> list[Row]:
        return self._page(self._first_url()).documents

    def __iter__(self) -> Iterator[list[Row]]:
        url = self._first_url()
        page, fruitless, totals = self._page(url), 0, []
        self._require_key(page)
        while True:
            fresh = self._unseen(page)
            self._page_sizes.append(len(page.documents))
            fruitless = 0 if fresh else fruitless + 1
            if page.least_total is not None:
                totals.append(page.least_total)
            if fresh:
                yield fresh
            if self._is_numbered:
                following = self._numbered_next(page, is_fruitful=bool(fresh))
            elif next_url := self._named_next(page, url, fruitless):
                url, following = next_url, self._page(next_url)
            else:
                following = None
            if following is None:
                break
            page = following
        # The least, since records may come and go meanwhile.
        if self._received < (least := min(totals, default=0)):
            raise Unreachable(f"{page.answer} counts {least} records, but {self._received} came; check options.paging")
        if page.documents and len(self._page_sizes) < (page.page_count or 0) and not totals:
            came = len(self._page_sizes)
            raise Unreachable(f"{page.answer} counts {page.page_count} pages, but {came} came; check options.paging")

    def _page(self, url: httpx.URL) -> Page:
        try:
            return self._ask(url)
        except Failure as failure:
            self.first_failure = None if self._page_sizes else failure
            raise _as_outage(failure) from None

    def _ask(self, url: httpx.URL) -> Page:
        return Page(self._client.ask("GET", url), self._resource)

    def _first_url(self) -> httpx.URL:
        return self._at(self._position) if self._is_numbered else self._start

    def _at(self, position: object) -> httpx.URL:
        return self._start.copy_set_param(self._paging.parameter or self._paging.style, str(position))

    def _require_key(self, first: Page) -> None:
        """One record without a key is the agent's to hold. A page of nothing else shows a wrong setting."""
        if first.documents and all(len(flattened(one, self._key)) < len(self._key) for one in first.documents):
            raise Unreachable(f"{first.answer} has a record without {', '.join(self._key)}; name the right `key`")

    def _unseen(self, page: Page) -> list[Row]:
        """Without those that slipped here from an earlier page. Two records that share a key both stay."""
        documents, url = page.documents, page.answer.response.url
        identities, checksums = self._identities(documents), list(map(_checksum, documents))
        asked_again: dict[httpx.URL, set[int]] = {}

        def is_fresh(identity: _Identity, checksum: int) -> bool:
            if identity not in self._seen:
                return True
            earlier_url, earlier = self._seen[identity]
            if earlier == checksum:
                return False
            # One record that was edited meanwhile, or two with one key? In that case the first is still in its place.
            if earlier_url not in asked_again:
                asked_again[earlier_url] = set(map(_checksum, self._page(earlier_url).documents))
            return earlier in asked_again[earlier_url]

        fresh = list(compress(documents, map(is_fresh, identities, checksums)))
        for identity, checksum in zip(identities, checksums, strict=True):
            self._seen.setdefault(identity, (url, checksum))
        self._received += len(fresh)
        # Where one record comes on two pages, another may come on none.
        self._is_doubtful |= 0 < len(fresh) < len(documents)
        return fresh

    def _identities(self, documents: list[Row]) -> list[_Identity]:
        """Records without a key may be alike, so those count as seen only if their whole page comes again."""
        identities = list(map(self._identity, documents))
        keyless = ("", str(_checksum(documents)) if None in identities else "")
        return [identity or keyless for identity in identities]

    def _identity(self, document: Row) -> _Identity | None:
        key = tuple(flattened(document, self._key).values())
        if len(key) < len(self._key) or None in key or is_flawed(list(key)):
            return None
        # Under a key such as an email address, the API's own id tells two records from one that came twice.
        return key_text(key), "" if "id" in self._key else repr(document.get("id"))

    def _numbered_next(self, page: Page, *, is_fruitful: bool) -> Page | None:
        if page.documents and not is_fruitful and len(self._page_sizes) == 2:
            raise ConfigError(f"options.paging: {page.answer} repeats the first page; name the right `parameter`")
        # A short page proves nothing: the server may cap the size, or filter after paging.
        if not is_fruitful or self._received == page.total:
            return None
        step = 1 if self._paging.style == "page" else len(page.documents)
        self._position += step
        try:
            return self._ask(self._at(self._position))
        except Failure as failure:
            if self._is_past_the_end(page, failure, step):
                return None
            raise _as_outage(failure) from None

    def _is_past_the_end(self, last: Page, failure: Failure, step: int) -> bool:
        """Whether an error is this API's way to say that there is no page after `last`, and not an outage."""
        if not failure.answer or failure.answer.response.is_redirect or last.promise or last.link:
            return False
        if last.page_count is not None:
            return len(self._page_sizes) >= last.page_count
        if last.says_it_is_last:
            return True
        is_short = len(last.documents) < max(self._page_sizes)
        is_refusal = failure.status in (400, 404, 410, 416, 422)
        if not is_short and (not is_refusal or _DEPTH_LIMIT.search(failure.answer.excerpt(2000))):
            return False
        # Nothing says so, so try: the last page must still come, and this one and the next must fail alike.
        self._page(self._at(self._position - step))
        if any(self._status(self._position + ahead) != failure.status for ahead in (step, 0)):
            return False
        self._is_doubtful |= not is_short and self._is_full(last) and last.least_total is None
        return True

    def _status(self, position: int) -> int:
        try:
            return self._client.ask("GET", self._at(position)).status
        except Failure as failure:
            return failure.status

    def _named_next(self, page: Page, current: httpx.URL, fruitless: int) -> httpx.URL | None:
        named = reach(page.body, self._paging.next) if self._paging.next else page.link
        if named is MISSING or named in (None, "", False):
            self._end_with(page)
            return None
        url = self._at(named) if self._paging.style == "cursor" else _within_the_api(page, current, str(named))
        if url == current or fruitless > _MOST_EMPTY_PAGES:
            if url == current and not page.documents:
                # Some APIs end by handing back the same cursor.
                return None
            raise Unreachable(f"{page.answer} leads in a circle; check `parameter` and `next` in options.paging")
        return url

    def _end_with(self, page: Page) -> None:
        if promise := page.promise:
            text = f"{page.answer} promises more in {promise[:80]!r}"
            raise ConfigError(f"options.paging: {text}; say how to get the next page")
        is_vouched_for = page.counts_all or page.says_it_is_last or self._paging.next is not None
        self.looks_capped = len(self._page_sizes) == 1 and self._is_full(page) and not is_vouched_for

    def _is_full(self, page: Page) -> bool:
        """Whether it has as many records as were asked for, or as many as APIs commonly give at most."""
        asked = [value for name, value in self._start.params.items() if PAGE_SIZE.fullmatch(plain_name(name))]
        return len(page.documents) in _USUAL_PAGE_SIZES or str(len(page.documents)) in asked


def _checksum(value: Row | list[Row]) -> int:
    return hash(repr(value))


def _as_outage(failure: Failure) -> ConfigError | Unreachable:
    """A listing's failure is never one record's."""
    if failure.status in (401, 403):
        return ConfigError(f"options.auth: {failure}; give credentials that may do this")
    return Unreachable(str(failure))


def _within_the_api(page: Page, current: httpx.URL, link: str) -> httpx.URL:
    # OData's relative links start from the URL of the service's metadata.
    context = reach(page.body, "@odata.context")
    is_from_context = isinstance(context, str) and not link.startswith(("/", "?"))
    try:
        url = (current.join(context) if is_from_context else current).join(link)
    except httpx.InvalidURL:
        raise Unreachable(f"{page.answer} names a next page that is no URL") from None
    if (url.scheme, url.netloc) != (current.scheme, current.netloc):
        raise Unreachable(f"{page.answer} leads to {url.scheme}://{url.netloc.decode()}, which gets no credentials")
    return url.copy_with(userinfo=current.userinfo)
