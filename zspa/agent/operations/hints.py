"""Holds receive blocks against the schemas that peers publish. A misspelled name would otherwise just never occur."""

from collections.abc import Iterator, Mapping

import msgspec

from zspa.agent.config.settings import AgentSettings, Receive
from zspa.agent.ledger.ledger import Ledger
from zspa.agent.mapping.expressions import Expression
from zspa.agent.mapping.schemas import Schema
from zspa.bus.patterns import matches
from zspa.kinds.mistakes import suggest
from zspa.trust.settings import split_topic


class Offer(msgspec.Struct, frozen=True):
    """What a trusted peer has said that it publishes."""

    domain: str
    topic: str
    """A pattern, where the peer chooses each row's topic."""
    subject: str
    schema: Schema


def offers(ledger: Ledger) -> list[Offer]:
    return offers_in(ledger.state.peer_schemas.items())


def offers_in(told: list[tuple[tuple[str, ...], bytes]]) -> list[Offer]:
    return [
        Offer(domain, topic, subject, schema)
        for (domain, topic, _), body in told
        for subject, schema in msgspec.json.decode(body, type=dict[str, Schema]).items()
    ]


def has_heard_from(ledger: Ledger, senders: Mapping[str, list[str]]) -> bool:
    """Whether each of the trusted `senders`, which are listed by topic, has said what it publishes there."""
    told = [(offer.topic, offer.subject.partition(".")[2]) for offer in offers(ledger)]
    for spelled, peers in senders.items():
        topic = split_topic(spelled)[1]
        heard = {peer for pattern, peer in told if matches(pattern, topic)}
        if not heard.issuperset(peers):
            return False
    return True


def untrusted_topics(settings: AgentSettings, senders: Mapping[str, list[str]]) -> Iterator[str]:
    """A misspelled topic shows in this way: trust is given for the topics that both sides name."""
    for topic, peers in senders.items():
        takes_unsealed = any(block.accept_unsealed for block in settings.receive if block.topic == topic)
        if not peers and not takes_unsealed:
            yield f"nobody is trusted on {topic}, so nothing that is published there can be applied"


def hints(settings: AgentSettings, ledger: Ledger, has_heard_all: bool) -> Iterator[str]:
    """That nobody publishes something is known only if `has_heard_all`, as `has_heard_from` tells.

    A peer's silence proves nothing. It may not have run yet, its note may be on the way, and a program sends none.
    """
    told = offers(ledger)
    objects = {one.subject.partition(".")[0] for one in told} | {block.object for block in settings.publish}
    for block in settings.receive:
        topic = split_topic(block.topic)[1]
        offered = {one.subject: one.schema for one in told if matches(one.topic, topic)}
        if offered and not block.accept_unsealed:
            yield from _about(block, offered, objects, has_heard_all)


def _about(block: Receive, offered: dict[str, Schema], objects: set[str], has_heard_all: bool) -> Iterator[str]:
    senders = {subject: schema for subject, schema in offered.items() if matches(block.subject, subject)}
    if not senders:
        if has_heard_all:
            yield f"no subject on {block.topic} fits {block.subject!r} ({suggest(block.subject, offered)})"
        return
    expressions = [Expression(source) for source in block.map.values()]
    published = {field for schema in senders.values() for field in schema.get("properties", ())}
    if unknown := sorted({field for one in expressions for field in one.fields} - published):
        yield f"the map of {block.table} reads {', '.join(unknown)}, which {' and '.join(senders)} lacks"
    if has_heard_all:
        for kind in sorted({kind for one in expressions for kind in one.linked} - objects):
            yield f"the map of {block.table} links to {kind!r}, which nobody publishes ({suggest(kind, objects)})"
