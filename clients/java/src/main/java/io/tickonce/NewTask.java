package io.tickonce;

import com.fasterxml.jackson.databind.JsonNode;
import com.fasterxml.jackson.databind.node.ObjectNode;
import java.time.Duration;
import java.time.Instant;

/** A task for {@link Client#addTask}. It is due now by default. */
public final class NewTask {
    private final ObjectNode fields = Json.object();
    private final Object payload;

    private NewTask(String handler, Object payload) {
        fields.put("handler", handler);
        this.payload = payload;
    }

    /**
     * {@return a task with no key}
     *
     * @param handler the name of a {@link Task} that a live worker has
     * @param payload anything that the client's mapper can write
     */
    public static NewTask of(String handler, Object payload) {
        return new NewTask(handler, payload);
    }

    /**
     * {@return this task, with a key}
     *
     * @param key while a task with this key waits or runs, that one is kept
     */
    public NewTask key(String key) {
        fields.put("key", key);
        return this;
    }

    /** {@return this task, set to take the place of one with the same key} */
    public NewTask replace() {
        fields.put("replace", true);
        return this;
    }

    /**
     * {@return this task, due later}
     *
     * @param delay counts from when it is added
     */
    public NewTask delay(Duration delay) {
        fields.put("delay", Time.text(delay));
        return this;
    }

    /**
     * {@return this task, due at a time}
     *
     * @param time in place of a delay
     */
    public NewTask at(Instant time) {
        fields.put("at", time.toString());
        return this;
    }

    JsonNode toJson(Json json) {
        return fields.deepCopy().set("payload", json.write("payload", payload));
    }
}
