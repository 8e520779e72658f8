//! `--check`: all that a start would find wrong, without binding, making or running anything.

use std::net::ToSocketAddrs;
use std::path::Path;
use std::process::ExitCode;

use pgshoal_core::config::{Config, Loaded};
use rustix::fs::{Access, access};
use rustix::process::{getegid, geteuid, getgroups};

use crate::cli::{complain, print};
use crate::logging::Syslog;
use crate::os::{TcpOptions, identity, listen_addresses};
use crate::outside::{Machine, read_password_file};
use crate::process::Manner;
use crate::source::{self, Reading, Source};
use crate::watcher::{Stamps, load_tls};

#[derive(Default)]
struct Findings {
    errors: Vec<String>,
    warnings: Vec<String>,
}

pub(crate) fn run(source: &Source, manner: &Manner) -> Result<ExitCode, String> {
    let (Loaded { config, warnings }, files) = source.load(Reading::First)?;
    let mut findings = Findings { warnings, ..Findings::default() };
    findings.warnings.extend(source::advice(&config, source::worker_count(&config)));
    let suitability = manner.check(&config, &mut findings.warnings);
    findings.note(suitability);
    findings.note(Machine::new(&config));
    findings.note(TcpOptions::of(&config));
    findings.check_addresses(&config);
    let tls = load_tls(&config, Reading::First, &mut findings.warnings);
    let certificates = findings.note(tls).map(|(_, certificates)| certificates).unwrap_or_default();
    let group = findings.note(identity::socket_group(&config)).flatten();
    if findings.assume_user(&config, [&files, &certificates]) {
        findings.check_permissions(&config, group);
    }

    findings.warnings.iter().for_each(|warning| complain(&format!("warning: {warning}")));
    findings.errors.iter().for_each(|error| complain(error));
    if findings.errors.is_empty() { print("the configuration is valid\n") } else { Ok(ExitCode::FAILURE) }
}

/// For a process that read its files as root, and is now another user.
pub(crate) fn lost_files(files: [&Stamps; 2], user: &str) -> Vec<String> {
    let lost = |path| access(path, Access::READ_OK).err().map(|error| (path, error));
    let warning = |(path, error)| format!("a reload will fail, since {user} cannot read {path}: {error}");
    files.into_iter().flat_map(Stamps::paths).filter_map(lost).map(warning).collect()
}

impl Findings {
    fn note<T>(&mut self, outcome: Result<T, String>) -> Option<T> {
        outcome.map_err(|error| self.errors.push(error)).ok()
    }

    fn check_addresses(&mut self, config: &Config) {
        self.note(listen_addresses(config));
        if !config.metrics_addr.is_empty() {
            let resolved = config.metrics_addr.to_socket_addrs();
            self.note(resolved.map_err(|error| format!("cannot resolve metrics_addr: {error}")));
        }
    }

    /// Returns whether this process now has the rights that the running one would have.
    fn assume_user(&mut self, config: &Config, files: [&Stamps; 2]) -> bool {
        let Some(other) = self.note(identity::other_user(config)) else { return false };
        let Some(user) = other else { return true };
        if let Err(error) = identity::become_user(&user) {
            self.warnings.push(format!("permissions were not checked: {error}"));
            return false;
        }
        self.warnings.extend(lost_files(files, &user.name));
        true
    }

    fn check_permissions(&mut self, config: &Config, group: Option<u32>) {
        for (key, path) in [("logfile", &config.logfile), ("pidfile", &config.pidfile)] {
            if !path.is_empty() {
                self.note(check_writable(path.as_ref()).map_err(|error| format!("{key} {path}: {error}")));
            }
        }
        let folder = &config.unix_socket_dir;
        if !folder.is_empty() && !folder.starts_with('@') {
            self.note(
                check_folder(folder.as_ref()).map_err(|error| format!("unix_socket_dir {folder}: {error}")),
            );
            if group.is_some_and(|group| !may_give_files_to(group)) {
                self.errors.push("unix_socket_group: the process's user is not in that group".into());
            }
        }
        for (name, entry) in &config.databases {
            let password = entry.password_file.as_deref().map(read_password_file).transpose();
            self.note(password.map_err(|problem| format!("database {name:?}: password_file {problem}")));
        }
        if let Some(syslog) = self.note(Syslog::of(config)).flatten()
            && let Err(error) = access(&syslog.socket, Access::WRITE_OK)
        {
            self.warnings.push(format!("syslog will get nothing: {}: {error}", syslog.socket));
        }
    }
}

fn check_writable(file: &Path) -> std::io::Result<()> {
    match file.metadata() {
        Ok(metadata) if metadata.is_dir() => Err(std::io::ErrorKind::IsADirectory.into()),
        Ok(_) => Ok(access(file, Access::WRITE_OK)?),
        Err(error) if error.kind() != std::io::ErrorKind::NotFound => Err(error),
        Err(_) => check_folder(file.parent().unwrap_or(file)),
    }
}

fn check_folder(folder: &Path) -> std::io::Result<()> {
    Ok(access(folder.join("."), Access::WRITE_OK | Access::EXEC_OK)?)
}

fn may_give_files_to(group: u32) -> bool {
    let mut ours = getgroups().unwrap_or_default().into_iter().chain([getegid()]);
    geteuid().is_root() || ours.any(|own| own.as_raw() == group)
}
