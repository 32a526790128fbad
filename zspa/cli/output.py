"""Reports, as tables for people or as JSON for programs."""

import math
import sys
import textwrap
from collections.abc import Iterable, Iterator, Mapping, Sequence

import click
import msgspec

from zspa.cli.terminal import one_line, say, show

_BYTES = {"B": 1, "kB": 10**3, "MB": 10**6, "GB": 10**9, "TB": 10**12}
_SECONDS = {"s": 1, "min": 60, "h": 3600, "d": 86400}

json_option = click.option("--json", "as_json", is_flag=True, help="Print JSON.")


def report(rows: Sequence[object], as_json: bool, *, columns: Iterable[str] | None = None, empty: str) -> None:
    """Print Structs or dicts: whole as a JSON array, or their `columns` as a table. `empty` is said of no rows."""
    if as_json:
        show_json(rows)
    elif rows:
        show_table(msgspec.to_builtins(rows), columns)
    else:
        say(empty)


def show_json(value: object) -> None:
    show(msgspec.json.format(msgspec.json.encode(value)).decode())


def show_table(rows: Sequence[Mapping[str, object]], columns: Iterable[str] | None = None, indent: int = 0) -> None:
    """One line per row and nothing cut off, so that an id can be copied and `grep` finds whole rows."""
    sys.stdout.writelines(f"{' ' * indent}{line}\n" for line in table_lines(rows, columns))
    sys.stdout.flush()


def table_lines(rows: Sequence[Mapping[str, object]], columns: Iterable[str] | None = None) -> Iterator[str]:
    from rich.cells import cell_len

    names = list(columns or dict.fromkeys(name for row in rows for name in row))
    lines = [[one_line(heading(name).upper()) for name in names]]
    lines += [[one_line(cell(name, row.get(name))) for name in names] for row in rows]
    # One very long cell pushes along its own row only.
    widths = [min(max(map(cell_len, column)), 60) for column in zip(*lines, strict=True)]
    for line in lines:
        padded = (text + " " * (width - cell_len(text)) for text, width in zip(line, widths, strict=True))
        yield "  ".join(padded).rstrip()


def wrap(text: str, width: int, indent: int = 2) -> list[str]:
    """The lines of one paragraph. Names, paths and commands are not broken."""
    hanging = " " * indent
    return textwrap.wrap(
        one_line(text), width, subsequent_indent=hanging, break_long_words=False, break_on_hyphens=False
    )


def heading(name: str) -> str:
    """A JSON name as people read it. The unit goes, because `cell` picks a fitting one."""
    return name.removesuffix("_bytes").removesuffix("_seconds").replace("_", " ")


def cell(name: str, value: object) -> str:
    """A JSON value as people read it."""
    match value:
        case bool():
            return "yes" if value else "no"
        case float() if not math.isfinite(value):
            return str(value)
        case int() | float() if name.endswith("_bytes"):
            return _in_largest_unit(value, _BYTES)
        case int() | float() if name.endswith("_seconds"):
            return _in_largest_unit(value, _SECONDS)
        case list() | tuple():
            return ", ".join(cell(name, item) for item in value) or "-"
        case dict():
            return ", ".join(f"{key}: {cell(key, item)}" for key, item in value.items()) or "-"
        case None | "":
            return "-"
    return str(value)


def roughly(seconds: float) -> str:
    return _in_largest_unit(max(seconds, 0), _SECONDS, digits=0)


def _in_largest_unit(amount: float, units: dict[str, int], digits: int = 1) -> str:
    unit = max((unit for unit, size in units.items() if size <= max(amount, 1)), key=units.__getitem__)
    return f"{round(amount / units[unit], digits):g} {unit}"
