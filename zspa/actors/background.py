"""Blocking work on a thread that may be left behind."""

import asyncio
import threading
from collections.abc import Callable
from concurrent.futures import Future
from typing import TypeVar

Answer = TypeVar("Answer")


async def in_background(work: Callable[[], Answer]) -> Answer:
    """Like `asyncio.to_thread`, but a program that ends does not wait for a server that hangs."""
    outcome: Future[Answer] = Future()

    def run() -> None:
        if outcome.set_running_or_notify_cancel():
            try:
                outcome.set_result(work())
            except Exception as error:
                outcome.set_exception(error)

    threading.Thread(target=run, daemon=True).start()
    return await asyncio.wrap_future(outcome)
