"""The version before the last of a file that only grows. With the rows that it lacks, it becomes the next version.

Appending to the file itself would show readers half a row, and copying it for each batch takes time in the square of
its size. So two files take turns under its name.
"""

import fcntl
import os
import signal
import sys
from contextlib import ExitStack, suppress
from pathlib import Path
from typing import BinaryIO

KEPT_FROM_BYTES = 8 * 2**20
"""A smaller file is copied in no time."""


class Spare:
    def __init__(self) -> None:
        self._path: Path | None = None
        self._state: tuple[int, ...] = ()
        self._lacking = b""

    def keep(self, target: Path, lacking: bytes) -> None:
        """`target` is about to be replaced by a file that has `lacking` at its end too."""
        if sys.platform == "linux" and (status := target.stat()).st_size >= KEPT_FROM_BYTES:
            # Not every file system has links.
            with suppress(OSError):
                _beside(target).hardlink_to(target)
                self._path, self._state, self._lacking = _beside(target), _state(status), lacking

    def take(self, draft: Path) -> BinaryIO | None:
        """Make it `draft`, equal to the present version and open at its end, unless anybody else has it."""
        path, self._path = self._path, None
        with suppress(OSError), ExitStack() as unless_taken:
            if path and sys.platform == "linux":
                file = unless_taken.enter_context(path.open("r+b"))
                # Only a file that nobody else has open gets a lease. The usual signal for its end would end us.
                fcntl.fcntl(file, fcntl.F_SETSIG, signal.SIGURG)
                fcntl.fcntl(file, fcntl.F_SETLEASE, fcntl.F_WRLCK)
                fcntl.fcntl(file, fcntl.F_SETLEASE, fcntl.F_UNLCK)
                if (status := os.fstat(file.fileno())).st_nlink == 1 and _state(status) == self._state:
                    file.seek(0, os.SEEK_END)
                    file.write(self._lacking)
                    path.replace(draft)
                    unless_taken.pop_all()
                    return file
        return None

    def discard(self, target: Path) -> None:
        """Also one that an agent left behind when it was killed."""
        self._path, self._lacking = None, b""
        _beside(target).unlink(missing_ok=True)


def _beside(target: Path) -> Path:
    return target.with_name(f".{target.name}.zspa-spare")


def _state(status: os.stat_result) -> tuple[int, ...]:
    return status.st_ino, status.st_size, status.st_mtime_ns
