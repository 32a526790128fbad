"""Which files of a state folder are worth keeping."""

import os
from collections.abc import Collection, Iterator, Mapping
from fnmatch import fnmatchcase
from pathlib import Path

from zspa.backup.manifest import ACTOR, SECRETS
from zspa.identity.files import DRAFTS
from zspa.identity.folder import PUBLIC_IDENTITY

_LOCKS = ("lock", "keyrings/*/lock", "*.lock")
_OF_ONE_RUN = (*_LOCKS, DRAFTS, f"*/{DRAFTS}", "contact.json", "workbench.json", "failed-run.json")
_BESIDE_A_DATABASE = ("-wal", "-shm", "-journal")


def lasting_files(folder: Path, transient: Collection[str] = ()) -> list[Path]:
    """`transient` has further patterns for paths within the folder."""
    patterns = *_OF_ONE_RUN, *transient
    paths = set(_walk(folder, ()))
    logs = {path.with_name(path.name + suffix) for path in paths for suffix in _BESIDE_A_DATABASE}
    return sorted(
        path
        for path in paths - logs
        if not any(fnmatchcase(path.relative_to(folder).as_posix(), pattern) for pattern in patterns)
    )


def state_files(state: Path, transient: Mapping[str, Collection[str]]) -> list[Path]:
    """Those of the actors that `transient` names, of former ones, and the file's secrets.

    Anything else there is not ours: the state folder may well be the one that holds the solutions.
    """
    former = [path.parent.name for path in state.glob(f"*/{PUBLIC_IDENTITY}") if ACTOR.fullmatch(path.parent.name)]
    names = dict.fromkeys([*transient, *former, SECRETS])
    return [path for name in names for path in lasting_files(state / name, transient.get(name, ()))]


def _walk(folder: Path, above: tuple[Path, ...]) -> Iterator[Path]:
    """Follows links, but not round in a circle. A folder that cannot be read raises."""
    if (real := folder.resolve()) in above:
        return
    try:
        entries = list(os.scandir(folder))
    except FileNotFoundError:
        return
    for entry in entries:
        if entry.is_dir():
            yield from _walk(Path(entry), (*above, real))
        elif entry.is_file():
            yield Path(entry)
