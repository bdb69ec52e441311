package io.tickonce;

/** A lock was lost before it was released, so the work under it may have overlapped with another's. */
public final class LockLostException extends TickonceException {
    private static final long serialVersionUID = 1;

    LockLostException(String lock, String reason) {
        super("the lock \"" + lock + "\" was lost: " + reason, 0, null);
    }
}
