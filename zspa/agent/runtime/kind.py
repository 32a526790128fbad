"""The entry point of `[agent.NAME]`. Whatever reads a file imports this, so it imports the rest only when asked."""

from collections.abc import Iterator
from pathlib import Path
from typing import TYPE_CHECKING

from zspa.agent.config.settings import AgentSettings
from zspa.kinds.site import Place

if TYPE_CHECKING:
    from zspa.kinds.actor import SiteActor
    from zspa.kinds.examination import Examination
    from zspa.kinds.findings import Finding
    from zspa.kinds.workbench import Workbench


class AgentKind(AgentSettings):
    def written_folders(self, base: Path) -> list[Path]:
        from zspa.agent.connectors.base import Solution, open_connector

        return open_connector(Solution(self.solution, base, options=self.options)).folders()

    def examine(self, examination: "Examination") -> Iterator["Finding"]:
        from zspa.agent.operations.check import examine

        return examine(self, examination)

    @classmethod
    def workbench(cls) -> "type[Workbench]":
        from zspa.agent.runtime.workbench import AgentWorkbench

        return AgentWorkbench

    def build(self, place: Place) -> "SiteActor":
        from zspa.agent.runtime.actor import Agent

        return Agent(place, self)
