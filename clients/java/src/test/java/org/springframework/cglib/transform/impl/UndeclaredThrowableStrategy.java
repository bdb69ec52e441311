package org.springframework.cglib.transform.impl;

import org.springframework.cglib.core.DefaultGeneratorStrategy;

/**
 * Shadows the class in Debian's Spring 4.3, which wraps a proxy's constructor in a handler that the JVM
 * rejects. This one wraps nothing, which matters only to advice that throws a checked exception.
 */
public class UndeclaredThrowableStrategy extends DefaultGeneratorStrategy {
    public UndeclaredThrowableStrategy(Class<?> wrapper) {
    }
}
