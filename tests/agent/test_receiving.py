"""How an agent takes its batches from a domain."""

import pytest

from zspa import Message
from zspa.agent.runtime.receiving import _topped_up


@pytest.mark.parametrize(("size", "is_whole"), [(100, True), (100_000, False)])
async def test_a_batch_is_filled_with_what_waits_unless_its_records_are_large(zspa_broker, size, is_whole):
    async with zspa_broker.domain.publisher("people") as publisher:
        for _ in range(400):
            await publisher.send(Message(bytes(size)))
    async with zspa_broker.domain.subscribe("people", "erp") as subscription:
        batch = await _topped_up(subscription, await subscription.receive(1), 400)
    assert len(batch) > 100
    assert (len(batch) == 400) == is_whole
