package io.tickonce;

import com.fasterxml.jackson.databind.node.ObjectNode;
import java.lang.System.Logger.Level;
import java.util.concurrent.CountDownLatch;
import java.util.concurrent.TimeUnit;

/**
 * Runs jobs and tasks in this process, each run on a thread of its own. It bears with any outage, and
 * keeps the JVM alive until it is closed or refused. A shutdown of the JVM closes it.
 */
public final class Worker implements AutoCloseable {
    private static final System.Logger LOG = System.getLogger(Worker.class.getName());
    /** How long the last reports may take, once no run is left to wait for. */
    private static final long FAREWELL_MS = 5_000;
    private static final long POLL_MS = 10;

    private final Runs runs;
    private final Link link;
    private final long drainMs;
    private final Thread heartbeats = new Thread(this::serve, "tickonce-worker");
    private final Thread hook = new Thread(this::close, "tickonce-shutdown");
    private final CountDownLatch ended = new CountDownLatch(1);
    private volatile TickonceException failure;
    private boolean closed;

    Worker(Api api, ObjectNode declaration, Runs runs, long drainMs) {
        this.runs = runs;
        this.drainMs = drainMs;
        link = new Link(api, declaration, runs);
    }

    /**
     * {@return a builder of a worker}
     *
     * @param client the way to the cluster
     */
    public static WorkerBuilder builder(Client client) {
        return new WorkerBuilder(client);
    }

    /** Holds the monitor, so that a shutdown does not close a worker that has only half begun. */
    synchronized void start() throws InterruptedException {
        link.join();
        Runtime.getRuntime().addShutdownHook(hook);
        heartbeats.setDaemon(false);
        heartbeats.start();
    }

    private void serve() {
        try {
            link.serve();
        } catch (InterruptedException e) {
            LOG.log(Level.WARNING, "the worker has ended without leaving, so its open runs will be lost");
        } catch (RuntimeException | Error e) {
            // Before the log, which may block.
            runs.forgetAll();
            failure = e instanceof TickonceException refusal ? refusal : new TickonceException(e.toString(), 0, e);
            LOG.log(Level.ERROR, "the worker has stopped for good", e);
        } finally {
            runs.forgetAll();
            ended.countDown();
        }
    }

    /** {@return whether it is still at work, and has been neither closed nor refused} */
    public boolean isRunning() {
        return ended.getCount() > 0;
    }

    /**
     * Waits until the worker has ended.
     *
     * @throws InterruptedException if the thread is interrupted
     * @throws TickonceException if the server has refused the worker, as for a revoked token
     */
    public void await() throws InterruptedException {
        ended.await();
        if (failure != null) {
            throw failure;
        }
    }

    /**
     * Takes no more runs, lets those under way go on for the drain, interrupts the rest, and leaves the
     * cluster. It takes at most the drain, the longest grace and 5 s, and no interrupt cuts it short.
     * A second call waits for the first.
     */
    @Override
    public synchronized void close() {
        if (closed) {
            return;
        }
        closed = true;
        link.leave();
        boolean interrupted = drain();
        heartbeats.interrupt();
        runs.forgetAll();
        runs.going().stream().filter(run -> !run.hasEnded())
                .forEach(run -> LOG.log(Level.WARNING, run + " was told to stop, and is still going"));
        try {
            Runtime.getRuntime().removeShutdownHook(hook);
        } catch (IllegalStateException e) {
            LOG.log(Level.TRACE, "the JVM is shutting down");
        }
        ended.countDown();
        if (interrupted) {
            Thread.currentThread().interrupt();
        }
    }

    /** Says whether the thread was interrupted meanwhile. */
    private boolean drain() {
        long drainEnd = Time.in(drainMs);
        long giveUp = Time.in(FAREWELL_MS);
        boolean interrupted = false;
        while (runs.isBusy() || isRunning() && !Time.hasPassed(giveUp)) {
            if (Time.hasPassed(drainEnd)) {
                runs.stopAll("shutdown");
            }
            if (runs.isBusy()) {
                giveUp = Time.in(FAREWELL_MS);
            }
            try {
                TimeUnit.MILLISECONDS.sleep(POLL_MS);
            } catch (InterruptedException e) {
                interrupted = true;
            }
        }
        return interrupted;
    }
}
