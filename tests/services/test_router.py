"""The router, services and callers."""

import asyncio
import json
import threading

import pytest

import zspa
from brokers.native.server.clock import Clock
from tests.services.bank import Balance, ask, stop
from tests.waiting import eventually
from zspa.services.access import CallerEntry, ServiceEntry
from zspa.services.canonical import read_response


def xml(service="balance", reply_to="teller.replies", data="EUR"):
    fields = f"<service>{service}</service><client>42</client><requestData>{data}</requestData>"
    return f"<request>{fields}{reply_to and f'<replyTo>{reply_to}</replyTo>'}</request>".encode()


async def exchange(bank, message, topic="teller.replies"):
    async with bank.teller.subscribe(topic, start="now") as replies:
        await bank.teller.publish("requests", message)
        return (await anext(replies)).message


async def test_a_canonical_request_is_answered_in_kind(plain_bank):
    reply = await exchange(plain_bank, zspa.Message(xml("proxy", data="balance EUR 60")))
    assert reply.body == (
        b"<response><service>balance</service><client>42</client><responseData>EUR #1</responseData></response>"
    )
    request = {"service": "proxy", "client": 42, "requestData": "balance EUR 60", "replyTo": "teller.replies.7"}
    reply = await exchange(plain_bank, zspa.Message(json.dumps(request).encode()))
    assert json.loads(reply.body) == {"service": "balance", "client": "42", "responseData": "EUR #1"}
    assert (reply.subject, reply.content_type) == ("7", "application/json")


async def test_a_bad_request_gets_an_error_response_or_else_is_a_dead_letter(plain_bank):
    plain_bank.callers["teller"] = CallerEntry(["*"], reply_to=["desk-*"], seal=False)
    for message, code in [
        (zspa.Message(xml("balanse", "desk-1")), "not-found"),
        (zspa.Message(xml("proxy", "desk-1")), "invalid"),
        (zspa.Message(b"<request>", reply_to="desk-1"), "invalid"),
    ]:
        assert read_response((await exchange(plain_bank, message, "desk-1")).body).failure.code == code
    for body in (b"<request>", xml("balanse", ""), xml(reply_to="no such/topic")):
        await plain_bank.teller.publish("requests", zspa.Message(body))

    async def all_dead():
        return len(letters := await plain_bank.dead("requests")) == 3 and letters

    assert [letter.reason for letter in await eventually(all_dead)] == ["invalid"] * 3
    assert plain_bank.balance.asked == []


async def test_nobody_may_call_unless_listed(bank):
    with pytest.raises(zspa.Forbidden, match=r"\[router.bus.callers.stranger\]"):
        await ask(await bank.party("stranger"))


async def test_a_member_called_operator_gains_nothing(plain_bank):
    plain_bank.callers["*"] = CallerEntry(["loans"], seal=False)
    with pytest.raises(zspa.Forbidden):
        await ask(plain_bank.broker.domain)


async def test_a_service_takes_requests_from_its_router_alone(plain_bank):
    await plain_bank.teller.publish("service.balance", zspa.Message(xml(), properties={"caller": "boss"}))
    await ask(plain_bank.teller)
    [letter] = await eventually(lambda: plain_bank.dead("service.balance"))
    assert "only from the router bus" in letter.description
    assert [each.caller for each in plain_bank.balance.asked] == ["teller"]


@pytest.mark.parametrize("data", [zspa.Xml('<a n="1">é</a>'), zspa.Json('{"sum": 0.10}'), "<a/> & ]]>\r\n"])
async def test_data_comes_back_as_it_went(plain_bank, data):
    for live_time in (None, 60, 60):
        answer = await ask(plain_bank.teller, data, client="echo", live_time=live_time)
        assert answer == data and answer.form == getattr(data, "form", "text")


async def test_a_request_waits_for_its_service_and_the_response_for_its_caller(bank):
    await stop(bank.serving)
    ticket = await zspa.Caller(bank.teller).send("balance", "EUR", client="42")
    with pytest.raises(zspa.TimedOut):
        await zspa.Caller(bank.teller).collect(ticket, timeout=0.05)
    await bank.broker.stop()
    await bank.broker.start()
    bank.start(bank.balance.serve(bank.provider, "balance", router="bus"))
    assert await zspa.Caller(bank.teller).collect(ticket) == "EUR #1"
    assert await ask(bank.teller, "USD") == "USD #2"


async def test_instances_compete_each_within_its_concurrency(bank):
    await stop(bank.serving)
    bank.services["balance"].providers.append("second")
    instances = [Balance(), Balance()]
    for instance, domain in zip(instances, [bank.provider, await bank.party("second", "balance")], strict=True):
        instance.concurrency = 3
        instance.open.clear()
        bank.start(instance.serve(domain, "balance", router="bus"))
    answers = asyncio.gather(*(ask(bank.teller, str(number), client="echo", live_time=None) for number in range(10)))

    async def all_queued():
        [report] = await bank.broker.domain.subscriptions("service.balance")
        return report.backlog == 10 and sum(len(each.asked) for each in instances) >= 6

    await eventually(all_queued)
    assert [len(each.asked) for each in instances] == [3, 3]
    for instance in instances:
        instance.open.set()
    assert await answers == [str(number) for number in range(10)]


async def test_a_plain_answer_runs_in_threads_and_within_its_timeout(plain_bank):
    meeting, released = threading.Barrier(3, timeout=60), threading.Event()

    class Blocking(zspa.Service):
        def answer(self, request):
            if request.data == "hang":
                released.wait(60)
            elif request.data == "meet":
                return str(meeting.wait())
            return 17.5 if request.data == "number" else "\0"

    plain_bank.services["legacy"] = ServiceEntry(["legacy"], seal=False)
    domain, service = await plain_bank.party("legacy"), Blocking()
    serving = plain_bank.start(service.serve(domain, "legacy", router="bus"))

    def call(data):
        return ask(plain_bank.teller, data, service="legacy", live_time=None)

    assert sorted(await asyncio.gather(*map(call, ["meet"] * 3))) == ["0", "1", "2"]
    with pytest.raises(zspa.ActorFailed, match="must return a str"):
        await call("number")
    with pytest.raises(zspa.Invalid, match="XML cannot carry"):
        await call("control")
    await stop(serving)
    service.timeout = 0.01
    plain_bank.start(service.serve(domain, "legacy", router="bus"))
    with pytest.raises(zspa.TimedOut, match=r"timeout of 0\.01 s"):
        await call("hang")
    released.set()


async def test_an_actor_can_return_an_answer_as_it_came(plain_bank):
    class Desk(zspa.Actor):
        @zspa.handler
        async def balance(self):
            return await ask(plain_bank.teller)

    async with zspa.Node(listen="tcp://127.0.0.1:0") as office, zspa.Node() as visitor:
        office.allow(visitor.public_key)
        assert await visitor.ref((await office.spawn(Desk, name="desk")).address).ask("balance") == "EUR #1"


async def test_a_request_that_comes_again_has_the_same_id(bank):
    bank.balance.open.clear()
    answer = asyncio.ensure_future(ask(bank.teller, live_time=None))
    await eventually(lambda: bank.balance.asked)
    await stop(bank.serving)
    bank.balance.open.set()
    bank.start(bank.balance.serve(bank.provider, "balance", router="bus"))
    await answer
    await ask(bank.teller, live_time=None)
    first, again, other = (each.id for each in bank.balance.asked)
    assert first == again != other


async def test_only_the_response_to_a_waiting_caller_expires_and_so_makes_room(bank):
    caller = zspa.Caller(bank.teller)
    await ask(bank.teller, timeout=90)
    await caller.collect(await caller.send("balance", "EUR", client="42"))
    assert [each.ttl for each in await bank.broker.domain.peek("teller.replies")] == [90, None]
    assert [each.ttl for each in await bank.broker.domain.peek("cache.replies")] == [None]


async def test_responses_to_send_are_kept_while_those_to_calls_behind_them_make_room(bank, monkeypatch):
    await bank.limit("teller.replies")
    caller, tickets, large, leap = zspa.Caller(bank.teller), {}, "x" * 10_000, 0
    monkeypatch.setattr(Clock, "set", lambda clock, now, wall, real=Clock.set: real(clock, now + leap, wall))
    for number in "012":
        tickets[number] = await caller.send("balance", number, client="echo")
        for _ in range(10):
            assert await ask(bank.teller, large, client="echo", live_time=None, timeout=30) == large
            leap += 30
    for number, ticket in tickets.items():
        assert await caller.collect(ticket) == number


async def test_a_caller_without_the_rights_hears_which_it_lacks(zspa_broker):
    with pytest.raises(zspa.Forbidden, match=r"--subscribe shop\.replies"):
        await ask(await zspa_broker.member("shop", publish=["requests"]))


async def test_a_caller_with_the_longest_name_is_answered(plain_bank):
    assert await ask(await plain_bank.caller("t" * 120, ["balance"]), timeout=10) == "EUR #1"


@pytest.mark.parametrize("kind", [StopIteration, asyncio.CancelledError, SystemExit])
async def test_whatever_an_answer_raises_fails_that_request_alone(plain_bank, kind):
    class Failing(zspa.Service):
        concurrency = 1

        def answer(self, request):
            if request.data == "fail":
                raise kind
            return "fine"

    await stop(plain_bank.serving)
    plain_bank.start(Failing().serve(plain_bank.provider, "balance", router="bus"))
    with pytest.raises(zspa.ActorFailed, match="its log has the details"):
        await ask(plain_bank.teller, "fail", live_time=None, timeout=10)
    assert await ask(plain_bank.teller) == "fine"


async def test_a_request_whose_reply_topic_is_full_is_answered_once_and_kept_as_a_dead_letter(plain_bank):
    await plain_bank.fill("teller.replies", plain_bank.provider)
    ticket = await zspa.Caller(plain_bank.teller).send("balance", "EUR" * 100, client="echo")
    [letter] = await eventually(lambda: plain_bank.dead("service.balance"))
    assert "it was answered, but" in letter.description and len(plain_bank.balance.asked) == 1
    await plain_bank.make_room()
    await plain_bank.broker.domain.replay("service.balance", "service.balance")
    assert await zspa.Caller(plain_bank.teller).collect(ticket) == "EUR" * 100
