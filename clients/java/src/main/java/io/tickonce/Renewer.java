package io.tickonce;

import com.fasterxml.jackson.databind.JsonNode;
import com.fasterxml.jackson.databind.node.ArrayNode;
import com.fasterxml.jackson.databind.node.ObjectNode;
import java.lang.System.Logger.Level;
import java.util.Comparator;
import java.util.HashSet;
import java.util.List;
import java.util.Map;
import java.util.Set;
import java.util.WeakHashMap;
import java.util.concurrent.TimeUnit;
import java.util.concurrent.locks.LockSupport;

/** Renews all of the process's locks in batches, on one thread that ends when none has been held for a while. */
final class Renewer {
    static final Renewer INSTANCE = new Renewer();

    private static final System.Logger LOG = System.getLogger(Renewer.class.getName());
    private static final int MOST_IN_BATCH = 500;
    private static final long IDLE_MS = 60_000;
    private static final long LEAST_TIMEOUT_MS = 250;
    private static final long MOST_TIMEOUT_MS = 5_000;

    private final Set<Lease> leases = new HashSet<>();
    /** The clients whose last renewal failed. Only the renewing thread uses it. */
    private final Map<Api, Outage> outages = new WeakHashMap<>();
    private boolean running;

    private record Outage(Addresses.Retries retries, long nextTry) {
    }

    private Renewer() {
    }

    synchronized void add(Lease lease) {
        leases.add(lease);
        notifyAll();
        if (!running) {
            Threads.daemon("renewer", this::run).start();
            running = true;
        }
    }

    synchronized void remove(Lease lease) {
        leases.remove(lease);
    }

    private void run() {
        while (true) {
            try {
                List<Lease> batch = awaitBatch();
                if (batch.isEmpty()) {
                    return;
                }
                renew(batch);
            } catch (InterruptedException | RuntimeException | Error e) {
                // Were this thread to die, no lock would ever be renewed again.
                LOG.log(Level.ERROR, "a renewal of locks broke off", e);
                LockSupport.parkNanos(TimeUnit.MILLISECONDS.toNanos(LEAST_TIMEOUT_MS));
            }
        }
    }

    /** Gives leases of one client, the most urgent first, or none when the thread is to end. */
    private synchronized List<Lease> awaitBatch() throws InterruptedException {
        Comparator<Lease> byUrgency = (a, b) -> Long.signum(dueAt(a) - dueAt(b));
        while (true) {
            leases.removeIf(Lease::isLost);
            Lease first = leases.stream().min(byUrgency).orElse(null);
            if (first == null) {
                long idleEnd = Time.in(IDLE_MS);
                wait(IDLE_MS);
                if (leases.isEmpty() && Time.hasPassed(idleEnd)) {
                    running = false;
                    return List.of();
                }
            } else if (Time.hasPassed(dueAt(first))) {
                return leases.stream().filter(lease -> lease.api() == first.api() && lease.mayRenew())
                        .sorted(byUrgency).limit(MOST_IN_BATCH).toList();
            } else {
                wait(Math.max(1, Time.until(dueAt(first))));
            }
        }
    }

    private long dueAt(Lease lease) {
        Outage outage = outages.get(lease.api());
        return outage != null && outage.nextTry() - lease.renewAt() > 0 ? outage.nextTry() : lease.renewAt();
    }

    /** Short enough that a node which hangs leaves every lease the time to try others. */
    private synchronized long timeout() {
        long left = leases.stream().mapToLong(Lease::millisLeft).min().orElse(0);
        return Time.clamp(left / 3, LEAST_TIMEOUT_MS, MOST_TIMEOUT_MS);
    }

    private void renew(List<Lease> batch) throws InterruptedException {
        Api api = batch.get(0).api();
        ObjectNode body = Json.object();
        ArrayNode wires = body.putArray("leases");
        batch.forEach(lease -> wires.add(lease.wire()));
        try {
            Api.Answer answer = api.send(api.addresses().current(), new Api.Request("leases/renew", body, timeout()));
            outages.remove(api);
            for (int i = 0; i < batch.size(); i++) {
                JsonNode times = answer.body().path("items").path(i);
                if (times.isObject()) {
                    batch.get(i).extend(times, answer.sent());
                } else {
                    batch.get(i).lose("it has expired, or was released by force");
                }
            }
        } catch (UnavailableException e) {
            Outage outage = outages.get(api);
            Addresses.Retries retries = outage == null ? api.addresses().retries() : outage.retries();
            outages.put(api, new Outage(retries, Time.in(retries.pause())));
            LOG.log(outage == null ? Level.WARNING : Level.DEBUG, "locks were not renewed: " + e.getMessage());
        } catch (TickonceException e) {
            batch.forEach(lease -> lease.lose("its renewal was refused: " + e.getMessage()));
            LOG.log(Level.ERROR, "a renewal of locks was refused: " + e.getMessage());
        }
    }
}
