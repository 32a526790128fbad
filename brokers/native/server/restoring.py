"""Takes from the members in a restored store what the store that it replaces had taken from them since."""

import sqlite3
from contextlib import closing
from pathlib import Path

from brokers.native.server.disk import STORE_FILE
from brokers.native.server.members import Member, Revocation
from brokers.native.server.store import Store
from zspa.errors import Error


def carry_revocations(former: Path, restored: Path) -> list[str]:
    """Both are a broker's folder. Returns the names of the members who lose something."""
    path = restored / STORE_FILE
    if not (revocations := _revocations_in(former / STORE_FILE)) or not path.exists():
        return []
    try:
        with closing(sqlite3.connect(path, isolation_level=None)) as database:
            store = Store(database, str(path))
            names = _revoke(store, revocations)
            store.commit()
    except sqlite3.Error as error:
        raise Error(f"cannot write to {path}: {error}; nothing was restored, so check the disk") from None
    return names


def _revocations_in(path: Path) -> list[Revocation]:
    try:
        with closing(sqlite3.connect(f"{path.absolute().as_uri()}?mode=ro", uri=True)) as database:
            return list(Store(database, str(path)).load("revocation", Revocation).values())
    except (sqlite3.Error, Error):
        # Its loss may well be the reason for the restore.
        return []


def _revoke(store: Store, revocations: list[Revocation]) -> list[str]:
    known = set(store.load("revocation", Revocation).values())
    members = {member.key: member for member in store.load("member", Member).values()}
    names = set()
    for revocation in revocations:
        if revocation in known:
            continue
        # Kept even if it concerns nobody here, since another backup may be restored over this one.
        revocation.keep(store)
        if not (member := members.get(revocation.key)):
            continue
        names.add(member.name)
        if revocation.rights is None:
            store.forget("member", members.pop(member.key).id)
        else:
            member.rights = member.rights_without(revocation.rights)
            store.save("member", member.id, member)
    return sorted(names)
