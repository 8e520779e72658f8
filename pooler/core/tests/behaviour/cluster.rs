//! A primary and two standbys for the database `d`.

use pgshoal_core::monitor_sql;

use crate::rig::cluster::Member;
use crate::rig::network::Fault;
use crate::rig::{Rig, SocketId};
use crate::stage::ROW;

pub(crate) const A: &str = "192.0.2.1";
pub(crate) const B: &str = "192.0.2.2";
pub(crate) const C: &str = "192.0.2.3";

pub(crate) fn ini(options: &str, lines: &str) -> String {
    format!("{lines}\n[databases]\nd = host={A},{B},{C} target_session_attrs={options}")
}

impl Rig {
    /// `options` begin with the target. A is the primary.
    pub(crate) fn cluster(options: &str, lines: &str) -> Self {
        let mut rig = Self::start(&ini(options, lines));
        let member =
            |host| (host, Member { is_standby: host != A, timeline: 1, position: 10, ..Member::default() });
        rig.network.members.extend([A, B, C].map(member));
        rig
    }

    pub(crate) fn member(&mut self, host: &str) -> &mut Member {
        self.network.members.get_mut(host).unwrap()
    }

    pub(crate) fn promote(&mut self, host: &str, timeline: u32) {
        *self.member(host) = Member { is_standby: false, timeline, ..*self.member(host) };
    }

    pub(crate) fn crash(&mut self, host: &'static str) {
        self.network.faults.insert(host, Fault::Refusing);
        let servers: Vec<_> =
            self.open_servers().filter(|(_, server)| server.host == host).map(|(id, _)| id).collect();
        servers.into_iter().for_each(|server| self.hang_up(server));
        self.settle();
    }

    fn is_monitor(&self, id: SocketId) -> bool {
        self.sockets[id]
            .server
            .as_ref()
            .unwrap()
            .backend
            .queries
            .first()
            .is_some_and(|sql| sql == monitor_sql::IDENTITY)
    }

    pub(crate) fn monitors(&self) -> Vec<SocketId> {
        self.server_ids().into_iter().filter(|&id| self.is_monitor(id)).collect()
    }

    /// Of the pools' own servers, sorted.
    pub(crate) fn pooled(&self) -> Vec<&str> {
        let servers = self.open_servers().filter(|&(id, _)| !self.is_monitor(id));
        let mut hosts: Vec<_> = servers.map(|(_, server)| server.host.as_str()).collect();
        hosts.sort_unstable();
        hosts
    }

    /// The host of each server that has ever run it.
    pub(crate) fn hosts_that_ran(&self, sql: &str) -> Vec<&str> {
        let servers = self.sockets.iter().filter_map(|socket| socket.server.as_ref());
        servers
            .flat_map(|server| server.backend.queries.iter().filter(|ran| *ran == sql).map(|_| &*server.host))
            .collect()
    }

    /// Where a query of this client runs, within a second.
    #[track_caller]
    pub(crate) fn host_of(&mut self, client: SocketId) -> String {
        let sql = format!("SELECT {}", self.queries_so_far());
        self.write(client, &crate::rig::wire::query(&sql));
        assert_eq!(self.await_news(client), ROW);
        self.hosts_that_ran(&sql).concat()
    }

    fn queries_so_far(&self) -> usize {
        self.sockets
            .iter()
            .filter_map(|socket| socket.server.as_ref())
            .map(|server| server.backend.queries.len())
            .sum()
    }
}
