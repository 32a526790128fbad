"""Takes from the members in a restored store what the store that it replaces had taken from them since."""

import sqlite3
from contextlib import closing
from pathlib import Path

from brokers.native.server.disk import STORE_FILE
from brokers.native.server.members import Member, Revocation, without
from brokers.native.server.store import Store
from zspa.bus.administration import Rights
from zspa.errors import Error


def carry_revocations(former: Path, restored: Path) -> list[str]:
    """Both are a broker's folder. Returns the names of the members who lose something."""
    path = restored / STORE_FILE
    revocations, latest = _read(former / STORE_FILE)
    if not revocations or not path.exists():
        return []
    try:
        with closing(sqlite3.connect(path, isolation_level=None)) as database:
            store = Store(database, str(path))
            names = _revoke(store, revocations, latest)
            store.commit()
    except sqlite3.Error as error:
        raise Error(f"cannot write to {path}: {error}; nothing was restored, so check the disk") from None
    return names


def _read(path: Path) -> tuple[list[Revocation], dict[str, Member]]:
    try:
        with closing(sqlite3.connect(f"{path.absolute().as_uri()}?mode=ro", uri=True)) as database:
            store = Store(database, str(path))
            return list(store.load("revocation", Revocation).values()), _members_by_key(store)
    except (sqlite3.Error, Error):
        # Its loss may well be the reason for the restore.
        return [], {}


def _members_by_key(store: Store) -> dict[str, Member]:
    return {member.key: member for member in store.load("member", Member).values()}


def _revoke(store: Store, revocations: list[Revocation], latest: dict[str, Member]) -> list[str]:
    """What a member has in `latest` was given back, and so is not taken."""
    known = set(store.load("revocation", Revocation).values())
    members, names = _members_by_key(store), set()
    for revocation in revocations:
        if revocation in known:
            continue
        # Kept even if it concerns nobody here, since another backup may be restored over this one.
        revocation.keep(store)
        if not (member := members.get(revocation.key)):
            continue
        same = latest.get(member.key)
        if same and (same.name, same.group) != (member.name, member.group):
            same = None
        if revocation.rights is None and not same:
            store.forget("member", members.pop(member.key).id)
            names.add(member.name)
            continue
        taken = without(revocation.rights or member.rights, same.rights if same else Rights())
        if (left := without(member.rights, taken)) != member.rights:
            member.rights = left
            store.save("member", member.id, member)
            names.add(member.name)
    return sorted(names)
