package io.tickonce;

import static org.junit.Assert.assertEquals;
import static org.junit.Assert.assertThrows;
import static org.junit.Assert.assertTrue;

import com.fasterxml.jackson.databind.JsonNode;
import java.util.List;
import java.util.concurrent.CompletableFuture;
import org.aopalliance.intercept.MethodInterceptor;
import org.junit.Test;
import org.springframework.aop.framework.ProxyFactory;
import org.springframework.scheduling.annotation.Async;

/** Which methods become handlers, and how they are called. */
public final class AnnotatedMethodTest {
    interface Report {
        String run();
    }

    static class Plain implements Report {
        @Job
        @Override
        public String run() {
            return "ran";
        }
    }

    static class OutsideItsInterface implements Report {
        @Job
        public void other() {
        }

        @Override
        public String run() {
            return "";
        }
    }

    static class Final {
        @Job
        public final void run() {
        }
    }

    static class Private {
        @Job
        private void run() {
        }
    }

    static class Deferred {
        @Job
        CompletableFuture<String> run() {
            return new CompletableFuture<>();
        }
    }

    static class Detached {
        @Job
        @Async
        public void run() {
        }
    }

    abstract static class Base<T> {
        @Task
        abstract Object handle(List<T> items);
    }

    static class Longs extends Base<Long> {
        @Override
        Object handle(List<Long> items) {
            return items.get(0);
        }
    }

    record Reminder(long user, String note) {
    }

    static class Reminders {
        @Task
        Object remind(Reminder reminder) {
            return reminder;
        }
    }

    private static Object proxy(Object target, boolean byClass) {
        ProxyFactory factory = new ProxyFactory(target);
        factory.setProxyTargetClass(byClass);
        factory.addAdvice((MethodInterceptor) call -> "advised, " + call.proceed());
        return factory.getProxy();
    }

    private static AnnotatedMethod only(Object bean) {
        List<AnnotatedMethod> all = AnnotatedMethod.allOf(bean);
        assertEquals(1, all.size());
        return all.get(0);
    }

    private static Object call(Object bean, String payload) throws Throwable {
        JsonNode order = Json.object().set("payload", Json.WIRE.readTree(payload));
        return only(bean).handler().handle(new RunContext(order, Json.standard(), null));
    }

    private static void assertRefused(Object bean, String why) {
        String message = assertThrows(IllegalArgumentException.class, only(bean)::handler).getMessage();
        assertTrue(message, message.contains(why));
    }

    @Test
    public void callsGoThroughEitherKindOfProxy() throws Throwable {
        for (Object bean : List.of(proxy(new Plain(), true), proxy(new Plain(), false))) {
            assertEquals("Plain.run", only(bean).defaultName());
            assertEquals("advised, ran", call(bean, "null"));
        }
    }

    @Test
    public void aMethodThatAProxyDoesNotPassOnIsRefused() {
        assertRefused(proxy(new OutsideItsInterface(), false), "JDK proxy");
        assertRefused(proxy(new Final(), true), "not final");
        assertRefused(proxy(new Private(), true), "public");
    }

    @Test
    public void aMethodThatReturnsBeforeItsWorkIsRefused() {
        assertRefused(new Deferred(), "asynchronous");
        assertRefused(new Detached(), "asynchronous");
    }

    @Test
    public void aMissingNumberOrPayloadIsNotMadeUp() throws Throwable {
        assertEquals(new Reminder(7, null), call(new Reminders(), "{\"user\": 7, \"new\": 1}"));
        for (String payload : List.of("{}", "{\"usr\": 7}", "{\"user\": null}", "null")) {
            assertThrows(payload, PermanentException.class, () -> call(new Reminders(), payload));
        }
    }

    @Test
    public void anInheritedHandlerGetsItsSubclassesPayload() throws Throwable {
        assertEquals(7L, call(new Longs(), "[7]"));
        Exception misfit = assertThrows(PermanentException.class, () -> call(new Longs(), "[\"secret\"]"));
        assertEquals("the payload does not fit java.util.List<java.lang.Long>", misfit.getMessage());
    }
}
