package io.tickonce;

import com.fasterxml.jackson.databind.JsonNode;
import com.fasterxml.jackson.databind.ObjectMapper;
import com.fasterxml.jackson.databind.node.ObjectNode;
import java.net.URLEncoder;
import java.nio.charset.StandardCharsets;
import java.util.List;
import java.util.Objects;
import java.util.UUID;

/**
 * The way to a cluster. It is thread-safe and needs no closing, so make one and share it.
 *
 * <p>A call that the server refuses throws {@link TickonceException}. One that no address serves is
 * tried again for 10 s, and then throws {@link UnavailableException}.
 */
public final class Client {
    private final Api api;
    private final Json json;

    private Client(Api api, Json json) {
        this.api = api;
        this.json = json;
    }

    /**
     * {@return a client, which connects when it is first used}
     *
     * @param urls the addresses of dashboards of one cluster
     * @param token a token of the role {@code worker}
     */
    public static Client of(List<String> urls, String token) {
        return new Client(new Api(new Addresses(urls), token), Json.standard());
    }

    /** {@return a client for the comma-separated {@code TICKONCE_API_URL}, with {@code TICKONCE_API_TOKEN}} */
    public static Client fromEnvironment() {
        return of(List.of(variable("TICKONCE_API_URL").split(",")), variable("TICKONCE_API_TOKEN"));
    }

    private static String variable(String name) {
        String value = System.getenv(name);
        if (value == null || value.isBlank()) {
            throw new IllegalStateException(name + " is not set");
        }
        return value;
    }

    /**
     * {@return a client that shares this one's connections, and has another mapper}
     *
     * @param mapper reads and writes payloads, results and checkpoints
     */
    public Client withMapper(ObjectMapper mapper) {
        return new Client(api, new Json(Objects.requireNonNull(mapper)));
    }

    /**
     * {@return a lock to set up and acquire}
     *
     * @param name the lock's name
     */
    public LockBuilder lock(String name) {
        return new LockBuilder(api, name);
    }

    /**
     * Adds a task, once, however often the request has to be sent.
     *
     * @param task the task
     * @return its key, and what became of it
     */
    public AddedTask addTask(NewTask task) {
        JsonNode added = postOnce("tasks", task.toJson(json));
        return new AddedTask(added.path("key").asText(), added.path("outcome").asText());
    }

    /**
     * Takes the task with this key away, if there is one. A running one is told to stop.
     *
     * @param handler the name of its handler
     * @param key its key
     */
    public void discardTask(String handler, String key) {
        ObjectNode body = Json.object().put("key", Objects.requireNonNull(key));
        postOnce("handlers/" + segment(handler) + "/discard", body);
    }

    /**
     * Fires a job now, once, however often the request has to be sent.
     *
     * @param name the job's name
     * @param payload the run's payload, or null for the job's own
     * @return the run's id
     */
    public String runJob(String name, Object payload) {
        ObjectNode body = Json.object();
        if (payload != null) {
            body.set("payload", json.write("payload", payload));
        }
        return postOnce("jobs/" + segment(name) + "/run", body).path("id").asText();
    }

    private static String segment(String name) {
        return URLEncoder.encode(name, StandardCharsets.UTF_8).replace("+", "%20");
    }

    private JsonNode postOnce(String path, JsonNode body) {
        Api.Request request = new Api.Request(path, body, Api.TIMEOUT_MS, UUID.randomUUID().toString());
        try {
            return api.retry(Api.PATIENCE_MS, address -> api.send(address, request)).body();
        } catch (InterruptedException e) {
            throw TickonceException.interrupted(e);
        }
    }

    Api api() {
        return api;
    }

    Json json() {
        return json;
    }

    @Override
    public String toString() {
        return "Client" + api.addresses();
    }
}
