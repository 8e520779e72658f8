//! The questions that logins put to servers: `auth_query`, and whether a password is right.
//!
//! No look-up is cached, and a login shares only one that begins after it came. So a changed password counts
//! at once, and a storm of logins still costs one query at a time.

use std::collections::btree_map::Entry;
use std::collections::{BTreeMap, VecDeque};
use std::time::Duration;

use sha2::Sha256;

use crate::config::Secret;
use crate::ids::Seat;
use crate::login::{Answer, Appearance, Inquiry, Subject};
use crate::marks::{Mark, Marks};
use crate::mutant::planted;
use crate::time::Instant;

/// Different questions that are open, and logins that wait for them.
const MAX_OPEN: usize = 4096;
const MAX_WAITING: usize = 65_536;
/// Each proof is a new backend, and anybody can ask for one.
const MAX_RUNNING_PROOFS: usize = 8;
const MAX_REMEMBERED_PROOFS: usize = 16_384;

/// Logins with the same question share its answer.
#[derive(Debug, Clone, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) struct Question {
    database: String,
    user: String,
    about: About,
}

#[derive(Clone, PartialEq, Eq, PartialOrd, Ord)]
enum About {
    Lookup {
        auth_user: String,
        sql: String,
    },
    /// A keyed digest of the password, so that the time of a comparison tells nothing.
    Proof([u8; 32]),
}

impl std::fmt::Debug for About {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.write_str(if matches!(self, Self::Proof(_)) { "proof" } else { "lookup" })
    }
}

struct Open {
    inquiry: Inquiry,
    waiting: Vec<Seat>,
    /// They came after the look-up began.
    latecomers: Vec<Seat>,
}

pub(super) enum Action {
    Answer(Seat, Answer),
    Ask(Box<(Question, Inquiry)>),
}

pub(super) struct Inquiries {
    open: BTreeMap<Question, Open>,
    waiting: usize,
    running_proofs: usize,
    queued_proofs: VecDeque<Question>,
    /// By database and user: the last password that a server took, and until when that is believed.
    proven: BTreeMap<(String, String), (About, Instant)>,
    proof_lifetime: Duration,
    digest_key: [u8; 32],
    usual: Appearance,
    pub(super) actions: VecDeque<Action>,
}

impl Inquiries {
    pub(super) fn new(proof_lifetime: Duration, digest_key: [u8; 32]) -> Self {
        Self {
            open: BTreeMap::new(),
            waiting: 0,
            running_proofs: 0,
            queued_proofs: VecDeque::new(),
            proven: BTreeMap::new(),
            proof_lifetime,
            digest_key,
            usual: Appearance::DEFAULT,
            actions: VecDeque::new(),
        }
    }

    fn question(&self, Inquiry { route, user, subject }: &Inquiry) -> Question {
        let about = match subject {
            Subject::Lookup(sql) => About::Lookup { auth_user: route.user.clone(), sql: sql.clone() },
            Subject::Proof(Secret::Plain(password)) if !planted!(RememberProofForAnyPassword) => {
                About::Proof(pbkdf2::pbkdf2_hmac_array::<Sha256, 32>(
                    &self.digest_key,
                    password.as_bytes(),
                    1,
                ))
            }
            Subject::Proof(_) => About::Proof([0; 32]),
        };
        let user = if planted!(ShareLookupBetweenUsers) { String::new() } else { user.clone() };
        Question { database: route.database.clone(), user, about }
    }

    pub(super) fn ask(&mut self, now: Instant, seat: Seat, inquiry: Inquiry, marks: &mut Marks) {
        let question = self.question(&inquiry);
        let proven = self.proven.get(&(question.database.clone(), question.user.clone()));
        if proven.is_some_and(|(about, until)| *about == question.about && now < *until) {
            marks.hit(Mark::ProofRemembered);
            return self.actions.push_back(Action::Answer(seat, Answer::Verified(true)));
        }
        if self.waiting >= MAX_WAITING || (self.open.len() >= MAX_OPEN && !self.open.contains_key(&question))
        {
            return self.actions.push_back(Action::Answer(seat, Answer::overloaded()));
        }
        self.waiting += 1;
        match self.open.entry(question.clone()) {
            Entry::Occupied(mut open) => {
                marks.hit(Mark::InquiryShared);
                let open = open.get_mut();
                if planted!(ShareEarlierLookup) { &mut open.waiting } else { &mut open.latecomers }
                    .push(seat);
            }
            Entry::Vacant(entry) => {
                entry.insert(Open { inquiry, waiting: vec![seat], latecomers: Vec::new() });
                self.schedule(question);
            }
        }
    }

    fn schedule(&mut self, question: Question) {
        match question.about {
            About::Lookup { .. } => self.begin(question),
            About::Proof(_) => self.queued_proofs.push_back(question),
        }
        self.begin_proofs();
    }

    fn begin_proofs(&mut self) {
        while self.running_proofs < MAX_RUNNING_PROOFS
            && let Some(question) = self.queued_proofs.pop_front()
        {
            self.running_proofs += 1;
            self.begin(question);
        }
    }

    fn begin(&mut self, question: Question) {
        let open = self.open.get_mut(&question).expect("a question is open until it is answered");
        open.waiting.append(&mut open.latecomers);
        self.actions.push_back(Action::Ask(Box::new((question, open.inquiry.clone()))));
    }

    pub(super) fn answer(&mut self, now: Instant, question: Question, mut answer: Answer) {
        let mut open = self.open.remove(&question).expect("a question is answered once");
        self.running_proofs -= usize::from(matches!(question.about, About::Proof(_)));
        match &mut answer {
            Answer::Found { secret, usual, .. } => {
                self.usual =
                    secret.as_ref().filter(|secret| !secret.is_empty()).map_or(self.usual, Appearance::of);
                *usual = self.usual;
            }
            Answer::Verified(true) if !self.proof_lifetime.is_zero() => {
                open.waiting.append(&mut open.latecomers);
                self.remember(now, question.clone());
            }
            _ => {}
        }
        self.waiting -= open.waiting.len();
        self.actions.extend(open.waiting.drain(..).map(|seat| Action::Answer(seat, answer.clone())));
        if !open.latecomers.is_empty() {
            self.open.insert(question.clone(), open);
            self.schedule(question);
        }
        self.begin_proofs();
    }

    fn remember(&mut self, now: Instant, Question { database, user, about }: Question) {
        if self.proven.len() >= MAX_REMEMBERED_PROOFS {
            self.proven.clear();
        }
        self.proven.insert((database, user), (about, now + self.proof_lifetime));
    }

    pub(super) fn is_empty(&self) -> bool {
        self.open.is_empty()
    }
}
