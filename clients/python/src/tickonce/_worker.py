"""Declaring jobs and tasks, and starting and stopping the worker that runs them."""

import asyncio
import atexit
import functools
import inspect
import os
import signal
import socket
from collections.abc import Callable, Mapping
from datetime import datetime
from typing import Any, Concatenate, Generic, ParamSpec, Self, TypeVar

from ._client import AddedTask, Client
from ._execution import Handler
from ._node import Node
from ._run import Run
from ._threads import call_soon, in_thread, spawn
from ._values import Duration, Json, seconds, settings

Payload = TypeVar("Payload")
Rest = ParamSpec("Rest")
Result = TypeVar("Result")
JobFunction = TypeVar("JobFunction", bound=Callable[[], Any] | Callable[[Run], Any])

# Each run of a plain function takes a thread.
DEFAULT_CAPACITY = 32


class Task(Generic[Payload, Rest, Result]):
    """A function that handles tasks. Calling it runs it here and now, as a test would."""

    def __init__(
        self, client: Client, name: str, function: Callable[Concatenate[Payload, Rest], Result]
    ) -> None:
        functools.update_wrapper(self, function)
        self.name = name
        self._client = client
        self._function = function

    def __call__(self, payload: Payload, /, *args: Rest.args, **kwargs: Rest.kwargs) -> Result:
        return self._function(payload, *args, **kwargs)

    def add(
        self,
        payload: Payload,
        *,
        key: str | None = None,
        delay: Duration | None = None,
        at: datetime | str | None = None,
        replace: bool = False,
    ) -> AddedTask:
        """Adds a task for this handler, as `Client.add_task` does."""
        client = self._client
        return client.add_task(self.name, payload, key=key, delay=delay, at=at, replace=replace)

    def discard(self, key: str) -> None:
        """Takes this handler's task away, as `Client.discard_task` does."""
        self._client.discard_task(self.name, key)


class Worker:
    """Runs this program's jobs and tasks, as a node of the cluster.

    It is named after the host by default. `lease` and `retention` are as for `tickonce serve`,
    and `lanes` has the keys of each lane. A shutdown lets runs go on for `drain`.
    """

    def __init__(
        self,
        client: Client | None = None,
        *,
        name: str | None = None,
        labels: Mapping[str, str] | None = None,
        capacity: int = DEFAULT_CAPACITY,
        lease: Duration | None = None,
        retention: Duration | None = None,
        drain: Duration = "25s",
        lanes: Mapping[str, Json] | None = None,
    ) -> None:
        self.client = client or Client()
        self._drain = seconds(drain)
        self._declaration = settings(
            name=socket.gethostname() if name is None else name,
            labels=dict(labels or {}),
            capacity=capacity,
            lease=lease,
            retention=retention,
            lanes=dict(lanes or {}),
            jobs={},
            handlers={},
        )
        self._handlers: dict[str, Handler] = {}
        self._node: Node | None = None
        self._own_loop: asyncio.AbstractEventLoop | None = None

    def job(self, *, name: str | None = None, **keys: Any) -> Callable[[JobFunction], JobFunction]:
        """Declares a job, with the keys of the jobs file. Its function may take a `Run`."""

        def declare(function: JobFunction) -> JobFunction:
            job = function.__name__ if name is None else name
            self._add_handler(keys.get("handler") or job, function, takes_payload=False)
            # `except` is a keyword, so it is written `except_`.
            spelt = {key.removesuffix("_"): value for key, value in keys.items()}
            self._declaration["jobs"][job] = settings(**spelt)
            return function

        return declare

    def task(
        self, *, name: str | None = None, **keys: Any
    ) -> Callable[[Callable[Concatenate[Payload, Rest], Result]], Task[Payload, Rest, Result]]:
        """Declares a handler of tasks. Its function takes the payload, and may take a `Run`."""

        def declare(
            function: Callable[Concatenate[Payload, Rest], Result],
        ) -> Task[Payload, Rest, Result]:
            handler = function.__name__ if name is None else name
            self._add_handler(handler, function, takes_payload=True)
            self._declaration["handlers"][handler] = settings(**keys)
            return Task(self.client, handler, function)

        return declare

    def _add_handler(self, name: str, function: Callable[..., Any], takes_payload: bool) -> None:
        if self._started():
            raise RuntimeError(f"{name!r} is declared after the worker has started")
        if name in self._handlers:
            raise ValueError(f"{name!r} is declared twice: give one of them another `name`")
        self._handlers[name] = _handler(function, takes_payload)

    def start(self) -> None:
        """Returns once the cluster has the jobs. It raises `Refused` or `Unavailable` if not."""
        self._start(None)

    async def start_async(self) -> None:
        """As `start`, and async functions then run on the caller's event loop."""
        loop = asyncio.get_running_loop()
        await in_thread(lambda: self._start(loop), undo=lambda _: self.shutdown())

    def _start(self, loop: asyncio.AbstractEventLoop | None) -> Node:
        if self._started():
            raise RuntimeError("the worker has already started")
        own_loop = None
        if not any(handler.is_async for handler in self._handlers.values()):
            loop = None
        elif loop is None:
            loop = own_loop = _start_loop()
        node = Node(self.client._transport, self._declaration, self._handlers, loop)
        try:
            node.start()
        except BaseException:
            _stop_loop(own_loop)
            raise
        self._node, self._own_loop = node, own_loop
        atexit.register(self.shutdown)
        return node

    def _started(self) -> Node | None:
        # A forked child has none of the worker's threads, and must not end its parent's session.
        return self._node if self._node and self._node.pid == os.getpid() else None

    def shutdown(self) -> None:
        """Takes no more runs, lets those under way go on for the drain, and stops the rest."""
        try:
            if node := self._started():
                node.leave(self._drain)
                _stop_loop(self._own_loop)
                self._node = None
        finally:
            # Not before: an exit must wait for a drain that another thread has begun.
            atexit.unregister(self.shutdown)

    async def shutdown_async(self) -> None:
        """As `shutdown`, without blocking the loop on which runs may be ending."""
        await in_thread(self.shutdown)

    def run(self) -> None:
        """Works until SIGTERM or SIGINT, and then shuts down. Call it on the main thread.

        It raises `Refused` if the cluster turns the worker away, at the start or later.
        """
        pid = os.getpid()
        signals: list[int] = []

        def on_signal(number: int, _frame: object) -> None:
            signals.append(number)
            # So that a second signal acts as usual, as must the first in a forked child.
            restore_handlers()
            if os.getpid() != pid:
                signal.raise_signal(number)

        def restore_handlers() -> None:
            for number, handler in previous.items():
                signal.signal(number, handler or signal.SIG_DFL)

        previous = {number: signal.getsignal(number) for number in (signal.SIGTERM, signal.SIGINT)}
        for number in previous:
            signal.signal(number, on_signal)
        try:
            node = self._started() or self._start(None)
            node.changed.wait(lambda: bool(signals) or node.has_finished)
        finally:
            restore_handlers()
            self.shutdown()
        if node.failure:
            raise node.failure

    def __enter__(self) -> Self:
        self.start()
        return self

    def __exit__(self, *_: object) -> None:
        self.shutdown()

    async def __aenter__(self) -> Self:
        await self.start_async()
        return self

    async def __aexit__(self, *_: object) -> None:
        await self.shutdown_async()


def _handler(function: Callable[..., Any], takes_payload: bool) -> Handler:
    if inspect.isgeneratorfunction(function) or inspect.isasyncgenfunction(function):
        raise TypeError(f"{function!r} is a generator, so calling it would run nothing")
    signature = inspect.signature(function)
    rest = list(signature.parameters.values())[takes_payload:]
    takes_run = bool(rest) and (
        rest[0].name == "run"
        or (rest[0].default is rest[0].empty and rest[0].kind <= rest[0].POSITIONAL_OR_KEYWORD)
    )
    try:
        signature.bind(*[None] * (takes_payload + takes_run))
    except TypeError:
        expected = "a payload, and perhaps a Run" if takes_payload else "a Run, or nothing"
        raise TypeError(f"{function!r} must take {expected}") from None

    def call(run: Run) -> Any:
        arguments = [run.payload] if takes_payload else []
        return function(*arguments, run) if takes_run else function(*arguments)

    return Handler(call, inspect.iscoroutinefunction(function))


def _start_loop() -> asyncio.AbstractEventLoop:
    loop = asyncio.new_event_loop()

    def serve() -> None:
        # On closing, the runner cancels the tasks that runs have left behind.
        with asyncio.Runner(loop_factory=lambda: loop):
            loop.run_forever()

    spawn("loop", serve)
    return loop


def _stop_loop(loop: asyncio.AbstractEventLoop | None) -> None:
    if loop:
        call_soon(loop, loop.stop)
