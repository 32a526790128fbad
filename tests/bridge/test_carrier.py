import pytest

from zspa import Message
from zspa.bridge.carrier import Carrier, mark_of
from zspa.bridge.senders import RecentSenders
from zspa.errors import Full
from zspa.testing import running_broker
from zspa.testing.contract.steps import NAME, TOPIC, publish, report


@pytest.fixture
async def far():
    async with running_broker(max_body="2kB", topics={"*": {"max_size": "20kB"}}) as broker:
        yield broker


@pytest.fixture
def carry_all(tmp_path):
    """Each call is a new start of the bridge."""

    async def carry(source, target):
        carrier = Carrier(TOPIC, RecentSenders(tmp_path / mark_of(target)))
        async with source.subscribe(TOPIC, NAME) as subscription:
            while deliveries := await subscription.poll(100):
                await carrier.carry(deliveries, source, target)
        return carrier.carried

    return carry


async def bodies(domain):
    return [message.body for message in await domain.peek(TOPIC, count=100)]


async def test_nothing_goes_round_a_ring_of_one_way_bridges(zspa_broker, far, carry_all):
    async with running_broker() as third:
        ring = [zspa_broker.domain, far.domain, third.domain]
        await publish(await zspa_broker.member("shop"), Message(b"a", id="kept"))
        laps = [[await carry_all(ring[each], ring[(each + 1) % 3]) for each in range(3)] for _ in range(2)]
        assert laps == [[1, 1, 0], [0, 0, 0]]
        assert [[message.id for message in await domain.peek(TOPIC)] for domain in ring] == [["kept"]] * 3


async def test_what_the_target_refuses_is_a_dead_letter_and_the_rest_crosses(zspa_broker, far, carry_all):
    await publish(zspa_broker.domain, "before", "x" * 3000, "after")
    await carry_all(zspa_broker.domain, far.domain)
    assert await bodies(far.domain) == [b"before", b"after"]
    assert [each.reason async for each in zspa_broker.domain.dead_letters(TOPIC, NAME)] == ["refused by the target"]


@pytest.mark.parametrize("restart", [False, True])
async def test_two_senders_with_one_id_lose_nothing(zspa_broker, far, carry_all, restart):
    for name in ("one", "two"):
        await publish(await zspa_broker.member(name), Message(name.encode(), id="1"))
        if restart:
            await carry_all(zspa_broker.domain, far.domain)
    await carry_all(zspa_broker.domain, far.domain)
    assert await bodies(far.domain) == [b"one"]
    assert [each.message.body async for each in zspa_broker.domain.dead_letters(TOPIC, NAME)] == [b"two"]


async def test_only_what_the_target_has_confirmed_is_settled(zspa_broker, far, carry_all):
    await publish(zspa_broker.domain, *["x" * 1000] * 40)
    with pytest.raises(Full):
        await carry_all(zspa_broker.domain, far.domain)
    counts = await report(zspa_broker.domain)
    assert 0 < counts.completed == len(await bodies(far.domain)) == 40 - counts.backlog
