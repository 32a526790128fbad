"""MariaDB's types. A date or time that Python's types cannot hold travels as the server's text."""

import re
from datetime import UTC, datetime, time, timedelta, tzinfo
from decimal import Decimal
from functools import partial
from typing import Any

import sqlalchemy as sa
from msgspec.structs import replace

from zspa.agent.connectors.sql.column_types import ColumnType, each, json_text, without_type
from zspa.agent.mapping.convert import (
    DOUBLE_DIGITS,
    MAX_DIGITS,
    SINGLE_DIGITS,
    as_single,
    bits_as_number,
    converter,
    fit_boolean,
    fit_integer,
    fit_text,
    misfit,
    shortest_single,
)
from zspa.agent.mapping.times import read_span, spell_span
from zspa.agent.model.tables import Column
from zspa.agent.model.values import BITS, JSON, Exact, plain
from zspa.errors import Invalid

_INTEGER_DIGITS = {"tinyint": 3, "smallint": 5, "mediumint": 7, "int": 10, "bigint": 19, "year": 4}
_EPOCH = datetime.fromtimestamp(0, UTC)
_MICROSECOND = timedelta(microseconds=1)
_LAST_UNIX_TIME = 2**31


def column_type(facts: dict[str, Any], zone: tzinfo) -> ColumnType:
    """`facts` are from the column's row in `information_schema.columns`."""
    name, length, precision, scale = (facts[fact] for fact in ("data_type", "length", "precision", "scale"))
    unsigned = "unsigned" in facts["declared"]
    if name in _INTEGER_DIGITS:
        return ColumnType(Column("integer", size=_INTEGER_DIGITS[name], unsigned=unsigned))
    if name == "json" or facts["is_json"]:
        column = Column("text", convert=_to_json_text)
        return ColumnType(column, read=each(json_text), former=without_type)
    match name:
        case "decimal":
            column = Column("decimal", size=precision - scale, scale=scale, unsigned=unsigned)
            return ColumnType(_finite(column))
        case "double":
            return ColumnType(_finite(Column("float", size=DOUBLE_DIGITS, scale=scale, unsigned=unsigned)))
        case "float":
            return _float(_finite(Column("float", size=SINGLE_DIGITS, scale=scale, unsigned=unsigned)))
        case "bit":
            column = Column(size=precision, convert=partial(_to_bits, precision))
            return ColumnType(column, read=each(partial(Exact, BITS)), write=_bits_parameter, former=plain)
        case "date":
            return ColumnType(Column("date", zone=zone, far_dates=True))
        case "datetime":
            return ColumnType(Column("datetime", zone=zone, far_dates=True, scale=facts["fraction"]))
        case "timestamp":
            column = Column("datetime", zoned=True, zone=zone, far_dates=True, scale=facts["fraction"])
            # As a local time, the hour that is repeated in autumn would be ambiguous.
            read = each(partial(_from_unix_time, facts["fraction"]))
            return ColumnType(
                column, read, _moment_parameter, select=sa.func.unix_timestamp, replaces_null=not facts["nullable"]
            )
        case "time":
            column = Column("time", zone=zone, far_dates=True, scale=facts["fraction"])
            return ColumnType(column, read=each(_time_or_text), former=_former_time)
        case "enum" | "set":
            members = re.findall(r"'((?:[^']|'')*)'", facts["declared"])
            return ColumnType(Column("text", convert=partial(_to_member, {member.strip() for member in members})))
    if name.endswith(("char", "text")) or name in ("uuid", "inet4", "inet6"):
        return ColumnType(Column("text", size=length))
    return ColumnType(Column("bytes", size=length) if name.endswith(("binary", "blob")) else Column())


def _finite(column: Column) -> Column:
    usual = converter(column)

    def convert(value: Any) -> Any:
        number = usual(value)
        exact = Decimal(number or 0)
        # The driver would write out all the zeros of 1e999999999.
        if not exact.is_finite() or (exact and abs(exact.adjusted()) > MAX_DIGITS):
            raise misfit(value, "a number that MariaDB can hold")
        return number

    return replace(column, convert=convert)


def _float(column: Column) -> ColumnType:
    """The server sends a FLOAT with six digits, and compares it with a parameter as a DOUBLE."""
    if column.scale is not None:
        return ColumnType(column)
    return ColumnType(
        column,
        read=each(shortest_single),
        write=lambda value: as_single(float(value)),
        select=lambda selected: selected + sa.literal_column("0e0"),
        former=lambda value: float(f"{as_single(value):.{SINGLE_DIGITS}g}"),
    )


def _to_json_text(value: Any) -> Any:
    is_document = isinstance(value, Exact) and value.type == JSON
    return json_text(value.value if is_document else fit_text(value))


def _to_bits(width: int, value: Any) -> Exact | None:
    if isinstance(value, Exact):
        value = bits_as_number(value) if value.type == BITS else value.plain
    if isinstance(value, bytes):
        value = int.from_bytes(value)
    # Whether the text "101" is five is anybody's guess, so only a truth may be text.
    number = fit_boolean(value) if isinstance(value, str) else fit_integer(value)
    if number is not None and not 0 <= number < 2**width:
        raise misfit(value, f"a number that fits {width} bits")
    return None if number is None else Exact(BITS, int(number).to_bytes((width + 7) // 8))


def _bits_parameter(value: Any) -> Any:
    """Bytes would be compared as the number that they spell as text."""
    value = without_type(value)
    return int.from_bytes(value) if isinstance(value, bytes) else value


def _to_member(members: set[str], value: Any) -> Any:
    text = fit_text(value)
    if text and text.strip().lstrip("+-").isdecimal() and text.strip() not in members:
        raise Invalid(f"{text[:80]!r} is none of its members, and would be taken for the position of one")
    return text


def _from_unix_time(fraction: int, seconds: int | Decimal) -> datetime | str:
    if not seconds:
        return f"0000-00-00 00:00:00.{'0' * fraction}".rstrip(".")
    return _EPOCH + int(seconds * 1_000_000) * _MICROSECOND


def _moment_parameter(value: Any) -> Any:
    return datetime.fromisoformat(value) if isinstance(value, str) and value.endswith("Z") else value


def moment_literal(moment: datetime, zone: tzinfo) -> str:
    """SQL for a moment, in a session that is in `zone`. The server converts where it can, since its rules count."""
    if moment.tzinfo is None:
        return f"'{moment.isoformat(' ')}'"
    seconds = Decimal((moment - _EPOCH) // _MICROSECOND).scaleb(-6)
    if 0 < seconds < _LAST_UNIX_TIME:
        return f"FROM_UNIXTIME({seconds:f})"
    return f"'{moment.astimezone(zone).replace(tzinfo=None).isoformat(' ')}'"


def _time_or_text(span: timedelta) -> time | str:
    if timedelta() <= span < timedelta(days=1):
        return (datetime.min + span).time()
    return spell_span(Decimal(span // _MICROSECOND).scaleb(-6))


def _former_time(value: Any) -> Any:
    return int((read_span(value) or 0) * 1_000_000) * _MICROSECOND if isinstance(value, str) else value
