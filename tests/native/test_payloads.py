from random import Random

from brokers.native import protocol
from brokers.native.client.core import ClientCore, Memory
from tests.native.fuzzing import PAYLOADS, connected_member
from zspa.actors.transport.frames import PIECE_BYTES, encode
from zspa.bus.message import Message, pack
from zspa.bus.options import MAX_PREFETCH, SubscriptionOptions


def welcomed_client(sent):
    core = ClientCore(Memory(), sent.append, lambda: None, lambda: 0.0, Random(0))
    core.receive(encode(protocol.FromBroker(0, [protocol.Welcome("plant", "shop", 2**24, b"run", False)])))
    return core


def commands_in(payloads):
    return [[type(command) for command in protocol.FROM_MEMBER.decode(each).commands] for each in payloads]


def test_a_report_and_a_publish_of_one_turn_share_a_payload():
    core = welcomed_client(sent := [])
    consumer = core.subscribe("requests", "service", SubscriptionOptions())
    core.receive(encode(protocol.FromBroker(0, [protocol.Attached(consumer.id, 1, [])])))
    sent.clear()
    consumer.report_soon()
    core.outbox("replies").add(pack(Message(b"done")))
    core.flush()
    assert commands_in(sent) == [[protocol.Report, protocol.Publish]]


def test_a_flush_of_many_topics_is_split_into_payloads_that_the_broker_takes():
    for body in (b"small", bytes(PIECE_BYTES // 3)):
        core = welcomed_client(sent := [])
        for number in range(150):
            core.outbox(f"topic-{number}").add(pack(Message(body)))
        core.flush()
        assert sum(map(len, commands_in(sent))) == 150
        assert max(map(len, sent)) < 2 * PIECE_BYTES


def test_the_broker_keeps_no_hold_on_the_buffer_in_which_a_batch_arrived():
    with connected_member() as member:
        member.say(PAYLOADS[0])
        member.say(buffer := bytearray(PAYLOADS[1]))
        # This raises while any view of it lives.
        buffer.clear()
        assert member.core.topics.stored == 3


def test_a_consumer_that_is_cut_off_again_amid_its_reports_can_still_report():
    with connected_member() as member:
        broker, up, down = member.core, [], []
        client = ClientCore(Memory(), up.append, lambda: None, lambda: 0.0, Random(0))
        member.send = down.append

        def exchange(turns, payloads=None):
            for _ in range(turns):
                client.flush()
                for payload in up[:payloads]:
                    broker.receive(member.session, payload)
                up.clear()
                broker.finish_turn()
                while down:
                    client.receive(down.pop(0))

        def reconnect():
            broker.disconnect(member.session)
            client.closed()
            up.clear()
            member.session = broker.connect(member)
            client.opened()

        def settle_all(discarding=0):
            for count, delivery in enumerate(iter(lambda: consumer.take(0), None)):
                discard = protocol.Settlement(delivery.offset, protocol.SettleAction.DISCARD, "unwanted")
                consumer.settle(delivery, discard if count < discarding else None)

        reconnect()
        for _ in range(2 * MAX_PREFETCH):
            client.outbox("orders").add(pack(Message(b"")))
        consumer = client.subscribe("orders", "billing", SubscriptionOptions(prefetch=MAX_PREFETCH))
        consumer.pace.least = MAX_PREFETCH
        exchange(8)
        settle_all(discarding=300)
        # The broker stores these settlements, and its answer is lost.
        for payload in up:
            broker.receive(member.session, payload)
        reconnect()
        exchange(2)
        # Only the first part of their repetition arrives.
        exchange(1, payloads=1)
        settle_all()
        reconnect()
        exchange(8)
        settle_all()
        exchange(1)
        assert not consumer.unsaved
        assert broker.topics.get("orders", "billing").record.completed == 2 * MAX_PREFETCH - 300
