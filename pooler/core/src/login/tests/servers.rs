//! What a server sends during our login.

use super::*;

fn visitor() -> Visitor {
    Visitor::new(Some(plain(PASSWORD)), None)
}

fn negotiation() -> Vec<u8> {
    message(b'v', b"\0\x03\0\0\0\0\0\0")
}

fn after_ok(messages: &[Vec<u8>]) -> Step<ServerWelcome> {
    visitor().feed(&[auth_request(0, b""), messages.concat(), READY.to_vec()].concat())
}

#[test]
fn the_startup_message_has_the_version_asked_for_and_ends_with_the_names() {
    let route = Route { startup_parameters: vec![("TimeZone".into(), "UTC".into())], ..route() };
    for (version, code) in [(ProtocolVersion::V3_0, 196_608), (ProtocolVersion::V3_2, 196_610)] {
        let mut out = vec![];
        let credentials = Credentials::choose(USER, None, None, &Learned::default());
        ServerLogin::start(&route, version, credentials, (None, ChannelBinding::Prefer), &mut out);
        assert_eq!(out, packet(code, b"TimeZone\0UTC\0user\0alice\0database\0shop\0\0"));
    }
}

#[test]
fn a_server_takes_the_version_by_negotiating_or_by_authenticating() {
    let cases =
        [(vec![], false), (message(b'N', b"\0"), false), (negotiation(), true), (auth_request(3, b""), true)];
    for (first, expected) in cases {
        let mut visitor = visitor();
        assert_refused(visitor.feed(&[first, message(b'E', b"C08P01\0Mno\0\0")].concat()), "08P01", "no");
        assert_eq!(visitor.login.has_taken_version(), expected);
    }
}

#[test]
fn a_server_may_negotiate_twice_but_not_for_ever() {
    let log_in =
        |times| visitor().feed(&[negotiation().repeat(times), auth_request(0, b""), READY.to_vec()].concat());
    assert!(log_in(2).unwrap().is_some());
    assert_refused(log_in(1001), "08P01", "more than");
}

#[test]
fn the_welcome_holds_the_last_parameters_and_the_key() {
    let mut visitor = visitor();
    let notice = message(b'N', b"Mhello\0\0");
    let messages = [
        notice.clone(),
        auth_request(0, b""),
        message(b'S', b"TimeZone\0CET\0"),
        notice.clone(),
        message(b'K', b"12345678"),
        message(b'S', b"TimeZone\0UTC\0"),
        READY.to_vec(),
        notice.clone(),
    ];
    let welcome = visitor.feed(&messages.concat()).unwrap().unwrap();
    assert_eq!(welcome.parameters, [("TimeZone".into(), b"UTC".to_vec())]);
    assert_eq!(welcome.cancel_key.unwrap(), b"12345678");
    assert_eq!(visitor.unread, notice);
}

#[test]
fn a_server_need_not_send_a_key() {
    assert_eq!(after_ok(&[]).unwrap().unwrap().cancel_key, None);
}

#[test]
fn a_servers_error_keeps_its_fields_in_every_state() {
    let script = recorded(AuthType::ScramSha256, &verifier_of(PASSWORD)).to_visitor;
    let whole = &b"SFATAL\0VFATAL\0C53300\0Mfull\0Ddetail\0Hhint\0\0"[..];
    let filled_in = b"SFATAL\0VFATAL\0C08P01\0Mthe server sent an error without a message\0\0";
    for (body, expected) in [(whole, whole), (b"SFATAL\0VFATAL\0\0", filled_in)] {
        for turn in 0..script.len() {
            let error = visitor().feed(&[script[..turn].concat(), message(b'E', body)].concat()).unwrap_err();
            let mut forwarded = vec![];
            error.encode_fatal(&mut forwarded);
            assert_eq!(take_message(&mut forwarded, b'E'), expected);
        }
    }
}

#[test]
fn a_postmaster_that_cannot_fork_is_understood() {
    let mut visitor = visitor();
    assert!(visitor.feed(b"Ecould not fork new process").unwrap().is_none());
    assert_refused(
        visitor.feed(b" for connection\n\0"),
        "08006",
        "could not fork new process for connection (",
    );
    assert_refused(self::visitor().feed(&[b'E'; 2000]), "08006", "EEE");
}

#[test]
fn a_server_message_is_accepted_in_its_own_turn_only() {
    let scram = recorded(AuthType::ScramSha256, &verifier_of(PASSWORD)).to_visitor;
    let requests = [
        auth_request(0, b""),
        auth_request(3, b""),
        auth_request(5, b"salt"),
        scram[0].clone(),
        negotiation(),
    ];
    let welcome = [message(b'S', b"a\0b\0"), message(b'K', &[1; 8]), READY.to_vec()];
    let others = [scram[1].clone(), scram[2].clone(), message(b'D', &[0; 2])];
    for (method, secret) in challenging_methods() {
        let script = recorded(method, &secret).to_visitor;
        for turn in 0..=script.len() {
            let allowed = match turn {
                0 => &requests[..],
                _ if turn == script.len() - 1 => &welcome[..],
                _ => script.get(turn..=turn).unwrap_or_default(),
            };
            for next in requests.iter().chain(&welcome).chain(&others) {
                let mut visitor = visitor();
                visitor.feed(&script[..turn].concat()).unwrap();
                if allowed.contains(next) {
                    visitor.feed(next).unwrap();
                    continue;
                }
                visitor.out.clear();
                assert_refused(visitor.feed(next), "08P01", "");
                assert_eq!(visitor.out, b"", "no password may follow a refusal");
                visitor.unread.clear();
                assert_refused(visitor.feed(&script[turn..].concat()), "08P01", "already over");
            }
        }
    }
}

#[test]
fn methods_that_we_lack_are_named() {
    assert_refused(visitor().feed(&auth_request(7, b"")), "28000", "GSSAPI");
    assert_refused(visitor().feed(&auth_request(10, b"OAUTHBEARER\0\0")), "28000", "OAUTHBEARER");
    assert!(visitor().feed(&auth_request(10, b"SCRAM-SHA-256-PLUS\0SCRAM-SHA-256\0\0")).is_ok());
}

#[test]
fn malformed_messages_are_refused() {
    for (code, data) in [(0, "x"), (3, "x"), (5, "abc"), (5, "abcde"), (10, "SCRAM-SHA-256"), (99, "")] {
        assert_refused(visitor().feed(&auth_request(code, data.as_bytes())), "08P01", "server");
    }
    assert_refused(visitor().feed(&message(b'R', b"")), "08P01", "format");
    assert_refused(visitor().feed(&message(b'N', &[0; 65_537])[..5]), "08P01", "invalid length");
    let key = |length| message(b'K', &vec![1; length]);
    let status = |body| message(b'S', body);
    for broken in
        [key(7), key(261), key(8).repeat(2), status(b"a\0b"), status(b"a\0b\0c"), message(b'Z', b"T")]
    {
        assert_refused(after_ok(&[broken]), "08P01", "server");
    }
}

#[test]
fn a_server_cannot_talk_for_ever() {
    for (chatter, limit) in [(message(b'N', b"\0"), 1000), (message(b'S', b"a\0b\0"), 256)] {
        assert!(after_ok(&[chatter.repeat(limit)]).unwrap().is_some());
        assert_refused(after_ok(&[chatter.repeat(limit + 1)]), "08P01", "more than");
    }
}
