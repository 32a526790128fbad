"""`Node.seal` on a real broker."""

import asyncio
import sqlite3
from contextlib import closing
from types import SimpleNamespace

import pytest

import zspa
from zspa import Message
from zspa.testing import running_broker
from zspa.trust.actor import TrustingActor
from zspa.trust.domain import server_of
from zspa.trust.reports import Waiting


async def test_a_sealed_message_arrives_as_it_was_sent(shop, billing):
    await billing.sealed.trust(await shop.sealed.trust_code())
    sent = Message(b"{}", "Order.shop", content_type="application/json", properties={"n": 1.5}, key="42", ttl=600)
    await shop.sealed.publish("orders", sent)
    async with billing.sealed.subscribe("orders", "inbox") as subscription:
        delivery = await anext(subscription)
    assert (delivery.message, delivery.origin.name, delivery.attempt) == (sent, "shop", 1)
    assert await billing.sealed.peek("orders") == [sent]


async def test_a_lone_message_leaves_without_a_flush(shop, billing):
    await shop.pair(billing)
    async with shop.sealed.publisher("orders") as publisher, billing.sealed.subscribe("orders") as subscription:
        await publisher.send(Message(b"1"))
        assert (await anext(subscription)).message.body == b"1"


async def test_t1_messages_before_their_key_wait_use_no_attempt_block_nobody_and_open_later(party, shop, billing):
    known = await party("known")
    await billing.pair(known)
    await shop.send(b"1", b"2", b"3", key="same")
    await known.send(b"known", key="same")
    async with billing.sealed.subscribe("orders", "inbox", max_attempts=1) as subscription:
        [first] = await subscription.receive(10)
        await first.complete()
        assert (first.message.body, await subscription.poll(10)) == (b"known", [])
        await subscription.flush()
        assert [(each.sender, each.topic) for each in await billing.sealed.waiting()] == [("shop", "orders")]
        await billing.pair(shop)
        for body in (b"1", b"2", b"3"):
            delivery = await asyncio.wait_for(anext(subscription), 60)
            assert (delivery.message.body, delivery.attempt) == (body, 1)
            await delivery.complete()
    assert (await billing.sealed.waiting(), await billing.reasons()) == ([], [])


async def test_t1_waiting_is_reported_after_a_restart_and_ends_with_a_pairing_made_while_away(shop, billing):
    await shop.send(b"1")
    assert await billing.drain() == []
    code = await billing.sealed.trust_code("orders")
    await billing.stop()
    await billing.start()
    assert await billing.sealed.waiting() == [Waiting("orders", "inbox", "shop", 1)]
    await billing.stop()
    assert (await shop.sealed.trust(code, "orders", wait=0)).state == "pairing"
    await shop.stop()
    await billing.start()
    async with billing.sealed.subscribe("orders", "inbox") as subscription:
        assert (await asyncio.wait_for(anext(subscription), 60)).message.body == b"1"


async def test_a_dismissed_senders_messages_stop_waiting_and_can_be_replayed_after_pairing(shop, billing):
    await shop.send(b"1")
    assert await billing.drain() == []
    await billing.sealed.dismiss("shop")
    assert (await billing.drain(), await billing.sealed.waiting(), await billing.reasons()) == ([], [], ["untrusted"])
    await billing.pair(shop)
    await billing.sealed.replay("orders", "inbox")
    assert await billing.drain() == [b"1"]


async def test_t2_a_receiver_that_missed_two_rotations_reads_all_of_its_backlog_in_order(zspa_broker, shop, billing):
    await shop.pair(billing)
    await billing.drain()
    await billing.stop()
    for body in (b"1", b"2", b"3"):
        await shop.send(body)
        assert await shop.sealed.rotate() == ["orders"]
    await shop.stop()
    assert len({message.body[24:32] for message in await zspa_broker.domain.peek("orders")}) == 3
    await billing.start()
    assert await billing.drain() == [b"1", b"2", b"3"]


async def test_keys_that_rotate_by_age_under_way_disturb_no_order(zspa_broker, party, billing):
    shop = await party("shop", rotate_after=1e-6)
    await shop.pair(billing)
    bodies = [b"%d" % number for number in range(500)]
    sending = asyncio.create_task(shop.send(*bodies))
    async with billing.sealed.subscribe("orders", "inbox") as subscription:
        assert [(await anext(subscription)).message.body for _ in bodies] == bodies
    await sending
    assert len({message.body[24:32] for message in await zspa_broker.domain.peek("orders", count=500)}) > 2


async def test_redelivery_retry_and_dead_letter_replay_are_not_taken_for_replays(shop, billing):
    await shop.pair(billing)
    await shop.send(b"1")
    async with billing.sealed.subscribe("orders", "inbox") as subscription:
        await anext(subscription)
    async with billing.sealed.subscribe("orders", "inbox", retry_delay=0.01) as subscription:
        await (await anext(subscription)).retry()
        await (await anext(subscription)).defer(0)
        await (await anext(subscription)).dead_letter("constraint")
    assert await billing.sealed.replay("orders", "inbox") == 1
    assert await billing.drain() == [b"1"]


async def test_another_subscription_or_one_made_afresh_gets_the_same_messages(shop, billing):
    await shop.pair(billing)
    await shop.send(b"1")
    assert await billing.drain() == [b"1"]
    async with billing.sealed.subscribe("orders", "audit") as subscription:
        assert len(await subscription.poll(5)) == 1
    await billing.sealed.delete_subscription("orders", "inbox")
    assert await billing.drain() == [b"1"]


async def test_only_its_author_can_read_why_a_message_is_dead(zspa_broker, shop, billing):
    await shop.pair(billing)
    await shop.send(b"1", b"2", b"3")
    async with billing.sealed.subscribe("orders", "inbox", max_attempts=1) as subscription:
        await (await anext(subscription)).dead_letter("constraint", "Zoë owes 17")
        await (await anext(subscription)).dead_letter("Zoë is unknown", "Zoë " * 5000)
        await (await anext(subscription)).retry("Zoë again")
    public = [letter async for letter in zspa_broker.domain.dead_letters("orders", "inbox")]
    assert [letter.reason for letter in public[:2]] == ["constraint", "other"]
    assert "Zoë" not in repr(public)
    first, second, third = [letter async for letter in billing.sealed.dead_letters("orders", "inbox")]
    assert (first.reason, first.description, first.message.body) == ("constraint", "Zoë owes 17", b"1")
    assert (second.reason, second.description[:8]) == ("Zoë is unknown", "Zoë Zoë ")
    assert "Zoë again" in third.description


async def test_an_unsealed_message_needs_accept_unsealed_which_admits_no_stranger(party, shop, billing):
    async with shop.sealed.publisher("orders", seal=False) as publisher:
        await publisher.send(Message(b"plain"))
    await (await party("stranger")).send(b"sealed")
    assert (await billing.drain(), await billing.reasons()) == ([], ["unsealed"])
    await billing.sealed.replay("orders", "inbox")
    async with billing.sealed.subscribe("orders", "inbox", accept_unsealed=True) as subscription:
        assert [(each.message.body, each.origin) for each in await subscription.poll(5)] == [(b"plain", None)]


async def test_nobody_waits_for_a_subject_that_it_does_not_want(shop, billing):
    await shop.send(b"1", subject="Order.shop")
    assert await billing.drain(subjects=["*.hq"]) == []
    assert (await billing.report()).discarded == {"other subject": 1}


async def test_one_wanted_subject_need_not_be_in_a_list(shop, billing):
    await shop.send(b"1", subject="Order.shop")
    await billing.drain(subjects="Order.shop")
    assert (await billing.report()).deferred == {"shop": 1}


async def test_a_closed_domain_says_so_and_not_that_its_keyring_is_damaged(shop):
    await shop.sealed.close()
    with pytest.raises(zspa.Stopped):
        await shop.sealed.trust_code("orders")


async def test_a_replacement_does_not_wait_for_its_predecessors_messages(zspa_broker, party, shop):
    await shop.send(b"1")
    new = await party("shop", invitation=await zspa_broker.administration.invite("shop", zspa.Rights(), replace=True))
    assert (await new.drain(), (await new.report()).backlog) == ([], 0)


@pytest.mark.parametrize(
    ("bad", "error"),
    [
        (Message("text"), zspa.Invalid),
        (Message(b"", key=42), zspa.Invalid),
        (Message(b"", properties={"signature": "mine"}), zspa.Invalid),
        (Message(b"", properties={"n": [1]}), zspa.Invalid),
        (Message(b"", properties={f"p{n}": n for n in range(63)}), zspa.TooLarge),
        (Message(b"", subject="Order.billing"), zspa.Forbidden),
    ],
)
async def test_what_a_receiver_would_refuse_is_an_error_at_the_sender_and_ends_the_run(shop, billing, bad, error):
    await shop.pair(billing)
    with pytest.raises(error):
        async with shop.sealed.publisher("orders") as publisher:
            for message in (Message(b"before"), bad, Message(b"after")):
                await publisher.send(message)
    await shop.send(b"anew")
    assert await billing.drain() == [b"before", b"anew"]


async def test_a_note_reaches_a_publisher_from_a_member_that_may_not_publish(zspa_broker, party, shop):
    reader = await party("reader", invitation=await zspa_broker.invite("reader", subscribe=["orders"]))
    await shop.pair(reader)
    await shop.stop()
    reader.sealed.send_note("shop", "orders", "resync", b"please")
    await reader.sealed.backplane.catch_up()
    await shop.start()
    await shop.sealed.backplane.catch_up()
    [note] = shop.sealed.notes()
    assert (note.peer, note.topic, note.kind, note.body) == ("reader", "orders", "resync", b"please")
    shop.sealed.drop_note(note)
    assert shop.sealed.notes() == []


async def test_a_note_that_always_fails_holds_up_no_other(shop, billing):
    async def on_note(domain, note):
        if note.kind == "bad":
            raise zspa.Error("it makes no sense")

    await shop.pair(billing)
    for kind in ("bad", "good"):
        billing.sealed.send_note("shop", "orders", kind, b"")
    for each in billing, shop:
        await each.sealed.backplane.catch_up()
    with pytest.raises(zspa.Error, match="no sense"):
        await TrustingActor._take_notes(SimpleNamespace(sealed={"plant": shop.sealed}, on_note=on_note))
    assert [note.kind for note in shop.sealed.notes()] == ["bad"]


async def test_a_letter_too_large_for_the_domain_holds_up_no_other_peer(party, tmp_path):
    async with running_broker(tmp_path / "small", max_body="64KiB") as broker:
        shop, one, other = [await party(name, invitation=await broker.invite(name)) for name in ("shop", "a", "b")]
        await shop.pair(one)
        await shop.pair(other)
        shop.sealed.send_note("a", "orders", "schemas", bytes(100_000))
        await shop.send(b"1")
        assert await other.drain() == [b"1"]
        await asyncio.gather(shop.stop(), one.stop(), other.stop())


def test_servers_on_one_host_are_different_domains_whatever_their_passwords():
    assert server_of("nats://a:b@host:4222") == server_of("nats://a:c@HOST:4222") != server_of("nats://a:b@host:4223")
    with pytest.raises(zspa.Invalid):
        server_of("zspa://[x")


async def test_trust_can_be_changed_with_the_broker_down_and_pairing_resumes_unaided(zspa_broker, shop, billing):
    await shop.send(b"1")
    await zspa_broker.stop()
    shop.sealed.timeout = billing.sealed.timeout = 0.1
    assert (await billing.sealed.trust(await shop.sealed.trust_code())).state == "pairing"
    shop.sealed.timeout = billing.sealed.timeout = 60
    await zspa_broker.start()
    async with billing.sealed.subscribe("orders") as subscription:
        assert (await asyncio.wait_for(anext(subscription), 60)).message.body == b"1"


async def test_a_domain_cannot_be_sealed_twice_at_once(shop):
    with pytest.raises(zspa.InUse, match="already sealed"):
        await shop.node.seal(shop.plain)


async def test_a_throwaway_node_can_seal(zspa_broker, billing):
    async with zspa.Node() as node:
        sealed = await node.seal(await node.join(await zspa_broker.invite("visitor")))
        await sealed.trust(await billing.sealed.trust_code(), wait=60)
        await sealed.publish("orders", Message(b"1"))
    assert await billing.drain() == [b"1"]


async def test_the_state_folder_holds_no_key_outside_the_secret_store(shop, billing):
    await shop.pair(billing)
    await shop.send(b"1")
    keyring = shop.sealed.exchange.keyring
    secrets = [keyring.identity.seed, keyring.own.offers[0].secret, *(key.secret for key in keyring.own.keys.values())]
    files = [path for path in shop.folder.rglob("*") if path.is_file()]
    stored = b"".join(path.read_bytes() for path in files)
    assert not any(secret in stored for secret in secrets)
    assert {path.stat().st_mode & 0o777 for path in files} == {0o600}


@pytest.mark.parametrize(
    ("harm", "complaint"),
    [
        ("PRAGMA user_version = 2", "format 2"),
        ("UPDATE records SET sealed = zeroblob(99)", "damaged"),
        (None, "lacks the key"),
    ],
)
async def test_a_damaged_or_newer_keyring_is_refused_by_name(shop, harm, complaint):
    await shop.send(b"1")
    await shop.stop()
    if harm:
        with closing(sqlite3.connect(next(shop.folder.glob("keyrings/*/*.db")))) as database, database:
            database.execute(harm)
    else:
        next(shop.folder.glob("secrets/keyring.*")).unlink()
    with pytest.raises(zspa.Damaged, match=complaint):
        await shop.start()
