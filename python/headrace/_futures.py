"""Brings the library's futures to asyncio."""

import contextlib
import logging
from collections.abc import Callable
from typing import TypeVar

from headrace._core import Future

_T = TypeVar("_T")


async def in_asyncio(future: Future[_T]) -> _T:
    """Cancelling the task that awaits it cancels the work."""
    import asyncio  # Slow to import, and loaded by now in any program that gets here.

    loop = asyncio.get_running_loop()
    woken = loop.create_future()
    results: list[_T] = []

    def wake() -> None:
        if not woken.done():
            woken.set_result(None)

    def on_done(done: Future[_T]) -> None:
        # Here, since a GPU's results take a copy. A failure is raised again in the task.
        with contextlib.suppress(BaseException):
            if done.exception() is None:
                results.append(done.result())
        with contextlib.suppress(RuntimeError):  # The loop has been closed.
            loop.call_soon_threadsafe(wake)

    future.add_done_callback(on_done)
    try:
        await woken
    except asyncio.CancelledError:
        future.cancel()
        raise
    return results.pop() if results else future.result()


def call_and_report(function: Callable[..., object], *arguments: object) -> None:
    """For a function whose failure nobody waits for."""
    try:
        function(*arguments)
    except BaseException:
        logging.getLogger("headrace").exception("the callback %r failed", function)
