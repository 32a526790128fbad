"""Time zones, and the dates and times of databases that Python has no value for."""

import re
from collections.abc import Callable, Sequence
from contextlib import suppress
from datetime import UTC, datetime, timedelta, timezone, tzinfo
from decimal import Decimal
from typing import Any
from zoneinfo import ZoneInfo, ZoneInfoNotFoundError, available_timezones

from zspa.errors import Invalid
from zspa.kinds.mistakes import suggest

WEEKLY_MOMENTS = range(86_400, 2**31, 7 * 86_400)
"""Unix times from 1970 to 2038, the range in which MariaDB converts between zones."""

_CYCLE_YEARS = 400
"""The calendar repeats after so many, weekdays and leap days included."""
_MOMENT = re.compile(r"(?P<year>\d{4,7})(?P<rest>-\d\d-\d\d(?:[ T][\d:.]{8,18}(?:Z|[-+][\d:]{2,8})?)?)(?P<bc> BC)?")
_ENDLESS = ("infinity", "-infinity")
_CLOCK = re.compile(r"(?P<sign>-?)(?P<hours>\d{2,3}):(?P<minutes>[0-5]\d):(?P<seconds>[0-5]\d(?:\.\d{1,6})?)")
_DURATION = re.compile(
    r"(?P<sign>-?)P(?=.)(?:(?P<days>-?\d{1,9})D)?"
    r"(?:T(?:(?P<hours>-?\d{1,10})H)?(?:(?P<minutes>-?\d{1,9})M)?(?:(?P<seconds>-?\d{1,12}(?:\.\d{1,9})?)S)?)?"
)
_SECONDS_IN = {"days": 86_400, "hours": 3600, "minutes": 60, "seconds": 1}


def zone_named(name: str) -> ZoneInfo:
    try:
        return ZoneInfo(name)
    except (ZoneInfoNotFoundError, ValueError, OSError):
        advice = suggest(name, available_timezones())
        # There are some 600, too many to list.
        advice = advice if advice.startswith("did you mean") else 'name one such as "Europe/Berlin" or "UTC"'
        raise Invalid(f"{name[:80]!r} is no time zone; {advice}") from None


def zone_of_server(name: str, ask_offsets: Callable[[], Sequence[int]]) -> tzinfo:
    """The zone that a database calls `name`.

    That may be a name like SYSTEM or <+07>-07. Then `ask_offsets` gives its seconds east of UTC at each of
    `WEEKLY_MOMENTS`, and the zone is the one that agrees with these.
    """
    if "/" in name or name == "UTC":
        with suppress(Invalid):
            return zone_named(name)
    offsets = [timedelta(seconds=int(seconds)) for seconds in ask_offsets()]
    if len(set(offsets)) == 1:
        return timezone(offsets[0])
    candidates = [ZoneInfo(known) for known in sorted(available_timezones())]
    samples = list(zip(WEEKLY_MOMENTS, offsets, strict=True))
    # The latest first, and a sample that no candidate fits is passed over: the server's rules may be older.
    for moment, offset in reversed(samples):
        agreeing = [zone for zone in candidates if datetime.fromtimestamp(moment, zone).utcoffset() == offset]
        candidates = agreeing or candidates
    return candidates[0]


def name_of_zone(zone: tzinfo) -> str:
    """Its IANA name, or else its offset, such as +0700."""
    return zone.key if isinstance(zone, ZoneInfo) else f"{datetime.now(zone):%z}"


def with_zone(local: datetime, zone: tzinfo) -> datetime:
    """Where the clocks change, a local time has two readings. This takes the later one, as PostgreSQL does."""
    offset = min(local.replace(tzinfo=zone, fold=fold).utcoffset() or timedelta() for fold in (0, 1))
    return local.replace(tzinfo=timezone(offset))


def in_senders_zone(value: Any, zone: str) -> Any:
    """A time that has no zone gets the one that its sender names. Other values stay as they are."""
    moment = value
    if isinstance(value, str) and ":" in value:
        with suppress(ValueError):
            moment = datetime.fromisoformat(value)
    is_local = isinstance(moment, datetime) and moment.tzinfo is None
    if not is_local:
        return value
    is_offset = zone.startswith(("+", "-"))
    return with_zone(moment, (datetime.strptime(zone, "%z").tzinfo or UTC) if is_offset else zone_named(zone))


def is_far_date(text: str, *, checks_days: bool) -> bool:
    """Whether `text` is a database's spelling of a date such as `infinity`, `0044-03-15 BC` or `2024-00-00`.

    A database that `checks_days` is also left to judge February 30, which MariaDB can be set to take.
    """
    if not (found := _MOMENT.fullmatch(text)):
        return text in _ENDLESS
    year, month, day = int(found["year"]), int(found["rest"][1:3]), int(found["rest"][4:6])
    if found["bc"] or not 1 <= year <= 9999 or 0 in (month, day):
        return True
    try:
        datetime(year, month, day)
    except ValueError:
        return checks_days
    return False


def moved_to_zone(text: str, zone: tzinfo, suffix: str = "") -> str:
    """A moment of any year, as the local time in `zone` followed by `suffix`. One without a zone stays as it is."""
    if not (found := _MOMENT.fullmatch(text)):
        return text
    year = 1 - int(found["year"]) if found["bc"] else int(found["year"])
    # Python does the arithmetic in a year that has the same calendar, and the same rules for the zone.
    stand_in = year if 1 < year < 9999 else year % _CYCLE_YEARS + (_CYCLE_YEARS if year <= 1 else 9200)
    try:
        moment = datetime.fromisoformat(f"{stand_in:04}{found['rest']}")
    except ValueError:
        return text
    if moment.tzinfo is None:
        return text
    local = moment.astimezone(zone)
    year += local.year - stand_in
    fraction = f".{local.microsecond:06}".rstrip("0").rstrip(".")
    return f"{max(year, 1 - year):04}-{local:%m-%d %H:%M:%S}{fraction}{suffix}{' BC' if year < 1 else ''}"


def in_utc(text: str) -> str:
    """A moment of any year, as PostgreSQL spells it in UTC."""
    return moved_to_zone(text, UTC, "+00")


def read_span(text: str) -> Decimal | None:
    """The seconds in a span such as `-838:59:59` or `P1DT2H`. None for other text, and for months, which vary."""
    if not (found := _CLOCK.fullmatch(text) or _DURATION.fullmatch(text)):
        return None
    parts = found.groupdict()
    seconds = sum((Decimal(parts.get(unit) or 0) * size for unit, size in _SECONDS_IN.items()), Decimal())
    return -seconds if found["sign"] else seconds


def spell_span(seconds: Decimal) -> str:
    """As MariaDB spells a TIME."""
    whole_minutes, rest = divmod(abs(seconds), 60)
    hours, minutes = divmod(int(whole_minutes), 60)
    return f"{'-' if seconds < 0 else ''}{hours:02}:{minutes:02}:{rest:09.6f}".removesuffix(".000000")
