"""The store on a real disk, which can fill up, lose writes and be wiped."""

import contextlib
import os
import sqlite3
from pathlib import Path

import msgspec

from brokers.native.server.clock import Reading
from brokers.native.server.store import Store
from zspa.errors import Damaged
from zspa.formats import Format

STORE_FILE = "store.sqlite"
RESERVE_BYTES = 8 * 2**20
"""Publishers leave this much free, and a spare file holds as much again in case others fill the disk."""
_PAGE_BYTES = 8192
_FREE_PAGES_KEPT = 128
_PAGES_PER_VACUUM = 2048
_HIGH_WATER_BYTES = 128
# Checkpoints stay on our thread: before SQLite 3.51.3, one beside a commit can corrupt the database.
_SETTINGS = f"""
PRAGMA page_size = {_PAGE_BYTES};
PRAGMA synchronous = FULL;
PRAGMA fullfsync = ON;
PRAGMA secure_delete = OFF;
PRAGMA wal_autocheckpoint = {RESERVE_BYTES // 2 // _PAGE_BYTES};
PRAGMA journal_size_limit = {RESERVE_BYTES};
"""
# It must not wait for a backup that is reading the store.
_CHECKPOINT = "PRAGMA busy_timeout = 0; PRAGMA wal_checkpoint(TRUNCATE); PRAGMA busy_timeout = 5000;"


class HighWater(msgspec.Struct):
    """Kept outside the database, because a damaged WAL drops its later commits without a word."""

    stored: int = 0
    clock: Reading | None = None


class DiskStore(Store):
    def __init__(self, folder: Path) -> None:
        self._folder = folder
        self._high_water_path, self._spare = folder / "high-water", folder / "spare"
        self._has_spare = False
        self.high_water = self._read_high_water()
        path = self.path = folder / STORE_FILE
        database = sqlite3.connect(path, isolation_level=None)
        try:
            database.executescript(_SETTINGS)
            if not database.execute("PRAGMA user_version").fetchone()[0]:
                if self._high_water_path.exists():
                    raise self.lost(f"{path} is missing or empty")
                # This cannot be set once the database is in WAL mode.
                database.execute("PRAGMA auto_vacuum = INCREMENTAL")
            database.execute("PRAGMA journal_mode = WAL")
            super().__init__(database, str(path))
        except BaseException:
            database.close()
            raise

    def lost(self, what: str) -> Damaged:
        return Damaged(
            f"{what}, though the broker has stored messages there; restore {self._folder} from a backup, "
            f"or delete {self._high_water_path} to accept the loss and carry on"
        )

    def has_room(self, size: int) -> bool:
        # Whatever is written exists twice for a while: in the WAL and in the database.
        return self._has_spare and self.free_bytes() >= RESERVE_BYTES + 2 * (self.uncommitted_bytes + size)

    def free_bytes(self) -> int:
        disk = os.statvfs(self._folder)
        return disk.f_bavail * disk.f_frsize

    def keep_spare(self) -> None:
        """Make the spare file if it is missing and there is room for it."""
        self._has_spare = self._spare.exists()
        if not self._has_spare and self.free_bytes() > 2 * RESERVE_BYTES:
            try:
                # Random, so that a compressing file system cannot store it in less.
                with self._spare.open("wb") as spare:
                    # In pieces, since the allocator would keep the memory of one large one.
                    spare.writelines(os.urandom(2**16) for _ in range(RESERVE_BYTES // 2**16))
                self._has_spare = True
            except OSError:
                release_spare(self._folder)

    def give_back_space(self) -> None:
        """Shrink the file by a step, if much of it is unused. Call it between transactions."""
        if self.value("PRAGMA freelist_count") > _FREE_PAGES_KEPT:
            # A step rewrites pages through the WAL, so on a nearly full disk it must be small.
            pages = _PAGES_PER_VACUUM if self.has_room(_PAGES_PER_VACUUM * _PAGE_BYTES) else _FREE_PAGES_KEPT
            # Only a script is run to its end; a statement would free a single page.
            self._database.executescript(f"PRAGMA incremental_vacuum({pages}); {_CHECKPOINT}")

    def raise_high_water(self, high_water: HighWater) -> None:
        """Written after the commits that it counts and not synced, so it may lag but is never ahead."""
        self.high_water = high_water
        with contextlib.suppress(OSError):
            descriptor = os.open(self._high_water_path, os.O_WRONLY | os.O_CREAT, 0o600)
            with os.fdopen(descriptor, "wb") as file:
                file.write(Format.HIGH_WATER.encode(high_water).ljust(_HIGH_WATER_BYTES))

    def close(self) -> None:
        self._database.close()

    def _read_high_water(self) -> HighWater:
        try:
            return Format.HIGH_WATER.decode(self._high_water_path.read_bytes(), HighWater, self._high_water_path)
        except (FileNotFoundError, msgspec.DecodeError):
            return HighWater()


def release_spare(folder: Path) -> None:
    """On a full disk even deleting rows fails. This makes room for that."""
    (folder / "spare").unlink(missing_ok=True)


def is_disk_full(error: sqlite3.Error) -> bool:
    return error.sqlite_errorcode in (sqlite3.SQLITE_FULL, sqlite3.SQLITE_IOERR_SHMSIZE)
