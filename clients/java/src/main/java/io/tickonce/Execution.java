package io.tickonce;

import com.fasterxml.jackson.databind.JsonNode;
import com.fasterxml.jackson.databind.node.ObjectNode;
import java.io.PrintWriter;
import java.io.StringWriter;
import java.lang.System.Logger.Level;
import java.nio.charset.StandardCharsets;

/** One start of a run: calls its handler, stops it in time, and keeps what is to be reported. */
final class Execution {
    private static final System.Logger LOG = System.getLogger(Execution.class.getName());
    /** The server keeps no more of a reason. The output has the whole. */
    private static final int MOST_ERROR_CHARS = 2048;
    /** Less output than this waits for the next heartbeat. */
    private static final int URGENT_BYTES = 64 * 1024;

    private final JsonNode order;
    private final Json json;
    private final Runnable heartbeatNow;
    private final RunContext context;
    private final Deadline deadline = new Deadline();
    private final Checkpoints checkpoints = new Checkpoints();
    private final Output output;
    private volatile long graceMs;
    private volatile boolean forgotten;
    private volatile Ending ending;

    private record Ending(ObjectNode outcome, long moment) {
    }

    Execution(JsonNode order, long sent, Json json, Runnable heartbeatNow) {
        this.order = order;
        this.json = json;
        this.heartbeatNow = heartbeatNow;
        context = new RunContext(order, json, this);
        output = new Output(order.path("output_at").asLong());
        graceMs = order.path("grace_ms").asLong();
        moveDeadline(order, sent);
    }

    /** Runs on a new thread, so that neither an interrupt nor a thread-local reaches another run. */
    void run(Handler handler) {
        // Stands if even the description of a failure throws.
        ObjectNode outcome = failed("the handler threw an exception that could not be described", false);
        try {
            outcome = deadline.begin() ? succeeded(call(handler)) : Json.object().put("state", "unstarted");
        } catch (PostponeException e) {
            outcome = Json.object().put("state", "postponed").put("wait", e.millis() + "ms");
        } catch (Throwable e) {
            boolean permanent = e instanceof PermanentException;
            outcome = failed(permanent && e.getMessage() != null ? e.getMessage() : e.toString(), permanent);
            record(e);
        } finally {
            end(outcome);
        }
    }

    private Object call(Handler handler) throws Throwable {
        try {
            return handler.handle(context);
        } finally {
            deadline.end();
            // A pending interrupt would close the channel of a logger.
            Thread.interrupted();
        }
    }

    private ObjectNode succeeded(Object result) {
        if (result != null && AnnotatedMethod.isDeferred(result.getClass())) {
            throw new PermanentException("the handler returned before its work was done; wait for the "
                    + result.getClass().getSimpleName() + " in the handler");
        }
        return Json.object().put("state", "succeeded").set("result", write("result", result));
    }

    private static ObjectNode failed(String error, boolean permanent) {
        return Json.object().put("state", "failed").put("permanent", permanent)
                .put("error", error.substring(0, Math.min(error.length(), MOST_ERROR_CHARS)));
    }

    private void record(Throwable failure) {
        StringWriter trace = new StringWriter();
        failure.printStackTrace(new PrintWriter(trace));
        write(trace.toString());
        if (isTold() && failure instanceof InterruptedException) {
            LOG.log(Level.INFO, context + " was stopped: " + deadline.reason());
        } else {
            LOG.log(Level.WARNING, context + " failed", failure);
        }
    }

    private void end(ObjectNode outcome) {
        deadline.end();
        if (deadline.hasPassed()) {
            outcome.put("stopped", deadline.reason());
        }
        ending = new Ending(outcome.put("listening", deadline.hasInterrupted()), Time.now());
        heartbeatNow.run();
    }

    void failToStart(Throwable cause) {
        end(failed("no thread could be started: " + cause, false));
    }

    private JsonNode write(String what, Object value) {
        try {
            return json.write(what, value);
        } catch (IllegalArgumentException e) {
            throw new PermanentException(e.getMessage(), e.getCause());
        } catch (StackOverflowError e) {
            throw new PermanentException("the " + what + " cannot be written as JSON: it is too deep, or holds itself");
        }
    }

    void write(String text) {
        if (hasEnded() || forgotten) {
            return;
        }
        boolean wasUrgent = hasUrgentOutput();
        output.write(text.getBytes(StandardCharsets.UTF_8));
        if (!wasUrgent && hasUrgentOutput()) {
            heartbeatNow.run();
        }
    }

    void saveCheckpoint(Object value) throws InterruptedException {
        long number = checkpoints.add(write("checkpoint", value));
        heartbeatNow.run();
        checkpoints.awaitStored(number, () -> forgotten || isPastGrace());
    }

    /** Prepares for a new session, and gives the run's entry in the request for that. */
    ObjectNode resume() {
        output.rewind();
        return Json.object().put("ended", hasEnded()).set("ticket", order.get("ticket"));
    }

    ObjectNode report(int mostOutput) {
        // Read first: the output is whole only if the run had ended before it was taken.
        Ending ended = ending;
        ObjectNode report = Json.object().set("id", order.get("id"));
        boolean hasAllOutput = output.report(report, mostOutput);
        checkpoints.report(report);
        if (ended != null && hasAllOutput) {
            report.putObject("outcome").put("ended_ms_ago", Time.since(ended.moment())).setAll(ended.outcome());
        }
        return report;
    }

    void acknowledge(JsonNode report, JsonNode item, long sent) {
        moveDeadline(item, sent);
        checkpoints.acknowledge(report, item);
        output.acknowledge(item.path("output_received").asLong(), item.path("output_stored").asLong());
    }

    private void moveDeadline(JsonNode times, long sent) {
        JsonNode stopIn = times.path("stop_in_ms");
        if (stopIn.isNumber() && deadline.move(Time.after(sent, stopIn.asLong()), times.path("stop_reason").asText())) {
            graceMs = times.path("grace_ms").asLong(graceMs);
        }
    }

    void stop(String reason) {
        deadline.stop(reason);
    }

    /** Nothing more of the run will be reported, so it must not go on. */
    void forget() {
        forgotten = true;
        stop("lease_lost");
    }

    int unsentOutput() {
        return output.unsent();
    }

    boolean hasUrgentOutput() {
        return output.unsent() >= (hasEnded() ? 1 : URGENT_BYTES);
    }

    boolean isTold() {
        return deadline.hasPassed();
    }

    boolean isPastGrace() {
        return isTold() && Time.hasPassed(Time.after(deadline.moment(), graceMs));
    }

    boolean hasEnded() {
        return ending != null;
    }

    @Override
    public String toString() {
        return context.toString();
    }
}
