package io.tickonce;

import com.fasterxml.jackson.databind.JsonNode;
import com.fasterxml.jackson.databind.node.ObjectNode;
import java.lang.System.Logger.Level;
import java.net.URI;
import java.util.List;
import java.util.UUID;

/**
 * Keeps a worker in its cluster, through one session after another. The thread that calls
 * {@link #serve} opens them and sends the heartbeats. Each session has another that waits for runs.
 */
final class Link {
    private static final System.Logger LOG = System.getLogger(Link.class.getName());
    private static final int GONE = 410;
    /** The server answers a wait within 10 s. */
    private static final long WAIT_TIMEOUT_MS = 15_000;

    private final String id = UUID.randomUUID().toString().replace("-", "");
    private final Api api;
    private final ObjectNode declaration;
    private final Runs runs;
    private final Addresses.Retries retries;
    private Session session;
    private volatile boolean leaving;

    Link(Api api, ObjectNode declaration, Runs runs) {
        this.api = api;
        this.declaration = declaration;
        this.runs = runs;
        retries = api.addresses().retries();
    }

    /** Opens the first session, with the patience of any call. */
    void join() throws InterruptedException {
        session = api.retry(Api.PATIENCE_MS, address -> open(address, Api.TIMEOUT_MS));
    }

    /** Returns when the worker has left, and throws if it is refused. */
    void serve() throws InterruptedException {
        while (true) {
            try {
                session.serve();
                return;
            } catch (TickonceException e) {
                throwIfFinal(e);
                LOG.log(Level.WARNING, "the worker needs a new session: " + e.getMessage());
                session = reopen();
                LOG.log(Level.INFO, "the worker has a new session at " + session.address);
            }
        }
    }

    void leave() {
        leaving = true;
        runs.heartbeatNow();
    }

    private Session reopen() throws InterruptedException {
        // Short at first, to get past a frozen node. A slow store needs more.
        long timeoutMs = session.leaseMs / 6;
        while (true) {
            Thread.sleep(retries.pause());
            long sent = System.nanoTime();
            try {
                return open(api.addresses().current(), Time.clamp(timeoutMs, 2_000, 10_000));
            } catch (TickonceException e) {
                timeoutMs = Math.max(timeoutMs, 2 * (System.nanoTime() - sent) / 1_000_000);
                throwIfFinal(e);
                LOG.log(Level.DEBUG, e.getMessage());
            }
        }
    }

    private static void throwIfFinal(TickonceException e) {
        if (!(e instanceof UnavailableException) && e.status() != GONE) {
            throw e;
        }
    }

    private Session open(URI address, long timeoutMs) throws InterruptedException {
        ObjectNode request = Json.object().put("id", id).put("first", session == null).put("leaving", leaving);
        long number = runs.nextSession(request.setAll(declaration));
        // Only once, since each sending needs a number of its own.
        Api.Answer opened = api.sendOnce(address, new Api.Request("workers", request, timeoutMs));
        if (session == null) {
            opened.body().path("warnings").forEach(warning -> LOG.log(Level.WARNING, warning.asText()));
        }
        return new Session(address, number, opened);
    }

    private final class Session {
        private final URI address;
        private final long number;
        private final long leaseMs;
        private long heartbeatMs;
        private volatile RuntimeException waitFailure;

        Session(URI address, long number, Api.Answer opened) {
            this.address = address;
            this.number = number;
            leaseMs = opened.body().path("lease_ms").asLong();
            heartbeatMs = opened.body().path("heartbeat_ms").asLong();
        }

        void serve() throws InterruptedException {
            Thread waiter = Threads.daemon("wait", this::waitForRuns);
            waiter.start();
            try {
                while (true) {
                    Api.Answer answer = heartbeat();
                    if (answer.body().path("left").asBoolean()) {
                        return;
                    }
                    runs.awaitNews(Time.after(answer.sent(), heartbeatMs));
                    if (waitFailure != null) {
                        throw waitFailure;
                    }
                }
            } finally {
                // Not joined: the next session must not wait for a node that hangs.
                waiter.interrupt();
            }
        }

        private Api.Answer heartbeat() throws InterruptedException {
            List<ObjectNode> reports = runs.reports();
            ObjectNode body = Json.object().put("leaving", leaving);
            body.putArray("runs").addAll(reports);
            Api.Answer answer = send("heartbeat", body, Time.clamp(leaseMs / 6, 500, 3_000));
            runs.acknowledge(reports, answer);
            heartbeatMs = answer.body().path("heartbeat_ms").asLong(heartbeatMs);
            return answer;
        }

        private void waitForRuns() {
            JsonNode after = Json.WIRE.getNodeFactory().numberNode(0);
            try {
                while (true) {
                    Api.Answer answer = send("wait", Json.object().set("after", after), WAIT_TIMEOUT_MS);
                    runs.start(number, answer);
                    after = answer.body().get("after");
                    if (answer.body().path("news").asBoolean()) {
                        runs.heartbeatNow();
                    }
                }
            } catch (InterruptedException e) {
                LOG.log(Level.TRACE, "the session is over");
            } catch (RuntimeException | Error e) {
                waitFailure = e instanceof TickonceException failure ? failure
                        : new UnavailableException("the wait for runs broke off: " + e, 0, e);
                runs.heartbeatNow();
            }
        }

        private Api.Answer send(String call, ObjectNode body, long timeoutMs) throws InterruptedException {
            String path = "workers/" + id + "/" + call;
            return api.send(address, new Api.Request(path, body.put("session", number), timeoutMs));
        }
    }
}
