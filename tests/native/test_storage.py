import asyncio
import gc
import os
import shutil
import sqlite3
import subprocess
import sys
from contextlib import closing

import pytest

import zspa
from brokers.native.server.batch import Batch
from tests.installed import missing
from tests.relay import relay_to
from tests.waiting import eventually
from zspa import Message
from zspa.testing import running_broker
from zspa.testing.contract.steps import NAME, TOPIC, consume, drain, publish, report, take


def flip_a_bit_of(path, text):
    content = bytearray(path.read_bytes())
    assert text in content
    content[content.rindex(text)] ^= 1
    path.write_bytes(content)


def size_of(folder):
    return sum(path.stat().st_size for path in folder.glob("store.sqlite*"))


async def test_b2_a_flipped_bit_is_reported_and_never_delivered_while_other_batches_flow(broker, shop):
    for batch in (["first"], ["precious", "its neighbour"], ["last"]):
        await publish(shop, *batch)
    await broker.stop()
    flip_a_bit_of(broker.folder / "store.sqlite", b"precious")
    await broker.start()
    async with shop.subscribe(TOPIC, NAME) as subscription:
        assert await drain(subscription) == ["first", "last"]
        await shop.replay(TOPIC, NAME)
        assert await drain(subscription) == []
    assert [letter.reason async for letter in shop.dead_letters(TOPIC, NAME)] == ["damaged"] * 2
    assert [message.body for message in await shop.peek(TOPIC)] == [b"first", b"last"]
    assert "2 messages of the topic orders are damaged" in (await broker.ref.ask("status")).problems[0]


async def test_b2_a_flipped_bit_in_a_deferred_message_is_caught_too(broker, shop):
    await publish(shop, "precious")
    async with shop.subscribe(TOPIC, NAME) as subscription:
        await (await take(subscription, 1))[0].defer(3600)
        await subscription.flush()
        await broker.stop()
        flip_a_bit_of(broker.folder / "store.sqlite", b"precious")
        await broker.start()
        await subscription.wake_deferred()
        assert await drain(subscription) == []
    assert (await report(shop)).dead == 1


@pytest.mark.parametrize(
    "ruin",
    [
        lambda path: path.write_bytes(bytes(path.stat().st_size)),
        lambda path: os.truncate(path, path.stat().st_size // 2),
        lambda path: os.truncate(path, 0),
        lambda path: path.unlink(),
    ],
    ids=["zero-filled", "cut short", "emptied", "deleted"],
)
async def test_b3_a_ruined_store_is_not_started_over(broker, shop, ruin):
    await publish(shop, *[Message(bytes(1000)) for _ in range(100)])
    await broker.stop()
    ruin(broker.folder / "store.sqlite")
    for _ in range(2):
        with pytest.raises(zspa.Damaged, match=r"restore .* from a backup"):
            await broker.start()


async def test_b3_a_store_that_went_back_by_itself_starts_only_on_a_persons_word(broker, shop, tmp_path):
    await broker.stop()
    older = shutil.copy(broker.folder / "store.sqlite", tmp_path)
    await broker.start()
    await publish(shop, "a", "b")
    await broker.stop()
    shutil.copy(older, broker.folder)
    with pytest.raises(zspa.Damaged, match="lacks its last 2 messages"):
        await broker.start()
    (broker.folder / "high-water").unlink()
    await broker.start()
    await eventually(lambda: shop.history)


async def test_a_newer_format_is_refused_by_name(broker):
    await broker.stop()
    with closing(sqlite3.connect(broker.folder / "store.sqlite")) as database:
        database.execute("PRAGMA user_version = 99")
    with pytest.raises(zspa.Damaged, match="format 99"):
        await broker.start()


@pytest.fixture
def small_disk(tmp_path):
    folder = tmp_path / "disk"
    folder.mkdir()
    if subprocess.run(["mount", "-t", "tmpfs", "-o", "size=40m", "tmpfs", folder], capture_output=True).returncode:
        missing("the right to mount a small file system")
    yield folder
    subprocess.run(["umount", folder], check=True)


async def publish_until_full(domain):
    count = 0
    with pytest.raises(zspa.Full, match="disk is full"):
        while True:
            await publish(domain, Message(bytes(100_000)))
            count += 1
    return count


async def has_room(domain):
    try:
        await publish(domain, "again")
    except zspa.Full:
        return False
    return True


async def test_b4_a_disk_full_of_messages_refuses_publishers_drains_and_recovers(small_disk):
    async with running_broker(small_disk) as broker:
        shop = await broker.member("shop")
        count = await publish_until_full(shop)
        async with shop.subscribe(TOPIC, NAME) as subscription:
            assert len(await drain(subscription)) == count > 100
        await eventually(lambda: has_room(shop))


async def test_b4_a_disk_filled_by_others_loses_nothing_and_recovers(small_disk, caplog):
    async with running_broker(small_disk) as broker:
        shop = await broker.member("shop")
        await publish(shop, *(Message(bytes(1000)) for _ in range(1000)))
        await broker.stop()
        await broker.start()
        with pytest.raises(OSError, match="No space"):
            (small_disk / "ballast").write_bytes(bytes(40 * 2**20))
        async with shop.subscribe(TOPIC, NAME) as subscription:
            assert not await has_room(shop)
            await (await take(subscription, 1))[0].dead_letter("bad")
            assert len(await drain(subscription)) == 999
        assert "is full" in caplog.text
        assert not await has_room(shop)
        (small_disk / "ballast").unlink()
        await eventually(lambda: has_room(shop))
        assert (await report(shop)).dead == 1


async def test_b4_expired_messages_free_a_full_disk_also_from_behind_those_that_never_expire(small_disk):
    async with running_broker(small_disk) as broker:
        shop = await broker.member("shop")
        for number in range(10):
            await publish(shop, str(number), *(Message(bytes(100_000), ttl=1e-6) for _ in range(10)))
        (small_disk / "ballast").write_bytes(bytes(shutil.disk_usage(small_disk).free - 4 * 2**20))
        assert not await has_room(shop)
        await eventually(lambda: has_room(shop))
        async with shop.subscribe(TOPIC, NAME, expired="discard") as subscription:
            assert await drain(subscription) == [*"0123456789", "again"]


async def test_b5_steady_traffic_leaves_store_and_memory_flat(tmp_path, monkeypatch):
    monkeypatch.setattr("brokers.native.server.duplicates.MAX_IDS", 1000)
    monkeypatch.setattr("brokers.native.server.log._CACHE_BYTES", 2**20)
    async with running_broker(tmp_path, topics={TOPIC: {"max_size": "2MB"}}) as broker:
        shop, sizes = await broker.member("shop"), []
        async with shop.subscribe(TOPIC, NAME) as subscription:
            for _ in range(60):
                await publish(shop, *(Message(bytes(500), key=os.urandom(8).hex()) for _ in range(1000)))
                await drain(subscription)
                gc.collect()
                sizes.append((size_of(broker.folder), sys.getallocatedblocks()))
    (disk_early, blocks_early), (disk_late, blocks_late) = (
        map(max, zip(*part, strict=True)) for part in (sizes[:20], sizes[40:])
    )
    assert disk_late < disk_early + 2**21
    assert blocks_late < blocks_early + 10_000


async def test_b5_batches_that_retention_dropped_leave_memory_too(tmp_path):
    def batches():
        return sum(isinstance(one, Batch) and one.sender == "trickle" for one in gc.get_objects())

    async with running_broker(tmp_path, topics={"*": {"retention": "10ms"}}) as broker:
        trickle = await broker.member("trickle")
        async with trickle.subscribe(TOPIC, NAME) as subscription:
            for _ in range(20):
                await trickle.publish(TOPIC, Message(b""))
            assert batches() == 20
            await drain(subscription)

        async def retention_has_run():
            return not await trickle.peek(TOPIC)

        await eventually(retention_has_run)
        assert batches() <= 1


async def test_b6_retention_keeps_what_an_absent_subscriber_has_not_settled_then_gives_space_back(tmp_path):
    async with running_broker(tmp_path, topics={"*": {"retention": "10ms"}}) as broker:
        shop = await broker.member("shop")
        async with shop.subscribe(TOPIC, NAME):
            pass
        await publish(shop, *(Message(bytes(10_000)) for _ in range(1000)))
        await shop.publish("unwanted", Message(b""))

        async def retention_has_run():
            return not await shop.peek("unwanted")

        await eventually(retention_has_run)
        assert size_of(broker.folder) > 10_000_000
        async with shop.subscribe(TOPIC, NAME) as subscription:
            assert len(await drain(subscription)) == 1000
        await eventually(lambda: size_of(broker.folder) < 2_000_000)


async def test_b8_retried_dead_and_replayed_messages_are_each_in_one_place_after_a_restart(broker, shop):
    await publish(shop, *(Message(name.encode(), id=name) for name in ("retried", "dead", "replayed")))
    async with shop.subscribe(TOPIC, NAME, retry_delay=0) as subscription:
        retried, dead, replayed = await take(subscription, 3)
        await retried.retry()
        await dead.dead_letter("bad")
        await replayed.dead_letter("bad")
    await shop.replay(TOPIC, NAME, ["replayed"])
    await broker.stop()
    await broker.start()
    async with shop.subscribe(TOPIC, NAME, retry_delay=0) as subscription:
        assert sorted(await drain(subscription)) == ["replayed", "retried"]
    assert [letter.message.id async for letter in shop.dead_letters(TOPIC, NAME)] == ["dead"]


async def test_b11_clients_notice_a_restored_backup_and_settle_nothing_in_its_place(broker, shop, tmp_path):
    invitation = await broker.invite("away")
    await broker.stop()
    backup = shutil.copytree(broker.folder, tmp_path / "backup")
    await broker.start()
    await publish(shop, "lost")
    async with zspa.Node(tmp_path / "away") as node:
        assert (await node.join(invitation)).history == ""
    async with shop.subscribe(TOPIC, NAME) as subscription:
        [lost] = await take(subscription, 1)
        await broker.stop()
        shutil.rmtree(broker.folder)
        shutil.copytree(backup, broker.folder)
        await broker.start()
        await publish(broker.domain, "in its place", "and more")
        with pytest.raises(zspa.Rewound):
            await take(subscription, 1)
        with pytest.raises(zspa.Rewound):
            await lost.complete()
    async with shop.subscribe(TOPIC, NAME) as subscription:
        assert await consume(subscription, 2) == ["in its place", "and more"]
    histories = []
    for _ in range(2):
        async with zspa.Node(tmp_path / "away") as node:
            histories.append((await node.join(invitation)).history)
    assert histories[0] == histories[1] != ""


async def test_b11_clients_notice_a_wiped_store(broker, shop):
    await broker.stop()
    for name in ("store.sqlite", "high-water"):
        (broker.folder / name).unlink()
    await broker.start()
    with pytest.raises(zspa.NotAdmitted):
        await publish(shop, "a")
    await eventually(lambda: broker.domain.history)


async def test_b12_a_resend_after_a_lost_confirmation_and_a_restart_makes_one_copy(broker, monkeypatch):
    # Without the window of ids, so that the batch's number alone must do it.
    monkeypatch.setattr("brokers.native.server.duplicates.DUPLICATE_SECONDS", 0)
    async with relay_to(broker.url) as relay:
        shop = await (await broker.node("shop")).join(relay.redirect(await broker.invite("shop")))
        relay.drops_answers = True
        publishing = asyncio.create_task(publish(shop, "once"))
        await eventually(lambda: broker.domain.peek(TOPIC))
        await broker.stop()
        assert not publishing.done()
        relay.drops_answers = False
        await broker.start()
        await publishing
    assert len(await broker.domain.peek(TOPIC)) == 1


async def test_duplicate_ids_are_known_across_a_restart(broker, shop):
    await publish(shop, Message(b"first", id="a"))
    await broker.stop()
    await broker.start()
    await publish(shop, Message(b"second", id="a"))
    assert [message.body for message in await shop.peek(TOPIC)] == [b"first"]
