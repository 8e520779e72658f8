//! When a server's password is fetched, and who hears of it.

use super::*;
use crate::config::{Address, PasswordOrigin, PasswordSource};
use crate::node::passwords::{Passwords, Response};

fn source(user: &str) -> PasswordSource {
    let (origin, address) = (PasswordOrigin::File("token".into()), Address::Unix("socket".into()));
    PasswordSource { origin, address, user: user.into(), dbname: "shop".into() }
}

fn text(answer: Answer) -> String {
    match answer {
        Answer::Password(text) | Answer::Unavailable(text) => text,
        _ => panic!("expected a password or a failure"),
    }
}

fn ask(passwords: &mut Passwords, now: u64, index: usize, refused_since: Option<u64>) -> String {
    match passwords.ask(at(now), seat(index), &source("alice"), refused_since.map(at)) {
        Response::Known(answer) => text(answer),
        Response::Fetch => "fetch".into(),
        Response::Wait => "wait".into(),
    }
}

fn fetched(passwords: &mut Passwords, now: u64, answer: Answer) -> (String, Vec<Seat>) {
    let (answer, seats) = passwords.fetched(at(now), source("alice"), answer);
    (text(answer), seats)
}

/// It has fetched `first` at second 10, and refreshes after 300.
fn primed() -> Passwords {
    let mut passwords = Passwords::new(Duration::from_secs(300));
    assert_eq!([1, 2].map(|index| ask(&mut passwords, 0, index, None)), ["fetch", "wait"]);
    let told = fetched(&mut passwords, 10, Answer::Password("first".into()));
    assert_eq!(told, ("first".into(), vec![seat(1), seat(2)]));
    passwords
}

#[test]
fn a_password_serves_its_own_login_until_it_is_old() {
    let mut passwords = primed();
    assert!(matches!(passwords.ask(at(11), seat(9), &source("bob"), None), Response::Fetch));
    assert_eq!([309, 310].map(|now| ask(&mut passwords, now, 3, None)), ["first", "fetch"]);
    let told = fetched(&mut passwords, 311, Answer::Password("second".into()));
    assert_eq!(told, ("second".into(), vec![seat(3)]));
    assert_eq!(ask(&mut passwords, 610, 4, None), "second");
}

#[test]
fn connects_that_were_refused_together_fetch_once() {
    let mut passwords = primed();
    assert_eq!([3, 4].map(|index| ask(&mut passwords, 21, index, Some(20))), ["fetch", "wait"]);
    fetched(&mut passwords, 22, Answer::Password("second".into()));
    assert_eq!(ask(&mut passwords, 23, 5, Some(20)), "second");
    assert_eq!(ask(&mut passwords, 23, 6, Some(22)), "second", "it was fresh when it was refused");
    assert_eq!(ask(&mut passwords, 24, 7, Some(23)), "fetch");
}

#[test]
fn after_a_failed_fetch_the_last_password_is_tried_and_the_next_connect_fetches_again() {
    let failure = || Answer::Unavailable("failed".into());
    let cases = [(primed(), "first"), (Passwords::new(Duration::from_secs(300)), "failed")];
    for (mut passwords, expected) in cases {
        assert_eq!(ask(&mut passwords, 400, 3, None), "fetch");
        assert_eq!(fetched(&mut passwords, 401, failure()), (expected.into(), vec![seat(3)]));
        assert_eq!(ask(&mut passwords, 402, 4, None), "fetch");
    }
}

#[test]
fn past_the_bound_on_fetches_the_last_password_or_a_failure_comes_at_once() {
    let mut passwords = primed();
    let mut ask_for = |user: &str| passwords.ask(at(400), seat(1), &source(user), None);
    assert!((0..256).all(|index| matches!(ask_for(&index.to_string()), Response::Fetch)));
    assert!(matches!(ask_for("0"), Response::Wait));
    assert!(matches!(ask_for("bob"), Response::Known(Answer::Unavailable(_))));
    assert_eq!(ask(&mut passwords, 400, 1, None), "first");
}
