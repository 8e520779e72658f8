//! The real pgshoal binary.

use std::collections::BTreeMap;
use std::env;
use std::ops::{Deref, DerefMut};
use std::path::{Path, PathBuf};
use std::process::Command;
use std::sync::OnceLock;

use crate::{Address, Certificate, Client, Login, Postgres, Process, Site, wait_until};

const READY: &str = "pgshoal is ready";

/// A running pgshoal, killed when dropped. It derefs to its [`Process`] for the log, signals and memory.
pub struct Pooler {
    process: Process,
    site: Site,
}

impl Pooler {
    /// A pgbouncer.ini that listens on 127.0.0.1 and on a Unix socket, trusts the user `postgres`, and
    /// sends every database (`*`) to `postgres`. All else has its default, so the pool mode is `session`.
    pub fn builder(postgres: &Postgres) -> PoolerBuilder {
        let site = Site::reserve();
        let (port, dir) = (site.port(), site.dir().to_owned());
        let builder = PoolerBuilder {
            site,
            server: format!("host=127.0.0.1 port={}", postgres.port()),
            sections: BTreeMap::new(),
            secrets: BTreeMap::new(),
        };
        builder
            .set("listen_addr", "127.0.0.1")
            .set("listen_port", port)
            .set("unix_socket_dir", dir.display())
            .set("auth_type", "trust")
            .set("auth_file", dir.join("users.txt").display())
            .user("postgres", "")
            .database("*", "")
    }

    /// Runs `pgshoal FILE`. The text should use the site's port and folder.
    pub fn from_config(site: Site, file_name: &str, text: &str) -> Self {
        let path = site.write(file_name, text);
        Self::from_command(site, Command::new(pgshoal_binary()).arg(path))
    }

    /// Runs a command made from [`pgshoal_binary`], and waits until it serves.
    pub fn from_command(site: Site, command: &mut Command) -> Self {
        let mut process = Process::spawn(command, &site.dir().join("pgshoal.log"));
        wait_until(READY, || {
            assert_eq!(process.exit_status(), None, "pgshoal exited");
            process.log().contains(READY)
        });
        Self { process, site }
    }

    pub fn site(&self) -> &Site {
        &self.site
    }

    pub fn port(&self) -> u16 {
        self.site.port()
    }

    pub fn address(&self) -> Address {
        self.site.address()
    }

    pub fn unix_address(&self) -> Address {
        Address::Unix(self.site.socket_path())
    }

    /// A connection as `postgres` to the database `postgres`.
    #[track_caller]
    pub fn connect(&self) -> Client {
        Login::new("postgres", "postgres").connect(&self.address())
    }
}

impl Deref for Pooler {
    type Target = Process;

    fn deref(&self) -> &Process {
        &self.process
    }
}

impl DerefMut for Pooler {
    fn deref_mut(&mut self) -> &mut Process {
        &mut self.process
    }
}

/// Setting a key again replaces its value.
pub struct PoolerBuilder {
    site: Site,
    server: String,
    sections: BTreeMap<&'static str, BTreeMap<String, String>>,
    secrets: BTreeMap<String, String>,
}

impl PoolerBuilder {
    pub fn site(&self) -> &Site {
        &self.site
    }

    /// A key of `[pgbouncer]`.
    pub fn set(self, key: &str, value: impl ToString) -> Self {
        self.entry("pgbouncer", key, &value.to_string())
    }

    /// Accepts TLS from clients, with this certificate.
    pub fn client_tls(self, sslmode: &str, certificate: &Certificate) -> Self {
        self.set("client_tls_sslmode", sslmode)
            .set("client_tls_cert_file", certificate.cert_file().display())
            .set("client_tls_key_file", certificate.key_file().display())
    }

    /// Sets `key` to the path of a new file with this text, named after the key.
    pub fn file(self, key: &str, text: &str) -> Self {
        let path = self.site.write(key, text);
        self.set(key, path.display())
    }

    /// Lets this text, as `auth_hba_file`, decide who logs in.
    pub fn hba(self, text: &str) -> Self {
        self.set("auth_type", "hba").file("auth_hba_file", text)
    }

    /// An entry of `[databases]`: the server's host and port, then `options`.
    pub fn database(self, name: &str, options: &str) -> Self {
        let value = format!("{} {options}", self.server);
        self.entry("databases", name, value.trim_end())
    }

    /// Any line of any section.
    pub fn entry(mut self, section: &'static str, key: &str, value: &str) -> Self {
        self.sections.entry(section).or_default().insert(key.to_owned(), value.to_owned());
        self
    }

    /// Takes a line out, such as the `*` of `[databases]`.
    pub fn without(mut self, section: &'static str, key: &str) -> Self {
        self.sections.entry(section).or_default().remove(key);
        self
    }

    /// A line of the `auth_file`.
    pub fn user(mut self, name: &str, secret: &str) -> Self {
        self.secrets.insert(name.to_owned(), secret.to_owned());
        self
    }

    /// Writes the files without starting anything, and returns the path of the ini.
    pub fn write(&self) -> PathBuf {
        let quote = |text: &str| format!("\"{}\"", text.replace('"', "\"\""));
        let users = self.secrets.iter().map(|(name, secret)| format!("{} {}\n", quote(name), quote(secret)));
        self.site.write("users.txt", &users.collect::<String>());
        let mut ini = String::new();
        for (section, entries) in &self.sections {
            ini += &format!("[{section}]\n");
            ini.extend(entries.iter().map(|(key, value)| format!("{key} = {value}\n")));
        }
        self.site.write("pgbouncer.ini", &ini)
    }

    pub fn start(self) -> Pooler {
        self.start_with(&mut Command::new(pgshoal_binary()))
    }

    /// For a pgshoal with an environment or a user of its own.
    pub fn start_with(self, command: &mut Command) -> Pooler {
        let path = self.write();
        Pooler::from_command(self.site, command.arg(path))
    }
}

/// `$PGSHOAL_BIN`, or else a debug build made once per process, so that it is never stale.
pub fn pgshoal_binary() -> &'static Path {
    static PATH: OnceLock<PathBuf> = OnceLock::new();
    PATH.get_or_init(|| match env::var_os("PGSHOAL_BIN").filter(|path| !path.is_empty()) {
        Some(path) => path.into(),
        None => build(),
    })
}

fn build() -> PathBuf {
    let mut cargo = Command::new(env!("CARGO"));
    cargo.args(["build", "-p", "pgshoal", "--message-format=json-render-diagnostics"]);
    let output = cargo.current_dir(env!("CARGO_MANIFEST_DIR")).output().expect("start cargo");
    assert!(output.status.success(), "cargo build failed:\n{}", String::from_utf8_lossy(&output.stderr));
    let messages = String::from_utf8_lossy(&output.stdout);
    let (_, rest) = messages.rsplit_once(r#""executable":""#).expect("cargo names the executable");
    rest.split('"').next().unwrap_or(rest).into()
}
