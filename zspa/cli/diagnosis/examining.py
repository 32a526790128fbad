"""Runs a kind's `examine` on a thread, which is left behind if it hangs."""

import asyncio
from collections.abc import Iterator

from zspa.actors.background import in_background
from zspa.cli.diagnosis.check_file import mistakes
from zspa.errors import Error
from zspa.kinds.classes import describe_failure
from zspa.kinds.examination import Examination
from zspa.kinds.findings import Finding
from zspa.kinds.settings import KindSettings


async def examined(settings: KindSettings, examination: Examination, patience: float) -> list[Finding]:
    """All that it finds until it ends, or has found nothing new for `patience` seconds."""
    loop, arrivals = asyncio.get_running_loop(), asyncio.Queue[Finding | None]()

    def examine() -> None:
        try:
            for finding in _guarded(settings, examination):
                loop.call_soon_threadsafe(arrivals.put_nowait, finding)
        finally:
            loop.call_soon_threadsafe(arrivals.put_nowait, None)

    thread, findings = asyncio.ensure_future(in_background(examine)), []
    try:
        while finding := await asyncio.wait_for(arrivals.get(), patience):
            findings.append(finding)
        await thread
    except TimeoutError:
        advice = "check that it runs, and the network; if it is only slow, raise `check --timeout`"
        findings.append(Finding("timed-out", "solution", f"no answer within {patience:g} s", advice))
    finally:
        thread.cancel()
    return list(dict.fromkeys(findings))


def _guarded(settings: KindSettings, examination: Examination) -> Iterator[Finding]:
    site = examination.place.site
    try:
        yield from settings.examine(examination)
    except Error as error:
        yield from mistakes(site.file, error)
    except (Exception, SystemExit) as error:
        # It has run code of the user's own.
        yield Finding("failing", "class", describe_failure(error, site.base), "correct that, and run `check` again")
