//! One thread's share of the pooler: it composes login, relay, pools and cancels over its connections.
//!
//! No handler calls back into the one that caused it. It notes which connection has bytes to look at again, or
//! which pool has changed, and `run` works that off before the `handle_*` call returns.

mod admission;
mod calls;
mod cancels;
mod checkout;
mod client;
mod closing;
mod connecting;
mod conns;
mod console;
mod dialling;
mod enforcing;
mod failover;
mod greeting;
mod hub;
mod hub_moving;
mod inheriting;
mod inquiring;
mod jobs;
mod links;
mod listeners;
mod listing;
mod monitoring;
mod orders;
mod outbox;
mod pace;
mod parting;
mod pools;
mod probing;
mod server;
mod survey;
mod vacating;
mod waiting;

use std::collections::{BTreeMap, BTreeSet, VecDeque};
use std::sync::Arc;

pub use admission::overload_error;
pub use connecting::ConnectError;
pub(crate) use conns::Birth;
use conns::{Conns, Role};
pub use outbox::Output;
use outbox::{Input, Outbox};
use pools::Pool;
pub(crate) use server::Backend;

use crate::census::{Cause, NearEnd, Survey};
use crate::config::{Address, Config};
use crate::entropy::Entropy;
use crate::ids::{ConnId, PoolId, WorkerId};
use crate::login::{Authenticator, Lane, Peer, TlsFacts};
use crate::mail::{MovingServer, NodeMail, Shutdown, ToNode, WorkerMail};
use crate::marks::Marks;
use crate::relay::{Allowance, Interner};
use crate::time::{Instant, Timers};

/// Buffers of queued requests are kept for the next one, so that waiting allocates nothing.
const MAX_SPARE_BUFFERS: usize = 256;
const MAX_SPARE_BUFFER_BYTES: usize = 4096;

#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
enum Timer {
    Conn(ConnId),
    Pool(PoolId),
    Pulse,
    Departure,
}

/// After any `handle_*` call, call [`Worker::poll_output`] until it returns `None`. Only `handle_blocked` may
/// be called in between. An event for a connection that is gone is ignored, and so is an early timeout.
pub struct Worker {
    id: WorkerId,
    workers: u16,
    config: Arc<Config>,
    authenticator: Arc<Authenticator>,
    allowance: Arc<Allowance>,
    entropy: Entropy,
    conns: Conns,
    /// By the index of their `PoolId`.
    pools: Vec<Option<Box<Pool>>>,
    /// By the pool of their listeners.
    hubs: BTreeMap<PoolId, ConnId>,
    /// How many its hubs have heard.
    notifications: u64,
    /// These two are for what comes from an older process.
    arrears: BTreeMap<PoolId, hub_moving::Arrears>,
    interner: Interner,
    /// While a newer process is in charge.
    vacating: Option<Box<vacating::Vacating>>,
    /// How many there have been.
    round: u32,
    /// The pools whose listeners have had all that their hub heard here, and in which round. Word of that can come
    /// before the round has begun on this worker.
    hubs_gone: BTreeSet<(PoolId, u32)>,
    timers: Timers<Timer>,
    next_pulse: Option<Instant>,
    outbox: Outbox,
    to_reread: VecDeque<ConnId>,
    to_settle: Vec<PoolId>,
    spare_buffers: Vec<Vec<u8>>,
    /// How many are out, in each lane.
    jobs: [u32; Lane::ALL.len()],
    shutdown: Option<Shutdown>,
    departures: parting::Departures,
    stopping: bool,
    /// The counters that belong to no pool.
    counts: Survey,
    marks: Marks,
}

impl Worker {
    pub(crate) fn new(
        id: WorkerId,
        workers: u16,
        authenticator: Arc<Authenticator>,
        allowance: Arc<Allowance>,
        entropy: Entropy,
    ) -> Self {
        Self {
            id,
            workers,
            config: authenticator.config.clone(),
            authenticator,
            interner: Interner::new(allowance.clone()),
            allowance,
            entropy,
            conns: Conns::new(id, workers),
            pools: Vec::new(),
            hubs: BTreeMap::new(),
            notifications: 0,
            arrears: BTreeMap::new(),
            vacating: None,
            round: 0,
            hubs_gone: BTreeSet::new(),
            timers: Timers::new(),
            next_pulse: None,
            outbox: Outbox::default(),
            to_reread: VecDeque::new(),
            to_settle: Vec::new(),
            spare_buffers: Vec::new(),
            jobs: Default::default(),
            shutdown: None,
            departures: Default::default(),
            stopping: false,
            counts: Survey::default(),
            marks: Marks::default(),
        }
    }

    /// Bytes are always taken, even from a paused connection.
    pub fn handle_bytes(&mut self, now: Instant, id: ConnId, bytes: &[u8]) {
        let Some(conn) = self.conns.get(id) else { return };
        if conn.unread.is_empty() {
            let consumed = self.consume(now, id, Input { bytes, lent_at: Some(0) });
            self.hold(id, &bytes[consumed..]);
            self.update_flow(now, id);
        } else {
            conn.unread.extend_from_slice(bytes);
            self.reread(now, id);
        }
        self.run_after(now, Some(id));
    }

    /// The peer will send no more. It may still be reading.
    pub fn handle_eof(&mut self, now: Instant, id: ConnId) {
        self.hang_up(now, id, false);
    }

    /// The connection has failed, and all that it had received has been handled. It may follow `handle_eof`.
    pub fn handle_reset(&mut self, now: Instant, id: ConnId) {
        self.hang_up(now, id, true);
    }

    fn hang_up(&mut self, now: Instant, id: ConnId, is_reset: bool) {
        let Some(conn) = self.conns.get(id) else { return };
        match conn.role {
            Role::Lingering { .. } if conn.blocked && !is_reset => {}
            Role::Login(_) | Role::Requester | Role::Lingering { .. } => drop(self.close(id)),
            Role::Admission(_) => self.hang_up_unadmitted(id, is_reset),
            Role::Client(_) => self.hang_up_client(now, id, is_reset),
            Role::Console(_) => self.drop_console(id),
            Role::Connecting(_) | Role::Server(_) | Role::Closing(_) => self.hang_up_server(now, id),
            Role::Courier(_) => self.finish_courier(now, id, !is_reset),
            Role::Call(_) => {
                self.end_call(id, if is_reset { Err("it reset the connection") } else { Ok(()) })
            }
            Role::Stranger { .. } | Role::Link => self.lose_link(id),
            Role::Inquirer(_) | Role::Hub(_) => unreachable!("it has no socket"),
        }
        self.run(now);
    }

    /// A write did not go through whole. This causes no output but `Pause`.
    pub fn handle_blocked(&mut self, now: Instant, id: ConnId) {
        let Some(conn) = self.conns.get(id) else { return };
        conn.blocked = true;
        self.update_flow_around(now, id);
    }

    /// Everything that was left unwritten has now been written, or dropped because the socket failed.
    pub fn handle_unblocked(&mut self, now: Instant, id: ConnId) {
        if self.conns.get(id).is_some() {
            self.unblock(now, id);
            self.run(now);
        }
    }

    fn unblock(&mut self, now: Instant, id: ConnId) {
        self.conns.live(id).blocked = false;
        self.deliver_notifications(id);
        self.to_reread.push_back(id);
        self.update_flow_around(now, id);
    }

    /// `address` is the one that answered, with no name left to resolve. Cancels will go there.
    pub fn handle_connected(&mut self, now: Instant, id: ConnId, address: Address) {
        match self.conns.role(id) {
            Some(Role::Connecting(_)) => self.reach_server(id, address),
            Some(Role::Courier(_)) => self.reach_with_cancel(now, id),
            Some(Role::Call(_)) => self.reach_peer(now, id),
            _ => {}
        }
        self.run(now);
    }

    pub fn handle_connect_failed(&mut self, now: Instant, id: ConnId, error: ConnectError) {
        match self.conns.role(id) {
            Some(Role::Connecting(_)) => self.fail_to_dial(now, id, &error),
            Some(Role::Courier(_)) => self.finish_courier(now, id, false),
            Some(Role::Call(_)) => self.fail_to_call(id, &error.reason),
            _ => {}
        }
        self.run(now);
    }

    /// Before the first bytes: it tells a client's port. It causes no output.
    pub fn handle_near_end(&mut self, id: ConnId, near_end: NearEnd) {
        self.conns.get(id).into_iter().for_each(|conn| conn.birth.near_end = near_end);
    }

    /// A socket was turned away before `handle_accept`.
    pub fn count_overload(&mut self) {
        self.counts.errors.count(Cause::Overload);
    }

    pub fn config(&self) -> &Arc<Config> {
        &self.config
    }

    /// After an error the socket is gone.
    pub fn handle_tls(&mut self, now: Instant, id: ConnId, outcome: Result<TlsFacts, String>) {
        match (self.conns.role(id), outcome) {
            (Some(Role::Login(_)), outcome) => self.finish_client_handshake(id, outcome),
            (Some(Role::Connecting(_)), outcome) => self.finish_server_handshake(now, id, outcome),
            (Some(Role::Courier(_)), Ok(_)) => self.deliver_cancel(now, id),
            (Some(Role::Courier(_)), Err(_)) => self.finish_courier(now, id, false),
            _ => {}
        }
        self.run(now);
    }

    pub fn handle_mail(&mut self, now: Instant, mail: WorkerMail) {
        self.open_mail(now, mail.0);
        self.run(now);
    }

    /// Takes over a server from another worker. Returns its name here.
    pub fn handle_arrival(&mut self, now: Instant, server: MovingServer) -> ConnId {
        let id = self.adopt(now, server);
        self.run(now);
        id
    }

    pub fn handle_timeout(&mut self, now: Instant) {
        while let Some(timer) = self.timers.pop_due(now) {
            match timer {
                Timer::Pool(pool) => self.sweep_pool(now, pool),
                Timer::Conn(id) => self.time_out(now, id),
                Timer::Pulse => self.pulse(now),
                Timer::Departure => self.call_departure(now),
            }
            self.run(now);
        }
    }

    fn time_out(&mut self, now: Instant, id: ConnId) {
        let conn = self.conns.live(id);
        conn.armed = None;
        match conn.role {
            Role::Login(_) | Role::Admission(_) => self.time_out_login(now, id),
            Role::Client(_) => self.time_out_client(now, id),
            Role::Console(_) => self.continue_console(now, id),
            Role::Lingering { give_up } if conn.blocked && now < give_up => {
                self.arm(id, now + client::LINGER)
            }
            Role::Requester | Role::Lingering { .. } => drop(self.close(id)),
            Role::Connecting(_) => self.time_out_connect(now, id),
            Role::Server(_) => self.time_out_errand(now, id),
            Role::Closing(_) => self.press_closing(now, id),
            Role::Courier(_) => self.finish_courier(now, id, false),
            Role::Inquirer(_) => self.time_out_inquiry(now, id),
            Role::Hub(_) => self.time_out_hub(now, id),
            Role::Call(_) => self.end_call(id, Err("it did not answer in time")),
            Role::Stranger { .. } | Role::Link => self.lose_link(id),
        }
    }

    #[inline]
    pub fn poll_output(&mut self) -> Option<Output<'_>> {
        self.outbox.poll()
    }

    #[inline]
    pub fn next_deadline(&self) -> Option<Instant> {
        self.timers.next()
    }

    /// False once the node is shutting down: the listeners are to be closed.
    pub fn is_accepting(&self) -> bool {
        self.shutdown.is_none()
    }

    /// While this is false, one socket's bytes never make it send another away. Only mail makes it true.
    #[inline]
    pub fn may_part(&self) -> bool {
        self.vacating.is_some()
    }

    pub fn is_finished(&self) -> bool {
        self.stopping && self.connections() == 0
    }

    pub fn connections(&self) -> usize {
        self.conns.len()
    }

    /// Those of its connections that its shell knows of. It looks at each.
    pub fn sockets(&self) -> usize {
        self.conns.iter().filter(|(_, conn)| !matches!(conn.role, Role::Hub(_) | Role::Inquirer(_))).count()
    }

    /// Lets go of the room that a crowd has needed. It causes no output.
    pub fn shrink(&mut self) {
        self.conns.shrink();
        self.outbox.shrink();
        self.pools.iter_mut().flatten().for_each(|pool| pool.queue.shrink());
        self.to_reread.shrink_to_fit();
        self.to_settle.shrink_to_fit();
        self.spare_buffers.clear();
    }

    /// How much of what it read from a connection the worker is holding back.
    pub fn held_bytes(&self, id: ConnId) -> usize {
        self.conns.unread_bytes(id)
    }

    pub fn marks(&self) -> &Marks {
        &self.marks
    }

    #[inline]
    fn run(&mut self, now: Instant) {
        self.run_after(now, None);
    }

    #[inline]
    fn run_after(&mut self, now: Instant, read: Option<ConnId>) {
        self.work_off(now);
        if self.vacating.is_some() {
            self.see_out(now, read);
        }
    }

    #[inline]
    fn work_off(&mut self, now: Instant) {
        loop {
            if let Some(id) = self.to_reread.pop_front() {
                self.reread(now, id);
            } else if let Some(pool) = self.to_settle.pop() {
                self.settle(now, pool);
            } else {
                return;
            }
        }
    }

    /// Acts on as much of `input` as the connection's role allows, and its next role after that.
    #[inline]
    fn consume(&mut self, now: Instant, id: ConnId, input: Input<'_>) -> usize {
        let mut consumed = 0;
        while consumed < input.bytes.len() {
            let rest = input.after(consumed);
            let step = match self.conns.role(id) {
                Some(Role::Client(_)) => self.read_client(now, id, rest),
                Some(Role::Server(_)) => self.read_server(now, id, rest),
                Some(Role::Login(_)) => self.read_login(now, id, rest.bytes),
                Some(Role::Admission(_)) => 0,
                Some(Role::Console(_)) => self.read_console(now, id, rest.bytes),
                Some(Role::Connecting(_)) => self.read_server_login(now, id, rest.bytes),
                Some(Role::Courier(_)) => self.read_courier(now, id, rest.bytes),
                Some(Role::Stranger { .. } | Role::Link) => self.read_link(now, id, rest.bytes),
                Some(
                    Role::Call(_)
                    | Role::Hub(_)
                    | Role::Requester
                    | Role::Lingering { .. }
                    | Role::Closing(_)
                    | Role::Inquirer(_),
                )
                | None => rest.bytes.len(),
            };
            if step == 0 {
                break;
            }
            consumed += step;
        }
        consumed
    }

    #[inline]
    fn hold(&mut self, id: ConnId, bytes: &[u8]) {
        if !bytes.is_empty() {
            let unread = &mut self.conns.live(id).unread;
            *unread = self.spare_buffers.pop().unwrap_or_default();
            unread.extend_from_slice(bytes);
        }
    }

    fn reread(&mut self, now: Instant, id: ConnId) {
        let Some(conn) = self.conns.get(id).filter(|conn| !conn.unread.is_empty()) else { return };
        let mut unread = std::mem::take(&mut conn.unread);
        let consumed = self.consume(now, id, Input { bytes: &unread, lent_at: None });
        unread.drain(..consumed);
        if !unread.is_empty() {
            self.conns.live(id).unread = unread;
        } else if self.spare_buffers.len() < MAX_SPARE_BUFFERS && unread.capacity() <= MAX_SPARE_BUFFER_BYTES
        {
            self.spare_buffers.push(unread);
        }
        self.update_flow(now, id);
    }

    fn arm(&mut self, id: ConnId, deadline: impl Into<Option<Instant>>) {
        self.timers.set(Timer::Conn(id), &mut self.conns.live(id).armed, deadline.into());
    }

    #[inline]
    fn wake_by(&mut self, id: ConnId, deadline: impl Into<Option<Instant>>) {
        self.timers.wake_by(Timer::Conn(id), &mut self.conns.live(id).armed, deadline.into());
    }

    /// Forgets a connection whose socket lives on elsewhere.
    fn remove(&mut self, id: ConnId) -> conns::Conn {
        self.arm(id, None);
        self.conns.remove(id)
    }

    fn close(&mut self, id: ConnId) -> Role {
        self.outbox.push(Output::Close(id));
        self.remove(id).role
    }

    fn tell_node(&mut self, message: ToNode) {
        self.outbox.push(Output::ToNode(NodeMail { from: self.id, message }));
    }
}
