"""Sandboxed Jinja expressions over the fields of a record."""

import re
from collections.abc import Callable, Mapping
from typing import Any, Final

from jinja2 import StrictUndefined, TemplateSyntaxError, Undefined, UndefinedError, nodes
from jinja2.nativetypes import NativeCodeGenerator
from jinja2.parser import Parser
from jinja2.sandbox import ImmutableSandboxedEnvironment
from jinja2.visitor import NodeTransformer

from zspa.agent.mapping.convert import to_decimal, to_text
from zspa.agent.mapping.filters import ALL_FILTERS, calculate, keeping_null, present
from zspa.agent.model.tables import Row
from zspa.agent.model.values import Exact, plain
from zspa.errors import Error, Invalid
from zspa.kinds.mistakes import suggest

ABSENT: Final = StrictUndefined()
"""The value of an expression that reads a field which the record lacks."""
_MAY_BE_EXACT = frozenset({Exact, list})


class Scope:
    """What expressions can use besides the record."""

    origin = ""
    time_zone = ""
    """That of the record's times which have none, if its sender names one."""

    def __init__(self, lookups: Mapping[str, Mapping[str, Any]]) -> None:
        self._lookups = lookups

    def link(self, kind: str, *key: Any) -> Any:
        raise Invalid("link() can only be used in `map`")

    def lookup(self, value: Any, table: str, default: Any = ABSENT) -> Any:
        if present(value) is None:
            return None
        if (found := self._lookups[table].get(to_text(value), default)) is ABSENT:
            raise Invalid(f"{str(value)[:80]!r} is not in the lookup table {table!r}; add it there")
        # TOML has no exact fractions.
        return to_decimal(found) if type(found) is float else found


class _Sandbox(ImmutableSandboxedEnvironment):
    code_generator_class = NativeCodeGenerator
    concat = staticmethod(lambda parts: parts[0])
    intercepted_binops = frozenset(["+", "-", "*", "/", "//", "%", "**"])
    intercepted_unops = frozenset(["+", "-"])

    def __init__(self) -> None:
        super().__init__(undefined=StrictUndefined)
        self.binop_table |= {sign: calculate(self.binop_table[sign]) for sign in self.intercepted_binops}
        self.unop_table |= {sign: keeping_null(self.unop_table[sign]) for sign in self.intercepted_unops}
        self.filters = ALL_FILTERS | {
            "_link": lambda scope, *arguments: scope.link(*map(present, arguments)),
            "_lookup": lambda scope, *arguments, **keywords: scope.lookup(*arguments, **keywords),
        }

    def getattr(self, obj: Any, attribute: str) -> Any:
        # `order.items` is a field, not a method.
        if isinstance(obj, dict) and attribute != "get":
            return obj.get(attribute, ABSENT)
        return None if obj is None else super().getattr(obj, attribute)

    def getitem(self, obj: Any, argument: Any) -> Any:
        return None if obj is None else super().getitem(obj, argument)


_SANDBOX = _Sandbox()


def _call(name: str, first: nodes.Node, *others: nodes.Node, keywords: list[Any] | None = None) -> nodes.Filter:
    return nodes.Filter(first, name, list(others), keywords or [], None, None)


def _name(name: str) -> nodes.Name:
    return nodes.Name(name, "load")


class _Rewriter(NodeTransformer):
    """Makes each field a parameter, and routes text, comparisons and fractions through our own filters."""

    def __init__(self) -> None:
        self.fields: list[str] = []
        self.lookups: list[str] = []
        self.linked: list[str] = []
        self.reads_all = False

    def visit_Name(self, node: nodes.Name) -> nodes.Node:
        if node.name == "origin":
            return nodes.Getattr(_name("scope"), "origin", "load")
        if node.name == "body":
            self.reads_all = True
            return node
        return self._field(node.name)

    def visit_Getattr(self, node: nodes.Getattr) -> nodes.Node:
        named = node.node == _name("body") and node.attr != "get"
        return self._field(node.attr) if named else self.generic_visit(node)

    def visit_Getitem(self, node: nodes.Getitem) -> nodes.Node:
        if node.node == _name("body") and isinstance(node.arg, nodes.Const):
            return self._field(str(node.arg.value))
        if isinstance(part := node.arg, nodes.Slice):
            # Jinja would leave it to Python, which cannot cut a null.
            bounds = [bound or nodes.Const(None) for bound in (part.start, part.stop, part.step)]
            return _call("_slice", *map(self.visit, (node.node, *bounds)))
        return self.generic_visit(node)

    def visit_Const(self, node: nodes.Const) -> nodes.Node:
        return _call("decimal", nodes.Const(repr(node.value))) if isinstance(node.value, float) else node

    def visit_Concat(self, node: nodes.Concat) -> nodes.Node:
        return nodes.Concat([_call("_text", self.visit(part)) for part in node.nodes])

    def visit_Compare(self, node: nodes.Compare) -> nodes.Node:
        rest = [part for operand in node.ops for part in (nodes.Const(operand.op), self.visit(operand.expr))]
        return _call("_compare", self.visit(node.expr), *rest)

    def visit_Call(self, node: nodes.Call) -> nodes.Node:
        if not isinstance(node.node, nodes.Name):
            return self.generic_visit(node)
        if node.node.name != "link" or len(node.args) < 2:
            raise Invalid(
                "the only function is link('Object', field); for anything else use a filter, as in `x | lower`"
            )
        if isinstance(node.args[0], nodes.Const):
            self.linked.append(str(node.args[0].value))
        return _call("_link", _name("scope"), *map(self.visit, node.args))

    def visit_Filter(self, node: nodes.Filter) -> nodes.Node:
        self.generic_visit(node)
        if node.name == "lookup" and node.node and node.args and isinstance(node.args[0], nodes.Const):
            self.lookups.append(node.args[0].value)
            return _call("_lookup", _name("scope"), node.node, *node.args, keywords=node.kwargs)
        if node.name not in ALL_FILTERS:
            known = ["lookup('table')", *(name for name in ALL_FILTERS if name[0] != "_")]
            raise Invalid(f"there is no filter {node.name!r}; {suggest(node.name, known)}")
        return node

    def _field(self, name: str) -> nodes.Name:
        if name not in self.fields:
            self.fields.append(name)
        return _name(f"field{self.fields.index(name)}")


class Expression:
    """One expression, compiled."""

    def __init__(self, source: str) -> None:
        self.source = source
        rewriter = _Rewriter()
        try:
            tree = _parse(source)
            self.pattern = _pattern(tree)
            """What its values look like, with `*` for the parts that depend on the record."""
            self.divides = isinstance(tree, nodes.Div) or tree.find(nodes.Div) is not None
            """Whether its result may have more digits than anybody meant, as a third has."""
            tree = rewriter.visit(tree)
            self._macro = _compile(tree, len(rewriter.fields))
        except (TemplateSyntaxError, RecursionError, SyntaxError) as error:
            raise Invalid(
                f"{source[:200]!r} is no expression ({error}); reach a name with spaces as body['Unit Price'], "
                "and put fixed text in single quotes"
            ) from None
        self.fields = tuple(rewriter.fields)
        self.lookups = tuple(rewriter.lookups)
        self.linked = tuple(rewriter.linked)
        """The objects that it passes to `link`."""
        self.reads_all = rewriter.reads_all
        self.field = self.fields[0] if tree == _name("field0") else None
        """The field that it copies, if that is all that it does."""

    def holds(self, record: Row, scope: Scope) -> bool:
        value = self.evaluate(record, scope)
        return value is not ABSENT and bool(value)

    def evaluate(self, record: Row, scope: Scope) -> Any:
        """Its value or `ABSENT`. Raises `Invalid`."""
        arguments = [record.get(field, ABSENT) for field in self.fields]
        if self.reads_all or not _MAY_BE_EXACT.isdisjoint(map(type, arguments)):
            record, arguments = plain(record) if self.reads_all else record, plain(arguments)
        try:
            value = self._macro(scope, record, *arguments)[0]
        except UndefinedError:
            return ABSENT
        except Error:
            raise
        except Exception as error:
            cause = "a value is not a fit number" if isinstance(error, ArithmeticError) else error
            raise Invalid(f"`{self.source}` failed: {cause} ({type(error).__name__})") from None
        return ABSENT if isinstance(value, Undefined) else value


def _parse(source: str) -> nodes.Expr:
    parser = Parser(_SANDBOX, source, state="variable")
    tree = parser.parse_expression()
    if not parser.stream.eos:
        parser.fail(f"unexpected {parser.stream.current.value!r}")
    return tree


def _pattern(tree: nodes.Expr) -> str:
    parts = tree.nodes if isinstance(tree, nodes.Concat) else [tree]
    return re.sub(r"\*+", "*", "".join(str(part.value) if isinstance(part, nodes.Const) else "*" for part in parts))


def _compile(tree: nodes.Node, fields: int) -> Callable[..., Any]:
    """A macro, since Jinja's `compile_expression` builds a whole context for each call and is ten times slower."""
    parameters = [nodes.Name(name, "param") for name in ("scope", "body", *(f"field{n}" for n in range(fields)))]
    # Paired with a parameter, or Jinja would fold a constant into text.
    output = nodes.Output([nodes.Tuple([tree, _name("scope")], "load")])
    template = nodes.Template([nodes.Macro("run", parameters, [], [output])]).set_lineno(1).set_environment(_SANDBOX)
    macro: Callable[..., Any] = _SANDBOX.from_string(template).module.run  # type: ignore[arg-type, attr-defined]
    return macro
