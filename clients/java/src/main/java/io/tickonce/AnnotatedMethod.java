package io.tickonce;

import com.fasterxml.jackson.databind.JavaType;
import com.fasterxml.jackson.databind.type.TypeFactory;
import java.lang.annotation.Annotation;
import java.lang.reflect.InvocationTargetException;
import java.lang.reflect.Method;
import java.lang.reflect.Modifier;
import java.lang.reflect.Proxy;
import java.util.ArrayList;
import java.util.Arrays;
import java.util.HashSet;
import java.util.LinkedHashSet;
import java.util.List;
import java.util.Set;
import java.util.stream.Stream;

/**
 * A {@link Job} or {@link Task} on a method of an object. That may be a proxy of Spring's, whose
 * types are known here by name: the annotations are on the class behind it, and calls go through it.
 *
 * @param type the class that the application wrote
 */
record AnnotatedMethod(Object bean, Class<?> type, Method method, Annotation annotation) {
    private static final String SPRING_PROXY = "org.springframework.aop.SpringProxy";
    private static final String DECORATING_PROXY = "org.springframework.core.DecoratingProxy";
    private static final Set<String> DEFERRED = Set.of("java.util.concurrent.Future",
            "java.util.concurrent.CompletionStage", "java.util.concurrent.Flow$Publisher",
            "org.reactivestreams.Publisher");

    static List<AnnotatedMethod> allOf(Object bean) {
        Class<?> type = writtenClass(bean);
        List<AnnotatedMethod> found = new ArrayList<>();
        Set<List<Object>> signatures = new HashSet<>();
        for (Class<?> ancestor : ancestors(type)) {
            for (Method method : ancestor.getDeclaredMethods()) {
                List<Annotation> annotations = Stream.of(method.getDeclaredAnnotations())
                        .filter(annotation -> annotation instanceof Job || annotation instanceof Task).toList();
                // The compiler copies annotations to bridges. Of overriding methods, the lowest counts.
                if (!annotations.isEmpty() && !method.isBridge() && (Modifier.isPrivate(method.getModifiers())
                        || signatures.add(List.of(method.getName(), List.of(method.getParameterTypes()))))) {
                    annotations.forEach(annotation -> found.add(new AnnotatedMethod(bean, type, method, annotation)));
                }
            }
        }
        return found;
    }

    /** Whether a value of this type stands for work that is not done yet. */
    static boolean isDeferred(Class<?> type) {
        return ancestors(type).stream().map(Class::getName).anyMatch(DEFERRED::contains);
    }

    private static Class<?> writtenClass(Object bean) {
        Class<?> type = bean.getClass();
        for (Class<?> face : type.getInterfaces()) {
            if (face.getName().equals(DECORATING_PROXY)) {
                try {
                    type = (Class<?>) face.getMethod("getDecoratedClass").invoke(bean);
                } catch (ReflectiveOperationException e) {
                    throw new IllegalArgumentException("the class behind " + type.getName() + " is not known", e);
                }
            }
        }
        while (type.getName().contains("$$") && type.getSuperclass() != null && type.getSuperclass() != Object.class) {
            type = type.getSuperclass();
        }
        return type;
    }

    /** The class, then its superclasses, then their interfaces. */
    private static Set<Class<?>> ancestors(Class<?> type) {
        List<Class<?>> all = new ArrayList<>();
        for (Class<?> next = type; next != null; next = next.getSuperclass()) {
            all.add(next);
        }
        for (int i = 0; i < all.size(); i++) {
            all.addAll(List.of(all.get(i).getInterfaces()));
        }
        return new LinkedHashSet<>(all);
    }

    String defaultName() {
        if (type.isAnonymousClass() || Proxy.isProxyClass(type)) {
            throw new IllegalArgumentException("give it a name, since its class has none that lasts");
        }
        return type.getSimpleName() + "." + method.getName();
    }

    /** Throws {@link IllegalArgumentException} if the method cannot be called as its author means. */
    Handler handler() {
        boolean isAsync = Stream.of(method, method.getDeclaringClass(), type)
                .flatMap(element -> Stream.of(element.getAnnotations()))
                .anyMatch(other -> other.annotationType().getSimpleName().matches("Async|Asynchronous"));
        if (isAsync || isDeferred(method.getReturnType())) {
            throw new IllegalArgumentException("it is asynchronous, and would succeed before its work is done");
        }
        Class<?>[] parameters = method.getParameterTypes();
        JavaType payload = payloadType();
        Method callable = callable();
        callable.setAccessible(true);
        return run -> {
            Object[] arguments = new Object[parameters.length];
            Arrays.setAll(arguments, i -> parameters[i] == Run.class ? run : ((RunContext) run).payload(payload));
            try {
                return callable.invoke(bean, arguments);
            } catch (InvocationTargetException e) {
                throw e.getCause();
            }
        };
    }

    /** Null if it takes none. */
    private JavaType payloadType() {
        TypeFactory types = Json.WIRE.getTypeFactory();
        JavaType owner = types.constructType(type).findSuperType(method.getDeclaringClass());
        List<JavaType> payloads = Stream.of(method.getGenericParameterTypes()).filter(other -> other != Run.class)
                .map(parameter -> types.resolveMemberType(parameter, owner.getBindings())).toList();
        if (payloads.size() > 1) {
            throw new IllegalArgumentException("it can take only a payload and a Run");
        }
        return payloads.isEmpty() ? null : payloads.get(0);
    }

    private Method callable() {
        Set<Class<?>> ancestors = ancestors(bean.getClass());
        if (Modifier.isStatic(method.getModifiers())) {
            return method;
        }
        if (Proxy.isProxyClass(bean.getClass())) {
            return ancestors.stream().filter(Class::isInterface).flatMap(this::sameMethodIn).findFirst()
                    .orElseThrow(() -> new IllegalArgumentException(
                            "its bean is a JDK proxy; add the method to an interface, or set proxyTargetClass"));
        }
        // A method that the proxy does not override would run on the proxy's own fields, which are null.
        if (ancestors.stream().anyMatch(ancestor -> ancestor.getName().equals(SPRING_PROXY))
                && sameMethodIn(bean.getClass()).findAny().isEmpty()) {
            throw new IllegalArgumentException("its bean is a proxy; make the method public, and not final");
        }
        return method;
    }

    private Stream<Method> sameMethodIn(Class<?> other) {
        return Stream.of(other.getDeclaredMethods()).filter(candidate -> candidate.getName().equals(method.getName())
                && Arrays.equals(candidate.getParameterTypes(), method.getParameterTypes()));
    }

    @Override
    public String toString() {
        return type.getName() + "." + method.getName();
    }
}
