"""Turns the fields of a message into the columns of a row."""

from collections.abc import Callable, Mapping
from functools import reduce
from typing import Any

import msgspec

from zspa.agent.mapping.convert import converter, fitting_type, to_nearest_float
from zspa.agent.mapping.expressions import ABSENT, Expression, Scope
from zspa.agent.mapping.times import in_senders_zone
from zspa.agent.model.change import Change
from zspa.agent.model.tables import Column, Row
from zspa.agent.model.versions import NEVER, Version, join
from zspa.errors import Invalid


class Target(msgspec.Struct):
    """One column, or one list of children, and how to fill it."""

    column: str
    evaluate: Callable[[Row, Scope], Any]
    convert: Callable[[Any], Any]
    reads: tuple[str, ...] | None
    """The fields that it depends on. None for all."""
    copies: str | None = None
    """The field whose value it takes as it is, if that is all that `evaluate` does."""
    fitting: type | None = None
    """The type that needs no converting."""

    def version(self, change: Change) -> Version:
        if self.reads is None:
            return reduce(join, change.fields.values(), change.version)
        return reduce(join, [change.fields.get(field, change.version) for field in self.reads], NEVER)


def _evaluator(expression: Expression, column: Column) -> Callable[[Row, Scope], Any]:
    def zoned(body: Row, scope: Scope) -> Any:
        value = body.get(expression.field, ABSENT) if expression.field else expression.evaluate(body, scope)
        return in_senders_zone(value, scope.time_zone) if scope.time_zone else value

    def quotient(body: Row, scope: Scope) -> Any:
        # A quotient's last digits are nobody's data, so a float that lacks them has lost nothing.
        return to_nearest_float(expression.evaluate(body, scope), column)

    if column.zoned:
        return zoned
    return quotient if column.kind == "float" and expression.divides else expression.evaluate


class RowMap:
    def __init__(self, targets: list[Target]) -> None:
        self.targets = {target.column: target for target in targets}
        self._all = targets

    @classmethod
    def of(cls, expressions: Mapping[str, Expression], columns: Mapping[str, Column]) -> "RowMap":
        targets = []
        for name, one in expressions.items():
            reads = None if one.reads_all else one.fields
            column = columns.get(name, Column())
            evaluate, copies = _evaluator(one, column), None if column.zoned else one.field
            targets.append(Target(name, evaluate, converter(column), reads, copies, fitting_type(column)))
        return cls(targets)

    def with_children(self, maps: Mapping[str, "RowMap"]) -> "RowMap":
        return RowMap([*self._all, *(children._as_children(name) for name, children in maps.items())])

    def row(self, body: Row, scope: Scope, targets: list[Target] | None = None) -> Row:
        """The values of `targets`, or of all. Those whose fields are absent are left out."""
        row = {}
        try:
            for target in self._all if targets is None else targets:
                value = body.get(target.copies, ABSENT) if target.copies else target.evaluate(body, scope)
                if type(value) is target.fitting:
                    row[target.column] = value
                elif value is not ABSENT:
                    row[target.column] = target.convert(value)
        except Invalid as error:
            raise Invalid(f"{target.column}: {error}") from None
        return row

    def fitted(self, stored: Row) -> Row:
        """The mapped columns among values that came out of the ledger, fit to be written again."""
        return {name: target.convert(stored[name]) for name, target in self.targets.items() if name in stored}

    def _as_children(self, name: str) -> Target:
        def evaluate(body: Row, scope: Scope) -> Any:
            if name not in body:
                return ABSENT
            children = body[name] or []
            if not isinstance(children, list) or not all(isinstance(child, dict) for child in children):
                raise Invalid("this field is not a list of objects")
            return [self.row(child, scope) for child in children]

        return Target(name, evaluate, lambda children: [self.fitted(child) for child in children], (name,))
