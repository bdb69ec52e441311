package io.tickonce;

import java.time.Duration;

/** Thrown by a job or a task to start again later. That is no failure, and uses up no attempt. */
public final class PostponeException extends RuntimeException {
    private static final long serialVersionUID = 1;

    private final long millis;

    /**
     * Makes a postponement.
     *
     * @param wait how long until the next start
     */
    public PostponeException(Duration wait) {
        super("postponed for " + wait, null, false, false);
        millis = Time.millis(wait);
    }

    long millis() {
        return millis;
    }
}
