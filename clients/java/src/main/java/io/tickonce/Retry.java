package io.tickonce;

import java.lang.annotation.Documented;
import java.lang.annotation.Retention;
import java.lang.annotation.RetentionPolicy;
import java.lang.annotation.Target;

/** Tries a run that failed, timed out or was interrupted again, on any worker. */
@Documented
@Retention(RetentionPolicy.RUNTIME)
@Target({})
public @interface Retry {
    /** {@return the most attempts, the first included} */
    int attempts();

    /** {@return the wait before the second, which doubles each time} */
    String backoff() default "";

    /** {@return where the doubling stops} */
    String maxBackoff() default "";

    /** {@return whether a lost run is tried again too, though it may have had its effects} */
    boolean lost() default false;
}
