"""Keys that a program on the way has spelled differently, or has damaged.

pandas writes the id 1 as `1.0` once its column has a gap, and R writes 100000 as `1e+05`. Such a key can be recognised.
Excel writes 123456789012 as `1.23457E+11`, which has lost digits for good. Other text is never taken for a number, so
`1.10` is not `1.1`, and `007` is not `7`.
"""

import re
from collections.abc import Iterable
from decimal import ROUND_HALF_UP, Context, Decimal
from itertools import islice, product

from zspa.agent.model.tables import Key
from zspa.agent.model.values import key_text

_COMMA = key_text((",",))
"""A comma inside one part of a key, as opposed to one between parts."""
_WHOLE = re.compile(r"-?(?:0|[1-9][0-9]*)")
# After a comma, three zeros may be thousands.
_WHOLE_WITH_ZEROS = re.compile(rf"({_WHOLE.pattern})(?:\.0+|{_COMMA}00?)")
_SCIENTIFIC = re.compile(rf"[1-9](?:(?:\.|{_COMMA})[0-9]{{1,20}})?[eE]\+[0-9]{{2}}")
_ROUNDED_FROM_DIGITS = 12
"""A spreadsheet writes shorter numbers in full."""
_MOST_SPELLINGS = 27
_WORD = re.compile(r"[^\W_]+")
_ESCAPE = re.compile("%[0-9A-F]{2}")

MOST_CLUES = 100_000


def plain_key(key: str) -> str:
    """A key, as `key_text` gives it, with its whole numbers in digits alone: `north,1.0` becomes `north,1`."""
    if "." not in key and "+" not in key and _COMMA not in key:
        return key
    return ",".join(map(_plain_part, key.split(",")))


def other_spellings(key: str) -> list[str]:
    """The commonest of the other keys that have the same `plain_key`."""
    parts = plain_key(key).split(",")
    choices = [(part, f"{part}.0", f"{part}.00") if _WHOLE.fullmatch(part) else (part,) for part in parts]
    spellings = map(",".join, islice(product(*choices), _MOST_SPELLINGS))
    return [spelling for spelling in spellings if spelling != key]


def rounded_numbers(key: Key) -> list[Decimal]:
    """The parts of a key that look as if a spreadsheet had rounded them."""
    numbers = [_scientific(key_text((part,))) for part in key if isinstance(part, str) and "+" in part]
    return [number for number in numbers if number and _is_rounded(number)]


def _plain_part(part: str) -> str:
    if whole := _WHOLE_WITH_ZEROS.fullmatch(part):
        return whole[1]
    number = _scientific(part)
    if number and not _is_rounded(number) and number == int(number):
        return str(int(number))
    return part


def _scientific(part: str) -> Decimal | None:
    return Decimal(part.replace(_COMMA, ".")) if _SCIENTIFIC.fullmatch(part) else None


def _is_rounded(number: Decimal) -> bool:
    digits = number.adjusted() + 1
    return digits >= _ROUNDED_FROM_DIGITS and len(number.as_tuple().digits) < digits


class DamagedKeys:
    """What is left of the keys of damaged rows. It tells which keys those rows may have had, and errs towards yes."""

    def __init__(self) -> None:
        self._words: set[str] = set()
        self._rounded: set[Decimal] = set()

    def add_text(self, text: str) -> None:
        """Of a row that cannot be split into columns, so that its key may be anywhere in it."""
        if not self._is_full():
            self._words.update(_WORD.findall(text))
            # The point in `1.234` may part thousands.
            self._words.update(_WORD.findall(text.replace(".", "")))

    def add_rounded(self, numbers: Iterable[Decimal]) -> None:
        if not self._is_full():
            self._rounded.update(numbers)

    def may_include(self, key: str) -> bool:
        if not (self._words or self._rounded):
            return False
        key = plain_key(key)
        is_mentioned = bool(self._words) and self._words.issuperset(_WORD.findall(_ESCAPE.sub(" ", key)))
        return self._is_full() or is_mentioned or any(map(self._may_be_rounded, key.split(",")))

    def highest_number(self) -> int:
        """The highest serial key that one of the rows may have."""
        return max((int(word) for word in self._words if word.isdecimal() and len(word) < 20), default=0)

    def _may_be_rounded(self, part: str) -> bool:
        if not (part.isdecimal() and len(part) >= _ROUNDED_FROM_DIGITS):
            return False
        # How many digits are left depends on the width of the spreadsheet's column.
        roundings = (Context(digits, ROUND_HALF_UP).create_decimal(part) for digits in range(1, 22))
        return not self._rounded.isdisjoint(roundings)

    def _is_full(self) -> bool:
        return len(self._words) + len(self._rounded) > MOST_CLUES
