"""Brings the library's futures to asyncio."""

import contextlib
import logging
from collections import deque
from collections.abc import Callable
from typing import TYPE_CHECKING, TypeVar
from weakref import WeakValueDictionary

from headrace._core import Future

if TYPE_CHECKING:
    import asyncio

_T = TypeVar("_T")


class _Wakeups:
    """The awaits of one event loop that may go on. Waking the loop gives up the GIL, so a burst of
    completions wakes it once."""

    def __init__(self) -> None:
        self._ready: deque[asyncio.Future[None]] = deque()
        self._is_announced = False

    def add(self, woken: "asyncio.Future[None]") -> None:
        """From any thread."""
        self._ready.append(woken)
        if not self._is_announced:
            self._is_announced = True
            with contextlib.suppress(RuntimeError):  # The loop has been closed.
                woken.get_loop().call_soon_threadsafe(self._wake_all)

    def _wake_all(self) -> None:
        self._is_announced = False
        while self._ready:
            woken = self._ready.popleft()
            if not woken.done():
                woken.set_result(None)


# Each lives for as long as an await of its loop does.
_wakeups: "WeakValueDictionary[asyncio.AbstractEventLoop, _Wakeups]" = WeakValueDictionary()


async def in_asyncio(future: Future[_T]) -> _T:
    """Cancelling the task that awaits it cancels the work."""
    import asyncio  # Slow to import, and loaded by now in any program that gets here.

    loop = asyncio.get_running_loop()
    wakeups = _wakeups.setdefault(loop, _Wakeups())
    woken = loop.create_future()
    results: list[_T] = []

    def on_done(done: Future[_T]) -> None:
        # Here, since a GPU's results take a copy. A failure is raised again in the task.
        with contextlib.suppress(BaseException):
            if done.exception() is None:
                results.append(done.result())
        wakeups.add(woken)

    future.add_done_callback(on_done)
    try:
        await woken
    except asyncio.CancelledError:
        future.cancel()
        raise
    return results.pop() if results else future.result()


async def next_in_asyncio(future: "Future[_T | None]") -> _T:
    """One step of `async for`, which None ends."""
    item = await future
    if item is None:
        raise StopAsyncIteration
    return item


def call_and_report(function: Callable[..., object], *arguments: object) -> None:
    """For a function whose failure nobody waits for."""
    try:
        function(*arguments)
    except BaseException:
        logging.getLogger("headrace").exception("the callback %r failed", function)
