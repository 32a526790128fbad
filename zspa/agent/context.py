"""What every step of an agent's work has at hand."""

import os
from typing import Protocol

from zspa.agent.config.flows import Tracked
from zspa.agent.config.settings import AgentSettings
from zspa.agent.connectors.base import Connector
from zspa.agent.ledger.ledger import Ledger
from zspa.agent.ledger.senders import Senders


class Domains(Protocol):
    """An agent's domains and peers, as far as they are known without a connection."""

    def membership(self, domain: str | None) -> tuple[str, str]:
        """The domain's name, and ours in it. Raises `NotAdmitted` until it has been joined."""

    def own_names(self) -> list[str]: ...

    def peers(self, domain: str, topic: str) -> list[str]: ...


class Context:
    def __init__(self, settings: AgentSettings, connector: Connector, ledger: Ledger, domains: Domains) -> None:
        self.settings = settings
        self.connector = connector
        self.ledger = ledger
        self.domains = domains
        self.senders = Senders(ledger, domains.own_names)
        self.tables: list[Tracked] = []
        self.writes = 0
        """Counts the batches that the solution has taken."""
        self.failed_alone: set[str] = set()
        """The ids of the messages that were last tried one by one, when the solution took none."""
        self.incarnation = f"{ledger.counter.value}-{os.urandom(3).hex()}"
        self.database = ledger.state.database_epoch.get()
        """0, or the counter at which the solution was last declared replaced."""

    def writer(self, table: Tracked) -> str:
        """Our name in the versions of a published table."""
        return self.domains.membership(table.outflows[0].block.domain)[1]

    def numbered(self, number: int) -> Tracked | None:
        return next((table for table in self.tables if table.number == number), None)
