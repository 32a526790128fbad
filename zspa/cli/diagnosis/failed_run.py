"""What `run --once` has failed to do, kept in the actor's folder so that `status` knows of it afterwards."""

import time
from collections.abc import Collection, Sequence
from pathlib import Path

import msgspec

from zspa.formats import Format
from zspa.identity.files import write_private
from zspa.kinds.failures import ALL_WORK, Failure

FAILED_RUN_FILE = "failed-run.json"


class FailedRun(msgspec.Struct, frozen=True):
    time: float
    failures: list[Failure]

    @property
    def heading(self) -> str:
        return time.strftime("`run --once` failed at %Y-%m-%d %H:%M", time.localtime(self.time))


def recall(folder: Path) -> FailedRun | None:
    """The actor's last `run --once`, if that failed at work which has not succeeded since."""
    file = folder / FAILED_RUN_FILE
    try:
        return Format.FAILED_RUN.decode(file.read_bytes(), FailedRun, file)
    except FileNotFoundError:
        return None
    except msgspec.DecodeError:
        # The file is there only after a failure, so that much is still known.
        text = f"the cause is lost, since {file} is damaged; run it again"
        return FailedRun(file.stat().st_mtime, [Failure(ALL_WORK, text, text)])


def remember(folder: Path, failures: Sequence[Failure], when: float) -> None:
    """Replace what is remembered. With no failures, nothing is."""
    if failures:
        write_private(folder / FAILED_RUN_FILE, Format.FAILED_RUN.encode(FailedRun(when, list(failures))))
    else:
        (folder / FAILED_RUN_FILE).unlink(missing_ok=True)


def forget_all_but(folder: Path, unproven: Collection[str]) -> None:
    """Forget the failures of work that has succeeded since. `unproven` names the work that has not."""
    if run := recall(folder):
        # A failure of all work stands until all work has succeeded.
        standing = [one for one in run.failures if one.work in unproven or (unproven and one.work == ALL_WORK)]
        if standing != run.failures:
            remember(folder, standing, run.time)
