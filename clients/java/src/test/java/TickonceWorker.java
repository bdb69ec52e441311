import io.tickonce.Worker;
import io.tickonce.WorkerBuilder;
import java.util.Optional;
import org.springframework.beans.factory.DisposableBean;
import org.springframework.beans.factory.annotation.Autowired;
import org.springframework.context.ApplicationContext;
import org.springframework.context.SmartLifecycle;
import org.springframework.stereotype.Component;

@Component
class TickonceWorker implements SmartLifecycle, DisposableBean {
    @Autowired private ApplicationContext context;
    @Autowired private WorkerBuilder builder;
    private volatile Worker worker;

    @Override public void start() {
        worker = builder.placeholders(context.getEnvironment()::resolveRequiredPlaceholders)
                .registerAll(context.getBeansOfType(Object.class, false, true).values()).start();
    }

    @Override public void stop() { Optional.ofNullable(worker).ifPresent(Worker::close); }
    @Override public void destroy() { stop(); } // a context whose start fails may skip stop
    @Override public boolean isRunning() { return worker != null && worker.isRunning(); }

    // Spring 5.1 and later have these three as defaults.
    @Override public void stop(Runnable done) { stop(); done.run(); }
    @Override public boolean isAutoStartup() { return true; }
    @Override public int getPhase() { return Integer.MAX_VALUE; }
}
