"""A broker that is restored over its newer state."""

import asyncio
import signal

import psutil
import pytest

import zspa
from tests.sites import has_ended, wait_until


@pytest.fixture
def plant(site):
    site.configure("[broker.plant]")
    return site


def admit(site, name, *rights):
    async def join(invitation):
        async with zspa.Node(site.folder / name) as node:
            await node.join(invitation)

    asyncio.run(join(site.node("invite", name, *rights).stdout.strip()))


def members(site):
    return {member["name"]: member["publish"] for member in site.json("members", "list")}


def test_what_was_revoked_since_a_backup_stays_revoked_however_often_it_is_restored(plant, tmp_path):
    backup, launcher = str(tmp_path / "backup"), plant.run()
    for name in "gone", "limited", "pardoned", "replaced":
        admit(plant, name, "--publish", "orders", "--publish", "prices")
    plant.node("members", "revoke", "pardoned", "--publish", "prices")
    plant.node("members", "grant", "pardoned", "--publish", "prices")
    plant.node("backup", backup)
    plant.node("members", "revoke", "gone")
    plant.node("members", "revoke", "limited", "--publish", "prices")
    plant.node("invite", "replaced", "--replace")
    # Killed, so that the revocations are only in the write-ahead log.
    broker = psutil.Process(plant.pid("plant"))
    broker.suspend()
    launcher.stop(signal.SIGKILL)
    broker.kill()
    wait_until(lambda: has_ended(broker))

    for _ in range(2):
        assert "from gone, limited, replaced since then stays" in plant.node("restore", backup, "--replace").stderr
    assert members(plant) == {"limited": ["orders"], "pardoned": ["orders", "prices"]}


def test_what_was_revoked_and_given_back_since_a_backup_is_not_taken_again(plant, tmp_path):
    backup, launcher = str(tmp_path / "backup"), plant.run()
    for name in "moved", "narrowed", "pardoned", "regrouped":
        admit(plant, name, "--publish", "orders", "--publish", "prices")
    plant.node("backup", backup)
    admit(plant, "moved", "--replace")
    admit(plant, "regrouped", "--replace", "--group", "others")
    plant.node("members", "revoke", "narrowed")
    admit(plant, "narrowed", "--publish", "orders", "--publish", "stock")
    plant.node("members", "revoke", "pardoned", "--publish", "prices")
    plant.node("members", "grant", "pardoned", "--publish", "prices")
    launcher.stop()

    for _ in range(2):
        assert "from narrowed, regrouped since then stays" in plant.node("restore", backup, "--replace").stderr
        assert members(plant) == {
            "moved": ["orders", "prices"],
            "narrowed": ["orders"],
            "pardoned": ["orders", "prices"],
        }


def test_a_store_that_was_wiped_or_damaged_revokes_nobody(plant, tmp_path):
    backup, launcher = str(tmp_path / "backup"), plant.run()
    admit(plant, "shop", "--publish", "orders")
    launcher.stop()
    plant.node("backup", backup)
    for remains in b"", b"no database" * 100:
        (plant.folder / "state/plant/store.sqlite").write_bytes(remains)
        assert "whoever was revoked since then is back" in plant.node("restore", backup, "--replace").stderr
        assert members(plant) == {"shop": ["orders"]}
