"""Work that goes on for as long as an actor runs, whatever is down in the meantime."""

import asyncio
import logging
from abc import ABC, abstractmethod
from contextlib import suppress

from zspa.errors import ConfigError, Error
from zspa.kinds.failures import Failure

log = logging.getLogger(__name__)

FIRST_PAUSE_SECONDS = 0.25
LONGEST_PAUSE_SECONDS = 5


async def pause(seconds: float, unless: asyncio.Event) -> None:
    with suppress(TimeoutError):
        async with asyncio.timeout(seconds):
            await unless.wait()


class Duty(ABC):
    def __init__(self, name: str) -> None:
        self.name = name
        self.failure: Failure | None = None
        """Why its last try failed, if it did."""
        self.has_succeeded = False
        self.steps = 0
        """Grows whenever it achieves something."""
        self.prompt = asyncio.Event()
        """Ends a pause."""
        self._pause = FIRST_PAUSE_SECONDS

    @property
    def problem(self) -> str | None:
        """The cause of its `failure`, without quoting a record."""
        return self.failure.discreet if self.failure else None

    @abstractmethod
    async def serve(self) -> None:
        """Work for a while, calling `recovered` when it goes well."""

    async def keep_up(self) -> None:
        """Only a wrong setting ends it."""
        while True:
            try:
                await self.serve()
            except ConfigError as error:
                self.gave_up(error)
                raise
            except Error as error:
                self.gave_up(error)
                self.prompt.clear()
                await pause(self._pause, self.prompt)
                self._pause = min(2 * self._pause, LONGEST_PAUSE_SECONDS)

    def gave_up(self, error: Error) -> None:
        failure = Failure.of(error, self.name)
        if failure != self.failure and not isinstance(error, ConfigError):
            log.warning("%s: %s", self.name, error)
        self.failure = failure

    def recovered(self) -> None:
        if self.problem:
            log.info("%s: working again", self.name)
        self.failure, self.has_succeeded = None, True
        self._pause = FIRST_PAUSE_SECONDS
