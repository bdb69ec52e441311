package io.tickonce;

import com.fasterxml.jackson.databind.JsonNode;
import com.fasterxml.jackson.databind.node.MissingNode;
import java.io.IOException;
import java.net.ConnectException;
import java.net.URI;
import java.net.http.HttpClient;
import java.net.http.HttpRequest;
import java.net.http.HttpResponse;
import java.net.http.HttpTimeoutException;
import java.time.Duration;

/**
 * Sends requests. An outage is an {@link UnavailableException}, after which the next address is
 * the current one, and a refusal is any other {@link TickonceException}.
 */
final class Api {
    /** How long a call bears with an outage, as a waiter for a lock does in Rust. */
    static final long PATIENCE_MS = 10_000;
    /** As long as a request may wait in a node's queue. */
    static final long TIMEOUT_MS = 10_000;

    private static final Duration CONNECT_TIMEOUT = Duration.ofSeconds(3);
    private static final int MISDIRECTED = 421;
    private static final int MOST_MISDIRECTED = 50;

    private final HttpClient http = HttpClient.newBuilder().version(HttpClient.Version.HTTP_1_1)
            .followRedirects(HttpClient.Redirect.NEVER).connectTimeout(CONNECT_TIMEOUT).build();
    private final Addresses addresses;
    private final String token;

    /** A POST. The idempotency key may be null. */
    record Request(String path, JsonNode body, long timeoutMs, String idempotencyKey) {
        Request(String path, JsonNode body, long timeoutMs) {
            this(path, body, timeoutMs, null);
        }
    }

    /** With the clock's reading from before the send, so that a slow answer can only shorten a lease. */
    record Answer(JsonNode body, long sent) {
    }

    /** One try of a call, at one address. */
    interface Attempt<T> {
        T at(URI address) throws InterruptedException;
    }

    Api(Addresses addresses, String token) {
        this.addresses = addresses;
        this.token = token.strip();
        // The JDK's own check of a header would quote it.
        if (!this.token.matches("[!-~]+")) {
            throw new IllegalArgumentException("the token is empty, or has characters that no token has");
        }
    }

    Addresses addresses() {
        return addresses;
    }

    /** Tries every address, and goes on until the patience has passed since the first failure. */
    <T> T retry(long patienceMs, Attempt<T> attempt) throws InterruptedException {
        Addresses.Retries retries = addresses.retries();
        Long giveUp = null;
        while (true) {
            try {
                return attempt.at(addresses.current());
            } catch (UnavailableException e) {
                if (giveUp == null) {
                    giveUp = Time.in(patienceMs);
                }
                long pause = retries.pause();
                if (retries.hasTriedAll() && Time.hasPassed(giveUp)) {
                    throw e;
                }
                Thread.sleep(pause);
            }
        }
    }

    /** Sends a request that is safe to repeat, and repeats it where only the connection was wrong. */
    Answer send(URI address, Request request) throws InterruptedException {
        boolean wasDropped = false;
        int misdirected = 0;
        while (true) {
            try {
                return exchange(address, request);
            } catch (IOException e) {
                // The server may close an idle connection just as it is taken from the pool.
                if (wasDropped || e instanceof HttpTimeoutException || e instanceof ConnectException) {
                    throw noAnswer(address, e);
                }
                wasDropped = true;
            } catch (UnavailableException e) {
                if (e.status() != MISDIRECTED || ++misdirected == MOST_MISDIRECTED) {
                    addresses.leave(address);
                    throw e;
                }
            }
        }
    }

    Answer sendOnce(URI address, Request request) throws InterruptedException {
        try {
            return exchange(address, request);
        } catch (IOException e) {
            throw noAnswer(address, e);
        } catch (UnavailableException e) {
            addresses.leave(address);
            throw e;
        }
    }

    private UnavailableException noAnswer(URI address, IOException cause) {
        addresses.leave(address);
        return new UnavailableException("no answer from " + address + ": " + cause, 0, cause);
    }

    private Answer exchange(URI address, Request request) throws IOException, InterruptedException {
        HttpRequest.Builder post = HttpRequest.newBuilder(URI.create(address + "/api/v1/" + request.path()))
                .headers("Authorization", "Bearer " + token, "X-Tickonce", "1", "Content-Type", "application/json")
                .timeout(Duration.ofMillis(request.timeoutMs()))
                .POST(HttpRequest.BodyPublishers.ofByteArray(Json.bytes(request.body())));
        if (request.idempotencyKey() != null) {
            post.header("Idempotency-Key", request.idempotencyKey());
        }
        long sent = Time.now();
        long deadline = Time.after(sent, request.timeoutMs());
        HttpResponse<byte[]> response =
                http.send(post.build(), head -> new Body(deadline, head.statusCode() == MISDIRECTED));

        int status = response.statusCode();
        JsonNode body = parse(response.body());
        if (status == 204 || status / 100 == 2 && body.isObject()) {
            return new Answer(body, sent);
        }
        String message = body.at("/error/message").asText("").replace(token, "[hidden]");
        String answered = address + " answered " + status + (message.isEmpty() ? ", not as tickonce does" : ": ");
        if (status < 300 || status >= 500 || status == 408 || status == 429 || status == MISDIRECTED) {
            throw new UnavailableException(answered + message, status, null);
        }
        throw new TickonceException(message.isEmpty() ? answered : message, status, null);
    }

    private static JsonNode parse(byte[] body) {
        try {
            return Json.WIRE.readTree(body);
        } catch (IOException e) {
            return MissingNode.getInstance();
        }
    }
}
