import static java.nio.charset.StandardCharsets.UTF_8;
import static org.quartz.CalendarIntervalScheduleBuilder.calendarIntervalSchedule;
import static org.quartz.CronScheduleBuilder.cronSchedule;
import static org.quartz.DailyTimeIntervalScheduleBuilder.dailyTimeIntervalSchedule;
import static org.quartz.SimpleScheduleBuilder.repeatMinutelyForTotalCount;
import static org.quartz.SimpleScheduleBuilder.repeatSecondlyForever;
import static org.quartz.SimpleScheduleBuilder.simpleSchedule;
import static org.quartz.TimeOfDay.hourAndMinuteOfDay;

import java.io.IOException;
import java.io.InputStream;
import java.sql.Connection;
import java.sql.DriverManager;
import java.sql.SQLException;
import java.sql.Statement;
import java.time.Year;
import java.time.ZoneOffset;
import java.util.Date;
import java.util.HashMap;
import java.util.Map;
import java.util.Properties;
import java.util.Set;
import java.util.TimeZone;
import org.quartz.DisallowConcurrentExecution;
import org.quartz.Job;
import org.quartz.JobBuilder;
import org.quartz.JobDetail;
import org.quartz.JobExecutionContext;
import org.quartz.ScheduleBuilder;
import org.quartz.Scheduler;
import org.quartz.SchedulerException;
import org.quartz.Trigger;
import org.quartz.TriggerBuilder;
import org.quartz.TriggerKey;
import org.quartz.impl.StdSchedulerFactory;
import org.quartz.impl.calendar.WeeklyCalendar;
import org.quartz.utils.ConnectionProvider;
import org.quartz.utils.DBConnectionManager;

/**
 * Has Quartz fill its tables, and prints each timed trigger's name and first firings.
 *
 * <p>Arguments: a JDBC URL, a table prefix, and perhaps a number of further triggers.
 */
public final class QuartzTables {
    private static final int FIRINGS = 200;
    private static final TimeZone BERLIN = TimeZone.getTimeZone("Europe/Berlin");
    /** Always to come, so that no test depends on when it runs. */
    private static final Date START = Date.from(
            Year.now().plusYears(2).atMonth(2).atDay(15).atTime(9, 30, 5).toInstant(ZoneOffset.UTC));

    private QuartzTables() {}

    public static class Plain implements Job {
        @Override
        public void execute(JobExecutionContext context) {}
    }

    @DisallowConcurrentExecution
    public static class Serial extends Plain {}

    private record Database(String url) implements ConnectionProvider {
        @Override
        public Connection getConnection() throws SQLException {
            return DriverManager.getConnection(url);
        }

        @Override
        public void initialize() {}

        @Override
        public void shutdown() {}
    }

    public static void main(String[] args) throws IOException, SQLException, SchedulerException {
        // Quartz loads the job classes by name, and they exist only in this loader.
        Thread.currentThread().setContextClassLoader(QuartzTables.class.getClassLoader());
        TimeZone.setDefault(TimeZone.getTimeZone("Asia/Shanghai"));
        Database database = new Database(args[0]);
        createTables(database, args[1]);

        Scheduler shop = scheduler(database, args[1], "shop", false);
        timed(shop);
        special(shop);
        shop.shutdown();

        Scheduler office = scheduler(database, args[1], "office", true);
        JobDetail report = job("report").usingJobData("to = 收件人", "a=b\n\\ \uD83D\uDE00").build();
        office.scheduleJob(report, trigger("report", cronSchedule("0 0 3 * * ?")).build());
        Map<JobDetail, Set<? extends Trigger>> many = new HashMap<>();
        for (int n = args.length > 2 ? Integer.parseInt(args[2]) : 0; n > 0; n--) {
            Trigger trigger = trigger("t" + n, cronSchedule("0 " + n % 60 + " 3 * * ?")).build();
            many.put(job("j" + n).build(), Set.of(trigger));
        }
        office.scheduleJobs(many, true);
        office.shutdown();
    }

    private static void timed(Scheduler scheduler) throws SchedulerException {
        Map<String, ScheduleBuilder<?>> schedules = new HashMap<>();
        schedules.put("mondays", cronSchedule("0 15 6 ? * 2").inTimeZone(BERLIN)
                .withMisfireHandlingInstructionDoNothing());
        schedules.put("offset", cronSchedule("0 0 12 L * ?").inTimeZone(TimeZone.getTimeZone("GMT+8"))
                .withMisfireHandlingInstructionIgnoreMisfires());
        schedules.put("endless", repeatSecondlyForever(90));
        schedules.put("five", repeatMinutelyForTotalCount(5));
        schedules.put("once", simpleSchedule());
        schedules.put("minutes", calendarIntervalSchedule().withIntervalInMinutes(7));
        schedules.put("weekly", calendarIntervalSchedule().withIntervalInWeeks(1).inTimeZone(BERLIN));
        schedules.put("quarterly", calendarIntervalSchedule().withIntervalInMonths(3));
        schedules.put("hours", dailyTimeIntervalSchedule().onMondayThroughFriday().withIntervalInMinutes(15)
                .startingDailyAt(hourAndMinuteOfDay(8, 30)).endingDailyAt(hourAndMinuteOfDay(17, 0)));
        for (Map.Entry<String, ScheduleBuilder<?>> entry : schedules.entrySet()) {
            Trigger trigger = trigger(entry.getKey(), entry.getValue()).build();
            Date time = scheduler.scheduleJob(job(entry.getKey()).build(), trigger);
            StringBuilder line = new StringBuilder(entry.getKey());
            for (int n = 0; n < FIRINGS && time != null; n++, time = trigger.getFireTimeAfter(time)) {
                line.append(' ').append(time.getTime());
            }
            System.out.println(line);
        }
    }

    private static void special(Scheduler scheduler) throws SchedulerException {
        JobDetail report = job("report").withDescription("日报\n[jobs.x]").usingJobData("to", "all")
                .usingJobData("mode", "full").build();
        scheduler.scheduleJob(report, trigger("report", cronSchedule("0 0 2 * * ?"))
                .usingJobData("mode", "quick").endAt(new Date(START.getTime() + 864_000_000L)).build());
        scheduler.pauseTrigger(TriggerKey.triggerKey("report"));

        JobDetail sync = JobBuilder.newJob(Serial.class).withIdentity("sync", "stock").build();
        scheduler.scheduleJob(sync, Set.of(
                trigger("day", cronSchedule("0 0 12 * * ?")).withPriority(7).build(),
                trigger("night", cronSchedule("0 0 0 * * ?")).build()), false);
        scheduler.addJob(job("manual").storeDurably().build(), false);

        scheduler.addCalendar("weekends", new WeeklyCalendar(), false, false);
        scheduler.scheduleJob(job("odd").usingJobData("count", 3).requestRecovery().build(),
                trigger("odd", cronSchedule("0 0 4 * * ?")).modifiedByCalendar("weekends").build());
        scheduler.scheduleJob(job("rare").build(),
                trigger("rare", calendarIntervalSchedule().withIntervalInMonths(5)).build());
    }

    private static JobBuilder job(String name) {
        return JobBuilder.newJob(Plain.class).withIdentity(name);
    }

    private static TriggerBuilder<?> trigger(String name, ScheduleBuilder<?> schedule) {
        return TriggerBuilder.newTrigger().withIdentity(name).startAt(START).withSchedule(schedule);
    }

    private static boolean isPostgres(Database database) {
        return database.url().startsWith("jdbc:postgresql");
    }

    /** With the script in Quartz's jar. */
    private static void createTables(Database database, String prefix) throws IOException, SQLException {
        String name = isPostgres(database) ? "tables_postgres.sql" : "tables_mysql_innodb.sql";
        try (InputStream in = Job.class.getResourceAsStream("/org/quartz/impl/jdbcjobstore/" + name);
                Connection connection = database.getConnection();
                Statement statement = connection.createStatement()) {
            String script = new String(in.readAllBytes(), UTF_8).replaceAll("(?m)^(#|--).*$", "");
            for (String sql : script.replace("QRTZ_", prefix).split(";")) {
                if (!sql.isBlank()) {
                    statement.execute(sql);
                }
            }
        }
    }

    /** It is never started, so nothing fires. */
    private static Scheduler scheduler(Database database, String prefix, String name, boolean useProperties)
            throws SchedulerException {
        DBConnectionManager.getInstance().addConnectionProvider(name, database);
        String delegate = isPostgres(database) ? "PostgreSQLDelegate" : "StdJDBCDelegate";
        Properties settings = new Properties();
        settings.setProperty("org.quartz.scheduler.instanceName", name);
        settings.setProperty("org.quartz.scheduler.makeSchedulerThreadDaemon", "true");
        settings.setProperty("org.quartz.threadPool.threadCount", "1");
        settings.setProperty("org.quartz.threadPool.makeThreadsDaemons", "true");
        settings.setProperty("org.quartz.jobStore.class", "org.quartz.impl.jdbcjobstore.JobStoreTX");
        settings.setProperty("org.quartz.jobStore.driverDelegateClass", "org.quartz.impl.jdbcjobstore." + delegate);
        settings.setProperty("org.quartz.jobStore.dataSource", name);
        settings.setProperty("org.quartz.jobStore.tablePrefix", prefix);
        settings.setProperty("org.quartz.jobStore.useProperties", String.valueOf(useProperties));
        return new StdSchedulerFactory(settings).getScheduler();
    }
}
