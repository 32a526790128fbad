"""The process of one actor. The launcher sends its order on standard input, and closes that to stop it.

So no secret is in the process's arguments, and a launcher that is killed leaves no orphan.
"""

import asyncio
import gc
import io
import logging
import os
import resource
import signal
import sys
import threading
from collections.abc import Callable
from contextlib import AsyncExitStack, suppress
from functools import partial
from pathlib import Path
from typing import BinaryIO, NoReturn

import msgspec

from zspa.actors.ref import Ref
from zspa.actors.tasks import all_of, alongside
from zspa.cli.diagnosis.failed_run import FAILED_RUN_FILE, forget_all_but
from zspa.cli.file.secret_settings import SecretsSettings
from zspa.cli.launching.garbage import collect_garbage
from zspa.cli.launching.hangs import hung_thread, send_pulses
from zspa.cli.launching.orders import DRAIN, Order, StartReport, pipe_to_launcher
from zspa.cli.launching.tables import unpack_table
from zspa.cli.logs import log_to_standard_error
from zspa.cli.reaching.hosting import hosted
from zspa.discretion import discreet, private_parts
from zspa.errors import ActorFailed, Error
from zspa.kinds.actor import DRAIN_SECONDS, SiteActor
from zspa.kinds.registry import settings_class
from zspa.kinds.site import Site

STOPPING_SECONDS = 10
_DESCRIPTORS = 10_240
"""Each connection takes one, and the usual limits are 256 or 1,024. This is the most that macOS grants."""
_ERROR_CHARACTERS = 8000
_PROOF_SECONDS = 0.5
_ANSWER_SECONDS = 4
log = logging.getLogger("zspa.host")


class Host:
    def __init__(self, order: Order, launcher: BinaryIO) -> None:
        self._order, self._launcher = order, launcher
        self._draining = asyncio.Event()
        self._sites: asyncio.Queue[bytes] = asyncio.Queue()

    async def run(self) -> None:
        self._stop_when_told()
        # A task of its own, so that it goes on while a cancelled actor tidies up.
        pulses = send_pulses(self._launcher, self._order.hung_after)
        vigil = asyncio.create_task(all_of([pulses, self._end_if_a_thread_hangs(), collect_garbage()]))
        try:
            await self._serve()
        finally:
            vigil.cancel()

    def tell_of(self, error: Error | OSError) -> None:
        cause = (error.error or error) if isinstance(error, ActorFailed) else error
        text = str(cause) if self._order.log.records else discreet(str(cause), error)
        # It may quote a file's name that is not UTF-8, which JSON cannot hold.
        text = text.encode(errors="backslashreplace").decode()[:_ERROR_CHARACTERS]
        # For those who read of it later, and have not asked for records.
        private = (text,) if self._order.log.records and private_parts(error) else ()
        self._tell(StartReport(cause.code if isinstance(cause, Error) else Error.code, text, private))

    async def _serve(self) -> None:
        order, site, name = self._order, self._order.site, self._order.name
        settings = settings_class(site.residents[name].kind).model_validate(unpack_table(order.table))
        secrets = SecretsSettings.model_validate(order.secrets).open(site.base, Path(site.state), name)
        async with hosted(site, name, settings, secrets) as actor, AsyncExitStack() as listed:
            if order.begin:
                await actor.ask(SiteActor.begin, timeout=None)
            # Work in hand is many short-lived objects, which the collector would by default walk again and again.
            gc.freeze()
            gc.set_threshold(50_000)
            if order.registration:
                from zspa.hub.enrolment import registration_of

                await listed.enter_async_context(await registration_of(actor, order.registration))
            self._tell(StartReport())
            duties = [_end_of(actor), self._pass_on_sites(actor), self._watch_for_success(actor)]
            await alongside(self._draining.wait(), all_of(duties))
            await self._forget_what_has_succeeded(actor)
            try:
                await actor.ask(SiteActor.drain, timeout=DRAIN_SECONDS)
            except Error as error:
                log.warning("stops with work in hand, which is taken up at the next start: %s", error)

    async def _watch_for_success(self, actor: Ref) -> None:
        """`run` may succeed at what `run --once` has failed to do, and then `status` must stop telling of that."""
        while self._has_failure_to_outlive():
            await asyncio.sleep(_PROOF_SECONDS)
            await self._forget_what_has_succeeded(actor)

    def _has_failure_to_outlive(self) -> bool:
        return self._order.begin and (self._order.site.folder(self._order.name) / FAILED_RUN_FILE).exists()

    async def _forget_what_has_succeeded(self, actor: Ref) -> None:
        if self._has_failure_to_outlive():
            with suppress(Error, OSError):
                unproven = await actor.ask(SiteActor.unproven_work, timeout=_ANSWER_SECONDS)
                forget_all_but(self._order.site.folder(self._order.name), unproven)

    async def _pass_on_sites(self, actor: Ref) -> NoReturn:
        while True:
            # A launcher that is killed may leave half a line.
            if (line := await self._sites.get()).endswith(b"\n"):
                await actor.tell(SiteActor.meet, msgspec.json.decode(line, type=Site))

    async def _end_if_a_thread_hangs(self) -> NoReturn:
        self.tell_of(await hung_thread(self._order.hung_after))
        # Any orderly end would wait for that thread.
        os._exit(1)

    def _tell(self, outcome: StartReport) -> None:
        with suppress(BrokenPipeError):
            self._launcher.write(msgspec.json.encode(outcome) + b"\n")

    def _stop_when_told(self) -> None:
        loop, task = asyncio.get_running_loop(), asyncio.current_task()

        def stop() -> None:
            if task and not task.cancelling():
                task.cancel()

        def in_loop(action: Callable[[], None]) -> None:
            with suppress(RuntimeError):
                loop.call_soon_threadsafe(action)

        def outlive_no_launcher(orders: BinaryIO) -> NoReturn:
            """Runs in a thread, so that it works even if the actor blocks its loop."""
            for line in orders:
                in_loop(self._draining.set if line == DRAIN else partial(self._sites.put_nowait, line))
            in_loop(stop)
            # Unlike `time.sleep`, this also works under libfaketime.
            threading.Event().wait(STOPPING_SECONDS)
            os._exit(1)

        loop.add_signal_handler(signal.SIGINT, stop)
        loop.add_signal_handler(signal.SIGTERM, self._draining.set)
        threading.Thread(target=outlive_no_launcher, args=[_take_standard_input()], daemon=True).start()


async def _end_of(actor: Ref) -> NoReturn:
    try:
        await actor.stopped()
    except Error:
        raise
    except Exception as bug:
        # Its node has logged the traceback.
        raise Error(f"failed with {type(bug).__name__}: {bug}") from None
    raise Error("stopped by itself")


def _take_standard_input() -> BinaryIO:
    """So that neither the actor nor a program that it starts can read the launcher's lines, or keep the pipe open."""
    # Unbuffered, since a thread that waits inside a buffer aborts the interpreter's exit.
    pipe = io.FileIO(os.dup(0), closefd=False)
    with Path(os.devnull).open("rb") as nothing:
        os.dup2(nothing.fileno(), 0)
    return pipe


def _allow_many_connections() -> None:
    soft, hard = resource.getrlimit(resource.RLIMIT_NOFILE)
    if 0 <= soft < _DESCRIPTORS:
        resource.setrlimit(resource.RLIMIT_NOFILE, (hard if 0 <= hard < _DESCRIPTORS else _DESCRIPTORS, hard))


def main() -> int:
    launcher = pipe_to_launcher()
    if not (line := sys.stdin.buffer.readline()).endswith(b"\n"):
        return 1
    order = msgspec.json.decode(line, type=Order)
    log_to_standard_error(order.name, order.log)
    _allow_many_connections()
    host = Host(order, launcher)
    try:
        with suppress(asyncio.CancelledError):
            asyncio.run(host.run())
    except (Error, OSError) as error:
        host.tell_of(error)
        return 1
    return 0


if __name__ == "__main__":
    sys.exit(main())
