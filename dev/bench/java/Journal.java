import java.io.ByteArrayOutputStream;
import java.io.IOException;
import java.io.OutputStream;
import java.io.UncheckedIOException;
import java.nio.ByteBuffer;
import java.time.Instant;
import java.util.Arrays;
import java.util.concurrent.atomic.AtomicInteger;

/** Sends a node's firings to the benchmark, as src/node/journal.rs does. */
final class Journal {
    private static final long SEND_INTERVAL_MS = 250;
    private static final long READY = -1;

    /** A thread has one to itself, so jobs do not wait for each other. */
    private static final class Stripe {
        final ByteBuffer firing = ByteBuffer.allocate(3 * Long.BYTES);
        final ByteArrayOutputStream bytes = new ByteArrayOutputStream();

        synchronized void append(long job, long due, long began) {
            bytes.writeBytes(firing.clear().putLong(job).putLong(due).putLong(began).array());
        }

        synchronized byte[] take() {
            byte[] taken = bytes.toByteArray();
            bytes.reset();
            return taken;
        }
    }

    private static final Stripe[] STRIPES = new Stripe[64];

    static {
        Arrays.setAll(STRIPES, place -> new Stripe());
    }

    private static final AtomicInteger THREADS = new AtomicInteger();
    private static final ThreadLocal<Stripe> OWN =
            ThreadLocal.withInitial(() -> STRIPES[THREADS.getAndIncrement() % STRIPES.length]);

    private Journal() {}

    static long nowMicros() {
        Instant now = Instant.now();
        return now.getEpochSecond() * 1_000_000 + now.getNano() / 1000;
    }

    static void record(long job, long dueMicros) {
        OWN.get().append(job, dueMicros, nowMicros());
    }

    /** Ends the process afterwards. */
    static void sendUntilInputEnds() throws InterruptedException {
        OWN.get().append(READY, 0, 0);
        Thread input = new Thread(Journal::readInput);
        input.start();
        boolean isLast;
        do {
            isLast = !input.isAlive();
            for (Stripe stripe : STRIPES) {
                System.out.writeBytes(stripe.take());
            }
            System.out.flush();
            input.join(SEND_INTERVAL_MS);
        } while (!isLast);
        Runtime.getRuntime().halt(0);
    }

    private static void readInput() {
        try {
            System.in.transferTo(OutputStream.nullOutputStream());
        } catch (IOException error) {
            throw new UncheckedIOException(error);
        }
    }
}
