package io.tickonce;

import static org.junit.Assert.assertEquals;
import static org.junit.Assert.assertFalse;
import static org.junit.Assert.assertThrows;
import static org.junit.Assert.assertTrue;

import com.sun.net.httpserver.HttpExchange;
import com.sun.net.httpserver.HttpHandler;
import com.sun.net.httpserver.HttpServer;
import java.io.IOException;
import java.net.InetAddress;
import java.net.InetSocketAddress;
import java.nio.charset.StandardCharsets;
import java.util.List;
import java.util.Map;
import java.util.Set;
import java.util.concurrent.CopyOnWriteArrayList;
import java.util.concurrent.CountDownLatch;
import java.util.concurrent.TimeUnit;
import java.util.concurrent.atomic.AtomicBoolean;
import org.junit.After;
import org.junit.Test;

/** What a proxy or a network does to a request, which a real node will not do on demand. */
public final class ApiTest {
    private final List<Object> seen = new CopyOnWriteArrayList<>();
    private HttpServer server;

    @After
    public void stop() {
        if (server != null) {
            server.stop(0);
        }
    }

    private Client clientOf(HttpHandler handler) throws IOException {
        server = HttpServer.create(new InetSocketAddress(InetAddress.getByName("127.0.0.1"), 0), 0);
        server.createContext("/prefix/api/v1/", exchange -> {
            exchange.getRequestBody().readAllBytes();
            handler.handle(exchange);
        });
        server.start();
        return Client.of(List.of("http://127.0.0.1:" + server.getAddress().getPort() + "/prefix/"), "secret");
    }

    private static void answer(HttpExchange exchange, int status, String body) throws IOException {
        exchange.sendResponseHeaders(status, body.length());
        exchange.getResponseBody().write(body.getBytes(StandardCharsets.UTF_8));
        exchange.close();
    }

    private static void send(Client client, long timeoutMs) throws InterruptedException {
        client.api().send(client.api().addresses().current(), new Api.Request("call", Json.object(), timeoutMs));
    }

    @Test(timeout = 30_000)
    public void aMisdirectedCallIsSentOnFiftyConnections() throws IOException {
        Client client = clientOf(exchange -> {
            seen.add(exchange.getRemoteAddress());
            answer(exchange, 421, "{}");
        });
        assertThrows(UnavailableException.class, () -> send(client, 5_000));
        assertEquals(50, seen.size());
        assertEquals(50, Set.copyOf(seen).size());
    }

    @Test(timeout = 30_000)
    public void anAnswerThatStallsAfterItsHeadersTimesOut() throws IOException {
        Client client = clientOf(exchange -> {
            exchange.sendResponseHeaders(200, 2);
            exchange.getResponseBody().write('{');
            exchange.getResponseBody().flush();
        });
        assertThrows(UnavailableException.class, () -> send(client, 1_000));
    }

    @Test(timeout = 30_000)
    public void aTaskKeepsItsIdempotencyKeyThroughADroppedConnectionAndAnOutage() throws IOException {
        Client client = clientOf(exchange -> {
            seen.add(exchange.getRequestHeaders().getFirst("Idempotency-Key"));
            if (seen.size() == 1) {
                exchange.close();
            } else {
                answer(exchange, seen.size() == 2 ? 503 : 200, "{\"outcome\": \"new\"}");
            }
        });
        assertEquals("new", client.addTask(NewTask.of("echo", 1)).outcome());
        assertEquals(List.of(seen.get(0), seen.get(0), seen.get(0)), seen);
    }

    @Test(timeout = 30_000)
    public void aGrantThatArrivesPastItsStopTimeIsReleasedUnused() throws IOException {
        Client client = clientOf(exchange -> {
            seen.add(exchange.getRequestURI().getPath());
            answer(exchange, 200, "{\"token\": \"1\", \"lease\": \"a\", \"renew_in_ms\": 0, \"stop_in_ms\": 0}");
        });
        assertThrows(UnavailableException.class, () -> client.lock("late").tryAcquire());
        assertEquals("/prefix/api/v1/leases/release", seen.get(seen.size() - 1));
        assertFalse(Thread.interrupted());
    }

    @Test(timeout = 30_000)
    public void noErrorQuotesTheToken() throws IOException {
        Client client = clientOf(exchange -> answer(exchange, 401, "{\"error\": {\"message\": \"not secret\"}}"));
        assertEquals("not [hidden]", assertThrows(TickonceException.class, () -> send(client, 5_000)).getMessage());
        Exception refusal = assertThrows(IllegalArgumentException.class,
                () -> Client.of(List.of("http://127.0.0.1"), "secret\nmore"));
        assertFalse(refusal.getMessage().contains("secret"));
    }

    @Test
    public void aReleaseIsSentAgainAfterItsBlockHasEnded() throws Exception {
        AtomicBoolean hasEnded = new AtomicBoolean();
        CountDownLatch released = new CountDownLatch(1);
        Client client = clientOf(exchange -> {
            if (exchange.getRequestURI().getPath().endsWith("/locks")) {
                answer(exchange, 200, "{\"token\": \"1\", \"lease\": \"a\", \"stop_in_ms\": 50000}");
            } else if (hasEnded.get()) {
                answer(exchange, 200, "{}");
                released.countDown();
            } else {
                answer(exchange, 503, "{}");
            }
        });
        client.lock("stock").acquire().close();
        hasEnded.set(true);
        assertTrue(released.await(1, TimeUnit.MINUTES));
    }

    @Test(timeout = 60_000)
    public void aNewSessionIsOpenedHoweverSlowTheStoreHasBecome() throws Exception {
        CountDownLatch never = new CountDownLatch(1);
        Client client = clientOf(exchange -> {
            if (exchange.getRequestURI().getPath().endsWith("/workers")) {
                seen.add("open");
                try {
                    never.await(seen.size() == 1 ? 0 : 2_500, TimeUnit.MILLISECONDS);
                } catch (InterruptedException e) {
                    throw new IOException(e);
                }
                answer(exchange, 200, "{\"lease_ms\": 3000, \"heartbeat_ms\": 500}");
            } else if (exchange.getRequestURI().getPath().endsWith("/heartbeat")) {
                answer(exchange, seen.size() == 1 ? 410 : 200, "{\"left\": true, \"runs\": []}");
            }
        });
        Link link = new Link(client.api(), Json.object(), new Runs(Map.of(), client.json()));
        link.join();
        // With a fixed timeout of 2 s, this never returns.
        link.serve();
        assertTrue(seen.size() > 1);
    }
}
