package io.tickonce;

import com.fasterxml.jackson.databind.JsonNode;
import com.fasterxml.jackson.databind.node.ObjectNode;
import java.lang.System.Logger.Level;

/**
 * A lock that is held, and renewed until it is closed. If it is lost, the thread that acquired it is
 * interrupted before anyone else can have the lock, and {@link #close} throws.
 */
public final class Lease implements AutoCloseable {
    private static final System.Logger LOG = System.getLogger(Lease.class.getName());
    // How long a release holds up its caller in an outage, and how long it is then sent again.
    private static final long RELEASE_PATIENCE_MS = 1_000;
    private static final long BACKGROUND_PATIENCE_MS = 60_000;
    private static final long RELEASE_TIMEOUT_MS = 2_000;

    private final Api api;
    private final String name;
    private final long token;
    private final JsonNode wire;
    private final Deadline deadline = new Deadline();
    private volatile long renewFrom;
    private volatile long renewAt;

    Lease(Api api, String name, Api.Answer grant) {
        this.api = api;
        this.name = name;
        token = Long.parseLong(grant.body().path("token").asText());
        wire = grant.body().path("lease");
        extend(grant.body(), grant.sent());
    }

    /** {@return the fencing token, which is higher than that of every earlier grant of the lock} */
    public long token() {
        return token;
    }

    /** {@return whether the lock has been lost, which is final} */
    public boolean isLost() {
        return deadline.hasPassed();
    }

    /**
     * Releases the lock, on an interrupted thread too. In an outage the release goes on in the
     * background for a minute. A second call does nothing.
     *
     * @throws LockLostException if the lock was lost before this call
     */
    @Override
    public void close() {
        if (!deadline.end()) {
            return;
        }
        Renewer.INSTANCE.remove(this);
        release();
        if (isLost()) {
            throw new LockLostException(name, deadline.reason());
        }
    }

    @Override
    public String toString() {
        return "Lease[" + name + ", token " + token + "]";
    }

    /** Gives false for a grant whose time is up already. */
    boolean begin() {
        boolean inTime = deadline.begin();
        if (inTime) {
            Renewer.INSTANCE.add(this);
        }
        return inTime;
    }

    void extend(JsonNode times, long sent) {
        boolean isLast = !times.hasNonNull("renew_in_ms");
        renewAt = Time.after(sent, isLast ? Time.FOREVER : times.get("renew_in_ms").asLong());
        renewFrom = Time.in(Time.until(renewAt) / 2);
        deadline.move(Time.after(sent, times.path("stop_in_ms").asLong()),
                isLast ? "it has reached atMost" : "it could not be renewed in time");
    }

    void lose(String reason) {
        deadline.stop(reason);
    }

    void release() {
        release(RELEASE_PATIENCE_MS);
    }

    private void release(long patienceMs) {
        ObjectNode body = Json.object();
        body.putArray("leases").add(wire);
        Api.Request request = new Api.Request("leases/release", body, RELEASE_TIMEOUT_MS);
        boolean interrupted = Thread.interrupted();
        try {
            while (true) {
                try {
                    api.retry(patienceMs, address -> api.send(address, request));
                    return;
                } catch (InterruptedException e) {
                    interrupted = true;
                }
            }
        } catch (TickonceException e) {
            if (e instanceof UnavailableException && patienceMs < BACKGROUND_PATIENCE_MS) {
                Threads.daemon("release", () -> release(BACKGROUND_PATIENCE_MS)).start();
                return;
            }
            LOG.log(Level.WARNING, "the lock \"" + name + "\" was not released, and will expire: " + e.getMessage());
        } finally {
            if (interrupted) {
                Thread.currentThread().interrupt();
            }
        }
    }

    Api api() {
        return api;
    }

    JsonNode wire() {
        return wire;
    }

    long renewAt() {
        return renewAt;
    }

    /** From halfway to its renewal it joins others' batches, so that leases fall into step. */
    boolean mayRenew() {
        return Time.hasPassed(renewFrom) || Time.hasPassed(renewAt);
    }

    long millisLeft() {
        return Time.until(deadline.moment());
    }
}
