"""The filters and operators of expressions: Jinja's own, made to respect nulls and exact numbers."""

import base64
import operator
from collections.abc import Callable, Iterable
from datetime import datetime
from decimal import ROUND_CEILING, ROUND_FLOOR, ROUND_HALF_UP, Decimal
from functools import wraps
from typing import Any

from jinja2 import Undefined
from jinja2.filters import FILTERS

from zspa.agent.mapping import convert

_ROUNDINGS = {"common": ROUND_HALF_UP, "ceil": ROUND_CEILING, "floor": ROUND_FLOOR}
_ORDERS = {"lt": operator.lt, "lteq": operator.le, "gt": operator.gt, "gteq": operator.ge}
_OTHER_TESTS: dict[str, Callable[[Any, Any], bool]] = {
    "eq": operator.eq,
    "ne": operator.ne,
    "in": lambda a, b: b is not None and a in b,
    "notin": lambda a, b: b is None or a not in b,
}


def present(value: Any) -> Any:
    """`value`, unless it stands for an absent field: that ends the expression."""
    if isinstance(value, Undefined):
        value._fail_with_undefined_error()
    return value


def joined_text(value: Any) -> str:
    return "" if value is None else convert.to_text(present(value))


def compare(left: Any, *rest: Any) -> bool:
    """A chain of comparisons. As in SQL, a null is neither less nor more than anything."""
    for name, right in zip(rest[::2], rest[1::2], strict=True):
        if name in _ORDERS:
            if left is None or right is None or not _ORDERS[name](left, right):
                return False
        elif not _OTHER_TESTS[name](left, right):
            return False
        left = right
    return True


def calculate(function: Callable[[Any, Any], Any]) -> Callable[[Any, Any], Any]:
    def exactly(left: Any, right: Any) -> Any:
        if left is None or right is None:
            return None
        if function is operator.mul and not all(isinstance(present(side), int | Decimal) for side in (left, right)):
            # "12" * 3 would be "121212".
            raise TypeError("only numbers can be multiplied; convert text with `| decimal`")
        return function(Decimal(left) if function is operator.truediv and type(left) is int else left, right)

    return exactly


def keeping_null(function: Callable[..., Any]) -> Callable[..., Any]:
    # Jinja passes some of its filters a context first.
    position = int(hasattr(function, "jinja_pass_arg"))

    @wraps(function)
    def filtered(*arguments: Any, **keywords: Any) -> Any:
        return None if present(arguments[position]) is None else function(*arguments, **keywords)

    return filtered


def _default(value: Any, fallback: Any = "", boolean: bool = False) -> Any:
    return fallback if isinstance(value, Undefined) or value is None or (boolean and not value) else value


def _round(value: Any, precision: int = 0, method: str = "common") -> Decimal:
    return convert.to_decimal(value).quantize(Decimal(1).scaleb(-precision), _ROUNDINGS[method])


def _join(values: Iterable[Any], separator: str = "") -> str:
    return separator.join(map(joined_text, values))


def _moment(parse: Callable[[Any], Any]) -> Callable[..., Any]:
    return lambda value, spelling=None: parse(datetime.strptime(value, spelling) if spelling else value)


_OWN: dict[str, Callable[..., Any]] = {
    "_slice": lambda value, *bounds: value[slice(*bounds)],
    "bool": convert.to_boolean,
    "date": _moment(convert.to_date),
    "datetime": _moment(convert.to_datetime),
    "decimal": convert.to_decimal,
    "float": convert.to_decimal,
    "from_base64": lambda text: base64.b64decode(text, validate=True),
    "int": lambda value: int(convert.to_decimal(value)),
    "join": _join,
    "round": _round,
    "string": convert.to_text,
    "time": convert.to_time,
}

ALL_FILTERS: dict[str, Callable[..., Any]] = {
    **{name: keeping_null(function) for name, function in (FILTERS | _OWN).items() if name != "random"},
    "default": _default,
    "d": _default,
    "_text": joined_text,
    "_compare": compare,
}
