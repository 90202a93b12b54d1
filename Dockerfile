FROM rust:1.95-bookworm AS build
WORKDIR /source
COPY . .
RUN --mount=type=cache,target=/usr/local/cargo/registry \
    --mount=type=cache,target=/source/target \
    cargo build --release --locked --bin flashmart --bin flashmart-lab \
    && cp target/release/flashmart target/release/flashmart-lab /usr/local/bin/

FROM debian:bookworm-slim AS base
# curl is for the health check.
RUN apt-get update \
    && apt-get install --yes --no-install-recommends ca-certificates curl \
    && rm -rf /var/lib/apt/lists/* \
    && useradd --uid 10001 --create-home flashmart \
    && install --directory --owner flashmart /secrets
COPY --from=build /usr/local/bin/flashmart /usr/local/bin/
WORKDIR /home/flashmart

# The experiments start their own MySQL and Redis.
FROM base AS lab
RUN apt-get update \
    && apt-get install --yes --no-install-recommends mariadb-server-core mariadb-client-core redis-server wrk \
    && rm -rf /var/lib/apt/lists/*
COPY --from=build /usr/local/bin/flashmart-lab /usr/local/bin/
USER flashmart
ENTRYPOINT ["flashmart-lab"]
CMD ["run", "all", "--out", "lab-results"]

FROM base AS shop
USER flashmart
ENV FLASHMART_BIND=0.0.0.0:8080
EXPOSE 8080
HEALTHCHECK --interval=5s --start-period=30s CMD ["curl", "--fail", "--silent", "http://127.0.0.1:8080/health/ready"]
ENTRYPOINT ["flashmart"]
CMD ["serve"]
