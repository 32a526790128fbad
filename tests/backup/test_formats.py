"""Every store refuses a newer format by name, whatever its shape, and is left as it is."""

import sqlite3
from contextlib import closing
from importlib.metadata import version
from pathlib import Path

import msgspec
import pytest

from brokers.adapter.engine import Name
from brokers.adapter.pages import Binder
from tests.backup.sample import SAMPLES, upgraded
from tests.sites import free_port
from zspa.bridge.senders import RecentSenders
from zspa.cli.launching.workbenches import Entrance
from zspa.cli.reaching.presence import LockFile
from zspa.errors import Damaged
from zspa.formats import Format
from zspa.identity.secrets import FileSecrets
from zspa.kinds.contact import Contact

NEWER = b'{"format": 99, "of": ["another", "shape"]}'


def file(path):
    path.write_bytes(NEWER)


def secret(path):
    FileSecrets(path.parent).set(path.stem, NEWER)


def database(path):
    with closing(sqlite3.connect(path)) as connection:
        connection.execute("PRAGMA user_version = 99")


def trigger_log(path):
    with closing(sqlite3.connect(path)) as connection:
        [(log,)] = connection.execute("SELECT name FROM sqlite_master WHERE type = 'table' AND name GLOB 'zspa_*'")
        connection.execute(f"ALTER TABLE {log} RENAME TO {log.rpartition('_v')[0]}_v99")


IN_THE_SAMPLE = {
    Format.IDENTITY: ("state/hq/identity.json", file, "status hq"),
    Format.SECRET: ("state/.secrets/database.secret", file, "secrets list"),
    Format.MEMBERSHIPS: ("state/crm/secrets/domains.secret", secret, "status crm"),
    Format.KEYRING: ("state/crm/keyrings/hq/keyring.db", database, "status crm"),
    Format.KEYRING_KEY: ("state/crm/secrets/keyring.hq.secret", secret, "status crm"),
    Format.DOMAIN_MEMORY: ("state/crm/domains/local-hq.json", file, "status crm"),
    Format.LEDGER: ("state/crm/ledger.sqlite", database, "status crm"),
    Format.RESTORATION: ("state/hq/store.sqlite-restored", file, "status hq"),
    Format.TRIGGER_LOG: ("people.db", trigger_log, "triggers remove crm"),
    Format.BROKER_STORE: ("state/hq/store.sqlite", database, "status hq"),
    Format.HIGH_WATER: ("state/hq/high-water", file, "status hq"),
    Format.PORT: ("state/hq/port", file, "status hq"),
    Format.BRIDGE_HISTORY: ("state/uplink/histories/annex notes", file, "run --once hq annex uplink"),
    Format.PROXY_CACHE: ("state/cache/proxy.sqlite", database, "cache list"),
    Format.FAILED_RUN: ("state/hq/failed-run.json", file, "run --once hq"),
    Format.OPERATOR_KEY: ("state/.operator", file, "status hq"),
    Format.MANIFEST: ("backup/manifest.json", file, "restore backup"),
}
ELSEWHERE = {
    Format.CONTACT: lambda folder: (file(folder / "contact.json"), Contact.read(folder)),
    Format.WORKBENCH: lambda folder: (file(folder / "workbench.json"), Entrance.read(folder)),
    Format.BRIDGE_SENDERS: lambda folder: (file(folder / "new"), RecentSenders(folder).first_users([], 0)),
    Format.ENGINE_JOURNAL: lambda _: Binder(Name("orders", "billing"))._decode(msgspec.msgpack.encode([99, {}])),
}


@pytest.mark.parametrize("kind", Format, ids=lambda kind: kind.name.lower())
def test_a_newer_store_is_refused_by_name(make_site, tmp_path, kind):
    if kind in ELSEWHERE:
        with pytest.raises(Damaged, match=rf"\({kind.store}\) has format 99"):
            ELSEWHERE[kind](tmp_path)
        return
    office = upgraded(SAMPLES / f"{version('zspa')}.tar.xz", make_site("office"), free_port())
    place, make_newer, command = IN_THE_SAMPLE[kind]
    make_newer(path := office.folder / place)
    before = path.read_bytes()
    # The operator's key is replaced unless somebody holds it.
    with LockFile(office.folder / "state" if kind is Format.OPERATOR_KEY else tmp_path, ".operator") as key:
        key.take(shared=True)
        done = office.node(*command.split(), status=1)
    assert f"({kind.store}) has format 99, from a newer zspa" in " ".join((done.stdout + done.stderr).split())
    assert path.read_bytes() == before


def test_the_manual_lists_every_store_with_its_format():
    rows = [line.split(" | ") for line in (Path(__file__).parents[2] / "docs/backup.md").read_text().splitlines()]
    listed = {(row[0].removeprefix("| ").lower(), row[2]) for row in rows if len(row) == 4}
    assert listed >= {(kind.store, str(kind.version)) for kind in Format}
