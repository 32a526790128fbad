"""The rules of pairing and key exchange, on a simulated backplane and clock."""

import copy
import random

import msgspec
import pytest

import zspa
from zspa import Message
from zspa.identity.keys import Identity, PublicIdentity
from zspa.trust import letters, pairing
from zspa.trust.announcers import MAX_HEARD
from zspa.trust.exchange import Exchange
from zspa.trust.keyring import REPLACED_GRACE_SECONDS, Keyring
from zspa.trust.origins import TopicReader
from zspa.trust.records import Partner
from zspa.trust.refusals import CodeRefused, KeyMissing, Revoked
from zspa.trust.reports import acquaintances
from zspa.trust.sealing import Sealer

DAY = 86400


class World:
    def __init__(self):
        self.now = 1_800_000_000.0
        self.log = []

    def talk(self, *boxes):
        """Let these boxes be online until they have nothing more to say."""
        for _ in range(20):
            if not sum(box.turn() for box in boxes):
                return
        pytest.fail("the conversation does not end")

    def pair(self, issuer, acceptor, topics=("orders",), **options):
        acceptor.accept(issuer.issue(topics, **options), topics)
        self.talk(issuer, acceptor)


class Box:
    def __init__(self, world, name, identity=None):
        self.world, self.name, self.read = world, name, 0
        self.start(Keyring(identity or Identity(), name))

    def start(self, keyring):
        self.keyring, self.exchange = keyring, Exchange(keyring)

    def backup(self):
        return copy.deepcopy([self.keyring.own, *self.keyring.peers.values(), *self.keyring.heard.values()])

    def restore(self, records):
        self.start(Keyring(self.keyring.identity, self.name, copy.deepcopy(records)))

    def hear(self, sender, message):
        self.exchange.receive(message, sender, self.world.now)

    def turn(self):
        unread, self.read = self.world.log[self.read :], len(self.world.log)
        for item in unread:
            self.hear(*item)
        said = self.exchange.outgoing(self.world.now)
        self.world.log += [(self.name, message) for message in said]
        return len(unread) + len(said)

    def issue(self, topics=("orders",), name=None, replaces=None):
        return pairing.issue(self.keyring, topics and list(topics), name, replaces, DAY, self.world.now)

    def accept(self, code, topics=("orders",), name=None, replaces=None):
        return pairing.accept(self.keyring, code, topics and list(topics), name, replaces, self.world.now)

    def revoke(self, peer, *topics):
        self.keyring.revoke(self.keyring.find(peer), list(topics), self.world.now)

    def grant(self, peer, *topics):
        self.keyring.grant(self.keyring.find(peer), list(topics), self.world.now)

    def seal(self, topic="orders"):
        key = self.keyring.key_for(topic, self.world.now, 30 * DAY)
        return topic, Sealer(self.keyring.identity, key).seal([Message(b"secret")])[0]

    def has_key_of(self, sealed):
        return any(sealed[1].body[24:32] in peer.keys for peer in self.keyring.peers.values())

    def open(self, sealed):
        return TopicReader(self.keyring, sealed[0], strict=True).open(sealed[1])[1].name

    def states(self):
        return [(each.name, each.state) for each in acquaintances(self.keyring, "")]


@pytest.fixture
def world():
    return World()


@pytest.fixture
def crm(world):
    return Box(world, "crm")


@pytest.fixture
def erp(world):
    return Box(world, "erp")


@pytest.fixture
def shop(world):
    return Box(world, "shop")


def test_one_code_passed_one_way_pairs_both_sides(world, crm, erp):
    from_crm, from_erp = crm.seal(), erp.seal()
    world.pair(crm, erp)
    assert (erp.open(from_crm), crm.open(from_erp)) == ("crm", "erp")
    assert (crm.states(), erp.states()) == ([("erp", "trusted")], [("crm", "trusted")])


def test_sides_that_are_never_online_together_need_one_visit_each(crm, erp):
    from_crm, from_erp = crm.seal(), erp.seal()
    code = crm.issue()
    crm.turn()
    erp.accept(code)
    erp.turn()
    crm.turn()
    assert crm.open(from_erp) == "erp"
    erp.turn()
    assert erp.open(from_crm) == "crm"


def test_a_code_can_be_accepted_before_its_issuer_was_ever_online(world, crm, erp):
    erp.accept(crm.issue())
    world.talk(erp)
    assert erp.states() == [("?", "pairing")]
    world.talk(crm, erp)
    assert erp.states() == [("crm", "trusted")]


def test_the_backplane_shows_neither_the_secret_of_a_code_nor_a_key(world, crm, erp):
    crm.seal()
    erp.accept(code := crm.issue())
    world.talk(crm, erp)
    said = b"".join(msgspec.msgpack.encode(message) for _, message in world.log)
    assert not any(secret in said for secret in [code.secret, *(key.secret for key in crm.keyring.own.keys.values())])


def test_trust_covers_the_topics_that_both_sides_name_for_reading_and_for_believing(world, crm, erp):
    ours = {topic: crm.seal(topic) for topic in ("prices-1", "orders", "wages")}
    theirs = erp.seal("wages")
    erp.accept(crm.issue(["prices-*", "orders"]), ["prices-1", "wages"])
    world.talk(crm, erp)
    assert [topic for topic, sealed in ours.items() if erp.has_key_of(sealed)] == ["prices-1"]
    assert not crm.has_key_of(theirs)
    crm.grant("erp", "wages")
    world.talk(crm, erp)
    assert (erp.open(ours["wages"]), crm.open(theirs)) == ("crm", "erp")


@pytest.mark.parametrize("announced", [True, False])
@pytest.mark.parametrize("silent", ["issuer", "acceptor"])
def test_a_side_that_names_no_topics_takes_the_others_once_and_no_later_ones(world, crm, erp, silent, announced):
    world.talk(crm, erp)
    quiet, greedy = (crm, erp) if silent == "issuer" else (erp, crm)
    orders, wages = quiet.seal(), quiet.seal("wages")
    code = crm.issue(None if quiet is crm else ["orders"])
    if announced:
        world.talk(crm, erp)
    erp.accept(code, None if quiet is erp else ["orders"])
    world.talk(erp, crm)
    greedy.grant(quiet.name, "*")
    world.talk(crm, erp)
    assert (greedy.has_key_of(orders), greedy.has_key_of(wages)) == (True, False)


@pytest.mark.parametrize("announced", [True, False])
def test_sides_that_both_name_no_topics_trust_each_other_on_all(world, crm, erp, announced):
    world.talk(crm, erp)
    code, ours, theirs = crm.issue(None), crm.seal(), erp.seal("wages")
    if announced:
        world.talk(crm, erp)
    erp.accept(code, None)
    world.talk(erp, crm)
    assert (erp.open(ours), crm.open(theirs)) == ("crm", "erp")


def test_a_second_code_does_not_carry_a_peers_topics_over_to_another_name(world, crm, erp):
    world.pair(crm, erp, ["wages"])
    erp.keyring.name = "head-office"
    world.pair(crm, erp, ["orders"])
    assert crm.keyring.find("head-office").topics == ["orders"]


def test_a_cancelled_code_pairs_nobody(world, crm, erp, shop):
    world.pair(crm, erp)
    acceptance = shop.accept(crm.issue())
    world.talk(crm)
    assert pairing.cancel(crm.keyring) == 1
    world.talk(shop, crm)
    assert "cancelled" in acceptance.problem
    assert crm.states() == [("erp", "trusted"), ("shop", "stranger")]


def test_a_code_whose_issuer_never_shows_up_ends_as_expired(world, crm, erp):
    acceptance = erp.accept(crm.issue())
    world.now += 2 * DAY
    world.talk(erp)
    assert (erp.states(), "expired" in acceptance.problem) == ([("?", "refused")], True)


def test_a_backup_does_not_make_a_used_code_good_again(world, crm, erp, shop):
    code, backup = crm.issue(), crm.backup()
    erp.accept(code)
    world.talk(crm, erp)
    latest = [item for item in world.log if item[1].subject == crm.exchange.announcement_subject][-1]
    crm.restore(backup)
    crm.hear(*latest)
    world.talk(crm)
    shop.accept(code)
    world.talk(shop, crm)
    assert not crm.keyring.peers


def test_however_many_codes_are_open_our_announcement_stays_readable(world, crm, erp):
    topics = [f"{'Ω' * 120}{number}" for number in range(40)]
    with pytest.raises(zspa.Full):
        for _ in range(100):
            crm.issue(topics)
    world.talk(crm, erp)
    assert erp.states() == [("crm", "stranger")]


def test_more_topics_than_a_letter_can_carry_are_refused(world, crm, erp):
    world.pair(crm, erp)
    with pytest.raises(zspa.TooLarge):
        crm.grant("erp", *map(str, range(1000)))


def test_a_key_pressed_on_us_for_another_topic_is_not_believed(world, crm, erp):
    world.pair(crm, erp)
    [crm_at_erp] = erp.keyring.peers.values()
    crm_at_erp.agreed = ["*"]
    erp.grant("crm", "wages")
    sealed = erp.seal("wages")
    world.talk(crm, erp)
    assert crm.has_key_of(sealed)
    with pytest.raises(KeyMissing):
        crm.open(sealed)


def test_of_two_who_race_with_one_code_the_second_is_told_that_it_is_used(world, crm, erp, shop):
    code = crm.issue()
    world.talk(crm, erp, shop)
    first, second = erp.accept(code), shop.accept(code)
    world.talk(erp, shop, crm)
    assert (first.state, second.state) == ("paired", "refused")
    assert "already been used" in second.problem
    assert ("shop", "stranger") in crm.states()
    assert not shop.keyring.peers


def test_a_used_code_is_refused_without_its_issuer_being_online(world, crm, erp, shop):
    erp.accept(code := crm.issue())
    world.talk(crm, erp, shop)
    assert "already been used" in shop.accept(code).problem
    with pytest.raises(CodeRefused, match="already been used"):
        erp.accept(code)


def test_an_expired_code_is_refused_by_either_clock(world, crm, erp):
    code = crm.issue()
    world.talk(crm, erp)
    in_time = erp.accept(code)
    world.talk(erp)
    world.now += 2 * DAY
    world.talk(crm, erp)
    assert "expired" in in_time.problem
    assert not crm.keyring.peers
    with pytest.raises(CodeRefused, match="expired at 2027-01-16"):
        erp.accept(code)


def test_a_code_for_one_name_is_no_use_to_another_and_stays_good(world, crm, erp, shop):
    world.talk(crm, shop)
    code = crm.issue(name="erp")
    acceptance = shop.accept(code)
    world.talk(shop, crm)
    assert "issued for another agent" in acceptance.problem
    erp.accept(code)
    world.talk(crm, erp)
    assert crm.states() == [("erp", "trusted"), ("shop", "stranger")]


def test_knowing_all_of_a_code_but_its_secret_gains_nothing(world, crm, erp):
    erp.accept(msgspec.structs.replace(crm.issue(), secret=bytes(10)))
    sealed = crm.seal()
    world.talk(crm, erp)
    assert (crm.states(), erp.has_key_of(sealed)) == ([("erp", "stranger")], False)


def test_t4_a_stranger_that_announces_a_known_name_gains_nothing_and_is_shown_as_a_stranger(world, crm, erp):
    impostor = Box(world, "crm")
    world.talk(impostor)
    world.pair(crm, erp)
    ours, forged = erp.seal(), impostor.seal()
    impostor.keyring.configure([Partner(erp.keyring.identity.public, "erp", ["orders"])], b"file plant", world.now)
    world.talk(impostor, crm, erp)
    assert erp.states() == [("crm", "trusted"), ("crm", "stranger")]
    assert "NOT the crm" in acquaintances(erp.keyring, "")[1].remark
    assert not impostor.has_key_of(ours)
    with pytest.raises(KeyMissing):
        erp.open(forged)


def test_t4_a_peer_cannot_take_anothers_id_for_its_name(world, crm, erp):
    world.pair(crm, erp)
    world.pair(crm, Box(world, erp.keyring.identity.public.id))
    assert crm.keyring.find(erp.keyring.identity.public.id).name == "erp"


def test_a_name_cannot_be_taken_over_with_a_plain_code_even_after_revocation(world, crm, erp):
    world.pair(crm, erp)
    crm.revoke("erp")
    acceptance = (other := Box(world, "erp")).accept(crm.issue())
    world.talk(crm, other)
    assert "--replaces erp" in acceptance.problem
    assert crm.states() == [("erp", "revoked"), ("erp", "stranger")]


@pytest.mark.parametrize("new_box_issues", [False, True])
def test_t5_a_replacement_inherits_name_and_topics_and_the_old_box_needs_vouching_for(world, crm, erp, new_box_issues):
    last_words, backlog = erp.seal(), crm.seal()
    world.pair(crm, erp)
    new = Box(world, "erp")
    if new_box_issues:
        crm.accept(new.issue(), [], replaces="erp")
    else:
        new.accept(crm.issue([], replaces="erp"))
    world.talk(crm, new)
    later = crm.seal()
    world.talk(crm, new, erp)
    assert (new.open(backlog), new.open(later)) == ("crm", "crm")
    with pytest.raises(Revoked, match=f"trust confirm AGENT {erp.keyring.identity.public.id}"):
        crm.open(last_words)
    crm.keyring.begin_grace(crm.keyring.peers[erp.keyring.fingerprint], world.now)
    world.talk(crm, new, erp)
    assert (crm.open(last_words), erp.has_key_of(later)) == ("erp", False)
    world.now += REPLACED_GRACE_SECONDS + 1
    crm.turn()
    with pytest.raises(Revoked):
        crm.open(last_words)


def test_a_replacement_whose_code_was_refused_can_be_tried_again_with_another(world, crm, erp):
    world.pair(crm, erp)
    new = Box(world, "erp")
    crm.accept(new.issue(), [], replaces="erp")
    pairing.cancel(new.keyring)
    world.talk(crm, new)
    refused = crm.seal()
    world.talk(crm, new)
    assert not new.has_key_of(refused)
    crm.accept(new.issue(), [], replaces="erp")
    world.talk(crm, new)
    assert new.open(refused) == "crm"


def test_a_revocation_rotates_and_no_replayed_letter_undoes_it(world, crm, erp, shop):
    before, from_erp = crm.seal(), erp.seal()
    world.pair(crm, erp)
    world.pair(crm, shop)
    crm.revoke("erp")
    after = crm.seal()
    world.log += world.log
    world.talk(crm, erp, shop)
    assert (erp.has_key_of(before), erp.has_key_of(after), shop.open(after)) == (True, False, "crm")
    assert erp.states()[0] == ("crm", "withdrawn")
    with pytest.raises(Revoked):
        crm.open(from_erp)
    with pytest.raises(zspa.Forbidden):
        crm.grant("erp", "orders")
    world.pair(crm, erp)
    assert erp.open(after) == "crm"


def test_an_answer_held_back_until_after_a_revocation_does_not_undo_it(world, crm, erp):
    world.pair(crm, erp)
    erp.accept(crm.issue())
    world.talk(erp)
    crm.revoke("erp")
    world.talk(crm, erp)
    assert crm.states() == [("erp", "revoked")]


def test_revoking_one_topic_leaves_the_others(world, crm, erp):
    world.pair(crm, erp, ["orders", "wages"])
    crm.seal("wages")
    world.talk(crm, erp)
    crm.revoke("erp", "wages")
    orders, wages = crm.seal(), crm.seal("wages")
    world.talk(crm, erp)
    assert (erp.has_key_of(orders), erp.has_key_of(wages)) == (True, False)


def test_a_revoked_topic_does_not_stay_trusted_through_another_grant(world, crm, erp):
    world.pair(crm, erp, ["prices-*", "prices-eu", "orders"])
    with pytest.raises(zspa.Invalid, match="which includes prices-eu"):
        crm.revoke("erp", "prices-eu")
    crm.revoke("erp", "prices-*")
    assert crm.keyring.find("erp").topics == ["orders"]


@pytest.mark.parametrize("jump", [31 * DAY, -365 * DAY])
def test_keys_rotate_by_age_and_old_ones_stay_readable(world, crm, erp, jump):
    world.pair(crm, erp)
    first, second = crm.seal(), crm.seal()
    world.talk(crm, erp)
    world.now += jump
    third = crm.seal()
    world.talk(crm, erp)
    assert first[1].body[24:32] == second[1].body[24:32] != third[1].body[24:32]
    assert erp.open(first) == erp.open(third) == "crm"


def test_years_of_hourly_rotation_outgrow_neither_a_letter_nor_a_peers_keyring(world, crm, erp, monkeypatch):
    monkeypatch.setattr("zspa.trust.exchange.MAX_KEYS_PER_PEER", 3000)
    world.pair(crm, erp, ["orders", "wages"])
    quiet = crm.seal("wages")
    for _ in range(3):
        for _ in range(2500):
            crm.keyring.key_for("orders", world.now, 0)
        latest = crm.seal()
        world.talk(crm, erp)
        assert erp.open(latest) == erp.open(quiet) == "crm"
    assert max(len(message.body) for _, message in world.log) < 150_000


def test_letters_from_a_pairing_in_another_domain_are_ignored(world, crm, erp):
    world.pair(crm, erp)
    elsewhere = World()
    crm_there, erp_there = Box(elsewhere, "crm", crm.keyring.identity), Box(elsewhere, "erp", erp.keyring.identity)
    elsewhere.now += 60
    sealed = crm_there.seal()
    elsewhere.pair(crm_there, erp_there)
    world.log += elsewhere.log
    world.talk(crm, erp)
    assert not erp.has_key_of(sealed)


def test_a_revocation_in_another_domain_cannot_be_used_to_fake_a_restore(world, crm, erp):
    world.pair(crm, erp)
    elsewhere = World()
    crm_there, thief = Box(elsewhere, "crm", crm.keyring.identity), Box(elsewhere, "thief")
    elsewhere.pair(crm_there, thief)
    crm_there.revoke("thief")
    elsewhere.talk(crm_there, thief)
    world.log += elsewhere.log
    world.talk(crm, erp)
    assert crm.states()[0] == ("erp", "trusted")


def test_a_backup_that_missed_no_revocation_carries_on_unaided(world, crm, erp):
    world.pair(crm, erp)
    backup = crm.backup()
    world.now += DAY
    lost, from_erp = crm.seal(), erp.seal()
    world.talk(crm, erp)
    world.now -= 2 * DAY
    crm.restore(backup)
    fresh = crm.seal()
    crm.exchange.enquire(erp.keyring.fingerprint, world.now)
    world.talk(crm, erp)
    assert (erp.open(lost), erp.open(fresh), crm.open(from_erp)) == ("crm", "crm", "erp")


@pytest.mark.parametrize("evidence", ["its own announcement", "a peer"])
def test_a_backup_older_than_a_revocation_hands_out_no_key_until_peers_are_confirmed(world, crm, erp, shop, evidence):
    world.pair(crm, erp)
    world.pair(crm, shop)
    crm.seal()
    world.talk(crm, erp, shop)
    backup, read = crm.backup(), crm.read
    crm.revoke("shop")
    world.talk(crm, erp)
    world.now += 3600
    crm.restore(backup)
    if evidence == "a peer":
        world.talk(crm, erp)
    else:
        crm.read = read
        world.talk(crm)
    sealed = crm.seal()
    world.talk(crm, erp, shop)
    assert crm.states() == [("erp", "unconfirmed"), ("shop", "unconfirmed")]
    crm.grant("erp")
    world.talk(crm, erp, shop)
    assert (erp.has_key_of(sealed), shop.has_key_of(sealed)) == (True, False)


def test_a_peer_cannot_fake_a_restore_or_spoil_our_serials_for_others(world, crm, erp, shop):
    world.pair(crm, erp)
    world.pair(crm, shop)
    [crm_at_erp] = erp.keyring.peers.values()
    crm_at_erp.mark, crm_at_erp.seen = b"\x01" * 24, 2**62
    erp.grant("crm")
    erp.turn()
    sealed = crm.seal()
    world.talk(crm, shop)
    assert shop.open(sealed) == "crm"


def test_the_file_decides_whom_it_pairs_but_a_revocation_stands(world, crm, erp):
    def configure(*topics):
        for one, other in [(crm, erp), (erp, crm)]:
            partners = [Partner(other.keyring.identity.public, other.name, list(topics))] if topics else []
            one.keyring.configure(partners, b"file plant", world.now)
        sealed = crm.seal()
        world.talk(crm, erp)
        return erp.has_key_of(sealed)

    assert [configure("orders"), configure(), configure("orders")] == [True, False, True]
    crm.revoke("erp")
    assert not configure("orders")


def test_a_dismissal_ends_when_the_file_pairs_the_sender_and_not_at_every_start(world, crm, erp):
    def start():
        erp.keyring.configure([Partner(crm.keyring.identity.public, "crm", ["orders"])], b"file plant", world.now)
        return erp.keyring.own.dismissed

    erp.keyring.dismiss("crm")
    assert start() == []
    erp.keyring.dismiss("crm")
    assert start() == ["crm"]


def test_the_dismissal_of_a_bridge_ends_with_a_pairing_across_it(world, crm, erp):
    # The domain names the bridge as the sender of all that it carries.
    erp.name = "uplink"
    crm.keyring.dismiss("uplink")
    crm.keyring.dismiss("other")
    world.pair(crm, erp)
    assert crm.keyring.own.dismissed == ["other"]


def test_a_note_arrives_once_however_often_its_letter_does(world, crm, erp):
    world.pair(crm, erp)
    [erp_at_crm], [crm_at_erp] = crm.keyring.peers.values(), erp.keyring.peers.values()
    for body in (b"old", b"new"):
        crm.keyring.post(erp_at_crm, "orders", "resync", body, world.now)
    world.talk(crm, erp)
    assert [(note.peer, note.body) for note in crm_at_erp.inbox] == [("crm", b"new")]
    crm_at_erp.inbox = []
    world.log += world.log
    world.talk(crm, erp)
    assert (crm_at_erp.inbox, erp_at_crm.outbox) == ([], [])
    with pytest.raises(zspa.Forbidden):
        crm.keyring.post(erp_at_crm, "wages", "resync", b"", world.now)


@pytest.mark.parametrize(("kind", "body"), [("resync", "text"), (None, b""), ("x" * 300, b"")])
def test_a_note_that_could_not_be_read_back_is_refused(world, crm, erp, kind, body):
    world.pair(crm, erp)
    with pytest.raises(zspa.Invalid):
        crm.keyring.post(crm.keyring.find("erp"), "orders", kind, body, world.now)


def test_a_peer_cannot_fill_our_keyring_with_huge_names(world, crm, erp):
    world.pair(crm, erp, ["*"])
    erp.seal("x" * 100_000)
    [letter] = erp.exchange.outgoing(world.now)
    with pytest.raises(zspa.Invalid):
        crm.hear("erp", letter)


def test_a_flood_of_made_up_identities_is_bounded_and_crowds_out_only_itself(world, crm, erp):
    crm.exchange.subscribes = {"orders"}
    world.talk(erp, crm)
    for _ in range(MAX_HEARD + 50):
        fake = Box(world, "shop")
        fake.exchange.publishes = {"orders"}
        crm.hear("mallory", fake.exchange.outgoing(world.now)[0])
    assert len(crm.keyring.heard) == MAX_HEARD
    assert erp.keyring.fingerprint in crm.keyring.heard
    assert len(crm.exchange.outgoing(world.now)) <= 256


def test_a_flood_of_large_announcements_is_bounded_in_bytes(world, crm):
    for _ in range(200):
        fake = Box(world, "shop")
        fake.issue([f"{number:0128}" for number in range(240)])
        crm.hear("mallory", fake.exchange.outgoing(world.now)[0])
    assert sum(len(each.signed) for each in crm.keyring.heard.values()) < 4.2e6


def test_replayed_letters_and_guessed_codes_cannot_make_us_flood_the_backplane(world, crm, erp, shop):
    world.pair(crm, erp)
    shop.accept(msgspec.structs.replace(crm.issue(), secret=bytes(10)))
    world.talk(crm)
    shop.turn()
    provocations, answers = [item for item in world.log if item[0] != "crm"], 0
    for _ in range(1000):
        world.now += 0.1
        for item in provocations:
            crm.hear(*item)
        answers += len(crm.exchange.outgoing(world.now))
    assert answers < 300


def test_malformed_and_forged_backplane_messages_are_refused_with_our_own_error(world, crm, erp):
    world.pair(crm, erp)
    for_erp = [message for sender, message in world.log if sender == "crm" and message.subject[0] in "al"]
    chance = random.Random(4)
    for message in for_erp * 100:
        body = bytearray(message.body)
        body[chance.randrange(len(body))] ^= 1 << chance.randrange(8)
        with pytest.raises(zspa.Invalid):
            erp.hear("crm", msgspec.structs.replace(message, body=bytes(body[: chance.choice([None, -9, 3])])))
    with pytest.raises(zspa.Invalid, match="larger than"):
        erp.hear("crm", Message(bytes(10**6), "announcement"))


def test_an_issuer_with_a_useless_box_key_cannot_break_the_acceptor(world, crm, erp):
    identity = Identity()
    identity.public = PublicIdentity(identity.public.signing_key, bytes(32), identity.public.curve_key)
    mallory = Box(world, "mallory", identity)
    acceptance = erp.accept(mallory.issue())
    world.talk(mallory, erp)
    assert acceptance.state == "refused"


def test_a_letter_turned_back_on_its_writer_is_refused(world, crm, erp):
    ours, theirs = crm.keyring.identity, erp.keyring.identity
    version, _, payload = msgspec.msgpack.decode(letters.box(ours, theirs.public, letters.Rejection(b"", "used")))
    with pytest.raises(zspa.Invalid, match="other parties"):
        letters.read_letter(ours, msgspec.msgpack.encode([version, theirs.public, payload]))


@pytest.mark.parametrize("seed", range(25))
def test_keys_reach_just_the_trusted_whatever_the_backplane_loses_repeats_or_reorders(seed, world):
    chance = random.Random(seed)
    hub, *shops = boxes = [Box(world, name) for name in ("hub", "a", "b", "c")]
    for shop in shops:
        issuer, acceptor = chance.sample([hub, shop], 2)
        acceptor.accept(issuer.issue())
    sealed, revoked_at = [], {}
    for _ in range(150):
        box, act = chance.choice(boxes), chance.random()
        world.now += chance.random() * 20
        if act < 0.5 and world.log:
            box.hear(*chance.choice(world.log[-chance.choice([5, 1000]) :]))
        elif act < 0.8:
            world.log += [(box.name, each) for each in box.exchange.outgoing(world.now) if chance.random() < 0.7]
        elif act < 0.88:
            sealed.append(hub.seal())
        elif act < 0.93:
            box.keyring.rotate(world.now)
        elif act < 0.98:
            box.restore(box.backup())
        elif hub.keyring.named(box.name) and box not in revoked_at:
            hub.revoke(box.name)
            revoked_at[box] = len(sealed)
    sealed.append(hub.seal())
    for _ in range(3):
        world.now += 7 * 3600
        world.talk(*boxes)
    for shop in shops:
        if shop in revoked_at:
            assert not any(map(shop.has_key_of, sealed[revoked_at[shop] :]))
        else:
            assert all(shop.open(each) == "hub" for each in sealed)


def test_an_enquiry_neither_carries_the_open_codes_nor_hides_them(world, crm, erp, shop):
    codes = [crm.issue() for _ in range(50)]
    erp.accept(codes[0])
    world.talk(crm, erp, shop)
    crm.exchange.enquire(shop.keyring.fingerprint, world.now)
    crm.turn()
    assert world.log[-1][1].subject.startswith("enquiry") and len(world.log[-1][1].body) < 500
    shop.turn()
    assert "already been used" in shop.accept(codes[0]).problem
