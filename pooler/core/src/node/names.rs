//! The addresses of host names, looked up once for all workers.
//!
//! A name that a pool uses is looked up again on a timer, since a full pool opens nothing. Servers whose address
//! has left the answer are recycled. A failure leaves the last answer in place: DNS that is down has moved no
//! database.

use std::collections::BTreeMap;
use std::net::IpAddr;
use std::time::Duration;

use super::Node;
use crate::census::HostRow;
use crate::ids::{Seat, WorkerId};
use crate::login::Answer;
use crate::mail::ToWorker;
use crate::time::Instant;

/// The timer keeps to this, however short the lifetime of an answer.
const SHORTEST_REFRESH: Duration = Duration::from_millis(100);

/// It has only names that the configuration has, or had.
pub(super) struct Names {
    entries: BTreeMap<String, Entry>,
    next_refresh: Option<Instant>,
}

struct Entry {
    answer: Option<Result<Vec<IpAddr>, String>>,
    expires: Instant,
    refresh: Instant,
    /// `Some` while it is being looked up.
    waiting: Option<Vec<Seat>>,
}

impl Entry {
    fn answer(&self) -> Option<Answer> {
        self.answer.clone().map(|answer| answer.map_or_else(Answer::Unavailable, Answer::Addresses))
    }
}

impl Names {
    pub(super) fn new() -> Self {
        Self { entries: BTreeMap::new(), next_refresh: None }
    }

    pub(super) fn next_deadline(&self) -> Option<Instant> {
        self.next_refresh
    }

    /// After a reload, as in PgBouncer.
    pub(super) fn expire_all(&mut self, now: Instant) {
        self.entries.values_mut().for_each(|entry| (entry.expires, entry.refresh) = (now, now));
        self.next_refresh = self.next_refresh.map(|_| now);
    }

    /// The next to ask has it looked up anew.
    pub(super) fn forget(&mut self, name: &str) {
        if self.entries.get(name).is_some_and(|entry| entry.waiting.is_none()) {
            self.entries.remove(name);
        }
    }

    pub(super) fn rows(&self, now: Instant) -> Vec<HostRow> {
        let row = |(name, entry): (&String, &Entry)| HostRow {
            name: name.clone(),
            ttl: entry.expires - now,
            addresses: entry.answer.iter().flatten().flatten().map(IpAddr::to_string).collect(),
            is_pending: entry.waiting.is_some(),
        };
        self.entries.iter().map(row).collect()
    }
}

impl Node {
    pub(super) fn find_addresses(&mut self, now: Instant, seat: Seat, name: String) {
        let unknown = Entry { answer: None, expires: now, refresh: now, waiting: None };
        let entry = self.names.entries.entry(name.clone()).or_insert(unknown);
        // A slow resolver holds up no connect that has addresses to try.
        let may_be_old = matches!(entry.answer, Some(Ok(_))) && !self.config.dns_max_ttl.is_zero();
        match (entry.answer().filter(|_| may_be_old || now < entry.expires), &mut entry.waiting) {
            (Some(answer), _) => self.send(seat.worker, ToWorker::Answer(seat.conn, answer)),
            (None, Some(waiting)) => waiting.push(seat),
            (None, waiting) => {
                *waiting = Some(vec![seat]);
                self.send(seat.worker, ToWorker::Resolve(name));
            }
        }
    }

    pub(super) fn learn_addresses(&mut self, now: Instant, name: &str, answer: Answer) {
        let entry = self.names.entries.get_mut(name).expect("a name is kept while it is looked up");
        let found = match answer {
            Answer::Addresses(addresses) if !addresses.is_empty() => Ok(addresses),
            Answer::Unavailable(cause) => Err(cause),
            _ => Err("DNS: the name has no address".into()),
        };
        let lifetime = if found.is_ok() { self.config.dns_max_ttl } else { self.config.dns_nxdomain_ttl };
        (entry.expires, entry.refresh) = (now + lifetime, now + lifetime.max(SHORTEST_REFRESH));
        self.names.next_refresh = crate::time::earliest(self.names.next_refresh, Some(entry.refresh));
        let strays = found.as_ref().map_or(0, |addresses| self.broker.recycle_strays(name, addresses));
        if let (Ok(new), Some(Ok(old))) = (&found, &entry.answer) {
            let has_several = new.iter().filter(|address| address.is_ipv4() == new[0].is_ipv4()).count() > 1;
            self.broker.redirect_monitors(
                name,
                old.iter().all(|address| !new.contains(address)),
                has_several,
            );
        }
        match (found, &entry.answer) {
            (Err(cause), Some(Ok(_))) => tracing::warn!(host = name, "keeping the last addresses: {cause}"),
            (found, _) => entry.answer = Some(found),
        }
        let (waiting, answer) = (entry.waiting.take().unwrap_or_default(), entry.answer());
        answer.into_iter().zip([waiting]).for_each(|(answer, waiting)| self.answer_all(waiting, &answer));
        if strays > 0 {
            tracing::info!(
                host = name,
                servers = strays,
                "the name has moved, and servers will be closed once released"
            );
            self.enforce(now);
        }
    }

    /// Ahead of its time, unless that is under way.
    pub(super) fn look_up_again(&mut self, name: String) {
        if let Some(entry) = self.names.entries.get_mut(&name).filter(|entry| entry.waiting.is_none()) {
            entry.waiting = Some(Vec::new());
            self.send(WorkerId(0), ToWorker::Resolve(name));
        }
    }

    pub(super) fn refresh_names(&mut self, now: Instant) {
        if self.names.next_refresh.take_if(|time| *time <= now).is_none() {
            return;
        }
        let mut due = Vec::new();
        self.names.entries.retain(|name, entry| {
            if entry.waiting.is_none() && entry.refresh <= now && self.broker.uses_host(name) && !self.stopped
            {
                entry.waiting = Some(Vec::new());
                due.push(name.clone());
            }
            entry.waiting.is_some() || entry.refresh > now
        });
        let resting = self.names.entries.values().filter(|entry| entry.waiting.is_none());
        // Names that fall due close together are taken in one pass.
        self.names.next_refresh = resting.map(|entry| entry.refresh.max(now + SHORTEST_REFRESH)).min();
        due.into_iter().for_each(|name| self.send(WorkerId(0), ToWorker::Resolve(name)));
    }

    /// Inherited servers may fill their pools, and then no connect would begin the look-ups of their names.
    pub(super) fn look_up_names_in_use(&mut self, now: Instant) {
        for name in self.broker.host_names() {
            let entry = Entry { answer: None, expires: now, refresh: now, waiting: None };
            self.names.entries.entry(name.clone()).or_insert(entry);
            self.look_up_again(name);
        }
    }
}
