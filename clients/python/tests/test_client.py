"""Client logic that a real server does not provoke. The shared suite covers the rest."""

import asyncio
import json
import logging
import math
import threading
import traceback
import unittest
from datetime import timedelta
from http.server import BaseHTTPRequestHandler, HTTPServer
from typing import Any
from unittest.mock import patch

from tickonce import Client, Interrupted, LockLost, Postpone, Refused, Run, Unavailable, Worker
from tickonce._deadline import Deadline, _timer
from tickonce._execution import Execution, Handler
from tickonce._interrupt import ThreadInterrupter
from tickonce._node import MAX_OUTPUT_BYTES, Node, Session, _gather_reports
from tickonce._progress import MAX_BUFFERED, Output
from tickonce._renewer import renewer
from tickonce._threads import now
from tickonce._values import Json, seconds, snapshot

logging.disable()

TASK = {"handler": "remind", "key": "7", "outcome": "new"}


def grant(stop_in_ms: int) -> Json:
    times = {"renew_in_ms": None, "stop_in_ms": stop_in_ms, "expires_in_ms": 60_000}
    return {"token": "1", "lease": "lease"} | times


def execution(name: str) -> Execution:
    fields: Json = {"id": name, "run": name, "ticket": name, "handler": "h", "idempotency_key": ""}
    fields |= {"due": "2030-01-01T00:00:00Z", "attempt": 1, "shard": 0, "shards": 1, "token": "1"}
    return Execution(fields | {"output_at": 0}, now(), send_now=lambda: None)


class ScriptedServer(unittest.TestCase):
    def serve(self, *answers: tuple[int, Json]) -> Client:
        """Gives these answers in order, and notes each request's path and idempotency key."""
        script = list(answers)
        requests = self.requests = list[tuple[str, str | None]]()

        class Script(BaseHTTPRequestHandler):
            def do_POST(self) -> None:
                self.rfile.read(int(self.headers["Content-Length"]))
                requests.append((self.path, self.headers["Idempotency-Key"]))
                status, body = script.pop(0)
                self.send_response_only(status)
                self.send_header("Location", "/elsewhere")
                self.end_headers()
                self.wfile.write(json.dumps(body).encode())

        server = HTTPServer(("127.0.0.1", 0), Script)
        threading.Thread(target=server.serve_forever, args=[0.01], daemon=True).start()
        self.addCleanup(server.server_close)
        self.addCleanup(server.shutdown)
        return Client(f"http://127.0.0.1:{server.server_port}/jobs/", "secret")

    def test_a_repeated_request_keeps_its_idempotency_key(self) -> None:
        client = self.serve((503, {}), (421, {}), (200, TASK), (200, TASK))
        client.add_task("remind")
        client.add_task("remind")
        self.assertEqual(self.requests[0][0], "/jobs/api/v1/tasks")
        self.assertEqual(self.requests[1:3], [self.requests[0]] * 2)
        self.assertNotEqual(self.requests[3], self.requests[0])

    def test_a_redirect_is_refused(self) -> None:
        with self.assertRaisesRegex(Refused, "redirects are not followed"):
            self.serve((307, {})).add_task("remind")

    def test_an_answer_that_quotes_the_token_is_masked(self) -> None:
        with self.assertRaisesRegex(Refused, r"^not \[hidden\]$"):
            self.serve((401, {"error": {"message": "not secret"}})).add_task("remind")

    def test_a_lock_whose_exit_an_interruption_has_skipped_is_let_expire(self) -> None:
        lock, run = self.serve((200, grant(50_000))).lock("stock"), execution("a")

        def work(context: Run) -> None:
            lock.__enter__()
            run.stop("cancelled")
            run.deadline.changed.wait(lambda: False, now() + 10)

        run._call(Handler(work, is_async=False))
        self.assertTrue(lock._grant.deadline.is_due())
        self.assertNotIn(lock._grant, renewer.items())
        lock._interrupter.disarm()

    def test_a_grant_that_comes_too_late_is_released_unused(self) -> None:
        client = self.serve((200, grant(stop_in_ms=0)), (200, {}))
        with self.assertRaises(Unavailable), client.lock("stock"):
            self.fail("the block was entered")
        self.assertEqual(self.requests[1][0], "/jobs/api/v1/leases/release")

    def test_a_failed_release_is_not_raised(self) -> None:
        with self.serve((200, grant(stop_in_ms=50_000)), (401, {})).lock("stock"):
            pass

    def test_a_release_is_sent_again_after_its_block_has_ended(self) -> None:
        client = self.serve((200, grant(stop_in_ms=50_000)), (503, {}), (200, {}))
        with patch("tickonce._renewer.RELEASE_PATIENCE", 0), client.lock("stock"):
            pass
        for thread in threading.enumerate():
            if thread.name == "tickonce-release":
                thread.join()
        self.assertEqual([path.rsplit("/")[-1] for path, _ in self.requests[1:]], ["release"] * 2)

    def test_an_inner_lock_does_not_swallow_an_outer_ones_interruption(self) -> None:
        client = self.serve((200, grant(50_000)), (200, grant(50_000)), (200, {}), (200, {}))
        outer, inner = client.lock("outer"), client.lock("inner")
        with self.assertRaisesRegex(LockLost, "outer"), outer:
            with self.assertRaises(Interrupted), inner:
                for lock in (outer, inner):
                    with self.assertRaises(Interrupted):
                        lock._grant.deadline.stop("has passed on", grace=0)
                        outer._grant.deadline.changed.wait(lambda: False, now() + 10)
                raise Interrupted
            raise Interrupted


class Logic(unittest.TestCase):
    def test_the_token_is_never_shown(self) -> None:
        self.assertNotIn("secret", repr(Client("http://127.0.0.1:1", "secret")))
        urls = ["http://a:secret@127.0.0.1", "http://:secret@127.0.0.1", "http://a:secret,b@c"]
        for url, token in [("http://127.0.0.1:1", "secret\nx"), *((url, "") for url in urls)]:
            with self.assertRaises(ValueError) as caught:
                Client(url, token)
            self.assertNotIn("secret", "".join(traceback.format_exception(caught.exception)))

    def test_durations_are_read_as_the_server_reads_them(self) -> None:
        for text, length in [("500ms", 0.5), ("1h30m", 5400), ("5 Minutes", 300), ("PT1.5H", 5400)]:
            self.assertEqual(seconds(text), length)
        self.assertEqual(seconds(timedelta(days=1)), 86_400)
        for text in ["", "30", "1 month", "-1s"]:
            self.assertRaises(ValueError, seconds, text)

    def test_nothing_gets_into_a_heartbeat_that_would_have_it_refused(self) -> None:
        deep: Any = json.loads("[" * 125 + "]" * 125)
        for value in [math.nan, {1}, "\ud800", 10**400, "x" * 100_000, deep]:
            self.assertRaises(ValueError, snapshot, value)

    def test_a_late_answer_does_not_revive_a_lease(self) -> None:
        deadline = Deadline()
        deadline.move(100, 110, "first")
        with patch("tickonce._deadline.now", return_value=105):
            deadline.move(200, 210, "second")
            self.assertEqual((deadline.reason(), deadline.expires_at), ("first", 110))

    def test_a_stop_order_that_comes_after_the_end_is_ignored(self) -> None:
        deadline, sent = Deadline(), now()
        deadline.close()
        deadline.move(sent, sent, "cancelled")
        self.assertIsNone(deadline.reason())

    def test_a_signal_handler_can_use_a_deadline_while_its_thread_reads_one(self) -> None:
        with _timer.mutex:
            self.assertTrue(_timer.mutex.acquire(blocking=False))
            _timer.mutex.release()

    def test_a_run_ends_even_if_its_exception_cannot_be_described(self) -> None:
        run = execution("a")
        run._finish(None, Postpone("9" * 400 + "s"), was_forced=False)
        self.assertEqual(run.report(0)[0]["outcome"]["state"], "failed")

    def test_a_closed_loop_fails_its_runs_and_makes_the_worker_leave(self) -> None:
        loop = asyncio.new_event_loop()
        loop.set_exception_handler(lambda *_: None)
        transport = Client("http://127.0.0.1:1", "")._transport
        node = Node(transport, {}, {"h": Handler(lambda _: asyncio.sleep(60), True)}, loop)
        run = execution("a")
        node._accept(Session(0, transport.address()), run)
        loop.run_until_complete(asyncio.sleep(0.01))
        node._check_loop()
        self.assertEqual((run.has_ended, node._is_leaving), (False, False))
        loop.close()
        node._check_loop()
        self.assertEqual((run.report(0)[0]["outcome"]["state"], node._is_leaving), ("failed", True))

    def test_a_task_that_is_cancelled_before_its_first_step_is_handed_back(self) -> None:
        run = execution("a")

        async def cancel_all() -> None:
            run.start(Handler(lambda _: asyncio.sleep(60), True), asyncio.get_running_loop())
            await asyncio.sleep(0)
            for task in asyncio.all_tasks() - {asyncio.current_task()}:
                task.cancel()
            await asyncio.sleep(0.01)

        asyncio.run(cancel_all())
        run.end_if_dropped(is_loop_closed=False)
        self.assertEqual(run.report(0)[0]["outcome"]["state"], "unstarted")

    def test_an_exit_waits_for_a_drain_that_is_under_way(self) -> None:
        worker = Worker(Client([], ""))
        with patch("atexit.unregister") as unregister, patch.object(worker, "_started") as started:
            started().leave.side_effect = lambda _: unregister.assert_not_called()
            worker.shutdown()
            unregister.assert_called_once()

    def test_a_disarmed_interrupter_does_nothing(self) -> None:
        interrupter = ThreadInterrupter()
        interrupter.disarm()
        interrupter.fire()
        self.assertFalse(interrupter.has_fired)

    def test_output_past_the_buffer_leaves_a_gap(self) -> None:
        output = Output(position=10)
        output.write(b"old" + b"n" * MAX_BUFFERED)
        self.assertEqual(output.unsent(2), (13, b"nn", False))

    def test_a_new_session_gets_what_was_received_and_not_stored(self) -> None:
        output = Output(position=0)
        output.write(b"abcdef")
        output.acknowledge(received=6, stored=2)
        self.assertEqual(output.unsent(100), (6, b"", True))
        output.rewind()
        self.assertEqual(output.unsent(100), (2, b"cdef", True))

    def test_an_outcome_waits_for_the_end_of_the_output(self) -> None:
        run = execution("a")
        run.output.write(b"x" * (MAX_OUTPUT_BYTES + 1))
        run._finish("result", None, was_forced=False)
        self.assertNotIn("outcome", _gather_reports([run])[0][0])
        run.output.acknowledge(received=MAX_OUTPUT_BYTES, stored=0)
        self.assertEqual(_gather_reports([run])[0][0]["outcome"]["result"], "result")

    def test_a_run_from_an_earlier_session_is_not_started(self) -> None:
        transport = Client("http://127.0.0.1:1", "")._transport
        node, run = Node(transport, {}, {}, None), execution("a")
        node._last_sent = 2
        node._accept(Session(1, transport.address()), run)
        self.assertEqual((node._list_runs(), run.has_ended), ([], False))

    def test_a_try_for_a_new_session_waits_longer_after_one_that_timed_out(self) -> None:
        transport = Client("http://127.0.0.1:1", "")._transport
        node, timeouts, clock = Node(transport, {}, {}, None), list[float](), [0.0]
        script = ["opened", "refused", "silent", "silent", "silent", "opened", "opened"]

        def post(_address: object, _path: str, _body: Json, timeout: float) -> Json:
            timeouts.append(timeout)
            if (answer := script.pop(0)) == "opened":
                return {"lease_ms": 6000, "warnings": []}
            clock[0] += timeout if answer == "silent" else 0
            raise Unavailable(answer)

        with (
            patch.object(transport, "post", post),
            patch("tickonce._node.spawn"),
            patch("tickonce._node.now", lambda: clock[0]),
        ):
            for _ in range(3):
                node._reopen()
        self.assertEqual(timeouts, [10, 2, 2, 4, 8, 10, 2])

    def test_a_function_that_cannot_be_called_is_refused_when_declared(self) -> None:
        task: Any = Worker(Client([], "")).task()
        self.assertRaises(TypeError, task, lambda: None)
        self.assertRaises(TypeError, task, lambda payload, run, extra: None)
