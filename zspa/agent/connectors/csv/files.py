"""One CSV file on disk: read only once it is at rest, and replaced in one step."""

import os
import re
import shutil
import time
from contextlib import suppress
from pathlib import Path

import webencodings

from zspa.agent.connectors.base import Rejected
from zspa.agent.connectors.csv.options import CsvOptions
from zspa.agent.connectors.csv.replacing import being_written, create, replace, require_no_writer
from zspa.agent.connectors.csv.spare import Spare, former_of
from zspa.errors import ConfigError, Unreachable

MAX_BYTES = 256 * 2**20
_BYTE_ORDER_MARK = re.compile(b"\xef\xbb\xbf|\xff\xfe|\xfe\xff|")

Stamp = tuple[int, ...]
"""Differs once a file has been written. It is empty for a file that is not there."""


class CsvFile:
    def __init__(self, path: Path, options: CsvOptions) -> None:
        self.path = path
        self._options = options
        self._mark, self._codec = b"", webencodings.decode(b"", options.encoding)[1].codec_info
        self._at_rest: Stamp = ()
        self._spare = Spare()

    def stamp(self) -> Stamp:
        try:
            status = self.path.stat()
        except FileNotFoundError:
            return ()
        return status.st_mtime_ns, status.st_ctime_ns, status.st_size, status.st_ino

    def rested_stamp(self) -> Stamp:
        """The stamp, after waiting for as long as it takes to see that nobody is in the middle of writing."""
        if (stamp := self.stamp()) and stamp != self._at_rest:
            if (left := stamp[0] / 1e9 + self._options.settle - time.time()) > 0:
                time.sleep(min(left, self._options.settle))
            self.require_unchanged(stamp)
            self._at_rest = stamp
        return stamp

    def require_unchanged(self, stamp: Stamp) -> None:
        if self.stamp() != stamp:
            raise being_written(self.path)

    def read(self, stamp: Stamp) -> str:
        with self.path.open("rb") as file:
            if os.fstat(file.fileno()).st_size > MAX_BYTES:
                raise ConfigError(f"{self.path} is larger than {MAX_BYTES >> 20} MiB, the limit; use a database")
            content = file.read()
        self.require_unchanged(stamp)
        try:
            text, encoding = webencodings.decode(content, self._options.encoding, errors="strict")
        except UnicodeDecodeError as error:
            if error.encoding != "utf-8" or not _is_mostly_utf8(content):
                raise self._undecodable(error) from None
            # Only the cells with a broken character are unreadable. Saving the file leaves their bytes as they are.
            text, encoding = webencodings.decode(content, self._options.encoding, errors="surrogateescape")
        self._mark, self._codec = _BYTE_ORDER_MARK.findall(content, 0, 3)[0], encoding.codec_info
        return text

    def require_fit(self, text: str) -> None:
        try:
            self._codec.encode(text)
        except UnicodeEncodeError as error:
            lacking = text[error.start : error.end][:20]
            raise Rejected(f"{self.path} is in {self._codec.name}, which lacks {lacking!r}; save it as UTF-8") from None

    def require_closed(self) -> None:
        """By the programs that would write to it. Readers do not count."""
        target = self.path.resolve()
        if any(target.with_name(lock.format(target.name)).exists() for lock in (".~lock.{}#", "~${}")):
            raise Unreachable(f"{self.path} is open in a spreadsheet, which would save over what is written now")
        with suppress(FileNotFoundError):
            require_no_writer(target)

    def save(self, text: str, stamp: Stamp, *, adding: bool) -> Stamp:
        """Make `text` the content, unless another program has written since `stamp`, or is about to.

        The file's owner and mode stay. With `adding`, the text follows what the last save left.
        """
        target, content = self.path.resolve(), self._codec.encode(text, "surrogateescape")[0]
        before = target.stat() if adding else None
        self._require_room(len(content) + (before.st_size if before else len(self._mark)))
        self.require_closed()
        target.parent.mkdir(parents=True, exist_ok=True)
        draft, is_spare_kept = target.with_name(f".{target.name}.zspa-draft"), False
        draft.unlink(missing_ok=True)
        try:
            written = self._write(draft, target, content, exists=bool(stamp), adding=adding)
            if stamp:
                replace(target, draft, former_of(target), lambda: self.require_unchanged(stamp))
            else:
                create(target, draft)
            # Renaming changes the ctime alone. Any other difference is somebody's save, which must not pass for ours.
            self._at_rest = written.st_mtime_ns, *self.stamp()[1:2], written.st_size, written.st_ino
            is_spare_kept = before is not None and self._spare.keep(target, before, content)
        finally:
            draft.unlink(missing_ok=True)
            if not is_spare_kept:
                self._spare.discard(target)
        return self._at_rest

    def close(self) -> None:
        with suppress(OSError):
            self._spare.discard(self.path.resolve())

    def _write(self, draft: Path, target: Path, content: bytes, *, exists: bool, adding: bool) -> os.stat_result:
        spare = self._spare.take(draft) if adding else None
        with spare or draft.open("xb") as file:
            self._spare.discard(target)
            if exists:
                _take_after(target, draft)
            if not adding:
                file.write(self._mark)
            elif not spare:
                with target.open("rb") as present:
                    shutil.copyfileobj(present, file)
            file.write(content)
            file.flush()
            os.fsync(file.fileno())
        return draft.stat()

    def _require_room(self, size: int) -> None:
        if size > MAX_BYTES:
            raise Unreachable(
                f"{self.path} would grow past {MAX_BYTES >> 20} MiB, the limit, so the records wait; "
                "make room in it, or use a database"
            )

    def _undecodable(self, error: UnicodeDecodeError) -> Exception:
        line = error.object.count(b"\n", 0, error.start) + 1
        if error.end == len(error.object):
            return Unreachable(f"{self.path}, line {line}: it ends inside a character, so it looks half-written")
        return ConfigError(
            f"{self.path}, line {line}: not {error.encoding.upper()} text; save it as CSV in UTF-8, or name its "
            'encoding, as options.encoding = "windows-1252" for Excel in western Europe and the Americas'
        )


def _is_mostly_utf8(content: bytes) -> bool:
    """Whether some characters are broken, as by a value cut to length, and the file is not in another encoding."""
    text = content.decode(errors="surrogateescape")
    broken = len(content) - len(text.encode(errors="ignore"))
    sound = len(text) - len(text.encode("ascii", errors="ignore")) - broken
    return sound > broken or text.startswith("\ufeff")


def _take_after(original: Path, draft: Path) -> None:
    shutil.copymode(original, draft)
    status = original.stat()
    # Anyone may pass a file to a group of their own, but only root to another owner.
    with suppress(PermissionError):
        os.chown(draft, -1, status.st_gid)
        os.chown(draft, status.st_uid, -1)
