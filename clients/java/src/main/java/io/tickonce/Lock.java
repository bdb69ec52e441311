package io.tickonce;

import java.lang.annotation.Documented;
import java.lang.annotation.Retention;
import java.lang.annotation.RetentionPolicy;
import java.lang.annotation.Target;

/** A lock around each run of a {@link Job}, which keeps it apart from other jobs and programs. */
@Documented
@Retention(RetentionPolicy.RUNTIME)
@Target({})
public @interface Lock {
    /** {@return the lock's name; the job's by default} */
    String name() default "";

    /** {@return how long the lock outlives a dead worker} */
    String ttl() default "";

    /** {@return how long from the grant it stays taken} */
    String atLeast() default "";

    /** {@return how long after the grant it is free; the run is stopped in time for that} */
    String atMost() default "";

    /** {@return how many may hold it at once} */
    int limit() default -1;

    /** {@return {@code native}, or {@code shedlock} to share the lock with ShedLock} */
    String layout() default "";

    /** {@return how long a recurring firing waits for a busy lock; {@code wait} in the jobs file} */
    String waitFor() default "";
}
