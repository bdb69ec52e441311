"""What a job's or a task's function is given."""

import math
from datetime import datetime
from typing import Any

from ._deadline import Deadline
from ._progress import Checkpoints, Output
from ._threads import now
from ._values import Duration, Json, seconds


class Run:
    """One attempt at one shard of a firing, or at a task."""

    id: str
    job: str | None
    """The job's name. A task has `task`, its key, instead."""
    task: str | None
    payload: Any
    due: datetime
    attempt: int
    """From 1."""
    shard: int
    """From 0, and below `shards`."""
    shards: int
    token: int
    """The fencing token, which is higher than that of every earlier run of the job."""
    lock_token: int | None
    """The fencing token of the job's `lock`."""
    idempotency_key: str
    """The same for every attempt at this shard of this firing, and for no other."""
    checkpoint: Any
    """The last one that an earlier start has saved, or None."""
    parents: dict[str, Any]
    """The result of each parent that fired the run. One that could not be read is left out."""

    def __init__(
        self, fields: Json, deadline: Deadline, output: Output, checkpoints: Checkpoints
    ) -> None:
        self.id = fields["run"]
        self.job = fields.get("job")
        self.task = fields.get("task")
        self.payload = fields.get("payload")
        self.due = datetime.fromisoformat(fields["due"])
        self.attempt = fields["attempt"]
        self.shard = fields["shard"]
        self.shards = fields["shards"]
        self.token = int(fields["token"])
        self.lock_token = None if fields.get("lock_token") is None else int(fields["lock_token"])
        self.idempotency_key = fields["idempotency_key"]
        self.checkpoint = fields.get("checkpoint")
        parents = fields.get("parents") or {}
        self.parents = {name: run.get("result") for name, run in parents.items() if run is not None}
        self._deadline = deadline
        self._output = output
        self._checkpoints = checkpoints
        # A function that never looks, and returns, has done its whole work even if told to stop.
        self._has_looked = False

    @property
    def stop_reason(self) -> str | None:
        """Why the run must stop, such as `timeout`, `cancelled` or `shutdown`, or else None."""
        self._has_looked = True
        return self._deadline.reason()

    @property
    def is_cancelled(self) -> bool:
        """Whether the run must stop, for any reason."""
        return self.stop_reason is not None

    def wait_cancelled(self, timeout: Duration | float = math.inf) -> bool:
        """Sleeps for `timeout`, or until the run must stop. It gives `is_cancelled`."""
        return self._deadline.changed.wait(lambda: self.is_cancelled, now() + seconds(timeout))

    def write(self, data: str | bytes) -> None:
        """Adds to the run's stored output, without waiting. `print(…, file=run)` works too."""
        self._output.write(data.encode(errors="replace") if isinstance(data, str) else data)

    def flush(self) -> None:
        """Does nothing. It is here for those that take the run as a file."""

    def save_checkpoint(self, value: Any) -> None:
        """Returns once later starts will get `value`. It raises `Permanent` if they cannot."""
        number = self._checkpoints.offer(value)
        self._checkpoints.changed.wait(lambda: self._checkpoints.is_stored(number))

    async def save_checkpoint_async(self, value: Any) -> None:
        """`save_checkpoint`, for an async function."""
        number = self._checkpoints.offer(value)
        await self._checkpoints.changed.wait_async(lambda: self._checkpoints.is_stored(number))

    def __repr__(self) -> str:
        return f"Run({self.id!r}, attempt={self.attempt})"
