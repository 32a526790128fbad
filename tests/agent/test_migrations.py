"""A ledger of an earlier format opens whole, and an upgrade has nothing published again."""

import json
import shutil
import sqlite3
import tarfile
from contextlib import closing

import msgspec
import pytest
from pydantic import create_model

from tests.agent.world import PEOPLE, Crash, insert, publishes, receives
from tests.backup.sample import SAMPLES
from zspa.agent.config.settings import Receive
from zspa.agent.ledger import migrations
from zspa.agent.ledger.ledger import Ledger
from zspa.agent.model.record import Hold, pack

TABLES = "tables", "records", "names", "outbox", "conflicts", "journal"


@pytest.fixture
def released(tmp_path):
    """The ledger of the shop in 0.1.0's sample, which has a message in its outbox."""
    with tarfile.open(SAMPLES / "0.1.0.tar.xz") as archive, (tmp_path / "old.ledger").open("wb") as file:
        [name] = [name for name in archive.getnames() if name.endswith("till/ledger.sqlite")]
        shutil.copyfileobj(archive.extractfile(name), file)
    return tmp_path / "old.ledger"


def query(path, sql, *parameters):
    with closing(sqlite3.connect(path, isolation_level=None)) as database:
        return database.execute(sql, parameters).fetchall()


def layout(path):
    sql = "SELECT m.name, c.name, c.type, c.pk FROM sqlite_master m, pragma_table_info(m.name) c ORDER BY 1, c.cid"
    return (
        query(path, sql),
        query(path, "SELECT name FROM sqlite_master ORDER BY 1"),
        query(path, "PRAGMA user_version"),
    )


def test_a_migrated_ledger_has_all_its_rows_and_the_layout_of_a_new_one(released, tmp_path):
    before = [query(released, f"SELECT * FROM {table}") for table in TABLES]
    for path in released, tmp_path / "new.ledger":
        Ledger(path, lambda: 0).close()
    assert [query(released, f"SELECT * FROM {table}") for table in TABLES] == before
    assert query(released, "SELECT count(*) FROM outbox") == [(1,)]
    assert layout(released) == layout(tmp_path / "new.ledger")


def test_a_migration_that_is_cut_short_leaves_the_earlier_format(released, monkeypatch):
    def dying(ledger):
        migrate(ledger)
        raise Crash

    migrate, before = migrations.MIGRATIONS[1], layout(released)
    monkeypatch.setitem(migrations.MIGRATIONS, 1, dying)
    with pytest.raises(Crash):
        Ledger(released, lambda: 0)
    assert layout(released) == before


def test_a_hold_keeps_its_content_under_its_new_name(released):
    hold = Hold(1, "reused key", "shop/Sale/7", "it came again", b"message")
    query(released, "INSERT INTO holds VALUES (5, 1.0, 1, ?, ?, 1, ?)", hold.name, hold.kind, pack(hold))
    with closing(Ledger(released, lambda: 0)) as ledger:
        assert ledger.holds.numbered() == {5: (1.0, msgspec.structs.replace(hold, kind="repeated id"))}


def asked_for_everything(member):
    member.engine.open()
    member.look()
    list(member.engine.republish())
    return member.engine.ledger.state.resync_wanted.values()


@pytest.mark.parametrize(("country", "asked"), [("Norway", []), ("Norge", ["people"])])
def test_blocks_that_were_remembered_with_their_defaults_are_unchanged(world, country, asked):
    def file(country):
        # The name "key" occurs in a block's full text, though the block does not use that table.
        lookups = f'lookups.key = {{ a = 1 }}\nlookups.lands = {{ NO = "{country}" }}\n'
        return lookups + receives("people", 'defaults = { name = "é" }', """city = "city | lookup('lands')" """)

    erp = world.add("erp", PEOPLE, file("Norway"))
    block = json.dumps(json.loads(erp.settings.receive[0].model_dump_json()), ensure_ascii=False, separators=(",", ":"))
    wording = block + "[('a', 1)][('NO', 'Norway')]"
    erp.downgrade("INSERT INTO facts VALUES ('receiving people', ?)", pack([wording]))
    erp.configure(file(country))
    assert asked_for_everything(erp) == asked


def test_a_setting_that_a_later_release_adds_changes_no_block(world):
    world.add("crm", PEOPLE + insert("a"), publishes("people"))
    erp = world.add("erp", PEOPLE, receives("people"))
    world.settle()
    later = create_model("Later", __base__=Receive, novelty=(int, 5))
    blocks = [later.model_validate(block.model_dump(by_alias=True)) for block in erp.settings.receive]
    erp.settings = erp.settings.model_copy(update={"receive": blocks})
    erp.restart()
    world.settle()
    assert world.traffic == 1
