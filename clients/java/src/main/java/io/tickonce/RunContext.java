package io.tickonce;

import com.fasterxml.jackson.databind.JavaType;
import com.fasterxml.jackson.databind.JsonNode;
import java.time.Instant;
import java.util.Optional;
import java.util.OptionalLong;

/** What a handler sees of an {@link Execution}: the server's order, and the means to report. */
final class RunContext implements Run {
    private final JsonNode order;
    private final Json json;
    private final Execution execution;

    RunContext(JsonNode order, Json json, Execution execution) {
        this.order = order;
        this.json = json;
        this.execution = execution;
    }

    @Override
    public String id() {
        return order.path("run").asText();
    }

    @Override
    public Optional<String> job() {
        return task().isPresent() ? Optional.empty() : field(order, "job").map(JsonNode::asText);
    }

    @Override
    public Optional<String> task() {
        return field(order, "task").map(JsonNode::asText);
    }

    @Override
    public Instant due() {
        return Instant.parse(order.path("due").asText());
    }

    @Override
    public int attempt() {
        return order.path("attempt").asInt();
    }

    @Override
    public int shard() {
        return order.path("shard").asInt();
    }

    @Override
    public int shards() {
        return order.path("shards").asInt();
    }

    @Override
    public long token() {
        return Long.parseLong(order.path("token").asText());
    }

    @Override
    public OptionalLong lockToken() {
        return field(order, "lock_token").stream().mapToLong(token -> Long.parseLong(token.asText())).findAny();
    }

    @Override
    public String idempotencyKey() {
        return order.path("idempotency_key").asText();
    }

    @Override
    public <T> T payload(Class<T> type) {
        return json.read("payload", order.path("payload"), type);
    }

    /** For a method's parameter, which is never null. */
    Object payload(JavaType type) {
        Object payload = json.read("payload", order.path("payload"), type);
        if (payload == null) {
            throw new PermanentException("there is no payload, and the method takes " + type.toCanonical());
        }
        return payload;
    }

    @Override
    public <T> Optional<T> checkpoint(Class<T> type) {
        return field(order, "checkpoint").map(value -> json.read("checkpoint", value, type));
    }

    @Override
    public <T> Optional<T> parentResult(String parent, Class<T> type) {
        JsonNode run = order.path("parents").path(parent);
        if (run.isNull()) {
            throw new PermanentException("the run of the parent \"" + parent + "\" could not be read");
        }
        return field(run, "result").map(value -> json.read("result of \"" + parent + "\"", value, type));
    }

    @Override
    public void write(String text) {
        execution.write(text);
    }

    @Override
    public void saveCheckpoint(Object value) throws InterruptedException {
        execution.saveCheckpoint(value);
    }

    @Override
    public boolean isCancelled() {
        return execution.isTold();
    }

    @Override
    public String toString() {
        return "run " + id() + " of " + job().orElse(order.path("handler").asText());
    }

    private static Optional<JsonNode> field(JsonNode object, String name) {
        return Optional.ofNullable(object.get(name)).filter(value -> !value.isNull());
    }
}
