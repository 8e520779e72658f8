//! Giving a worker's connections to the process that has taken over, each at its next quiet point.
//!
//! No server becomes idle here any more, so a client that wants one is queued, and leaves with its request.

use std::collections::BTreeSet;

use super::admission::{Admission, Visitor};
use super::client::{Client, Link};
use super::closing::Exit;
use super::conns::Conn;
use super::server::Use;
use super::{Output, Role, Worker};
use crate::cancel::KeyLength;
use crate::census::Cause;
use crate::handover::records::{self, Parcel};
use crate::handover::{Cargo, Departure, Holding, Request, Standing};
use crate::ids::{ConnId, PoolId};
use crate::login::Peer;
use crate::mail::{Applicant, ToNode};
use crate::mutant::planted;
use crate::relay::Grant;
use crate::time::Instant;
use crate::wire::{ErrorResponse, sqlstate};

/// Idle clients leave so many at a time, so that those with a request do not wait behind them all.
const PAGE_CLIENTS: usize = 256;

#[derive(Default)]
pub(super) struct Vacating {
    /// They are looked at after every event.
    due: BTreeSet<ConnId>,
    idle: Vec<ConnId>,
    /// The pools whose hubs have left this worker.
    pub(super) hubs_sent: Vec<PoolId>,

    /// The node wants to hear when nothing is left.
    owes_report: bool,
}

impl Worker {
    pub(super) fn receive_claim(&mut self, now: Instant, id: ConnId, request: Request) {
        let peer = self.conns.login(id).machine.channel.peer;
        if peer.is_owner(&self.config) || peer == (Peer::Unix { uid: Some(0) }) {
            self.remove(id);
            self.hand_over(vec![id], Cargo::Link(request));
        } else {
            let message =
                "only the user that the process runs as, or root, may take over, on its Unix socket";
            self.refuse(
                now,
                id,
                Cause::Login,
                &ErrorResponse::new(sqlstate::INSUFFICIENT_PRIVILEGE, message),
            );
        }
    }

    pub(super) fn vacate(&mut self, now: Instant, round: u32) {
        let mut vacating = Box::<Vacating>::default();
        let (mut waiters, mut idle_servers, mut links) = (Vec::new(), Vec::new(), Vec::new());
        for (id, conn) in self.conns.iter() {
            match &conn.role {
                Role::Client(Client { link: Link::Free, .. }) if conn.unread.is_empty() => {
                    vacating.idle.extend((!planted!(LeaveIdleClientsBehind)).then_some(id))
                }
                Role::Client(Client { link: Link::Queued { .. }, pool, .. }) => waiters.push(*pool),
                Role::Server(server) if matches!(server.usage, Use::Idle) => idle_servers.push(id),
                Role::Stranger { .. } | Role::Link => links.push(id),
                Role::Client(_) | Role::Console(_) | Role::Inquirer(_) | Role::Hub(_) => {
                    _ = vacating.due.insert(id)
                }
                _ => {}
            }
        }
        (self.vacating, self.round) = (Some(vacating), round);
        links.into_iter().for_each(|id| drop(self.close(id)));
        // In their order, and ahead of the servers that they are about to get.
        for pool in waiters.into_iter().collect::<BTreeSet<_>>() {
            self.pool(pool)
                .queue
                .waiters()
                .collect::<Vec<_>>()
                .into_iter()
                .for_each(|id| self.leave_soon(now, id));
        }
        for id in idle_servers {
            let pool = self.conns.server(id).backend.pool;
            self.pool(pool).queue.remove_idle(id);
            self.part_with_server(now, id);
        }
        // No later reload, pause or finding of a monitor would reach them here.
        for id in self.conns.ids() {
            if let Some(Role::Connecting(_)) = self.conns.role(id) {
                self.call_off_connect(now, id);
            }
        }
        self.vacate_page(now);
    }

    pub(super) fn vacate_page(&mut self, now: Instant) {
        let Some(vacating) = &mut self.vacating else { return };
        let page = vacating.idle.split_off(vacating.idle.len().saturating_sub(PAGE_CLIENTS));
        let has_more = !vacating.idle.is_empty();
        self.see_out(now, None);
        page.into_iter().for_each(|id| self.leave_soon(now, id));
        if has_more {
            self.tell_node(ToNode::PageSent);
        }
    }

    /// The new process has died.
    pub(super) fn stay(&mut self) {
        for pool in self.vacating.take().into_iter().flat_map(|vacating| vacating.hubs_sent) {
            self.mourn_hub(pool);
        }
    }

    pub(super) fn hear_of_place(&mut self, now: Instant, id: ConnId, grant: Grant) {
        let Some(Role::Client(client)) = self.conns.role(id) else {
            drop(grant);
            return self.tell_node(ToNode::PlaceUnused);
        };
        match client.relay.answer_place(grant) {
            true => self.wake_client(now, id),
            false => self.tell_node(ToNode::PlaceUnused),
        }
    }

    pub(super) fn report_when_empty(&mut self) {
        self.vacating.iter_mut().for_each(|vacating| vacating.owes_report = true);
    }

    pub(super) fn mind_departure(&mut self, id: ConnId) {
        self.vacating.iter_mut().for_each(|vacating| _ = vacating.due.insert(id));
    }

    fn leave_soon(&mut self, now: Instant, id: ConnId) {
        if !self.try_to_leave(now, id) {
            self.mind_departure(id);
        }
    }

    /// In place of making it idle. It leaves once its bytes are no longer being read.
    pub(super) fn part_with_server(&mut self, now: Instant, id: ConnId) {
        let backend = &self.conns.server(id).backend;
        let (pool, is_of_no_use) = (backend.pool, backend.tls.is_some() || backend.is_stale);
        if is_of_no_use || self.pool(pool).terms.route.is_private() {
            return self.retire(now, id, &"another process has taken over", Exit::Quiet);
        }
        self.conns.server(id).usage = Use::Held;
        self.mind_departure(id);
    }

    /// After an event, sends off what has become quiet. `touched` may be a client whose page has not come yet.
    #[cold]
    pub(super) fn see_out(&mut self, now: Instant, touched: Option<ConnId>) {
        touched.into_iter().for_each(|id| self.mind_departure_of_client(id));
        // What leaves may free something else.
        while let Some(due) = self.vacating.as_ref().map(|vacating| vacating.due.clone()) {
            let gone: Vec<_> = due.into_iter().filter(|&id| self.try_to_leave(now, id)).collect();
            self.vacating
                .iter_mut()
                .for_each(|vacating| gone.iter().for_each(|id| _ = vacating.due.remove(id)));
            self.work_off(now);
            if gone.is_empty() {
                break;
            }
        }
        if self.conns.len() == 0
            && self.vacating.as_mut().is_some_and(|vacating| std::mem::take(&mut vacating.owes_report))
        {
            self.tell_node(ToNode::Vacated(self.round));
        }
    }

    fn mind_departure_of_client(&mut self, id: ConnId) {
        if let Some(Role::Client(_)) = self.conns.role(id) {
            self.mind_departure(id);
        }
    }

    /// Returns false if it is to be tried again.
    fn try_to_leave(&mut self, now: Instant, id: ConnId) -> bool {
        match self.conns.role(id) {
            Some(Role::Client(_)) => self.can_leave(id).then(|| self.send_client(now, id)).is_some(),
            Some(Role::Server(_)) => {
                let (server, holding) = self.take_server(id);
                self.send_parcel(
                    vec![id],
                    Parcel::Server(server),
                    Standing { server: Some(holding), ..Standing::default() },
                );
                true
            }
            Some(Role::Console(console)) => console.can_move().then(|| self.send_console(id)).is_some(),
            Some(Role::Inquirer(_)) => self.return_inquiry(id),
            Some(Role::Hub(_)) => self.try_to_send_hub(now, id),
            _ => true,
        }
    }

    /// Whether a client is at a quiet point of a worker that is being vacated.
    pub(super) fn can_leave(&mut self, id: ConnId) -> bool {
        let client = self.conns.client(id);
        let is_listener = client.relay.state.as_ref().is_some_and(|state| state.channels.is_connected);
        let awaits_hub = is_listener && !self.hubs_gone.contains(&(client.pool, self.round));
        if self.vacating.is_none() || !client.relay.can_move() || awaits_hub {
            return false;
        }
        match client.link {
            Link::Free | Link::Queued { .. } => true,
            Link::Serving { server, .. } => {
                client.relay.is_tied() && self.conns.server(server).courier.is_none()
            }
            Link::Preparing { .. } | Link::Probing { .. } => false,
        }
    }

    fn send_client(&mut self, now: Instant, id: ConnId) {
        let link = self.conns.client(id).link;
        let (server, linked_since) = match link {
            Link::Serving { server, since } => (Some(server), Some(since)),
            _ => {
                self.unlink(now, id);
                (None, link.queued_since())
            }
        };
        self.strike_all(id);
        let pool = self.pool_and_client(id).0.terms.route.name_record();
        let (connection, Role::Client(mut client)) = self.take_connection(id) else { unreachable!() };
        let slot = client.relay.take_slot();
        let (taken, holding) = server.map(|server| self.take_server(server)).unzip();
        let standing = Standing { key: Some(client.key), pool: Some(client.pool), server: holding };
        // The node fills in the key, the place and what the pool has learned.
        let (visitor, learned) = (client.visitor.into_record(), records::Learned::default());
        let parcel = match client.ungreeted {
            Some(ungreeted) => Parcel::Applicant(Box::new(records::Applicant {
                connection,
                visitor,
                pool,
                learned,
                startup: ungreeted.startup.record(),
                takes_long_key: ungreeted.key.length() == KeyLength::Long,
                deadline: ungreeted.deadline.map(Instant::nanos),
            })),
            None => {
                let client = records::Client {
                    connection,
                    visitor,
                    pool,
                    learned,
                    key: Default::default(),
                    place: None,
                    session: client.relay.into_record(),
                    idle_since: client.pace.since.nanos(),
                    linked_since: linked_since.map(Instant::nanos),
                };
                Parcel::Client(Box::new(client), taken)
            }
        };
        let cargo = Cargo::Parcel { parcel: Box::new(parcel), standing, slot };
        self.hand_over([id].into_iter().chain(server).collect(), cargo);
    }

    /// A login has ended since the new process took charge, and so it is for that one to admit.
    pub(super) fn redirect(&mut self, id: ConnId, applicant: Box<Applicant>) {
        let Some(Role::Admission(_)) = self.conns.role(id) else { return };
        let (connection, Role::Admission(admission)) = self.take_connection(id) else { unreachable!() };
        let Admission { visitor, startup, deadline, .. } = *admission;
        let record = records::Applicant {
            connection,
            visitor: visitor.into_record(),
            pool: applicant.route.name_record(),
            learned: applicant.learned.record(),
            startup: startup.record(),
            takes_long_key: applicant.key_length == KeyLength::Long,
            deadline: deadline.map(Instant::nanos),
        };
        self.send_parcel(vec![id], Parcel::Applicant(Box::new(record)), Standing::default());
    }

    pub(super) fn take_connection(&mut self, id: ConnId) -> (records::Connection, Role) {
        let Conn { birth, unread, role, .. } = self.remove(id);
        let connection = records::Connection {
            born: birth.time.nanos(),
            near_end: birth.near_end.into(),
            relayed_by: birth.relayed_by.map(Into::into),
            unread,
            unwritten: Vec::new(),
        };
        (connection, role)
    }

    pub(super) fn take_server(&mut self, id: ConnId) -> (Box<records::Server>, Holding) {
        let is_stale = self.is_outdated(id);
        let (connection, Role::Server(server)) = self.take_connection(id) else { unreachable!() };
        assert!(server.courier.is_none());
        let backend = server.backend;
        let holding = Holding { pool: backend.pool, permit: backend.permit };
        self.pool(holding.pool).queue.remove_server(id);
        self.to_settle.push(holding.pool);
        let record = records::Server {
            connection,
            permit: backend.permit.0,
            address: backend.target.address.into(),
            cancel_key: backend.target.key,
            tls: backend.target.tls_host.zip(backend.tls.as_deref().map(Into::into)),
            opened: backend.opened.nanos(),
            longevity: (backend.longevity * f64::from(u16::MAX)) as u16,
            last_used: backend.last_used.map(Instant::nanos),
            has_served: backend.last_client.is_some(),
            is_stale,
            is_unfit: server.is_unfit,
            session: backend.session.into_record(),
        };
        (Box::new(record), holding)
    }

    pub(super) fn send_parcel(&mut self, conns: Vec<ConnId>, parcel: Parcel, standing: Standing) {
        self.hand_over(conns, Cargo::Parcel { parcel: Box::new(parcel), standing, slot: None });
    }

    pub(super) fn hand_over(&mut self, conns: Vec<ConnId>, cargo: Cargo) {
        self.outbox.push(Output::HandOver(Box::new(Departure { worker: self.id, conns, cargo })));
    }
}

impl Visitor {
    pub(super) fn into_record(self) -> records::Visitor {
        records::Visitor {
            peer: self.peer.into(),
            user: self.user.into(),
            tls: self.tls.as_deref().map(Into::into),
        }
    }
}
