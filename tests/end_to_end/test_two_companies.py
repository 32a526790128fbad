"""Invitations, trust codes, revocation and replacement, as the people of two companies use them."""

import asyncio
import base64
import os
import re
import shutil
import signal
import subprocess
import termios
import time

import psutil
import pytest

from brokers.native.server.core import BrokerCore
from tests.end_to_end.companies import CRM, ERP, add, await_debtors, broker, debtors, known, printed, with_crm, with_erp
from tests.sites import ZSPA_NODE, free_port, wait_until
from zspa.identity.folder import load_identity
from zspa.identity.keys import Identity
from zspa.identity.secrets import FileSecrets
from zspa.trust.codes import TrustCode
from zspa.trust.records import Own
from zspa.trust.store import KeyringStore

pytestmark = pytest.mark.usefixtures("forked_commands")


@pytest.fixture
def carrier(make_site):
    """A third party's broker, which neither company trusts."""
    site = make_site("carrier")
    site.configure(broker("exchange"))
    site.run()
    return site


@pytest.fixture
def acme(make_site):
    return with_crm(make_site("acme"))


@pytest.fixture
def bolt(make_site):
    return with_erp(make_site("bolt"))


def join_both(carrier, acme, bolt):
    acme.node("join", "crm", printed(carrier, "invite", "crm", "--publish", "customers"))
    bolt.node("join", "erp", stdin=printed(carrier, "invite", "erp", "--subscribe", "customers") + "\r\n")


def test_agents_that_are_never_online_together_pair_and_what_waited_arrives(carrier, acme, bolt):
    assert "zspa-node join crm" in acme.node("run", "--once", status=1).stderr
    join_both(carrier, acme, bolt)
    add(acme, "Early")
    acme.node("run", "--once")
    bolt.node("run", "--once", status=3)
    assert "1 message on customers waiting for trust in crm" in " ".join(bolt.node("status", status=3).stdout.split())
    assert (debtors(bolt), known(bolt, "erp")) == ([], [("crm", "stranger", ["customers"])])

    bolt.node("trust", "accept", "erp", printed(acme, "trust", "code", "crm").lower())
    acme.node("run", "--once")
    bolt.node("run", "--once")
    assert (debtors(bolt), known(acme, "crm")) == (["Early"], [("erp", "trusted", ["customers"])])


def test_t5_running_agents_join_pair_rotate_and_revoke_with_only_outbound_connections(carrier, acme, bolt):
    launchers = acme.run(), bolt.run()
    add(acme, "A")
    join_both(carrier, acme, bolt)
    code = printed(bolt, "trust", "code", "erp", "--for", "crm")
    acme.node("trust", "accept", "crm", "--from", "erp", stdin=code)
    await_debtors(bolt, "A")
    for site, agent in (acme, "crm"), (bolt, "erp"):
        listening = [each for each in psutil.Process(site.pid(agent)).net_connections() if each.status == "LISTEN"]
        assert {each.laddr.ip for each in listening} <= {"127.0.0.1"}

    assert "exchange/customers" in acme.node("trust", "rotate", "crm").stderr
    add(acme, "B")
    await_debtors(bolt, "A", "B")

    carrier.node("members", "revoke", "erp", "--subscribe", "customers")
    add(acme, "C")
    bolt.node("status", status=1)
    assert debtors(bolt) == ["A", "B"]
    carrier.node("members", "grant", "erp", "--subscribe", "customers")
    await_debtors(bolt, "A", "B", "C")

    acme.node("trust", "revoke", "crm", "erp")
    add(acme, "D")
    wait_until(lambda: bolt.node("status", status=None).returncode == 3)
    carrier.node("members", "revoke", "erp")
    bolt.node("status", status=1)
    assert debtors(bolt) == ["A", "B", "C"]
    assert not any("Traceback" in each.stderr or code in each.stderr for each in launchers)


def test_a_mistyped_used_or_expired_code_gets_its_own_message(carrier, acme, bolt, make_site):
    join_both(carrier, acme, bolt)
    acme.run()
    expired, code = printed(acme, "trust", "code", "crm", "--expires", "1ms"), printed(acme, "trust", "code", "crm")
    mistyped = ("B" if code[0] == "A" else "A") + code[1:]
    assert "mistyped" in bolt.node("trust", "accept", "erp", mistyped, status=2).stderr
    said = bolt.node("trust", "accept", "erp", *code.split("-"), "--topic", "custmers").stderr
    assert "did you mean 'customers'" in said
    bolt.node("trust", "grant", "erp", "crm", "--topic", "customers")
    wait_until(lambda: known(acme, "crm") == [("erp", "trusted", ["customers"])])
    other = with_erp(make_site("other"))
    other.node("join", "erp", printed(carrier, "invite", "other", "--subscribe", "customers"))
    assert "already been used" in other.node("trust", "accept", "erp", code, status=1).stderr
    wait_until(lambda: time.time() >= TrustCode.parse(expired).expires)  # Rounded up to a whole second.
    assert "expired" in other.node("trust", "accept", "erp", expired, status=1).stderr


def test_a_secret_in_the_agents_place_is_not_repeated(bolt):
    code = TrustCode(bytes(13), bytes(10), 0).text()
    for *command, secret in ("trust", "accept", code), ("join", "zspa://key@host:1/secret"):
        complaint = bolt.node(*command, secret, "erp", status=2).stderr
        assert ("name your own agent first" in complaint, secret in complaint) == (True, False)


def test_ctrl_c_ends_the_wait_for_a_code(bolt):
    ours, terminal = os.openpty()
    command = [ZSPA_NODE, "-c", bolt.file, "trust", "accept", "erp"]
    with subprocess.Popen(command, stdin=terminal, stderr=subprocess.PIPE, start_new_session=True) as asking:
        try:
            wait_until(lambda: not termios.tcgetattr(terminal)[3] & termios.ECHO, "the prompt")
            asking.send_signal(signal.SIGINT)
            assert asking.wait(20) == 130
        finally:
            asking.kill()
            os.close(ours)
            os.close(terminal)


def test_a_stranger_can_be_dismissed_and_a_code_cancelled_or_its_user_revoked_while_stopped(carrier, acme, bolt):
    join_both(carrier, acme, bolt)
    add(acme, "Spam")
    acme.node("run", "--once")
    assert "trust dismiss erp crm" in bolt.node("run", "--once", status=3).stdout
    bolt.node("trust", "dismiss", "erp", "crm")
    assert "waiting for trust" not in bolt.node("run", "--once", status=3).stdout
    assert [each["reason"] for each in bolt.json("dead-letters", "list")] == ["untrusted"]

    acme.node("trust", "accept", "crm", printed(bolt, "trust", "code", "erp"))
    bolt.node("trust", "revoke", "erp", "crm")
    printed(bolt, "trust", "code", "erp")
    assert "cancelled: 1" in bolt.node("trust", "cancel", "erp").stderr


def test_c3_wrong_key_not_admitted_forbidden_and_nobody_there_are_four_messages(carrier, acme, bolt, make_site):
    invitation = printed(carrier, "invite", "crm", "--publish", "something-else")
    port = re.search(r":\d+/", invitation)[0]
    lost = with_erp(make_site("lost")).start("join", "erp", invitation.replace(port, f":{free_port()}/"))
    elsewhere = make_site("elsewhere")
    elsewhere.configure(broker("other"))
    elsewhere.run()
    other_port = re.search(r":\d+/", printed(elsewhere, "invite", "anybody"))[0]
    wrong_key = bolt.node("join", "erp", invitation.replace(port, other_port), status=1).stderr
    acme.node("join", "crm", invitation)
    not_admitted = bolt.node("join", "erp", invitation, status=1).stderr
    add(acme, "A")
    forbidden = acme.node("run", "--once", status=1).stderr

    assert lost.wait() == 1
    said = [wrong_key, not_admitted, forbidden, lost.stderr]
    telling = ["key", "has been used", "may not publish", "nobody"]
    assert [[word for word in telling if word in text] for text in said] == [[word] for word in telling], said
    assert invitation.rpartition("/")[2] not in "".join(said)


def test_a_dead_box_is_replaced_from_a_backup_or_without_one(carrier, acme, bolt, make_site):
    join_both(carrier, acme, bolt)
    bolt.run()
    add(acme, "A")
    acme.node("trust", "accept", "crm", printed(bolt, "trust", "code", "erp"))
    acme.node("run", "--once")
    await_debtors(bolt, "A")

    restored = make_site("restored")
    shutil.copytree(acme.folder, restored.folder, dirs_exist_ok=True)
    add(restored, "B")
    restored.node("run", "--once")
    await_debtors(bolt, "A", "B")

    new = make_site("new")
    shutil.copytree(restored.folder, new.folder, dirs_exist_ok=True, ignore=shutil.ignore_patterns("state"))
    new.node("join", "crm", printed(carrier, "invite", "crm", "--replace"))
    assert (
        "--replaces crm" in new.node("trust", "accept", "crm", printed(bolt, "trust", "code", "erp"), status=1).stderr
    )
    new.node("trust", "accept", "crm", printed(bolt, "trust", "code", "erp", "--replaces", "crm"))
    new.edit("crm.db", "UPDATE customers SET name = 'A2' WHERE name = 'A'")
    new.node("run", "--once")
    await_debtors(bolt, "A2", "B")
    present, former = bolt.json("trust", "list", "erp")
    assert (present["state"], former["state"]) == ("trusted", "replaced")
    assert "believed for a day" in bolt.node("trust", "confirm", "erp", former["id"]).stderr
    restored.node("run", "--once", status=1)


def test_an_agent_in_two_domains_keeps_their_trust_and_their_records_apart(carrier, acme, make_site):
    from_partner = ERP.partition("[[")[2].replace('"customers"', '"partner/customers"')
    private = broker("plant") + CRM + ERP.replace("[agent.erp]", '[agent.erp]\ntrust = ["crm"]') + "[[" + from_partner
    bolt = with_erp(with_crm(make_site("bolt")), private)
    acme.node("join", "crm", printed(carrier, "invite", "acme", "--publish", "customers"))
    bolt.node("join", "erp", printed(carrier, "invite", "bolt", "--subscribe", "customers"), "--as", "partner")
    assert "partner/customers" in bolt.node("trust", "code", "erp", status=2).stderr
    code = printed(bolt, "trust", "code", "erp", "--topic", "partner/customers")
    add(acme, "Theirs")
    add(bolt, "Ours")
    acme.node("run", "--once")
    acme.node("trust", "accept", "crm", code)
    bolt.node("run", "--once")

    assert debtors(bolt) == ["Ours", "Theirs"]
    peers = [(each["domain"], each["name"], each["state"]) for each in bolt.json("trust", "list", "erp")]
    assert peers == [("plant", "crm", "trusted"), ("partner", "acme", "trusted")]
    for site, subject in (carrier, "Customer.acme"), (bolt, "Customer.crm"):
        [topic] = [each for each in site.json("subscriptions", "list") if each["topic"] == "customers"][-1:]
        assert topic["completed"] == 1
        shown = site.node("tail", "customers", "--count", "1", "--json").stdout
        assert subject in shown


def test_an_agent_applies_an_unsealed_message_only_once_its_file_allows_it(bolt):
    bolt.configure("[broker.plant]\n" + ERP)
    bolt.node("publish", "customers", '{"name": "Plain"}', "--subject", "Customer.crm")
    bolt.node("run", "--once", status=3)
    assert ([each["reason"] for each in bolt.json("dead-letters", "list")], debtors(bolt)) == (["unsealed"], [])
    bolt.configure("[broker.plant]\n" + ERP + "accept_unsealed = true")
    bolt.node("dead-letters", "replay", "--all")
    bolt.node("run", "--once")
    assert debtors(bolt) == ["Plain"]


def test_agents_of_one_file_pair_without_a_code_on_anothers_broker_too(carrier, make_site):
    site = with_erp(with_crm(make_site("site")), CRM + ERP.replace("[agent.erp]", '[agent.erp]\ntrust = ["crm"]'))
    site.node("join", "crm", invitation := printed(carrier, "invite", "acme-crm", "--publish", "customers"))
    site.node("join", "crm", invitation)
    site.node("join", "erp", printed(carrier, "invite", "acme-erp", "--subscribe", "customers"))
    add(site, "A")
    site.node("run", "--once")
    assert (debtors(site), known(site, "erp")) == (["A"], [("acme-crm", "trusted", ["customers"])])


async def test_the_broker_neither_stores_nor_receives_a_value_a_record_key_or_a_secret(
    zspa_broker, acme, bolt, monkeypatch
):
    received, receive = [], BrokerCore.receive

    def record(core, session, payload):
        received.append(bytes(payload))
        return receive(core, session, payload)

    monkeypatch.setattr(BrokerCore, "receive", record)
    invitations = [await zspa_broker.invite(name) for name in ("crm", "erp")]

    def do_business():
        acme.node("join", "crm", invitations[0])
        bolt.node("join", "erp", invitations[1])
        add(acme, "Zebediah")
        add(acme, "Badminton")
        acme.node("run", "--once")
        acme.node("trust", "accept", "crm", code := printed(bolt, "trust", "code", "erp"))
        acme.node("trust", "rotate", "crm")
        acme.edit("crm.db", "UPDATE customers SET name = 'Quentin' WHERE name = 'Zebediah'")
        acme.node("run", "--once")
        bolt.node("run", "--once", status=3)
        return code, bolt.json("dead-letters", "list")

    code, [letter] = await asyncio.to_thread(do_business)
    assert (debtors(bolt), "CHECK constraint" in letter["description"]) == (["Quentin"], True)

    folder = acme.folder / "state/crm"
    secrets = FileSecrets(folder / "secrets")
    store = KeyringStore(folder, secrets, "test")
    [own] = [record for record in store.load() if isinstance(record, Own)]
    store.close()
    identity: Identity = load_identity(folder, secrets)
    words = ["Zebediah", "Badminton", "Quentin", "key-of-", "CHECK constraint", "$change", code]
    hidden = [*map(str.encode, words), TrustCode.parse(code).secret, identity.seed]
    hidden += [key.secret for key in own.keys.values()]
    stored = [path.read_bytes() for path in zspa_broker.folder.rglob("*") if path.is_file()]
    for everything in b"".join(received), b"".join(stored):
        assert b"Customer.crm" in everything
        assert [word for word in hidden for spelling in spellings(word) if spelling in everything] == []


def spellings(raw):
    """As it is, in hexadecimal, and in base64 at each of its three alignments."""
    aligned = [raw[skip:][: (len(raw) - skip) // 3 * 3] for skip in range(3)]
    return [raw, raw.hex().encode(), *(base64.b64encode(part) for part in aligned if len(part) >= 6)]
