package io.tickonce;

import java.util.concurrent.ScheduledFuture;
import java.util.concurrent.ScheduledThreadPoolExecutor;
import java.util.concurrent.TimeUnit;

/** The client's own threads. */
final class Threads {
    private static final ScheduledThreadPoolExecutor TIMER =
            new ScheduledThreadPoolExecutor(1, work -> daemon("timer", work));

    static {
        TIMER.setRemoveOnCancelPolicy(true);
        TIMER.allowCoreThreadTimeOut(true);
        TIMER.setKeepAliveTime(1, TimeUnit.MINUTES);
    }

    private Threads() {
    }

    static Thread daemon(String name, Runnable work) {
        Thread thread = new Thread(work, "tickonce-" + name);
        thread.setDaemon(true);
        return thread;
    }

    /**
     * Gives the action a thread of its own, since every deadline depends on the timer's. Even an interrupt
     * can block: it closes the channel that its target is using, and waits for that.
     */
    static ScheduledFuture<?> at(long moment, Runnable action) {
        return TIMER.schedule(() -> {
            try {
                daemon("deadline", action).start();
            } catch (OutOfMemoryError e) {
                action.run();
            }
        }, moment - Time.now(), TimeUnit.NANOSECONDS);
    }
}
