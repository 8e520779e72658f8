//! Dialling a peer, to hand it a cancel or to make a link.

use std::net::IpAddr;
use std::time::Duration;

use super::dialling::in_order_of_trying;
use super::{Output, Role, Worker};
use crate::cancel::Forward;
use crate::config::Address;
use crate::fleet::Attempt;
use crate::ids::ConnId;
use crate::login::{Answer, encode_cancel_request};
use crate::mail::ToNode;
use crate::time::Instant;

/// For a cancel, where `cancel_wait_timeout` sets no bound.
const LONGEST_CALL: Duration = Duration::from_secs(60);

pub(super) struct Call {
    address: Address,
    /// If the host is a name: its addresses that have not failed, the one in use last.
    candidates: Vec<IpAddr>,
    reason: Reason,
}

#[derive(Clone, Copy)]
enum Reason {
    Cancel(Forward),
    Link(Attempt),
}

impl Worker {
    /// The cancel's own connection stays open until the peer has closed ours, as it does when it is done.
    pub(super) fn forward_cancel(&mut self, now: Instant, forward: Forward, address: Address) {
        self.call(
            now,
            address,
            Reason::Cancel(forward),
            forward.requester.expires.unwrap_or(now + LONGEST_CALL),
        );
    }

    pub(super) fn dial_link(&mut self, now: Instant, attempt: Attempt, address: Address) {
        self.call(now, address, Reason::Link(attempt), now + attempt.patience);
    }

    fn call(&mut self, now: Instant, address: Address, reason: Reason, deadline: Instant) {
        let name = address.name().map(str::to_owned);
        let id =
            self.conns.insert(now, Role::Call(Box::new(Call { address, candidates: Vec::new(), reason })));
        self.arm(id, deadline);
        match name {
            _ if self.stopping => self.end_call(id, Err("the pooler is shutting down")),
            Some(name) => self.tell_node(ToNode::NeedAddresses(id, name)),
            None => self.dial_peer(id),
        }
    }

    pub(super) fn resume_call(&mut self, id: ConnId, answer: Answer) {
        match answer {
            Answer::Addresses(addresses) => {
                self.conns.call(id).candidates = in_order_of_trying(addresses, 0);
                self.dial_peer(id);
            }
            Answer::Unavailable(reason) => self.end_call(id, Err(&reason)),
            _ => unreachable!("a call asks only for addresses"),
        }
    }

    fn dial_peer(&mut self, id: ConnId) {
        let Call { address, candidates, .. } = self.conns.call(id);
        let address = match (&*address, candidates.last()) {
            (&Address::Tcp { port, .. }, Some(candidate)) => {
                Address::Tcp { host: candidate.to_string(), port }
            }
            _ => address.clone(),
        };
        self.outbox.push(Output::Connect(id, address));
    }

    pub(super) fn fail_to_call(&mut self, old: ConnId, reason: &str) {
        let candidates = &mut self.conns.call(old).candidates;
        candidates.pop();
        if candidates.is_empty() {
            return self.end_call(old, Err(reason));
        }
        let id = self.renew(old);
        self.dial_peer(id);
    }

    pub(super) fn reach_peer(&mut self, now: Instant, id: ConnId) {
        let is_late = self.conns.live(id).armed.is_some_and(|deadline| deadline <= now);
        match self.conns.call(id).reason {
            // Its client has gone on, and it could hit the next request.
            Reason::Cancel(_) if is_late => self.end_call(id, Err("it did not answer in time")),
            Reason::Cancel(forward) => {
                self.outbox.send(id, |out| encode_cancel_request(forward.key.as_bytes(), out))
            }
            Reason::Link(attempt) => self.open_link(now, id, attempt),
        }
    }

    pub(super) fn end_call(&mut self, id: ConnId, outcome: Result<(), &str>) {
        let Role::Call(call) = self.close(id) else { unreachable!() };
        match call.reason {
            Reason::Cancel(Forward { peer, requester, .. }) => {
                if let Err(reason) = outcome {
                    tracing::warn!(peer, address = %call.address, "cannot forward a cancel: {reason}");
                }
                requester.seat.inspect(|seat| self.close_requester(seat.conn));
                self.tell_node(ToNode::Forwarded(peer, outcome.is_ok()));
            }
            Reason::Link(attempt) => {
                let reason = format!("{}: {}", call.address, outcome.err().unwrap_or("it hung up"));
                self.tell_node(ToNode::DialFailed(attempt, reason));
            }
        }
    }
}
