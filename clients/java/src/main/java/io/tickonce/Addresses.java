package io.tickonce;

import java.net.URI;
import java.net.URISyntaxException;
import java.util.List;
import java.util.concurrent.atomic.AtomicReference;

/** The nodes of one cluster. All calls keep to one of them until it fails. */
final class Addresses {
    private static final long ROUND_MS = 250;

    private final List<URI> all;
    private final AtomicReference<URI> current;

    Addresses(List<String> urls) {
        all = urls.stream().map(String::strip).filter(url -> !url.isEmpty()).map(Addresses::parse).distinct().toList();
        if (all.isEmpty()) {
            throw new IllegalArgumentException("give at least one address");
        }
        current = new AtomicReference<>(all.get(0));
    }

    /** The errors quote nothing, since a wrong address may hold a secret. */
    private static URI parse(String url) {
        try {
            URI uri = new URI(url.replaceAll("/+$", ""));
            boolean isHttp = "http".equalsIgnoreCase(uri.getScheme()) || "https".equalsIgnoreCase(uri.getScheme());
            if (isHttp && uri.getHost() != null && uri.getRawUserInfo() == null
                    && uri.getRawQuery() == null && uri.getRawFragment() == null) {
                return uri;
            }
        } catch (URISyntaxException e) {
            throw new IllegalArgumentException("an address is not a URL: " + e.getReason());
        }
        throw new IllegalArgumentException("write each address as http://HOST:PORT or https://HOST/PREFIX");
    }

    URI current() {
        return current.get();
    }

    /** Moves on only once, however many calls have seen this address fail. */
    void leave(URI failed) {
        current.compareAndSet(failed, all.get((all.indexOf(failed) + 1) % all.size()));
    }

    Retries retries() {
        return new Retries();
    }

    @Override
    public String toString() {
        return all.toString();
    }

    /** Paces one caller's attempts: the next address at once, and the next round after a pause. */
    final class Retries {
        private long failures;
        private long nextRound = Time.now();

        /** Counts a failure, and gives the milliseconds to wait before the next attempt. */
        long pause() {
            if (++failures % all.size() != 0) {
                return 0;
            }
            long pause = Time.until(nextRound);
            nextRound = Time.in(pause + ROUND_MS);
            return pause;
        }

        boolean hasTriedAll() {
            return failures >= all.size();
        }
    }
}
