mod advice;
mod auth_file;
mod changes;
mod formats;
mod hba;
mod ident;
mod ldap;
mod messages;
mod overrides;
mod peers;
mod pgbouncer;
mod ports;
mod properties;
mod reference;
mod routes;
mod saved;
mod scale;
mod secrets;
mod upstream;
mod watching;

use std::io;

use super::{Config, ConfigError, Loaded};

/// RFC 7677's example, whose password is `pencil`.
const SCRAM_SECRET: &str = "SCRAM-SHA-256$4096:W22ZaJ0SNY7soEsUEjb6gQ==$WG5d8oPm3OtcPnkdi4Uo7BkeZkBFzpcXkuLmtbsT4qY=:\
                            wfPLwcE6nTWhTAmQ7tl2KeoiWGPlZqQxSrmfPwDl2dU=";
const USERLIST: &str = "\"alice\" \"wonder\"\n\"reader\" \"books\"\n\"nopass\" \"\"\n";

/// Loads the first of `files`.
fn load_files(files: &[(&str, &[u8])]) -> Result<Loaded, ConfigError> {
    Config::load(files[0].0, &mut reader(files))
}

/// Any `userlist.txt` holds [`USERLIST`].
fn reader(files: &[(&str, &[u8])]) -> impl FnMut(&str) -> io::Result<Vec<u8>> {
    move |path| match files.iter().find(|(name, _)| *name == path) {
        Some((_, bytes)) => Ok(bytes.to_vec()),
        None if path.ends_with("userlist.txt") => Ok(USERLIST.into()),
        None => Err(io::ErrorKind::NotFound.into()),
    }
}

fn load(name: &str, text: &str) -> Result<Loaded, ConfigError> {
    load_files(&[(name, text.as_bytes())])
}

/// `text` starts on line 2, in the global section.
fn load_ini(text: &str) -> Result<Loaded, ConfigError> {
    load("t.ini", &format!("[pgbouncer]\n{text}\n[pgbouncer]\nauth_file = userlist.txt"))
}

#[track_caller]
fn ini(text: &str) -> Config {
    load_ini(text).unwrap().config
}

/// The error holds `expected`, and not the word that these tests use for every secret.
#[track_caller]
fn assert_refused<T: std::fmt::Debug>(result: Result<T, ConfigError>, expected: &str) {
    let message = result.expect_err(expected).to_string();
    assert!(message.contains(expected), "{message:?} lacks {expected:?}");
    assert!(!message.contains("hunter") && !message.contains('\n'), "{message:?}");
}
