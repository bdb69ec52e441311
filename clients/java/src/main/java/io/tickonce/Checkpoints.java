package io.tickonce;

import com.fasterxml.jackson.databind.JsonNode;
import com.fasterxml.jackson.databind.node.ObjectNode;
import java.util.function.BooleanSupplier;

/** A run's checkpoints on their way to the store. Only the latest is sent, and it stands for the earlier ones. */
final class Checkpoints {
    /** How soon a waiter notices that its run is over. */
    private static final long POLL_MS = 100;

    private JsonNode value;
    private long latest;
    private long stored;
    private long refused;
    private String refusal;

    synchronized long add(JsonNode checkpoint) {
        value = checkpoint;
        return ++latest;
    }

    synchronized void awaitStored(long number, BooleanSupplier isOver) throws InterruptedException {
        while (stored < number) {
            if (refused >= number) {
                throw new PermanentException(refusal);
            }
            if (isOver.getAsBoolean()) {
                throw new TickonceException("the run was over before its checkpoint was stored", 0, null);
            }
            wait(POLL_MS);
        }
    }

    synchronized void report(ObjectNode report) {
        if (latest > Math.max(stored, refused)) {
            report.putObject("checkpoint").put("number", latest).set("value", value);
        }
    }

    synchronized void acknowledge(JsonNode report, JsonNode item) {
        stored = Math.max(stored, item.path("checkpoint_stored").asLong());
        if (item.hasNonNull("checkpoint_refused")) {
            refused = Math.max(refused, report.at("/checkpoint/number").asLong());
            refusal = item.get("checkpoint_refused").asText();
        }
        notifyAll();
    }
}
