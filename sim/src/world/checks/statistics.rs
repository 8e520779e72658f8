//! `SHOW STATS` against what the clients of each database saw.

use std::time::Duration;

use super::{Judge, Promise};
use crate::world::operator::Answer;
use crate::world::script::Request;

const COLUMNS: [&str; 4] = ["database", "total_query_count", "total_xact_count", "total_client_login_count"];

/// Each array has queries, transactions and logins.
#[derive(Clone, Default)]
pub(super) struct Counts {
    /// Those that a server has answered and a client has heard of.
    heard: [u64; 3],
    heard_before_question: [u64; 3],
    /// Those that clients have asked for, less those that they know to be none.
    possible: [u64; 3],
    /// What a process counts after it has been asked to hand over is not passed on.
    heard_before_hand_over: Option<[u64; 3]>,
    /// Garbage may hold any number of requests.
    pub(super) has_garbage: bool,
}

impl Counts {
    pub(super) fn begin_question(&mut self) {
        self.heard_before_question = self.heard_before_hand_over.unwrap_or(self.heard);
    }

    /// A worker that is held up may not have been asked for its counts in time.
    pub(super) fn hand_over(&mut self, may_be_held_up: bool) {
        self.heard_before_hand_over.get_or_insert(if may_be_held_up { [0; 3] } else { self.heard });
    }

    pub(super) fn connected(&mut self) {
        self.possible[2] += 1;
    }

    pub(super) fn refused(&mut self) {
        self.possible[2] -= 1;
    }

    pub(super) fn greeted(&mut self) {
        self.heard[2] += 1;
    }

    pub(super) fn asked(&mut self, request: &Request) {
        self.possible[..2].iter_mut().for_each(|count| *count += 1 + u64::from(request.has_two_syncs));
    }

    pub(super) fn answered(&mut self, has_run: bool, is_in_block: bool) {
        self.heard[0] += u64::from(has_run);
        self.heard[1] += u64::from(has_run && !is_in_block);
        self.possible[1] -= u64::from(is_in_block);
    }
}

impl Judge {
    pub(super) fn counts_of(&mut self, id: u32) -> Option<&mut Counts> {
        self.counts.get_mut(self.clients[id as usize].database?)
    }

    pub(super) fn judge_statistics(&mut self, now: Duration, answer: &Answer) {
        for (name, counts) in self.scenario.databases.clone().iter().zip(self.counts.clone()) {
            // A database that is removed is forgotten.
            let was_removed = self.eras.iter().any(|era| era.config.route(name, "anybody").is_none());
            let row = answer.select(COLUMNS).find(|row| row[0] == name).unwrap_or(["0"; 4]);
            for (index, column) in COLUMNS[1..].iter().enumerate() {
                let least = if was_removed { 0 } else { counts.heard_before_question[index] };
                let most = if counts.has_garbage { u64::MAX } else { counts.possible[index] };
                let shown = row[index + 1];
                if !shown.parse().is_ok_and(|count| (least..=most).contains(&count)) {
                    let what =
                        format_args!("{column} of {name} is {shown:?}, and clients saw {least} to {most}");
                    self.accuse(now, Promise::Replies, &[], what);
                }
            }
        }
    }
}
