//! Which authorities vouch for a directory server: those that libldap would use.
//!
//! See ldap.conf(5). The files are read for each connection, so a change needs no reload.

use std::path::Path;
use std::sync::Arc;
use std::{env, fs};

use rustls::ClientConfig;

/// Debian's and Red Hat's.
const SYSTEM_SETTINGS: [&str; 2] = ["/etc/ldap/ldap.conf", "/etc/openldap/ldap.conf"];

pub(super) fn client_config() -> Result<Arc<ClientConfig>, String> {
    let (file, folder) = (setting("TLS_CACERT"), setting("TLS_CACERTDIR"));
    let found = match (file.as_deref().map(Path::new), folder.as_deref().map(Path::new)) {
        (None, None) => rustls_native_certs::load_native_certs(),
        (file, folder) => rustls_native_certs::load_certs_from_paths(file, folder),
    };
    if found.certs.is_empty() {
        let cause = found.errors.first().map_or("no certificate was found".into(), ToString::to_string);
        return Err(format!("no authority is trusted (see LDAPTLS_CACERT): {cause}"));
    }
    crate::tls::verifying_client(found.certs)
}

/// From the environment, or else from `$LDAPCONF`, or else from the system's file.
fn setting(name: &str) -> Option<String> {
    env::var(format!("LDAP{name}")).ok().filter(|value| !value.is_empty()).or_else(|| {
        let mut paths = env::var("LDAPCONF").into_iter().chain(SYSTEM_SETTINGS.map(String::from));
        paths.find_map(|path| setting_in(&String::from_utf8_lossy(&fs::read(path).ok()?), name))
    })
}

fn setting_in(text: &str, name: &str) -> Option<String> {
    let mut lines = text.lines().filter_map(|line| line.trim().split_once(char::is_whitespace));
    lines.rfind(|(key, _)| key.eq_ignore_ascii_case(name)).map(|(_, value)| value.trim().to_owned())
}
