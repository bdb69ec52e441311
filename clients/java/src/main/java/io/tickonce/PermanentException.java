package io.tickonce;

/** Thrown by a job or a task to fail with no further attempt. */
public class PermanentException extends RuntimeException {
    private static final long serialVersionUID = 1;

    /**
     * Makes a failure.
     *
     * @param message the run's reason
     */
    public PermanentException(String message) {
        super(message);
    }

    /**
     * Makes a failure with a cause.
     *
     * @param message the run's reason
     * @param cause shown in the run's output
     */
    public PermanentException(String message, Throwable cause) {
        super(message, cause);
    }
}
