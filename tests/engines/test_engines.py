"""What the contract leaves open: other processes, lost connections, rights, and the engines' own clients."""

import asyncio
from contextlib import asynccontextmanager, closing, suppress
from urllib.parse import urlsplit

import pytest

import zspa
from tests.engine_servers import Nats, write_certificates
from tests.relay import Relay
from tests.waiting import eventually
from zspa.errors import Forbidden, Full, InUse, NotAdmitted, Rewound, TimedOut, TooLarge, Unreachable, WrongKey
from zspa.testing.contract.steps import NAME, TOPIC, consume, drain, note, publish, report, take, texts


@asynccontextmanager
async def relayed(url):
    port = urlsplit(url).port
    relay = Relay(("127.0.0.1", port))
    async with await asyncio.start_server(relay.serve, "127.0.0.1", 0) as server:
        yield relay, url.replace(f":{port}", f":{server.sockets[0].getsockname()[1]}")
        relay.cut()


async def test_order_per_key_holds_and_nothing_is_lost_while_connections_break(member, engine_url):
    count, handled = 1500, {}
    async with relayed(engine_url) as (relay, url):
        shop, office = await member(url, "shop"), await member(url, "office")
        async with office.subscribe(TOPIC, NAME, prefetch=100) as subscription:
            sending = asyncio.create_task(publish(shop, *(note(str(each), f"k{each % 200}") for each in range(count))))
            while len(handled) < count:
                [delivery] = await take(subscription, 1)
                if (number := int(delivery.message.body)) not in handled:
                    assert number < 200 or number - 200 in handled
                    handled[number] = None
                    if len(handled) % 400 == 0:
                        relay.cut()
                await delivery.complete()
            await sending


async def test_a_connection_that_is_reset_with_data_unsent_is_replaced(member, nats):
    domain = await member(nats.url, "shop")
    await publish(domain, "before")
    client = (await domain._link.engine())._connection.client

    async def reset():
        if not client.is_closed:
            await client.publish("unsent")
        client._transport.close()
        raise ConnectionResetError

    client._transport.drain = reset
    await publish(domain, "during")
    with pytest.raises(ConnectionResetError):
        await client._flusher_task
    await publish(domain, "after")
    assert [message.body for message in await domain.peek(TOPIC)] == [b"before", b"during", b"after"]


async def test_a_burst_of_megabytes_outlives_a_connection_that_ends_during_a_flush(member, nats):
    domain = await member(nats.url, "shop")
    await publish(domain, "before")
    client, flushing = (await domain._link.engine())._connection.client, asyncio.Event()

    async def stall():
        flushing.set()
        await asyncio.Event().wait()

    drain, client._transport.drain = client._transport.drain, stall
    async with asyncio.timeout(30), domain.publisher(TOPIC) as publisher:
        await publisher.send(note("first"))
        await flushing.wait()
        client._transport.drain = drain
        asyncio.get_running_loop().call_soon(client._transport.close)
        for _ in range(4):
            await publisher.send(zspa.Message(bytes(900_000)))
        assert not asyncio.current_task().cancelling()
    assert len(await domain.peek(TOPIC)) == 6


async def test_readers_that_leave_early_keep_the_order(member, engine_url):
    domain, numbers, handled = await member(engine_url, "shop"), [str(each) for each in range(600)], []
    await publish(domain, *numbers)
    for prefetch in (500, 2, 50, 1):
        async with domain.subscribe(TOPIC, NAME, prefetch=prefetch) as subscription:
            handled += await consume(subscription, 3)
    async with domain.subscribe(TOPIC, NAME) as subscription:
        assert handled + await drain(subscription) == numbers


async def test_what_waits_outlives_its_reader_and_blocks_no_other_key(member, engine_url):
    domain = await member(engine_url, "shop")
    await publish(domain, *(note(f"a{each}", "a") for each in range(20)), note("b", "b"))
    async with domain.subscribe(TOPIC, NAME, prefetch=4) as subscription:
        await (await take(subscription, 1))[0].defer(3600)
        assert await drain(subscription) == ["b"]
    async with (await member(engine_url, "shop")).subscribe(TOPIC, NAME) as subscription:
        assert await drain(subscription) == []
        await subscription.wake_deferred()
        assert await drain(subscription) == [f"a{each}" for each in range(20)]


async def test_a_second_process_is_refused_by_name_unless_order_is_waived(member, engine_url):
    first, second = await member(engine_url, "one"), await member(engine_url, "two")
    async with first.subscribe(TOPIC, NAME):
        with pytest.raises(InUse, match="ordered=False"):
            # The refusal comes when the time is up, and a slow machine may not have found the cause by then.
            for second.timeout in (0.5, 2, 8, 30):
                with suppress(TimedOut):
                    await second.subscribe(TOPIC, NAME).__aenter__()


async def test_processes_that_waive_order_share_the_work_and_its_retries(member, engine_url):
    first, second = await member(engine_url, "one"), await member(engine_url, "two")
    options = {"ordered": False, "prefetch": 1, "retry_delay": 0}
    async with first.subscribe(TOPIC, NAME, **options) as one, second.subscribe(TOPIC, NAME, **options) as two:
        await publish(first, "a", "b")
        [kept], [failed] = await take(one, 1), await take(two, 1)
        assert sorted(texts([kept, failed])) == ["a", "b"]
        await kept.complete()
        await failed.retry()
        [again] = await take(one, 1)
        assert (again.message.id, again.attempt) == (failed.message.id, 2)


async def test_a_replay_from_another_process_reaches_a_running_reader(member, engine_url):
    office, operator = await member(engine_url, "office"), await member(engine_url, "operator")
    large = zspa.Message(bytes(range(256)) * 3000)
    await publish(office, large)
    async with office.subscribe(TOPIC, NAME) as subscription:
        await (await take(subscription, 1))[0].dead_letter("rejected")
        await subscription.flush()
        assert await operator.replay(TOPIC, NAME) == 1
        assert (await take(subscription, 1))[0].message == large


async def test_counts_and_dead_letters_survive_the_tidying_of_the_journal(member, engine_url):
    domain = await member(engine_url, "shop")
    await publish(domain, *map(str, range(40)))
    async with domain.subscribe(TOPIC, NAME) as subscription:
        for number, delivery in enumerate(await take(subscription, 40)):
            await (delivery.complete() if number % 10 else delivery.dead_letter("rejected"))
            await subscription.flush()
    assert [(each.completed, each.dead) for each in [await report(domain), await report(domain)]] == [(36, 4)] * 2


async def test_a_message_past_the_engines_limit_is_refused_and_the_connection_lives(member, engine_url):
    domain = await member(engine_url, "shop")
    with pytest.raises(TooLarge):
        await publish(domain, zspa.Message(b"", properties={f"p{each}": "x" * 4000 for each in range(60)}))
    await publish(domain, "fine")
    assert [message.body for message in await domain.peek(TOPIC)] == [b"fine"]


async def test_a_full_topic_refuses_and_recovers_once_it_is_read(member, engine_url):
    domain, stored = await member(f"{engine_url}?max_size=50000", "shop"), 0
    async with domain.subscribe(TOPIC, NAME):
        pass
    with pytest.raises(Full):
        for stored in range(100):  # noqa: B007
            await publish(domain, "x" * 10_000)
    async with domain.subscribe(TOPIC, NAME) as subscription:
        assert len(await drain(subscription)) >= stored > 0
        await subscription.flush()
        await publish(domain, "x" * 10_000)


async def test_ids_that_only_look_alike_in_a_header_are_two_messages(member, engine_url):
    domain = await member(engine_url, "shop")
    await publish(domain, zspa.Message(b"one", id=" a"), zspa.Message(b"two", id=b" a".hex()))
    assert [message.body for message in await domain.peek(TOPIC)] == [b"one", b"two"]


async def test_a_publish_that_rabbitmq_stalls_reaches_a_subscription_made_meanwhile(member, rabbitmq, monkeypatch):
    from brokers.rabbitmq.connection import Channel
    from brokers.rabbitmq.topology import history_of, side_door_of

    url, stalled = rabbitmq.new_url(), asyncio.Queue()
    shop, office = await member(url, "shop"), await member(url, "office")
    await publish(shop, "early")
    with monkeypatch.context() as patch:
        patch.setattr(Channel, "publish", lambda *call: stalled.put_nowait(call))
        sending = asyncio.create_task(publish(shop, "stalled"))
        channel, _, _, *message = await stalled.get()
    async with office.subscribe(TOPIC, NAME) as subscription:
        # It goes on to the only queue that was bound when it was routed.
        channel.publish(side_door_of(TOPIC), history_of(TOPIC), *message)
        await sending
        assert await drain(subscription) == ["early", "stalled"]


async def test_a_queue_that_is_slow_to_count_is_not_taken_for_empty(member, rabbitmq, monkeypatch):
    from brokers.rabbitmq.connection import Channel

    domain, count, asked = await member(rabbitmq.new_url(), "shop"), Channel.count, set()

    async def nought_at_first(channel, queue):
        """As RabbitMQ answers when a quorum queue has no leader, or takes over 250 ms."""
        if (channel, queue) in asked:
            return await count(channel, queue)
        asked.add((channel, queue))
        return 0, 0

    await publish(domain, "settled", "past")
    async with domain.subscribe(TOPIC, NAME) as subscription:
        await consume(subscription, 1)
    await publish(domain, "live")
    monkeypatch.setattr(Channel, "count", nought_at_first)
    async with domain.subscribe(TOPIC, NAME) as subscription:
        assert await drain(subscription) == ["past", "live"]


async def test_b6_jetstream_drops_only_what_is_old_and_settled(member, nats):
    domain = await member(f"{nats.url}?retention=1s", "shop")
    await publish(domain, "settled", "waiting")
    async with domain.subscribe(TOPIC, NAME) as subscription:
        await consume(subscription, 1)

    async def trimmed():
        await (await member(f"{nats.url}?retention=1s", "shop")).publish(TOPIC, zspa.Message(b"new", id="once"))
        await asyncio.sleep(0.3)
        return (kept := [message.body for message in await domain.peek(TOPIC)])[0] != b"settled" and kept

    assert await eventually(trimmed) == [b"waiting", b"new"]


async def test_b11_a_wiped_engine_is_noticed(member, nats):
    domain = await member(nats.url, "shop")
    history = domain.history
    with pytest.raises(Rewound):
        async with domain.subscribe(TOPIC, NAME) as subscription:
            with nats.down():
                (nats.folder / "jetstream").rename(nats.folder / "lost")
            await take(subscription, 1)
    assert domain.history != history


async def test_c3_nats_tells_its_refusals_apart(member):
    with closing(Nats()) as server:
        write_certificates(server.folder)
        server.launch(
            'tls { cert_file: "server.pem", key_file: "server.pem" }\n'
            'authorization { users: [{user: shop, password: right, permissions: {publish: {deny: "zspa.Prices"}}}] }'
        )
        url = f"tls://shop:right@127.0.0.1:{server.port}"
        await check_refusals(member, url, url.replace("right", "wrong"), server.folder / "ca.pem")


async def test_c3_rabbitmq_tells_its_refusals_apart(member, rabbitmq):
    host = urlsplit(rabbitmq.new_url()).path
    rabbitmq.administer("PUT", "users/shop", password="right", tags="")
    rabbitmq.administer("PUT", f"permissions{host}/shop", configure=".*", read=".*", write=r":|^zspa\.orders$")
    url = f"amqps://shop:right@127.0.0.1:{rabbitmq.tls_port}{host}"
    await check_refusals(member, url, url.replace("right", "wrong"), rabbitmq.folder / "ca.pem")
    with pytest.raises(Forbidden, match="virtual host"):
        await member(f"{url}-other?ca={rabbitmq.folder}/ca.pem", "shop")


async def check_refusals(member, url, with_wrong_password, ca):
    domain = await member(f"{url}?ca={ca}", "shop")
    with pytest.raises(Forbidden, match=r"(?i)zspa\.prices"):
        await domain.publish("Prices", note("a"))
    await publish(domain, "permitted")
    with pytest.raises(NotAdmitted) as refusal:
        await member(f"{with_wrong_password}?ca={ca}", "shop")
    assert "wrong" not in str(refusal.value)
    with pytest.raises(WrongKey, match="not trusted"):
        await member(url, "shop")


async def test_tls_is_never_given_up(member, nats):
    with pytest.raises(WrongKey, match="no TLS"):
        await member(nats.url.replace("nats:", "tls:"), "shop")


@pytest.mark.parametrize("scheme", ["nats", "amqp"])
async def test_c3_nobody_there_is_unreachable(member, nats, scheme):
    with nats.down(), pytest.raises(Unreachable, match="check that it runs"):
        await member(f"{scheme}://127.0.0.1:{nats.port}", "shop", timeout=0.5)


async def test_members_that_start_together_do_not_wait_for_each_other(member, nats):
    async def start(name):
        domain = await member(nats.url, name)
        async with domain.subscribe("backplane", name):
            return [each.name for each in await domain.subscriptions()], domain.history

    names = [f"shop{each}" for each in range(40)]
    subscriptions, histories = zip(*await asyncio.gather(*map(start, names)), strict=True)
    assert (list(subscriptions), len(set(histories))) == ([[name] for name in names], 1)


@pytest.mark.parametrize("sender", ["shop", "é" * 128], ids=["short", "long"])
async def test_subjects_and_senders_of_any_length_arrive_live_and_from_the_past(member, engine_url, sender):
    domain, subjects = await member(engine_url, "office"), ["", "Köln.é", "é" * 200, " padded "]
    async with domain.subscribe(TOPIC, "early") as early:
        await publish(await member(engine_url, sender), *(zspa.Message(b"", subject) for subject in subjects))
        async with domain.subscribe(TOPIC, "late") as late, domain.subscribe(TOPIC, start="oldest") as passing:
            for subscription in (early, late, passing):
                deliveries = [await anext(subscription) for _ in subjects]
                assert [(each.sender, each.message.subject) for each in deliveries] == [(sender, s) for s in subjects]
