"""What any release has stored opens in this one. `scripts/sample-state` makes a release's sample."""

from importlib.metadata import version

import pytest

from tests.backup.sample import SAMPLES, move, move_broker, people, unpack, upgraded
from tests.sites import free_port, wait_until

every_sample = pytest.mark.parametrize("sample", sorted(SAMPLES.glob("*.tar.xz")), ids=lambda path: path.name)


def test_this_version_has_its_sample():
    assert (SAMPLES / f"{version('zspa')}.tar.xz").exists()


@every_sample
def test_the_state_of_an_earlier_release_carries_on_where_it_stopped(make_site, sample):
    port = free_port()
    office, shop = (upgraded(sample, make_site(name), port) for name in ("office", "shop"))
    launchers = office.run(), shop.run()
    agreed = {"ann": "In the trigger log", "bo": "Lyon", "at the broker": "Graz", "in the outbox": "Porto"}
    wait_until(lambda: people(shop) == agreed and people(office) == agreed | {"dead letter": "Atlantis"})

    # With its match column changed too, only the link in the ledger can find the row.
    shop.edit("people.db", "UPDATE people SET email = 'bob' WHERE email = 'bo'")
    move(office, "ann", "Nice")
    wait_until(lambda: "bob" in people(office) and people(shop)["ann"] == "Nice")
    assert people(office) == people(shop) | {"dead letter": "Atlantis"}
    # Whatever was published again would be discarded as nothing new.
    for site, agent in (office, "crm"), (shop, "till"):
        [status] = site.json("status", agent, status=None)
        assert [each["discarded"] for each in status["details"]["subscriptions"]] == [{}]

    [letter] = shop.json("dead-letters", "list")
    assert "Atlantis" in shop.node("dead-letters", "show", letter["id"]).stdout
    assert office.node("call", "greeting", "Ann", "--client", "7", "--live-time", "60").stdout == "Hello, Ann\n"
    office.node("publish", "hq/notes", "carried too", "--subject", "Again")
    assert "carried too" in office.node("tail", "annex/notes", "--subject", "Again", "--count", "1").stdout
    assert not any("lost" in launcher.stderr or "ERROR" in launcher.stderr for launcher in launchers)


@every_sample
def test_the_backup_of_an_earlier_release_is_restored(make_site, sample):
    shop = unpack(sample, make_site("shop"))
    restored = {each["name"]: each["id"] for each in shop.json("restore", "backup")}
    move_broker(shop, free_port())
    [status] = shop.json("status", status=1)
    assert status["details"]["id"] == restored["till"]
    assert "trust confirm till crm" in " ".join(status["attention"])
