//! Runs each real driver's scenarios through pgshoal. `make test-drivers` installs them first.

mod churn;
mod driver;
mod stage;

use driver::{Driver, installed};

fn python(script: &str, statement_names: &'static str) -> Driver {
    Driver::new(installed("python/bin/python"), statement_names).argument(format!("python/{script}"))
}

fn node(script: &str, statement_names: &'static str) -> Driver {
    Driver::new("node", statement_names).argument(format!("node/{script}"))
}

fn rust(driver: &str, statement_names: &'static str) -> Driver {
    Driver::new(installed("rust/debug/pgshoal-rust-drivers"), statement_names).argument(driver)
}

#[test]
fn psql() {
    Driver::new("bash", "s{}").argument("shell/psql.sh").check();
}

#[test]
fn pgbench() {
    Driver::new("bash", "P_{}").argument("shell/pgbench.sh").check();
}

#[test]
fn psycopg() {
    python("with_psycopg.py", "_pg3_{}").variable("PSYCOPG_IMPL", "binary").check();
}

/// Before libpq 17, it evicts with DEALLOCATE instead of Close.
#[test]
fn psycopg_with_the_systems_libpq() {
    python("with_psycopg.py", "_pg3_{}").variable("PSYCOPG_IMPL", "python").check();
}

#[test]
fn asyncpg() {
    python("with_asyncpg.py", "__asyncpg_stmt_{}__").check();
}

#[test]
fn pgjdbc() {
    let java = Driver::new("java", "S_{}").argument("-XX:TieredStopAtLevel=1");
    let folder = installed("java");
    java.variable("CLASSPATH", format!("{0}/classes:{0}/pgjdbc.jar", folder.display()))
        .argument("WithPgjdbc")
        .check();
}

#[test]
fn node_postgres() {
    node("with-node-postgres.js", "s{}").check();
}

/// Its statement names are random, so nobody else can have them.
#[test]
fn postgres_js_3() {
    node("with-postgres-js.js", "s{}").variable("PACKAGE", "postgres-3").check();
}

#[test]
fn postgres_js_4() {
    node("with-postgres-js.js", "s{}").variable("PACKAGE", "postgres").check();
}

#[test]
fn tokio_postgres() {
    rust("tokio-postgres", "s{}").check();
}

#[test]
fn sqlx() {
    rust("sqlx", "sqlx_s_{}").check();
}
