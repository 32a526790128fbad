"""Agents that are in several domains. Here each topic is a domain of its own."""

import json

import pytest

from tests.agent.world import PEOPLE, insert, people, publishes, receives
from zspa.agent.ledger.state import PeerNote
from zspa.agent.model.messages import ReceivedMessage


def add(world, name, to, hears, rows="", publish="", alias=None):
    blocks = [publishes(f"{domain}/{domain}", publish, '["name"]') for domain in to]
    blocks += [receives(f"{domain}/{domain}", columns='name = "name"') for domain in hears]
    member = world.add(name, PEOPLE + rows, "".join(blocks))
    member.domains = dict.fromkeys([*to, *hears], alias or name)
    member.membership = lambda domain: (domain, member.domains[domain])
    member.own_names = lambda: list(member.domains.values())
    member.peers = lambda domain, topic: []
    member.restart()
    return member


def settle(world):
    for _ in range(10):
        before = world.traffic
        for member in world.members.values():
            member.look()
            for domain in member.domains:
                topic = world.topics.setdefault(domain, [])
                member.engine.take(domain, domain, topic[member.cursors[domain] :])
                member.cursors[domain] = len(topic)
            for domain, name in member.domains.items():
                while shipment := member.engine.ledger.outbox.first(domain):
                    world.topics[domain] += [
                        ReceivedMessage(m.id, m.subject, m.body, name, member.name) for m in shipment.messages
                    ]
                    member.engine.ledger.outbox.confirm(shipment)
            member.restart()
        if world.traffic == before:
            return
    raise AssertionError("the agents never fall silent")


def aliases(world, domain):
    return {alias for body in world.bodies(domain) for alias in body["$change"].get("aliases", ())}


def names(member):
    return sorted(name for _, name, _ in people(member))


def test_a_partner_hears_no_id_of_a_private_domain_and_both_ways_still_meet_one_record(world):
    crm = add(world, "crm", ["ours"], ["ours"], insert("a", name="Ann"))
    erp = add(world, "erp", ["ours", "theirs"], ["ours", "theirs"])
    erp.domains["theirs"] = "acme"
    shop = add(world, "shop", ["theirs"], ["theirs"], insert("b", name="Bob"))
    settle(world)
    for member in crm, erp, shop:
        member.edit(f"UPDATE people SET name = name || '-{member.name}'")
        settle(world)
    assert names(crm) == names(erp) == names(shop) == ["Ann-crm-erp-shop", "Bob-crm-erp-shop"]
    assert {alias.partition("/")[0] for alias in aliases(world, "theirs")} == {"acme", "shop"}
    assert {alias.partition("/")[0] for alias in aliases(world, "ours")} == {"crm", "erp"}

    for key in "1", "2":
        erp.engine.hear(PeerNote("theirs", "theirs", "shop", f"question {key}", json.dumps([f"Person/{key}"]).encode()))
    answers = [json.loads(memo.body) for memo in erp.engine.notes_due("theirs") if memo.kind.startswith("answer")]
    told = {name for answer in answers for ids in answer.values() for name in ids}
    assert told == {f"{solution}/Person/{key}" for solution in ("acme", "shop") for key in (1, 2)}


def test_an_id_that_came_by_way_of_another_is_passed_on_within_its_domain(world):
    add(world, "crm", ["first"], [], insert("a"))
    add(world, "erp", ["ours"], ["first"], publish="share_ids = true")
    add(world, "hub", ["ours", "theirs"], ["ours"])
    settle(world)
    passed_on = world.bodies("ours")[-1]["$change"]
    assert (passed_on["id"], passed_on["aliases"]) == ("hub/Person/1", ["erp/Person/1", "crm/Person/1"])
    assert len(world.bodies("theirs")) == 1
    assert not aliases(world, "theirs")


@pytest.mark.parametrize("publish", ["", "share_ids = true"])
def test_a_record_that_comes_round_a_ring_of_domains_stays_one(world, publish):
    ring = [
        add(world, name, [to], [hears], insert("a", name=name), publish)
        for name, to, hears in (("crm", "one", "three"), ("erp", "two", "one"), ("shop", "three", "two"))
    ]
    settle(world)
    ring[1].edit("UPDATE people SET name = upper(name)")
    settle(world)
    assert [names(member) for member in ring] == [["CRM", "ERP", "SHOP"]] * 3
    assert not any(member.held() for member in ring)


def test_a_namesake_in_another_domain_is_given_its_ids_as_it_spells_them(world):
    add(world, "crm", ["ours"], [], insert("a", name="Ann"))
    erp = add(world, "erp", ["theirs"], ["ours", "theirs"])
    settle(world)
    namesake = add(world, "other", ["theirs"], ["theirs"], insert("b", name="Bob"), alias="crm")
    settle(world)
    erp.edit("UPDATE people SET name = upper(name)")
    settle(world)
    assert names(erp) == names(namesake) == ["ANN", "BOB"]
