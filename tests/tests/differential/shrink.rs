//! Makes a failing conversation as small as it can be while it still fails.

use std::time::{Duration, Instant};

use crate::conversation::Conversation;
use crate::coverage::Counts;
use crate::stage::{Failure, Stage};

const TIME_LIMIT: Duration = Duration::from_secs(60);
/// Shorter than the first play's, since a conversation that hangs is played many times.
const PATIENCE: Duration = Duration::from_secs(2);

struct Shrinker<'a> {
    stage: &'a mut Stage,
    smallest: Conversation,
    failure: Failure,
    start: Instant,
}

/// Returns the report of the smallest failure.
pub(crate) fn shrink(stage: &mut Stage, conversation: Conversation, failure: Failure) -> String {
    let mut shrinker = Shrinker { stage, smallest: conversation, failure, start: Instant::now() };
    // The kernel picks a client's worker, so one worker makes a failure repeat. One server makes it short.
    shrinker.attempt(|it| it.pool.workers = 1);
    shrinker.attempt(|it| it.turns.iter_mut().for_each(|turn| turn.cuts.clear()));
    if shrinker.smallest.pool.mode == "transaction" {
        shrinker.attempt(|it| (it.pool.size, it.pool.max_prepared_statements) = (1, 1));
    }
    while shrinker.remove_turns() | shrinker.remove_details() {}
    shrinker.failure.report(&shrinker.smallest)
}

impl Shrinker<'_> {
    /// Keeps the change if the conversation still fails with the same kinds of message.
    fn attempt(&mut self, change: impl FnOnce(&mut Conversation)) -> bool {
        if self.start.elapsed() > TIME_LIMIT {
            return false;
        }
        let mut candidate = self.smallest.clone();
        change(&mut candidate);
        match self.stage.compare(&candidate, PATIENCE, &mut Counts::default()) {
            Some(failure) if failure.difference.kind() == self.failure.difference.kind() => {
                (self.smallest, self.failure) = (candidate, failure);
                true
            }
            _ => false,
        }
    }

    fn remove_turns(&mut self) -> bool {
        let before = self.smallest.turns.len();
        let mut length = before.div_ceil(2);
        while length > 0 {
            for start in (0..self.smallest.turns.len()).step_by(length).rev() {
                self.attempt(|it| drop(it.turns.drain(start..it.turns.len().min(start + length))));
            }
            length /= 2;
        }
        self.smallest.turns.len() < before
    }

    fn remove_details(&mut self) -> bool {
        let mut shrank = false;
        for turn in 0..self.smallest.turns.len() {
            for step in (0..self.smallest.turns[turn].steps.len()).rev() {
                shrank |= self.attempt(|it| drop(it.turns[turn].steps.remove(step)));
            }
        }
        for client in (0..self.smallest.clients.len()).rev() {
            if self.smallest.turns.iter().all(|turn| turn.client != client) && self.remove_client(client) {
                continue;
            }
            for parameter in (0..self.smallest.clients[client].len()).rev() {
                shrank |= self.attempt(|it| drop(it.clients[client].remove(parameter)));
            }
        }
        shrank
    }

    fn remove_client(&mut self, client: usize) -> bool {
        self.attempt(|it| {
            it.clients.remove(client);
            it.turns.iter_mut().filter(|turn| turn.client > client).for_each(|turn| turn.client -= 1);
        })
    }
}
