"""`https://host/api`. A table is a collection below that URL, and a column is a field, or `nested.field`."""

import asyncio
import time
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager, suppress
from functools import partial
from pathlib import Path

import httpx

from zspa.agent.connectors.base import Connector, Faulted, Rejected, Solution, Uncertain
from zspa.agent.connectors.rest import writing
from zspa.agent.connectors.rest.check import RestExaminer
from zspa.agent.connectors.rest.client import Client
from zspa.agent.connectors.rest.collection import Collection
from zspa.agent.connectors.rest.documents import flattened, leaves
from zspa.agent.connectors.rest.options import RestOptions
from zspa.agent.connectors.simple import having
from zspa.agent.model.tables import Column, Departure, Key, Row, Selection, Table, Unreadable
from zspa.agent.model.values import key_text
from zspa.errors import ConfigError, Unreachable


class RestConnector(Connector):
    Options = RestOptions
    options: RestOptions
    keeps_unlisted = True

    def __init__(self, solution: Solution) -> None:
        super().__init__(solution)
        self._api = httpx.URL()
        with suppress(httpx.InvalidURL):
            self._api = httpx.URL(solution.url)
        if not self._api.host:
            raise ConfigError('solution: not a URL; write one such as "https://shop.example/api"')
        self.idempotent_adds = self.options.idempotency_header is not None
        self._client = Client(self.options, solution.base)
        self._collections: dict[tuple[str, tuple[str, ...]], Collection] = {}
        self._batch: dict[tuple[str, str], Row] | None = None
        """Within `transaction`, the latest document of each record that has been read, by table and key."""
        self._uncertain_adds: list[tuple[float, Row]] = []
        """The latest rows whose add may still be under way, each with the time when it was sent."""

    def close(self) -> None:
        self._client.close()

    def folders(self) -> list[Path]:
        return []

    def examiner(self) -> RestExaminer:
        return RestExaminer(self, lambda selection: self._collection(selection).listing())

    def tables(self) -> list[str]:
        return list(self.options.tables)

    def describe(self, table: str) -> Table:
        """Its columns are those of the first page."""
        listing = self._collection(Selection(table, (), ())).listing()
        try:
            documents = listing.first_page()
        except Unreachable:
            if not (table in self.solution.published and listing.first_failure and listing.first_failure.answer):
                raise
            # Raising would keep the agent from all its tables. Its look at this one will meet the error again.
            documents = []
        names = [name for document in documents for name in leaves(document)]
        return Table(dict.fromkeys(names, Column()), ("id",) if "id" in names or not names else (), open=True)

    def pages(self, selection: Selection) -> Iterator[list[Row]]:
        collection = self._collection(selection)
        collection.forget_survey()
        for documents in collection.listing():
            yield [flattened(document, selection.columns) for document in documents]

    def find(self, selection: Selection, columns: tuple[str, ...], wanted: Sequence[Key]) -> list[Row]:
        if columns == selection.key and (known := self._known(selection, wanted)):
            documents = known
        else:
            documents = self._documents(selection, columns, wanted)
        if not documents and self._wait_for_uncertain_adds(selection, columns, wanted):
            documents = self._documents(selection, columns, wanted)
        rows = [flattened(document, selection.columns) for document in documents]
        for row in rows:
            for column, value in row.items():
                if isinstance(value, Unreadable):
                    raise Rejected(f"{column} cannot be read: {value.cause}; correct it there")
        return rows

    def departures(self, selection: Selection, keys: Sequence[Key]) -> dict[str, Departure]:
        return self._collection(selection).departures(keys)

    @contextmanager
    def transaction(self) -> Iterator[None]:
        """Undoes nothing. It keeps the documents that are read within it, so that checking a write costs no request."""
        self._batch = {}
        try:
            yield
        finally:
            self._batch = None

    def add_rows(self, selection: Selection, rows: Sequence[Row], tokens: Sequence[str]) -> list[Key]:
        keys = []
        for row, token in zip(rows, tokens, strict=True):
            try:
                with self._writing(selection) as writer:
                    key, after = writer.add(row, token, self.options.idempotency_header)
            except Uncertain as error:
                if not isinstance(error, Faulted):
                    self._uncertain_adds.append((time.monotonic(), row))
                raise
            self._note_written(selection, key, row, after)
            keys.append(key)
        return keys

    def update_rows(self, selection: Selection, updates: Sequence[tuple[Key, Row]]) -> None:
        for key, values in updates:
            if (before := self._before(selection, key)) is None:
                raise Faulted(f"a record of {selection.table} was deleted while it was being updated")
            with self._writing(selection) as writer:
                after = writer.update(key, values, before)
            self._note_written(selection, key, values, after)

    def delete_rows(self, selection: Selection, keys: Sequence[Key]) -> None:
        for key in keys:
            before = self._before(selection, key)
            with self._writing(selection) as writer:
                writer.delete(key, before)
            self._note_written(selection, key, {}, None)

    async def watch(self, prompt: Callable[[], None]) -> None:
        self._client.stopping.clear()
        try:
            if self.options.webhook:
                from zspa.agent.connectors.rest.webhook import serve_webhook

                await serve_webhook(self.options.webhook, prompt)
            await asyncio.Future()
        finally:
            self._client.stopping.set()

    def _documents(self, selection: Selection, columns: tuple[str, ...], wanted: Sequence[Key]) -> list[Row]:
        collection, fits = self._collection(selection), having(columns, wanted)
        found: dict[str, Row] = {}
        for document in collection.find(columns, wanted, selection.columns) if wanted else ():
            if not fits(flattened(document, columns)):
                continue
            key, names = collection.key_in(document), ", ".join(selection.key)
            if len(key) < len(selection.key) or None in key:
                raise Rejected(f"the matching record has no {names}; give it one")
            if found.setdefault(key_text(key), document) != document:
                raise Rejected(f"two records have the same {names}; remove one, or choose another `key`")
        # A search may give only some of a record's fields, and a PUT of those would clear the others.
        if self._batch is not None and columns == selection.key:
            self._batch |= {(selection.table, text): document for text, document in found.items()}
        return list(found.values())

    def _wait_for_uncertain_adds(self, selection: Selection, columns: tuple[str, ...], wanted: Sequence[Key]) -> bool:
        """Whether a wanted row was sent a moment ago. If so, the API has now had a little time to add it."""
        earliest = time.monotonic() - sum(writing.PAUSES_FOR_A_WRITE_TO_SHOW)
        self._uncertain_adds = [(sent, row) for sent, row in self._uncertain_adds if sent > earliest]
        is_wanted = having(columns, wanted)
        if not (times := [sent for sent, row in self._uncertain_adds if is_wanted(row)]):
            return False
        self._client.stopping.wait(max(times) - earliest)
        self._collection(selection).forget_indexes()
        return True

    def _known(self, selection: Selection, keys: Sequence[Key]) -> list[Row]:
        """Their documents if all have been read in this batch, and otherwise none."""
        batch, names = self._batch or {}, dict.fromkeys((selection.table, key_text(key)) for key in keys)
        return [batch[name] for name in names] if names.keys() <= batch.keys() else []

    def _read(self, selection: Selection, key: Key) -> Row | None:
        return next(iter(self._documents(selection, selection.key, [key])), None)

    def _before(self, selection: Selection, key: Key) -> Row | None:
        known = self._known(selection, [key])
        return known[0] if known else self._read(selection, key)

    def _note_written(self, selection: Selection, key: Key, values: Row, after: Row | None) -> None:
        self._collection(selection).note_written(key, values)
        if self._batch is None:
            return
        if after is None:
            self._batch.pop((selection.table, key_text(key)), None)
        else:
            self._batch[selection.table, key_text(key)] = after

    @contextmanager
    def _writing(self, selection: Selection) -> Iterator[writing.Writer]:
        collection = self._collection(selection)
        try:
            yield writing.Writer(collection, partial(self._read, selection))
        except Uncertain:
            collection.forget_indexes()
            raise

    def _collection(self, selection: Selection) -> Collection:
        which = selection.table, selection.key
        if which not in self._collections:
            self._collections[which] = Collection(self._client, self._api, self.options.resource(which[0]), *which)
        return self._collections[which]
