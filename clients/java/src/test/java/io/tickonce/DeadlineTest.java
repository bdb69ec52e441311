package io.tickonce;

import static org.junit.Assert.assertFalse;
import static org.junit.Assert.assertThrows;
import static org.junit.Assert.assertTrue;

import java.nio.channels.spi.AbstractInterruptibleChannel;
import java.util.concurrent.Semaphore;
import org.junit.Test;

/** When a thread is interrupted, and when it is not. */
public final class DeadlineTest {
    /** As a file on a disk that hangs: closing it waits for the read under way. */
    private static final class Hanging extends AbstractInterruptibleChannel {
        private final Semaphore closing = new Semaphore(0);
        private final Semaphore recovered = new Semaphore(0);

        void readUnder(Deadline deadline) {
            deadline.begin();
            begin();
            deadline.move(Time.in(200), "timeout");
            recovered.acquireUninterruptibly();
        }

        @Override
        protected void implCloseChannel() {
            closing.release();
            recovered.acquireUninterruptibly();
        }
    }

    @Test(timeout = 30_000)
    public void anInterruptThatBlocksHoldsUpNoOtherDeadline() throws InterruptedException {
        Hanging file = new Hanging();
        Threads.daemon("reader", () -> file.readUnder(new Deadline())).start();
        try {
            file.closing.acquire();
            Deadline other = new Deadline();
            other.begin();
            other.move(Time.in(200), "lease_lost");
            assertThrows(InterruptedException.class, () -> Thread.sleep(10_000));
        } finally {
            file.recovered.release(2);
        }
    }

    @Test
    public void aLateAnswerDoesNotReviveALease() {
        Deadline deadline = new Deadline();
        deadline.stop("lease_lost");
        assertFalse(deadline.move(Time.in(60_000), "timeout"));
        assertTrue(deadline.hasPassed());
        assertFalse(deadline.begin());
    }

    @Test
    public void workThatHasEndedIsNotInterrupted() {
        Deadline deadline = new Deadline();
        deadline.begin();
        deadline.end();
        deadline.stop("cancelled");
        assertFalse(deadline.hasPassed());
        assertFalse(Thread.interrupted());
    }
}
