"""PostgreSQL's types. A value that Python's types cannot hold whole travels as the server's text.

Every transaction sets the styles in which the server spells values, so that text is the same on every server.
"""

import re
from collections.abc import Callable
from contextlib import suppress
from datetime import UTC, date, datetime, time, tzinfo
from decimal import Decimal
from functools import cache, partial
from typing import Any, NamedTuple

import psycopg
import sqlalchemy as sa
from msgspec.structs import replace
from psycopg.abc import AdaptContext, Buffer
from psycopg.adapt import Loader, Transformer
from psycopg.pq import Format
from psycopg.types.multirange import MultirangeInfo
from psycopg.types.range import RangeInfo
from psycopg.types.string import TextLoader

from zspa.agent.connectors.sql.column_types import ColumnType, each, without_type
from zspa.agent.mapping.convert import (
    DOUBLE_DIGITS,
    SINGLE_DIGITS,
    Conversion,
    as_single,
    bits_as_number,
    converter,
    fit_integer,
    fit_text,
    misfit,
    spells_document,
    to_document,
    to_text,
)
from zspa.agent.mapping.times import in_utc, moved_to_zone
from zspa.agent.model.tables import Column
from zspa.agent.model.values import BITS, JSON, Exact, encode, parse_document, plain, to_json
from zspa.errors import Invalid

_HEADER = 4
"""What PostgreSQL adds to a declared length or precision, to make the type's modifier."""
_MOST_DIGITS = 131_072
"""Before the point, of a numeric that declares no precision."""
_INTEGER_DIGITS = {"int2": 5, "int4": 10, "int8": 19}
_WITHOUT_ORDER = ("xml", "jsonpath", "xid", "cid", "txid_snapshot", "pg_snapshot", "aclitem", "refcursor")
_MOST_BYTES = {"name": 63, "char": 1}
_ZONED_MOMENT = re.compile(r"\d{4,7}-\d\d-\d\d [\d:.]{8,15}[-+][\d:]{2,8}(?: BC)?")
_XML_DECLARATION = re.compile(r"""^<\?xml\s+version=.1\.0.(\s+encoding=\S+?)?\s*\?>\n?""")
_SPANS = [info for info in psycopg.postgres.types if isinstance(info, RangeInfo | MultirangeInfo)]
_READ_AS_TEXT = ("inet", "cidr", *(info.name for info in _SPANS))


class ServerType(NamedTuple):
    """A type as the server describes it. A domain is described by the type that it is based on."""

    oid: int
    name: str
    """Empty unless it is built in."""
    sql_name: str
    """As SQL names it."""
    category: str
    modifier: int
    element: "ServerType | None"
    """Of an array."""
    delimiter: str
    """What parts its values in an array."""
    is_domain: bool = False

    @property
    def is_hstore(self) -> bool:
        return self.sql_name.rpartition(".")[2] == "hstore"


def register_loaders(connection: psycopg.Connection[Any]) -> None:
    parsers: dict[str, Callable[[str], Any]] = {
        **dict.fromkeys(("interval", *_READ_AS_TEXT), str),
        **dict.fromkeys(("tstzrange", "tstzmultirange"), _moments_in_utc),
        **dict.fromkeys(("json", "jsonb"), partial(Exact, JSON)),
        **dict.fromkeys(("bit", "varbit"), partial(Exact, BITS)),
        **dict.fromkeys(("time", "timetz"), _time_or_text),
        "date": partial(_parsed_or_text, date.fromisoformat),
        "timestamp": partial(_parsed_or_text, datetime.fromisoformat),
        "timestamptz": _moment_or_text,
    }
    for name, parse in parsers.items():
        connection.adapters.register_loader(name, _loader(parse))
    for info in list(connection.adapters.types):
        if info.array_oid and (as_list := connection.adapters.get_loader(info.array_oid, Format.TEXT)):
            connection.adapters.register_loader(info.array_oid, _array_loader(as_list))


def _loader(parse: Callable[[str], Any]) -> type[Loader]:
    class Parsing(Loader):
        def __init__(self, oid: int, context: AdaptContext | None = None) -> None:
            super().__init__(oid, context)
            self._encoding = self.connection.info.encoding if self.connection else "utf-8"

        def load(self, data: Buffer) -> Any:
            return parse(str(data, self._encoding))

    return Parsing


@cache
def _array_loader(as_list: type[Loader]) -> type[Loader]:
    class ListOrText(Loader):
        """A list cannot say that it starts at another index than 1, as `[0:1]={a,b}` does."""

        def __init__(self, oid: int, context: AdaptContext | None = None) -> None:
            super().__init__(oid, context)
            self._as_list, self._as_text = as_list(oid, context).load, TextLoader(oid, context).load

        def load(self, data: Buffer) -> Any:
            return self._as_text(data) if data[:1] == b"[" else self._as_list(data)

    return ListOrText


def _parsed_or_text(parse: Callable[[str], Any], text: str) -> Any:
    try:
        return text if text.endswith("BC") else parse(text)
    except ValueError:
        return text


def _moment_or_text(text: str) -> datetime | str:
    """In UTC, so that it is spelled the same whatever the database's zone."""
    with suppress(OverflowError):
        if isinstance(moment := _parsed_or_text(datetime.fromisoformat, text), datetime):
            return moment.astimezone(UTC)
    moment_or_text: datetime | str = _parsed_or_text(datetime.fromisoformat, in_utc(text))
    return moment_or_text


def _time_or_text(text: str) -> time | str:
    """Python has no 24:00, and ISO 8601 has no seconds in an offset."""
    return text if text.startswith("24") or text.count(":") > 3 else time.fromisoformat(text)


def _moments_in_utc(text: str) -> str:
    return _ZONED_MOMENT.sub(lambda found: in_utc(found[0]), text)


def _moments_in_zone(zone: tzinfo, value: Any) -> str:
    """The server would drop their offsets unread."""
    return _ZONED_MOMENT.sub(lambda found: moved_to_zone(found[0], zone), to_text(value))


def column_type(server: ServerType, zone: tzinfo) -> ColumnType:
    name, modifier = server.name, server.modifier
    if server.element:
        return _array(server, column_type(server.element, zone), server.element.delimiter)
    if name in _INTEGER_DIGITS:
        return ColumnType(Column("integer", size=_INTEGER_DIGITS[name]))
    if name in ("date", "time", "timetz", "timestamp", "timestamptz"):
        return _temporal(server, zone)
    match name:
        case "bool":
            return ColumnType(Column("boolean"))
        case "numeric" if modifier >= 0:
            # The scale is the low 11 bits, with a sign.
            precision, scale = modifier - _HEADER >> 16, (modifier - _HEADER & 0x7FF ^ 0x400) - 0x400
            return ColumnType(Column("decimal", size=precision - scale, scale=scale))
        case "numeric":
            return ColumnType(Column("decimal", size=_MOST_DIGITS))
        case "money":
            # Its text has the currency of the server's locale, so a server with another currency refuses it.
            return ColumnType(
                Column(scale=modifier), write=lambda value: Decimal(value) if _is_number(value) else value
            )
        case "float4":
            # The server compares it with a parameter as a 64-bit float.
            return ColumnType(Column("float", size=SINGLE_DIGITS), write=lambda value: as_single(float(value)))
        case "float8":
            return ColumnType(Column("float", size=DOUBLE_DIGITS))
        case "bytea":
            return ColumnType(Column("bytes"))
        case "json" | "jsonb":
            return _json(verbatim=name == "json", is_domain=server.is_domain)
        case "bit" | "varbit":
            size = modifier if modifier >= 0 else None
            return ColumnType(Column(size=size, convert=partial(_to_bits, size)), write=without_type, former=plain)
        case "name" | "char":
            return ColumnType(Column("text", convert=partial(_to_short_text, _MOST_BYTES[name])))
        case "interval":
            # Any modifier cuts something off: digits of the seconds, or whole fields.
            return ColumnType(Column(scale=None if modifier < 0 else min(modifier & 0xFFFF, 6)), write=to_text)
        case "xml":
            # Its own output leaves out a declaration that says nothing special.
            select = partial(sa.cast, type_=sa.Text)
            return replace(_other(server), select=select, former=partial(_XML_DECLARATION.sub, ""))
        case "tsrange" | "tsmultirange":
            return replace(_other(server), write=partial(_moments_in_zone, zone))
    if server.category in ("S", "E") or name == "uuid":
        return ColumnType(Column("text", size=modifier - _HEADER if name and modifier >= 0 else None))
    return _other(server)


def _is_number(value: Any) -> bool:
    return isinstance(value, int | float | Decimal)


def _temporal(server: ServerType, zone: tzinfo) -> ColumnType:
    column = Column("date", zone=zone, far_dates=True)
    if server.name != "date":
        scale = server.modifier if server.modifier >= 0 else 6
        kind = "datetime" if server.name.startswith("timestamp") else "time"
        column = replace(column, kind=kind, zoned=server.name.endswith("tz"), scale=scale)
    return ColumnType(column, former=_as_psycopg_reads(server.oid) if server.name == "timetz" else None)


def _other(server: ServerType) -> ColumnType:
    """The server reads it from text."""
    former = None
    if server.name in _READ_AS_TEXT:
        former = _as_psycopg_reads(server.oid)
    elif not server.name:
        former = _former_text
    is_sortable = server.category != "G" and server.name not in _WITHOUT_ORDER
    cast = server.sql_name if server.category == "C" else ""
    return ColumnType(
        Column(), write=_hstore_text if server.is_hstore else to_text, cast=cast, former=former, is_sortable=is_sortable
    )


def _former_text(value: Any) -> Any:
    """A ledger of format 1 has the moments inside a user's own type in UTC."""
    return _moments_in_utc(value) if isinstance(value, str) else value


def _as_psycopg_reads(oid: int) -> Callable[[Any], Any]:
    load = Transformer().get_loader(oid, Format.TEXT).load

    def former(value: Any) -> Any:
        with suppress(psycopg.DataError, ValueError):
            return load(value.encode()) if isinstance(value, str) else value
        return value

    return former


def _json(*, verbatim: bool, is_domain: bool) -> ColumnType:
    """A `json` column keeps its text `verbatim`, with its spaces and repeated names. A `jsonb` one does not."""

    def from_text(text: str) -> Any:
        document = parse_document(text, otherwise=None)
        # Travelling as they are, JSON's null would become SQL's, true could be 1, and a string could be a document.
        is_unmistakable = type(document) in (dict, list, int, Decimal)
        is_whole = is_unmistakable and (not verbatim or encode(document) == text.encode())
        return document if is_whole else Exact(JSON, text)

    def convert(value: Any) -> Any:
        if value is None or isinstance(value, dict | list):
            return value
        if isinstance(value, Exact) and value.type == JSON:
            return from_text(value.value)
        if isinstance(value := plain(value), bytes):
            value = fit_text(value)
        return from_text(value if isinstance(value, str) and spells_document(value) else to_json(value))

    def former(value: Any) -> Any:
        document = plain(value)
        # A string that spells JSON was quoted once more, except in a domain.
        was_quoted = isinstance(document, str) and spells_document(document) and not is_domain
        return to_json(document) if was_quoted else document

    return ColumnType(
        Column("json", convert=convert),
        read=each(lambda exact: from_text(exact.value)),
        write=lambda value: value.value if isinstance(value, Exact) else to_json(value),
        former=former,
        is_sortable=False,
    )


def _to_bits(size: int | None, value: Any) -> Exact | None:
    """A number fills the column from the right, as in PostgreSQL's cast."""
    if isinstance(value, Exact):
        is_mariadbs = value.type == BITS and isinstance(value.value, bytes)
        value = bits_as_number(value) if is_mariadbs else value.plain
    if isinstance(value, bytes):
        value = int.from_bytes(value)
    if value is None or isinstance(value, str):
        return None if value is None else Exact(BITS, value)
    number = fit_integer(value)
    width = size or max(number.bit_length(), 1)
    if not -(2 ** (width - 1)) <= number < 2**width:
        raise misfit(value, f"a number that fits {width} bits")
    return Exact(BITS, f"{number % 2**width:0{width}b}")


def _to_short_text(most_bytes: int, value: Any) -> Any:
    """The server would cut it short in silence. A byte that is not ASCII is spelled in octal."""
    text = fit_text(value)
    if text and len(text.encode()) > most_bytes and not re.fullmatch(r"\\[0-3][0-7]{2}", text):
        raise Invalid(f"{text[:80]!r} has more than {most_bytes} bytes")
    return text


def _array(server: ServerType, element: ColumnType, delimiter: str) -> ColumnType:
    convert_element = converter(element.column)
    if element.column.kind == "json":
        # An element that is itself a JSON array must not become a further dimension.
        convert_element = partial(_keeping_exact, convert_element)

    def convert(value: Any) -> Any:
        value = value.plain if isinstance(value, Exact) else value
        if isinstance(value, str) and isinstance(document := to_document(value), list):
            value = document
        return _each_element(convert_element, value) if isinstance(value, list) else value

    def write(value: Any) -> str:
        if not isinstance(value, list):
            return to_text(value)
        return "{" + delimiter.join(write(one) if isinstance(one, list) else write_element(one) for one in value) + "}"

    def write_element(value: Any) -> str:
        if value is None:
            return "NULL"
        value = element.write(value) if element.write else value
        return _quoted(f"\\x{value.hex()}" if isinstance(value, bytes) else str(value))

    def former(value: Any) -> Any:
        if isinstance(value, list):
            return _each_element(plain if element.column.kind == "json" else element.former or plain, value)
        return _as_psycopg_reads(server.oid)(value) if server.name else _former_text(value)

    column = Column(scale=element.column.scale, convert=convert)
    return ColumnType(column, write=write, former=former, is_sortable=element.is_sortable)


def _keeping_exact(convert: Conversion, value: Any) -> Any:
    converted = convert(value)
    return Exact(JSON, to_text(value)) if isinstance(converted, list) else converted


def _each_element(function: Conversion, values: list[Any]) -> list[Any]:
    return [_each_element(function, one) if isinstance(one, list) else function(one) for one in values]


def _hstore_text(value: Any) -> str:
    if not isinstance(pairs := to_document(value), dict):
        return to_text(value)
    spelled = {name: "NULL" if inner is None else _quoted(to_text(inner)) for name, inner in pairs.items()}
    return ",".join(f"{_quoted(name)}=>{inner}" for name, inner in spelled.items())


def _quoted(text: str) -> str:
    return '"' + text.replace("\\", "\\\\").replace('"', '\\"') + '"'
