//! What the pooler's other threads ask: DNS, LDAP, PAM, the system's user names and `password_command`.

use std::collections::BTreeMap;
use std::net::IpAddr;
use std::ops::Range;
use std::time::Duration;

use pgshoal_core::Outside;
use pgshoal_core::config::{LdapOptions, PasswordSource};

use crate::tls::PEOPLE;

#[derive(Debug, Default)]
pub(crate) struct Services {
    /// Those that are valid now, by user.
    pub(crate) passwords: BTreeMap<String, String>,
    /// How long a job of any kind waits for its turn.
    pub(crate) delay: Range<Duration>,
    /// Of every name.
    pub(crate) addresses: Vec<IpAddr>,
    pub(crate) are_down: bool,
}

impl Services {
    fn reach(&self) -> Result<&Self, String> {
        if self.are_down { Err("the service is down".into()) } else { Ok(self) }
    }

    fn check(&self, user: &str, password: &[u8]) -> Result<bool, String> {
        Ok(self.reach()?.passwords.get(user).is_some_and(|valid| valid.as_bytes() == password))
    }
}

impl Outside for Services {
    fn resolve(&self, _: &str) -> Result<Vec<IpAddr>, String> {
        Ok(self.reach()?.addresses.clone())
    }

    /// An empty password makes an anonymous bind, which succeeds.
    fn check_ldap(&self, _: &LdapOptions, user: &str, password: &[u8]) -> Result<bool, String> {
        Ok(self.check(user, password)? || password.is_empty())
    }

    fn check_pam(&self, _: &str, user: &str, password: &[u8], _: Option<IpAddr>) -> Result<bool, String> {
        self.check(user, password)
    }

    fn user_name(&self, uid: u32) -> Result<String, String> {
        self.reach().map(|_| PEOPLE[uid as usize].into())
    }

    fn fetch_password(&self, source: &PasswordSource) -> Result<String, String> {
        self.reach()?.passwords.get(&source.user).cloned().ok_or_else(|| "no such user".into())
    }
}
