"""Finds the parts of a valid file that can never move a record.

It says so only where the file and the keyrings prove it. A broker alone may serve members elsewhere, and a block may be
meant for a peer of another file, or for a program that does not seal.
"""

from collections.abc import Collection, Iterator, Mapping
from contextlib import suppress

from zspa.agent.config.settings import AgentSettings, Receive
from zspa.bus.administration import Administration
from zspa.bus.patterns import matches
from zspa.cli.diagnosis.check_file import Found
from zspa.cli.diagnosis.health import answer_of
from zspa.cli.file.configuration import Configuration
from zspa.cli.reaching.operator import Operator
from zspa.errors import Error
from zspa.kinds.findings import Finding
from zspa.kinds.mistakes import spell, suggest
from zspa.kinds.site import Need
from zspa.trust.settings import split_topic


async def idle_parts(operator: Operator, actors: Collection[str], answering: Collection[str]) -> list[Found]:
    """Those of `actors`. Of the actors that are `answering`, it asks whom they trust."""
    configuration = operator.configuration
    if not configuration.kinds and "parallel" not in configuration.document:
        advice = "to run something, add a table such as [broker.NAME] or [agent.NAME]"
        return [(None, Finding("note", "file", "it has no actor, so it serves only `zspa-node catalogue`", advice))]
    if configuration.kinds and await _is_only_unused_brokers(operator, answering):
        text = "it does nothing yet: it has only a broker, with no member, no topic and no `listen`"
        advice = "add agents, or set `listen` and run `zspa-node invite NAME` for those of other files"
        return [(None, Finding("note", "file", text, advice))]
    everyone = {name: configuration.settings(name) for name in configuration.kinds}
    agents = {name: settings for name, settings in everyone.items() if isinstance(settings, AgentSettings)}
    found: list[Found] = []
    for name in (name for name in actors if name in agents):
        senders = await _trusted_senders(operator, name) if name in answering else {}
        found += [(name, finding) for finding in _about_agent(name, agents, senders)]
    if not found and agents.keys() <= set(actors):
        found += [(None, finding) for finding in _about_unsealed_topics(configuration, agents)]
    return found


async def _is_only_unused_brokers(operator: Operator, answering: Collection[str]) -> bool:
    configuration = operator.configuration
    if not configuration.kinds.keys() <= set(configuration.domains) & set(answering):
        return False
    for name in configuration.domains:
        if configuration.is_elsewhere(name) or configuration.settings(name).listens():
            return False
        broker = await operator.domain(name)
        if not isinstance(broker, Administration) or await broker.members() or await broker.topics():
            return False
    return True


async def _trusted_senders(operator: Operator, agent: str) -> dict[str, list[str]]:
    # Imported here, since a file without agents has no use for their libraries.
    from zspa.agent.runtime.actor import Agent

    # An agent that does not answer has been reported already.
    with suppress(Error):
        return await answer_of(operator, agent, Agent.trusted_senders)
    return {}


def _about_agent(name: str, agents: Mapping[str, AgentSettings], senders: Mapping[str, list[str]]) -> Iterator[Finding]:
    settings = agents[name]
    if not settings.publish and not settings.receive:
        advice = f"add a [[agent.{name}.publish]] or [[agent.{name}.receive]] block"
        yield Finding("does-nothing", "blocks", "it neither publishes nor receives", advice)
    for position, block in enumerate(settings.receive):
        subject = spell(("receive", position))
        trusted = senders.get(block.topic, [])
        if not block.allow:
            advice = 'name what it may do, as in allow = ["add", "update"]'
            yield Finding("does-nothing", subject, f"`allow` is empty, so nothing is written to {block.table}", advice)
        # The file tells all that a block can be sent only if it takes from trusted agents of the file alone.
        elif trusted and agents.keys() >= set(trusted) and not block.accept_unsealed:
            yield from _about_block(subject, block, {peer: agents[peer] for peer in trusted})


def _about_block(subject: str, block: Receive, peers: Mapping[str, AgentSettings]) -> Iterator[Finding]:
    topic = split_topic(block.topic)[1]
    offered = [
        (f"{published.object}.{peer}", published)
        for peer, settings in peers.items()
        for published in settings.publish
        if any(matches(pattern, topic) for pattern in published.topics)
    ]
    fitting = [published for name, published in offered if matches(block.subject, name)]
    if not offered:
        text = f"only {', '.join(peers)} is trusted on {block.topic}, and publishes nothing there"
        yield Finding("does-nothing", subject, text, "check the topic at both ends")
    elif not fitting:
        text = f"no subject on {block.topic} fits {block.subject!r}"
        yield Finding("does-nothing", subject, text, suggest(block.subject, [name for name, _ in offered]))
    elif not any(published.seal for published in fitting):
        text = f"it takes only sealed messages, and all on {block.topic} are published with seal = false"
        yield Finding("does-nothing", subject, text, "remove `seal = false` there, or set `accept_unsealed` here")


def _about_unsealed_topics(configuration: Configuration, agents: Mapping[str, AgentSettings]) -> Iterator[Finding]:
    """Agents that need no trust, and share no topic, on brokers that no other machine can reach."""
    site = configuration.site
    has_only_agents = len(agents) + len(site.domains) == len(site.residents)
    brokers = {name: configuration.settings(name) for name in site.domains}
    is_closed = bool(brokers) and not any(one.is_elsewhere or one.listens() for one in brokers.values())
    needs = [(name, need) for name, settings in agents.items() for need in settings.needs()]
    is_local = all(need.domain in (None, *brokers) for _, need in needs)
    has_both_ends = {need.right for _, need in needs} == {"publish", "subscribe"}
    needs_trust = any(agents[name].needs_trust(need) for name, need in needs)
    if not (has_only_agents and is_closed and is_local and has_both_ends) or needs_trust:
        return
    if not any(_meet(need, theirs) for name, need in needs for other, theirs in needs if other != name):
        text = "no agent receives a topic that another publishes"
        advice = "check the topics at both ends, unless programs on this machine are the other ends"
        yield Finding("note", "blocks", text, advice)


def _meet(one: Need, other: Need) -> bool:
    return one.meets(other) and (None in (one.domain, other.domain) or one.domain == other.domain)
