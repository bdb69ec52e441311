package io.tickonce;

/** No address could serve a call. A change that it asked for may still have been made. */
public final class UnavailableException extends TickonceException {
    private static final long serialVersionUID = 1;

    UnavailableException(String message, int status, Throwable cause) {
        super(message, status, cause);
    }
}
