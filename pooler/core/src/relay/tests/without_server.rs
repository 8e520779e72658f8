//! What a client that holds no server is answered.

use super::{Talk, message, piped, play, requests, tags};
use crate::relay::RequestStop::{self, NeedsInput, NeedsServer};

fn skim(talk: &mut Talk, input: &[u8], cancelling: bool) -> (RequestStop, String) {
    let (stop, output) =
        piped(input, |pipe| talk.relay.skim_requests(pipe, &talk.server.statements.allowance, cancelling));
    (stop.unwrap(), tags(&output))
}

#[test]
fn flush_and_the_tail_of_a_copy_take_no_server() {
    assert_eq!(skim(&mut play(""), &requests("Hdcf"), false), (NeedsInput, String::new()));
}

#[test]
fn a_sync_is_never_answered_in_place_of_a_server() {
    assert_eq!(skim(&mut play(""), &requests("S"), false), (NeedsServer, String::new()));
}

#[test]
fn a_cancel_refuses_only_the_first_query_or_batch() {
    for queued in ["QQ", "FQ", "PBESQ", "PBEQSQ"] {
        assert_eq!(skim(&mut play(""), &requests(queued), true), (NeedsServer, "EZ".into()), "{queued}");
    }
}

#[test]
fn a_cancelled_batch_is_skipped_until_its_sync_arrives() {
    let mut talk = play("");
    assert_eq!(skim(&mut talk, &requests("PB"), true), (NeedsInput, "E".into()));
    assert_eq!(skim(&mut talk, &requests("EQ"), false), (NeedsInput, String::new()));
    assert_eq!(skim(&mut talk, &requests("S"), false), (NeedsInput, "Z".into()));
    talk.play(">Q <CZ free");
}

#[test]
fn requests_behind_a_cancelled_begin_do_not_run_without_it() {
    for begin in [&b"begin;\0"[..], b"START TRANSACTION\0", b"select 1; /* now */ Begin\0"] {
        let queued = [message(b'Q', begin), requests("QPBES")].concat();
        assert_eq!(skim(&mut play(""), &queued, true), (RequestStop::LostBegin, "EZ".into()));
    }
    let queued = [message(b'Q', b"select start, begin_at from t\0"), requests("Q")].concat();
    assert_eq!(skim(&mut play(""), &queued, true), (NeedsServer, "EZ".into()));
}

#[test]
fn a_cancelled_begin_is_remembered_until_its_request_has_ended_with_nothing_behind() {
    let begin = message(b'P', b"\0BEGIN\0\0\0");
    let mut talk = play("");
    assert_eq!(skim(&mut talk, &begin, true), (NeedsInput, "E".into()));
    assert_eq!(skim(&mut talk, &requests("BESQ"), false), (RequestStop::LostBegin, "Z".into()));

    let mut talk = play("");
    assert_eq!(skim(&mut talk, &[begin, requests("BES")].concat(), true), (NeedsInput, "EZ".into()));
    assert_eq!(skim(&mut talk, &requests("Q"), false), (NeedsServer, String::new()));
}

#[test]
fn a_goodbye_is_found_only_at_the_start_of_a_message() {
    let relay = play("").relay;
    assert!(relay.has_terminate(&requests("QX")));
    assert!(!relay.has_terminate(&message(b'Q', &requests("X"))));
}
