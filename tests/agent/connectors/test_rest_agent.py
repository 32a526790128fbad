"""An agent on an API whose listing is filtered, and whose adds may be queued or turned away."""

import pytest

import zspa
from tests.agent.world import PEOPLE, insert, publishes, receives
from tests.loopback_api import Reply, Store, serving
from zspa.agent.connectors.base import Solution, open_connector

MATCHES = pytest.mark.parametrize("match", ["", 'match = ["email"]'], ids=["unmatched", "matched"])


class Shop(Store):
    """Lists only those in the city that the query names. `instead(call)` may answer in its place."""

    def __call__(self, call):
        if reply := self.instead(call):
            return reply
        if "city" in call.query:
            return [record for record in self.records.values() if record["city"] == call.query["city"]]
        return super().__call__(call)

    def instead(self, call):
        return None

    @property
    def emails(self):
        return sorted(record["email"] for record in self.records.values())


@pytest.fixture
def shop(world, monkeypatch):
    monkeypatch.setattr("zspa.agent.connectors.rest.client.PAUSE_AFTER_FAULT_SECONDS", 0)
    monkeypatch.setattr("zspa.agent.connectors.rest.writing.PAUSES_FOR_A_WRITE_TO_SHOW", ())
    with serving(shop := Shop()) as api:
        solution = Solution(api.url, world.folder, options={"query": {"city": "C"}})
        shop.join = lambda blocks: world.add("shop", "", blocks, lambda _: open_connector(solution))
        yield shop


def both_ways(world, shop, allow=("add", "update", "delete")):
    crm = world.add("crm", PEOPLE + insert("ann", "bo", "cy"), publishes("people") + receives("people", allow=allow))
    shop.agent = shop.join(publishes("people") + receives("people"))
    world.settle()
    return crm


def emails(crm):
    return [email for (email,) in crm.query("SELECT email FROM people ORDER BY 1")]


def test_a_record_that_leaves_the_query_is_deleted_and_comes_back(world, shop):
    crm = both_ways(world, shop)
    shop.records["2"]["city"] = "Elsewhere"
    world.settle()
    assert (emails(crm), shop.emails) == (["ann", "cy"], ["ann", "bo", "cy"])
    shop.records["2"]["city"] = "C"
    world.settle()
    assert emails(crm) == shop.emails == ["ann", "bo", "cy"]


def test_records_that_are_added_outside_the_query_are_no_deletes(world, shop):
    crm = both_ways(world, shop)
    crm.edit(insert("di", "ed", "flo", city="Elsewhere"))
    world.settle()
    shop.agent.restart()
    crm.edit("UPDATE people SET email = 'diana' WHERE email = 'di'")
    world.settle()
    assert emails(crm) == shop.emails == ["ann", "bo", "cy", "diana", "ed", "flo"] and not shop.agent.held()
    del shop.records["5"]
    world.settle()
    assert "ed" not in emails(crm)


def test_an_edit_to_a_record_that_left_the_query_makes_no_twin(world, shop):
    crm = both_ways(world, shop, allow=("add", "update"))
    shop.records["2"]["city"] = "Elsewhere"
    world.settle()
    for email in "bob", "bobby":
        crm.edit(f"UPDATE people SET email = '{email}' WHERE id = 2")
        world.settle()
        assert emails(crm) == shop.emails == ["ann", email, "cy"]


@MATCHES
@pytest.mark.parametrize("is_done_at_once", [True, False])
def test_a_queued_add_is_sent_once_and_stops_no_other(world, shop, match, is_done_at_once):
    queued = []

    def queue(call):
        if b"bo" not in call.body:
            return None
        queued.append(call)
        if is_done_at_once:
            Store.__call__(shop, call)
        return Reply(202, None, {"Location": "/jobs/1"})

    shop.instead = queue
    world.add("crm", PEOPLE + insert("ann", "bo", "cy"), publishes("people"))
    agent = shop.join(receives("people", match))
    world.settle()
    assert shop.emails == (["ann", "bo", "cy"] if is_done_at_once else ["ann", "cy"])
    assert (len(queued), len(agent.held()), agent.dead) == (1, 0 if is_done_at_once else 1, [])


@MATCHES
@pytest.mark.parametrize("status", [401, 423, 503])
def test_an_add_that_is_always_turned_away_is_dead_lettered_unless_all_are(world, shop, match, status):
    shop.instead = lambda call: call.method == "POST" and Reply(status)
    world.add("crm", PEOPLE + insert("ann", "bo", "cy"), publishes("people"))
    agent = shop.join(receives("people", match))
    with pytest.raises(zspa.Unreachable, match=str(status)):
        world.settle()
    shop.instead = lambda call: b"bo" in call.body and Reply(status)
    world.settle()
    assert (shop.emails, len(agent.dead), agent.held()) == (["ann", "cy"], 1, [])


@pytest.mark.parametrize(
    "reply", [Reply(429), Reply(403, {"error": "mailbox quota exceeded"}), Reply(409, None, {"Retry-After": 1})]
)
def test_a_quota_of_one_record_stops_no_other_and_that_of_all_is_waited_for(world, shop, reply, monkeypatch):
    monkeypatch.setattr("zspa.agent.connectors.rest.client.Client._wait_out_ban", lambda *_: None)
    shop.instead = lambda call: call.method == "POST" and reply
    world.add("crm", PEOPLE + insert("ann", "bo", "cy", "bob", "di"), publishes("people"))
    agent = shop.join(receives("people"))
    with pytest.raises(zspa.Unreachable, match="asks for a pause"):
        world.settle()
    assert agent.dead == []
    shop.instead = lambda call: b"bo" in call.body and reply
    world.settle()
    assert (shop.emails, len(agent.dead), agent.held()) == (["ann", "cy", "di"], 2, [])


def test_an_add_that_is_answered_with_an_existing_record_is_not_linked_to_it(world, shop):
    shop.instead = lambda call: b'"Al"' in call.body and Reply(200, shop.records["1"])
    crm = world.add("crm", PEOPLE + insert("family", name="Ann") + insert("family", name="Al"), publishes("people"))
    agent = shop.join(receives("people"))
    world.settle()
    crm.edit("UPDATE people SET city = 'Elsewhere' WHERE name = 'Al'")
    world.settle()
    assert list(shop.records.values()) == [{"id": 1, "email": "family", "name": "Ann", "city": "C"}]
    assert "answered with another record's row" in agent.reasons[0]


def test_a_table_whose_listing_fails_from_the_start_stops_no_other(world):
    with serving(lambda call: [{"id": 1, "email": "ann"}] if call.path == "/people" else Reply(500)) as api:
        solution = Solution(api.url, world.folder, published=frozenset({"people", "broken"}))
        blocks = publishes("people").replace("people", "broken").replace("Person", "Broken") + publishes("people")
        agent = world.add("shop", "", blocks, lambda _: open_connector(solution))
        assert sum(agent.engine.look_at("people")) == 1
        with pytest.raises(zspa.Unreachable, match="broken is 500"):
            list(agent.engine.look_at("broken"))
