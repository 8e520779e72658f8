//! psql, as a client with libpq's TLS and authentication.

use std::fmt::Display;
use std::path::PathBuf;
use std::process::Command;

use crate::{Certificate, DEADLINE, Postgres};

/// Connects to 127.0.0.1 under the name `localhost`, and takes nothing from the environment or a home folder.
#[derive(Clone, Debug)]
pub struct Psql {
    program: PathBuf,
    parameters: String,
}

impl Psql {
    /// `postgres` is only where the program comes from.
    pub fn new(postgres: &Postgres, port: u16, user: &str, database: &str) -> Self {
        let parameters = "host=localhost hostaddr=127.0.0.1 gssencmode=disable".to_owned();
        let absent = postgres.site().dir().join("absent");
        let psql = Self { program: postgres.bin("psql"), parameters };
        let files = ["passfile", "sslcert", "sslkey", "sslrootcert", "sslcrl"];
        let psql = files.into_iter().fold(psql, |psql, key| psql.with(key, absent.display()));
        psql.with("connect_timeout", DEADLINE.as_secs())
            .with("port", port)
            .with("user", user)
            .with("dbname", database)
    }

    /// Any parameter of libpq. The last value counts.
    pub fn with(mut self, key: &str, value: impl Display) -> Self {
        let value = value.to_string().replace('\\', "\\\\").replace('\'', "\\'");
        self.parameters += &format!(" {key}='{value}'");
        self
    }

    pub fn with_certificate(self, certificate: &Certificate) -> Self {
        self.with("sslcert", certificate.cert_file().display())
            .with("sslkey", certificate.key_file().display())
    }

    /// The rows, with `|` between columns, or else all that psql says of the failure.
    pub fn run(&self, sql: &str) -> Result<String, String> {
        let mut command = Command::new(&self.program);
        command.env_clear().envs(std::env::var_os("LD_LIBRARY_PATH").map(|path| ("LD_LIBRARY_PATH", path)));
        let output = command.args(["-XAtw", "-c", sql, "-d", &self.parameters]).output().expect("start psql");
        let text = |bytes| String::from_utf8_lossy(bytes).trim_end().to_owned();
        if output.status.success() { Ok(text(&output.stdout)) } else { Err(text(&output.stderr)) }
    }
}
