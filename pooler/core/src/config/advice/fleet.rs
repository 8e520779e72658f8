//! What will hurt only among peers.

use std::collections::BTreeMap;

use super::{first_of, is_loopback};
use crate::config::document::List;
use crate::config::{Address, Config};

impl Config {
    pub(super) fn limits_below_members(&self) -> Option<String> {
        let global = [
            ("default_pool_size", self.default_pool_size),
            ("max_db_connections", self.max_db_connections),
            ("max_user_connections", self.max_user_connections),
            ("max_server_connections", self.max_server_connections),
        ];
        let of_databases = self.databases.iter().flat_map(|(name, entry)| {
            [
                ("pool_size", entry.pool_size.unwrap_or(0)),
                ("max_db_connections", entry.max_db_connections),
                ("max_server_connections", entry.max_server_connections),
            ]
            .map(|limit| (Some((List::Databases, name)), limit))
        });
        let of_users = self.user_settings.iter().flat_map(|(name, user)| {
            [("pool_size", user.pool_size.unwrap_or(0)), ("max_user_connections", user.max_user_connections)]
                .map(|limit| (Some((List::Users, name)), limit))
        });
        let members = self.sharers();
        let limits = global.into_iter().map(|limit| (None, limit)).chain(of_databases).chain(of_users);
        first_of(limits.filter(|(_, (_, value))| (1..members).contains(value)).map(|(owner, (key, value))| {
            let subject = owner.map(|(list, name)| list.subject(name)).unwrap_or_default();
            format!(
                "{subject}{key} = {value} is less than the {members} nodes of the fleet; they will take turns, and \
                 one without a share serves nobody while its lenders are down"
            )
        }))
    }

    pub(super) fn shared_peer_addresses(&self) -> Option<String> {
        let cure = match self.so_reuseport {
            true => "with so_reuseport, give each process a unix_socket_dir of its own, and list those",
            false => "each needs one that leads to it alone",
        };
        let mut owners = BTreeMap::new();
        first_of(self.peers.iter().filter(|_| self.peer_id != 0).filter_map(|(&id, entry)| {
            let address = entry.address();
            let other = match owners.insert(address.clone(), id) {
                _ if id != self.peer_id && self.listens_at(&address) => "this process".into(),
                other => format!("peer {}", other?),
            };
            Some(format!("peer {id} shares its address, {address}, with {other}; {cure}"))
        }))
    }

    /// As far as that can be told without asking the machine for its addresses.
    fn listens_at(&self, address: &Address) -> bool {
        let same = |host: &str| if host == "localhost" { "127.0.0.1" } else { host }.to_owned();
        match address {
            Address::Unix(path) => self.unix_socket_paths().any(|own| own == *path),
            Address::Tcp { host, port } => {
                let is_any = |own: &str| matches!(own, "*" | "0.0.0.0" | "::");
                let leads_here = |own: &String| same(own) == same(host) || (is_any(own) && is_loopback(host));
                self.listen_ports().any(|own| own == *port) && self.listen_addr.iter().any(leads_here)
            }
        }
    }
}
