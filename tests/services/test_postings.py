"""What is published together still succeeds or fails one message at a time."""

import asyncio

import pytest

import zspa
from tests.services.bank import ask, stop
from tests.sites import PATIENCE_SECONDS
from tests.waiting import eventually
from zspa.bus.administration import Rights
from zspa.services.postings import Posting, send_together
from zspa.trust.sealing import SIGNATURE


async def test_a_message_that_is_refused_fails_alone(zspa_broker):
    shop, stored = await zspa_broker.member("shop", publish=["open"]), []
    sent = [("open", b"1"), ("closed", b"2"), ("open", bytes(20 * 2**20)), ("open", b"4")]
    postings = [Posting(shop, topic, zspa.Message(body), lambda body=body: stored.append(body)) for topic, body in sent]
    failures = await send_together(postings)
    assert {position: type(error) for position, error in failures.items()} == {1: zspa.Forbidden, 2: zspa.TooLarge}
    assert stored == [each.body for each in await zspa_broker.domain.peek("open")] == [b"1", b"4"]


async def test_a_topic_that_fills_up_has_stored_just_those_that_did_not_fail(plain_bank):
    await plain_bank.limit("narrow", "3MB")
    messages = [zspa.Message(bytes(100_000)) for _ in range(60)]
    failures = await send_together([Posting(plain_bank.teller, "narrow", message) for message in messages])
    stored = {each.id for each in await plain_bank.broker.domain.peek("narrow", count=60)}
    assert stored and {type(error) for error in failures.values()} == {zspa.Full}
    assert stored == {message.id for position, message in enumerate(messages) if position not in failures}


async def test_each_of_a_crowd_gets_its_own_answer_or_its_own_error(bank):
    def call(number):
        service = "loans" if number % 7 == 0 else "balance"
        return ask(bank.teller, f"data {number % 20}", service=service, client="echo")

    for _ in ("misses", "hits"):
        answers = await asyncio.gather(*map(call, range(120)), return_exceptions=True)
        assert [type(each) for each in answers[::7]] == [zspa.Forbidden] * 18
        assert all(answer == f"data {number % 20}" for number, answer in enumerate(answers) if number % 7)
    assert len(bank.balance.asked) == 20


async def test_a_hit_that_cannot_be_sent_holds_up_no_other(plain_bank):
    bank, shop = plain_bank, await plain_bank.caller("shop", ["balance"])
    await asyncio.gather(ask(bank.teller, client="echo"), ask(shop, client="echo"))
    await bank.broker.administration.revoke("cache", Rights(publish=("*",)))
    await bank.broker.administration.grant("cache", Rights(publish=("shop.replies",)))
    refused = zspa.Caller(bank.teller).send("balance", "EUR", client="echo", live_time=60)
    assert (await asyncio.gather(refused, ask(shop, client="echo")))[1] == "EUR"
    assert [letter.reason for letter in await eventually(lambda: bank.dead("service.proxy"))] == ["forbidden"]


async def test_a_call_whose_request_is_refused_hears_why(zspa_broker):
    with pytest.raises(zspa.Forbidden, match="--publish requests"):
        await ask(await zspa_broker.member("shop", publish=[], subscribe=["shop.replies"]))


async def test_sealed_calls_made_together_share_a_signature(sealed_bank):
    await ask(sealed_bank.teller)
    await asyncio.gather(*(ask(sealed_bank.teller) for _ in range(10)))
    _, _, *together = await sealed_bank.broker.domain.peek("requests", count=20)
    assert len(together) == 10 and len({each.properties[SIGNATURE] for each in together}) == 1


async def test_a_message_that_cannot_be_sealed_fails_alone(sealed_bank):
    teller = sealed_bank.teller
    messages = [zspa.Message(b"1"), zspa.Message(b"2", ttl=-1), zspa.Message(b"3", "posing.bus"), zspa.Message(b"4")]
    failures = await send_together([Posting(teller, "open", message) for message in messages])
    assert {position: type(error) for position, error in failures.items()} == {1: zspa.Invalid, 2: zspa.Forbidden}
    assert [each.body for each in await teller.peek("open")] == [b"1", b"4"]


async def test_a_request_that_has_not_left_is_given_up_with_its_call(plain_bank, monkeypatch):
    began, ended = asyncio.Event(), asyncio.Event()

    class Stuck:
        async def send(self, message):
            began.set()
            try:
                await asyncio.Event().wait()
            finally:
                ended.set()

    with monkeypatch.context() as patch:
        patch.setattr(plain_bank.teller, "publisher", lambda topic: Stuck())
        call = asyncio.create_task(ask(plain_bank.teller))
        await began.wait()
        await stop(call)
        await eventually(ended.is_set)
    assert await ask(plain_bank.teller) == "EUR #1"


async def test_what_stands_in_for_one_message_waits_for_no_other(zspa_broker, monkeypatch):
    shop, quick_is_stored = await zspa_broker.member("shop", publish=["quick"]), asyncio.Event()

    class Slow:
        async def send(self, message): ...

        flush = staticmethod(quick_is_stored.wait)

    def refused(topic, stored=None):
        return Posting(
            shop, "closed", zspa.Message(b""), instead=lambda _: Posting(shop, topic, zspa.Message(b""), stored)
        )

    publisher = shop.publisher
    monkeypatch.setattr(shop, "publisher", lambda topic: Slow() if topic == "slow" else publisher(topic))
    sending = send_together([refused("slow"), refused("quick", quick_is_stored.set)])
    assert await asyncio.wait_for(sending, PATIENCE_SECONDS) == {}
