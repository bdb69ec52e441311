package io.tickonce;

import java.lang.annotation.Documented;
import java.lang.annotation.Retention;
import java.lang.annotation.RetentionPolicy;
import java.lang.annotation.Target;

/** Caps how many runs go on at once in the cluster. */
@Documented
@Retention(RetentionPolicy.RUNTIME)
@Target({})
public @interface Limit {
    /** {@return the most at once} */
    int runs();

    /** {@return a JSON pointer into the payload, at which each value is counted by itself} */
    String by() default "";

    /** {@return a name under which several jobs and handlers are counted together} */
    String name() default "";
}
