import asyncio
import re
import time

import pytest

import zspa
from tests.services.bank import ask
from tests.waiting import eventually
from zspa.bus.administration import Rights
from zspa.services.access import ServiceEntry
from zspa.services.addresses import split
from zspa.services.cache import Policy
from zspa.services.caller import Caller
from zspa.services.envelopes import Envelope, posting_of


async def test_p1_one_client_asking_two_things_gets_two_answers(bank):
    assert [await ask(bank.teller, data) for data in ("EUR", "USD", "EUR", "USD")] == ["EUR #1", "USD #2"] * 2


async def test_p2_500_equal_requests_during_one_slow_call_share_it(bank):
    bank.policy = Policy(share=True)
    callers = [bank.teller, await bank.caller("shop", ["balance"])]
    bank.balance.open.clear()
    answers = asyncio.gather(*(ask(callers[number % 2]) for number in range(500)))
    await eventually(lambda: bank.calls.waiting == 500)
    bank.balance.open.set()
    assert await answers == ["EUR #1"] * 500
    assert len(bank.balance.asked) == 1


async def test_p3_an_answer_after_its_timeout_is_not_taken_for_another_request(bank):
    bank.policy = Policy(timeout=3600)
    bank.balance.open.clear()
    first = asyncio.ensure_future(ask(bank.teller, "EUR"))
    await eventually(lambda: bank.balance.asked)
    bank.policy = Policy(timeout=0.01)
    with pytest.raises(zspa.TimedOut, match="did not answer the proxy"):
        await first
    bank.policy = Policy()
    others = asyncio.gather(ask(bank.teller, "USD"))
    await eventually(lambda: len(bank.balance.asked) == 2)
    bank.balance.open.set()
    assert await others == ["USD #2"]
    assert await ask(bank.teller, "EUR") == "EUR #3"
    [report] = await bank.broker.domain.subscriptions("cache.replies")
    assert report.discarded == {"late": 1}


async def test_p4_a_failure_reaches_every_waiter_and_is_not_cached(bank):
    bank.balance.open.clear()
    outcomes = asyncio.gather(*(ask(bank.teller, "crash") for _ in range(5)), return_exceptions=True)
    await eventually(lambda: bank.calls.waiting == 5)
    bank.balance.open.set()
    for error in await outcomes:
        assert isinstance(error, zspa.ActorFailed) and "KeyError" in str(error) and "password" not in str(error)
    with pytest.raises(zspa.ActorFailed):
        await ask(bank.teller, "crash")
    assert len(bank.balance.asked) == 2


async def test_p5_a_caller_that_may_not_use_the_service_is_refused_on_a_hit_too(bank):
    bank.policy = Policy(share=True)
    await ask(bank.teller)
    shop = await bank.caller("shop", ["loans", "proxy"])
    for live_time in (60, None):
        with pytest.raises(zspa.Forbidden, match="shop may not call the service balance"):
            await ask(shop, live_time=live_time)
    assert bank.store.counts["hits"] == 0


async def test_p5_naming_the_reply_queue_of_another_is_refused_on_a_hit_too(bank):
    shop = await bank.caller("shop", ["balance"])
    await ask(shop)
    document = (
        "<request><service>proxy</service><client>42</client><requestData>balance EUR 60</requestData>{}</request>"
    )
    envelopes = [
        Envelope(document.format("<replyTo>teller.replies</replyTo>").encode(), "shop.replies"),
        Envelope(document.format("").encode(), "shop.replies.x.replies"),
        Envelope(document.format("<replyTo>service.balance</replyTo>").encode(), caller="teller"),
    ]
    for number, envelope in enumerate(envelopes):
        await posting_of(shop, "requests", envelope, recipients=["bus"], id=str(number), ttl=None).send()

    async def all_dead():
        return len(letters := await bank.dead("requests")) == 3 and letters

    assert all("shop may not have responses sent to" in each.description for each in await eventually(all_dead))
    assert await bank.broker.domain.peek("teller.replies") == []


async def test_the_service_learns_the_real_caller_and_its_answer_is_not_shared(bank):
    class Posing(Caller):
        def _address(self, request, envelope, id, ttl):
            return super()._address(request, Envelope(envelope.document, None, "teller", envelope.reply_key), id, ttl)

    assert await ask(bank.teller, client="secret") == "EUR #1"
    with pytest.raises(zspa.Forbidden, match="the teller's"):
        await Posing(await bank.caller("shop", ["*"])).call("balance", "EUR", client="secret", live_time=60)
    assert [each.caller for each in bank.balance.asked] == ["teller", "shop"]


async def test_a_stale_answer_is_marked_for_the_caller(bank):
    assert (await ask(bank.teller)).stale is None
    bank.balance.open.clear()
    bank.policy = Policy(timeout=0.01, stale=3600)
    answer = await ask(bank.teller, live_time=0.001)
    assert answer == "EUR #1" and answer.stale > 0


async def test_a_legacy_service_that_echoes_only_service_and_client_answers_out_of_order(bank):
    bank.services["legacy"], bank.policy = ServiceEntry(["legacy"], seal=False), Policy(seal=False)
    legacy = await bank.broker.member("legacy")
    answers = asyncio.gather(*(ask(bank.teller, data, service="legacy") for data in ("EUR", "USD")))
    async with legacy.subscribe("service.legacy", "legacy") as requests:
        for delivery in reversed([await anext(requests), await anext(requests)]):
            data, address = re.search(
                r"Data>(.*)</requestData><replyTo>(.*)</r.*</", delivery.message.body.decode()
            ).groups()
            body = (
                f"<response><service>legacy</service><client>42</client><responseData>{data}!</responseData></response>"
            )
            topic, subject = split(address)
            await legacy.publish(topic, zspa.Message(body.encode(), subject))
    assert await answers == ["EUR!", "USD!"]


async def test_a_full_reply_topic_loses_no_saved_request_and_adds_no_waiters(plain_bank):
    bank, caller = plain_bank, Caller(plain_bank.teller)
    await bank.fill("teller.replies", bank.cache)
    saved = await caller.send("balance", "EUR" * 100, client="echo", live_time=60)
    await eventually(lambda: bank.store.counts["entries"])
    assert await ask(await bank.caller("shop", ["balance"])) == "EUR #2"
    later = await caller.send("balance", "USD" * 100, client="echo", live_time=60)
    assert await ask(await bank.caller("kiosk", ["balance"])) == "EUR #3"
    assert (await eventually(lambda: bank.calls.waiting == 1)) and len(bank.balance.asked) == 3
    await bank.make_room()
    assert [await caller.collect(ticket) for ticket in (saved, later)] == ["EUR" * 100, "USD" * 100]


async def forbid_replies(bank):
    await bank.broker.administration.revoke("cache", Rights(publish=("*",)))
    await bank.broker.administration.grant("cache", Rights(publish=("requests",)))


async def allow_replies(bank):
    await bank.broker.administration.grant("cache", Rights(publish=("*.replies",)))


async def test_a_response_that_the_domain_forbids_is_kept_and_tried_ever_more_seldom(plain_bank, monkeypatch):
    bank, caller, tries, publisher = plain_bank, Caller(plain_bank.teller), [], plain_bank.cache.publisher

    def noting(topic, *window):
        if topic == "teller.replies":
            tries.append(time.monotonic())
        return publisher(topic, *window)

    monkeypatch.setattr(bank.cache, "publisher", noting)
    await forbid_replies(bank)
    saved = await caller.send("balance", "EUR", client="42", live_time=60)
    await eventually(lambda: len(tries) >= 3)
    assert tries[2] - tries[1] >= 0.5
    await caller.send("balance", "USD", client="42", live_time=60)
    assert [letter.reason for letter in await eventually(lambda: bank.dead("service.proxy"))] == ["forbidden"]
    await allow_replies(bank)
    assert (await caller.collect(saved), len(bank.balance.asked)) == ("EUR #1", 1)


async def test_a_refused_response_is_given_up_once_its_caller_has(plain_bank):
    bank = plain_bank
    bank.policy = Policy(timeout=0.2)
    await forbid_replies(bank)
    while not bank.store.counts["misses"]:
        with pytest.raises(zspa.TimedOut):
            await ask(bank.teller, timeout=0.3)
    await eventually(lambda: bank.calls.waiting == 0)
    bank.policy = Policy()
    await allow_replies(bank)
    assert (await ask(bank.teller, "USD")).startswith("USD")


async def test_a_response_too_large_for_its_topic_fails_its_call_on_a_miss_a_hit_or_directly(plain_bank):
    await plain_bank.limit("teller.replies")
    for live_time in (60, 60, None):
        with pytest.raises(zspa.TooLarge, match="max_size"):
            await ask(plain_bank.teller, "x" * 150_000, client="echo", live_time=live_time)
    assert plain_bank.store.counts["hits"] == 1


async def test_the_last_request_is_settled_though_no_other_follows(bank):
    assert [await ask(bank.teller) for _ in range(3)] == ["EUR #1"] * 3

    async def backlogs_are_empty():
        reports = [await bank.broker.domain.subscriptions(topic) for topic in ("requests", "service.proxy")]
        return [report.backlog for [report] in reports] == [0, 0]

    await eventually(backlogs_are_empty)
