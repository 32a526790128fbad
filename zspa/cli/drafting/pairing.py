"""Which tables a draft covers, and which goes into which."""

from collections import defaultdict
from collections.abc import Callable, Collection, Iterable
from fnmatch import fnmatchcase

import msgspec

from zspa.cli.drafting.names import meaning, singular, squashed, thing, without_schema
from zspa.cli.drafting.survey import Side, key_of
from zspa.errors import Invalid
from zspa.kinds.mistakes import suggest

_LEAST_SHARED_COLUMNS = 3
# From the surest likeness of two names to the least sure.
_LIKENESSES: tuple[Callable[[str], str], ...] = (str, squashed, singular, lambda n: singular(without_schema(n)), thing)


class Pairing(msgspec.Struct):
    chosen: list[str] = []
    """The sender's tables that the draft is about."""
    pairs: dict[str, str] = {}
    """The receiver's table for each of the sender's that has one."""
    left_out: dict[str, str] = {}
    """The reason for each of the sender's other tables."""


def select(pattern: str, side: Side) -> list[str]:
    """The table of this very name, or else those that fit it as a pattern, in any letter case."""
    if pattern in side.tables:
        return [pattern]
    names = [name for name in side.tables if fnmatchcase(name.casefold(), pattern.casefold())]
    if not names:
        raise Invalid(f"--table: {side.agent} has no table {pattern!r}; {suggest(pattern, side.tables)}")
    return names


def choose(source: Side, options: Collection[str]) -> list[str]:
    """The sender's tables that the values of `--table` ask for. A view repeats their rows, so it must be named."""
    if not options:
        return [name for name, table in source.tables.items() if not table.is_view]
    chosen = set()
    for option in options:
        pattern, _ = _halves(option, source)
        names = select(pattern, source)
        chosen |= {name for name in names if not source.tables[name].is_view or _is_name(pattern, names)}
    return [name for name in source.tables if name in chosen]


def pair(source: Side, target: Side | None, options: Collection[str]) -> Pairing:
    pairing = Pairing(choose(source, options))
    for name in source.tables.keys() - set(pairing.chosen):
        is_view = source.tables[name].is_view
        pairing.left_out[name] = "a view is published only if --table names it" if is_view else "not named by --table"
    for name in pairing.chosen:
        if name in source.unreadable:
            pairing.left_out[name] = f"it cannot be read: {source.unreadable[name]}"
    halves = [_halves(option, source) for option in options]
    if target:
        _Pairer(source, target, pairing).pair([(one, other) for one, other in halves if other is not None])
    elif any(other is not None for _, other in halves):
        raise Invalid("--table: a pair needs both --from and --to; add --to, or name one table")
    return pairing


class _Pairer:
    def __init__(self, source: Side, target: Side, pairing: Pairing) -> None:
        self._source, self._target, self._pairing = source, target, pairing
        self._makes_tables = target.makes_tables and not target.tables
        # A table without a key is not published, so it must not take the place of one that is.
        self._keyed = {name for name in pairing.chosen if key_of(name, source.tables[name])}
        self._writable = [name for name, table in target.tables.items() if not table.is_view and table.columns]

    def pair(self, wanted: list[tuple[str, str]]) -> None:
        """Pairs of names come first, then pairs of patterns, then the tables for which nothing was said."""
        pairing, by_pattern = self._pairing, []
        for one, other in wanted:
            sources = select(one, self._source)
            targets = [other] if self._makes_tables else select(other, self._target)
            if _is_name(one, sources) and _is_name(other, targets):
                self._pair_as_told(sources[0], targets[0])
            elif self._makes_tables:
                raise Invalid(f"--table: a new file takes one table, so {one}={other} must be a pair of names")
            else:
                by_pattern.append((sources, targets))
        for sources, targets in by_pattern:
            self._pair_by_name(sources, targets)
        if self._makes_tables:
            return
        rest = set(pairing.chosen).difference(*(sources for sources, _ in by_pattern))
        # Another schema often belongs to another program, as `auth.users` does, so it is not written to unasked.
        schemas = {"", *map(_schema, rest)}
        nearby = [name for name in self._writable if self._target.makes_tables or _schema(name) in schemas]
        self._pair_by_name(rest, nearby)
        if len(self._source.tables) == len(self._target.tables) == len(nearby) == 1:
            # One file and one table leave no choice, whatever the file is called.
            alike = [name for name in self._unpaired(rest) if self._have_like_columns(name, nearby[0])]
            pairing.pairs |= dict.fromkeys(alike, nearby[0])
        for name in self._unpaired(pairing.chosen):
            pairing.left_out[name] = self._why_unpaired(name)

    def _pair_as_told(self, one: str, other: str) -> None:
        if not self._makes_tables and other not in self._writable:
            cause = "it is a view" if self._target.tables[other].is_view else "its columns are not known"
            raise Invalid(f"--table: nothing is received into {other}, as {cause}; name a table")
        if self._makes_tables and other in self._pairing.pairs.values():
            raise Invalid(f"--table: a new file takes one table, but {other} is named twice")
        if one not in self._pairing.left_out and self._pairing.pairs.setdefault(one, other) != other:
            raise Invalid(f"--table: {one} is paired twice; keep one pair, and add the other block with `learn`")

    def _pair_by_name(self, sources: Iterable[str], targets: Iterable[str]) -> None:
        """Where several tables fit equally well, none is paired."""
        pairs = self._pairing.pairs
        unpaired = set(self._unpaired(sources))
        free = set(targets).intersection(self._writable).difference(pairs.values())
        for likeness in _LIKENESSES:
            ours, theirs = _grouped(unpaired, likeness), _grouped(free, likeness)
            for name in ours.keys() & theirs.keys():
                if len(ours[name]) == len(theirs[name]) == 1:
                    pairs[ours[name][0]] = theirs[name][0]
                unpaired.difference_update(ours[name])
                free.difference_update(theirs[name])

    def _have_like_columns(self, one: str, other: str) -> bool:
        ours = {meaning(column, one) for column in self._source.tables[one].columns}
        theirs = {meaning(column, other) for column in self._target.tables[other].columns}
        return len(ours & theirs) >= _LEAST_SHARED_COLUMNS

    def _unpaired(self, names: Iterable[str]) -> list[str]:
        settled = self._pairing.pairs.keys() | self._pairing.left_out.keys()
        return [name for name in names if name in self._keyed and name not in settled]

    def _why_unpaired(self, name: str) -> str:
        taken = set(self._pairing.pairs.values())
        alike = [other for other in self._writable if thing(other) == thing(name) and other not in taken]
        if alike:
            return f"it may belong in {' or '.join(alike)}; if so, say --table '{name}={alike[0]}'"
        return f"{self._target.agent} has no free table of such a name; pair one with --table A=B"


def _halves(option: str, source: Side) -> tuple[str, str | None]:
    one, sign, other = option.partition("=")
    if not sign or option in source.tables:
        return option, None
    if not one.strip() or not other.strip():
        raise Invalid(f"--table: {option!r} lacks a name; write a pair as SOURCE=TARGET")
    return one.strip(), other.strip()


def _is_name(pattern: str, names: list[str]) -> bool:
    return [pattern.casefold()] == [name.casefold() for name in names]


def _schema(table: str) -> str:
    return table.rpartition(".")[0].casefold()


def _grouped(names: Iterable[str], likeness: Callable[[str], str]) -> dict[str, list[str]]:
    groups = defaultdict(list)
    for name in names:
        groups[likeness(name) or name].append(name)
    return groups
