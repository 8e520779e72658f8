//! Finds PostgreSQL's programs and makes data folders.

use std::hash::{DefaultHasher, Hash, Hasher};
use std::os::unix::fs::{PermissionsExt, chown};
use std::os::unix::process::CommandExt;
use std::path::{Path, PathBuf};
use std::process::Command;
use std::sync::OnceLock;
use std::{env, fs, io};

use tempfile::TempDir;

/// PostgreSQL refuses to run as root, so root runs it as `nobody`.
const NOBODY: u32 = 65_534;

const INITDB_ARGUMENTS: [&str; 6] =
    ["--username=postgres", "--auth=trust", "--encoding=UTF8", "--locale=C", "--no-sync", "--wal-segsize=1"];

pub(super) fn program(name: &str) -> PathBuf {
    static DIR: OnceLock<PathBuf> = OnceLock::new();
    DIR.get_or_init(find_programs).join(name)
}

/// A command for a server program, run by a user that PostgreSQL accepts.
pub(super) fn server_command(name: &str, dir: &Path) -> Command {
    let mut command = Command::new(program(name));
    command.current_dir(dir);
    if is_root() {
        command.uid(NOBODY).gid(NOBODY);
    }
    command
}

/// Makes `data` a fresh data folder, and lets the server write beside it.
pub(super) fn create_data_dir(data: &Path) {
    static TEMPLATE: OnceLock<PathBuf> = OnceLock::new();
    give_to_server(data.parent().expect("a parent folder")).expect("hand the folder to PostgreSQL");
    copy_tree(TEMPLATE.get_or_init(template), data, give_to_server).expect("copy the template cluster");
}

/// PostgreSQL wants a key to be its own, and nobody else's to read.
pub(super) fn make_private(file: &Path) {
    fs::set_permissions(file, fs::Permissions::from_mode(0o600)).expect("make a file private");
    give_to_server(file).expect("hand a file to PostgreSQL");
}

fn find_programs() -> PathBuf {
    if let Some(dir) = env::var_os("PG_BIN").filter(|dir| !dir.is_empty()).map(PathBuf::from) {
        assert!(has_server(&dir), "PG_BIN is {}, which has no postgres and initdb", dir.display());
        return dir;
    }
    let path = env::var_os("PATH").unwrap_or_default();
    newest("/usr/lib/postgresql", "")
        .or_else(|| newest("/usr", "pgsql-"))
        .or_else(|| pg_config_bindir().filter(|dir| has_server(dir)))
        .or_else(|| env::split_paths(&path).find(|dir| has_server(dir)))
        .expect(
            "PostgreSQL is not installed. Run `make test`, which installs it, or \
             `sudo apt-get install postgresql`, or set PG_BIN to the folder that holds initdb",
        )
}

/// The `bin` of the highest-numbered folder `<parent>/<prefix><version>`.
fn newest(parent: &str, prefix: &str) -> Option<PathBuf> {
    let versions = fs::read_dir(parent).ok()?.flatten().filter_map(|entry| {
        let major: u32 = entry.file_name().to_str()?.strip_prefix(prefix)?.parse().ok()?;
        Some((major, entry.path().join("bin")))
    });
    versions.filter(|(_, dir)| has_server(dir)).max().map(|(_, dir)| dir)
}

fn pg_config_bindir() -> Option<PathBuf> {
    let output = Command::new("pg_config").arg("--bindir").output().ok()?;
    Some(String::from_utf8(output.stdout).ok()?.trim().into())
}

fn has_server(dir: &Path) -> bool {
    dir.join("postgres").is_file() && dir.join("initdb").is_file()
}

/// A cluster fresh from initdb, kept beside the test binary: copying it is many times faster.
fn template() -> PathBuf {
    let server = program("postgres");
    let mut hasher = DefaultHasher::new();
    let modified = fs::metadata(&server).and_then(|metadata| metadata.modified()).ok();
    (&server, modified, INITDB_ARGUMENTS).hash(&mut hasher);
    let cache = env::current_exe().expect("our own path").with_file_name("postgres-templates");
    let template = cache.join(format!("{:x}", hasher.finish()));
    if template.exists() {
        return template;
    }

    // The server's user may be unable to reach the cache, so initdb works elsewhere.
    let scratch = TempDir::new().expect("a temporary folder");
    give_to_server(scratch.path()).expect("hand the folder to PostgreSQL");
    let output = server_command("initdb", scratch.path()).args(INITDB_ARGUMENTS).arg("data").output();
    let output = output.expect("start initdb");
    assert!(output.status.success(), "initdb failed: {}", String::from_utf8_lossy(&output.stderr));

    fs::create_dir_all(&cache).expect("a folder for templates");
    let staging = TempDir::new_in(&cache).expect("a staging folder");
    let staged = staging.path().join("data");
    copy_tree(&scratch.path().join("data"), &staged, |_| Ok(())).expect("store the template cluster");
    let renamed = fs::rename(&staged, &template);
    // Another process may have been first.
    assert!(template.exists(), "store the template cluster: {renamed:?}");
    template
}

fn copy_tree(from: &Path, to: &Path, finish: fn(&Path) -> io::Result<()>) -> io::Result<()> {
    let metadata = fs::metadata(from)?;
    if metadata.is_dir() {
        fs::create_dir(to)?;
        fs::set_permissions(to, metadata.permissions())?;
        for entry in fs::read_dir(from)? {
            let entry = entry?;
            copy_tree(&entry.path(), &to.join(entry.file_name()), finish)?;
        }
    } else {
        fs::copy(from, to)?;
    }
    finish(to)
}

fn give_to_server(path: &Path) -> io::Result<()> {
    if is_root() { chown(path, Some(NOBODY), Some(NOBODY)) } else { Ok(()) }
}

fn is_root() -> bool {
    rustix::process::geteuid().is_root()
}
