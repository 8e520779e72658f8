//! The questions that logins put to servers: `auth_query`, and whether a password is right.
//!
//! No look-up is cached, and a login shares only one that begins after it came. So a changed password counts
//! at once, and a storm of logins still costs one query at a time.

use std::collections::btree_map::Entry;
use std::collections::{BTreeMap, VecDeque};
use std::sync::Weak;
use std::time::Duration;

use sha2::Sha256;

use crate::config::Secret;
use crate::ids::Seat;
use crate::login::{Answer, Appearance, Inquiry, Subject};
use crate::marks::{Mark, Marks};
use crate::mutant::planted;
use crate::time::Instant;

/// Questions of one desk that are open, and that are with a server. Anybody can ask one, and each may cost a
/// backend.
const MAX_OPEN: usize = 4096;
const MAX_RUNNING: usize = 8;
/// Logins that wait for one question.
const MAX_WAITING: usize = 65_536;
/// Made-up users look like most of this many real ones, so that no stranger can steer how they look.
const SAMPLED_USERS: usize = 64;
const MAX_REMEMBERED_PROOFS: usize = 16_384;

/// Logins with the same question share its answer.
#[derive(Debug, Clone, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) struct Question {
    desk: DeskName,
    database: String,
    user: String,
    about: About,
}

/// An entry of `[databases]`, and whether its proofs or its look-ups. One that is stuck holds up no other.
type DeskName = (String, bool);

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

/// A login, which holds the other end of the pointer for as long as it wants the answer.
pub(super) type Waiter = (Seat, Weak<()>);

struct Open {
    inquiry: Inquiry,
    waiting: Vec<Waiter>,
    /// They came after the question was put, or it has not been put yet.
    next: Vec<Waiter>,
}

#[derive(Default)]
struct Desk {
    running: usize,
    queued: VecDeque<Question>,
    sample: BTreeMap<String, Appearance>,
}

pub(super) enum Action {
    Answer(Seat, Answer),
    Ask(Box<(Question, Inquiry)>),
}

pub(super) struct Inquiries {
    open: BTreeMap<Question, Open>,
    desks: BTreeMap<DeskName, Desk>,
    /// By database and user: the last password that a server took, and until when that is believed.
    proven: BTreeMap<(String, String), (About, Instant)>,
    proof_lifetime: Duration,
    digest_key: [u8; 32],
    pub(super) actions: VecDeque<Action>,
}

impl Inquiries {
    pub(super) fn new(proof_lifetime: Duration, digest_key: [u8; 32]) -> Self {
        Self {
            open: BTreeMap::new(),
            desks: BTreeMap::new(),
            proven: BTreeMap::new(),
            proof_lifetime,
            digest_key,

            actions: VecDeque::new(),
        }
    }

    /// After a reload a name may lead to another server, which has proved nothing.
    pub(super) fn reconfigure(&mut self, proof_lifetime: Duration) {
        self.proof_lifetime = proof_lifetime;
        self.proven.clear();
    }

    fn question(&self, entry: &str, Inquiry { route, user, subject }: &Inquiry) -> Question {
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
        let desk = (entry.to_owned(), matches!(about, About::Proof(_)));
        Question { desk, database: route.database.clone(), user, about }
    }

    /// `entry` is the one that serves the inquiry's database.
    pub(super) fn ask(
        &mut self,
        now: Instant,
        waiter: Waiter,
        entry: &str,
        inquiry: Inquiry,
        marks: &mut Marks,
    ) {
        let question = self.question(entry, &inquiry);
        let proven = self.proven.get(&(question.database.clone(), question.user.clone()));
        if proven.is_some_and(|(about, until)| *about == question.about && now < *until) {
            marks.hit(Mark::ProofRemembered);
            return self.actions.push_back(Action::Answer(waiter.0, Answer::Verified(true)));
        }
        let desk = self.desks.entry(question.desk.clone()).or_default();
        match self.open.entry(question.clone()) {
            Entry::Occupied(mut open) if open.get().next.len() < MAX_WAITING => {
                marks.hit(Mark::InquiryShared);
                let open = open.get_mut();
                if planted!(ShareEarlierLookup) { &mut open.waiting } else { &mut open.next }.push(waiter);
            }
            Entry::Vacant(entry) if desk.running + desk.queued.len() < MAX_OPEN => {
                entry.insert(Open { inquiry, waiting: Vec::new(), next: vec![waiter] });
                desk.queued.push_back(question.clone());
                self.advance(&question.desk);
            }
            _ => self.actions.push_back(Action::Answer(waiter.0, Answer::overloaded())),
        }
    }

    /// Puts queued questions while there is room, but none whose logins have all left.
    fn advance(&mut self, name: &DeskName) {
        let desk = self.desks.get_mut(name).expect("a desk lasts");
        while desk.running < MAX_RUNNING
            && let Some(question) = desk.queued.pop_front()
        {
            let open = self.open.get_mut(&question).expect("a question is open until it is answered");
            open.waiting.append(&mut open.next);
            open.waiting.retain(|(_, interest)| interest.strong_count() > 0);
            if open.waiting.is_empty() {
                self.open.remove(&question);
            } else {
                desk.running += 1;
                self.actions.push_back(Action::Ask(Box::new((question, open.inquiry.clone()))));
            }
        }
    }

    pub(super) fn answer(&mut self, now: Instant, question: Question, mut answer: Answer) {
        let mut open = self.open.remove(&question).expect("a question is answered once");
        if matches!(answer, Answer::Verified(true)) && !self.proof_lifetime.is_zero() {
            open.waiting.append(&mut open.next);
            self.remember(now, question.clone());
        }
        let desk = self.desks.get_mut(&question.desk).expect("a desk lasts");
        desk.running -= 1;
        if let Answer::Found { secret, usual, .. } = &mut answer {
            if let Some(secret) = secret.as_ref().filter(|secret| !secret.is_empty())
                && (desk.sample.len() < SAMPLED_USERS || desk.sample.contains_key(&question.user))
            {
                desk.sample.insert(question.user.clone(), Appearance::of(secret));
            }
            *usual = Appearance::commonest(desk.sample.values().copied()).unwrap_or(*usual);
        }
        self.actions.extend(open.waiting.drain(..).map(|(seat, _)| Action::Answer(seat, answer.clone())));
        if !open.next.is_empty() {
            desk.queued.push_back(question.clone());
            self.open.insert(question.clone(), open);
        }
        self.advance(&question.desk);
    }

    fn remember(&mut self, now: Instant, Question { database, user, about, .. }: Question) {
        if self.proven.len() >= MAX_REMEMBERED_PROOFS {
            self.proven.clear();
        }
        self.proven.insert((database, user), (about, now + self.proof_lifetime));
    }

    pub(super) fn is_empty(&self) -> bool {
        self.open.is_empty()
    }
}
