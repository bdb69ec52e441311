package io.tickonce;

import com.fasterxml.jackson.databind.JsonNode;
import com.fasterxml.jackson.databind.node.ArrayNode;
import com.fasterxml.jackson.databind.node.BinaryNode;
import com.fasterxml.jackson.databind.node.ObjectNode;
import java.util.ArrayList;
import java.util.Comparator;
import java.util.HashMap;
import java.util.LinkedHashMap;
import java.util.List;
import java.util.Map;
import java.util.Set;
import java.util.concurrent.ConcurrentHashMap;
import java.util.concurrent.Semaphore;
import java.util.concurrent.TimeUnit;

/**
 * A worker's runs. The session's number is kept under the same monitor, so that every run is either
 * listed in the next session or never started: the server hands back those that are not listed.
 */
final class Runs {
    /** 256 KiB in base64. */
    private static final int MOST_OUTPUT = 192 * 1024;
    /** Half of what a request may have. Outcomes and checkpoints past this wait for the next heartbeat. */
    private static final int MOST_REPORT_BYTES = 4 << 20;

    private final Map<String, Handler> handlers;
    private final Json json;
    private final Semaphore news = new Semaphore(0);
    /** Those that are not yet done, by id. */
    private final Map<String, Execution> open = new LinkedHashMap<>();
    /** Those whose handlers have not returned, done or not. */
    private final Set<Execution> going = ConcurrentHashMap.newKeySet();
    private long session;
    private String stopReason;

    Runs(Map<String, Handler> handlers, Json json) {
        this.handlers = handlers;
        this.json = json;
    }

    void heartbeatNow() {
        news.release();
    }

    void awaitNews(long until) throws InterruptedException {
        news.tryAcquire(Time.until(until), TimeUnit.MILLISECONDS);
        news.drainPermits();
    }

    /** Fills in a request for a new session, and gives its number. */
    synchronized long nextSession(ObjectNode request) {
        ArrayNode tickets = request.put("session", ++session).putArray("runs");
        open.values().forEach(run -> tickets.add(run.resume()));
        return session;
    }

    /** Starts the runs in the answer to a wait, unless a later session has been sent. */
    synchronized void start(long ofSession, Api.Answer answer) {
        if (ofSession != session) {
            return;
        }
        for (JsonNode order : answer.body().path("runs")) {
            open.computeIfAbsent(order.path("id").asText(), id -> start(order, answer.sent()));
        }
    }

    private Execution start(JsonNode order, long sent) {
        String name = order.path("handler").asText();
        Handler handler = handlers.getOrDefault(name, run -> {
            throw new IllegalStateException("this worker has no handler \"" + name + "\"");
        });
        Execution run = new Execution(order, sent, json, this::heartbeatNow);
        if (stopReason != null) {
            run.stop(stopReason);
        }
        going.add(run);
        try {
            Threads.daemon("run-" + name, () -> {
                try {
                    run.run(handler);
                } finally {
                    going.remove(run);
                }
            }).start();
        } catch (OutOfMemoryError e) {
            going.remove(run);
            run.failToStart(e);
        }
        return run;
    }

    /** Shares the room for output evenly, so that one noisy run keeps no other from ending. */
    synchronized List<ObjectNode> reports() {
        Map<Execution, Integer> unsent = new HashMap<>();
        open.values().forEach(run -> unsent.put(run, run.unsentOutput()));
        List<Execution> runs = open.values().stream().sorted(Comparator.comparing(unsent::get)).toList();
        List<ObjectNode> reports = new ArrayList<>();
        int room = MOST_OUTPUT;
        int bytes = 0;
        for (Execution run : runs) {
            ObjectNode report = run.report(room / (runs.size() - reports.size()));
            room -= outputLength(report);
            bytes += Json.bytes(report).length;
            reports.add(bytes > MOST_REPORT_BYTES ? report.remove(List.of("outcome", "checkpoint")) : report);
        }
        return reports;
    }

    synchronized void acknowledge(List<ObjectNode> reports, Api.Answer answer) {
        for (int i = 0; i < reports.size(); i++) {
            JsonNode report = reports.get(i);
            JsonNode item = answer.body().path("runs").path(i);
            String id = report.get("id").asText();
            Execution run = open.get(id);
            if (run == null || !item.isObject()) {
                continue;
            }
            run.acknowledge(report, item, answer.sent());
            // Without progress the node is behind with its writes, and asking again would only spin.
            boolean progressed = item.path("output_received").asLong() > report.get("output_at").asLong();
            if (item.path("done").asBoolean()) {
                open.remove(id).forget();
            } else if (progressed && run.hasUrgentOutput()) {
                heartbeatNow();
            }
        }
    }

    private static int outputLength(JsonNode report) {
        return report.get("output") instanceof BinaryNode output ? output.binaryValue().length : 0;
    }

    /** Also stops the runs that are still on their way. */
    synchronized void stopAll(String reason) {
        stopReason = reason;
        going.forEach(run -> run.stop(reason));
    }

    synchronized void forgetAll() {
        stopAll("lease_lost");
        open.values().forEach(Execution::forget);
        open.clear();
    }

    /** Whether a handler is at work that has not outlasted its grace. */
    boolean isBusy() {
        return going.stream().anyMatch(run -> !run.isPastGrace());
    }

    List<Execution> going() {
        return List.copyOf(going);
    }
}
