//! Who is let in, once they have proved who they are.

use std::collections::{BTreeMap, BTreeSet};

use super::Node;
use crate::cancel::{KeyId, KeyLength};
use crate::census::Cause;
use crate::console::Rank;
use crate::ids::{PoolId, Seat};
use crate::login::Learned;
use crate::mail::{Applicant, ToWorker};
use crate::marks::Mark;
use crate::mutant::planted;
use crate::time::Instant;
use crate::wire::{ErrorResponse, sqlstate};

/// They are outside `max_client_conn`. Those who may only look leave room for admins.
const MAX_CONSOLES: usize = 256;
const MAX_CONSOLES_FOR_STATS: usize = 192;

#[derive(Default)]
pub(super) struct Headcount {
    clients: usize,
    pub(super) consoles: usize,
    pub(super) by_database: BTreeMap<String, u32>,
    pub(super) by_user: BTreeMap<String, u32>,
    pub(super) disabled: BTreeSet<String>,
}

impl Headcount {
    pub(super) fn clients(&self) -> usize {
        self.clients
    }

    pub(super) fn count(&mut self, database: &str, user: &str, change: i32) {
        self.clients = self.clients.strict_add_signed(change as isize);
        for (counts, name) in [(&mut self.by_database, database), (&mut self.by_user, user)] {
            match counts.get_mut(name) {
                None => _ = counts.insert(name.into(), 1),
                Some(1) if change < 0 => _ = counts.remove(name),
                Some(count) => *count = count.strict_add_signed(change),
            }
        }
    }
}

fn too_many(message: &str) -> (Cause, ErrorResponse) {
    (Cause::ClientLimit, ErrorResponse::new(sqlstate::TOO_MANY_CONNECTIONS, message))
}

impl Node {
    pub(super) fn admit(&mut self, now: Instant, seat: Seat, mut applicant: Applicant) {
        if self.succession.is_yielding() {
            return self.send(seat.worker, ToWorker::Redirect(seat.conn, Box::new(applicant)));
        }
        let verdict = self.vet(&mut applicant);
        let Applicant { user, route, key_length, learned, .. } = applicant;
        // The client's own password is no use if the server login is another's.
        let learned = if route.user == *user { learned } else { Learned::default() };
        if let Err((cause, error)) = verdict {
            if cause == Cause::ClientLimit {
                self.marks.hit(Mark::ClientLimitReached);
                // Those who fill the limit may be waiting for want of this very password.
                self.broker.teach(&route, learned);
            }
            return self.send(seat.worker, ToWorker::Refused(seat.conn, cause, error));
        }
        let key_length = if self.config.gives_long_keys() { key_length } else { KeyLength::Short };
        let has_minimum = route.min_pool_size > 0;
        self.headcount.count(&route.database, &user, 1);
        let key = self.directory.issue(seat, key_length, &mut self.entropy);
        let membership = self.broker.join(seat.worker, route, learned);
        let pool = membership.pool;
        self.send(seat.worker, ToWorker::Admitted(seat.conn, key, user, membership));
        if has_minimum {
            self.tend_fleet(now);
            self.broker.review(now, pool);
        }
    }

    /// Also brings its route up to date.
    fn vet(
        &self,
        Applicant { user, route, port, config, .. }: &mut Applicant,
    ) -> Result<(), (Cause, ErrorResponse)> {
        let not_now =
            |cause, message: &str| (cause, ErrorResponse::new(sqlstate::CANNOT_CONNECT_NOW, message));
        if self.shutdown.is_some() {
            return Err(not_now(Cause::Admin, "the pooler is shutting down"));
        }
        if !std::sync::Arc::ptr_eq(config, &self.config) {
            let changed = || not_now(Cause::Admin, "a reload has changed this database during the login");
            route.variant.target = self.config.target_on(*port, &route.database);
            *route = self.config.revise(route).ok_or_else(changed)?;
        }
        let (database, headcount) = (&*route.database, &self.headcount);
        let is_full = |counts: &BTreeMap<String, u32>, name: &str, max: u32| {
            max > 0 && counts.get(name).is_some_and(|&count| count >= max)
        };
        if headcount.disabled.contains(database) {
            Err(not_now(Cause::DatabaseDisabled, &format!("database \"{database}\" is disabled")))
        } else if headcount.clients
            >= self.config.max_client_conn as usize + usize::from(planted!(AdmitOneTooMany))
        {
            Err(too_many("no more connections allowed (max_client_conn)"))
        } else if is_full(&headcount.by_database, database, self.config.max_clients_of_database(database)) {
            Err(too_many("client connections exceeded (max_db_client_connections)"))
        } else if is_full(&headcount.by_user, user, self.config.max_clients_of_user(user)) {
            Err(too_many("client connections exceeded (max_user_client_connections)"))
        } else {
            Ok(())
        }
    }

    pub(super) fn see_off(&mut self, now: Instant, key: KeyId, pool: PoolId, user: &str) {
        self.directory.revoke(key);
        self.headcount.count(&self.broker.route(pool).database, user, -1);
        if self.succession.is_yielding() {
            self.note_leaving(&self.broker.route(pool).database.clone(), user);
        }
        self.broker.leave(now, pool);
        self.stop_if_drained();
    }

    /// A hub waits for no slot and evicts nobody: its clients can be pinned instead.
    pub(super) fn open_hub(&mut self, now: Instant, seat: Seat, of: PoolId, encoding: &[u8]) {
        if self.defer_hub(seat, of, encoding) {
            return;
        }
        let membership = self.broker.join_as_hub(seat.worker, of, encoding);
        self.tend_fleet(now);
        let has_room = membership.as_ref().is_some_and(|membership| self.broker.has_room(membership.pool));
        self.send(seat.worker, ToWorker::HubPool(seat.conn, membership, has_room));
    }

    pub(super) fn admit_to_console(&mut self, seat: Seat, rank: Rank, key_length: KeyLength) {
        let max = if rank == Rank::Admin { MAX_CONSOLES } else { MAX_CONSOLES_FOR_STATS };
        if self.headcount.consoles >= max {
            let (cause, error) = too_many("no more connections allowed (the console is full)");
            return self.send(seat.worker, ToWorker::Refused(seat.conn, cause, error));
        }
        self.headcount.consoles += 1;
        let key_length = if self.config.gives_long_keys() { key_length } else { KeyLength::Short };
        self.book.count_console_login();
        let key = self.directory.issue(seat, key_length, &mut self.entropy);
        self.send(seat.worker, ToWorker::AdmittedToConsole(seat.conn, key));
    }

    pub(super) fn see_off_console(&mut self, seat: Seat, key: KeyId) {
        self.directory.revoke(key);
        self.headcount.consoles -= 1;
        self.commands.forget(seat);
        self.surveys.forget(seat);
    }
}
