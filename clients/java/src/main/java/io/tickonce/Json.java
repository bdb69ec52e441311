package io.tickonce;

import com.fasterxml.jackson.core.JsonProcessingException;
import com.fasterxml.jackson.databind.DeserializationFeature;
import com.fasterxml.jackson.databind.JavaType;
import com.fasterxml.jackson.databind.JsonNode;
import com.fasterxml.jackson.databind.ObjectMapper;
import com.fasterxml.jackson.databind.exc.InvalidDefinitionException;
import com.fasterxml.jackson.databind.node.ObjectNode;
import java.io.IOException;
import java.nio.charset.StandardCharsets;

/** Turns the application's values into JSON and back, with the application's mapper. */
final class Json {
    /** For the protocol itself, which the application's settings must not change. */
    static final ObjectMapper WIRE = new ObjectMapper().enable(DeserializationFeature.FAIL_ON_TRAILING_TOKENS);

    // The server would refuse a whole heartbeat past these. Its own limit on a value's size is lower.
    private static final int MOST_CHARS = 256 * 1024;
    private static final int MOST_LEVELS = 120;

    private final ObjectMapper mapper;

    Json(ObjectMapper mapper) {
        this.mapper = mapper;
    }

    /** Ignores unknown fields, since a task outlives the deploy that added it. Makes up no 0 or false. */
    static Json standard() {
        return new Json(new ObjectMapper().findAndRegisterModules()
                .disable(DeserializationFeature.FAIL_ON_UNKNOWN_PROPERTIES)
                .enable(DeserializationFeature.FAIL_ON_NULL_FOR_PRIMITIVES));
    }

    static ObjectNode object() {
        return WIRE.createObjectNode();
    }

    /** By way of text, which replaces the lone surrogates that the server cannot parse. */
    static byte[] bytes(JsonNode node) {
        return node.toString().getBytes(StandardCharsets.UTF_8);
    }

    /** Throws {@link IllegalArgumentException} for a value that no request could carry. */
    JsonNode write(String what, Object value) {
        try {
            String text = mapper.writeValueAsString(value);
            if (text.length() > MOST_CHARS) {
                throw new IllegalArgumentException("the " + what + " is too large: " + text.length() + " characters");
            }
            JsonNode node = WIRE.readTree(text);
            check(what, node, 0);
            return node;
        } catch (IOException e) {
            throw new IllegalArgumentException("the " + what + " cannot be written as JSON: " + e.getMessage(), e);
        }
    }

    private static void check(String what, JsonNode node, int level) {
        if (node.isContainerNode() && level >= MOST_LEVELS) {
            throw new IllegalArgumentException("the " + what + " is over " + MOST_LEVELS + " levels deep");
        }
        if (node.isNumber() && Double.isInfinite(node.doubleValue())) {
            throw new IllegalArgumentException("the " + what + " has a number that is out of range");
        }
        node.forEach(child -> check(what, child, level + 1));
    }

    <T> T read(String what, JsonNode node, Class<T> type) {
        return read(what, node, mapper.constructType(type));
    }

    <T> T read(String what, JsonNode node, JavaType type) {
        try {
            return mapper.readValue(node.isMissingNode() ? "null" : node.toString(), type);
        } catch (InvalidDefinitionException e) {
            throw new PermanentException("the " + what + " cannot be read: " + e.getOriginalMessage());
        } catch (JsonProcessingException e) {
            // Jackson's message quotes the value, and viewers who may not see payloads do see reasons.
            throw new PermanentException("the " + what + " does not fit " + type.toCanonical());
        }
    }
}
