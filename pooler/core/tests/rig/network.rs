//! Which hosts answer, and what names mean.

use std::cell::Cell;
use std::collections::BTreeMap;
use std::net::IpAddr;

use pgshoal_core::Outside;
use pgshoal_core::config::{Address, LdapOptions, PasswordSource};

#[derive(Clone, Copy)]
pub(crate) enum Fault {
    Refusing,
    Silent,
}

#[derive(Default)]
pub(crate) struct Network {
    pub(crate) faults: BTreeMap<&'static str, Fault>,
    pub(crate) members: BTreeMap<&'static str, super::cluster::Member>,
    /// The host of every connect so far.
    pub(crate) dialled: Vec<String>,
    pub(crate) names: BTreeMap<&'static str, Vec<&'static str>>,
    pub(crate) lookups: Cell<usize>,
    /// No look-up that begins now ever ends.
    pub(crate) is_dns_stuck: bool,
    /// Servers give a key, whose process id is their socket.
    pub(crate) gives_keys: bool,
    /// The sockets of those that were sent a cancel.
    pub(crate) cancelled: Vec<usize>,
    /// No cancel is ever confirmed.
    pub(crate) keeps_cancels_open: bool,
}

impl Network {
    pub(super) fn dial(&mut self, address: &Address) -> (String, Option<Fault>) {
        let (Address::Tcp { host, .. } | Address::Unix(host)) = address;
        self.dialled.push(host.clone());
        (host.clone(), self.faults.get(host.as_str()).copied())
    }
}

impl Outside for Network {
    fn resolve(&self, host: &str) -> Result<Vec<IpAddr>, String> {
        self.lookups.update(|count| count + 1);
        let addresses = self.names.get(host).ok_or("no such name")?;
        Ok(addresses.iter().map(|address| address.parse().unwrap()).collect())
    }

    fn check_ldap(&self, _: &LdapOptions, _: &str, _: &[u8]) -> Result<bool, String> {
        unreachable!("the rig has no passwords")
    }

    fn check_pam(&self, _: &str, _: &str, _: &[u8], _: Option<IpAddr>) -> Result<bool, String> {
        unreachable!("the rig has no passwords")
    }

    fn user_name(&self, _: u32) -> Result<String, String> {
        unreachable!("the rig has no system users")
    }

    fn fetch_password(&self, _: &PasswordSource) -> Result<String, String> {
        unreachable!("the rig has no passwords")
    }
}
