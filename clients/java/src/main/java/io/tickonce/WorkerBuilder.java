package io.tickonce;

import com.fasterxml.jackson.databind.JsonNode;
import com.fasterxml.jackson.databind.node.ObjectNode;
import java.lang.System.Logger.Level;
import java.time.Duration;
import java.util.ArrayList;
import java.util.Collection;
import java.util.Collections;
import java.util.HashMap;
import java.util.IdentityHashMap;
import java.util.List;
import java.util.Map;
import java.util.Set;
import java.util.function.UnaryOperator;

/** What a {@link Worker} runs, and its settings. Maps of keys are spelt as in the jobs file. */
public final class WorkerBuilder {
    private static final System.Logger LOG = System.getLogger(WorkerBuilder.class.getName());
    /** Far below a Rust node's, since each run takes a thread. */
    private static final int DEFAULT_CAPACITY = 32;
    /** Ends within the 30 s that Kubernetes gives a process. */
    private static final long DEFAULT_DRAIN_MS = 25_000;

    private final Client client;
    private final ObjectNode settings = Json.object().put("capacity", DEFAULT_CAPACITY);
    private final ObjectNode labels = settings.putObject("labels");
    private final ObjectNode lanes = settings.putObject("lanes");
    private final Set<Object> beans = Collections.newSetFromMap(new IdentityHashMap<>());
    private final List<AnnotatedMethod> methods = new ArrayList<>();
    private final List<Declared> declared = new ArrayList<>();
    private UnaryOperator<String> placeholders = UnaryOperator.identity();
    private long drainMs = DEFAULT_DRAIN_MS;

    private record Declared(String name, boolean isJob, JsonNode keys, Handler handler, String origin) {
    }

    WorkerBuilder(Client client) {
        this.client = client;
        name(Host.NAME);
    }

    /**
     * {@return this, with the jobs and tasks of an object}
     *
     * @param bean has at least one method with {@link Job} or {@link Task}, of its own or inherited
     */
    public WorkerBuilder register(Object bean) {
        List<AnnotatedMethod> found = AnnotatedMethod.allOf(bean);
        if (found.isEmpty()) {
            throw new IllegalArgumentException(bean.getClass().getName() + " has no method with @Job or @Task");
        }
        if (beans.add(bean)) {
            methods.addAll(found);
        }
        return this;
    }

    /**
     * {@return this, with the jobs and tasks of those objects that have any}
     *
     * @param candidates such as all the beans of a container
     */
    public WorkerBuilder registerAll(Collection<?> candidates) {
        for (Object bean : candidates) {
            try {
                if (bean != null && beans.add(bean)) {
                    methods.addAll(AnnotatedMethod.allOf(bean));
                }
            } catch (NoClassDefFoundError e) {
                // A library's bean may have methods for an optional dependency that is absent.
                LOG.log(Level.WARNING, bean.getClass().getName() + " cannot be searched for jobs: " + e);
            }
        }
        return this;
    }

    /**
     * {@return this, with a job that has no annotation}
     *
     * @param name the job's name
     * @param keys such as {@code Map.of("cron", cron, "retry", Map.of("attempts", 3))}
     * @param handler its code
     */
    public WorkerBuilder job(String name, Map<String, ?> keys, Handler handler) {
        declared.add(new Declared(name, true, client.json().write("map of keys", keys), handler, "job()"));
        return this;
    }

    /**
     * {@return this, with a handler of tasks that has no annotation}
     *
     * @param name the handler's name
     * @param keys its policy
     * @param handler its code
     */
    public WorkerBuilder task(String name, Map<String, ?> keys, Handler handler) {
        declared.add(new Declared(name, false, client.json().write("map of keys", keys), handler, "task()"));
        return this;
    }

    /**
     * {@return this, with a lane}
     *
     * @param name what jobs give as their {@link Job#lane}
     * @param keys such as {@code Map.of("limit", 1, "scope", "cluster")}
     */
    public WorkerBuilder lane(String name, Map<String, ?> keys) {
        lanes.set(name, client.json().write("map of keys", keys));
        return this;
    }

    /**
     * {@return this, with a way to fill in placeholders}
     *
     * @param resolver is given each text of each annotation. A key whose text becomes empty is left out
     */
    public WorkerBuilder placeholders(UnaryOperator<String> resolver) {
        placeholders = resolver;
        return this;
    }

    /**
     * {@return this, with a name}
     *
     * @param name the worker's name among the nodes; the host's by default
     */
    public WorkerBuilder name(String name) {
        settings.put("name", name);
        return this;
    }

    /**
     * {@return this, with a label, which {@link Job#on} can ask for as {@code key=value}}
     *
     * @param key the label's name
     * @param value its value
     */
    public WorkerBuilder label(String key, String value) {
        labels.put(key, value);
        return this;
    }

    /**
     * {@return this, with a capacity}
     *
     * @param runs the most at once; 32 by default
     */
    public WorkerBuilder capacity(int runs) {
        settings.put("capacity", runs);
        return this;
    }

    /**
     * {@return this, with a lease}
     *
     * @param lease how long the worker may be silent before its runs are lost; 60 s by default
     */
    public WorkerBuilder lease(Duration lease) {
        settings.put("lease", Time.text(lease));
        return this;
    }

    /**
     * {@return this, with a retention}
     *
     * @param retention how long runs stay in the history; 30 days by default
     */
    public WorkerBuilder retention(Duration retention) {
        settings.put("retention", Time.text(retention));
        return this;
    }

    /**
     * {@return this, with a drain}
     *
     * @param drain how long {@link Worker#close} lets runs go on; 25 s by default
     */
    public WorkerBuilder drain(Duration drain) {
        drainMs = Time.millis(drain);
        return this;
    }

    /**
     * Declares the jobs, and returns once the cluster has stored them.
     *
     * @return the worker, which is at work
     * @throws IllegalArgumentException if a name is taken twice, or a method cannot be a handler
     * @throws TickonceException if the server refuses a key or the token, or cannot be reached
     */
    public Worker start() {
        List<Declared> all = new ArrayList<>(declared);
        methods.forEach(method -> all.add(declare(method)));

        ObjectNode declaration = settings.deepCopy();
        ObjectNode jobs = declaration.putObject("jobs");
        ObjectNode tasks = declaration.putObject("handlers");
        Map<String, String> origins = new HashMap<>();
        Map<String, Handler> handlers = new HashMap<>();
        for (Declared one : all) {
            String other = origins.put(one.name(), one.origin());
            if (other != null) {
                throw new IllegalArgumentException(
                        other + " and " + one.origin() + " are both named \"" + one.name() + "\"");
            }
            handlers.put(one.name(), one.handler());
            (one.isJob() ? jobs : tasks).set(one.name(), one.keys());
        }

        Worker worker = new Worker(client.api(), declaration, new Runs(handlers, client.json()), drainMs);
        try {
            worker.start();
        } catch (InterruptedException e) {
            throw TickonceException.interrupted(e);
        }
        return worker;
    }

    private Declared declare(AnnotatedMethod method) {
        try {
            ObjectNode keys = Keys.of(method.annotation(), placeholders);
            String name = keys.has("name") ? keys.remove("name").asText() : method.defaultName();
            return new Declared(name, method.annotation() instanceof Job, keys, method.handler(), method.toString());
        } catch (IllegalArgumentException e) {
            throw new IllegalArgumentException(method + ": " + e.getMessage(), e);
        }
    }
}
