package io.tickonce;

import com.fasterxml.jackson.core.JsonProcessingException;
import com.fasterxml.jackson.databind.JsonNode;
import com.fasterxml.jackson.databind.node.ArrayNode;
import com.fasterxml.jackson.databind.node.ObjectNode;
import java.lang.annotation.Annotation;
import java.lang.reflect.Method;
import java.util.Locale;
import java.util.Objects;
import java.util.function.UnaryOperator;

/** Spells an annotation as the keys of the jobs file. It goes by reflection, so a new key is one new element. */
final class Keys {
    private Keys() {
    }

    static ObjectNode of(Annotation annotation, UnaryOperator<String> placeholders) {
        ObjectNode keys = Json.object();
        for (Method element : annotation.annotationType().getDeclaredMethods()) {
            Object value = valueOf(element, annotation);
            if (Objects.deepEquals(value, element.getDefaultValue())) {
                continue;
            }
            String key = element.getName().replaceAll("[A-Z]", "_$0").toLowerCase(Locale.ROOT);
            if (value instanceof String text) {
                putText(keys, key, placeholders.apply(text));
            } else if (value instanceof String[] texts) {
                ArrayNode list = keys.putArray(key);
                for (String text : texts) {
                    list.add(placeholders.apply(text));
                }
            } else if (value instanceof Annotation[] tables) {
                // An array is the only kind of element that can have no annotation by default.
                if (tables.length > 1) {
                    throw new IllegalArgumentException("give only one " + element.getName());
                }
                keys.set(key, of(tables[0], placeholders));
            } else {
                keys.set(key, Json.WIRE.valueToTree(value));
            }
        }
        return keys;
    }

    private static void putText(ObjectNode keys, String key, String text) {
        // A placeholder with an empty default leaves the key out.
        if (text.isEmpty()) {
            return;
        }
        switch (key) {
            case "payload", "when" -> keys.put(key + "_json", text);
            case "except" -> keys.set(key, parse(key, text));
            case "wait_for" -> keys.put("wait", text);
            default -> keys.put(key, text);
        }
    }

    private static JsonNode parse(String key, String text) {
        try {
            return Json.WIRE.readTree(text);
        } catch (JsonProcessingException e) {
            throw new IllegalArgumentException(key + " is not JSON: " + e.getOriginalMessage(), e);
        }
    }

    private static Object valueOf(Method element, Annotation annotation) {
        try {
            return element.invoke(annotation);
        } catch (ReflectiveOperationException e) {
            throw new IllegalStateException(e);
        }
    }
}
