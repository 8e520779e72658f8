//! Server passwords from `password_file` and `password_command`, fetched once for all workers.

use std::collections::BTreeMap;
use std::time::Duration;

use crate::config::PasswordSource;
use crate::ids::Seat;
use crate::login::Answer;
use crate::time::Instant;

/// A server that refuses every password does not make us fetch more often than this.
const MIN_AGE_AFTER_REFUSAL: Duration = Duration::from_millis(200);

/// Under a `*` entry, a stranger chooses the database that is part of a source.
const MAX_FETCHES: usize = 256;
const MAX_KNOWN: usize = 16_384;

pub(super) struct Passwords {
    pub(super) refresh_interval: Duration,
    known: BTreeMap<PasswordSource, (String, Instant)>,
    /// The connects that wait for each running fetch.
    waiting: BTreeMap<PasswordSource, Vec<Seat>>,
}

pub(super) enum Response {
    Known(Answer),
    Fetch,
    Wait,
}

impl Passwords {
    pub(super) fn new(refresh_interval: Duration) -> Self {
        Self { refresh_interval, known: BTreeMap::new(), waiting: BTreeMap::new() }
    }

    /// `refused_since` is when a connect began whose password the server has refused.
    pub(super) fn ask(
        &mut self,
        now: Instant,
        seat: Seat,
        source: &PasswordSource,
        refused_since: Option<Instant>,
    ) -> Response {
        let is_good = |fetched: Instant| match refused_since {
            Some(since) => fetched + MIN_AGE_AFTER_REFUSAL > since,
            None => now < fetched + self.refresh_interval,
        };
        if let Some((password, _)) = self.known.get(source).filter(|&&(_, fetched)| is_good(fetched)) {
            return Response::Known(Answer::Password(password.clone()));
        }
        if self.waiting.len() >= MAX_FETCHES && !self.waiting.contains_key(source) {
            let last = self.known.get(source).map(|(password, _)| Answer::Password(password.clone()));
            return Response::Known(last.unwrap_or(Answer::Unavailable("too many are being fetched".into())));
        }
        let waiting = self.waiting.entry(source.clone()).or_default();
        waiting.push(seat);
        if waiting.len() == 1 { Response::Fetch } else { Response::Wait }
    }

    /// Returns what to tell whom. After a failure the last password is tried: it may have some time left.
    pub(super) fn fetched(
        &mut self,
        now: Instant,
        source: PasswordSource,
        mut answer: Answer,
    ) -> (Answer, Vec<Seat>) {
        let waiting = self.waiting.remove(&source).expect("a fetch is answered once");
        match (&answer, self.known.get(&source)) {
            (Answer::Password(password), _) => {
                self.known.retain(|_, (_, fetched)| now < *fetched + 2 * self.refresh_interval);
                if self.known.len() >= MAX_KNOWN {
                    self.known.clear();
                }
                self.known.insert(source, (password.clone(), now));
            }
            (Answer::Unavailable(cause), Some((last, _))) => {
                tracing::warn!(user = source.user, "using the last password again: {cause}");
                answer = Answer::Password(last.clone());
            }
            _ => {}
        }
        (answer, waiting)
    }
}
