package io.tickonce;

/**
 * What became of a task that was added.
 *
 * @param key the one that was given, or else one that the server made
 * @param outcome {@code new}; or, if a task had this key already, {@code kept} or {@code replaced}
 */
public record AddedTask(String key, String outcome) {
}
