"""The clock, and ways for threads and event loops to wait for one another."""

import asyncio
import math
import os
import threading
import time
from collections.abc import Callable
from concurrent.futures import Future
from contextlib import suppress
from functools import partial
from queue import Empty, SimpleQueue
from typing import Generic, TypeVar

T = TypeVar("T")

# A blocked thread notices neither a suspend of the machine nor `Interrupted`, so it wakes to look.
LONGEST_BLOCK = 0.25

_BOOTTIME: int | None = getattr(time, "CLOCK_BOOTTIME", None)


def now() -> float:
    """A steady clock. On Linux it also counts a suspend, during which leases run out too."""
    return time.monotonic() if _BOOTTIME is None else time.clock_gettime(_BOOTTIME)


def spawn(name: str, target: Callable[[], object]) -> None:
    # A daemon: Python joins other threads before `atexit`, which is where a worker drains.
    threading.Thread(target=target, name=f"tickonce-{name}", daemon=True).start()


def call_soon(loop: asyncio.AbstractEventLoop, callback: Callable[[], object]) -> None:
    with suppress(RuntimeError):  # The loop is closed, so nobody is left to tell.
        loop.call_soon_threadsafe(callback)


class Notifier:
    """Wakes those who wait for a condition.

    Unlike `threading.Condition` it has no mutex, which `Interrupted` could leave locked.
    """

    def __init__(self) -> None:
        self._waiters: set[Callable[[], None]] = set()

    def notify(self) -> None:
        for wake in self._waiters.copy():
            wake()

    def wait(self, ready: Callable[[], bool], until: float = math.inf) -> bool:
        wakes: SimpleQueue[None] = SimpleQueue()
        wake = partial(wakes.put, None)
        try:
            self._waiters.add(wake)
            while not ready():
                if (left := until - now()) <= 0:
                    return False
                with suppress(Empty):
                    wakes.get(timeout=min(left, LONGEST_BLOCK))
            return True
        finally:
            self._waiters.discard(wake)

    async def wait_async(self, ready: Callable[[], bool]) -> None:
        woken = asyncio.Event()
        wake = partial(call_soon, asyncio.get_running_loop(), woken.set)
        try:
            self._waiters.add(wake)
            while not ready():
                await woken.wait()
                woken.clear()
        finally:
            self._waiters.discard(wake)


class Keeper(Generic[T]):
    """One thread that looks after a set of items for the whole process. A fork starts with none.

    `step` does what is due for the items, and says when to call it again.
    """

    def __init__(self, name: str, step: Callable[[set[T]], float]) -> None:
        self._name = name
        self._step = step
        self._reset()
        if hasattr(os, "register_at_fork"):
            os.register_at_fork(after_in_child=self._reset)

    def _reset(self) -> None:
        # Re-entrant, since a signal handler or a finalizer can run while its thread has this.
        self.mutex = threading.RLock()
        self._items: set[T] = set()
        self._changed = Notifier()
        self._is_woken = False
        self._is_started = False

    def add(self, item: T) -> None:
        with self.mutex:
            if not self._is_started:
                spawn(self._name, self._serve)
                self._is_started = True
        self._items.add(item)
        self.wake()

    def discard(self, item: T) -> None:
        self._items.discard(item)

    def items(self) -> set[T]:
        return self._items.copy()

    def wake(self) -> None:
        self._is_woken = True
        self._changed.notify()

    def _serve(self) -> None:
        while True:
            self._is_woken = False
            self._changed.wait(lambda: self._is_woken, self._step(self.items()))


async def in_thread(call: Callable[[], T], undo: Callable[[T], object] | None = None) -> T:
    """Awaits a blocking call. If the caller is cancelled, `undo` gets the result that nobody took.

    The loop's executor will not do: waiters for a lock would fill it, and hold up the release.
    """
    future: Future[T] = Future()
    future.set_running_or_notify_cancel()

    def work() -> None:
        try:
            future.set_result(call())
        except BaseException as error:
            future.set_exception(error)

    def clean_up() -> None:
        if undo and not future.exception():
            undo(future.result())

    spawn("call", work)
    try:
        return await asyncio.wrap_future(future)
    except asyncio.CancelledError:
        future.add_done_callback(lambda _: spawn("undo", clean_up))
        raise
