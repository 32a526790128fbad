"""What an agent would publish and write, worked out in a ledger transaction that is rolled back."""

from collections import Counter, deque
from collections.abc import Callable
from contextlib import suppress
from copy import copy
from itertools import groupby

from zspa.agent.config.flows import Inflow
from zspa.agent.config.settings import AgentSettings
from zspa.agent.context import Context
from zspa.agent.engine import Engine
from zspa.agent.ledger.senders import Senders
from zspa.agent.model.change import MEMBER
from zspa.agent.model.messages import APPLIED, Arrival, Disposition, ReceivedMessage
from zspa.agent.model.values import parse_json, to_json
from zspa.agent.operations.held import listing
from zspa.agent.operations.reports import Plan, Planned, Preview, Tally
from zspa.agent.publish.capture import Capture
from zspa.agent.receive import intent
from zspa.agent.receive.apply import Batch
from zspa.agent.receive.identify import LATER, Ruling
from zspa.agent.receive.intake import Intake
from zspa.agent.receive.links import Linker
from zspa.agent.recovery.respelling import respell
from zspa.bus.message import ORIGIN
from zspa.errors import Error
from zspa.trust.domain import SealedDomain
from zspa.trust.sealing import is_sealed

MOST_MESSAGES = 1000
"""Of each topic that is received."""
_EXAMPLES = 3


async def waiting(settings: AgentSettings, route: Callable[[str], tuple[SealedDomain, str]]) -> list[Preview]:
    """What the domains have for us, and we can open. It takes nothing."""
    previews = []
    for spelled in dict.fromkeys(block.topic for block in settings.receive):
        domain, topic = route(spelled)
        subscribed = any(report.name == domain.member for report in await domain.subscriptions(topic))
        waiting_ones = await domain.plain.peek(topic, domain.member if subscribed else None, MOST_MESSAGES)
        for sent in waiting_ones:
            with suppress(Error):
                sender, signer = (str(sent.properties.get(name, "")) for name in (ORIGIN, "agentid"))
                body = domain.open(topic, sent).body
                message = ReceivedMessage(sent.id, sent.subject, body, sender, signer if is_sealed(sent) else None)
                previews.append(Preview(domain.label, topic, message))
    return previews


def publishing(engine: Engine) -> tuple[Plan, list[Preview]]:
    context, plan, previews = engine.open(), Plan(), []
    counts: Counter[tuple[str, str]] = Counter()
    per_topic: Counter[str] = Counter()
    with engine.ledger.transaction(keep=False):
        intent.recover(context)
        for table in context.tables:
            deque(respell(context, table), maxlen=0)
            if table.outflows and not table.is_stopped:
                deque(Capture(context, table).everywhere(place_again=True), maxlen=0)
        plan.notes = [f"held for a person: {hold.description}" for hold in listing(engine.ledger)]
        plan.notes += [f"stopped: {stoppage.cause}" for table in context.tables for stoppage in table.stoppages]
        for parcel in engine.ledger.outbox.parcels():
            domain, topic = parcel.route.domain, parcel.route.topic
            for key, sent in zip(parcel.keys, parcel.messages, strict=True):
                body = parse_json(sent.body)
                _count(plan, counts, Planned(topic, body.pop(MEMBER)["action"], key, ""), body)
                per_topic[topic] += 1
                if per_topic[topic] <= MOST_MESSAGES:
                    message = ReceivedMessage(
                        sent.id, sent.subject, sent.body, context.domains.membership(domain)[1], ""
                    )
                    previews.append(Preview(domain, topic, message))
    plan.publish = [Tally(where, action, count) for (where, action), count in counts.items()]
    return plan, previews


def make(engine: Engine, previews: list[Preview]) -> Plan:
    plan, _ = publishing(engine)
    counts: Counter[tuple[str, str]] = Counter()

    def decide(
        context: Context, inflow: Inflow, arrivals: list[Arrival], scope: Linker, _: Ruling | None
    ) -> dict[int, Disposition]:
        steps = Batch(context, inflow, scope).decide(arrivals)
        for step in steps:
            if step.action or (step.is_matched and not step.declined):
                action = f"link and {step.action}" if step.is_matched and step.action else step.action or "link"
                key = step.record.key if step.record else step.arrival.change.id
                _count(plan, counts, Planned(inflow.table.name, action, key, ""), step.values or {})
        return {step.arrival.position: step.outcome or APPLIED for step in steps}

    with engine.ledger.transaction(keep=False):
        intent.recover(engine.context)
        # What it hears of senders must be forgotten with the rest.
        rehearsal = copy(engine.context)
        rehearsal.senders = Senders(engine.ledger, rehearsal.domains.own_names)
        intake = Intake(rehearsal, decide)
        for (domain, topic), group in groupby(previews, lambda preview: (preview.domain, preview.topic)):
            messages = [preview.message for preview in group]
            if not any(intake.inflows(domain, topic)):
                continue
            for message, outcome in zip(messages, intake.take(domain, topic, messages), strict=True):
                if outcome.fate != "applied" and outcome.reason != "own message":
                    is_later = outcome.reason == LATER
                    action = "follow an earlier message" if is_later else f"{outcome.fate}: {outcome.reason}"
                    _count(plan, counts, Planned(topic, action, message.subject, outcome.description), None)
            if len(messages) >= MOST_MESSAGES:
                plan.notes.append(f"only the first {MOST_MESSAGES} messages of {topic} were tried")
    plan.write = [Tally(where, action, count) for (where, action), count in counts.items()]
    return plan


def _count(plan: Plan, counts: Counter[tuple[str, str]], item: Planned, values: object) -> None:
    counts[item.where, item.action] += 1
    if counts[item.where, item.action] <= _EXAMPLES:
        plan.examples.append(
            Planned(item.where, item.action, item.key, item.detail if values is None else to_json(values))
        )
