package io.tickonce;

import java.lang.annotation.Documented;
import java.lang.annotation.Retention;
import java.lang.annotation.RetentionPolicy;
import java.lang.annotation.Target;

/** Caps how often runs start in the cluster. */
@Documented
@Retention(RetentionPolicy.RUNTIME)
@Target({})
public @interface RateLimit {
    /** {@return the most in any stretch of {@link #per}} */
    int starts();

    /** {@return the stretch; a second by default} */
    String per() default "";

    /** {@return a JSON pointer into the payload, at which each value is counted by itself} */
    String by() default "";

    /** {@return a name under which several jobs and handlers are counted together} */
    String name() default "";
}
