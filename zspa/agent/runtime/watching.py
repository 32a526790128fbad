"""Looks at one published table again and again."""

import time

from zspa.agent.runtime.worker import Worker
from zspa.kinds.duty import Duty, pause

TRIGGER_POLL_SECONDS = 0.03


class Watching(Duty):
    def __init__(self, worker: Worker, table: str, interval: float) -> None:
        super().__init__(f"capturing {table}")
        self._worker, self._table, self._interval = worker, table, interval

    async def look(self) -> None:
        engine = self._worker.engine
        await self._worker.steps(engine.look_at(self._table), f"# rows of {self._table} read")
        self.recovered()

    async def serve(self) -> None:
        self.prompt.clear()
        started = time.monotonic()
        await self.look()
        # A table that takes long to list is not listed all the time.
        await pause(max(self._interval, time.monotonic() - started), self.prompt)
