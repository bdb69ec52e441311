"""Stopping code that does not stop by itself, and never the code that comes after it."""

import asyncio
import ctypes
import threading

from ._errors import Interrupted
from ._threads import call_soon

# Those that have fired, until they are disarmed.
_unwinding: set["ThreadInterrupter"] = set()


class ThreadInterrupter:
    """Raises `Interrupted`, at most once, in the thread that made it."""

    def __init__(self) -> None:
        self.has_fired = False
        self._thread = threading.current_thread()
        self._mutex = threading.Lock()
        self._is_armed = True
        # These have landed already, and this block is part of their clean-up.
        self._earlier = _unwinding.copy()

    def fire(self) -> None:
        with self._mutex:
            if self._is_armed and self._thread.is_alive():
                self.has_fired = True
                _unwinding.add(self)
                ctypes.pythonapi.PyThreadState_SetAsyncExc(
                    ctypes.c_ulong(self._thread.ident or 0), ctypes.py_object(Interrupted)
                )

    def disarm(self) -> None:
        """Once this has returned, nothing lands. If it raises `Interrupted`, call it again."""
        with self._mutex:
            self._is_armed = False
        _unwinding.discard(self)
        # Python delivers a pending exception on entering a function. Withdrawing it instead could
        # withdraw that of an enclosing lock or run, since a thread has only one.
        (lambda: None)()

    def is_inside_another_that_fired(self) -> bool:
        others = _unwinding.copy() - self._earlier - {self}
        return any(other._thread is self._thread for other in others)


class TaskCanceller:
    """Cancels the task that made it."""

    def __init__(self) -> None:
        task = asyncio.current_task()
        assert task is not None
        self._task = task
        self._cancels = 0
        self._earlier_cancels = task.cancelling()
        self._is_armed = True

    @property
    def has_fired(self) -> bool:
        return self._cancels > 0

    def fire(self) -> None:
        call_soon(self._task.get_loop(), self._cancel)

    def _cancel(self) -> None:
        # On the task's loop, as `disarm` is, so the two cannot race.
        if self._is_armed:
            self._cancels += 1
            self._task.cancel()

    def disarm(self) -> None:
        self._is_armed = False
        for _ in range(self._cancels):
            self._task.uncancel()

    def is_cancelled_by_another(self) -> bool:
        return self._task.cancelling() > self._earlier_cancels
