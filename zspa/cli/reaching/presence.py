"""How the launcher, hosts and commands of one machine see each other: through file locks, which die with them."""

import asyncio
import fcntl
import os
import time
from contextlib import suppress
from pathlib import Path
from typing import Self

import msgspec

from zspa.errors import Error, InUse
from zspa.identity.folder import FolderLock

POLL_SECONDS = 0.02
HANDOVER_SECONDS = 5
"""How long a folder's holder has to leave, or to show that it is a command that hosts the actor."""
_LAST_ANSWER_SECONDS = 60
_PID_BYTES = 16
_ROLE_BYTES = 4096
_TROUBLE_CHARACTERS = 650
"""They fit even if JSON spells each with six bytes."""


class LockFile:
    """An open file that can be locked, shared or alone, until it is closed."""

    def __init__(self, folder: Path, name: str, purpose: str = "as a state folder") -> None:
        try:
            folder.mkdir(mode=0o700, parents=True, exist_ok=True)
            self._descriptor = os.open(folder / name, os.O_RDWR | os.O_CREAT, 0o600)
        except OSError as error:
            raise Error(f"cannot use {folder} {purpose}: {error.strerror}") from None

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *details: object) -> None:
        os.close(self._descriptor)

    def take(self, *, shared: bool) -> bool:
        try:
            fcntl.flock(self._descriptor, (fcntl.LOCK_SH if shared else fcntl.LOCK_EX) | fcntl.LOCK_NB)
        except BlockingIOError:
            return False
        return True

    async def wait(self, *, shared: bool) -> None:
        while not self.take(shared=shared):
            await asyncio.sleep(POLL_SECONDS)

    def read(self, size: int) -> bytes:
        return os.pread(self._descriptor, size, 0)

    def write(self, content: bytes) -> None:
        """Overwrite in place, which needs no room on a full disk."""
        os.pwrite(self._descriptor, content, 0)


class Standing(msgspec.Struct, frozen=True):
    """What a launcher says of one of its actors."""

    is_meant_to_run: bool = False
    restarts: int = 0
    trouble: str = ""
    is_silent: bool = False
    """Its process seems to hang, and is killed if that lasts."""
    is_unfinished: bool = False
    """`run --once` has started it, and has not yet noted how that ended."""


class Role(LockFile):
    """Something that one process at a time does for an actor, and that others can look up."""

    def sign(self, standing: Standing | None = None) -> None:
        said = standing and msgspec.structs.replace(standing, trouble=standing.trouble[:_TROUBLE_CHARACTERS])
        self.write((f"{os.getpid():<{_PID_BYTES}}".encode() + msgspec.json.encode(said or {})).ljust(_ROLE_BYTES))

    def holder(self) -> int | None:
        """The id of the process that has the role, if any has. Looking locks the file, so close it at once."""
        return None if self.take(shared=True) else int(self.read(_PID_BYTES).strip() or 0)

    def standing(self) -> Standing:
        """As its present or last holder has signed it."""
        with suppress(msgspec.DecodeError):
            return msgspec.json.decode(self.read(_ROLE_BYTES)[_PID_BYTES:], type=Standing)
        return Standing()


class Presence:
    """Who does what with one actor's folder."""

    def __init__(self, folder: Path) -> None:
        self.folder = folder

    def launching(self) -> Role:
        """Held by `run` from its start to its end. No command hosts the actor meanwhile."""
        return Role(self.folder, "launching.lock")

    def serving(self) -> Role:
        """Held by the actor's host while its `Contact` is good."""
        return Role(self.folder, "serving.lock")

    def asking(self) -> LockFile:
        """Shared by commands during each question. A command that hosts the actor waits for them before it leaves."""
        return LockFile(self.folder, "asking.lock")

    @property
    def launcher(self) -> int | None:
        with self.launching() as role:
            return role.holder()

    @property
    def host(self) -> int | None:
        with self.serving() as role:
            return role.holder()

    @property
    def standing(self) -> Standing:
        with self.launching() as role:
            return role.standing()

    @property
    def trouble(self) -> str:
        """Why the launcher fails to start the actor, or to keep it running, if it does."""
        return "" if self.launcher is None else self.standing.trouble

    @property
    def is_silent(self) -> bool:
        return self.launcher is not None and self.standing.is_silent

    @property
    def abandoned(self) -> bool:
        """Whether the last `run` ended without being told to: it was killed, lost power, or could not start."""
        return self.launcher is None and self.standing.is_meant_to_run

    @property
    def was_cut_short(self) -> bool:
        """Whether the last `run --once` ended without a word: it was killed, lost power, or met a full disk."""
        return self.launcher is None and self.standing.is_unfinished

    async def claim(self, launching: Role) -> None:
        """Become the actor's launcher. What the last one said of it stands until this one says otherwise."""
        # Whoever merely looks holds the lock too, but shared and for an instant.
        while not launching.take(shared=False):
            if (other := self.launcher) is not None:
                raise InUse(
                    f"{self.folder.name} is already running: its state folder {self.folder} is in use by process "
                    f"{other}; stop that one, or set another `state`"
                )
            await asyncio.sleep(POLL_SECONDS)
        launching.sign(launching.standing())

    async def vacated(self) -> None:
        """Wait for a command that hosts the actor to notice the launcher's claim, and leave."""
        deadline = time.monotonic() + HANDOVER_SECONDS
        latest = time.monotonic() + _LAST_ANSWER_SECONDS
        while not (lock := await self.try_lock(deadline)):
            with self.asking() as asking:
                if self.host is not None or not asking.take(shared=False):
                    deadline = min(time.monotonic() + HANDOVER_SECONDS, latest)
        lock.release()

    async def try_lock(self, deadline: float) -> FolderLock | None:
        """The folder or, after a pause, None. Past the deadline it raises who has it."""
        try:
            return FolderLock(self.folder)
        except InUse:
            if time.monotonic() > deadline:
                raise
        await asyncio.sleep(POLL_SECONDS)
        return None
