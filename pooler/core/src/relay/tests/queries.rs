//! When a server is released, outside COPY.

use super::{Talk, message, play, replies, requests, tags};
use crate::config::{Config, PoolMode};
use crate::relay::ledger::MAX_ENTRIES;
use crate::relay::{Remains, ReplyStop, RequestStop};
use crate::wire::WireError;

#[test]
fn query_function_call_and_sync_each_owe_one_ready() {
    play(">Q <TDDCZ free >Q <IZ free >Q <CTDCZ free >F <VZ free >S <Z free");
}

#[test]
fn a_pipeline_holds_its_server_until_the_last_reply() {
    play(">QFPBESQ <CZ <VZ <12DCZ <CZ free");
    play(">Q <C >Q <Z <CZ free");
}

#[test]
fn only_the_status_byte_ends_a_transaction() {
    play(">Q <Cz >Q <E! >PBES <E! >Q <Cz >Q <CZ free");
}

#[test]
fn an_extended_error_skips_everything_up_to_sync() {
    play(">PBEQFPBES <1EZ unfit");
    play(">PQBES >Q <EZ <CZ free");
}

#[test]
fn skipping_goes_on_until_the_client_sends_its_sync() {
    let talk = play(">PBH <E >QPBE");
    assert!(!talk.relay.is_owed());
    talk.play(">S <Z free >Q <CZ free");
}

#[test]
fn an_error_in_a_query_a_function_call_or_a_sync_skips_nothing() {
    play(">QQ <EZ <CZ free");
    play(">FQ <EZ <CZ free");
    play(">PBES >PBES <12CEZ <12CZ free");
}

#[test]
fn flush_owes_nothing_and_leaves_the_batch_open() {
    let talk = play(">PBEH <12DC");
    assert!(!talk.relay.is_owed());
    talk.play(">S <Z free");
    play(">PBEH <12Ds >EH <DC >S <Z free");
    play(">SPH <Z1 >S <Z free");
    play(">QH <CZ free");
}

#[test]
fn execute_and_describe_end_in_each_of_their_ways() {
    play(">EEEES <C <I <Ds <DEZ free");
    play(">DDDDS <tT <tn <T <tEZ free");
    play(">CS <3Z free");
}

#[test]
fn a_query_behind_an_unsynced_execute_makes_the_server_unfit() {
    // PostgreSQL 15 commits there. 18 does not, and may then answer a Sync with a false "idle".
    play(">PBEQ <12CCZ unfit >Q <CZ free");
    play(">PBEQ <12CCz >S <Z unfit");
    play(">PBEF <12CVZ unfit");
    play(">PBESQ <12CZCZ free");
}

#[test]
fn notices_parameters_and_notifications_settle_nothing() {
    play(">PBES <NS[A]1NS[A]2NS[A]CNS[A]Z unfit");
}

#[test]
fn notifications_reach_only_a_client_that_listened_on_this_server() {
    let mut talk = play(">Q");
    talk.server_sends(&message(b'C', b"LISTEN\0")).0.unwrap();
    talk.play("<AZ unfit >Q <C[A]Z unfit");
    Talk::new(PoolMode::Session).play(">Q <CAZA");
}

#[test]
fn after_an_error_that_nobody_asked_for_the_server_is_never_released() {
    let mut talk = play(">Q <Cz <E");
    assert!(matches!(talk.relay.finish_checkout(), Remains::Busy(_)));
}

#[test]
fn a_reply_that_is_not_owed_is_an_error() {
    for (script, reply) in [(">Q <Cz", "D"), (">Q <Cz", "Z"), (">PS", "Z"), (">PS", "2"), (">Q <G", "C")] {
        let (stop, output) = play(script).server_sends(&replies(reply));
        assert_eq!(stop, Err(WireError::Unexpected(reply.as_bytes()[0])), "after {script:?}");
        assert_eq!(output, b"");
    }
    for status in [&b""[..], b"X", b"II"] {
        assert_eq!(play(">Q").server_sends(&message(b'Z', status)).0, Err(WireError::Format));
    }
}

#[test]
fn a_malformed_request_is_not_passed_on() {
    for (request, error) in [
        (message(b'p', b"x"), WireError::Unexpected(b'p')),
        (message(b'S', &[0; 9_997]), WireError::Length { tag: b'S', length: 10_001 }),
        (b"Q\0\0\0\x03".into(), WireError::Length { tag: b'Q', length: 3 }),
        (b"Q\x40\0\0\0".into(), WireError::Length { tag: b'Q', length: 1 << 30 }),
    ] {
        assert_eq!(play("").client_sends(&request, false), (Err(error), Vec::new()));
    }
}

#[test]
fn a_half_sent_request_holds_the_server() {
    let (mut talk, data) = (play(">Q <G"), requests("d"));
    talk.client_sends(&data[..7], false).0.unwrap();
    let mut talk = talk.play("<EZ");
    assert_eq!(talk.client_sends(&data[7..], false).1, &data[7..]);
    assert!(talk.relay.can_release());
}

#[test]
fn a_half_relayed_reply_leaves_no_room_for_an_error_of_ours() {
    let (mut talk, row) = (play(">Q"), replies("D"));
    talk.server_sends(&row[..7]).0.unwrap();
    assert!(!talk.relay.can_interject());
    talk.server_sends(&row[7..]).0.unwrap();
    assert!(talk.relay.can_interject());
}

#[test]
fn what_follows_the_last_reply_is_not_for_this_client() {
    assert_eq!(play(">Q").server_sends(&replies("CZNE")), (Ok(ReplyStop::Released), replies("CZ")));
}

#[test]
fn session_mode_never_releases_and_statement_mode_forbids_transactions() {
    Talk::new(PoolMode::Session).play(">Q <CZ >PBES <12CZ");
    let mut talk = Talk::new(PoolMode::Statement).play(">Q <CZ free >Q");
    assert_eq!(talk.server_sends(&replies("Cz")), (Ok(ReplyStop::ForbiddenTransaction), replies("C")));
}

#[test]
fn a_pipeline_yields_only_between_batches_and_outside_a_transaction() {
    for (script, passed) in [(">Q", ""), (">PBE", "PBES"), (">Q <Cz >Q", "PBESQ")] {
        assert_eq!(tags(&play(script).client_sends(&requests("PBESQ"), true).1), passed, "after {script:?}");
    }
}

#[test]
fn terminate_is_never_passed_on() {
    assert_eq!(play("").client_sends(&requests("QXQ"), false), (Ok(RequestStop::Terminate), requests("Q")));
}

#[test]
fn a_client_that_leaves_tells_what_may_still_run() {
    use crate::relay::Backlog::{Nothing, OneRequest, Pipeline};
    for (script, backlog) in [
        (">PBEH <12C", Nothing),
        (">Q", OneRequest),
        (">PBE", OneRequest),
        (">PBEPBES", OneRequest),
        (">QQP <CZ", OneRequest),
        (">QQ", Pipeline),
        (">QPBE", Pipeline),
    ] {
        assert_eq!(play(script).abandon(), backlog, "after {script:?}");
    }
}

#[test]
fn owed_replies_are_bounded() {
    let mut talk = play("");
    talk.client_sends(&requests("S").repeat(MAX_ENTRIES), false).0.unwrap();
    assert!(!talk.relay.is_full());
    let talk = talk.play(">S");
    assert!(talk.relay.is_full());
    assert!(!talk.play("<Z").relay.is_full());
}

#[test]
fn a_row_above_max_packet_size_is_found_among_others() {
    let config = Config { max_packet_size: 50, ..Config::default() };
    let rows =
        |tag, middle: usize| [45, 45, middle, 45].map(|length| message(tag, &vec![0; length])).concat();
    for tag in [b'D', b'd'] {
        let mut talk = Talk::under(PoolMode::Transaction, &config).play(">Q");
        assert_eq!(talk.server_sends(&rows(tag, 45)), (Ok(ReplyStop::NeedsInput), rows(tag, 45)));
        let refusal = (Err(WireError::AboveMaxPacketSize(tag)), rows(tag, 46)[..100].to_vec());
        assert_eq!(talk.server_sends(&rows(tag, 46)), refusal);
    }
    let mut talk = Talk::under(PoolMode::Transaction, &config).play(">Q <G");
    assert_eq!(talk.client_sends(&rows(b'd', 45), false), (Ok(RequestStop::NeedsInput), rows(b'd', 45)));
    assert_eq!(talk.client_sends(&rows(b'd', 46), false).0, Err(WireError::AboveMaxPacketSize(b'd')));
}
