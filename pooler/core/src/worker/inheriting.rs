//! Taking in the connections of an older process. This one's configuration counts for them as a reload would.

use std::num::NonZeroU32;

use super::admission::{Admission, Visitor};
use super::client::{Client, Link};
use super::closing::Exit;
use super::pace::Pace;
use super::server::{Backend, CancelTarget, Use, idle_role};
use super::{Output, Role, Worker};
use crate::cancel::{KeyId, KeyLength};
use crate::census::Cause;
use crate::handover::records::{self, Parcel};
use crate::handover::{Arrival, Holding, SocketName, Standing};
use crate::ids::{ConnId, PoolId};
use crate::login::Learned;
use crate::mail::{Applicant, ToNode};
use crate::mutant::planted;
use crate::pool::Event;
use crate::relay::{Relay, ServerSession, Settings, Slot};
use crate::time::Instant;
use crate::wire::{ErrorResponse, sqlstate};

impl Worker {
    pub(super) fn inherit(&mut self, now: Instant, arrival: Arrival) {
        let Arrival {
            parcel,
            sockets,
            standing: Standing { key, pool, server: holding },
            membership,
            slot,
            is_killed,
        } = arrival;
        membership.into_iter().for_each(|membership| self.enter_pool(membership));
        let (first, last) = (sockets[0], sockets[sockets.len() - 1]);
        let id = match (parcel, key, pool, holding) {
            (Parcel::Applicant(applicant), ..) => return self.inherit_applicant(now, first, *applicant),
            (Parcel::Console(console), Some(key), ..) => self.inherit_console(now, first, *console, key),
            (Parcel::Client(client, server), Some(key), Some(pool), _) => {
                let server =
                    server.zip(holding).map(|(server, holding)| self.inherit_server(last, *server, holding));
                let id = self.inherit_client(now, first, *client, (key, pool), server, slot);
                self.settle_client(now, id, is_killed);
                id
            }
            (Parcel::Server(server), _, _, Some(holding)) => {
                let id = self.inherit_server(first, *server, holding);
                return match self.pool(holding.pool).terms.route.is_private()
                    || self.conns.server(id).is_unfit
                {
                    true => self.retire(now, id, &"it is not fit for another client", Exit::Quiet),
                    false => self.make_idle(now, id),
                };
            }
            (Parcel::Hub(hub, server), _, of, Some(holding)) => {
                let id = self.inherit_server(first, *server, holding);
                return self.inherit_hub(now, hub, of, id);
            }
            _ => unreachable!("the node has checked the parcel"),
        };
        self.to_reread.push_back(id);
        self.mind_departure(id);
    }

    pub(super) fn attach(&mut self, socket: SocketName, record: records::Connection, role: Role) -> ConnId {
        let id = self.conns.insert(Instant::from_nanos(record.born), role);
        let conn = self.conns.live(id);
        (conn.birth.near_end, conn.birth.relayed_by) =
            (record.near_end.into(), record.relayed_by.and_then(NonZeroU32::new));
        let unread = if planted!(DropWaitingRequest) { Vec::new() } else { record.unread };
        (conn.unread, conn.blocked) = (unread, !record.unwritten.is_empty());
        self.outbox.push(Output::Attach(id, socket, record.unwritten));
        id
    }

    fn inherit_applicant(&mut self, now: Instant, socket: SocketName, record: records::Applicant) {
        let (route, deadline) = (record.pool.route(&self.config), record.deadline.map(Instant::from_nanos));
        let (visitor, startup) = (Visitor::restore(record.visitor), Settings::restore(&record.startup));
        let user = visitor.user.clone();
        let admission =
            Admission { visitor, database: record.pool.database, startup, deadline, has_hung_up: false };
        let id = self.attach(socket, record.connection, Role::Admission(Box::new(admission)));
        self.arm(id, deadline);
        let Some(route) = route else {
            let message = "a reload has changed this database during the login";
            return self.refuse(
                now,
                id,
                Cause::Admin,
                &ErrorResponse::new(sqlstate::CANNOT_CONNECT_NOW, message),
            );
        };
        let key_length = if record.takes_long_key { KeyLength::Long } else { KeyLength::Short };
        let port = self.conns.live(id).birth.near_end.port();
        let (config, learned) = (self.config.clone(), Learned::restore(record.learned));
        self.tell_node(ToNode::Admit(
            id,
            Box::new(Applicant { user, route, port, config, key_length, learned }),
        ));
    }

    /// It is left for the caller to put to use.
    fn inherit_server(
        &mut self,
        socket: SocketName,
        record: records::Server,
        Holding { pool, permit }: Holding,
    ) -> ConnId {
        let (tls_host, tls) = record.tls.unzip();
        let opened = Instant::from_nanos(record.opened);
        let mut backend = Box::new(Backend {
            pool,
            permit,
            target: CancelTarget { address: record.address.into(), tls_host, key: record.cancel_key },
            session: ServerSession::restore(record.session, &mut self.interner),
            tls: tls.map(Into::into),
            longevity: f64::from(record.longevity) / f64::from(u16::MAX),
            expires: opened,
            opened,
            last_used: record.last_used.map(Instant::from_nanos),
            // No client has this id.
            last_client: record.has_served.then_some(u64::MAX),
            is_stale: record.is_stale,
        });
        let terms = &self.pool(pool).terms;
        backend.set_lifetime(terms.route.server_lifetime);
        backend.is_stale |= terms.stale.contains(&permit);
        backend.session.pins = terms.pins.clone();
        // One that is relayed would keep the older process alive.
        let is_unfit = record.is_unfit || record.connection.relayed_by.is_some();
        let address = terms.route.spreads().then(|| backend.target.address.clone());
        let id = self.attach(socket, record.connection, idle_role(backend));
        address.into_iter().for_each(|address| self.pool(pool).queue.locate(id, &address));
        self.conns.server(id).is_unfit = is_unfit;
        self.to_reread.push_back(id);
        self.pool(pool).trouble = None;
        let report = self.pool(pool).queue.add_server(Event::Adopted(permit));
        self.tell_node(ToNode::Report(pool, report));
        self.to_settle.push(pool);
        id
    }

    fn inherit_client(
        &mut self,
        now: Instant,
        socket: SocketName,
        record: records::Client,
        (key, pool): (KeyId, PoolId),
        server: Option<ConnId>,
        slot: Option<Slot>,
    ) -> ConnId {
        let client = Client {
            pool,
            key,
            relay: Relay::restore(record.session, &self.config, &mut self.interner, slot),
            link: Link::Free,
            ungreeted: None,
            is_retrying: false,
            is_deaf: false,
            farewell: None,
            parting: None,
            greeted: Instant::from_nanos(record.connection.born).min(now),
            pace: Pace::new(Instant::from_nanos(record.idle_since).min(now)),
            timeouts: None,
            visitor: Visitor::restore(record.visitor),
        };
        let id = self.attach(socket, record.connection, Role::Client(client));
        self.tell_node(ToNode::Arrived(key, id));
        let since = record.linked_since.map(|since| Instant::from_nanos(since).min(now));
        match (server, since) {
            (Some(server_id), _) => {
                let serial = self.conns.live(id).birth.serial;
                let (client, server) = self.conns.pair(id, server_id);
                client.link = Link::Serving { server: server_id, since: since.unwrap_or(now) };
                (server.usage, server.backend.last_client) = (Use::Serving { client: id }, Some(serial));
                server.was_pinned = !client.relay.pins().is_empty();
                self.update_flow(now, server_id);
            }
            (None, Some(since)) => self.enqueue(id, since),
            (None, None) => {}
        }
        id
    }

    /// The client may be gone when this returns.
    fn settle_client(&mut self, now: Instant, id: ConnId, is_killed: bool) {
        if is_killed {
            self.kill(now, id);
        } else if self.catch_up(now, id) {
            self.part_if_late(id);
            self.enforce_on_client(now, id);
        }
    }
}

impl Visitor {
    pub(super) fn restore(records::Visitor { peer, user, tls }: records::Visitor) -> Self {
        Self { peer: peer.into(), user: user.into(), tls: tls.map(Into::into) }
    }
}
