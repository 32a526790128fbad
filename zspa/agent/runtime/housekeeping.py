"""Publishes again what has been asked for, and sends the notes that are due to peers."""

import logging
from collections.abc import Callable

from zspa.agent.runtime.worker import Worker
from zspa.errors import Forbidden, Full, TooLarge
from zspa.kinds.duty import Duty, pause
from zspa.trust.domain import SealedDomain

log = logging.getLogger(__name__)

_EVERY_SECONDS = 1


class Housekeeping(Duty):
    def __init__(self, worker: Worker, domains: Callable[[], list[SealedDomain]]) -> None:
        super().__init__("answering peers")
        self._worker, self._domains = worker, domains

    async def serve(self) -> None:
        self.prompt.clear()
        await self.tend()
        await pause(_EVERY_SECONDS, self.prompt)

    async def tend(self) -> None:
        worker, engine = self._worker, self._worker.engine
        self.steps += await worker.steps(engine.republish(), "# records published again")
        for domain in self._domains():
            for note in await worker.call(engine.notes_due, domain.label):
                try:
                    domain.send_note(note.peer, note.topic, note.kind, note.body)
                except Full:
                    continue
                except (Forbidden, TooLarge) as error:
                    log.debug("dropped a note to %s: %s", note.peer, error)
                await worker.call(engine.note_sent, note)
                self.steps += 1
        self.recovered()
