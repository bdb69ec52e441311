package io.tickonce;

import com.fasterxml.jackson.databind.node.ObjectNode;
import java.net.URI;
import java.time.Duration;
import java.time.Instant;
import java.util.Optional;
import java.util.UUID;

/**
 * A lock's settings, from {@link Client#lock}. Once it is set up, any thread may acquire it any
 * number of times. Locks are not re-entrant.
 */
public final class LockBuilder {
    private static final int BUSY = 409;
    private static final long SLICE_MS = 30_000;
    private static final long ANSWER_MS = 5_000;
    private static final int MOST_LATE_GRANTS = 3;

    private final Api api;
    private final String name;
    private final ObjectNode settings = Json.object();
    private long waitMs;

    LockBuilder(Api api, String name) {
        this.api = api;
        this.name = name;
    }

    /**
     * {@return this, with a time to live}
     *
     * @param ttl how long the lock outlives a dead holder; 30 s by default
     */
    public LockBuilder ttl(Duration ttl) {
        settings.put("ttl", Time.text(ttl));
        return this;
    }

    /**
     * {@return this, with a wait}
     *
     * @param wait how long {@link #tryAcquire} waits for a busy lock; not at all by default
     */
    public LockBuilder waitFor(Duration wait) {
        waitMs = Time.millis(wait);
        return this;
    }

    /**
     * {@return this, with a shortest hold}
     *
     * @param time the lock stays taken this long from the grant, even if it is released
     */
    public LockBuilder atLeast(Duration time) {
        settings.put("at_least", Time.text(time));
        return this;
    }

    /**
     * {@return this, with a longest hold}
     *
     * @param time the lock is free this long after the grant, and is lost a little before that
     */
    public LockBuilder atMost(Duration time) {
        settings.put("at_most", Time.text(time));
        return this;
    }

    /**
     * {@return this, with a number of holders}
     *
     * @param holders how many may hold it at once; 1 by default
     */
    public LockBuilder limit(int holders) {
        settings.put("limit", holders);
        return this;
    }

    /**
     * {@return this, with a layout}
     *
     * @param layout {@code native}, the default, or {@code shedlock} to share the lock with ShedLock
     */
    public LockBuilder layout(String layout) {
        settings.put("layout", layout);
        return this;
    }

    /**
     * Takes the lock for the calling thread, if it is free within {@link #waitFor}.
     *
     * @return the lease, or nothing if the lock is busy. An outage or a refusal throws instead
     * @throws InterruptedException if the thread is interrupted
     */
    public Optional<Lease> tryAcquire() throws InterruptedException {
        return acquireBy(Time.in(waitMs));
    }

    /**
     * Takes the lock for the calling thread, however long it is busy.
     *
     * @return the lease
     * @throws InterruptedException if the thread is interrupted
     */
    public Lease acquire() throws InterruptedException {
        return acquireBy(Time.in(Time.FOREVER)).orElseThrow();
    }

    private Optional<Lease> acquireBy(long end) throws InterruptedException {
        ObjectNode body = settings.deepCopy().put("name", name).put("holder", Host.PROCESS);
        body.putObject("attempt").put("id", UUID.randomUUID().toString()).put("since", Instant.now().toString());
        int lateGrants = 0;
        while (true) {
            Optional<Lease> granted = api.retry(Api.PATIENCE_MS, address -> ask(address, body, end));
            if (granted.isEmpty()) {
                if (Time.hasPassed(end)) {
                    return granted;
                }
            } else if (granted.get().begin()) {
                return granted;
            } else if (++lateGrants == MOST_LATE_GRANTS) {
                granted.get().release();
                throw new UnavailableException(
                        "the lock \"" + name + "\" was granted too late to use; give it a longer ttl", 0, null);
            }
        }
    }

    private Optional<Lease> ask(URI address, ObjectNode body, long end) throws InterruptedException {
        long slice = Math.min(Time.until(end), SLICE_MS);
        body.put("wait", slice + "ms");
        try {
            Api.Answer grant = api.send(address, new Api.Request("locks", body, slice + ANSWER_MS));
            return Optional.of(new Lease(api, name, grant));
        } catch (TickonceException e) {
            if (e.status() == BUSY) {
                return Optional.empty();
            }
            throw e;
        }
    }
}
