//! The end of a checkout in which a client may have left state: the server is asked, and then released or pinned.

use super::Worker;
use super::client::Link;
use super::enforcing::Farewell;
use super::pools::pool_in;
use super::server::{Chore, Use};
use crate::census::Observation;
use crate::ids::ConnId;
use crate::mail::ToNode;
use crate::marks::Mark;
use crate::relay::{Errand, Pins, Probe};
use crate::time::Instant;
use crate::wire::{HEADER_BYTES, sqlstate};

/// A cancel that was meant for the client's last request may hit ours.
const MAX_ATTEMPTS: u8 = 3;

impl Worker {
    /// For a client with state that is between transactions. Returns whether its server can be released now.
    pub(super) fn account_for_state(&mut self, now: Instant, id: ConnId) -> bool {
        let Link::Serving { server: server_id, since } = self.conns.client(id).link else {
            unreachable!("it has a server")
        };
        self.strike_surplus(id);
        self.deliver_notifications(id);
        let (client, server) = self.conns.pair(id, server_id);
        let probe = client.relay.begin_probe(&server.backend.session);
        if probe.is_empty() {
            let is_free = self.conclude(id, server_id, &probe, Some(Pins::default()));
            if !is_free {
                self.watch_clock(id);
                self.wake_client(now, id);
                self.dismiss_if_draining(now, id);
            }
            return is_free;
        }
        client.link = Link::Probing { server: server_id, since };
        self.marks.hit(Mark::StateProbed);
        self.end_cancels(server_id);
        self.send_probe(now, server_id, Box::new(probe), Some(id), 1);
        self.update_flow(now, server_id);
        self.update_flow(now, id);
        false
    }

    fn send_probe(
        &mut self,
        now: Instant,
        server: ConnId,
        probe: Box<Probe>,
        client: Option<ConnId>,
        attempt: u8,
    ) {
        self.outbox.send(server, |out| probe.encode(out));
        self.conns.server(server).usage =
            Use::Errand(Errand::keeping_all(), Chore::Probe { probe, client, attempt });
        self.arm(server, self.config.server_connect_timeout.map(|timeout| now + timeout));
    }

    /// A client that is pinned for its `LISTEN` hears what comes in the middle of a probe too.
    pub(super) fn pass_on_notifications(&mut self, server: ConnId) {
        let Use::Errand(errand, Chore::Probe { client, .. }) = &mut self.conns.server(server).usage else {
            return;
        };
        let (messages, Some(id)) = (errand.take_notifications(), *client) else { return };
        let Some(state) = &self.conns.client(id).relay.state else { return };
        for bytes in messages.into_iter().filter(|bytes| state.hears_only_here(&bytes[HEADER_BYTES..])) {
            self.outbox.send(id, |out| out.extend(bytes));
        }
    }

    pub(super) fn finish_probe(&mut self, now: Instant, server_id: ConnId) {
        let server = self.conns.server(server_id);
        let Use::Errand(errand, Chore::Probe { probe, client, attempt }) =
            std::mem::replace(&mut server.usage, Use::Held)
        else {
            unreachable!("a probe has ended");
        };
        if attempt < MAX_ATTEMPTS
            && errand.error().is_some_and(|error| error.has_code(sqlstate::QUERY_CANCELED))
        {
            self.marks.hit(Mark::ProbeCancelled);
            return self.send_probe(now, server_id, probe, client, attempt + 1);
        }
        let greeting = server.backend.session.settings.greeting().clone();
        let found = probe.read(&errand, &mut server.backend.session.settings);
        let stats = &mut pool_in(&mut self.pools, server.backend.pool).stats;
        stats.probes += 1;
        if found.is_none() {
            stats.failed_probes += 1;
            self.marks.hit(Mark::ProbeFailed);
        }
        self.notice_defaults(server_id, &greeting);
        let server = self.conns.server(server_id);
        let is_cancelled = std::mem::take(&mut server.is_next_cancelled);
        let Some(id) = client else {
            // Its leaving has had the server marked for cleaning, which a clean answer makes needless.
            server.needs_cleaning &= server.was_pinned || found != Some(Pins::default());
            return self.tend(now, server_id);
        };
        let (client, server) = self.conns.pair(id, server_id);
        let Link::Probing { since, .. } = client.link else { unreachable!("a probe's client waits for it") };
        (client.link, server.usage) =
            (Link::Serving { server: server_id, since }, Use::Serving { client: id });
        // The server may have reported a setting of its own accord meanwhile.
        self.outbox
            .send(id, |out| server.backend.session.settings.encode_corrections(&client.relay.settings, out));
        if self.conclude(id, server_id, &probe, found) {
            return if is_cancelled { self.cancel_unsent(now, id) } else { self.let_go(now, id) };
        }
        self.update_flow(now, server_id);
        self.watch_clock(id);
        self.wake_client(now, id);
        self.dismiss_if_draining(now, id);
    }

    /// Returns whether the client is free of its server.
    fn conclude(&mut self, id: ConnId, server_id: ConnId, probe: &Probe, found: Option<Pins>) -> bool {
        let (client, server) = self.conns.pair(id, server_id);
        client.relay.finish_probe(probe, found, &server.backend.session);
        client.relay.tidy_state();
        let pins = client.relay.pins();
        match (std::mem::replace(&mut server.was_pinned, !pins.is_empty()), pins.is_empty()) {
            (false, false) => {
                self.marks.hit(Mark::ClientPinned);
                pool_in(&mut self.pools, client.pool).stats.pins += 1;
                tracing::debug!(client = %client.visitor.peer, reason = pins.labels(), "client pinned to its server");
                self.enforce_on_pin(id, server_id);
            }
            (true, true) => {
                self.marks.hit(Mark::PinEnded);
                client
                    .farewell
                    .take_if(|farewell| matches!(farewell, Farewell::FastClose | Farewell::HostDropped));
            }
            _ => {}
        }
        pins.is_empty()
    }

    /// A pin holds up `PAUSE` and `RECONNECT` as a session does.
    pub(super) fn enforce_on_pin(&mut self, id: ConnId, server_id: ConnId) {
        if self.end_stay_on_dropped_host(id) {
            return;
        }
        let (serial, is_stale) = (self.conns.live(id).birth.serial, self.is_outdated(server_id));
        let client = self.conns.client(id);
        let terms = &pool_in(&mut self.pools, client.pool).terms;
        if is_stale && self.config.server_fast_close {
            client.farewell.get_or_insert(Farewell::FastClose);
        } else if is_stale || terms.is_paused {
            tracing::info!(
                id = serial,
                client = %client.visitor.peer,
                database = &*terms.route.database,
                user = &*client.visitor.user,
                application = client.relay.settings.application_name(),
                reason = client.relay.pins().labels(),
                "{} waits for a client that is pinned to its server",
                if terms.is_paused { "PAUSE" } else { "RECONNECT" }
            );
        }
    }

    /// Passes on what the requests of a client with state have asked for.
    pub(super) fn serve_state(&mut self, id: ConnId, server: ConnId) {
        let (client, server) = self.conns.pair(id, server);
        let gauge = client.relay.take_wish_for_place().then(|| server.backend.session.pins.clone());
        if let Some(subscription) = client.relay.take_subscription(&server.backend.session) {
            self.subscribe(id, subscription);
        }
        gauge.into_iter().for_each(|gauge| self.tell_node(ToNode::AskPlace(id, gauge)));
        while let (pool, client) = self.pool_and_client(id)
            && let Some(feature) = client.relay.take_observed()
        {
            let (database, user) = (pool.terms.route.database.clone(), client.visitor.user.to_string());
            let observation = Observation {
                database,
                user,
                application: client.relay.settings.application_name(),
                feature,
            };
            self.tell_node(ToNode::Observed(Box::new(observation)));
        }
    }
}
