"""The thread on which an agent's engine runs, so that a slow solution never stalls the event loop."""

import asyncio
import logging
import time
from collections.abc import Callable, Generator, Iterator
from typing import TypeVar, TypeVarTuple

from zspa.agent.engine import Engine
from zspa.errors import ConfigError, Error
from zspa.kinds.mistakes import WrongSetting
from zspa.kinds.site import Place
from zspa.kinds.watched import WatchedThreads

Arguments = TypeVarTuple("Arguments")
Result = TypeVar("Result")

log = logging.getLogger(__name__)

_PROGRESS_SECONDS = 2


class Progress:
    """Says how far a long job has come. A short one says nothing."""

    def __init__(self, wording: str) -> None:
        self.count = 0
        self._wording, self._said = wording, time.monotonic()

    def add(self, count: int) -> None:
        self.count += count
        if time.monotonic() - self._said > _PROGRESS_SECONDS:
            self._said = time.monotonic()
            log.info("%s", self)

    def __str__(self) -> str:
        return self._wording.replace("#", f"{self.count:,}", 1)


class Worker:
    engine: Engine

    def __init__(self, place: Place) -> None:
        self.turn = asyncio.Lock()
        """Held for a whole capture, or a batch to apply."""
        self.progress: Progress | None = None
        self.has_news = asyncio.Event()
        """Set, and replaced, whenever the outbox may have grown."""
        self._place = place
        self._thread = WatchedThreads(1, "engine")

    async def close(self) -> None:
        await self.call(self.engine.close)
        self._thread.shutdown()

    def tell_news(self) -> None:
        waited_for, self.has_news = self.has_news, asyncio.Event()
        waited_for.set()

    async def call(self, work: Callable[[*Arguments], Result], *arguments: *Arguments) -> Result:
        """Whatever goes wrong comes out as a `zspa.Error`."""
        try:
            return await asyncio.get_running_loop().run_in_executor(self._thread, work, *arguments)
        except WrongSetting as error:
            raise self._place.wrong(error.key, str(error)) from None
        except ConfigError as error:
            # A connector's: it names a key of the agent's table, if any, before the first colon.
            key, _, text = str(error).partition(": ")
            raise (
                self._place.wrong(tuple(key.split(".")), text)
                if text and " " not in key
                else self._place.wrong((), str(error))
            ) from None
        except Error:
            raise
        except Exception as error:
            log.debug("unexpected", exc_info=True)
            raise Error(f"{type(error).__name__}: {error}") from error

    async def exclusively(self, work: Callable[[*Arguments], Result], *arguments: *Arguments) -> Result:
        async with self.turn:
            result = await self.call(work, *arguments)
        self.tell_news()
        return result

    async def steps(self, steps: Iterator[int], wording: str) -> int:
        """Run a long job step by step, so that its first messages leave while it goes on. Returns their sum."""
        async with self.turn:
            self.progress = progress = Progress(wording)
            try:
                while (count := await self.call(next, steps, None)) is not None:
                    progress.add(count)
                    self.tell_news()
            except asyncio.CancelledError:
                if isinstance(steps, Generator):
                    self._thread.submit(steps.close)
                raise
            finally:
                self.progress = None
        return progress.count
