//! The process as an operator meets it: command line, signals, reloads, logs and systemd.

mod check;
mod command_line;
mod kubernetes;
mod logs;
mod reload;
mod systemd;

use std::ffi::OsStr;
use std::fs;
use std::path::{Path, PathBuf};
use std::process::{Command, Stdio};

use pgshoal_tests::{Certificate, Client, Login, Pooler, Site, pgshoal_binary, wait_until};

const READY: &str = "pgshoal is ready";

/// A pgshoal with no server behind it, where `admin` has the console. Later lines replace earlier ones.
fn write_ini(site: &Site, lines: &str) -> PathBuf {
    let (port, folder) = (site.port(), site.dir().display());
    let users = site.write("users.txt", "\"admin\" \"\"\n");
    let common = format!(
        "[pgbouncer]\nlisten_addr = 127.0.0.1\nlisten_port = {port}\nunix_socket_dir = {folder}\nworkers = 2\n\
         auth_type = trust\nauth_file = {}\nadmin_users = admin\n",
        users.display()
    );
    site.write("pgbouncer.ini", &(common + &lines.replace("FOLDER", &folder.to_string())))
}

fn pgshoal<S: AsRef<OsStr>>(arguments: impl IntoIterator<Item = S>) -> Command {
    let mut command = Command::new(pgshoal_binary());
    command.args(arguments);
    command
}

fn start(lines: &str) -> Pooler {
    let site = Site::reserve();
    let ini = write_ini(&site, lines);
    Pooler::from_command(site, &mut pgshoal([ini]))
}

/// The status, stdout and stderr. It returns only when nobody holds those open any more.
fn run(command: &mut Command) -> (i32, String, String) {
    let output = command.output().unwrap();
    let text = |bytes| String::from_utf8(bytes).unwrap();
    (output.status.code().unwrap(), text(output.stdout), text(output.stderr))
}

#[track_caller]
fn admin(site: &Site) -> Client {
    Login::new("admin", "pgbouncer").connect(&site.address())
}

#[track_caller]
fn setting(admin: &mut Client, key: &str) -> String {
    admin.run("show config").rows().into_iter().find(|row| row[0] == key).expect(key)[1].clone()
}

fn tls_lines(certificate: &Certificate) -> String {
    let (cert, key) = (certificate.cert_file(), certificate.key_file());
    let (cert, key) = (cert.display(), key.display());
    format!("client_tls_sslmode = allow\nclient_tls_cert_file = {cert}\nclient_tls_key_file = {key}\n")
}

fn serves(pooler: &Pooler, pem: &str) -> bool {
    let address = format!("127.0.0.1:{}", pooler.port());
    let arguments = ["s_client", "-starttls", "postgres", "-connect", &address];
    let output = Command::new("openssl").args(arguments).stdin(Stdio::null()).output().unwrap();
    String::from_utf8_lossy(&output.stdout).contains(pem)
}

/// Leaves a line with this name in the log.
fn knock(site: &Site, stranger: &str) {
    assert!(Login::new(stranger, "shop").try_connect(&site.address()).is_err());
}

fn read(path: &Path) -> String {
    String::from_utf8_lossy(&fs::read(path).unwrap_or_default()).into_owned()
}

#[track_caller]
fn wait_for_text(path: &Path, text: &str) {
    wait_until(&format!("{} has {text:?}", path.display()), || read(path).contains(text));
}
