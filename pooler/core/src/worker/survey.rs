//! A worker's answer to the node's survey. Counting now, in one pass, leaves the query path nothing to keep up.

use super::conns::Conn;
use super::{Role, Worker};
use crate::census::{PoolCounts, SocketState, Stats, Survey, SurveyedPool, WorkerRow};
use crate::mail::ToNode;
use crate::time::{Instant, earliest};

impl Worker {
    pub(super) fn survey(&mut self, now: Instant) {
        let mut pools: Vec<_> = self.pools.iter().map(|_| (PoolCounts::default(), None)).collect();
        let (mut consoles, mut logins) = (Vec::new(), 0);
        let mut relays = std::collections::BTreeMap::new();
        for (_, conn) in self.conns.iter() {
            conn.birth.relayed_by.inspect(|pid| *relays.entry(pid.get()).or_default() += 1);
            match &conn.role {
                Role::Login(_) | Role::Admission(_) => logins += 1,
                Role::Console(console) => consoles.push(console.visitor.user.to_string()),
                Role::Client(client) => {
                    let (counts, held_since) = &mut pools[client.pool.index()];
                    let waited = client.link.queued_since().map(|since| now - since);
                    *if waited.is_some() {
                        &mut counts.clients_waiting
                    } else {
                        &mut counts.clients_active
                    } += 1;
                    counts.oldest_wait = counts.oldest_wait.max(waited.unwrap_or_default());
                    if let Some(state) = &client.relay.state {
                        counts.servers_pinned += u32::from(!state.pins.is_empty());
                        state.pins.iter().for_each(|pin| counts.pins[pin as usize] += 1);
                        counts.listeners += u32::from(state.channels.is_connected);
                    }
                    if let Some((_, since)) = client.link.checkout() {
                        *held_since = earliest(*held_since, Some(since));
                        let began = client.pace.transaction_began().unwrap_or(now);
                        counts.oldest_checkout = counts.oldest_checkout.max(now - began);
                    }
                }
                Role::Connecting(connecting) => pools[connecting.pool.index()].0.servers_login += 1,
                Role::Closing(closing) => pools[closing.pool.index()].0.servers_closing += 1,
                Role::Server(server) => {
                    let (counts, _) = &mut pools[server.backend.pool.index()];
                    *match self.state_of(now, server) {
                        SocketState::ServerActive => &mut counts.servers_active,
                        SocketState::ServerBeingCancelled => &mut counts.servers_being_cancelled,
                        SocketState::ServerTested => &mut counts.servers_tested,
                        SocketState::ServerUsed => &mut counts.servers_used,
                        _ => &mut counts.servers_idle,
                    } += 1;
                }
                Role::Courier(courier) => {
                    let Some(pool) = self.pool_of_server(courier.server) else { continue };
                    let ((counts, _), (cancels, is_sent)) = (&mut pools[pool.index()], courier.load());
                    counts.couriers += 1;
                    *if is_sent { &mut counts.cancels_sent } else { &mut counts.cancels_waiting } += cancels;
                }
                Role::Requester
                | Role::Lingering { .. }
                | Role::Inquirer(_)
                | Role::Hub(_)
                | Role::Call(_)
                | Role::Stranger { .. }
                | Role::Link => {}
            }
        }
        let (mut all, mut surveyed) = (PoolCounts::default(), Vec::new());
        for (pool, (counts, held_since)) in self.pools.iter_mut().zip(pools) {
            let Some(pool) = pool else { continue };
            all.add(&counts);
            self.counts.worker.transactions += pool.stats.transactions.count();
            let stats = (pool.stats != Stats::default()).then(|| Box::new(std::mem::take(&mut pool.stats)));
            surveyed.push(SurveyedPool {
                id: pool.id,
                route: pool.terms.route.clone(),
                counts,
                held_since,
                stats,
            });
        }
        let at_rest = all.servers_idle + all.servers_used + all.servers_tested + all.servers_being_cancelled;
        let worker = WorkerRow {
            clients: all.clients_active + all.clients_waiting + consoles.len() as u32,
            clients_waiting: all.clients_waiting,
            logins,
            servers: all.servers_active + at_rest + all.servers_login + all.servers_closing,
            servers_active: all.servers_active,
            slots: self.conns.capacity() as u32,
            slots_used: self.conns.len() as u32,
            slot_bytes: size_of::<Conn>() as u32,
            ..self.counts.worker
        };
        let (errors, cancels) =
            (std::mem::take(&mut self.counts.errors), std::mem::take(&mut self.counts.cancels));
        self.tell_node(ToNode::Surveyed(Box::new(Survey {
            worker,
            pools: surveyed,
            relays,
            consoles,
            errors,
            cancels,
        })));
    }
}
