//! The one server connection that the listeners of a pool share, on whichever workers they are.
//!
//! It waits in a pool of its own, as a client would. All that it tells a worker goes in order, so a client's
//! answer comes behind every notification that was sent before it asked.

use std::collections::{BTreeMap, BTreeSet, VecDeque};
use std::sync::Arc;
use std::time::Duration;

use super::closing::Exit;
use super::server::Use;
use super::{Output, Role, Worker};
use crate::ids::{ConnId, PoolId, Seat, WorkerId};
use crate::mail::{ToNode, ToWorker, WorkerMail};
use crate::marks::Mark;
use crate::pool::Membership;
use crate::relay::{Channel, Notification, Subscription};
use crate::time::Instant;
use crate::wire::{ErrorResponse, Message, Reader, WireError, encode, is_fatal};

/// How long it stays for the next listener.
const LINGER: Duration = Duration::from_secs(1);
/// Under a limit that it shares, others may be waiting for its slot.
const LINGER_UNDER_LIMIT: Duration = Duration::from_millis(50);
/// Reads of the connection that a worker has not looked at. Past this, that worker's listeners are closed.
const MAX_UNREAD: usize = 1024;
/// A payload has under 8,000 bytes, unless the server was built otherwise.
const MAX_MESSAGE_BYTES: u32 = 1 << 20;

/// It has a place among the connections, and no socket.
pub(super) struct Hub {
    pub(super) of: PoolId,
    /// That of its first listener. The others must have the same.
    pub(super) encoding: Box<[u8]>,
    pub(super) stage: Stage,
    pub(super) channels: BTreeMap<Channel, BTreeSet<WorkerId>>,
    /// What has been asked of the server, or will be, and who waits for it with or without channels.
    pub(super) queries: VecDeque<Option<(Seat, bool)>>,
    unsent: Vec<u8>,
    has_failed: bool,
    tokens: BTreeMap<WorkerId, Arc<()>>,
}

#[derive(Clone, Copy)]
pub(super) enum Stage {
    AskingNode,
    Queued(PoolId, Instant),
    Connected(PoolId, ConnId),
}

impl Hub {
    pub(super) fn own_pool(&self) -> Option<PoolId> {
        match self.stage {
            Stage::AskingNode => None,
            Stage::Queued(pool, _) | Stage::Connected(pool, _) => Some(pool),
        }
    }
}

impl Worker {
    pub(super) fn tell_worker(&mut self, worker: WorkerId, message: ToWorker) {
        self.outbox.push(Output::ToWorker(worker, WorkerMail(message)));
    }

    fn answer_listener(&mut self, (seat, had_channels): (Seat, bool), is_granted: bool) {
        if !is_granted {
            self.marks.hit(Mark::HubDenied);
        }
        self.tell_worker(seat.worker, ToWorker::Subscribed { client: seat.conn, is_granted, had_channels });
    }

    pub(super) fn subscribe_hub(
        &mut self,
        now: Instant,
        of: PoolId,
        seat: Seat,
        Subscription { channels, encoding, fits_any_encoding }: Subscription,
    ) {
        let asker = (seat, !channels.is_empty());
        let id = match self.hubs.get(&of) {
            Some(&id)
                if channels.is_empty() || fits_any_encoding || self.conns.hub(id).encoding == encoding =>
            {
                id
            }
            None if !channels.is_empty() && !self.stopping && self.vacating.is_none() => {
                let id = self.insert_hub(now, of, encoding.clone());
                self.tell_node(ToNode::OpenHub(id, of, encoding));
                id
            }
            _ => return self.answer_listener(asker, false),
        };
        let hub = self.conns.hub(id);
        channels
            .iter()
            .for_each(|channel| _ = hub.channels.entry(channel.clone()).or_default().insert(seat.worker));
        self.ask_of_hub(now, id, b"LISTEN", &channels, Some(asker));
    }

    pub(super) fn insert_hub(&mut self, now: Instant, of: PoolId, encoding: Box<[u8]>) -> ConnId {
        let (channels, queries, unsent, tokens) = Default::default();
        let hub = Hub {
            of,
            encoding,
            stage: Stage::AskingNode,
            channels,
            queries,
            unsent,
            has_failed: false,
            tokens,
        };
        let id = self.conns.insert(now, Role::Hub(Box::new(hub)));
        self.hubs.insert(of, id);
        id
    }

    pub(super) fn unsubscribe_hub(
        &mut self,
        now: Instant,
        of: PoolId,
        worker: WorkerId,
        mut channels: Vec<Channel>,
    ) {
        let Some(&id) = self.hubs.get(&of) else { return };
        // A listener from an older process may have come meanwhile, or may yet come.
        let own = self.listeners_of(of).filter(|_| worker == self.id);
        channels.retain(|channel| own.is_none_or(|own| !own.contains_key(channel)));
        let (known, arrears) = (&mut self.conns.hub(id).channels, self.arrears.get(&of));
        channels.retain(|channel| {
            known.get_mut(channel).is_some_and(|workers| workers.remove(&worker) && workers.is_empty())
                && arrears.is_none_or(|arrears| !arrears.covers(channel))
                && known.remove(channel).is_some()
        });
        if !channels.is_empty() {
            self.ask_of_hub(now, id, b"UNLISTEN", &channels, None);
        }
    }

    pub(super) fn ask_of_hub(
        &mut self,
        now: Instant,
        id: ConnId,
        verb: &[u8],
        channels: &[Channel],
        asker: Option<(Seat, bool)>,
    ) {
        let hub = self.conns.hub(id);
        encode::message(&mut hub.unsent, b'Q', |out| {
            for channel in channels {
                out.extend([verb, b" \""].concat());
                channel
                    .iter()
                    .for_each(|&byte| out.extend(std::iter::repeat_n(byte, 1 + usize::from(byte == b'"'))));
                out.extend(b"\";");
            }
            out.push(0);
        });
        hub.queries.push_back(asker);
        if hub.queries.len() == 1 {
            self.arm_hub(now, id);
        }
        self.flush_hub(id);
    }

    fn flush_hub(&mut self, id: ConnId) {
        if let Hub { stage: Stage::Connected(_, server), unsent, .. } = self.conns.hub(id) {
            self.outbox.send(*server, |out| out.extend(std::mem::take(unsent)));
        }
    }

    pub(super) fn arm_hub(&mut self, now: Instant, id: ConnId) {
        let hub = self.conns.hub(id);
        let patience = match (hub.queries.is_empty(), hub.channels.is_empty(), hub.own_pool()) {
            (false, ..) => self.config.server_connect_timeout,
            (true, false, _) => None,
            (true, true, Some(pool)) if self.shared_limit(pool).is_some() => Some(LINGER_UNDER_LIMIT),
            (true, true, _) => Some(LINGER),
        };
        self.arm(id, patience.map(|patience| now + patience));
    }

    /// The most connections that the limits on a hub's pool allow, to it and all others.
    fn shared_limit(&mut self, pool: PoolId) -> Option<u32> {
        let (route, own) = (self.pool(pool).terms.route.clone(), self.config.server_limits());
        let on_hosts = route.addresses.iter().try_fold(0u32, |sum, address| {
            let limit =
                own.get(&address.server_name()).copied().unwrap_or(self.config.max_server_connections);
            (limit > 0).then(|| sum.saturating_add(limit))
        });
        [route.max_db_connections, route.max_user_connections]
            .into_iter()
            .chain(on_hosts)
            .filter(|&it| it > 0)
            .min()
    }

    /// A reload may have lowered a limit.
    pub(super) fn enforce_on_hub(&mut self, now: Instant, id: ConnId) {
        let hub = self.conns.hub(id);
        let (Some(pool), is_quiet) = (hub.own_pool(), hub.queries.is_empty()) else { return };
        let is_stale = !self.pool(pool).terms.stale.is_empty();
        match self.obstacle_to_hub(pool).or(is_stale.then_some("its servers are being replaced")) {
            Some(reason) => self.close_hub(now, id, &reason),
            None if is_quiet => self.arm_hub(now, id),
            None => {}
        }
    }

    /// `pool` is the hub's own.
    pub(super) fn obstacle_to_hub(&mut self, pool: PoolId) -> Option<&'static str> {
        match self.pool(pool).terms.is_paused {
            true => Some("the database is paused"),
            false => {
                (self.shared_limit(pool) == Some(1)).then_some("it holds the only slot that the limits leave")
            }
        }
    }

    pub(super) fn seat_hub(
        &mut self,
        now: Instant,
        id: ConnId,
        membership: Option<Membership>,
        has_room: bool,
    ) {
        let pool = membership.as_ref().map(|membership| membership.pool);
        membership.into_iter().for_each(|membership| self.enter_pool(membership));
        match (self.conns.role(id), pool) {
            // An older process has handed its own over meanwhile.
            (Some(Role::Hub(hub)), _) if hub.own_pool().is_some() => {
                pool.into_iter().for_each(|pool| self.tell_node(ToNode::CloseHub(pool)))
            }
            (Some(Role::Hub(hub)), Some(pool)) if has_room => {
                hub.stage = Stage::Queued(pool, now);
                self.pool(pool).queue.push_waiter(id, now);
                self.to_settle.push(pool);
            }
            (role, _) => {
                if role.is_some() {
                    self.close_hub(now, id, &"no slot is free for it");
                }
                pool.into_iter().for_each(|pool| self.tell_node(ToNode::CloseHub(pool)));
            }
        }
    }

    pub(super) fn serve_hub(&mut self, id: ConnId, server: ConnId) {
        let hub = self.conns.hub(id);
        hub.stage = Stage::Connected(hub.own_pool().expect("it was queued"), server);
        self.conns.server(server).usage = Use::Hub(id);
        self.flush_hub(id);
    }

    /// Returns how much was consumed.
    pub(super) fn read_hub(&mut self, now: Instant, id: ConnId, server: ConnId, input: &[u8]) -> usize {
        let (mut consumed, mut batch) = (0, Vec::new());
        let failure = loop {
            let message = match Message::parse(&input[consumed..], MAX_MESSAGE_BYTES) {
                Ok(Some(message)) => message,
                Ok(None) => break None,
                Err(error) => break Some(error.to_string()),
            };
            let bytes = &input[consumed..][..message.wire_len()];
            consumed += bytes.len();
            let hub = self.conns.hub(id);
            match (message.tag, message.body.get(4..).map(|rest| Reader::new(rest).c_string())) {
                (b'A', Some(Ok(channel))) => {
                    self.notifications += 1;
                    batch.push(Arc::new(Notification {
                        channel: channel.into(),
                        bytes: bytes.into(),
                        number: self.notifications,
                    }))
                }
                (b'E', _) if is_fatal(message.body) => {
                    break Some(ErrorResponse::parse(message.body).to_string());
                }
                (b'E', _) => hub.has_failed = true,
                (b'Z', _) if !hub.queries.is_empty() => {
                    let (asker, has_failed) =
                        (hub.queries.pop_front().flatten(), std::mem::take(&mut hub.has_failed));
                    self.spread(id, &std::mem::take(&mut batch));
                    asker.into_iter().for_each(|asker| self.answer_listener(asker, !has_failed));
                    self.arm_hub(now, id);
                }
                (b'C' | b'I' | b'N' | b'S', _) => {}
                (tag, _) => break Some(WireError::Unexpected(tag).to_string()),
            }
        };
        self.spread(id, &batch);
        let Some(failure) = failure else { return consumed };
        self.lose_server(now, server, &failure, Exit::Quiet);
        input.len()
    }

    fn spread(&mut self, id: ConnId, batch: &[Arc<Notification>]) {
        let Hub { of, channels, tokens, .. } = self.conns.hub(id);
        self.arrears
            .get_mut(of)
            .into_iter()
            .for_each(|arrears| batch.iter().for_each(|heard| arrears.keep(heard)));
        let mut by_worker = BTreeMap::<_, Vec<_>>::new();
        for notification in batch {
            let workers = channels.get(&notification.channel).into_iter().flatten();
            workers.for_each(|&worker| by_worker.entry(worker).or_default().push(notification.clone()));
        }
        for (worker, notifications) in by_worker {
            let token = tokens.entry(worker).or_default();
            let message = match Arc::strong_count(token) {
                ..MAX_UNREAD => ToWorker::Notify(*of, notifications, token.clone()),
                // Its listeners will leave, and so take it off the channels. Until then it gets nothing.
                MAX_UNREAD => ToWorker::HubLost(*of, Some(token.clone())),
                _ => continue,
            };
            self.outbox.push(Output::ToWorker(worker, WorkerMail(message)));
        }
    }

    pub(super) fn time_out_hub(&mut self, now: Instant, id: ConnId) {
        let reason = if self.conns.hub(id).queries.is_empty() {
            "nobody listens any more"
        } else {
            "no answer within server_connect_timeout"
        };
        self.close_hub(now, id, &reason);
    }

    /// Its listeners are closed, and those that wait to become one are denied.
    pub(super) fn close_hub(&mut self, now: Instant, id: ConnId, reason: &dyn std::fmt::Display) {
        let Role::Hub(hub) = self.remove(id).role else { unreachable!() };
        self.hubs.remove(&hub.of);
        self.arrears.remove(&hub.of);
        match hub.stage {
            Stage::AskingNode => {}
            Stage::Queued(pool, since) => {
                self.pool(pool).queue.remove_waiter(id, since);
                self.to_settle.push(pool);
            }
            Stage::Connected(_, server) => {
                if let Some(Role::Server(state)) = self.conns.role(server) {
                    state.usage = Use::Held;
                    self.retire(now, server, reason, Exit::Quiet);
                }
                for worker in hub.channels.values().flatten().copied().collect::<BTreeSet<_>>() {
                    self.marks.hit(Mark::HubLost);
                    self.tell_worker(worker, ToWorker::HubLost(hub.of, None));
                }
            }
        }
        hub.own_pool().into_iter().for_each(|pool| self.tell_node(ToNode::CloseHub(pool)));
        hub.queries.into_iter().flatten().for_each(|asker| self.answer_listener(asker, false));
    }
}
