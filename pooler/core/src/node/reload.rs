//! Changing the configuration of a running node. The process reads the files, and the node takes all or nothing.

use std::sync::Arc;

use super::Node;
use crate::config::{Access, Confidential, Config};
use crate::login::Authenticator;
use crate::time::Instant;

#[derive(Debug, Clone, PartialEq, Eq)]
pub enum Change {
    Reload,
    Set { key: String, value: Confidential },
}

/// Does the part of a change whose time grows with the number of users, away from the node.
pub struct Preparer(Arc<Authenticator>);

pub struct Prepared(Arc<Authenticator>);

impl Preparer {
    pub fn prepare(self, config: Config) -> Prepared {
        Prepared(Arc::new(self.0.successor(Arc::new(config))))
    }
}

/// All that decides how a server connection is secured.
pub(super) fn server_security(config: &Config) -> impl PartialEq + std::fmt::Debug + '_ {
    let files = [&config.server_tls_ca_file, &config.server_tls_cert_file, &config.server_tls_key_file];
    let ciphers = [&config.server_tls_protocols, &config.server_tls_ciphers, &config.server_tls13_ciphers];
    (config.server_tls_sslmode, config.server_channel_binding, files, ciphers)
}

impl Node {
    pub fn preparer(&self) -> Preparer {
        Preparer(self.authenticator.clone())
    }

    pub fn reconfigure(&mut self, now: Instant, Prepared(authenticator): Prepared) {
        let old = std::mem::replace(&mut self.config, authenticator.config.clone());
        let config = &self.config;
        self.authenticator = authenticator;
        self.has_started = true;
        self.allowance.configure(config);
        self.directory.peer_id = config.peer_id;
        self.passwords.refresh_interval = config.password_refresh_interval;
        if (&old.databases, old.auth_passthrough_ttl) != (&config.databases, config.auth_passthrough_ttl) {
            self.inquiries.reconfigure(config.auth_passthrough_ttl);
        }
        self.names.expire_all(now);
        self.fleet.iter_mut().for_each(|fleet| fleet.reconfigure(now, config.clone()));
        self.broker.reconfigure(config.clone(), self.workers);
        if server_security(&old) != server_security(config) {
            self.broker.recycle(None, true);
        }
        self.enforce(now);
    }

    /// Takes new contents of the auth, HBA and ident files. They count for logins and connects from here on.
    pub fn replace_access(&mut self, now: Instant, access: Access) {
        let prepared = self.preparer().prepare(Config::clone(&self.config).with_access(access));
        self.reconfigure(now, prepared);
    }

    /// For when the content of a `server_tls_*` file has changed.
    pub fn recycle_tls_servers(&mut self, now: Instant) {
        self.broker.recycle(None, true);
        self.enforce(now);
    }
}
