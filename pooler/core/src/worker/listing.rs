//! Describing connections for the console, a bounded page at a time.

use std::time::Duration;

use super::admission::Visitor;
use super::client::Link;
use super::conns::Conn;
use super::pools::Pool;
use super::server::{Server, Use};
use super::{Output, Peer, Role, Worker};
use crate::census::{Listing, SocketRow, SocketState};
use crate::config::{Address, CONSOLE_DATABASE, Route};
use crate::ids::{ConnId, PoolId, Seat};
use crate::mail::{ToWorker, WorkerMail};
use crate::time::Instant;

const PAGE_ROWS: usize = 256;
/// Places in the table of connections that one page looks at.
const PAGE_SLOTS: usize = 8192;

impl Listing {
    fn covers(self, role: &Role) -> bool {
        match role {
            Role::Client(client) if self == Self::Checkouts => client.link.checkout().is_some(),
            Role::Client(_) | Role::Console(_) | Role::Requester => {
                matches!(self, Self::Clients | Self::Sockets)
            }
            Role::Connecting(_) | Role::Server(_) | Role::Closing(_) | Role::Courier(_) => {
                matches!(self, Self::Servers | Self::Sockets)
            }
            Role::Login(_) | Role::Admission(_) => self == Self::Sockets,
            Role::Lingering { .. }
            | Role::Inquirer(_)
            | Role::Hub(_)
            | Role::Call(_)
            | Role::Stranger { .. }
            | Role::Link => false,
        }
    }
}

impl SocketRow {
    fn set_route(&mut self, route: &Route) {
        (self.database, self.user) = (route.database.clone(), route.user.clone());
        self.replication = route.variant.replication;
    }

    fn set_peer(&mut self, peer: Peer) {
        if let Peer::Tcp(address) = peer {
            self.remote = Some((address.ip().to_canonical().to_string(), address.port()));
        }
    }

    fn set_visitor(&mut self, visitor: &Visitor) {
        (self.user, self.tls) = (visitor.user.to_string(), visitor.tls.clone());
        self.set_peer(visitor.peer);
    }

    fn set_address(&mut self, address: &Address) {
        if let Address::Tcp { host, port } = address {
            self.remote = Some((host.clone(), *port));
        }
    }
}

impl Worker {
    pub(super) fn list(&mut self, now: Instant, asker: Seat, listing: Listing, from: usize) {
        let (mut rows, mut place) = (Vec::new(), from);
        while place < self.conns.capacity().min(from + PAGE_SLOTS) && rows.len() < PAGE_ROWS {
            let conn = self.conns.at(place).filter(|conn| listing.covers(&conn.role));
            rows.extend(conn.map(|conn| self.describe(now, conn)));
            place += 1;
        }
        let page = ToWorker::Page(asker.conn, rows, (place < self.conns.capacity()).then_some(place));
        self.outbox.push(Output::ToWorker(asker.worker, WorkerMail(page)));
    }

    fn pool_at(&self, id: PoolId) -> &Pool {
        self.pools[id.index()].as_deref().expect("a pool outlives its connections")
    }

    fn linked(&self, id: ConnId) -> &Conn {
        self.conns.at(id.index()).expect("a link leads to a live connection")
    }

    /// The pool of the server that a courier is for, if that is still there.
    pub(super) fn pool_of_server(&self, server: ConnId) -> Option<PoolId> {
        match &self.conns.peek(server)?.role {
            Role::Server(server) => Some(server.backend.pool),
            Role::Closing(closing) => Some(closing.pool),
            _ => None,
        }
    }

    pub(super) fn state_of(&self, now: Instant, server: &Server) -> SocketState {
        match server.usage {
            Use::Serving { .. } | Use::Hub(_) => SocketState::ServerActive,
            Use::Held => SocketState::ServerBeingCancelled,
            Use::Errand(..) => SocketState::ServerTested,
            Use::Idle | Use::Offered if server.backend.needs_check(now, &self.config) => {
                SocketState::ServerUsed
            }
            Use::Idle | Use::Offered => SocketState::ServerIdle,
        }
    }

    fn describe(&self, now: Instant, conn: &Conn) -> SocketRow {
        let mut row = SocketRow {
            id: conn.birth.serial,
            worker: self.id,
            state: SocketState::ClientLogin,
            user: String::new(),
            database: String::new(),
            replication: None,
            remote: None,
            near_end: conn.birth.near_end,
            connected: conn.birth.time,
            last_request: conn.birth.time,
            wait: Duration::ZERO,
            close_needed: false,
            pins: Default::default(),
            link: None,
            backend_pid: None,
            tls: None,
            application_name: String::new(),
            prepared_statements: 0,
            held_bytes: conn.unread.len() as u32,
            checkout: None,
        };
        match &conn.role {
            Role::Login(login) => {
                let (database, user) = login.machine.claimed().unwrap_or_default();
                (row.database, row.user) = (database.into(), user.into());
                row.set_peer(login.machine.channel.peer);
            }
            Role::Admission(admission) => {
                row.database.clone_from(&admission.database);
                row.set_visitor(&admission.visitor);
            }
            Role::Client(client) => {
                row.set_route(&self.pool_at(client.pool).terms.route);
                row.set_visitor(&client.visitor);
                row.application_name = client.relay.settings.application_name();
                row.prepared_statements = client.relay.prepared_statements() as u32;
                row.last_request = client.link.queued_since().unwrap_or(client.pace.since);
                row.wait = now - client.link.queued_since().unwrap_or(now);
                row.state = if client.link == Link::Free {
                    SocketState::ClientIdle
                } else {
                    SocketState::ClientWaiting
                };
                row.pins = client.relay.pins();
                if let Some((server, since)) = client.link.checkout() {
                    let conn = self.linked(server);
                    let Role::Server(server) = &conn.role else {
                        unreachable!("a client is served by a server")
                    };
                    (row.state, row.link) = (SocketState::ClientActive, Some(conn.birth.serial));
                    row.backend_pid = server.backend.target.pid();
                    let transaction = client.pace.transaction_began().map(|began| now - began);
                    row.checkout = Some((client.pace.activity, now - since, transaction));
                }
            }
            Role::Console(console) => {
                (row.state, row.database) = (SocketState::ClientActive, CONSOLE_DATABASE.into());
                (row.last_request, row.application_name) =
                    (console.last_request, console.application_name.clone());
                row.set_visitor(&console.visitor);
            }
            Role::Requester => row.state = SocketState::ClientCancel,
            Role::Connecting(connecting) => {
                row.state = SocketState::ServerLogin;
                row.set_route(&connecting.route);
                row.set_address(&connecting.order.address);
            }
            Role::Server(server) => {
                let backend = &server.backend;
                row.set_route(&self.pool_at(backend.pool).terms.route);
                row.set_address(&backend.target.address);
                (row.state, row.close_needed) = (self.state_of(now, server), backend.is_stale);
                (row.backend_pid, row.tls) = (backend.target.pid(), backend.tls.clone());
                row.last_request = backend.last_used.unwrap_or(backend.opened);
                row.application_name = backend.session.settings.applied().application_name();
                row.prepared_statements = backend.session.statements.len() as u32;
                if let Some(client) = server.usage.client() {
                    let conn = self.linked(client);
                    row.link = Some(conn.birth.serial);
                    if let Role::Client(client) = &conn.role {
                        (row.last_request, row.pins) =
                            (row.last_request.max(client.pace.since), client.relay.pins());
                    }
                }
            }
            Role::Closing(closing) => {
                row.state = SocketState::ServerClosing;
                row.set_route(&self.pool_at(closing.pool).terms.route);
                row.backend_pid = closing.target.as_ref().and_then(|target| target.pid());
                closing.target.iter().for_each(|target| row.set_address(&target.address));
            }
            Role::Courier(courier) => {
                row.state = SocketState::ServerCancel;
                self.pool_of_server(courier.server)
                    .inspect(|&pool| row.set_route(&self.pool_at(pool).terms.route));
            }
            Role::Lingering { .. }
            | Role::Inquirer(_)
            | Role::Hub(_)
            | Role::Call(_)
            | Role::Stranger { .. }
            | Role::Link => unreachable!("no listing covers it"),
        }
        row
    }
}
