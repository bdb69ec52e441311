package io.tickonce;

import java.lang.annotation.Documented;
import java.lang.annotation.ElementType;
import java.lang.annotation.Retention;
import java.lang.annotation.RetentionPolicy;
import java.lang.annotation.Target;

/**
 * Makes a method a handler of tasks, which {@link Client#addTask} adds. The method may take the
 * payload, a {@link Run}, both or neither, and what it returns is the run's result. The keys are
 * those of a {@link Job}.
 */
@Documented
@Retention(RetentionPolicy.RUNTIME)
@Target(ElementType.METHOD)
public @interface Task {
    /** {@return the name, which is {@code Class.method} by default; set it before you rename either} */
    String name() default "";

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
