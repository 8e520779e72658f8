//! Pgpool-II's password file as `auth_file`.

use std::process::Command;

use pgshoal_tests::{Login, Pooler, Postgres, pgshoal_binary};
use postgres_protocol::password::md5;

use crate::support::{assert_fatal, refusal_to_start};

const PASSWORD: &str = r"a:b\c d";

#[test]
fn its_entries_log_in_to_the_pooler_and_on_to_the_server() {
    let postgres = Postgres::builder().hba("host all hashed,text,bare all md5").start();
    let hash = md5(PASSWORD.as_bytes(), "hashed");
    let users = [("hashed", &*hash), ("text", PASSWORD), ("bare", PASSWORD)];
    for (user, stored) in users {
        postgres.connect().run(&format!("create role {user} login password '{stored}'"));
    }
    let escaped = r"a\:b\\c d";
    let file = format!("hashed:{hash}\r\ntext:TEXT{escaped}\r\nbare:{escaped}");
    let pooler = Pooler::builder(&postgres).set("auth_type", "md5").file("auth_file", &file).start();
    for (user, _) in users {
        let login = |password: &str| Login::new(user, "postgres").password(password);
        assert_eq!(login(PASSWORD).connect(&pooler.address()).value("select session_user"), user);
        for wrong in [&hash, &format!("TEXT{PASSWORD}"), "a"] {
            assert_fatal(&login(wrong).attempt(&pooler.address()).1, "28P01");
        }
    }
}

#[test]
fn an_aes_entry_stops_the_start_and_says_why() {
    let pooler = Pooler::builder(&Postgres::start()).file("auth_file", "a:TEXTa\nb:AESc2VzYW1l\n");
    let log = refusal_to_start(Command::new(pgshoal_binary()).arg(pooler.write()));
    assert!(
        log.contains("auth_file:2: password: AES entries are not read") && !log.contains("c2VzYW1l"),
        "{log}"
    );
}
