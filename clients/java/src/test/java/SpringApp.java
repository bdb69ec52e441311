import io.tickonce.Job;
import io.tickonce.Run;
import io.tickonce.WorkerBuilder;
import java.lang.invoke.MethodHandles;
import java.lang.invoke.MethodType;
import java.lang.reflect.Field;
import java.util.Map;
import org.aopalliance.intercept.MethodInterceptor;
import org.springframework.aop.framework.ProxyFactory;
import org.springframework.context.annotation.AnnotationConfigApplicationContext;
import org.springframework.core.env.MapPropertySource;

/** The driver's Spring application: the manual's {@link TickonceWorker}, and a job behind a CGLIB proxy. */
final class SpringApp {
    private static final ThreadLocal<Boolean> ADVISED = ThreadLocal.withInitial(() -> false);

    private SpringApp() {
    }

    static void start(WorkerBuilder builder) throws Throwable {
        openJavaLang();
        ProxyFactory proxy = new ProxyFactory(new Tick());
        proxy.setProxyTargetClass(true);
        proxy.addAdvice((MethodInterceptor) call -> {
            ADVISED.set(true);
            return call.proceed();
        });

        AnnotationConfigApplicationContext context = new AnnotationConfigApplicationContext();
        context.getEnvironment().getPropertySources()
                .addFirst(new MapPropertySource("driver", Map.of("tick.cron", "* * * * * *")));
        context.getBeanFactory().registerSingleton("builder", builder);
        context.getBeanFactory().registerSingleton("tick", proxy.getProxy());
        context.register(TickonceWorker.class);
        context.registerShutdownHook();
        context.refresh();
    }

    /** Spring 4 needs {@code --add-opens} to define a proxy's class, and the suite passes Java no options. */
    private static void openJavaLang() throws Throwable {
        Class<?> type = Class.forName("sun.misc.Unsafe");
        Field instance = type.getDeclaredField("theUnsafe");
        instance.setAccessible(true);
        Object unsafe = instance.get(null);
        Object offset = type.getMethod("staticFieldOffset", Field.class)
                .invoke(unsafe, MethodHandles.Lookup.class.getDeclaredField("IMPL_LOOKUP"));
        MethodHandles.Lookup lookup = (MethodHandles.Lookup) type.getMethod("getObject", Object.class, long.class)
                .invoke(unsafe, MethodHandles.Lookup.class, offset);
        lookup.findVirtual(Module.class, "implAddOpensToAllUnnamed", MethodType.methodType(void.class, String.class))
                .invoke(Object.class.getModule(), "java.lang");
    }

    static class Tick {
        @Job(name = "tick", cron = "${tick.cron}", overlap = "allow", misfire = "catch-up")
        public void tick(Run run) {
            if (!ADVISED.get()) {
                throw new IllegalStateException("the call went around the proxy");
            }
            Driver.print("tick due=" + run.due().getEpochSecond() + " token=" + run.token());
        }
    }
}
