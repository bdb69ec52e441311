import com.fasterxml.jackson.databind.JsonNode;
import com.fasterxml.jackson.databind.ObjectMapper;
import io.tickonce.Client;
import io.tickonce.Job;
import io.tickonce.Lease;
import io.tickonce.Lock;
import io.tickonce.LockBuilder;
import io.tickonce.LockLostException;
import io.tickonce.NewTask;
import io.tickonce.PermanentException;
import io.tickonce.PostponeException;
import io.tickonce.Retry;
import io.tickonce.Run;
import io.tickonce.Task;
import io.tickonce.Worker;
import io.tickonce.WorkerBuilder;
import java.time.Duration;
import java.util.Map;
import java.util.Optional;

/** The program that the clients' shared suite runs. It prints a line for each event. */
final class Driver {
    private static final int LOST = 3;
    private static final int BUSY = 4;

    private Driver() {
    }

    public static void main(String[] args) {
        try {
            Client client = Client.fromEnvironment();
            switch (args[0]) {
                case "worker" -> work(client, args[1], args[2], args[3]);
                case "add" -> add(client, args[1], args[2], new ObjectMapper().readTree(args[3]));
                case "discard" -> client.discardTask(args[1], args[2]);
                case "lock" -> lock(client.lock(args[1]).ttl(duration(args[2])),
                        Integer.parseInt(args[3]), Long.parseLong(args[4]));
                default -> throw new IllegalArgumentException("no such command: " + args[0]);
            }
        } catch (Throwable e) {
            System.err.println(e.getMessage());
            System.exit(1);
        }
    }

    static synchronized void print(String event) {
        System.out.println(event + " ms=" + System.currentTimeMillis());
        System.out.flush();
    }

    private static Duration duration(String text) {
        return text.endsWith("ms") ? Duration.ofMillis(Long.parseLong(text.replace("ms", "")))
                : Duration.parse("PT" + text);
    }

    private static void work(Client client, String name, String lease, String set) throws Throwable {
        WorkerBuilder builder =
                Worker.builder(client).name(name).lease(duration(lease)).capacity(8).drain(Duration.ofSeconds(2));
        if (set.equals("tick")) {
            SpringApp.start(builder);
            print("ready");
            return;
        }
        Object bean = switch (set) {
            case "long" -> new LongJob();
            case "tasks" -> new Tasks();
            case "bad-key" -> new BadKey();
            case "bad-schedule" -> new BadSchedule();
            case "never" -> new Never();
            default -> throw new IllegalArgumentException("no such set: " + set);
        };
        Worker worker = builder.register(bean).placeholders(text -> text.replace("${lease}", lease)).start();
        print("ready");
        worker.await();
    }

    private static void add(Client client, String handler, String key, JsonNode payload) {
        print("added outcome=" + client.addTask(NewTask.of(handler, payload).key(key)).outcome());
    }

    private static void lock(LockBuilder lock, int count, long holdMs) throws InterruptedException {
        for (int i = 0; i < count; i++) {
            Optional<Lease> taken = lock.waitFor(Duration.ofSeconds(60)).tryAcquire();
            if (taken.isEmpty()) {
                System.exit(BUSY);
            }
            try (Lease lease = taken.get()) {
                print("held token=" + lease.token());
                try {
                    beat(lease.token(), holdMs);
                } catch (InterruptedException e) {
                    // Before the release, which takes its time when no server answers.
                    print("lost token=" + lease.token());
                    throw e;
                }
                print((lease.isLost() ? "lost" : "free") + " token=" + lease.token());
            } catch (InterruptedException | LockLostException e) {
                System.exit(LOST);
            }
        }
    }

    private static void beat(long token, long millis) throws InterruptedException {
        long began = System.nanoTime();
        for (long left = millis; left > 0; left = millis - (System.nanoTime() - began) / 1_000_000) {
            print("beat token=" + token);
            Thread.sleep(Math.min(left, 50));
        }
    }

    record Span(long ms) {
    }

    static final class LongJob {
        @Job(name = "long", onDemand = true, retry = @Retry(attempts = 3, backoff = "100ms", lost = true),
                lock = @Lock(name = "long", ttl = "${lease}"))
        Map<String, Boolean> run(Span span, Run run) throws InterruptedException {
            print("start token=" + run.token() + " lock=" + run.lockToken().orElseThrow() + " attempt=" + run.attempt()
                    + " checkpoint=" + run.checkpoint(JsonNode.class).orElse(null));
            run.write("begun\n");
            run.saveCheckpoint(Map.of("attempt", run.attempt()));
            beat(run.token(), span.ms());
            run.write("ended\n");
            print("end token=" + run.token());
            return Map.of("done", true);
        }
    }

    static final class Tasks {
        @Task(name = "echo", retry = @Retry(attempts = 2, backoff = "100ms"))
        JsonNode echo(JsonNode payload, Run run) throws InterruptedException {
            print("task key=" + run.task().orElseThrow() + " attempt=" + run.attempt() + " payload=" + payload);
            String fail = payload.path("fail").asText();
            if (fail.equals("once") && run.attempt() == 1) {
                throw new IllegalStateException("fails once");
            }
            if (fail.equals("permanent")) {
                throw new PermanentException("fails for good");
            }
            if (payload.path("postpone").asBoolean() && run.checkpoint(JsonNode.class).isEmpty()) {
                run.saveCheckpoint(true);
                throw new PostponeException(Duration.ofMillis(200));
            }
            for (int i = 0; i < payload.path("write").asInt(); i++) {
                run.write("line " + i + "\n");
            }
            Thread.sleep(payload.path("ms").asLong());
            return payload;
        }
    }

    static final class BadKey {
        @Job(name = "bad", every = "1h", overlap = "sometimes")
        void run() {
        }
    }

    static final class Never {
        @Job(name = "never", cron = "0 0 30 2 *")
        void run() {
        }
    }

    static final class BadSchedule {
        @Job(name = "bad", cron = "61 * * * *")
        void run() {
        }
    }
}
