"""Tells an update that the solution's trigger has undone from one that it has only tidied into the old value.

Either way the row is as it was. Nothing says which it is, so this errs towards tidying, which is common and harmless.
"""

from datetime import datetime
from decimal import Decimal
from typing import Any

from zspa.agent.mapping.narrowing import is_as_written
from zspa.agent.model.tables import Column, Row, Table
from zspa.agent.model.values import loosely, same


def undone_column(table: Table, before: Row, written: Row, after: Row) -> str | None:
    """A column that was given a clearly different value, in a row that has not changed at all."""
    if not all(same(before.get(name), after.get(name)) for name in written):
        return None
    for name, value in written.items():
        column = table.columns.get(name, Column())
        # The server may spell a value of these kinds in its own way.
        is_comparable = column.kind not in ("any", "json", "bytes")
        if is_comparable and not (is_as_written(column, value, after[name]) or _may_be_tidied(value, after[name])):
            return name
    return None


def _may_be_tidied(written: Any, stored: Any) -> bool:
    """As by filling in a blank, trimming, changing case, adding or dropping a prefix, or rounding."""
    if written is None or (isinstance(written, str) and not written.strip()):
        return True
    if isinstance(written, str) and isinstance(stored, str):
        new, old = (loosely(("".join(filter(str.isalnum, text)),)) for text in (written, stored))
        return new == old or (bool(old) and (new in old or old in new))
    if isinstance(written, Decimal | float) and isinstance(stored, int | Decimal | float):
        if not (Decimal(written).is_finite() and Decimal(stored).is_finite()):
            return False
        places = max(0, -int(Decimal(str(stored)).normalize().as_tuple().exponent))
        return abs(Decimal(str(written)) - Decimal(str(stored))) < Decimal(1).scaleb(-places)
    return isinstance(written, datetime) and isinstance(stored, datetime) and written.date() == stored.date()
