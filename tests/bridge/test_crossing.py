import time
from types import SimpleNamespace

from zspa.bridge.crossing import Crossing
from zspa.bridge.settings import Way
from zspa.testing import running_broker
from zspa.testing.contract.steps import TOPIC, publish


async def test_a_wiped_target_gets_everything_once_and_the_source_keeps_its_dead_letters(zspa_broker, tmp_path):
    domains = {"near": zspa_broker.domain}
    crossing = Crossing(Way("near", "far", TOPIC), domains.get, SimpleNamespace(folder=tmp_path))

    async def cross_to_a_new_broker():
        async with running_broker(max_body="2kB") as far:
            domains["far"] = far.domain
            await crossing.cross(forever=False)
            return [message.body for message in await far.domain.peek(TOPIC)]

    async def dead():
        return [letter async for letter in zspa_broker.domain.dead_letters(TOPIC, "operator.far")]

    await publish(zspa_broker.domain, "carried", "x" * 3000)
    assert await cross_to_a_new_broker() == [b"carried"]
    [letter] = await dead()

    await publish(zspa_broker.domain, "unsent")
    assert await cross_to_a_new_broker() == [b"carried", b"unsent"]
    assert await dead() == [letter]
    [report] = await zspa_broker.domain.subscriptions(TOPIC)
    assert (report.name, report.completed, report.backlog) == ("operator.far", 2, 0)


async def test_a_batch_that_takes_hours_on_a_slow_line_is_carried_once(zspa_broker, tmp_path):
    near = zspa_broker.domain
    await publish(near, "slow")
    async with running_broker() as far:
        domains = {"near": near, "far": far.domain}
        crossing = Crossing(Way("near", "far", TOPIC), domains.get, SimpleNamespace(folder=tmp_path))

        async def carry_slowly(*arguments, carry=crossing.carrier.carry):
            for consumer in near._connection.core.consumers.values():
                consumer.tick(time.monotonic() + 10 * 3600)
            await carry(*arguments)

        crossing.carrier.carry = carry_slowly
        await crossing.cross(forever=False)
    [report] = await near.subscriptions(TOPIC)
    assert (report.completed, report.backlog) == (1, 0)


async def test_every_engine_can_be_the_source(zspa_broker, engine_url, tmp_path):
    node = await zspa_broker.node("uplink")
    domains = {"far": await node.join(f"{engine_url}?member=uplink"), "near": zspa_broker.domain}
    await publish(domains["far"], "carried")
    await Crossing(Way("far", "near", TOPIC), domains.get, SimpleNamespace(folder=tmp_path)).cross(forever=False)
    assert [message.body for message in await zspa_broker.domain.peek(TOPIC)] == [b"carried"]
