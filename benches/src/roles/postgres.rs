//! A throwaway PostgreSQL that writes as durably as a real one.

use std::io;
use std::net::{IpAddr, SocketAddr};

use pgshoal_tests::Postgres;

use super::BENCH;

pub(crate) const MAX_CONNECTIONS: u32 = 700;

pub(super) fn serve(listen: IpAddr) {
    let postgres = Postgres::builder()
        .set("listen_addresses", listen)
        .set("max_connections", MAX_CONNECTIONS)
        .set("shared_buffers", "1GB")
        .set("dynamic_shared_memory_type", "posix")
        .set("fsync", "on")
        .set("full_page_writes", "on")
        .set("max_wal_size", "8GB")
        .set("checkpoint_timeout", "1h")
        .hba(&format!("host {BENCH} {BENCH} all trust"))
        .hba("host all,replication all all reject")
        .start();
    let socket = pgshoal_tests::Address::Unix(postgres.site().socket_path());
    let mut superuser = pgshoal_tests::Login::new("postgres", "postgres").connect(&socket);
    superuser.run(&format!("CREATE ROLE {BENCH} LOGIN"));
    superuser.run(&format!("CREATE DATABASE {BENCH} OWNER {BENCH}"));
    superuser.terminate();
    println!("{}", SocketAddr::new(listen, postgres.port()));
    _ = io::copy(&mut io::stdin(), &mut io::sink());
}
