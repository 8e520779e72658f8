//! The model PostgreSQL, attached to the far side of the pooler's server wires.

use std::collections::BTreeMap;
use std::task::Poll;
use std::time::Duration;

use crate::network::{Backlog, Network, Read, Side, WireId};
use crate::postgres::{Encryption, Event, Options, Output, Postgres, SessionId};
use crate::scenario::hosts;
use crate::tls::{self, Certificate, Partial};
use crate::wire::SSL_CODE;

const READY_AND_IDLE: &[u8] = b"Z\0\0\0\x05I";

/// What an observer at the database sees.
pub(crate) enum Sight {
    Model(Event),
    Input(SessionId),
    /// A startup or cancel packet has begun without TLS.
    Cleartext(SessionId),
    /// The backend has said that it is idle, and has not begun on anything else.
    Idle(SessionId),
}

pub(crate) struct Database {
    pub(crate) model: Postgres,
    offers_tls: bool,
    links: BTreeMap<WireId, Link>,
    /// By session, counted from 1.
    wires: Vec<WireId>,
    pub(crate) sights: Vec<Sight>,
    buffer: Box<[u8]>,
    /// By host. Its kernel takes connections, and nothing reads them.
    pub(crate) frozen_until: [Duration; hosts::MAX_HOSTS],
}

struct Link {
    session: SessionId,
    /// Until it is settled whether the connection is encrypted.
    opening: Option<Partial>,
    backlog: Backlog,
    is_ending: bool,
    has_seen_eof: bool,
    has_seen_reset: bool,
}

impl Database {
    pub(crate) fn new(options: Options) -> Self {
        let (links, wires, sights) = Default::default();
        let offers_tls = options.encryption != Encryption::Declined;
        Self {
            model: Postgres::new(options),
            offers_tls,
            links,
            wires,
            sights,
            buffer: vec![0; 8192].into(),
            frozen_until: Default::default(),
        }
    }

    pub(crate) fn wire(&self, session: SessionId) -> WireId {
        self.wires[session.0 as usize - 1]
    }

    pub(crate) fn open_connections(&self) -> usize {
        self.links.len()
    }

    pub(crate) fn serve(&mut self, net: &mut Network, now: Duration, wire: WireId) {
        if net.is_closed(wire, Side::Far) {
            return;
        }
        if !net.is_established(wire, Side::Far) {
            return net.close(now, wire, Side::Far);
        }
        let host = net.host(wire);
        if host.is_some_and(|host| now < self.frozen_until[host]) {
            return;
        }
        let link = self.links.entry(wire).or_insert_with(|| {
            self.wires.push(wire);
            let (session, backlog) = (self.model.accept(now), Backlog::default());
            host.inspect(|&host| self.model.cluster().seat(session, host));
            let opening = Some(Partial::default());
            Link { session, opening, backlog, is_ending: false, has_seen_eof: false, has_seen_reset: false }
        });
        let (session, was_blocked) = (link.session, !link.backlog.is_empty());
        link.backlog.flush(net, now, (wire, Side::Far));
        if link.is_ending {
            return self.close_if_flushed(net, now, wire);
        }
        let is_reset = net.is_reset(wire, Side::Far);
        if was_blocked && link.backlog.is_empty() && !is_reset {
            self.model.set_writable(now, session, true);
            self.drain(net, now);
        }
        if !self.open(net, now, wire) {
            return;
        }
        while let Some(link) = self.links.get_mut(&wire).filter(|_| self.model.wants_input(session)) {
            match net.read(wire, Side::Far, &mut self.buffer) {
                Read::Bytes(length) => {
                    self.sights.push(Sight::Input(session));
                    self.model.handle_bytes(now, session, &self.buffer[..length]);
                }
                Read::Eof if !std::mem::replace(&mut link.has_seen_eof, true) => {
                    self.model.handle_eof(now, session)
                }
                _ => break,
            }
            self.drain(net, now);
        }
        if is_reset
            && self
                .links
                .get_mut(&wire)
                .is_some_and(|link| !std::mem::replace(&mut link.has_seen_reset, true))
        {
            self.model.handle_reset(now, session);
            self.drain(net, now);
        }
    }

    /// Answers an SSLRequest and a handshake. Returns whether the rest is for the model.
    fn open(&mut self, net: &mut Network, now: Duration, wire: WireId) -> bool {
        while let Some(Link { session, opening: opening @ Some(_), .. }) = self.links.get_mut(&wire) {
            let offers_tls = self.offers_tls && !net.conditions.server_declines_tls;
            match opening.get_or_insert_default().poll(net, wire, Side::Far) {
                Poll::Pending => return false,
                Poll::Ready(None) => *opening = None,
                Poll::Ready(Some([0, 0, 0, 8, code @ ..])) if code == SSL_CODE.to_be_bytes() => {
                    net.write(now, wire, Side::Far, if offers_tls { b"S" } else { b"N" });
                }
                Poll::Ready(Some(record)) if Certificate::in_hello(record).is_some() => {
                    if tls::accept(net, now, wire, Side::Far) {
                        *opening = None;
                        self.model.set_encrypted(now, *session);
                    }
                }
                Poll::Ready(Some(beginning)) => {
                    *opening = None;
                    self.sights.push(Sight::Cleartext(*session));
                    self.model.handle_bytes(now, *session, &beginning);
                    self.drain(net, now);
                }
            }
        }
        true
    }

    pub(crate) fn handle_timeout(&mut self, net: &mut Network, now: Duration) {
        if self.model.next_deadline().is_some_and(|deadline| deadline <= now) {
            self.model.handle_timeout(now);
            self.drain(net, now);
        }
    }

    /// Every backend dies. The pooler's wires break at once or, if the machine lost power, at `noticed_at`.
    pub(crate) fn crash(&mut self, net: &mut Network, now: Duration, noticed_at: Duration) {
        self.crash_host(net, now, noticed_at, None);
    }

    /// `None` means all.
    pub(crate) fn crash_host(
        &mut self,
        net: &mut Network,
        now: Duration,
        noticed_at: Duration,
        host: Option<usize>,
    ) {
        self.model.crash_host(now, host);
        let is_there = |wire: &WireId, _: &mut _| host.is_none() || net.host(*wire) == host;
        for (wire, _) in self.links.extract_if(.., is_there).collect::<Vec<_>>() {
            net.cut(now, wire, noticed_at);
            net.close(now, wire, Side::Far);
        }
        self.drain(net, now);
    }

    pub(crate) fn drain(&mut self, net: &mut Network, now: Duration) {
        while let Some(output) = self.model.poll_output() {
            let (Output::Send(session, _) | Output::Close(session)) = output;
            let wire = self.wire(session);
            let Some(link) = self.links.get_mut(&wire) else { continue };
            match output {
                Output::Send(_, bytes) => {
                    link.backlog.write(net, now, (wire, Side::Far), &bytes);
                    if !link.backlog.is_empty() {
                        self.model.set_writable(now, session, false);
                    }
                    if bytes.ends_with(READY_AND_IDLE) && self.model.is_idle(session) {
                        self.sights.push(Sight::Idle(session));
                    }
                }
                Output::Close(_) => {
                    link.is_ending = true;
                    self.close_if_flushed(net, now, wire);
                }
            }
        }
        self.sights.extend(std::iter::from_fn(|| self.model.poll_event()).map(Sight::Model));
    }

    fn close_if_flushed(&mut self, net: &mut Network, now: Duration, wire: WireId) {
        if self.links[&wire].backlog.is_empty() {
            self.links.remove(&wire);
            net.close(now, wire, Side::Far);
        }
    }
}
