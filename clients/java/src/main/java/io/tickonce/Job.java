package io.tickonce;

import java.lang.annotation.Documented;
import java.lang.annotation.ElementType;
import java.lang.annotation.Retention;
import java.lang.annotation.RetentionPolicy;
import java.lang.annotation.Target;

/**
 * Makes a method a job of the {@link Worker} that its object is registered with. The method may take
 * a {@link Run}, its payload, both or neither, and what it returns is the run's result.
 *
 * <p>The keys are those of the jobs file, in camel case. One that is left out has the server's
 * default, and the server checks them all when the worker starts.
 */
@Documented
@Retention(RetentionPolicy.RUNTIME)
@Target(ElementType.METHOD)
public @interface Job {
    /** {@return the name, which is {@code Class.method} by default; set it before you rename either} */
    String name() default "";

    /** {@return a cron expression, at each match of which it fires} */
    String cron() default "";

    /** {@return {@code unix}, {@code spring} or {@code quartz}, where they would read {@link #cron} differently} */
    String dialect() default "";

    /** {@return the zone of the schedule; UTC by default} */
    String timezone() default "";

    /** {@return a fixed rate, such as {@code 5m}} */
    String every() default "";

    /** {@return a fixed delay after each run ends} */
    String delay() default "";

    /** {@return the time at which it fires once} */
    String at() default "";

    /** {@return how long after it is first stored it fires once} */
    String onceAfter() default "";

    /** {@return how long after it is first stored the schedule begins} */
    String initialDelay() default "";

    /** {@return whether it fires only when it is asked to} */
    boolean onDemand() default false;

    /** {@return the earliest due time} */
    String start() default "";

    /** {@return the latest due time} */
    String end() default "";

    /** {@return the number of firings after which the schedule ends} */
    int maxRuns() default -1;

    /** {@return the calendars whose times are left out, as JSON} */
    String except() default "";

    /** {@return the most by which a firing is put off} */
    String jitter() default "";

    /** {@return whether it is declared paused} */
    boolean paused() default false;

    /** {@return the jobs after whose success it fires} */
    String[] after() default {};

    /** {@return whether one of {@link #after} is enough} */
    boolean anyParent() default false;

    /** {@return the topic for whose events it fires} */
    String event() default "";

    /** {@return the values that an event must have at JSON pointers, as JSON} */
    String when() default "";

    /** {@return the payload of a run that is given none, as JSON} */
    String payload() default "";

    /** {@return how long after its due time a firing is given up} */
    String deadline() default "";

    /** {@return {@code skip}, {@code queue}, {@code replace} or {@code allow}} */
    String overlap() default "";

    /** {@return {@code run-once}, {@code skip} or {@code catch-up}} */
    String misfire() default "";

    /** {@return how late a firing may be before it has misfired} */
    String misfireAfter() default "";

    /** {@return the most missed firings that {@code catch-up} runs} */
    int catchUpLimit() default -1;

    /** {@return how long its runs stay in the history} */
    String retention() default "";

    /** {@return its former name, whose state it takes over} */
    String renamedFrom() default "";

    /** {@return the lane in which its runs wait their turn} */
    String lane() default "";

    /** {@return its rank in its lane, where higher goes first} */
    int priority() default 0;

    /** {@return the names or labels of the nodes that may run it} */
    String[] on() default {};

    /** {@return how many runs each firing is split into} */
    int shards() default -1;

    /** {@return whether each firing runs on every worker that has the job} */
    boolean everyNode() default false;

    /** {@return a lock that each run takes first; a job needs none to fire once} */
    Lock[] lock() default {};

    /** {@return how long after its start a run is stopped} */
    String timeout() default "";

    /** {@return how long a run has to end once it is told to stop} */
    String grace() default "";

    /** {@return whether a run goes on when its worker loses the lease} */
    boolean carryOn() default false;

    /** {@return whether another worker takes up a run that a shutdown stops} */
    boolean handOver() default false;

    /** {@return how a failed run is tried again; by default it is not} */
    Retry[] retry() default {};

    /** {@return how many runs go on at once in the cluster} */
    Limit[] limit() default {};

    /** {@return how often runs may start in the cluster} */
    RateLimit[] rateLimit() default {};

    /** {@return how many MiB of each run's output are kept} */
    int outputMib() default -1;
}
