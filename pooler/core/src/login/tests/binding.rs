//! SCRAM channel binding: with an independent client, and then from our own client to that proven door.

use super::*;
use crate::config::SslMode;

const PLUS: &str = "SCRAM-SHA-256-PLUS";
const BARE: &str = "SCRAM-SHA-256";
const OURS: &[u8] = b"the digest of our certificate";
const ANOTHER: &[u8] = b"the digest of another certificate";

/// A door behind a finished handshake.
fn secured(binding: Option<&[u8]>) -> Door {
    let users = [(USER.to_owned(), verifier_of(PASSWORD))].into();
    let config = Config {
        auth_type: AuthType::ScramSha256,
        users,
        client_tls_sslmode: SslMode::Allow,
        ..Config::default()
    };
    let mut door = Door::of(config);
    door.secure(binding);
    door
}

fn exchange(mut door: Door, mechanism: &str, binding: sasl::ChannelBinding) -> Result<(), ErrorResponse> {
    let mut scram = sasl::ScramSha256::new(PASSWORD.as_bytes(), binding);
    door.feed(&startup(&[("user", USER)]))?;
    door.request();
    door.feed(&sasl_initial(mechanism, scram.message()))?;
    scram.update(&door.request().1).unwrap();
    identity(door.feed(&message(b'p', scram.message()))?.unwrap());
    scram.finish(&door.request().1).unwrap();
    Ok(())
}

fn bound_to(digest: &[u8]) -> sasl::ChannelBinding {
    sasl::ChannelBinding::tls_server_end_point(digest.to_vec())
}

fn doors_that_cannot_bind() -> [Door; 2] {
    [Door::new(AuthType::ScramSha256, Some(verifier_of(PASSWORD))), secured(None)]
}

#[test]
fn plus_is_offered_first_where_the_channel_has_a_binding_and_nowhere_else() {
    let offer = |mut door: Door, user| {
        door.feed(&startup(&[("user", user)])).unwrap();
        String::from_utf8(door.request().1).unwrap()
    };
    for user in [USER, "nobody"] {
        assert_eq!(offer(secured(Some(OURS)), user), format!("{PLUS}\0{BARE}\0\0"));
        assert_eq!(doors_that_cannot_bind().map(|door| offer(door, user)), ["SCRAM-SHA-256\0\0"; 2]);
    }
}

#[test]
fn where_plus_is_offered_a_client_binds_to_our_certificate_or_says_that_it_cannot_bind() {
    let attempt = |mechanism, binding| exchange(secured(Some(OURS)), mechanism, binding);
    attempt(PLUS, bound_to(OURS)).unwrap();
    attempt(BARE, sasl::ChannelBinding::unsupported()).unwrap();
    for digest in [ANOTHER, &OURS[..8], b""] {
        assert_refused(attempt(PLUS, bound_to(digest)), "28000", "channel binding check failed");
    }
    assert_refused(attempt(BARE, sasl::ChannelBinding::unrequested()), "28000", "negotiation error");
    assert_refused(attempt(BARE, bound_to(OURS)), "08P01", "not selected");
    for flag in [sasl::ChannelBinding::unsupported(), sasl::ChannelBinding::unrequested()] {
        assert_refused(attempt(PLUS, flag), "08P01", "tls-server-end-point");
    }
}

#[test]
fn where_plus_is_not_offered_the_y_flag_is_taken_and_a_binding_is_not() {
    let attempts = |mechanism, binding: fn() -> sasl::ChannelBinding| {
        doors_that_cannot_bind().map(|door| exchange(door, mechanism, binding()))
    };
    attempts(BARE, sasl::ChannelBinding::unrequested).into_iter().for_each(Result::unwrap);
    for (mechanism, words) in [(PLUS, "invalid SASL"), (BARE, "not offered")] {
        attempts(mechanism, || bound_to(b""))
            .into_iter()
            .for_each(|result| assert_refused(result, "08P01", words));
    }
}

#[test]
fn towards_a_server_we_bind_where_we_can_and_say_so_where_it_does_not_offer_to() {
    use ChannelBinding::{Disable, Prefer, Require};
    let cases = [
        (Some(OURS), Some(OURS), Prefer, Ok("p=tls-server-end-point,,")),
        (Some(OURS), Some(OURS), Require, Ok("p=tls-server-end-point,,")),
        (Some(OURS), Some(OURS), Disable, Ok("n,,")),
        (Some(OURS), None, Prefer, Ok("y,,")),
        (None, Some(OURS), Prefer, Ok("n,,")),
        (Some(ANOTHER), Some(OURS), Prefer, Err(("28000", "channel binding check failed"))),
        (Some(OURS), None, Require, Err(("08006", "no channel binding"))),
        (None, Some(OURS), Require, Err(("08006", "no channel binding"))),
    ];
    for (seen, shown, mode, expected) in cases {
        let result = converse(Visitor::on(&route(), seen, mode), secured(shown));
        match expected {
            Ok(header) => {
                let first = String::from_utf8_lossy(&result.unwrap().to_door[1]).into_owned();
                assert!(first.contains(&format!("{header}n=,r=")), "{header}: {first:?}");
            }
            Err((code, words)) => assert_refused(result, code, words),
        }
    }
}

#[test]
fn a_required_binding_gives_no_password_to_a_server_that_asks_otherwise_or_not_at_all() {
    for request in [auth_request(0, b""), auth_request(3, b""), auth_request(5, b"salt")] {
        let mut visitor = Visitor::on(&route(), Some(OURS), ChannelBinding::Require);
        visitor.out.clear();
        assert_refused(visitor.feed(&request), "08006", "no channel binding");
        assert_eq!(visitor.out, b"");
    }
}
