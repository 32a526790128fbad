"""The URLs of one table: from a key to its record's address, and from such an address back to the key."""

import re
from urllib.parse import quote, unquote

import httpx

from zspa.agent.connectors.base import Rejected
from zspa.agent.connectors.rest.options import Resource
from zspa.agent.mapping.convert import to_text
from zspa.agent.model.tables import Columns, Key
from zspa.errors import ConfigError

_PLACEHOLDER = re.compile(r"\{([^{}]+)\}")
_LONGEST_KEY = 2000
_ODATA_VALUE = re.compile(r"(?:(?P<name>\w+)=)?(?:[A-Za-z]*'(?P<quoted>(?:[^']|'')*)'|(?P<bare>[^,'=()]+))(?:,|$)")
"""One value between the parentheses of an OData address: `42`, `'O''Brien'`, `guid'…'` or `Line=2`."""


class Addresses:
    def __init__(self, api: httpx.URL, resource: Resource, table: str, key: Columns) -> None:
        self._api, self._key = api, key
        self._root = api.raw_path.decode().partition("?")[0].rstrip("/")
        path = resource.path.replace("{table}", quote(table))
        own_item = path.partition("?")[0].rstrip("/") + "".join(f"/{{{column}}}" for column in key)
        self._item = (resource.item or own_item).replace("{table}", quote(table))
        self.collection = self._below(path)

    def item(self, key: Key) -> httpx.URL:
        parts = {column: to_text(part) for column, part in zip(self._key, key, strict=True)}
        if wrong := [part for part in parts.values() if part in ("", ".", "..") or len(part) > _LONGEST_KEY]:
            raise Rejected(f"the key {wrong[0][:80]!r} cannot be part of a URL")

        def filled(placeholder: re.Match[str]) -> str:
            if placeholder[1] not in parts:
                raise ConfigError(f"options.item: {placeholder[1]!r} is not part of the key, {', '.join(self._key)}")
            text = parts[placeholder[1]]
            # OData writes a quote inside a quoted key twice.
            return quote(text.replace("'", "''") if _is_quoted(placeholder) else text, safe="")

        return self._below(_PLACEHOLDER.sub(filled, self._item))

    def naming(self, key: Key) -> str:
        """The part of a record's address that gives its key away."""
        return self.item(key).raw_path.decode().partition("?")[0].removeprefix(f"{self._root}/")

    def key_at(self, location: str) -> Key | None:
        """The key of the record at `location`, or None if that is not where this table keeps its records.

        The host is not compared, since a server behind a proxy often knows only its inner name.
        """
        try:
            url = self.collection.join(location)
        except httpx.InvalidURL:
            return None
        path = url.raw_path.decode().partition("?")[0].rstrip("/")
        parts = self._odata_parts(unquote(path)) or self._item_parts(path, url.params)
        if parts.keys() != set(self._key) or not all(parts.values()):
            return None
        return tuple(parts[column] for column in self._key)

    def _odata_parts(self, path: str) -> dict[str, str]:
        """From `people(42)`, `people('a')` or `lines(Order=1,Line=2)`, where the names may come in any order."""
        collection = re.escape(self.collection.path.rstrip("/"))
        if not (found := re.fullmatch(rf"{collection}\((.+)\)", path, re.IGNORECASE | re.DOTALL)):
            return {}
        values = list(_ODATA_VALUE.finditer(found[1]))
        if "".join(value[0] for value in values) != found[1] or len(values) != len(self._key):
            return {}
        parts = {}
        for value in values:
            column = value["name"] or self._key[0]
            if value["bare"] is None:
                parts[column] = value["quoted"].replace("''", "'")
            else:
                # Before version 4, a letter follows a number to give its type, as in 42L.
                parts[column] = re.sub(r"^(-?[0-9.]+)[LM]$", r"\1", value["bare"])
        return parts

    def _item_parts(self, path: str, query: httpx.QueryParams) -> dict[str, str]:
        """From an address that is `item` with a key filled in."""
        item_path, _, item_query = self._item.partition("?")
        template = f"{self._root}/{item_path.strip('/')}"
        placeholders = list(_PLACEHOLDER.finditer(template))
        literals = [re.escape(_requoted(literal)) for literal in _PLACEHOLDER.split(template)[::2]]
        if not (found := re.fullmatch("([^/]+)".join(literals), _requoted(path), re.IGNORECASE)):
            return {}
        parts = {}
        for placeholder, text in zip(placeholders, map(unquote, found.groups()), strict=True):
            parts[placeholder[1]] = text.replace("''", "'") if _is_quoted(placeholder) else text
        for parameter, value in httpx.QueryParams(item_query).items():
            if named := _PLACEHOLDER.fullmatch(value):
                parts[named[1]] = query.get(parameter, "")
        return parts

    def _below(self, reference: str) -> httpx.URL:
        """A path is always taken as below the solution's URL, whose query goes with every request."""
        path, _, query = reference.partition("?")
        encoded = str(self._api.params.merge(query)).encode()
        return self._api.copy_with(path=f"{self._root}/{path.lstrip('/')}", query=encoded or None)


def _is_quoted(placeholder: re.Match[str]) -> bool:
    before, after = placeholder.string[: placeholder.start()], placeholder.string[placeholder.end() :]
    return before.endswith("'") and after.startswith("'")


def _requoted(path: str) -> str:
    """One spelling for a path, whichever characters its author chose to escape."""
    return "/".join(quote(unquote(segment), safe="") for segment in path.split("/"))
