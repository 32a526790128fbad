"""The version before the last of a file that only grows. With the rows that it lacks, it becomes the next version.

Appending to the file itself would show readers half a row, and copying it for each batch takes time in the square of
its size. So two files take turns under its name.
"""

import os
import sys
from contextlib import ExitStack, suppress
from pathlib import Path
from typing import BinaryIO

from zspa.agent.connectors.csv.leases import is_ours_alone
from zspa.agent.connectors.csv.replacing import State, state_of

KEPT_FROM_BYTES = 8 * 2**20
"""A smaller file is copied in no time."""


class Spare:
    def __init__(self) -> None:
        self._path: Path | None = None
        self._state: State = ()
        self._lacking = b""

    def keep(self, target: Path, status: os.stat_result, lacking: bytes) -> bool:
        """The version with this `status` has been replaced by one that has `lacking` at its end too."""
        if is_of_use := sys.platform == "linux" and status.st_size >= KEPT_FROM_BYTES:
            self._path, self._state, self._lacking = former_of(target), state_of(status), lacking
        return is_of_use

    def take(self, draft: Path) -> BinaryIO | None:
        """Make it `draft`, equal to the present version and open at its end, unless anybody else has it."""
        path, self._path = self._path, None
        with suppress(OSError), ExitStack() as unless_taken:
            if path:
                file = unless_taken.enter_context(path.open("r+b"))
                if is_ours_alone(file) and (status := path.stat()).st_nlink == 1 and state_of(status) == self._state:
                    file.seek(0, os.SEEK_END)
                    file.write(self._lacking)
                    path.replace(draft)
                    unless_taken.pop_all()
                    return file
        return None

    def discard(self, target: Path) -> None:
        """Also one that an agent left behind when it was killed."""
        self._path, self._lacking = None, b""
        former_of(target).unlink(missing_ok=True)


def former_of(target: Path) -> Path:
    return target.with_name(f".{target.name}.zspa-spare")
