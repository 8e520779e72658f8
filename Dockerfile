FROM rust:1-slim-trixie AS build
WORKDIR /source
COPY . .
RUN cargo build --release --locked --package pgshoal

FROM debian:trixie-slim
# For LDAP over TLS, and for server_tls_ca_file.
COPY --from=build /etc/ssl/certs/ca-certificates.crt /etc/ssl/certs/
COPY --from=build /source/target/release/pgshoal /usr/local/bin/
RUN useradd --uid 10001 --no-create-home --shell /usr/sbin/nologin pgshoal
USER 10001:10001
# The environment comes before a file, so this holds for a mounted configuration too.
ENV PGSHOAL_LISTEN_ADDR="*"
EXPOSE 6432
# SIGINT lets transactions finish. SIGTERM would wait for clients that may never leave.
STOPSIGNAL SIGINT
ENTRYPOINT ["pgshoal"]
