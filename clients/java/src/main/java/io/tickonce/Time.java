package io.tickonce;

import java.time.Duration;
import java.util.concurrent.TimeUnit;

/** Moments on the steady clock, as readings of {@link System#nanoTime}, and spans in milliseconds. */
final class Time {
    /** A century. Two readings can be compared only while they are under 292 years apart. */
    static final long FOREVER = TimeUnit.DAYS.toMillis(36_500);

    private Time() {
    }

    static long now() {
        return System.nanoTime();
    }

    static long after(long moment, long millis) {
        return moment + TimeUnit.MILLISECONDS.toNanos(Math.min(millis, FOREVER));
    }

    static long in(long millis) {
        return after(now(), millis);
    }

    static boolean hasPassed(long moment) {
        return now() - moment >= 0;
    }

    /** Rounds up, so that the moment has passed after a sleep of this length. */
    static long until(long moment) {
        return TimeUnit.NANOSECONDS.toMillis(Math.max(0, moment - now() + 999_999));
    }

    static long since(long moment) {
        return TimeUnit.NANOSECONDS.toMillis(now() - moment);
    }

    static long millis(Duration span) {
        return clamp(TimeUnit.MILLISECONDS.convert(span), 0, FOREVER);
    }

    static long clamp(long millis, long least, long most) {
        return Math.max(least, Math.min(millis, most));
    }

    /** As the server reads it. A negative one is left for the server to refuse. */
    static String text(Duration span) {
        return TimeUnit.MILLISECONDS.convert(span) + "ms";
    }
}
