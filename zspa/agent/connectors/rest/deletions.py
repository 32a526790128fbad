"""Tells whether a record that still answers at its own address is deleted all the same.

A listing may lack a live record too: it slipped between two pages, or the API caps its listing without saying so. A
record therefore counts as deleted only if a further listing lacks it, and something about the record explains why.
"""

import re
from collections.abc import Container, Mapping
from typing import Any

from zspa.agent.connectors.rest.documents import leaves, plain_name
from zspa.agent.connectors.rest.listing import PAGE_SIZE
from zspa.agent.model.tables import Row
from zspa.agent.model.values import to_json

_DELETED_FLAG = re.compile(r"(?:is|in|date)?(?:deleted|trash(?:ed)?|removed)(?:at|on|date|time|datetime)?")
_DELETED_STATES = ("deleted", "trash", "trashed", "removed")
_STATE = re.compile(
    r"status|state|active|enabled|disabled|archiv|delet|trash|remov|discard|void|cancel|closed|hidden|visib|publi"
)
_NOT_A_FILTER = re.compile(
    r"page(?:number|no|index)?|offset|skip|start|(?:order|sort)(?:by|order|dir)?|direction|select|fields|properties"
    r"|expand|embed|context|format|inlinecount|lang(?:uage)?|locale|v|.*(?:version|token|secret|auth)|app(?:id|key)"
    r"|clientid|sig(?:nature)?|(?:h?api|ws|access|consumer|subscription)?key"
)
_EXCLUDING_FLAG = re.compile(r"archiv|deleted|trash|removed|discarded|inactive|disabled")
_TIME = re.compile(r"[12][0-9]{3}-[0-9]{2}-.*|[1-9][0-9]{9,12}")
"""ISO 8601 or Unix time, but not the year 0 or 1 with which some APIs mean "never"."""
_SET, _UNSET = "set", "unset"


def is_marked_deleted(document: Row, ignored: Container[str] = ()) -> bool:
    """As with `"deleted": true`, `"deleted_at": "2024-…"` or `"status": "trash"`. An archived record still exists."""
    for field, value in document.items():
        name = plain_name(field)
        is_flagged = _DELETED_FLAG.fullmatch(name) and _as_state(value) == _SET
        has_that_state = name in ("status", "state") and _as_state(value) in _DELETED_STATES
        if (is_flagged or has_that_state) and field not in ignored:
            return True
    return False


class Survey:
    """What one whole listing had: its keys, and the values of the fields that may decide what is listed."""

    def __init__(self, parameters: Mapping[str, str]) -> None:
        self.keys: set[str] = set()
        self.may_lack_records = False
        self._filters = [_words(name, value) for name, value in parameters.items() if _is_filter(name)]
        self._filtered_names: set[str] = set().union(*self._filters)
        self._values: dict[str, set[str]] = {}

    def note(self, key: str, document: Row) -> None:
        self.keys.add(key)
        for field, value in self._deciding(document).items():
            self._values.setdefault(field, set()).add(value)

    def explains_absence(self, document: Row | None) -> bool:
        """Whether a record that it lacks has left it. Without a `document`, the API does not show the record either."""
        if document is None:
            return not self.may_lack_records
        deciding = self._deciding(document)
        unlike = [field for field, value in deciding.items() if self._is_unlike_the_listed(field, value)]
        # A filter that names none of the record's fields, such as `view=mine`, may leave out any record.
        names = set(map(plain_name, deciding))
        has_unknown_filter = any(words.isdisjoint(names) for words in self._filters)
        for field in unlike:
            # All that are listed agree on a field that the query may be about, and this record differs.
            may_be_filtered = has_unknown_filter or plain_name(field) in self._filtered_names
            if may_be_filtered and len(self._values.get(field, ())) == 1:
                return True
        if self.may_lack_records:
            return False
        return bool(unlike) or has_unknown_filter or not self.keys

    def _is_unlike_the_listed(self, field: str, value: str) -> bool:
        if field in self._values:
            return value not in self._values[field]
        # A record's own address often gives more fields than a listing does.
        is_excluded = value == _SET and bool(_EXCLUDING_FLAG.search(plain_name(field)))
        return is_excluded or plain_name(field) in self._filtered_names

    def _deciding(self, document: Row) -> dict[str, str]:
        deciding = {}
        for field, value in leaves(document, depth=2).items():
            name = plain_name(field)
            if name in self._filtered_names:
                deciding[field] = to_json(value)
            elif _STATE.search(name):
                deciding[field] = _as_state(value)
        return deciding


def _is_filter(parameter: str) -> bool:
    name = plain_name(parameter)
    return not (PAGE_SIZE.fullmatch(name) or _NOT_A_FILTER.fullmatch(name))


def _words(parameter: str, value: str) -> set[str]:
    """Among them is the field that it filters by, in `status=open`, `filter[status]=open` or `$filter=status eq 1`."""
    return set(map(plain_name, re.findall(r"\w+", f"{parameter} {value}")))


def _as_state(value: Any) -> str:
    """Flags are spelled in many ways. Of a time such as `closed_at`, only that it is set says anything."""
    text = to_json(value).strip('"').lower()
    if text in ("true", "1", "yes", "y") or _TIME.fullmatch(text):
        return _SET
    return _UNSET if text in ("null", "false", "0", "no", "n", "") else text
