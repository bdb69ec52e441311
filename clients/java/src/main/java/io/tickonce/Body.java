package io.tickonce;

import java.net.http.HttpResponse.BodySubscriber;
import java.net.http.HttpResponse.BodySubscribers;
import java.net.http.HttpTimeoutException;
import java.nio.ByteBuffer;
import java.util.List;
import java.util.concurrent.CompletableFuture;
import java.util.concurrent.CompletionStage;
import java.util.concurrent.Flow;
import java.util.concurrent.Future;

/**
 * Reads an answer's body by a deadline. A request's own timeout ends with the headers, and
 * {@code sendAsync} would depend on the common pool, which a job may have filled.
 */
final class Body implements BodySubscriber<byte[]> {
    private final BodySubscriber<byte[]> bytes = BodySubscribers.ofByteArray();
    private final CompletableFuture<byte[]> result = new CompletableFuture<>();
    private final long deadline;
    private final boolean hangUp;

    /** With {@code hangUp} the body is left unread, which is the only way to close a connection. */
    Body(long deadline, boolean hangUp) {
        this.deadline = deadline;
        this.hangUp = hangUp;
    }

    @Override
    public void onSubscribe(Flow.Subscription subscription) {
        if (hangUp) {
            result.complete(new byte[0]);
            subscription.cancel();
            return;
        }
        Future<?> timer = Threads.at(deadline, () -> {
            if (result.completeExceptionally(new HttpTimeoutException("the answer broke off"))) {
                subscription.cancel();
            }
        });
        result.whenComplete((all, error) -> timer.cancel(false));
        bytes.getBody().thenAccept(result::complete);
        bytes.onSubscribe(subscription);
    }

    @Override
    public void onNext(List<ByteBuffer> buffers) {
        bytes.onNext(buffers);
    }

    @Override
    public void onError(Throwable error) {
        result.completeExceptionally(error);
    }

    @Override
    public void onComplete() {
        bytes.onComplete();
    }

    @Override
    public CompletionStage<byte[]> getBody() {
        return result;
    }
}
