"""One actor's processes, one after the other."""

import asyncio
import logging
import time
from asyncio.subprocess import Process
from contextlib import suppress
from typing import NoReturn

import msgspec

from zspa.actors.restarts import Backoff, Restart
from zspa.cli.launching.children import kill, start_child
from zspa.cli.launching.hangs import PULSE, STARTING_HUNG_AFTER, next_line
from zspa.cli.launching.orders import DRAIN, Order, StartReport
from zspa.cli.reaching.presence import Presence, Standing
from zspa.discretion import discreet
from zspa.errors import ConfigError, Error

_POLICY = Restart(limit=None, delay=0.5, max_delay=30)
DRAINING_SECONDS = 20
_GRACE_SECONDS = 10
_DEATHS_OF_A_LOOP = 3
log = logging.getLogger(__name__)


class ActorProcess:
    def __init__(self, order: Order) -> None:
        self.name = order.name
        self.order = order
        """For its next process."""
        self.process: Process | None = None
        self._presence = Presence(order.site.folder(self.name))
        self._launching = self._presence.launching()
        self._told_site = order.site
        self._is_ours = False
        self._running_since: float | None = None
        self._lived_seconds = 0.0
        """Up to its last pulse, so that hanging is not taken for running steadily."""
        self._backoff = Backoff(_POLICY)
        self._deaths, self._loop_trouble = 0, ""
        self._is_silent = False
        self._is_unfinished = False

    async def claim(self) -> None:
        await self._presence.claim(self._launching)
        self._is_ours = True
        self._is_unfinished = self._launching.standing().is_unfinished and not self.order.begin
        self._sign()

    def release(self, *, on_purpose: bool) -> None:
        with self._launching:
            if self._is_ours and on_purpose:
                self._launching.sign(Standing(is_unfinished=self._is_unfinished))

    def finish(self) -> None:
        """For `run --once`, when it has noted how the actor's part ended."""
        self._is_unfinished = False
        self._sign()

    async def start(self) -> None:
        """Returns once the actor has started, or raises why it has not."""
        try:
            await self._presence.vacated()
        except OSError as refusal:
            raise Error(f"{self.name}: cannot use {self._presence.folder}: {refusal.strerror}") from None
        self._told_site = self.order.site
        if not self.order.begin:
            self._is_unfinished = True
            self._sign()
        self.process = await start_child("host", self.order, self.name)
        if error := await self._next_outcome(max(self.order.hung_after, STARTING_HUNG_AFTER)):
            raise error
        self._running_since = time.monotonic()
        self._sign(self._loop_trouble)
        self.tell_of_site()

    def tell_of_site(self) -> None:
        """Let a process that runs on know who has joined or left the file."""
        if self.order.site != self._told_site and (pipe := self._pipe()):
            self._told_site = self.order.site
            pipe.write(msgspec.json.encode(self.order.site) + b"\n")

    async def died(self) -> NoReturn:
        """Wait for the process to end, or end it if it hangs, and raise why."""
        raise await self._next_outcome(self.order.hung_after) or Error(f"{self.name} ended")

    async def keep_running(self) -> NoReturn:
        while True:
            try:
                if self._running_since is None:
                    await self.start()
                    log.info("%s is running again", self.name)
                await self.died()
            except Error as error:
                delay = self._backoff.after_crash(time.monotonic(), self._lived_seconds) or 0
                self._note_failure(error)
                log.error("%s; starting it again in %g s", error, delay)
            await self.stop(_GRACE_SECONDS)
            await asyncio.sleep(delay)

    async def drain(self) -> None:
        """Let it finish the work in hand, then stop it."""
        if self.process and (pipe := self._pipe()):
            pipe.write(DRAIN)
            with suppress(TimeoutError):
                await asyncio.wait_for(self.process.wait(), DRAINING_SECONDS)
        await self.stop(1)

    async def stop(self, grace_seconds: float) -> None:
        self._running_since, self._lived_seconds, self._is_silent = None, 0, False
        if self.process and self.process.stdin:
            self.process.stdin.close()
            with suppress(TimeoutError):
                await asyncio.wait_for(self.process.wait(), grace_seconds)
            await kill(self.process)
            self.process = None

    def forget_failures(self) -> None:
        self._deaths, self._loop_trouble = 0, ""
        self._sign()

    def _pipe(self) -> asyncio.StreamWriter | None:
        """To the process, while its actor runs."""
        if self._running_since is not None and self.process and self.process.returncode is None:
            return self.process.stdin
        return None

    def _note_silence(self, is_silent: bool = True) -> None:
        if self._running_since is not None and is_silent != self._is_silent:
            self._is_silent = is_silent
            self._sign(self._loop_trouble)

    def _note_pulse(self) -> None:
        self._note_silence(False)
        if self._running_since is not None:
            self._lived_seconds = time.monotonic() - self._running_since
            if self._deaths and self._lived_seconds > _POLICY.max_delay:
                self.forget_failures()

    def _note_failure(self, error: Error) -> None:
        self._is_silent = False
        cause = discreet(str(error), error)
        if self._running_since is None:
            self._sign(cause)
        else:
            self._deaths += 1
            if self._deaths >= _DEATHS_OF_A_LOOP:
                self._loop_trouble = f"it has ended {self._deaths} times in a row soon after starting; last: {cause}"
            self._sign(self._loop_trouble)

    def _sign(self, trouble: str = "") -> None:
        standing = Standing(self.order.begin, self._backoff.restarts, trouble, self._is_silent, self._is_unfinished)
        # Some file systems cannot even overwrite when they are full, and that must not end the launcher.
        with suppress(OSError):
            self._launching.sign(standing)

    async def _next_outcome(self, hung_after: float) -> Error | None:
        assert self.process
        try:
            while (line := await next_line(self.process, hung_after, self._note_silence)) == PULSE:
                self._note_pulse()
        except Error as hang:
            return Error(f"{self.name} {hang}")
        if line.endswith(b"\n"):
            error = msgspec.json.decode(line, type=StartReport).error
            # One about a setting names its table already.
            if error is None or isinstance(error, ConfigError):
                return error
            return Error(f"{self.name}: {error}").hiding(*error.private)
        status = await self.process.wait()
        how = f"was killed by signal {-status}" if status < 0 else f"ended with exit status {status}"
        return Error(f"{self.name} {how}")
