"""Tells identifiers that mean the same everywhere, such as an ISBN, from a solution's own numbering.

Employee 1 in one solution is somebody else in the next. Many schemas declare no foreign keys, so names and values are
evidence too. Where it is mixed, a column counts as own numbering: a draft that leaves it out is easily completed,
and one that copies it puts rows under the wrong parent.
"""

import re
from collections import defaultdict
from collections.abc import Iterable, Sequence
from typing import Any, Literal

import msgspec

from zspa.agent.model.tables import ForeignKey, Kind, Table
from zspa.cli.drafting.names import is_common_thing, meaning, singular, squashed, thing, without_schema, words

NUMBERS = ("integer", "decimal", "float")

_PARTIES = (
    "customer client supplier vendor employee user member account lead subscriber student teacher author patient "
    "guest donor candidate company organisation organization"
)
_GOODS = "product book variant"
# By the meaning of a column: the things that it tells apart. An order has an email too, but is not known by it.
_SHARED_IDENTIFIERS = {
    "email": _PARTIES.split(),
    "sku": _GOODS.split(),
    "isbn": _GOODS.split(),
    "ean": _GOODS.split(),
    "gtin": _GOODS.split(),
    "vatnumber": _PARTIES.split(),
}
_STANDARDISED_THINGS = ("country", "currency", "language")
_ID_WORDS = ("id", "ids", "fk", "sk")
_NUMBER_WORDS = ("no", "nr", "num", "number", "key", "ref", "code", "uuid", "guid")
_ISSUED_ELSEWHERE = re.compile(r"(external|tax|vat|national|passport)id$")
_ORDINARY_WORD = re.compile(r".*(paid|valid|void|grid|liquid|fluid|solid|hybrid|android|uuid|guid)|bid|acid")
_ROLE = re.compile(
    r"by|to|via|parent|manager|supervisor|boss|owner|author|creator|editor|assignee|approver|user|rep|agent|account"
    r"|payer|payee|buyer|seller|sender|recipient|referrer|technician|driver|salesperson"
    r"|requester|requestor|reporter|reviewer|operator|cashier|clerk|handler|assigned|responsible"
    r"|reportsto|shipvia|\w+edby|mgr|emp|dept|cust"
)
_RANDOM_UUID = re.compile(r"(?!0{8})[0-9a-f]{8}-?[0-9a-f]{4}-?[1-8][0-9a-f]{3}-?[89ab][0-9a-f]{3}-?[0-9a-f]{12}", re.I)
_COUNTED = re.compile(r"\D{0,12}\d[\d\W_]*[^\W\d]?")
"""Such as 17, C0017 or INV-2024/17b."""
_PLACEHOLDER = re.compile(
    r"[\W0x]+|(?:n[./]?a\.?|none|null|nil|unknown|missing|tb[acd]|test|dummy|no\W?(?:e?\W?mail|reply)?|nobody)(?:@.*)?",
    re.IGNORECASE,
)
"""What people type into a required field for which they have no value, such as `n/a` or `noemail@example.com`."""


class Profile(msgspec.Struct, frozen=True):
    """What some of a column's values show."""

    shape: Literal["unknown", "counted", "uuid", "other"] = "unknown"
    repeats: bool = False
    has_placeholders: bool = False


def profile_of(values: Iterable[Any]) -> Profile:
    texts = [str(value).strip()[:100] for value in values if value is not None and value != ""]
    repeats = len(set(map(str.casefold, texts))) < len(texts)
    if not texts:
        return Profile()
    if all(map(_RANDOM_UUID.fullmatch, texts)):
        return Profile("uuid", repeats)
    counted = sum(1 for text in texts if _COUNTED.fullmatch(text))
    addresses = sum(1 for text in texts if "@" in text)
    # Among email addresses, whatever is none stands in for one.
    has_placeholders = 0 < addresses < len(texts) or any(map(_PLACEHOLDER.fullmatch, texts))
    return Profile("counted" if counted * 2 >= len(texts) else "other", repeats, has_placeholders)


def may_be_numbering(name: str, kind: Kind, profile: Profile) -> bool:
    """Whether, if this column identifies anything, it does so by a counter."""
    if kind not in ("text", "any"):
        return kind in NUMBERS
    if profile.shape == "unknown":
        return kind == "any" or id_stem(name) is not None or _number_stem(name) is not None
    return profile.shape == "counted"


def is_shared(name: str, kind: Kind, profile: Profile, table: str) -> bool:
    """Whether a value of this column stands for the same thing in every solution."""
    label = meaning(name, table)
    if label == "sku":
        # Its synonyms, such as an item code, are as often a solution's own.
        return "sku" in words(name) and kind not in NUMBERS
    if label in _SHARED_IDENTIFIERS:
        return True
    subject = thing(table) if label in ("id", "code", "iso", "isocode") else squashed(name)
    return subject.startswith(_STANDARDISED_THINGS) and kind not in NUMBERS and profile.shape == "other"


def identifies(name: str, table: str) -> bool:
    """Whether a shared identifier of this name tells apart the rows of such a table."""
    last_word = "".join(words(table)[-1:])
    return thing(last_word) in _SHARED_IDENTIFIERS.get(meaning(name, table), ())


def is_role(name: str) -> bool:
    """Whether it is named like `parent`, `account_manager` or `created_by`, which stand for another record."""
    return bool(_ROLE.fullmatch("".join(words(name)[-1:])))


def id_stem(name: str) -> str | None:
    """`customer` for `CustomerId`, `id_customer` or `customerid`, nothing for `id`, and None for any other name."""
    parts = words(name)
    if not parts or _ISSUED_ELSEWHERE.search(squashed(name)):
        return None
    if parts[-1] in _ID_WORDS:
        return " ".join(parts[:-1])
    if parts[0] in _ID_WORDS and parts[1] not in _NUMBER_WORDS:
        return " ".join(parts[1:])
    if parts[-1].endswith("id") and not _ORDINARY_WORD.fullmatch(parts[-1]):
        return " ".join(parts).removesuffix("id")
    return None


def _number_stem(name: str) -> str | None:
    """`customer` for `customer_no` or `customernumber`."""
    found = re.fullmatch(rf"(.*?)({'|'.join(_NUMBER_WORDS)})", squashed(name))
    return found[1] if found else None


class Relations:
    """How the tables of one solution refer to each other, by declaration or by name."""

    def __init__(self, tables: dict[str, Table]) -> None:
        self.tables = tables
        self._by_folded_name = {name.casefold(): name for name in tables}
        self._by_singular: dict[str, list[str]] = defaultdict(list)
        self._by_key: dict[str, list[str]] = defaultdict(list)
        self._referred: dict[str, set[str]] = defaultdict(set)
        for name, table in tables.items():
            self._by_singular[singular(without_schema(name))].append(name)
            if len(table.key) == 1 and (id_stem(table.key[0]) or _number_stem(table.key[0])):
                self._by_key[squashed(table.key[0])].append(name)
            for declared in self.declared(name):
                self._referred[declared.table].update(declared.referred)

    def declared(self, table: str) -> list[ForeignKey]:
        """Its foreign keys, spelled as their parents spell themselves: SQLite keeps the case of the declaration."""
        keys = []
        for key in self.tables[table].foreign_keys:
            name = key.table if key.table in self.tables else self._by_folded_name.get(key.table.casefold(), key.table)
            parent = self.tables.get(name, Table())
            spellings = {column.casefold(): column for column in parent.columns}
            referred = [one if one in parent.columns else spellings.get(one.casefold(), one) for one in key.referred]
            keys.append(ForeignKey(key.columns, name, tuple(referred) or parent.key))
        return keys

    def undeclared(self, table: str) -> list[ForeignKey]:
        """The columns without a foreign key whose names leave no doubt which key they hold."""
        declared = {column for key in self.declared(table) for column in key.columns}
        columns = self.tables[table].columns
        # With an `item_type` beside it, `item_id` refers to a different table from row to row.
        typed = {squashed(column).removesuffix("type") for column in columns if squashed(column).endswith("type")}
        keys = []
        for column in columns:
            if column in declared or squashed(id_stem(column) or column) in typed:
                continue
            parent = self._sole_parent(table, column)
            if parent and self.can_hold_key(table, column, parent):
                keys.append(ForeignKey((column,), parent, self.tables[parent].key))
        return keys

    def can_hold_key(self, table: str, column: str, parent: str) -> bool:
        """Whether nothing suggests that the column holds something else than the parent's key."""
        described = self.tables[parent]
        if len(described.key) != 1:
            return False
        other_columns = {squashed(name) for name in described.columns if name not in described.key}
        if parent != table and squashed(column) in other_columns:
            return False
        kinds = {self.tables[table].columns[column].kind, described.columns[described.key[0]].kind}
        if "any" in kinds:
            # Without types, a `country` is as likely a name as a key.
            return id_stem(column) is not None or squashed(column) == squashed(described.key[0])
        return len(kinds) == 1 or kinds <= set(NUMBERS)

    def is_referred_to(self, table: str, column: str) -> bool:
        return column in self._referred[table]

    def tables_named_by(self, table: str, column: str) -> list[str]:
        """The other tables that a name such as `customer_id` or `customer_no` points at."""
        stem = id_stem(column) or _number_stem(column)
        if not stem or thing(stem) == thing(table):
            return []
        return self._by_singular.get(singular(stem), [])

    def looks_like_reference(self, table: str, column: str, kind: Kind) -> bool:
        """Whether a number in this column would probably stand for a record."""
        if id_stem(column) is not None or self.tables_named_by(table, column):
            return True
        if any(other != table for other in self._by_key.get(squashed(column), ())):
            return True
        stem = _number_stem(column)
        if stem and not thing(table).startswith(thing(stem)):
            # As in `sales_rep_employee_number` and `cust_no`.
            last_word = words(column)[-2] if len(words(column)) > 1 else stem
            if self._is_noun(last_word, table) or (is_role(last_word) and kind != "text"):
                return True
            for noun in self._by_singular:
                is_abbreviated = len(stem) >= 3 and noun.startswith(stem)
                if is_abbreviated or (len(noun) >= 4 and stem.endswith(noun)):
                    return True
        if kind in NUMBERS and squashed(column) in _PARTIES.split():
            return True
        if kind not in ("integer", "text", "any"):
            return False
        # `sort_order` and `units_on_order` are no orders.
        names = [squashed(column), *(word for word in words(column)[-1:] if word != "order")]
        return is_role(column) or (kind != "text" and any(self._is_noun(name, table) for name in names))

    def _is_noun(self, word: str, table: str) -> bool:
        """Whether it names one record of another table. A plural counts records."""
        if word != singular(word) or thing(word) == thing(table):
            return False
        # Plurals such as the German `kunden` are not known to `singular`.
        return is_common_thing(word) or any(word + ending in self._by_singular for ending in ("", "n", "en"))

    def _sole_parent(self, table: str, column: str) -> str | None:
        described = self.tables[table]
        stem = id_stem(column)
        if stem is None and described.columns[column].kind == "integer" and squashed(column) == singular(column):
            stem = column
        candidates: Sequence[str] = self._by_singular.get(singular(stem or ""), ()) if stem else ()
        if not candidates and described.key != (column,):
            candidates = self._by_key.get(squashed(column), ())
        schema = table.rpartition(".")[0]
        candidates = [name for name in candidates if name.rpartition(".")[0] == schema] or candidates
        if len(candidates) != 1 or thing(candidates[0]) == thing(table):
            return None
        return candidates[0]
