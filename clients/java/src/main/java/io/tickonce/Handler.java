package io.tickonce;

/** The code of a job or of a task that is declared without an annotation. */
@FunctionalInterface
public interface Handler {
    /**
     * Does the work of one run, on a thread of its own.
     *
     * @param run the run
     * @return its result, or null
     * @throws Throwable to fail; see also {@link PermanentException} and {@link PostponeException}
     */
    Object handle(Run run) throws Throwable;
}
