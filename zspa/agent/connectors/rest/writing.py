"""Adds, updates and deletes one record, and reads it back, since a 2xx alone does not show that a write happened."""

import re
import uuid
from collections.abc import Callable
from contextlib import suppress
from datetime import datetime
from decimal import ROUND_DOWN, ROUND_HALF_UP, Decimal
from typing import Any

import httpx

from zspa.agent.connectors.base import Accepted, Faulted, Rejected
from zspa.agent.connectors.rest.client import Answer, Failure
from zspa.agent.connectors.rest.collection import GONE, Collection
from zspa.agent.connectors.rest.documents import flattened, is_flawed, merged, reach, split_name
from zspa.agent.model.tables import Key, Row
from zspa.agent.model.values import key_text, loosely, to_json
from zspa.errors import Error, Unreachable

PAUSES_FOR_A_WRITE_TO_SHOW = (0.1, 0.3, 0.6, 1.0)
"""The seconds between looks at a record that does not show a write yet. A queue or a replica takes a moment."""
_LOCATION_HEADERS = ("OData-EntityId", "EntityId", "DataServiceId", "Location", "Content-Location")
_DONE_LATER = 202
_ROUNDINGS = (ROUND_HALF_UP, ROUND_DOWN)


class Writer:
    """Each method returns what it read back, so that the agent need not ask again. That may be nothing."""

    def __init__(self, collection: Collection, read: Callable[[Key], Row | None]) -> None:
        self._collection, self._client, self._resource = collection, collection.client, collection.resource
        self._read = read

    def add(self, row: Row, token: str, idempotency_header: str | None) -> tuple[Key, Row | None]:
        collection, url = self._collection, self._collection.addresses.collection
        # An API remembers these per account, and one record may go to several of its tables. Some take only a UUID.
        name = to_json([collection.table, url.path, token])
        headers = {idempotency_header: str(uuid.uuid5(uuid.NAMESPACE_URL, name))} if idempotency_header else {}
        with collection.about_one_record("add"):
            try:
                answer = self._send("POST", url, merged({}, row), headers)
            except Failure as failure:
                if headers and failure.status == 409 and re.search("idempoten", str(failure), re.IGNORECASE):
                    # The first attempt is still under way.
                    raise Faulted(str(failure)).hiding(*failure.private) from None
                raise
        if answer.status == _DONE_LATER:
            return self._await_added(row, answer)
        return self._added(row, answer)

    def update(self, key: Key, values: Row, before: Row) -> Row | None:
        method, url = self._resource.update, self._collection.addresses.item(key)
        with self._collection.about_one_record("update", key):
            answer = self._send(method, url, self._update_body(values, before), _precondition(before))
            after = None

            def has_happened() -> bool:
                nonlocal after
                after = self._read(key)
                if after is None or not _differing(values, after):
                    return True
                # The API stores other values than it was sent, which is its right. A job, though, must be seen to end.
                if answer.status == _DONE_LATER:
                    return flattened(after, list(values)) != flattened(before, list(values))
                return after != before

            if not self._shows(answer, has_happened):
                columns = ", ".join(_differing(values, after or {}))
                raise _not_done(answer, f"the record still has its old {columns}")
            return after

    def delete(self, key: Key, before: Row | None) -> None:
        collection, url = self._collection, self._collection.addresses.item(key)
        with collection.about_one_record("delete", key):
            try:
                answer = self._client.ask("DELETE", url, headers=_precondition(before or {}))
            except Failure as failure:
                if failure.status not in GONE:
                    raise
                if self._read(key):
                    raise Rejected(f"{failure}, though the record is listed; check options.item") from None
                return

            def has_happened() -> bool:
                # Many APIs only archive or cancel a record, or take it out of the listing.
                after = self._read(key)
                if after is None or (before is not None and after != before and answer.status != _DONE_LATER):
                    return True
                collection.forget_survey()
                return key_text(key) not in collection.survey().keys

            if not self._shows(answer, has_happened):
                raise _not_done(answer, "the record is still listed")

    def _send(self, method: str, url: httpx.URL, document: Row, headers: dict[str, str]) -> Answer:
        body = merged({}, {self._resource.wrap: document}) if self._resource.wrap else document
        return self._client.ask(method, url, body, headers)

    def _update_body(self, values: Row, before: Row) -> Row:
        """PUT replaces a record, and most servers' PATCH replaces a nested object, so those are sent whole."""
        touched = {*values, *(split_name(column)[0] for column in values)}
        is_whole = self._resource.update == "PUT"
        body = merged({name: value for name, value in before.items() if is_whole or name in touched}, values)
        if broken := [name for name, value in body.items() if _has_flaw(value)]:
            raise Rejected(f"{broken[0]} has text that is not valid Unicode, and would be lost; correct it there")
        return body

    def _shows(self, answer: Answer, has_happened: Callable[[], bool]) -> bool:
        """Looks a few times. If the record cannot be read, the API's word is taken, unless that was "later"."""
        try:
            for pause in PAUSES_FOR_A_WRITE_TO_SHOW:
                if has_happened():
                    return True
                if self._client.stopping.wait(pause):
                    break
            return has_happened()
        except Error:
            return answer.status != _DONE_LATER

    def _added(self, row: Row, answer: Answer) -> tuple[Key, Row | None]:
        answered = self._answered(answer)
        in_answer, located, sent = self._key_in(answered), self._located(answer), self._key_in(row)
        if (key := in_answer or located or sent) is None:
            names = ", ".join(self._collection.key)
            raise Accepted(f"{answer} does not name the new record's {names}; check options.record and options.item")
        try:
            document = self._fetch(key)
        except Error:
            return key, None
        # Some APIs answer 200 to all, with an error or the number of a request in the body.
        is_vouched_for = answer.status == 201 or located or (in_answer and _agrees(row, answered))
        if not is_vouched_for and not (document and (in_answer or not _differing(row, document))):
            said = answer.excerpt(500)
            raise Accepted(f"{answer} is {answer.status}, but the record is not there: {said}").hiding(said)
        return (self._collection.key_in(document), document) if document else (key, None)

    def _await_added(self, row: Row, answer: Answer) -> tuple[Key, Row]:
        """An `id` in this answer may be a job's, so a key counts only once its record has the values that were sent."""
        named = self._located(answer), self._key_in(row), self._key_in(self._answered(answer))
        keys = [key for key in named if key]
        found: list[Row] = []

        def has_happened() -> bool:
            documents = filter(None, map(self._fetch, keys))
            found.extend(one for one in documents if _agrees(row, one) and not _differing(row, one))
            return bool(found)

        if not (keys and self._shows(answer, has_happened)):
            raise Accepted(f"{answer} is 202 Accepted, so the record may be added later, or never")
        return self._collection.key_in(found[0]), found[0]

    def _fetch(self, key: Key) -> Row | None:
        """An address may spell a key in another way than its record does, as in capitals, or as `7.json`."""
        document = None if self._resource.item is False else self._collection.fetch(key)
        if document is None:
            return self._read(key)
        own_key = loosely(self._collection.key_in(document))
        return document if own_key in (loosely(key), loosely(key).removesuffix(".json")) else None

    def _answered(self, answer: Answer) -> Row:
        with suppress(Unreachable):
            if isinstance(document := reach(answer.json(), self._resource.record), dict):
                return document
        return {}

    def _located(self, answer: Answer) -> Key | None:
        locations = filter(None, map(answer.response.headers.get, _LOCATION_HEADERS))
        return next(filter(None, map(self._collection.addresses.key_at, locations)), None)

    def _key_in(self, document: Row) -> Key | None:
        key = self._collection.key_in(document)
        return key if len(key) == len(self._collection.key) and None not in key and "" not in key else None


def _not_done(answer: Answer, finding: str) -> Error:
    said = answer.excerpt(500)
    text = f"{answer} is {answer.status}, but {finding}" + (f": {said}" if said else "")
    return Faulted(text).hiding(said) if answer.status == _DONE_LATER else Rejected(text)


def _precondition(document: Row) -> dict[str, str]:
    """Some OData services demand it, and without it Dynamics would create a record that has just been deleted."""
    has_etag = flattened(document, ("@odata.etag", "__metadata.etag"))
    return {"If-Match": "*"} if has_etag else {}


def _has_flaw(value: Any) -> bool:
    return any(map(_has_flaw, value.values())) if isinstance(value, dict) else is_flawed(value)


def _agrees(sent: Row, document: Row) -> bool:
    """Whether the document has any of the values that were sent."""
    stored = flattened(document, list(sent))
    plain = {column: value for column, value in stored.items() if not isinstance(value, dict | list | None)}
    return any(_resembles(sent[column], value) for column, value in plain.items())


def _differing(sent: Row, document: Row) -> list[str]:
    """The columns in which the document plainly has another value. One that it does not show cannot be judged."""
    stored = flattened(document, list(sent))
    return [column for column, value in stored.items() if not _resembles(sent[column], value)]


def _resembles(sent: Any, stored: Any) -> bool:
    """Whether `stored` may be what an API makes of `sent`, by respelling or rounding it."""
    if isinstance(stored, dict | list):
        # Such as WordPress's {"rendered": …} for a text.
        return type(sent) is not type(stored) or _bare(sent) == _bare(stored)
    one, other = _text(sent), _text(stored)
    with suppress(ArithmeticError):
        number, rounded = Decimal(one), Decimal(other)
        return rounded == number or any(rounded == number.quantize(rounded, way) for way in _ROUNDINGS)
    with suppress(ValueError):
        return _same_moment(datetime.fromisoformat(one), datetime.fromisoformat(other))
    return _bare(sent) == _bare(stored)


def _same_moment(one: datetime, other: datetime) -> bool:
    if one.tzinfo is None or other.tzinfo is None:
        one, other = one.replace(tzinfo=None), other.replace(tzinfo=None)
    return one.replace(microsecond=0) == other.replace(microsecond=0)


def _text(value: Any) -> str:
    """Null is as empty text, and a truth is as 0 or 1."""
    if isinstance(value, str):
        return value
    text = to_json(value).strip('"')
    return {"null": "", "true": "1", "false": "0"}.get(text, text)


def _bare(value: Any) -> str:
    """Without case, spaces and punctuation."""
    return re.sub(r"\W", "", _text(value).casefold())
