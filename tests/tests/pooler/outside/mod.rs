//! Logins that depend on the machine around the pooler: directories, PAM, user names, files and commands.

mod directory;
mod ldap;
mod pam;
mod passwords;
mod reload;

use pgshoal_tests::{Login, Pooler, PoolerBuilder, Postgres};

const ADMITTED: &str = "admitted";
const REFUSED: &str = "28000";
const WRONG_PASSWORD: &str = "28P01";
const CANNOT_CHECK: &str = "08006";

/// Logs verbosely, lets clients in by these HBA lines, and serves every database name as `postgres`.
fn pooler_with_rules(postgres: &Postgres, rules: &str) -> PoolerBuilder {
    let pooler = Pooler::builder(postgres).database("*", "dbname=postgres user=postgres");
    pooler.hba(rules).set("verbose", 2).set("workers", 2)
}

/// [`ADMITTED`] if the client can run a query, or else the code of its error.
#[track_caller]
fn attempt(pooler: &Pooler, database: &str, user: &str, password: &str) -> String {
    match Login::new(user, database).password(password).try_connect(&pooler.address()) {
        Ok(mut client) => client.value(&format!("select '{ADMITTED}'")),
        Err(error) => error.code,
    }
}

#[track_caller]
fn assert_not_logged(pooler: &Pooler, secrets: &[&str]) {
    let log = pooler.log();
    secrets.iter().for_each(|secret| assert!(!log.contains(secret), "the log has {secret:?}"));
}
