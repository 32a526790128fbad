"""Noticing that a domain or our own ledger has lost what it had, and getting that back."""

import logging

from zspa.agent.context import Context
from zspa.agent.ledger.ledger import Ledger
from zspa.agent.ledger.state import Republication
from zspa.agent.publish import republish
from zspa.agent.recovery.peers import ask_for_everything

log = logging.getLogger(__name__)


def follow_history(ledger: Ledger, domain: str, history: str) -> None:
    """A domain that has lost confirmed messages gets everything again."""
    if (before := ledger.state.domain_history[domain].get()) != history:
        with ledger.transaction():
            if before is not None:
                log.warning("the domain %s has lost messages; publishing everything again", domain)
                republish.order(ledger, Republication(f"{domain}/*"))
            ledger.state.domain_history[domain].set(history)


def has_forgotten(ledger: Ledger, domain: str, completed: dict[str, int]) -> bool:
    """Compare how many messages of each topic the domain saw us complete with how many the ledger did."""
    is_behind = any(n > ledger.state.completed[domain, topic].get() for topic, n in completed.items())
    return is_behind or ledger.state.was_restored.get()


def doubt_everything(context: Context) -> None:
    """For a ledger that `has_forgotten`."""
    ledger = context.ledger
    filled = [table for table in context.tables if table.inflows and any(context.connector.pages(table.selection))]
    with ledger.transaction():
        ledger.state.relearned.set((ledger.state.sure_until.get(), ledger.counter.value))
        for table in filled:
            ledger.state.forgot_links[table.number].set(True)
        # They announce as new what we may have had from their readers.
        ledger.outbox.discard({table.number for table in context.tables if table.is_two_way})
        republish.order(ledger, Republication(unsure=True))
        # A row may be back at its value in the backup, while readers have the one in between.
        republish.order(ledger, Republication(one_way=True))
        ledger.state.was_restored.clear()
        for topic in ask_all_publishers(context):
            ledger.state.resync_asked[topic].set([])


def ask_all_publishers(context: Context) -> list[str]:
    """Returns their topics."""
    topics = list(dict.fromkeys(block.topic for block in context.settings.receive))
    for topic in topics:
        ask_for_everything(context, topic)
    return topics
