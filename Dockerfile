FROM rust:1.95-bookworm AS build
# It writes the list of crates into the binary, where SBOM tools and scanners find it.
RUN cargo install --locked cargo-auditable@0.7.7
WORKDIR /src
COPY Cargo.toml Cargo.lock ./
COPY benches benches
COPY examples examples
COPY src src
RUN cargo auditable build --locked --release

# The image holds the binary, the libraries that it links, and the public roots for an HTTPS trace collector.
# The NVCA operator starts it as /usr/bin/webhook-server.
RUN install -D target/release/nvca-webhook /image/usr/bin/nvca-webhook \
    && ln -s nvca-webhook /image/usr/bin/webhook-server \
    && ldd target/release/nvca-webhook > libraries \
    && ! grep 'not found' libraries \
    && cp --parents --dereference $(grep -o '/[^ ]*' libraries) /etc/ssl/certs/ca-certificates.crt /image

FROM scratch
COPY --from=build /image /
COPY LICENSE /usr/share/doc/nvca-webhook/LICENSE
LABEL org.opencontainers.image.title="nvca-webhook" org.opencontainers.image.licenses="Apache-2.0"
# For how many milliseconds the allocator keeps freed memory. Its default of a second adds 40 MiB to the peak of a flood.
ENV MIMALLOC_PURGE_DELAY=10
USER 65532:65532
# No ENTRYPOINT: the operator passes the program's path as the first argument.
CMD ["/usr/bin/nvca-webhook", "--help"]
