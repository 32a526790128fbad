"""One table of an API, and the ways to find a record there."""

import time
from collections import defaultdict
from collections.abc import Iterable, Iterator, Sequence
from contextlib import contextmanager
from itertools import chain
from typing import Literal

import httpx

from zspa.agent.connectors.base import Faulted, NotTaken, Rejected, Uncertain
from zspa.agent.connectors.rest.addresses import Addresses
from zspa.agent.connectors.rest.client import Client, Failure, Throttled
from zspa.agent.connectors.rest.deletions import Survey, is_marked_deleted
from zspa.agent.connectors.rest.documents import flattened, reach
from zspa.agent.connectors.rest.listing import Listing
from zspa.agent.connectors.rest.options import Resource
from zspa.agent.mapping.convert import to_text
from zspa.agent.model.tables import Columns, Departure, Key, Row
from zspa.agent.model.values import key_text
from zspa.errors import Error

INDEXED_FROM_RECORDS = 500
"""A table this large is not listed again for each record, which would take time in the square of its size."""
_INDEX_LIFE_IN_LISTINGS = 10
GONE = (404, 410)
_NOT_NOW = (401, 408, 423, 425, 503)
"""The request was not carried out, but may be another time."""

Action = Literal["read", "add", "update", "delete"]


class Collection:
    def __init__(self, client: Client, api: httpx.URL, resource: Resource, table: str, key: Columns) -> None:
        self.client, self.resource, self.table, self.key = client, resource, table, key
        self.addresses = Addresses(api, resource, table, key)
        self._item_answers = False
        self._indexes: dict[Columns, tuple[float, dict[str, list[Key]]]] = {}
        self._survey: tuple[float, Survey] | None = None

    def listing(self, filters: dict[str, str] | None = None) -> Listing:
        url = self.addresses.collection.copy_merge_params(self.resource.query | (filters or {}))
        return Listing(self.client, self.resource, url, self.key)

    def key_in(self, document: Row) -> Key:
        return tuple(flattened(document, self.key).values())

    def find(self, columns: Columns, wanted: Sequence[Key], used: Columns) -> Iterable[Row]:
        """At least the documents that have one of `wanted` in `columns`. By key, also those outside the listing.

        `used` are the columns that the agent reads or writes.
        """
        if columns == self.key and self.resource.item is not False:
            return self._by_key(wanted, used)
        if filtered := [(at, self.resource.search[c]) for at, c in enumerate(columns) if c in self.resource.search]:
            searches = [{name: to_text(values[at]) for at, name in filtered} for values in wanted]
            return chain.from_iterable(map(self._search, searches))
        expires, index = self._indexes.get(columns, (0.0, {}))
        if time.monotonic() < expires:
            return self._by_key([key for values in wanted for key in index.get(key_text(values), ())], used)
        return self._list_and_index(columns)

    def departures(self, keys: Sequence[Key]) -> dict[str, Departure]:
        """See `Connector.departures`."""
        if not keys:
            return {}
        absent: list[str] = []
        answering: dict[str, Row | None] = {}
        for key in keys:
            try:
                document = None if self.resource.item is False else self.fetch(key)
            except (Failure, Rejected):
                # WordPress answers 401 or 403 for a post in the trash. Whatever the error, the listing must decide.
                answering[key_text(key)] = None
                continue
            if document is None or key_text(self.key_in(document)) != key_text(key):
                absent.append(key_text(key))
            else:
                answering[key_text(key)] = document
        if not answering and self._item_answers:
            self.listing().first_page()
            return dict.fromkeys(absent, "deleted")
        survey = self.survey()
        departures: dict[str, Departure] = dict.fromkeys(absent, "deleted")
        for text, document in answering.items():
            if document and is_marked_deleted(document):
                departures[text] = "deleted"
            elif survey.explains_absence(document):
                departures[text] = "unlisted"
        return {text: departure for text, departure in departures.items() if text not in survey.keys}

    def fetch(self, key: Key) -> Row | None:
        """What the record's own address gives. None if there is nothing there."""
        url = self.addresses.item(key)
        try:
            answer = self.client.ask("GET", url)
        except Failure as failure:
            if failure.status in GONE:
                return None
            raise
        body = answer.json()
        document = reach(body, self.resource.record)
        if isinstance(document, dict) and len(self.key_in(document)) == len(key):
            self._item_answers = True
            return document
        if document is None or (isinstance(body, dict) and is_marked_deleted(body)):
            return None
        raise Failure(f"{answer} has no {', '.join(self.key)}; say where the record is with options.record")

    def survey(self) -> Survey:
        """Of a listing made now. That of a large table is kept for a while, until `forget_survey`."""
        if self._survey and time.monotonic() < self._survey[0]:
            return self._survey[1]
        started, listing = time.monotonic(), self.listing()
        survey = Survey(self.addresses.collection.params.merge(self.resource.query))
        for document in chain.from_iterable(listing):
            survey.note(key_text(self.key_in(document)), document)
        survey.may_lack_records = listing.may_lack_records
        self._survey = (_expiry(started), survey) if len(survey.keys) >= INDEXED_FROM_RECORDS else None
        return survey

    def forget_survey(self) -> None:
        self._survey = None

    def note_written(self, key: Key, values: Row) -> None:
        for columns, (_, index) in list(self._indexes.items()):
            if values.keys() >= set(columns):
                index.setdefault(key_text(tuple(values[column] for column in columns)), []).append(key)
            elif not values.keys().isdisjoint(columns):
                del self._indexes[columns]

    def forget_indexes(self) -> None:
        self._indexes.clear()

    @contextmanager
    def about_one_record(self, action: Action, key: Key | None = None) -> Iterator[None]:
        """Turns the failure of a request into what it means for the agent, and keeps the key out of logs."""
        try:
            try:
                yield
            except Failure as failure:
                raise self._blame(failure, action).hiding(*failure.private) from None
            except Throttled as throttled:
                if not throttled.may_be_about_one_record:
                    raise
                self.listing().first_page()
                text = str(throttled).partition("; ")[0]
                raise NotTaken(text) if action == "add" else Faulted(text) from None
        except Error as error:
            if key is not None and not isinstance(error, Rejected):
                error.hiding(self.addresses.naming(key))
            raise

    def _blame(self, failure: Failure, action: Action) -> Error:
        """No status code tells an outage from one record's fault, so the listing is tried as well."""
        text, status = str(failure), failure.status
        is_refusal = 400 <= status < 500 and status not in _NOT_NOW
        may_have_written = action != "read" and not is_refusal and status not in _NOT_NOW
        try:
            # With 422 the API has read the record and found fault with it.
            if status != 422:
                self.listing().first_page()
        except Error as outage:
            return Uncertain(text) if may_have_written else outage
        if status in GONE:
            settings = "options.path" if action == "add" else "options.item and options.update"
            return Rejected(f"{text}; check what the record refers to, and {settings}")
        # Until some record's address has answered, `item` may be wrong for all of them.
        if is_refusal and (action != "read" or self._item_answers):
            return Rejected(text)
        if status == 401:
            text += "; if this is so for all records, check options.auth"
        if action == "add" and not may_have_written:
            return NotTaken(text)
        return Faulted(text)

    def _by_key(self, keys: Sequence[Key], used: Columns) -> list[Row]:
        found = []
        for key in keys:
            with self.about_one_record("read", key):
                if document := self.fetch(key):
                    found.append(document)
        if len(found) < len(keys):
            # A 404 may also mean a proxy with nothing behind it, or an API that has no URL for one record.
            if not self._item_answers:
                return list(chain.from_iterable(self.listing()))
            self.listing().first_page()
        # A mark is a field like any other where the agent keeps it in step, or the API lists such records.
        marked = {key_text(self.key_in(one)) for one in found if is_marked_deleted(one, ignored=used)}
        deleted = marked and marked - self.survey().keys
        return [one for one in found if key_text(self.key_in(one)) not in deleted]

    def _search(self, filters: dict[str, str]) -> list[Row]:
        """An API may fail on one value, such as a malformed email address, and take all others."""
        listing = self.listing(filters)
        try:
            return list(chain.from_iterable(listing))
        except Error:
            if (failure := listing.first_failure) is None:
                raise
        self.listing().first_page()
        if failure.status == 404:
            # Some APIs say so when nothing matches.
            return []
        raise Faulted(f"{failure}, when searching by {', '.join(filters)}")

    def _list_and_index(self, columns: Columns) -> list[Row]:
        started = time.monotonic()
        documents = list(chain.from_iterable(self.listing()))
        if len(documents) >= INDEXED_FROM_RECORDS and self.resource.item is not False:
            index = defaultdict(list)
            for document in documents:
                if len(key := self.key_in(document)) == len(self.key):
                    index[key_text(tuple(flattened(document, columns).values()))].append(key)
            self._indexes[columns] = _expiry(started), index
        return documents


def _expiry(started: float) -> float:
    """Until when to remember what a listing gave that has just ended."""
    return started + (time.monotonic() - started) * _INDEX_LIFE_IN_LISTINGS
