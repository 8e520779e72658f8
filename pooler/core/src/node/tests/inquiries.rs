//! Who shares a question, how many are put, and what is remembered.

use std::sync::Arc;

use super::*;
use crate::config::{Config, Database, Secret};
use crate::login::{Appearance, Inquiry, Subject};
use crate::marks::Marks;
use crate::node::inquiries::{Action, Inquiries, Question};

fn found(secret: Option<Secret>) -> Answer {
    Answer::Found { secret, usual: Appearance::DEFAULT, has_database: true }
}

/// Sorts the actions into the questions that are out, and the answers that were given.
struct Rig {
    inquiries: Inquiries,
    now: Instant,
    /// Replacing it makes all the logins so far leave.
    interest: Arc<()>,
    out: Vec<Question>,
    told: Vec<(usize, Answer)>,
}

impl Rig {
    fn new(proof_seconds: u64) -> Self {
        let inquiries = Inquiries::new(Duration::from_secs(proof_seconds), [7; 32]);
        Self { inquiries, now: at(0), interest: Arc::default(), out: vec![], told: vec![] }
    }

    fn ask(&mut self, index: usize, inquiry: Inquiry) {
        let (waiter, entry) = ((seat(index), Arc::downgrade(&self.interest)), inquiry.route.database.clone());
        self.inquiries.ask(self.now, waiter, &entry, inquiry, &mut Marks::default());
        self.collect();
    }

    /// Answers the oldest question, and returns who hears it.
    fn answer(&mut self, answer: Answer) -> Vec<usize> {
        self.told.clear();
        self.inquiries.answer(self.now, self.out.remove(0), answer);
        self.collect();
        self.told.iter().map(|&(index, _)| index).collect()
    }

    fn collect(&mut self) {
        for action in self.inquiries.actions.drain(..) {
            match action {
                Action::Ask(asked) => self.out.push(asked.0),
                Action::Answer(seat, answer) => self.told.push((seat.conn.index(), answer)),
            }
        }
    }

    /// A proof that has to be put is refused by the server.
    fn remembers(&mut self, inquiry: Inquiry) -> bool {
        self.told.clear();
        self.ask(0, inquiry);
        if !self.out.is_empty() {
            self.answer(Answer::Verified(false));
        }
        matches!(self.told[..], [(0, Answer::Verified(true))])
    }

    fn is_overloaded_for(&mut self, inquiry: Inquiry) -> bool {
        self.ask(0, inquiry);
        matches!(self.told.pop(), Some((0, Answer::Refused(error))) if error.has_code("53300"))
    }
}

fn inquiry(database: &str, server_user: &str, user: &str, subject: Subject) -> Inquiry {
    let config = Config { databases: [("*".into(), Database::default())].into(), ..Config::default() };
    Inquiry { route: config.route(database, server_user).unwrap(), user: user.into(), subject }
}

fn lookup(user: &str) -> Inquiry {
    inquiry("shop", "reader", user, Subject::Lookup("query".into()))
}

fn proof(database: &str, user: &str, password: &str) -> Inquiry {
    inquiry(database, user, user, Subject::Proof(Secret::Plain(password.into())))
}

#[test]
fn a_login_shares_only_a_look_up_that_begins_after_it_came() {
    let mut rig = Rig::new(60);
    (1..=3).for_each(|index| rig.ask(index, lookup("alice")));
    assert_eq!(rig.out.len(), 1);
    assert_eq!(rig.answer(found(None)), [1]);
    rig.ask(4, lookup("alice"));
    assert_eq!(rig.answer(Answer::Unavailable("down".into())), [2, 3]);
    assert_eq!(rig.answer(found(Some(Secret::Plain("x".into())))), [4]);
    assert!(rig.out.is_empty() && rig.inquiries.is_empty());
    rig.ask(5, lookup("alice"));
    assert_eq!(rig.out.len(), 1, "nothing is cached");
}

#[test]
fn questions_that_differ_in_anything_are_not_shared() {
    let query = |sql: &str| Subject::Lookup(sql.into());
    let inquiries = [
        lookup("alice"),
        lookup("bob"),
        inquiry("other", "reader", "alice", query("query")),
        inquiry("shop", "other", "alice", query("query")),
        inquiry("shop", "reader", "alice", query("other")),
        proof("shop", "alice", "pencil"),
        proof("shop", "alice", "pen"),
        proof("shop", "bob", "pencil"),
        proof("other", "alice", "pencil"),
    ];
    let mut rig = Rig::new(60);
    inquiries.iter().enumerate().for_each(|(index, inquiry)| rig.ask(index, inquiry.clone()));
    assert_eq!(rig.out.len(), inquiries.len());
    assert!(!format!("{:?} {inquiries:?}", rig.out).contains("pencil"));
    for index in 0..inquiries.len() {
        assert_eq!(rig.answer(Answer::Unavailable("down".into())), [index]);
    }
}

#[test]
fn a_user_who_is_not_found_is_to_look_like_most_of_the_first_that_were() {
    let mut rig = Rig::new(60);
    let mut usual_after = |user: &str, secret: Option<Secret>| {
        rig.ask(1, lookup(user));
        rig.answer(found(secret));
        let (_, Answer::Found { usual, .. }) = rig.told[0] else { panic!("expected a finding") };
        usual
    };
    let key = "A".repeat(43);
    let odd = || Secret::from_stored(&format!("SCRAM-SHA-256$7:c2FsdA==${key}=:{key}="));
    assert_eq!(usual_after("blank", Some(Secret::Plain(String::new()))), Appearance::DEFAULT);
    for index in 0..64 {
        assert_eq!(usual_after(&format!("early {index}"), Some(Secret::Md5([b'0'; 32]))), Appearance::Hash);
    }
    for index in 0..100 {
        usual_after("early 0", odd());
        usual_after(&format!("late {index}"), odd());
    }
    assert_eq!(usual_after("nobody", None), Appearance::Hash);
    (0..33).for_each(|index| _ = usual_after(&format!("early {index}"), odd()));
    assert_eq!(usual_after("nobody", None), Appearance::Verifier { iterations: 7, salt_bytes: 4 });
}

#[test]
fn a_proof_is_remembered_for_its_own_password_user_and_database_until_its_time_is_up() {
    let mut rig = Rig::new(60);
    let right = || proof("shop", "alice", "pencil");
    (1..=2).for_each(|index| rig.ask(index, right()));
    assert_eq!(rig.answer(Answer::Verified(true)), [1, 2]);
    rig.now = at(59);
    for other in
        [proof("shop", "alice", "pen"), proof("shop", "bob", "pencil"), proof("other", "alice", "pencil")]
    {
        assert!(!rig.remembers(other.clone()) && !rig.remembers(other));
    }
    assert!(rig.remembers(right()), "a wrong guess must not evict it");
    rig.now = at(60);
    assert!(!rig.remembers(right()), "using it must not prolong it");
}

#[test]
fn a_proof_that_is_not_remembered_serves_no_latecomer() {
    for (seconds, is_right) in [(0, true), (60, false)] {
        let mut rig = Rig::new(seconds);
        (1..=3).for_each(|index| rig.ask(index, proof("shop", "alice", "pencil")));
        assert_eq!(rig.answer(Answer::Verified(is_right)), [1]);
        assert_eq!(rig.answer(Answer::Verified(is_right)), [2, 3]);
        assert!(!rig.remembers(proof("shop", "alice", "pencil")));
    }
}

#[test]
fn eight_questions_of_an_entry_run_at_a_time_in_their_order_and_hold_up_no_others() {
    let mut rig = Rig::new(60);
    let guess = |index| proof("shop", "alice", &format!("guess {index}"));
    (0..20).for_each(|index| rig.ask(index, guess(index)));
    for index in 0..20 {
        assert_eq!(rig.out.len(), 8.min(20 - index));
        assert_eq!(rig.answer(Answer::Verified(false)), [index]);
    }
    (0..20).for_each(|index| rig.ask(index, guess(index)));
    rig.ask(20, lookup("bob"));
    rig.ask(21, proof("other", "alice", "pencil"));
    assert_eq!(rig.out.len(), 10);
}

#[test]
fn a_question_whose_logins_have_left_is_not_put() {
    let mut rig = Rig::new(60);
    (0..20).for_each(|index| rig.ask(index, lookup(&index.to_string())));
    rig.interest = Arc::default();
    rig.ask(20, lookup("19"));
    (0..8).for_each(|index| assert_eq!(rig.answer(found(None)), [index]));
    assert_eq!(rig.answer(found(None)), [20]);
    assert!(rig.out.is_empty() && rig.inquiries.is_empty());
}

#[test]
fn open_questions_and_waiting_logins_are_bounded_and_their_room_comes_back() {
    let mut rig = Rig::new(60);
    (0..4096).for_each(|index| rig.ask(index, lookup(&index.to_string())));
    assert!(rig.told.is_empty() && rig.is_overloaded_for(lookup("another")));
    assert!(!rig.is_overloaded_for(proof("shop", "alice", "pencil")));
    let first = lookup("0");
    (0..65_536).for_each(|index| rig.ask(index, first.clone()));
    assert!(rig.told.is_empty() && rig.is_overloaded_for(first));
    rig.answer(found(None));
    rig.answer(found(None));
    assert!(!rig.is_overloaded_for(lookup("another")));
}

#[test]
fn remembered_proofs_are_bounded() {
    let mut rig = Rig::new(60);
    let numbered = |index: usize| proof("shop", &index.to_string(), "pencil");
    for index in 0..=16_384 {
        rig.ask(index, numbered(index));
        rig.answer(Answer::Verified(true));
    }
    assert!(rig.remembers(numbered(16_384)) && !rig.remembers(numbered(0)));
}
