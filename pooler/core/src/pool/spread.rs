//! Which host the next transaction of one worker goes to: the one on which it has the fewest running.

use crate::config::Address;
use crate::ids::ConnId;

/// Empty for a pool that does not spread its work.
#[derive(Debug, Default)]
pub(super) struct Spread {
    hosts: Vec<Host>,
    /// With the place of each one's host.
    servers: Vec<(ConnId, u32)>,
    turns: u64,
}

#[derive(Debug)]
struct Host {
    address: Address,
    servers: u32,
    idle: u32,
    last_turn: u64,
}

impl Spread {
    pub(super) fn add(&mut self, server: ConnId, address: &Address) {
        let known = self.hosts.iter().position(|host| host.address == *address);
        let place =
            known.or_else(|| self.hosts.iter().position(|host| host.servers == 0)).unwrap_or_else(|| {
                self.hosts.push(Host { address: address.clone(), servers: 0, idle: 0, last_turn: 0 });
                self.hosts.len() - 1
            });
        self.hosts[place].address.clone_from(address);
        self.hosts[place].servers += 1;
        self.servers.push((server, place as u32));
    }

    pub(super) fn remove(&mut self, server: ConnId) {
        if let Some(place) = self.servers.iter().position(|&(known, _)| known == server) {
            self.hosts[self.servers.swap_remove(place).1 as usize].servers -= 1;
        }
    }

    #[inline]
    pub(super) fn host_of(&self, server: ConnId) -> Option<u32> {
        self.servers.iter().find(|&&(known, _)| known == server).map(|&(_, host)| host)
    }

    #[inline]
    pub(super) fn has_choice(&self) -> bool {
        self.hosts.len() > 1
    }

    /// Given the host of each idle server. Equals take turns.
    pub(super) fn pick(&mut self, idle: impl Iterator<Item = u32>) -> Option<u32> {
        self.hosts.iter_mut().for_each(|host| host.idle = 0);
        idle.for_each(|host| self.hosts[host as usize].idle += 1);
        let free = self.hosts.iter_mut().zip(0..).filter(|(host, _)| host.idle > 0);
        let (host, place) = free.min_by_key(|(host, _)| (host.servers - host.idle, host.last_turn))?;
        self.turns += 1;
        host.last_turn = self.turns;
        Some(place)
    }
}
