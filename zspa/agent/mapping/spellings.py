"""Numbers and dates as people write them. What can be read in two ways raises `Invalid`; nonsense, ValueError."""

import re
import unicodedata
from collections.abc import Iterable, Iterator
from contextlib import suppress
from datetime import date, datetime, time
from decimal import Decimal
from functools import lru_cache

from zspa.errors import Invalid

_LONGEST = 2000
_EXPONENT = r"(?:[eE][-+]?\d{1,9})?"
_PLAIN = re.compile(rf"[-+]?(?:\d+(?:\.\d*)?|\.\d+){_EXPONENT}|NaN|-?Infinity", re.ASCII)
_NEGATIVE = re.compile(r"\((.+)\)|(.+)-|-(.+)")
_CURRENCY = " $€£¥₹"
_THOUSANDS = {".": "[, '’]", ",": "[. '’]"}
# Groups of two before the last are how India writes.
_NUMBER = {
    mark: re.compile(
        rf"\+?(?P<whole>\d*|[1-9]\d{{0,2}}(?:(?:{gap}\d{{3}})*|(?:,\d\d)+){gap}\d{{3}})"
        rf"(?:[{mark}](?P<fraction>\d+{_EXPONENT}))?"
    )
    for mark, gap in _THOUSANDS.items()
}

_DAY_AND_TIME = re.compile(r"(?P<day>.+?)(?:(?P<gap>,? |T)(?P<time>\d\d?:\d\d.*))?")
_MORE_DIGITS_THAN_A_DAY = re.compile(r"\d{9}")
_BEFORE_ZONE = re.compile(r" (?=[-+Z])")
_NUMERIC_DAYS = ("%Y{0}%m{0}%d", "%d{0}%m{0}%Y", "%m{0}%d{0}%Y")
_DAY_SPELLINGS = (
    *(order.format(gap) for gap in "/.-" for order in _NUMERIC_DAYS),
    *(form.format(month) for month in ("%b", "%B") for form in ("%d {} %Y", "%d. {} %Y", "%d-{}-%Y", "{} %d, %Y")),
)
_TIME_SPELLINGS = ("%H:%M", "%H:%M:%S", "%I:%M %p", "%I:%M:%S %p", "%I:%M%p", "%I:%M:%S%p")


def read_number(text: str, mark: str | None = None) -> Decimal:
    """A number with either decimal mark, or only with `mark`. Without one, `1.234` is read as programs write it."""
    if mark not in (None, *_NUMBER):
        raise Invalid(f"a decimal mark is '.' or ',', not {mark!r}")
    if mark != "," and _PLAIN.fullmatch(text.strip()):
        return Decimal(text)
    readings = number_readings(text)
    if mark is None and len(set(readings.values())) > 1:
        raise Invalid(
            f"{text!r} may be {readings[',']} or {readings['.']}; "
            "name the decimal mark in `map`, with `| decimal(',')` or `| decimal('.')`"
        )
    if not readings.keys() & ({mark} if mark else _NUMBER):
        raise ValueError(f"{text[:80]!r} is not a number")
    return readings[mark or next(iter(readings))]


def number_readings(text: str) -> dict[str, Decimal]:
    """What `text` means under each decimal mark that it fits."""
    if len(text) > _LONGEST:
        return {}
    # Superscripts and fractions would turn into digits.
    text = "".join(c if unicodedata.category(c) == "No" else unicodedata.normalize("NFKC", c) for c in text)
    text = text.replace("\N{MINUS SIGN}", "-").strip(_CURRENCY)
    negative = _NEGATIVE.fullmatch(text)
    sign, digits = ("-", negative[negative.lastindex or 0].strip(_CURRENCY)) if negative else ("", text)
    return {
        mark: Decimal(sign + re.sub(r"\D", "", number["whole"]) + "." + (number["fraction"] or ""))
        for mark, pattern in _NUMBER.items()
        if (number := pattern.fullmatch(digits)) and (number["whole"] or number["fraction"])
        if mark not in number["whole"]
    }


def read_moment(text: str) -> datetime:
    # Python takes any character for the "T", and so some Unix times for days of the 18th century.
    if not _MORE_DIGITS_THAN_A_DAY.match(text):
        with suppress(ValueError):
            return datetime.fromisoformat(text)
    parts = _DAY_AND_TIME.fullmatch(_tidied(text))
    if not parts or not (readings := day_readings(parts["day"])):
        raise Invalid(f"{text[:80]!r} is not a date; if it is one, give its spelling in `map`, as `| date('%d.%m.%y')`")
    if len(set(readings.values())) > 1:
        spelling = next(iter(readings))
        clock = parts["time"] and next((form for form, _ in _readings(parts["time"], _TIME_SPELLINGS)), "%H:%M:%S")
        fix = f"datetime('{spelling}{parts['gap']}{clock}')" if clock else f"date('{spelling}')"
        raise Invalid(
            f"{text!r} is ambiguous: it may be {' or '.join(map(str, readings.values()))}; "
            f"give its spelling in `map`, as `| {fix}` if the day comes first"
        )
    return datetime.combine(next(iter(readings.values())), read_time(parts["time"]) if parts["time"] else time())


@lru_cache(maxsize=4096)
def day_readings(text: str) -> dict[str, date]:
    """What `text` means under each spelling that it fits."""
    return {spelling: moment.date() for spelling, moment in _readings(text, _DAY_SPELLINGS)}


def read_time(text: str) -> time:
    text = _tidied(text)
    # Python would take "12.30" for 0.3 seconds past noon.
    if ":" in text:
        with suppress(ValueError):
            return time.fromisoformat(_BEFORE_ZONE.sub("", text.replace("UTC", "Z")))
        for _, moment in _readings(text, _TIME_SPELLINGS):
            return moment.time()
    raise ValueError(f"{text!r} is not a time of day")


def _readings(text: str, spellings: Iterable[str]) -> Iterator[tuple[str, datetime]]:
    for spelling in spellings:
        with suppress(ValueError):
            yield spelling, datetime.strptime(text, spelling)


def _tidied(text: str) -> str:
    return " ".join(text[:100].split())
