//! A cancel's way from the socket that it came in on to the request that it is meant for.
//!
//! A cancel belongs to one checkout. If that ends before the cancel is sent, the cancel is dropped. If it ends
//! afterwards, the server stays out of the pool until PostgreSQL has closed the cancel's connection.

use super::client::Link;
use super::dialling::accepts_tls;
use super::server::{CancelTarget, Use};
use super::{Input, Output, Role, Worker};
use crate::cancel::{CancelKey, Requester};
use crate::census::CancelOutcome;
use crate::ids::{ConnId, Seat};
use crate::login::{TlsStart, encode_cancel_request};
use crate::mail::{ToNode, ToWorker, WorkerMail};
use crate::marks::Mark;
use crate::mutant::planted;
use crate::time::{Instant, earliest};

/// Cancels that can wait on one server. Any more have nothing to add, and are closed at once.
const MAX_REQUESTERS: usize = 64;

pub(super) struct Courier {
    pub(super) server: ConnId,
    /// `None` once it has been sent.
    key: Option<Vec<u8>>,
    /// A key that came over TLS goes back over TLS.
    tls_host: Option<String>,
    requesters: Vec<Requester>,
    /// They came after it was sent, and may mean a later request.
    latecomers: Vec<Requester>,
    /// The request that it is meant for will be refused, so it must not find another one on the server.
    pub(super) holds_requests: bool,
}

impl Courier {
    /// The cancels of clients that it carries, and whether they have been sent.
    pub(super) fn load(&self) -> (u32, bool) {
        (self.requesters.len() as u32, self.key.is_none())
    }
}

impl Worker {
    pub(super) fn receive_cancel(&mut self, now: Instant, id: ConnId, key: &[u8]) {
        self.conns.replace_role(id, Role::Requester);
        let Some(key) = CancelKey::parse(key) else {
            self.counts.cancels.count(CancelOutcome::UnknownKey);
            return drop(self.close(id));
        };
        let expires = self.config.cancel_wait_timeout.map(|timeout| now + timeout);
        self.arm(id, expires);
        self.tell_node(ToNode::Cancel(
            key,
            Requester { seat: Some(Seat { worker: self.id, conn: id }), expires },
        ));
    }

    pub(super) fn cancel_client(&mut self, now: Instant, id: ConnId, requester: Requester) {
        if requester.seat.is_some_and(|seat| seat.worker != self.id) {
            self.marks.hit(Mark::CancelOnOtherWorker);
        }
        let has_unsent = self.conns.peek(id).is_some_and(|conn| !conn.unread.is_empty());
        let mark = match self.conns.role(id) {
            _ if requester.expires.is_some_and(|expires| expires <= now) => {
                return self.answer(requester, CancelOutcome::Failed);
            }
            Some(Role::Console(_)) => {
                self.tell_node(ToNode::CancelCommand(id));
                return self.answer(requester, CancelOutcome::Delivered);
            }
            Some(Role::Client(client)) => match client.link {
                Link::Serving { server, .. } if client.relay.is_owed() => {
                    let is_held = client.relay.cancel_held_request();
                    self.cancel_running(now, server, requester);
                    if is_held {
                        self.marks.hit(Mark::CancelDuringFetch);
                        let courier = self.conns.server(server).courier;
                        courier.inspect(|&courier| self.conns.courier(courier).holds_requests = true);
                    }
                    return;
                }
                Link::Probing { server, .. } if has_unsent => {
                    self.conns.server(server).is_next_cancelled = true;
                    return self.answer(requester, CancelOutcome::Dequeued);
                }
                Link::Queued { .. } if client.ungreeted.is_none() => Mark::CancelWhileQueued,
                Link::Preparing { .. } if client.ungreeted.is_none() => Mark::CancelDuringReplay,
                _ => Mark::CancelAfterRelease,
            },
            _ => Mark::CancelForDepartedClient,
        };
        self.marks.hit(mark);
        tracing::debug!(case = ?mark, "cancel needs no server");
        let is_unsent = matches!(mark, Mark::CancelWhileQueued | Mark::CancelDuringReplay);
        if is_unsent && !planted!(IgnoreQueuedCancel) {
            self.cancel_unsent(now, id);
        }
        self.answer(requester, if is_unsent { CancelOutcome::Dequeued } else { CancelOutcome::Idle });
    }

    /// The request has reached no server, so we answer it ourselves.
    pub(super) fn cancel_unsent(&mut self, now: Instant, id: ConnId) {
        self.unlink(now, id);
        // Not afterwards: a request behind this one may be running by then.
        self.note_idle(now, id);
        let mut unread = std::mem::take(&mut self.conns.live(id).unread);
        let consumed = self.read_free_client(now, id, Input { bytes: &unread, lent_at: None }, true);
        if consumed < unread.len() {
            unread.drain(..consumed);
            self.conns.live(id).unread = unread;
        }
        self.update_flow(now, id);
        if let Some(Role::Client(_)) = self.conns.role(id) {
            // One read ends at a batch that is answered without a server.
            self.wake_client(now, id);
            self.dismiss_if_draining(now, id);
        }
    }

    fn cancel_running(&mut self, now: Instant, server: ConnId, requester: Requester) {
        if planted!(CloseCancelEarly) {
            self.answer(requester, CancelOutcome::Delivered);
        }
        let Some(courier) = self.conns.server(server).courier else {
            return self.send_courier(now, server, vec![requester]);
        };
        self.marks.hit(Mark::CancelBehindCancel);
        let courier = self.conns.courier(courier);
        let list = if courier.key.is_some() { &mut courier.requesters } else { &mut courier.latecomers };
        if list.len() < MAX_REQUESTERS {
            list.push(requester)
        } else {
            self.answer(requester, CancelOutcome::Failed)
        }
    }

    /// Opens a connection that takes no permit: cancels are needed most when the pool is full.
    pub(super) fn send_courier(&mut self, now: Instant, server: ConnId, requesters: Vec<Requester>) {
        let target = match &self.conns.live(server).role {
            Role::Server(server) => Some(&server.backend.target),
            Role::Closing(closing) => closing.target.as_ref(),
            _ => None,
        };
        let Some(CancelTarget { address, tls_host, key: Some(key) }) = target.cloned() else {
            return requesters
                .into_iter()
                .for_each(|requester| self.answer(requester, CancelOutcome::Failed));
        };
        let deadline =
            Some(now + self.config.cancel_wait_timeout.unwrap_or(self.config.server_close_timeout));
        let deadline = requesters.iter().map(|requester| requester.expires).fold(deadline, earliest);
        let courier = Courier {
            server,
            key: Some(key),
            tls_host,
            requesters,
            latecomers: Vec::new(),
            holds_requests: false,
        };
        let id = self.conns.insert(now, Role::Courier(Box::new(courier)));
        *self.courier_of(server).expect("the server is there") = Some(id);
        self.outbox.push(Output::Connect(id, address));
        self.arm(id, deadline);
    }

    fn courier_of(&mut self, server: ConnId) -> Option<&mut Option<ConnId>> {
        match self.conns.role(server)? {
            Role::Server(server) => Some(&mut server.courier),
            Role::Closing(closing) => Some(&mut closing.courier),
            _ => None,
        }
    }

    pub(super) fn reach_with_cancel(&mut self, now: Instant, id: ConnId) {
        match self.conns.courier(id).tls_host.clone() {
            Some(host) => {
                self.marks.hit(Mark::CancelOverTls);
                self.ask_for_tls(id, host);
            }
            None => self.deliver_cancel(now, id),
        }
    }

    /// Only an SSLRequest gets an answer. Returns the length of the input.
    pub(super) fn read_courier(&mut self, now: Instant, id: ConnId, input: &[u8]) -> usize {
        let courier = self.conns.courier(id);
        match courier.tls_host.take().filter(|_| courier.key.is_some()) {
            Some(host) if accepts_tls(input) == Ok(true) => {
                self.outbox.push(Output::StartTls(id, TlsStart::Connect { host, is_direct: false }));
            }
            Some(_) => self.finish_courier(now, id, false),
            None => {}
        }
        input.len()
    }

    pub(super) fn deliver_cancel(&mut self, now: Instant, id: ConnId) {
        if self.conns.live(id).armed.is_some_and(|deadline| deadline <= now) {
            return self.finish_courier(now, id, false);
        }
        if let Some(key) = self.conns.courier(id).key.take() {
            tracing::debug!("cancel sent to its server");
            self.outbox.send(id, |out| encode_cancel_request(&key, out));
        }
    }

    /// The checkout is over, so a cancel that has not been sent never will be.
    #[inline]
    pub(super) fn end_cancels(&mut self, server: ConnId) {
        let Some(&mut Some(id)) = self.courier_of(server) else { return };
        if self.conns.courier(id).key.is_some() {
            self.marks.hit(Mark::CancelDroppedUnsent);
            self.close_courier(id, CancelOutcome::Idle);
        }
    }

    /// `is_confirmed` if PostgreSQL closed the connection, which it does after it has signalled the backend.
    pub(super) fn finish_courier(&mut self, now: Instant, id: ConnId, is_confirmed: bool) {
        let courier = self.conns.courier(id);
        let (server_id, may_yet_land) = (courier.server, courier.key.is_none() && !is_confirmed);
        let (latecomers, has_held) = (std::mem::take(&mut courier.latecomers), courier.holds_requests);
        let is_delivered = is_confirmed && courier.key.is_none();
        self.close_courier(id, if is_delivered { CancelOutcome::Delivered } else { CancelOutcome::Failed });
        let mut client = None;
        if let Some(Role::Server(server)) = self.conns.role(server_id) {
            server.is_unfit |= may_yet_land;
            match server.usage {
                Use::Serving { client: id } => client = Some(id),
                Use::Held => self.tend(now, server_id),
                Use::Errand(_, super::server::Chore::Probe { .. }) => {}
                _ if planted!(ReleaseDuringCancel) => {}
                _ => unreachable!("a server is held while its cancel is on its way"),
            }
        }
        if may_yet_land {
            self.marks.hit(Mark::CancelUnconfirmed);
        }
        client.filter(|_| has_held).inspect(|&client| self.wake_client(now, client));
        for requester in latecomers {
            match client {
                Some(client) => self.cancel_client(now, client, requester),
                None => self.answer(requester, CancelOutcome::Idle),
            }
        }
    }

    fn close_courier(&mut self, id: ConnId, outcome: CancelOutcome) {
        let Role::Courier(courier) = self.close(id) else { unreachable!() };
        if let Some(slot) = self.courier_of(courier.server) {
            *slot = None;
        }
        courier.requesters.into_iter().for_each(|requester| self.answer(requester, outcome));
    }

    /// Closing its connection is the only answer that a cancel gets.
    fn answer(&mut self, Requester { seat, .. }: Requester, outcome: CancelOutcome) {
        self.counts.cancels.count(outcome);
        let Some(seat) = seat else { return };
        match seat.worker == self.id {
            true => self.close_requester(seat.conn),
            false if seat.worker.is_abroad() => self.tell_node(ToNode::CancelDone(seat)),
            false => {
                self.outbox.push(Output::ToWorker(seat.worker, WorkerMail(ToWorker::CancelDone(seat.conn))))
            }
        }
    }

    pub(super) fn close_requester(&mut self, id: ConnId) {
        if self.conns.get(id).is_some() {
            self.close(id);
        }
    }
}
