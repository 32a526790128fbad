"""Writes proposals as TOML. A name from a solution or a sample stays a name, whatever is in it."""

import json
import re
import textwrap
from collections.abc import Iterable

from zspa.cli.drafting.mapping import Field, Mapping
from zspa.cli.file.references import literal
from zspa.cli.terminal import inert, one_line

Value = str | list[str]


def quoted(text: str) -> str:
    return inert(json.dumps(text, ensure_ascii=False))


def setting(name: str, value: Value, remark: str = "") -> str:
    spelled = quoted(literal(value)) if isinstance(value, str) else f"[{', '.join(quoted(literal(v)) for v in value)}]"
    return f"{_key(name)} = {spelled}" + (f"  # {one_line(remark)}" if remark else "")


def comment(text: str) -> list[str]:
    return textwrap.wrap(one_line(text), 110, initial_indent="# ", subsequent_indent="#   ", break_long_words=False)


def switched_off(lines: Iterable[str]) -> list[str]:
    return [line and f"# {line}" for line in lines]


def receive_block(agent: str, settings: dict[str, Value], mapping: Mapping, hints: Iterable[str] = ()) -> list[str]:
    lines = [f"[[agent.{_key(agent)}.receive]]", *(setting(name, value) for name, value in settings.items() if value)]
    if mapping.match:
        lines.append(setting("match", mapping.match, "links to a row that is there already, instead of adding a twin"))
    else:
        lines.append(
            "# match = [...]  # if the table has some of these records already, name columns that identify one"
        )
    lines += ['# allow = ["add", "update", "delete"]  # deletes are not applied unless allowed', *hints]
    lines += ["", f"[agent.{_key(agent)}.receive.map]"]
    lines += [setting(column, filling.expression, filling.remark) for column, filling in mapping.fillings.items()]
    lines += switched_off(_unfilled(column, mapping) for column in mapping.unfilled)
    if mapping.generated:
        lines += comment(f"The solution generates: {', '.join(mapping.generated)}")
    return lines


def why_lacking(mapping: Mapping) -> str:
    text = f"nothing fills {', '.join(mapping.lacking)}, which a new row needs"
    withheld = [mapping.withheld[column] for column in mapping.lacking if column in mapping.withheld]
    return "; ".join([text, *map(_why_withheld, withheld)])


def _why_withheld(field: Field) -> str:
    if field.unreceived_parent:
        return f"{field.name} refers to {field.unreceived_parent}, which is not received"
    return f"{field.name} is not copied, as each solution may number its records in its own way"


def _unfilled(column: str, mapping: Mapping) -> str:
    remarks = ["a new row needs this"] if column in mapping.lacking else []
    if field := mapping.withheld.get(column):
        remarks.append(_why_withheld(field))
    return setting(column, "", "; ".join(remarks))


def _key(name: str) -> str:
    return name if re.fullmatch(r"[A-Za-z0-9_-]+", name) else quoted(name)
