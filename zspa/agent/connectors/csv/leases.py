"""Linux's leases, which tell whether anybody else has a file open.

There are none on another user's file, on most network shares, or on macOS.
"""

import fcntl
import signal
import sys
import tempfile
from contextlib import suppress
from pathlib import Path
from typing import IO


def is_ours_alone(file: IO[bytes]) -> bool:
    """False too if there is no telling."""
    with suppress(OSError):
        if sys.platform == "linux":
            _lease(file, fcntl.F_WRLCK)
            _lease(file, fcntl.F_UNLCK)
            return True
    return False


class Writers:
    """Those of a file that we have open for reading. Until we close it, whoever opens it for writing has to wait."""

    def __init__(self, file: IO[bytes], folder: Path) -> None:
        self._file, self._is_leased, self._came_first = file, False, False
        with suppress(OSError):
            try:
                if sys.platform == "linux":
                    _lease(file, fcntl.F_RDLCK)
                    self._is_leased = True
            except BlockingIOError:
                # NFS and SMB also answer so for a file that nobody has open.
                with tempfile.TemporaryFile(dir=folder, prefix=".zspa-") as unshared:
                    self._came_first = is_ours_alone(unshared)

    def seen(self) -> bool:
        """Whether one had the file open before us, or is waiting to open it."""
        if sys.platform == "linux" and self._is_leased:
            return fcntl.fcntl(self._file, fcntl.F_GETLEASE) != fcntl.F_RDLCK
        return self._came_first


def _lease(file: IO[bytes], kind: int) -> None:
    if sys.platform == "linux":
        # The usual signal for a lease's end would end us.
        fcntl.fcntl(file, fcntl.F_SETSIG, signal.SIGURG)
        fcntl.fcntl(file, fcntl.F_SETLEASE, kind)
