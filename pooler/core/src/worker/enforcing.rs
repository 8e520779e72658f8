//! Putting a new configuration, and the console's commands, into effect on the connections that exist.

use super::client::Link;
use super::pace::Timeouts;
use super::pools::pool_in;
use super::server::Use;
use super::{Role, Timer, Worker};
use crate::cancel::Requester;
use crate::census::Cause;
use crate::ids::ConnId;
use crate::mail::{Sanction, Shutdown};
use crate::marks::Mark;
use crate::time::Instant;
use crate::wire::{ErrorResponse, sqlstate};

/// Why a client is closed although it has done nothing wrong.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(super) enum Farewell {
    Shutdown,
    Retired,
    FastClose,
    HostDropped,
    Killed,
    /// The connection that it listened through was lost.
    Deaf,
}

impl Farewell {
    pub(super) fn error(self) -> ErrorResponse {
        let reason = match self {
            Self::Shutdown => "because the pooler is shutting down",
            Self::Retired => "because a reload has removed or replaced its database",
            Self::FastClose => "because its server is due to be closed (server_fast_close)",
            Self::HostDropped => "because its server no longer fits target_session_attrs",
            Self::Deaf => {
                let message = "terminating connection because notifications may have been lost";
                return ErrorResponse::new(sqlstate::CONNECTION_FAILURE, message)
                    .with_detail("The connection that this pool's listeners share was closed.");
            }
            Self::Killed => "due to administrator command",
        };
        ErrorResponse::new(sqlstate::ADMIN_SHUTDOWN, format_args!("terminating connection {reason}"))
    }
}

impl Worker {
    /// Servers go first, so that none that a dropped client releases is kept.
    pub(super) fn enforce(&mut self, now: Instant) {
        let ids = self.conns.ids();
        for &id in &ids {
            match self.conns.role(id) {
                Some(Role::Server(_)) => self.enforce_on_server(now, id),
                Some(Role::Connecting(connecting)) => {
                    let terms = &pool_in(&mut self.pools, connecting.pool).terms;
                    if terms.is_paused || terms.stale.contains(&connecting.order.permit) {
                        self.call_off_connect(now, id);
                    }
                }
                _ => {}
            }
        }
        for id in ids {
            match self.conns.role(id) {
                Some(Role::Client(_)) => self.enforce_on_client(now, id),
                Some(Role::Hub(_)) => self.enforce_on_hub(now, id),
                Some(Role::Inquirer(inquirer))
                    if pool_in(&mut self.pools, inquirer.pool).terms.is_retired =>
                {
                    self.give_up_inquiry(id, "a reload has removed the database")
                }
                _ => {}
            }
        }
        for pool in self.pools.iter_mut().flatten() {
            pool.is_killed = false;
            pool.queue.configure(&pool.terms.route, self.config.server_round_robin);
            pool.queue.revise_expiry(|server| {
                let backend = &self.conns.server(server).backend;
                backend.idle_expiry(
                    backend.last_used.unwrap_or(backend.opened),
                    &self.config,
                    &pool.terms.route,
                )
            });
            self.timers.wake_by(Timer::Pool(pool.id), &mut pool.armed, pool.queue.next_expiry());
            self.to_settle.push(pool.id);
        }
    }

    fn enforce_on_server(&mut self, now: Instant, id: ConnId) {
        let server = self.conns.server(id);
        let terms = &pool_in(&mut self.pools, server.backend.pool).terms;
        server.backend.is_stale |= terms.stale.contains(&server.backend.permit);
        server.backend.set_lifetime(terms.route.server_lifetime);
        if matches!(server.usage, Use::Idle) && (server.backend.is_stale || terms.is_paused) {
            self.make_idle(now, id);
        } else {
            self.enforce_fate(now, id);
        }
    }

    /// Stale, and not merely for a limit.
    pub(super) fn is_outdated(&mut self, server: ConnId) -> bool {
        let backend = &self.conns.server(server).backend;
        backend.is_stale && !pool_in(&mut self.pools, backend.pool).terms.excess.contains(&backend.permit)
    }

    pub(super) fn enforce_on_client(&mut self, now: Instant, id: ConnId) {
        self.reprieve(id);
        let birth = self.conns.live(id).birth;
        self.end_stay_on_dropped_host(id);
        let has_stale_server = match self.conns.client(id).link {
            Link::Serving { server, .. } | Link::Preparing { server, .. } | Link::Probing { server, .. } => {
                self.is_outdated(server)
            }
            Link::Free | Link::Queued { .. } => false,
        };
        let client = self.conns.client(id);
        let pool = pool_in(&mut self.pools, client.pool);
        if pool.is_killed {
            return self.kill(now, id);
        }
        client.relay.configure(&self.config);
        client.timeouts = Timeouts::of(
            &self.config,
            &pool.terms.route,
            &client.visitor.user,
            (client.greeted, birth.serial),
        );
        // A login only borrows its server.
        let is_in_session = client.relay.is_for_session() && client.ungreeted.is_none();
        if pool.terms.is_retired {
            client.farewell = Some(Farewell::Retired);
        } else if !self.config.ports.is_empty()
            && !self.config.leads_to(birth.near_end.port(), &pool.terms.route)
        {
            client.farewell = Some(Farewell::Retired);
            self.marks.hit(Mark::PortRetargeted);
        } else if has_stale_server && self.config.server_fast_close && is_in_session {
            client.farewell = Some(Farewell::FastClose);
        }
        if let Some((server, _)) = client.link.checkout()
            && !client.relay.pins().is_empty()
        {
            self.enforce_on_pin(id, server);
        }
        self.watch_clock(id);
        self.dismiss_if_draining(now, id);
    }

    pub(super) fn kill(&mut self, now: Instant, id: ConnId) {
        self.marks.hit(Mark::ClientKilled);
        self.dismiss(now, id, Cause::Admin, &Farewell::Killed.error());
    }

    /// Closes a client that is to go once it is between transactions, if it is.
    #[inline]
    pub(super) fn dismiss_if_draining(&mut self, now: Instant, id: ConnId) {
        let client = self.conns.client(id);
        let farewell = match (client.link, client.farewell) {
            (Link::Free | Link::Queued { .. }, _) if self.shutdown == Some(Shutdown::WaitForServers) => {
                Farewell::Shutdown
            }
            (_, None) if client.parting.is_some() => return self.part_if_between(now, id),
            (_, None) | (Link::Preparing { .. } | Link::Probing { .. }, _) => return,
            (Link::Serving { .. }, _) if !client.relay.is_at_rest() => return,
            (_, Some(farewell)) => {
                self.marks.hit(Mark::ClientSentAway);
                farewell
            }
        };
        let cause = if farewell == Farewell::Deaf { Cause::Listener } else { Cause::Admin };
        self.dismiss(now, id, cause, &farewell.error());
    }

    /// Returns whether there is a client with this id.
    pub(super) fn discipline(&mut self, now: Instant, serial: u64, sanction: Sanction) -> bool {
        let Some((id, _)) = self.conns.iter().find(|(_, conn)| conn.birth.serial == serial) else {
            return false;
        };
        match (&self.conns.live(id).role, sanction) {
            (Role::Client(_), Sanction::Kill) => self.kill(now, id),
            (Role::Console(_), Sanction::Kill) => self.dismiss_console(now, id, &Farewell::Killed.error()),
            (Role::Login(_) | Role::Admission(_), Sanction::Kill) => drop(self.close(id)),
            (Role::Client(_) | Role::Console(_), Sanction::Cancel) => {
                self.cancel_client(now, id, Requester { seat: None, expires: None })
            }
            _ => return false,
        }
        true
    }
}
