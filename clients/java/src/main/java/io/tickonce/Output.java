package io.tickonce;

import com.fasterxml.jackson.databind.node.ObjectNode;
import java.util.Arrays;

/** A run's output, kept until the store has it. Positions count over all starts of the run. */
final class Output {
    static final int MOST_BYTES = 16 << 20;

    /** Holds the bytes from {@code start} to {@code end}, the first of them at {@code offset}. */
    private byte[] buffer = new byte[0];
    private int offset;
    private long start;
    private long end;
    private long next;

    Output(long position) {
        start = position;
        end = position;
        next = position;
    }

    /** Drops the oldest bytes if there is no room, which leaves a gap. */
    synchronized void write(byte[] bytes) {
        int length = Math.min(bytes.length, MOST_BYTES);
        long newEnd = end + bytes.length;
        int kept = (int) Math.min(end - start, MOST_BYTES - length);
        offset += (int) (end - start) - kept;
        if (offset + kept + length > buffer.length) {
            // The spare room keeps a full buffer from being copied for every write.
            buffer = Arrays.copyOfRange(buffer, offset, offset + (kept + length) * 5 / 4 + 256);
            offset = 0;
        }
        System.arraycopy(bytes, bytes.length - length, buffer, offset + kept, length);
        start = newEnd - length - kept;
        end = newEnd;
        next = Math.max(next, start);
    }

    synchronized int unsent() {
        return (int) (end - next);
    }

    /** Puts the position and up to {@code most} bytes into a report, and says whether that is all. */
    synchronized boolean report(ObjectNode report, int most) {
        int length = Math.min(unsent(), most);
        report.put("output_at", next);
        if (length > 0) {
            int from = offset + (int) (next - start);
            report.put("output", Arrays.copyOfRange(buffer, from, from + length));
        }
        return length == unsent();
    }

    synchronized void acknowledge(long received, long stored) {
        long newStart = Math.max(start, Math.min(stored, end));
        offset += (int) (newStart - start);
        start = newStart;
        next = Math.max(start, Math.min(received, end));
    }

    /** For a new session, whose node has only what was stored. */
    synchronized void rewind() {
        next = start;
    }
}
