package io.tickonce;

import static org.junit.Assert.assertArrayEquals;
import static org.junit.Assert.assertEquals;
import static org.junit.Assert.assertTrue;

import com.fasterxml.jackson.databind.node.ObjectNode;
import java.io.IOException;
import java.util.Random;
import org.junit.Test;

/** The buffer's arithmetic, past its bound. */
public final class OutputTest {
    /** Each byte follows from its position, so a misplaced one shows. */
    private static byte[] bytesAt(long position, int length) {
        byte[] bytes = new byte[length];
        for (int i = 0; i < length; i++) {
            bytes[i] = (byte) ((position + i) % 251);
        }
        return bytes;
    }

    @Test
    public void bytesKeepTheirPositionsThroughGapsAndNewSessions() throws IOException {
        Random random = new Random(1);
        long end = 7;
        Output output = new Output(end);
        for (int step = 0; step < 300; step++) {
            int length = step == 200 ? Output.MOST_BYTES + 5 : random.nextInt(1 << random.nextInt(23));
            output.write(bytesAt(end, length));
            end += length;
            if (random.nextInt(10) == 0) {
                output.rewind();
            }
            assertTrue(output.unsent() <= Output.MOST_BYTES);

            ObjectNode report = Json.object();
            output.report(report, 1 + random.nextInt(100_000));
            long at = report.get("output_at").asLong();
            byte[] sent = report.has("output") ? report.get("output").binaryValue() : new byte[0];
            assertEquals(end - output.unsent(), at);
            assertArrayEquals(bytesAt(at, sent.length), sent);
            output.acknowledge(at + sent.length, at - random.nextInt(1_000));
        }
    }
}
