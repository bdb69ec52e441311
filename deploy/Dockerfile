# From the top of the repository: docker build --file deploy/Dockerfile --tag tickonce .

FROM rust:1.94-slim-bookworm AS build
WORKDIR /source
COPY Cargo.toml Cargo.lock README.md LICENSE-APACHE LICENSE-MIT ./
COPY crates crates
COPY dev dev
RUN cargo install --locked --path crates/tickonce-cli --root /installed

# Jobs need a shell. Certificates are for TLS to stores, webhooks and HTTP jobs, and curl for the health check.
FROM debian:bookworm-slim
RUN apt-get update \
    && apt-get install --yes --no-install-recommends ca-certificates curl \
    && rm -rf /var/lib/apt/lists/* \
    && useradd --uid 10001 --user-group --create-home --home-dir /var/lib/tickonce tickonce
COPY --from=build /installed/bin/tickonce /usr/local/bin/

# By number, so that Kubernetes can tell that it is not root.
USER 10001:10001
WORKDIR /var/lib/tickonce
ENV TICKONCE_LISTEN=0.0.0.0:8421
EXPOSE 8421
HEALTHCHECK --timeout=5s --start-period=60s CMD ["curl", "--fail", "--silent", "http://127.0.0.1:8421/healthz"]

# With no shell or init program before it: as PID 1, `serve` reaps orphans and passes signals on.
ENTRYPOINT ["tickonce"]
CMD ["serve", "/etc/tickonce/jobs.toml"]
