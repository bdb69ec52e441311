package io.tickonce;

/** A call has failed. If the server refused it, the message is the server's. */
public class TickonceException extends RuntimeException {
    private static final long serialVersionUID = 1;

    private final int status;

    TickonceException(String message, int status, Throwable cause) {
        super(message, cause);
        this.status = status;
    }

    /** For calls that do not declare the interrupt. The thread keeps its status. */
    static TickonceException interrupted(InterruptedException cause) {
        Thread.currentThread().interrupt();
        return new TickonceException("interrupted while waiting for tickonce", 0, cause);
    }

    /** {@return the HTTP status of the server's answer, or 0 if there was none} */
    public int status() {
        return status;
    }
}
