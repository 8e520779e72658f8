//! Every method against every kind of secret, on both sides.

use super::*;
use AuthType::{Any, Md5, Plain, ScramSha256, Trust};

const SCRAM: &[u32] = &[10, 11];

#[track_caller]
fn assert_wrong_password(attempt: Attempt, requests: &[u32]) {
    let expected = ErrorResponse::new("28P01", "password authentication failed for user \"alice\"");
    assert_eq!((attempt.result.unwrap_err(), &attempt.requests[..]), (expected, requests));
}

#[test]
fn only_the_right_password_gets_a_client_in() {
    type Store = fn(&str) -> Secret;
    let cases: [(_, Store, &[u32], _); 8] = [
        (Plain, plain, &[3], false),
        (Plain, md5_of, &[3], false),
        (Plain, verifier_of, &[3], true),
        (Md5, plain, &[5], false),
        (Md5, md5_of, &[5], false),
        (Md5, verifier_of, SCRAM, true),
        (ScramSha256, plain, SCRAM, false),
        (ScramSha256, verifier_of, SCRAM, true),
    ];
    for (method, store, requests, yields_keys) in cases {
        let attempt =
            |stored, given: &str| Door::new(method, Some(store(stored))).log_in(USER, given.as_bytes());
        let right = attempt(PASSWORD, PASSWORD);
        assert_eq!(right.requests, requests);
        let identity = right.result.unwrap();
        assert_eq!((&*identity.user, identity.learned.scram_keys.is_some()), (USER, yields_keys));

        assert_wrong_password(attempt(PASSWORD, "pencils"), requests);
        assert_wrong_password(attempt(PASSWORD, ""), requests);
        assert_wrong_password(attempt("", ""), requests);
    }
}

#[test]
fn an_md5_secret_cannot_serve_scram() {
    assert_wrong_password(Door::new(ScramSha256, Some(md5_of(PASSWORD))).log_in(USER, b"pencil"), SCRAM);
}

#[test]
fn an_unknown_user_is_asked_what_most_users_are() {
    let cases: [(_, _, &[u32]); 5] = [
        (Plain, md5_of(PASSWORD), &[3]),
        (Plain, verifier_of(PASSWORD), &[3]),
        (Md5, md5_of(PASSWORD), &[5]),
        (Md5, verifier_of(PASSWORD), SCRAM),
        (ScramSha256, verifier_of(PASSWORD), SCRAM),
    ];
    for (method, common, requests) in cases {
        let users = [("a", common.clone()), ("b", plain(PASSWORD)), ("c", common)];
        let auth = authenticator(method, &users.map(|(user, secret)| (user.to_owned(), secret)).into(), 0);
        assert_wrong_password(Door::sharing(&auth, 1).log_in(USER, b"pencil"), requests);
    }
}

#[test]
fn the_decoys_own_hash_opens_nothing() {
    let users = [("bob".to_owned(), md5_of(PASSWORD))].into();
    let door = Door::sharing(&authenticator(Md5, &users, 0), 1);
    assert_refused(converse(Visitor::new(Some(Secret::Md5([b'0'; 32])), None), door), "28P01", "failed");
}

#[test]
fn trust_admits_listed_users_and_any_admits_all() {
    let attempt = |method, user| Door::new(method, Some(plain(""))).log_in(user, b"");
    for (method, user) in [(Trust, USER), (Any, USER), (Any, "stranger")] {
        let attempt = attempt(method, user);
        assert_eq!((&*attempt.result.unwrap().user, attempt.requests.len()), (user, 0));
    }
    assert_refused(attempt(Trust, "stranger").result, "28000", "\"trust\" authentication failed");
}

#[test]
fn passwords_are_normalised_or_else_taken_raw() {
    let admits = |method, stored, given: &str| {
        Door::new(method, Some(verifier_of(stored))).log_in(USER, given.as_bytes()).result.is_ok()
    };
    for method in [Plain, ScramSha256] {
        // The examples of RFC 4013, section 3.
        assert!(admits(method, "I\u{ad}X", "\u{2168}"));
        assert!(admits(method, "\u{2168}\u{7}", "\u{2168}\u{7}"));
        assert!(!admits(method, "\u{2168}\u{7}", "IX\u{7}"));
    }
    assert!(!admits(Plain, "", "\u{ad}"));

    let latin1 = Secret::Scram(KeySet::derive(b"caf\xe9", b"salt", 2).verifier);
    assert!(Door::new(ScramSha256, Some(latin1)).log_in(USER, b"caf\xe9").result.is_ok());
}

#[test]
fn a_password_may_be_long_but_not_longer() {
    let longest = "x".repeat(65_535);
    assert!(Door::new(Plain, Some(plain(&longest))).log_in(USER, longest.as_bytes()).result.is_ok());

    let mut door = Door::new(Plain, Some(plain(&longest)));
    door.feed(&startup(&[("user", USER)])).unwrap();
    assert_refused(door.feed(&password_message(&[b'x'; 65_536])[..5]), "08P01", "invalid length");
}

#[test]
fn a_password_message_is_exactly_one_string() {
    for body in [&b""[..], b"pencil", b"pencil\0more\0"] {
        let mut door = Door::new(Plain, Some(plain(PASSWORD)));
        door.feed(&startup(&[("user", USER)])).unwrap();
        assert_refused(door.feed(&message(b'p', body)), "08P01", "invalid message format");
    }
}

#[test]
fn a_recorded_answer_is_useless_in_another_login() {
    for method in [Md5, ScramSha256] {
        let mut door = Door::new(method, Some(plain(PASSWORD)));
        let attempt = door.log_in(USER, b"pencil");
        assert!(attempt.result.is_ok());
        assert!(Door::sharing(&door.auth, 1).feed(&attempt.sent.concat()).unwrap().is_some());
        assert!(Door::sharing(&door.auth, 9).feed(&attempt.sent.concat()).is_err());
    }
}

#[test]
fn a_client_message_is_accepted_in_its_own_turn_only() {
    for (method, secret) in challenging_methods() {
        let script = recorded(method, &secret).to_door;
        let mut intruders =
            vec![startup(&[("user", "root")]), message(b'Q', b"select 1\0"), message(b'X', b"")];
        intruders.extend([packet(80_877_103, b""), packet(80_877_102, &[1; 8])]);
        intruders.extend(script.clone());
        for turn in 1..=script.len() {
            for intruder in intruders.iter().filter(|&intruder| Some(intruder) != script.get(turn)) {
                let mut door = Door::new(method, Some(secret.clone()));
                door.feed(&script[..turn].concat()).unwrap();
                assert_refused(door.feed(intruder), "08P01", "");
                assert_eq!(door.login.claimed(), Some(("shop", USER)));
                door.unread.clear();
                assert_refused(door.feed(&script[turn..].concat()), "08P01", "already over");
            }
        }
        for early in &script[1..] {
            assert_refused(Door::new(method, Some(secret.clone())).feed(early), "08P01", "startup packet");
        }
    }
}

#[test]
fn each_secret_serves_the_server_methods_that_it_can() {
    // For plain, md5 and SCRAM: what the refusal must say.
    let cases = [
        (None, [Some("no password"); 3]),
        (Some(plain("")), [Some("no password"); 3]),
        (Some(plain(PASSWORD)), [None; 3]),
        (Some(plain("wrong")), [Some("password authentication failed"); 3]),
        (Some(md5_of(PASSWORD)), [Some("only an md5 hash"), None, Some("only an md5 hash")]),
        (Some(verifier_of(PASSWORD)), [Some("only a SCRAM verifier"); 3]),
    ];
    for (ours, refusals) in cases {
        converse(Visitor::new(ours.clone(), None), Door::new(Any, None)).unwrap();
        for ((method, theirs), refusal) in challenging_methods().into_iter().zip(refusals) {
            let result = converse(Visitor::new(ours.clone(), None), Door::new(method, Some(theirs)));
            match refusal {
                Some(words) => assert_refused(result, "28P01", words),
                None => assert!(result.is_ok(), "{result:?}"),
            }
        }
    }
}

#[test]
fn keys_pass_through_to_a_server_with_the_same_verifier_only() {
    let stored = verifier_of(PASSWORD);
    for method in [Plain, ScramSha256] {
        let identity = Door::new(method, Some(stored.clone())).log_in(USER, b"pencil").result.unwrap();
        assert_eq!(format!("{:?}", identity.learned.scram_keys), "Some(<scram keys>)");
        let visit = |ours: &Secret, theirs: &Secret| {
            let visitor = Visitor::new(Some(ours.clone()), identity.learned.scram_keys.clone());
            converse(visitor, Door::new(ScramSha256, Some(theirs.clone())))
        };
        visit(&stored, &stored).unwrap();
        for changed in [verifier_with(PASSWORD, b"new salt", 2), verifier_with(PASSWORD, b"a stored salt", 3)]
        {
            assert_refused(visit(&stored, &changed), "28P01", "another salt or iteration count");
            assert_refused(visit(&changed, &changed), "28P01", "no client has logged in with it");
            visit(&plain(PASSWORD), &changed).unwrap();
        }
        assert_refused(visit(&verifier_of("other"), &stored), "28P01", "no client has logged in with it");
    }
}

#[test]
fn workers_share_one_authenticator_and_an_idle_login_is_small() {
    fn shared_between_threads(_: &(impl Send + Sync)) {}
    shared_between_threads(&authenticator(Any, &Users::new(), 0));
    assert!(size_of::<ClientLogin>() <= 128);
}
