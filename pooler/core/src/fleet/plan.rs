//! The members of a fleet and its limits, and each member's home share of them.

use std::collections::BTreeMap;

use super::PeerId;
use super::codec::{Decode, Encode};
use crate::budget::Scope;
use crate::config::{Config, Database, FALLBACK_DATABASE, MEMBERS_MAX};
use crate::mutant::planted;
use crate::wire::{Reader, WireError};

/// Nodes with equal plans compute equal shares. It leaves out every entry that changes no limit, so that adding
/// an ordinary database changes nothing.
#[derive(Debug, Clone, PartialEq, Eq)]
pub(crate) struct Plan {
    /// Sorted, and never empty.
    pub(super) members: Vec<PeerId>,
    any_database: DatabaseLimits,
    any_user: u32,
    any_server: u32,
    databases: BTreeMap<String, DatabaseLimits>,
    users: BTreeMap<String, UserLimits>,
    servers: BTreeMap<String, u32>,
}

/// Size, reserve and connections.
type DatabaseLimits = (u32, (u32, u32));
type UserLimits = (Option<u32>, (Option<u32>, u32));

impl Plan {
    pub(crate) fn of(config: &Config) -> Self {
        let has_reserve = config.reserve_pool_timeout.is_some();
        let or_global = |own, global| if own == 0 { global } else { own };
        let limits_of = |entry: &Database| {
            let reserve =
                entry.reserve_pool_size.unwrap_or(config.reserve_pool_size) * u32::from(has_reserve);
            let connections = or_global(entry.max_db_connections, config.max_db_connections);
            (entry.pool_size.unwrap_or(config.default_pool_size), (reserve, connections))
        };
        let any_database = limits_of(config.databases.get(FALLBACK_DATABASE).unwrap_or(&Database::default()));
        let databases = config.databases.iter().map(|(name, entry)| (name.clone(), limits_of(entry)));
        let users = config.user_settings.iter().map(|(name, user)| {
            let connections = or_global(user.max_user_connections, config.max_user_connections);
            (name.clone(), (user.pool_size, (user.reserve_pool_size.filter(|_| has_reserve), connections)))
        });
        Self {
            members: config.members(),
            any_database,
            any_user: config.max_user_connections,
            any_server: config.max_server_connections,
            databases: databases.filter(|(_, limits)| *limits != any_database).collect(),
            users: users
                .filter(|(_, limits)| *limits != (None, (None, config.max_user_connections)))
                .collect(),
            servers: config.server_limits(),
        }
    }

    /// `None` if there is no limit.
    pub(super) fn total(&self, scope: &Scope) -> Option<u32> {
        let database = |name| self.databases.get(name).unwrap_or(&self.any_database);
        let user = |name| self.users.get(name).copied().unwrap_or((None, (None, self.any_user)));
        Some(match scope {
            Scope::Database(name) => database(name).1.1,
            Scope::User(name) => user(name).1.1,
            Scope::Pool(name, of) => user(of).0.unwrap_or(database(name).0),
            Scope::Reserve(name, of) => user(of).1.0.unwrap_or(database(name).1.0),
            Scope::Server(name) => self.servers.get(name).copied().unwrap_or(self.any_server),
        })
        .filter(|&total| total > 0)
    }

    /// The shares of one limit.
    pub(super) fn shares(&self, scope: &Scope) -> Option<Shares<'_>> {
        let mut hash = 0x811c_9dc5_u32;
        for byte in scope.parts().into_iter().flat_map(str::bytes) {
            hash = (hash ^ u32::from(byte)).wrapping_mul(0x0100_0193);
        }
        let total = self.total(scope)?;
        let cutoff = match total as usize % self.members.len() {
            0 => 0,
            remainder => {
                let mut lots: Vec<_> = self.members.iter().map(|&member| lot(hash, member)).collect();
                *lots.select_nth_unstable(remainder).1
            }
        };
        Some(Shares { members: &self.members, total, hash, cutoff })
    }

    /// The first, in words.
    pub(super) fn difference_from(&self, ours: &Self) -> String {
        if self.members != ours.members {
            return format!("its members are {:?}, and ours {:?}", self.members, ours.members);
        }
        // No entry has the empty name, so that stands for the defaults.
        let any = String::new;
        let databases = self.databases.keys().chain(ours.databases.keys()).cloned();
        let of_databases = [any()].into_iter().chain(databases).flat_map(|name| {
            [Scope::Pool(name.clone(), any()), Scope::Reserve(name.clone(), any()), Scope::Database(name)]
        });
        let of_users = self.users.keys().chain(ours.users.keys()).cloned().flat_map(|name| {
            [Scope::Pool(any(), name.clone()), Scope::Reserve(any(), name.clone()), Scope::User(name)]
        });
        let of_servers = self.servers.keys().chain(ours.servers.keys()).cloned().map(Scope::Server);
        let defaults = [Scope::User(any()), Scope::Server(any())];
        let mut scopes = of_databases.chain(defaults).chain(of_users).chain(of_servers);
        let Some(scope) = scopes.find(|scope| self.total(scope) != ours.total(scope)) else {
            return "its limits differ from ours".into();
        };
        let limit = match scope.parts().concat() {
            name if name.is_empty() => format!("default {}", scope.setting()),
            name => format!("{} of {name:?}", scope.setting()),
        };
        let [its, our] = [self, ours].map(|plan| plan.total(&scope).unwrap_or(0));
        format!("its {limit} is {its}, and ours {our}")
    }
}

#[derive(Clone, Copy)]
pub(super) struct Shares<'a> {
    members: &'a [PeerId],
    pub(super) total: u32,
    hash: u32,
    /// The members with a lower lot share the remainder.
    cutoff: u32,
}

/// Orders the members anew for each limit, so that no node gets the remainder of all. No two have the same lot.
fn lot(hash: u32, member: PeerId) -> u32 {
    let mut lot = hash ^ u32::from(member);
    lot = (lot ^ lot >> 16).wrapping_mul(0x85eb_ca6b);
    lot = (lot ^ lot >> 13).wrapping_mul(0xc2b2_ae35);
    lot ^ lot >> 16
}

impl Shares<'_> {
    /// They add up to the total, and none falls when the total rises or a member goes. So nodes that are at
    /// different points of a rolling change keep the limit even while they cannot hear each other.
    pub(super) fn of(self, member: PeerId) -> u32 {
        if self.members.binary_search(&member).is_err() {
            return 0;
        }
        let has_more = lot(self.hash, member) < self.cutoff || planted!(RoundSharesUp);
        self.total / self.members.len() as u32 + u32::from(has_more)
    }
}

impl Encode for Plan {
    fn encode(&self, out: &mut Vec<u8>) {
        self.members.encode(out);
        (self.any_database, (self.any_user, self.any_server)).encode(out);
        self.databases.encode(out);
        self.users.encode(out);
        self.servers.encode(out);
    }
}

impl Decode for Plan {
    fn decode(reader: &mut Reader<'_>) -> Result<Self, WireError> {
        let members = Vec::<PeerId>::decode(reader)?;
        if !(1..=MEMBERS_MAX).contains(&members.len()) || !members.is_sorted_by(|a, b| a < b) {
            return Err(WireError::Format);
        }
        let (any_database, (any_user, any_server)) = Decode::decode(reader)?;
        let (databases, (users, servers)) = Decode::decode(reader)?;
        Ok(Self { members, any_database, any_user, any_server, databases, users, servers })
    }
}
