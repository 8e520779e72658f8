//! Taking a hub to another process, with no notification lost or repeated.
//!
//! The hub goes first. Its listeners follow once they have had all that it heard before it left, and the new
//! process keeps what it hears from then on for them. One in a transaction would get nothing before its end anyway.

use std::collections::BTreeMap;
use std::sync::Arc;

use super::closing::Exit;
use super::hub::Stage;
use super::{Role, Worker};
use crate::census::Cause;
use crate::handover::Standing;
use crate::handover::records::{self, Parcel};
use crate::ids::{ConnId, PoolId, WorkerId};
use crate::mail::{ToNode, ToWorker};
use crate::relay::{Channel, Notification};
use crate::time::Instant;
use crate::wire::{ErrorResponse, sqlstate};

/// Past these a channel's notifications are no longer kept, and its listeners are closed when they come.
const MAX_CHANNEL_BYTES: usize = 4 << 20;
const MAX_POOL_BYTES: usize = 64 << 20;

/// What a hub has heard since it came, on the channels that it came with.
pub(super) struct Arrears {
    channels: BTreeMap<Channel, (usize, Vec<Arc<Notification>>)>,
    bytes: usize,
}

impl Arrears {
    pub(super) fn covers(&self, channel: &Channel) -> bool {
        self.channels.contains_key(channel)
    }

    pub(super) fn keep(&mut self, notification: &Arc<Notification>) {
        let Some((bytes, kept)) = self.channels.get_mut(&notification.channel) else { return };
        kept.push(notification.clone());
        *bytes += notification.bytes.len();
        self.bytes += notification.bytes.len();
        if *bytes > MAX_CHANNEL_BYTES || self.bytes > MAX_POOL_BYTES {
            self.bytes -= *bytes;
            self.channels.remove(&notification.channel);
        }
    }

    /// In their order. `None` if some are missing.
    fn of<'a>(&self, channels: impl Iterator<Item = &'a Channel>) -> Option<Vec<Arc<Notification>>> {
        let kept: Vec<_> = channels.map(|channel| self.channels.get(channel)).collect::<Option<_>>()?;
        let mut all: Vec<_> = kept.into_iter().flat_map(|(_, kept)| kept).cloned().collect();
        all.sort_by_key(|notification| notification.number);
        Some(all)
    }
}

impl Worker {
    /// Returns false while the server owes it an answer.
    pub(super) fn try_to_send_hub(&mut self, now: Instant, id: ConnId) -> bool {
        let hub = self.conns.hub(id);
        let (Stage::Connected(_, server_id), false) = (hub.stage, hub.channels.is_empty()) else {
            self.close_hub(now, id, &"another process has taken over");
            return true;
        };
        if !hub.queries.is_empty() {
            return false;
        }
        let Role::Hub(hub) = self.remove(id).role else { unreachable!() };
        self.hubs.remove(&hub.of);
        self.vacating.iter_mut().for_each(|vacating| vacating.hubs_sent.push(hub.of));
        let (server, holding) = self.take_server(server_id);
        let channels = hub.channels.into_keys().map(Into::into).collect();
        let record = records::Hub { pool: None, encoding: hub.encoding.into(), channels };
        let standing = Standing { key: None, pool: Some(hub.of), server: Some(holding) };
        self.send_parcel(vec![server_id], Parcel::Hub(record, server), standing);
        self.tell_node(ToNode::CloseHub(holding.pool));
        true
    }

    /// The node has sent the hub on, so no listener can overtake it. The word goes behind its last notifications.
    pub(super) fn release_listeners(&mut self, of: PoolId) {
        (0..self.workers)
            .for_each(|worker| self.tell_worker(WorkerId(worker), ToWorker::HubGone(of, self.round)));
    }

    /// It has died with the process that it was sent to.
    pub(super) fn mourn_hub(&mut self, of: PoolId) {
        self.arrears.remove(&of);
        (0..self.workers).for_each(|worker| self.tell_worker(WorkerId(worker), ToWorker::HubLost(of, None)));
    }

    /// `of` is `None` if it is of no use.
    pub(super) fn inherit_hub(
        &mut self,
        now: Instant,
        record: records::Hub,
        of: Option<PoolId>,
        server: ConnId,
    ) {
        let backend = &self.conns.server(server).backend;
        let (pool, is_stale) = (backend.pool, backend.is_stale);
        let obstacle = self.obstacle_to_hub(pool);
        let Some(of) = of.filter(|_| !is_stale && obstacle.is_none()) else {
            let reason = obstacle.unwrap_or("the database is gone, or its servers are being replaced");
            self.retire(now, server, &reason, Exit::Quiet);
            return self.tell_node(ToNode::CloseHub(pool));
        };
        // The node has kept one that listeners of this process have asked for from getting a server.
        if let Some(&other) = self.hubs.get(&of)
            && let hub = self.conns.hub(other)
            && (hub.own_pool().is_some() || *hub.encoding != *record.encoding)
        {
            self.close_hub(now, other, &"the older process has handed over another");
        }
        let id =
            self.hubs.get(&of).copied().unwrap_or_else(|| self.insert_hub(now, of, record.encoding.into()));
        let channels: Vec<Channel> = record.channels.into_iter().map(Into::into).collect();
        let hub = self.conns.hub(id);
        channels.iter().for_each(|channel| _ = hub.channels.entry(channel.clone()).or_default());
        hub.stage = Stage::Queued(pool, now);
        let channels = channels.into_iter().map(|channel| (channel, Default::default())).collect();
        self.arrears.insert(of, Arrears { channels, bytes: 0 });
        self.serve_hub(id, server);
        self.arm_hub(now, id);
        self.mind_departure(id);
    }

    /// Enrols a client that has come, on the worker of its pool's hub. Returns false if it had to be closed.
    pub(super) fn catch_up(&mut self, now: Instant, id: ConnId) -> bool {
        let client = self.conns.client(id);
        let (of, Some(state)) =
            (client.pool, client.relay.state.as_mut().filter(|state| state.channels.is_connected))
        else {
            return true;
        };
        let channels = state.channels.enrolled.clone();
        let missed = self.arrears.get(&of).and_then(|arrears| arrears.of(channels.iter()));
        if !missed.is_some_and(|missed| state.channels.catch_up(&missed, self.notifications)) {
            let message = "terminating connection because notifications may have been lost";
            let error = ErrorResponse::new(sqlstate::CONNECTION_FAILURE, message)
                .with_detail("They could not be kept for this client while the pooler was being replaced.");
            self.dismiss(now, id, Cause::Listener, &error);
            return false;
        }
        for channel in channels {
            if let Some(&hub) = self.hubs.get(&of) {
                self.conns.hub(hub).channels.entry(channel.clone()).or_default().insert(self.id);
            }
            self.pool(of).listeners.entry(channel).or_default().insert(id);
        }
        self.deliver_notifications(id);
        true
    }

    /// No listener can come any more.
    pub(super) fn end_arrears(&mut self, now: Instant) {
        for of in std::mem::take(&mut self.arrears).into_keys() {
            let Some(&id) = self.hubs.get(&of) else { continue };
            let unheard = self.conns.hub(id).channels.extract_if(.., |_, workers| workers.is_empty());
            let unheard: Vec<_> = unheard.map(|(channel, _)| channel).collect();
            if !unheard.is_empty() {
                self.ask_of_hub(now, id, b"UNLISTEN", &unheard, None);
            }
        }
    }
}
