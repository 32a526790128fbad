"""Writing small files so that neither a crash nor another user can see half of one."""

import os
import tempfile
from pathlib import Path

from zspa.errors import Forbidden

DRAFTS = "tmp*.draft"
"""What a crash may leave beside a file."""


def write_private(path: Path, content: bytes) -> None:
    """Replace `path` atomically and durably, with mode 0600."""
    path.parent.mkdir(mode=0o700, parents=True, exist_ok=True)
    descriptor, draft = tempfile.mkstemp(dir=path.parent, suffix=".draft")
    try:
        with os.fdopen(descriptor, "wb") as file:
            file.write(content)
            file.flush()
            os.fsync(descriptor)
        Path(draft).replace(path)
    finally:
        Path(draft).unlink(missing_ok=True)
    sync_folder(path.parent)


def sync_folder(path: Path) -> None:
    """Make a rename in it durable."""
    folder = os.open(path, os.O_RDONLY)
    try:
        os.fsync(folder)
    finally:
        os.close(folder)


def refuse_root(state: Path, witness: Path) -> None:
    """Files that root makes in `state` would lock out the user who runs the actors, and who owns `witness`."""
    if os.geteuid() == 0 and witness.exists() and (owner := witness.stat().st_uid):
        raise Forbidden(f"{state} belongs to user {owner}; run this as that user, with sudo -u '#{owner}'")
