"""Puts a draft in the place of a file that other programs write too.

No rename says "unless it has changed", so the replaced version keeps a name until it is known that nobody wrote to it.
"""

import logging
import os
import time
from collections.abc import Callable
from contextlib import suppress
from pathlib import Path

from zspa.agent.connectors.csv.leases import Writers
from zspa.errors import Unreachable
from zspa.identity.files import sync_folder

log = logging.getLogger(__name__)

State = tuple[int, ...]
"""Differs once a file has been written, but not for a new name."""


def state_of(status: os.stat_result) -> State:
    return status.st_mtime_ns, status.st_size, status.st_ino


def being_written(path: Path) -> Unreachable:
    return Unreachable(f"{path} is being written by another program")


def require_no_writer(target: Path) -> None:
    with target.open("rb") as file:
        if Writers(file, target.parent).seen():
            raise Unreachable(f"{being_written(target)}, which has it open; the records wait until that closes it")


def create(target: Path, draft: Path) -> None:
    try:
        target.hardlink_to(draft)
    except OSError:
        if target.exists():
            raise being_written(target) from None
        # Not every file system has links.
        draft.replace(target)
    draft.unlink(missing_ok=True)
    sync_folder(target.parent)


def replace(target: Path, draft: Path, former: Path, require_unchanged: Callable[[], None]) -> None:
    """The replaced version is left as `former`, if a link can be made."""
    ours = state_of(draft.stat())
    with target.open("rb") as file:
        writers, before = Writers(file, target.parent), state_of(os.fstat(file.fileno()))
        require_unchanged()
        with suppress(OSError):
            former.hardlink_to(target)
        # A file that is renamed to `target` after this look leaves no trace, so nothing else may come between.
        if writers.seen() or state_of(target.stat()) != before:
            raise being_written(target)
        draft.replace(target)
        # This also gives a program that has only just looked the name up the time to reach the file.
        sync_folder(target.parent)
        if writers.seen() or state_of(os.fstat(file.fileno())) != before:
            _put_back(former, target, ours)
            raise being_written(target)


def _put_back(former: Path, target: Path, ours: State) -> None:
    if not former.exists():
        log.warning("%s was replaced just as another program wrote to it; have that program save it again", target)
    elif _is_untouched(target, ours):
        former.replace(target)
    else:
        aside = former.replace(target.with_name(f"{target.name}.zspa-displaced-{time.time_ns()}"))
        log.warning("%s was written both before and after it was replaced; look for missing rows in %s", target, aside)
    sync_folder(target.parent)


def _is_untouched(path: Path, state: State) -> bool:
    with suppress(OSError, Unreachable):
        require_no_writer(path)
        return state_of(path.stat()) == state
    return False
