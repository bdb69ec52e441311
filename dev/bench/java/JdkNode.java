import java.util.concurrent.ScheduledThreadPoolExecutor;
import java.util.concurrent.TimeUnit;

/** The JDK's own scheduler, with tasks that are all due on each multiple of the period. */
final class JdkNode {
    private static final class Task implements Runnable {
        private final int job;
        private final long period;
        private long due;

        Task(int job, long first, long period) {
            this.job = job;
            this.due = first;
            this.period = period;
        }

        @Override
        public void run() {
            Journal.record(job, due);
            due += period;
        }
    }

    private JdkNode() {}

    public static void main(String[] arguments) throws InterruptedException {
        int jobs = Integer.parseInt(System.getenv("BENCH_JOBS"));
        long period = Long.parseLong(System.getenv("BENCH_PERIOD_MS")) * 1000;
        var executor = new ScheduledThreadPoolExecutor(Runtime.getRuntime().availableProcessors());
        // Far enough off for all to be scheduled by then.
        long first = (Journal.nowMicros() / period + 2) * period;
        for (int job = 0; job < jobs; job++) {
            Task task = new Task(job, first, period);
            executor.scheduleAtFixedRate(task, first - Journal.nowMicros(), period, TimeUnit.MICROSECONDS);
        }
        Journal.sendUntilInputEnds();
    }
}
