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

    /** Every deadline of the process depends on this one thread, so an action must not block or log. */
    static ScheduledFuture<?> at(long moment, Runnable action) {
        return TIMER.schedule(action, moment - Time.now(), TimeUnit.NANOSECONDS);
    }
}
