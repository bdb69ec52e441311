package io.tickonce;

import java.time.Instant;
import java.util.Optional;
import java.util.OptionalLong;

/**
 * One start of a job or a task. Any thread may use it. JSON that does not fit the type that is asked
 * for throws {@link PermanentException}.
 */
public interface Run {
    /** {@return the run's id, as the dashboard and the API show it} */
    String id();

    /** {@return the job's name, or nothing for a task} */
    Optional<String> job();

    /** {@return the task's key, or nothing for a job} */
    Optional<String> task();

    /** {@return when the firing was due} */
    Instant due();

    /** {@return the attempt, from 1} */
    int attempt();

    /** {@return the shard, from 0} */
    int shard();

    /** {@return how many shards the firing has} */
    int shards();

    /** {@return the fencing token, which is higher than that of every earlier run of the job} */
    long token();

    /** {@return the fencing token of the job's {@link Lock}, if it has one} */
    OptionalLong lockToken();

    /** {@return a text that is the same for every attempt at this shard of this firing, and for no other} */
    String idempotencyKey();

    /**
     * {@return the payload, or null if there is none}
     *
     * @param <T> its type
     * @param type its class
     */
    <T> T payload(Class<T> type);

    /**
     * {@return the last checkpoint that an earlier start of this firing saved}
     *
     * @param <T> its type
     * @param type its class
     */
    <T> Optional<T> checkpoint(Class<T> type);

    /**
     * {@return the result of a parent's run, or nothing if it had none or did not fire this run}
     *
     * @param <T> its type
     * @param parent a job in {@link Job#after}
     * @param type its class
     * @throws PermanentException if the parent's run could not be read
     */
    <T> Optional<T> parentResult(String parent, Class<T> type);

    /**
     * Adds to the run's stored output. It never waits for the server.
     *
     * @param text with its own line ends
     */
    void write(String text);

    /**
     * Saves how far the run has come, and waits until the store has that.
     *
     * @param value up to 8 KiB of JSON
     * @throws InterruptedException if the thread is interrupted; the checkpoint is still sent
     * @throws PermanentException if the value cannot be saved
     * @throws TickonceException if the run is over before it is stored
     */
    void saveCheckpoint(Object value) throws InterruptedException;

    /** {@return whether the run has been told to stop, for code that an interrupt does not reach} */
    boolean isCancelled();
}
