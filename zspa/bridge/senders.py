"""Who has lately used which id. A target sees only the bridge as sender, and would drop a second use without a word."""

import logging
import os
from collections.abc import Iterable, Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

import msgspec

from zspa.bus.message import DUPLICATE_SECONDS
from zspa.formats import Format
from zspa.identity.files import write_private

log = logging.getLogger(__name__)

_REMEMBERED_IDS = 100_000


class _Line(msgspec.Struct):
    since: float
    """When its generation began."""
    senders: dict[str, str] = {}


class RecentSenders:
    """It keeps two generations, each in a file with a line for each batch, since the target outlasts a restart."""

    def __init__(self, folder: Path) -> None:
        self._old_file, self._new_file = folder / "old", folder / "new"
        self._generations: tuple[_Line, _Line] | None = None
        self._has_warned = False

    def first_users(self, uses: Iterable[tuple[str, str]], now: float) -> list[str]:
        """For each id with its sender, who used that id first."""
        old, new = self._generations = self._aged(now)
        in_old, in_new, fresh = old.senders.get, new.senders.get, dict[str, str]()
        first = [in_new(id) or fresh.setdefault(id, in_old(id, sender)) for id, sender in uses]
        if fresh:
            new.senders |= fresh
            with self._writing():
                _append(self._new_file, _Line(new.since, fresh))
        return first

    def _aged(self, now: float) -> tuple[_Line, _Line]:
        old, new = self._generations or (_read(self._old_file), _read(self._new_file))
        if len(new.senders) >= _REMEMBERED_IDS or abs(now - new.since) > DUPLICATE_SECONDS:
            with self._writing():
                if new.senders:
                    self._new_file.replace(self._old_file)
                write_private(self._new_file, Format.BRIDGE_SENDERS.encode(_Line(now)))
            old, new = new if new.senders else old, _Line(now)
        return old if abs(now - old.since) <= 2 * DUPLICATE_SECONDS else _Line(0), new

    @contextmanager
    def _writing(self) -> Iterator[None]:
        """A full disk must not stop the bridge, since only its carrying may free that disk."""
        try:
            yield
        except OSError as error:
            if not self._has_warned:
                log.warning("cannot write %s, so a restart would forget who used which id: %s", self._new_file, error)
            self._has_warned = True


def _read(file: Path) -> _Line:
    whole = _Line(0)
    for stored in file.read_bytes().splitlines() if file.exists() else ():
        # A crash may cut a line short, but then its batch was not carried.
        with suppress(msgspec.DecodeError):
            line = Format.BRIDGE_SENDERS.decode(stored, _Line, file)
            whole.since = line.since
            whole.senders |= line.senders
    return whole


def _append(file: Path, line: _Line) -> None:
    with file.open("ab") as stream:
        stream.write(b"\n" + Format.BRIDGE_SENDERS.encode(line))
        stream.flush()
        os.fsync(stream.fileno())
