"""One page of a listing, and what it says about the rest, in the spellings of well-known APIs."""

import re
from functools import cached_property
from typing import Any

from zspa.agent.connectors.rest.client import Answer
from zspa.agent.connectors.rest.documents import MISSING, leaves, plain_name, reach
from zspa.agent.connectors.rest.options import Resource
from zspa.agent.model.tables import Row
from zspa.errors import Unreachable

_TOTAL_HEADERS = ("X-Total-Count", "X-WP-Total", "X-Total", "Total-Count", "X-Pagination-Total-Count")
_PAGE_COUNT_HEADERS = ("X-WP-TotalPages", "X-Total-Pages", "X-Pagination-Page-Count")
_ODATA_TOTALS = ("@odata.count", "odata.count", "@count", "d.__count", "__count")
_ODATA_LINKS = ("@odata.nextLink", "odata.nextLink", "@nextLink", "d.__next", "__next")
_TOTAL = re.compile(r"total(?:count|results|records|items|elements|entries|size)?")
_MORE = re.compile(
    r"(?:^|\.)(?:next(?:[_.]?(?:page|cursor|link|url|href|token|offset|after|records)\w*)?"
    r"|has_?(?:more|next)\w*|more_?(?:records|results|items))$"
)
_ERROR = re.compile("err|message|fault|exception", re.IGNORECASE)
_URL_STARTS = ("http://", "https://", "/", "?")


class Page:
    def __init__(self, answer: Answer, resource: Resource) -> None:
        self.answer, self._resource = answer, resource
        self.body = answer.json()
        self._headers = answer.response.headers
        self._fields = leaves(self.body) if isinstance(self.body, dict) else {}
        self.documents = self._documents()

    def _documents(self) -> list[Row]:
        documents = reach(self.body, self._resource.records)
        if isinstance(documents, list) and (not documents or any(isinstance(one, dict | None) for one in documents)):
            # Any other entry is a record without a key, which the agent holds.
            return [entry if isinstance(entry, dict) else {} for entry in documents]
        # For no records, some APIs give null, and some count none and leave the list out.
        has_error = any(value for name, value in self._fields.items() if _ERROR.search(name))
        if not has_error and (documents is None or (documents is MISSING and self.least_total == 0)):
            return []
        lists = [name for name, value in self._fields.items() if isinstance(value, list)]
        fix = f'; if they are under {lists[0][:80]!r}, set options.records = "{lists[0][:80]}"' if lists else ""
        raise Unreachable(f"{self.answer} is not a list of records{fix}")

    @cached_property
    def total(self) -> int | None:
        """The number of all records, from a place where it can mean nothing else."""
        if self._resource.paging.total:
            return _count(reach(self.body, self._resource.paging.total))
        stated = [self._headers.get(name) for name in _TOTAL_HEADERS]
        stated.append(self._headers.get("Content-Range", "").partition("/")[2])
        stated += [self._fields.get(name) for name in _ODATA_TOTALS]
        return next((count for count in map(_count, stated) if count is not None), None)

    @cached_property
    def least_total(self) -> int | None:
        """How many records the listing has at least. A field named `total` or `count` may count only this page."""
        if self.total is not None or self._resource.paging.total:
            return self.total
        return min(self._likely_totals, default=_count(self._fields.get("count")))

    @property
    def counts_all(self) -> bool:
        """Whether it counts the whole listing's records or pages, so that a cap would be noticed."""
        return self.total is not None or self.page_count is not None or bool(self._likely_totals)

    @cached_property
    def _likely_totals(self) -> list[int]:
        numbers = {name: value for name, value in self._fields.items() if type(value) is int}
        return [value for name, value in numbers.items() if _TOTAL.fullmatch(plain_name(name))]

    @cached_property
    def page_count(self) -> int | None:
        stated = [self._headers.get(name) for name in _PAGE_COUNT_HEADERS]
        stated += [value for name, value in self._fields.items() if plain_name(name) == "totalpages"]
        return next((count for count in map(_count, stated) if count is not None), None)

    @cached_property
    def link(self) -> str | None:
        """The next page's URL, wherever the answer has it."""
        if in_header := self.answer.response.links.get("next", {}).get("url"):
            return in_header
        for name in _ODATA_LINKS:
            if isinstance(link := self._fields.get(name), str) and link:
                return link
        urls = (value for value in self._more.values() if isinstance(value, str) and value.startswith(_URL_STARTS))
        return next(urls, None)

    @property
    def promise(self) -> str | None:
        """The name of a field which says that more pages follow."""
        return next((name for name, value in self._more.items() if value), None)

    @property
    def says_it_is_last(self) -> bool:
        """As with `"has_more": false` or `"next": null`."""
        return bool(self._more) and not self.promise

    @cached_property
    def _more(self) -> Row:
        named = {name: value for name, value in self._fields.items() if _MORE.search(name.lower())}
        return {name: value for name, value in named.items() if not isinstance(value, list)}


def _count(value: Any) -> int | None:
    return int(value) if re.fullmatch(r"[0-9]{1,18}", str(value)) else None
