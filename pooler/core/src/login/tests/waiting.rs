//! The states in which a login waits for a handshake, a server or another thread.

use super::*;
use crate::config::{Purpose, SslMode};

const SSL_REQUEST: u32 = 80_877_103;
const GSSENC_REQUEST: u32 = 80_877_104;
const CLIENT_HELLO: &[u8] = b"\x16\x03\x01\0\x01x";

fn door(auth_type: AuthType) -> Door {
    Door::of(Config {
        auth_type,
        auth_user: "reader".into(),
        auth_ldap_options: "ldapserver=directory ldapprefix=cn=".to_owned().into(),
        client_tls_sslmode: SslMode::Allow,
        databases: [("*".into(), Database::default())].into(),
        ..Config::default()
    })
}

impl Door {
    /// As `feed`, but a task is not run.
    fn show(&mut self, bytes: &[u8]) -> Result<Progress<ClientOutcome>, ErrorResponse> {
        self.login.handle_bytes(bytes, &self.auth, &mut self.entropy, &mut self.out)
    }

    fn hear(&mut self, answer: Answer) -> Step<ClientOutcome> {
        self.login.handle_answer(answer, &self.auth, &mut self.entropy, &mut self.out)
    }

    #[track_caller]
    fn assert_deaf(&mut self) {
        let cancel = packet(80_877_102, &[1; 8]);
        let messages =
            [startup(&[("user", "bob")]), password_message(b"x"), packet(SSL_REQUEST, b""), cancel];
        for bytes in messages.iter().map(Vec::as_slice).chain([CLIENT_HELLO]) {
            assert!(matches!(self.show(bytes), Ok(Progress { consumed: 0, outcome: None })));
        }
        assert_eq!(self.out, b"");
    }
}

fn looking_up(auth_type: AuthType) -> Door {
    let mut door = door(auth_type);
    let outcome = door.feed(&startup(&[("user", USER)])).unwrap();
    assert!(matches!(outcome, Some(ClientOutcome::Inquire(inquiry)) if inquiry.user == USER));
    door
}

/// It has been asked for a password that LDAP, PAM or the server is to judge.
fn asked_for_others(auth_type: AuthType) -> Door {
    let mut door = door(auth_type);
    door.secure(None);
    door.feed(&startup(&[("user", USER)])).unwrap();
    assert_eq!(door.request(), (3, vec![]));
    door
}

fn found(secret: Option<Secret>) -> Answer {
    Answer::Found { secret, usual: Appearance::Hash, has_database: true }
}

#[test]
fn nothing_is_read_during_a_handshake_and_no_second_one_follows() {
    let openings = [packet(SSL_REQUEST, b""), CLIENT_HELLO.to_vec()];
    for (first, second) in
        openings.iter().flat_map(|first| openings.iter().map(move |second| (first, second)))
    {
        let mut door = door(AuthType::Any);
        assert!(matches!(door.feed(first), Ok(Some(ClientOutcome::StartTls(_)))));
        assert_eq!(std::mem::take(&mut door.out), if first == CLIENT_HELLO { &b""[..] } else { b"S" });
        door.assert_deaf();
        door.login.handle_tls(tls_facts(None));
        // As in PostgreSQL, one request inside direct TLS is declined.
        let is_declined = door.feed(second).map(|outcome| outcome.is_none() && door.out == b"N").ok();
        assert_eq!(is_declined, (first == CLIENT_HELLO && second != CLIENT_HELLO).then_some(true));
    }
}

#[test]
fn a_handshake_begins_only_where_nothing_else_has() {
    let mut eager = door(AuthType::Any);
    let both = [packet(SSL_REQUEST, b""), startup(&[("user", USER)])].concat();
    assert_refused(eager.feed(&both), "08P01", "unencrypted data");
    assert_eq!(eager.out, b"");

    let [mut asking, mut direct] = [(); 2].map(|()| door(AuthType::Any));
    for door in [&mut asking, &mut direct] {
        door.feed(&packet(GSSENC_REQUEST, b"")).unwrap();
    }
    assert!(matches!(asking.feed(&packet(SSL_REQUEST, b"")), Ok(Some(ClientOutcome::StartTls(_)))));
    assert_refused(direct.feed(CLIENT_HELLO), "0A000", "TLS handshake");
}

#[test]
fn what_comes_during_a_look_up_is_judged_after_it_and_cannot_change_the_user() {
    for (auth_type, secret) in challenging_methods() {
        let mut door = looking_up(auth_type);
        door.assert_deaf();
        assert!(door.hear(found(Some(secret))).unwrap().is_none());
        assert_refused(door.feed(&startup(&[("user", "bob")])), "08P01", "expected password");
    }
    let mut door = looking_up(AuthType::Plain);
    door.feed(&password_message(PASSWORD.as_bytes())).unwrap();
    door.hear(found(Some(md5_of(PASSWORD)))).unwrap();
    let identity = identity(door.feed(b"").unwrap().unwrap());
    assert_eq!((&*identity.user, identity.learned.secret), (USER, Some(md5_of(PASSWORD))));
}

#[test]
fn a_look_up_that_finds_no_password_admits_none() {
    for secret in [None, Some(plain(""))] {
        for password in ["", PASSWORD] {
            let mut door = looking_up(AuthType::Plain);
            door.hear(found(secret.clone())).unwrap();
            assert_refused(
                door.feed(&password_message(password.as_bytes())),
                "28P01",
                "password authentication",
            );
        }
    }
}

#[test]
fn only_a_yes_from_ldap_pam_or_the_server_admits_and_there_is_one_try() {
    for (auth_type, code) in
        [(AuthType::Ldap, "28000"), (AuthType::Pam, "28000"), (AuthType::Passthrough, "28P01")]
    {
        let answers = [
            (Answer::Verified(true), None),
            (Answer::Verified(false), Some(code)),
            (Answer::Unavailable("a private cause".into()), Some("08006")),
            (Answer::overloaded(), Some("53300")),
        ];
        for (answer, refusal) in answers {
            let mut door = asked_for_others(auth_type);
            let one = password_message(PASSWORD.as_bytes());
            assert_eq!(door.show(&one.repeat(2)).unwrap().consumed, one.len());
            door.assert_deaf();
            match (door.hear(answer), refusal) {
                (Ok(Some(outcome)), None) => assert_eq!(identity(outcome).user, USER),
                (Err(error), Some(code)) => {
                    assert!(error.has_code(code) && !error.to_string().contains("private"))
                }
                other => panic!("{auth_type:?}: {other:?}"),
            }
            assert_refused(door.show(&one), "08P01", "already over");
        }
        assert_refused(
            asked_for_others(auth_type).show(&password_message(b"")),
            code,
            "authentication failed",
        );
        assert_refused(
            asked_for_others(auth_type).show(&startup(&[("user", "bob")])),
            "08P01",
            "expected password",
        );
    }
}

#[test]
fn a_second_password_does_not_overtake_one_whose_keys_are_being_derived() {
    let mut door = Door::new(AuthType::Plain, Some(verifier_of(PASSWORD)));
    door.feed(&startup(&[("user", USER)])).unwrap();
    door.request();
    let both = [password_message(b"wrong"), password_message(PASSWORD.as_bytes())].concat();
    let Some(ClientOutcome::Run(task)) = door.show(&both).unwrap().outcome else { panic!("expected a task") };
    door.assert_deaf();
    assert_refused(door.hear(task.run(&Bare)), "28P01", "password authentication");
    assert_refused(door.show(&password_message(PASSWORD.as_bytes())), "08P01", "already over");
}

#[test]
fn a_server_cannot_go_on_while_our_keys_are_being_derived() {
    let script = recorded(AuthType::ScramSha256, &verifier_of(PASSWORD)).to_visitor;
    for next in script.iter().chain([&auth_request(3, b"")]) {
        let Visitor { mut login, mut entropy, mut out, .. } = Visitor::new(Some(plain(PASSWORD)), None);
        let progress = login.handle_bytes(&script[..2].concat(), &mut entropy, &mut out).unwrap();
        assert!(matches!(progress.outcome, Some(ServerOutcome::Run(_))));
        out.clear();
        assert_refused(login.handle_bytes(next, &mut entropy, &mut out), "08P01", "server");
        assert_eq!(out, b"");
    }
}

#[test]
fn a_proof_needs_a_server_that_asks_for_the_password() {
    let prover = || {
        let mut route = route();
        route.variant.purpose = Purpose::Proof;
        Visitor::on(&route, None, ChannelBinding::Prefer)
    };
    assert_refused(prover().feed(&auth_request(0, b"")), "08006", "proves nothing");
    for (auth_type, secret) in challenging_methods() {
        converse(prover(), Door::new(auth_type, Some(secret))).unwrap();
    }
}
