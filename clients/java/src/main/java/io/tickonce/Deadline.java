package io.tickonce;

import java.util.concurrent.Future;

/**
 * When the work under a lease must stop. It interrupts the working thread then, once, and never
 * after {@link #end}. Once it has passed it stays so, whatever a late answer says.
 */
final class Deadline {
    private Thread thread;
    private Future<?> timer;
    private long moment = Time.in(Time.FOREVER);
    private String reason;
    private boolean passed;
    private boolean interrupted;
    private boolean ended;

    /** Takes the calling thread as the one that works, unless it is too late to begin. */
    synchronized boolean begin() {
        if (hasPassed()) {
            return false;
        }
        thread = Thread.currentThread();
        return true;
    }

    /** Gives false, and changes nothing, if it has passed or the work has ended. */
    synchronized boolean move(long to, String why) {
        if (hasPassed() || ended) {
            return false;
        }
        moment = to;
        reason = why;
        cancelTimer();
        if (!hasPassed()) {
            timer = Threads.at(to, this::hasPassed);
        }
        return true;
    }

    void stop(String why) {
        move(Time.now(), why);
    }

    /** Reads the clock itself, since the timer may be late after a pause of the process. */
    synchronized boolean hasPassed() {
        if (!passed && !ended && Time.hasPassed(moment)) {
            passed = true;
            if (thread != null) {
                interrupted = true;
                thread.interrupt();
            }
        }
        return passed;
    }

    /** Gives false if the work had ended already. */
    synchronized boolean end() {
        thread = null;
        hasPassed();
        cancelTimer();
        boolean wasGoing = !ended;
        ended = true;
        return wasGoing;
    }

    synchronized long moment() {
        return moment;
    }

    synchronized String reason() {
        return reason;
    }

    synchronized boolean hasInterrupted() {
        return interrupted;
    }

    private void cancelTimer() {
        if (timer != null) {
            timer.cancel(false);
        }
    }
}
