import java.io.IOException;
import java.io.InputStream;
import java.net.URI;
import java.nio.charset.StandardCharsets;
import java.sql.Connection;
import java.sql.SQLException;
import java.sql.Statement;
import java.util.Date;
import java.util.HashMap;
import java.util.Map;
import java.util.Properties;
import java.util.Set;
import java.util.concurrent.locks.LockSupport;
import org.quartz.Job;
import org.quartz.JobBuilder;
import org.quartz.JobDetail;
import org.quartz.JobExecutionContext;
import org.quartz.Scheduler;
import org.quartz.SimpleScheduleBuilder;
import org.quartz.Trigger;
import org.quartz.TriggerBuilder;
import org.quartz.impl.StdSchedulerFactory;
import org.quartz.utils.DBConnectionManager;

/** A node of clustered Quartz on PostgreSQL. src/node/spec.rs describes its environment. */
public final class QuartzNode {
    private static final int THREADS = 50;
    private static final String WORK = System.getenv("BENCH_WORK");
    private static final boolean IS_ENDLESS = WORK.equals("Endless");

    /** It allows concurrent runs and has no data, which spares Quartz some queries. */
    public static final class Counted implements Job {
        /** For Quartz, which makes one for each firing. */
        public Counted() {}

        @Override
        public void execute(JobExecutionContext context) {
            long job = Long.parseLong(context.getJobDetail().getKey().getName());
            Journal.record(job, context.getScheduledFireTime().getTime() * 1000);
            while (IS_ENDLESS) {
                LockSupport.park();
            }
        }
    }

    private QuartzNode() {}

    public static void main(String[] arguments) {
        try {
            start();
            Journal.sendUntilInputEnds();
        } catch (Exception error) {
            error.printStackTrace();
            // Quartz's threads would keep the process alive.
            System.exit(1);
        }
    }

    private static void start() throws Exception {
        Scheduler scheduler = new StdSchedulerFactory(settings()).getScheduler();
        if (number("BENCH_NODE") == 0) {
            sql(tables());
            scheduler.scheduleJobs(jobs(), true);
            // Or its plans would be those for empty tables.
            sql("ANALYZE");
        }
        scheduler.start();
    }

    private static Properties settings() {
        URI url = URI.create(System.getenv("BENCH_URL"));
        String[] account = url.getUserInfo().split(":");
        Map<String, Object> settings = new HashMap<>();
        settings.put("scheduler.instanceId", "node-" + number("BENCH_NODE"));
        settings.put("scheduler.batchTriggerAcquisitionMaxCount", THREADS);
        settings.put("threadPool.threadCount", THREADS);
        settings.put("jobStore.class", "org.quartz.impl.jdbcjobstore.JobStoreTX");
        settings.put("jobStore.driverDelegateClass", "org.quartz.impl.jdbcjobstore.PostgreSQLDelegate");
        settings.put("jobStore.dataSource", "db");
        settings.put("jobStore.useProperties", true);
        settings.put("jobStore.isClustered", true);
        settings.put("jobStore.acquireTriggersWithinLock", true);
        if (number("BENCH_LEASE_MS") > 0) {
            settings.put("jobStore.clusterCheckinInterval", number("BENCH_LEASE_MS"));
        }
        settings.put("dataSource.db.provider", "hikaricp");
        settings.put("dataSource.db.driver", "org.postgresql.Driver");
        settings.put("dataSource.db.URL", "jdbc:postgresql://" + url.getHost() + ":" + url.getPort() + url.getPath());
        settings.put("dataSource.db.user", account[0]);
        settings.put("dataSource.db.password", account[1]);
        settings.put("dataSource.db.maxConnections", THREADS + 3);
        Properties properties = new Properties();
        settings.forEach((key, value) -> properties.setProperty("org.quartz." + key, value.toString()));
        return properties;
    }

    private static Map<JobDetail, Set<? extends Trigger>> jobs() {
        Map<JobDetail, Set<? extends Trigger>> jobs = new HashMap<>();
        long now = System.currentTimeMillis();
        for (int job = 0; job < number("BENCH_JOBS"); job++) {
            String name = Integer.toString(job);
            JobBuilder detail = JobBuilder.newJob(Counted.class).withIdentity(name).requestRecovery(IS_ENDLESS);
            jobs.put(detail.build(), Set.of(trigger(job, now).withIdentity(name).build()));
        }
        return jobs;
    }

    private static TriggerBuilder<? extends Trigger> trigger(int job, long now) {
        long period = number("BENCH_PERIOD_MS");
        return switch (WORK) {
            // Spread over the second, so that its query has few ties to sort.
            case "Saturated" -> repeating(now + job % 1000, 1000);
            case "Periodic" -> repeating((now / period + 1) * period, period);
            case "Endless" -> TriggerBuilder.newTrigger().startNow();
            default -> throw new IllegalArgumentException("Quartz has no work " + WORK);
        };
    }

    /** Misfires are ignored, so that its handler of them never holds the cluster's lock. */
    private static TriggerBuilder<? extends Trigger> repeating(long first, long period) {
        SimpleScheduleBuilder schedule = SimpleScheduleBuilder.simpleSchedule()
                .withIntervalInMilliseconds(period)
                .repeatForever()
                .withMisfireHandlingInstructionIgnoreMisfires();
        return TriggerBuilder.newTrigger().startAt(new Date(first)).withSchedule(schedule);
    }

    private static String tables() throws IOException {
        try (InputStream file = Scheduler.class.getResourceAsStream("impl/jdbcjobstore/tables_postgres.sql")) {
            return new String(file.readAllBytes(), StandardCharsets.UTF_8);
        }
    }

    private static void sql(String sql) throws SQLException {
        try (Connection db = DBConnectionManager.getInstance().getConnection("db");
                Statement statement = db.createStatement()) {
            statement.execute(sql);
        }
    }

    private static long number(String variable) {
        return Long.parseLong(System.getenv(variable));
    }
}
