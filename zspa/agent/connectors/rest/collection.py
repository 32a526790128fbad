"""One table of an API: its URLs, and the ways to find a record there."""

import re
import time
from collections import defaultdict
from collections.abc import Iterable, Sequence
from itertools import chain
from urllib.parse import quote

import httpx

from zspa.agent.connectors.base import Faulted, Rejected
from zspa.agent.connectors.rest.client import Absent, Client
from zspa.agent.connectors.rest.documents import flattened, reach
from zspa.agent.connectors.rest.listing import Listing
from zspa.agent.connectors.rest.options import Resource
from zspa.agent.connectors.tables import Columns, Key, Row
from zspa.agent.convert import to_text
from zspa.agent.values import key_text
from zspa.errors import ConfigError, Error, Unreachable

INDEXED_FROM_RECORDS = 500
"""A table this large is not listed again for each `match`, which would take time in the square of its size."""
_INDEX_LIFE_IN_LISTINGS = 10


class Collection:
    def __init__(self, client: Client, api: httpx.URL, resource: Resource, table: str, key: Columns) -> None:
        self.resource = resource
        self._client, self._api, self._key = client, api, key
        self._root, self._api_query = api.raw_path.decode().partition("?")[0].rstrip("/"), api.params
        self._path = resource.path.replace("{table}", quote(table))
        own_item = self._path.partition("?")[0].rstrip("/") + "".join(f"/{{{column}}}" for column in key)
        self._item = (resource.item or own_item).replace("{table}", quote(table))
        self._item_answers = False
        self._indexes: dict[Columns, tuple[float, dict[str, list[Key]]]] = {}
        self.url = self._below(self._path)

    def listing(self, filters: dict[str, str] | None = None) -> Listing:
        url = self.url.copy_merge_params(self.resource.query | (filters or {}))
        return Listing(self._client, self.resource, url, self._key)

    def item_url(self, key: Key) -> httpx.URL:
        parts = {column: to_text(part) for column, part in zip(self._key, key, strict=True)}
        if wrong := [part for part in parts.values() if part in ("", ".", "..") or len(part) > 2000]:
            raise Rejected(f"the key {wrong[0][:80]!r} cannot be part of a URL")
        try:
            return self._below(re.sub(r"\{([^{}]+)\}", lambda name: quote(parts[name[1]], safe=""), self._item))
        except KeyError as name:
            raise ConfigError(f"options.item: {name} is not part of the key, {', '.join(self._key)}") from None

    def find(self, columns: Columns, wanted: Sequence[Key]) -> Iterable[Row]:
        """At least the documents that have one of `wanted` in `columns`."""
        if columns == self._key and self.resource.item is not False:
            return self._by_key(wanted)
        if filtered := [(at, self.resource.search[c]) for at, c in enumerate(columns) if c in self.resource.search]:
            listings = (self.listing({name: to_text(values[at]) for at, name in filtered}) for values in wanted)
            return chain.from_iterable(chain.from_iterable(listings))
        expires, index = self._indexes.get(columns, (0.0, {}))
        if time.monotonic() < expires:
            return self._by_key([key for values in wanted for key in index.get(key_text(values), ())])
        return self._list_and_index(columns)

    def note_written(self, key: Key, values: Row) -> None:
        for columns, (_, index) in list(self._indexes.items()):
            if values.keys() >= set(columns):
                index.setdefault(key_text(tuple(values[column] for column in columns)), []).append(key)
            elif not values.keys().isdisjoint(columns):
                del self._indexes[columns]

    def answers(self) -> bool:
        """Whether its listing does. If not, a fault is no single record's."""
        try:
            self.listing().first_page()
        except Error:
            return False
        return True

    def forget_indexes(self) -> None:
        self._indexes.clear()

    def key_in(self, document: Row) -> Key:
        return tuple(flattened(document, self._key).values())

    def _by_key(self, keys: Sequence[Key]) -> list[Row]:
        found = [document for key in keys if (document := self._fetch(key))]
        if len(found) == len(keys):
            return found
        # A 404 may also mean a proxy with nothing behind it, or an API that has no URL for one record.
        if self._item_answers:
            self.listing().first_page()
            return found
        return list(chain.from_iterable(self.listing()))

    def _fetch(self, key: Key) -> Row | None:
        try:
            answer = self._client.ask("GET", self.item_url(key))
        except Absent:
            return None
        except Faulted as fault:
            raise fault if self.answers() else Unreachable(str(fault)) from None
        document = reach(answer.json(), self.resource.record)
        if not isinstance(document, dict) or len(self.key_in(document)) < len(key):
            raise Unreachable(f"{answer} has no {', '.join(self._key)}; say where the record is with options.record")
        self._item_answers = True
        return document

    def _list_and_index(self, columns: Columns) -> list[Row]:
        started = time.monotonic()
        documents = list(chain.from_iterable(self.listing()))
        if len(documents) >= INDEXED_FROM_RECORDS and self.resource.item is not False:
            index = defaultdict(list)
            for document in documents:
                index[key_text(tuple(flattened(document, columns).values()))].append(self.key_in(document))
            self._indexes[columns] = started + (time.monotonic() - started) * _INDEX_LIFE_IN_LISTINGS, index
        return documents

    def _below(self, reference: str) -> httpx.URL:
        """A path is always taken as below the solution's URL, whose query goes with every request."""
        path, _, query = reference.partition("?")
        encoded = str(self._api_query.merge(query)).encode()
        return self._api.copy_with(path=f"{self._root}/{path.lstrip('/')}", query=encoded or None)
