package io.tickonce;

import java.net.InetAddress;
import java.net.UnknownHostException;

/** This machine and process, as listings show them. */
final class Host {
    static final String NAME = name();
    static final String PROCESS = NAME + ":" + ProcessHandle.current().pid();

    private Host() {
    }

    private static String name() {
        try {
            return InetAddress.getLocalHost().getHostName();
        } catch (UnknownHostException e) {
            return System.getenv().getOrDefault("HOSTNAME", "unknown");
        }
    }
}
