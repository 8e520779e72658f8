//! Clients that leave, stall or never pause.

use std::time::Duration;

use pgshoal_core::Mark;

use super::pair::{HOUR, MS, Pair};
use crate::network::Side;
use crate::postgres::Statement::{Begin, Commit, CopyIn, Echo, Rollback, Rows, Sleep, Write};
use crate::postgres::{Event, Options};
use crate::wire;

const SECOND: Duration = Duration::from_secs(1);

#[test]
fn an_abandoned_batch_is_not_committed() {
    let mut pair = Pair::new(1, "");
    let (leaver, next) = (pair.log_in(0), pair.log_in(0));
    pair.execute(leaver, &Write);
    pair.send(leaver, wire::flush);
    pair.run_for(MS);
    assert_eq!(pair.heard(leaver), "12C");
    pair.close(leaver);
    assert_eq!((pair.ask(next, &[Echo]), pair.committed_writes()), ("TDCZ".into(), 0));
}

#[test]
fn an_abandoned_transaction_is_rolled_back_and_its_server_reused() {
    let mut pair = Pair::new(1, "");
    let (leaver, next) = (pair.log_in(0), pair.log_in(0));
    pair.ask(leaver, &[Begin, Write]);
    pair.close(leaver);
    assert_eq!((pair.ask(next, &[Write]), pair.committed_writes(), pair.logins().len()), ("CZ".into(), 1, 1));
}

#[test]
fn an_abandoned_pipeline_is_stopped_without_running_what_was_behind() {
    let mut pair = Pair::new(1, "server_close_timeout = 4");
    let (leaver, next) = (pair.log_in(0), pair.log_in(0));
    pair.ask(leaver, &[HOUR, Write]);
    pair.close(leaver);
    pair.query(next, &[Echo]);
    pair.run_for(SECOND);
    assert_eq!((pair.cancelled(), pair.database.open_connections()), (vec![Some(leaver)], 0));
    assert_eq!(pair.heard(next), "", "a backend that was not seen to go still counts");
    pair.run_for(4 * SECOND);
    assert_eq!((pair.heard(next), pair.committed_writes()), ("TDCZ".into(), 0));
}

#[test]
fn the_commit_behind_a_vanished_clients_query_does_not_run() {
    let mut pair = Pair::new(1, "");
    let leaver = pair.log_in(0);
    pair.ask(leaver, &[Begin, Write, Sleep(50 * MS), Commit]);
    pair.close(leaver);
    pair.run_for(SECOND);
    assert_eq!((pair.committed_writes(), pair.database.open_connections()), (0, 0));
}

#[test]
fn a_client_that_has_heard_a_fatal_error_gets_no_other_server() {
    let mut pair = Pair::new(1, "");
    let client = pair.log_in_with(0, &[("application_name", "report")]);
    pair.query(client, &[Echo]);
    // The backend is killed as it confirms the client's settings, so that both arrive in one read.
    while !pair.events.iter().any(|event| matches!(event, Event::Committed { .. })) {
        pair.run_for(Duration::from_micros(20));
    }
    pair.database.model.terminate(pair.now, pair.logins()[0]);
    pair.database.drain(&mut pair.net, pair.now);
    pair.run_for(SECOND);
    assert_eq!(pair.heard(client), "E(57P01).");
}

#[test]
fn no_error_of_ours_follows_a_servers_last_word() {
    let postgres = Options { exit_delay: 50 * MS..50 * MS, ..Options::default() };
    let mut pair = Pair::with_postgres(1, "pool_mode = session", postgres);
    let client = pair.log_in(0);
    pair.ask(client, &[Echo]);
    pair.database.model.terminate(pair.now, pair.logins()[0]);
    pair.database.drain(&mut pair.net, pair.now);
    pair.run_for(MS);
    pair.send(client, |out| out.extend(b"garbage"));
    pair.run_for(SECOND);
    assert_eq!(pair.heard(client), "E(57P01).");
}

#[test]
fn in_statement_mode_nothing_behind_a_begin_runs() {
    let mut pair = Pair::new(1, "pool_mode = statement");
    let client = pair.log_in(0);
    assert_eq!(
        (pair.ask(client, &[Begin, Write, Commit]), pair.committed_writes()),
        ("CE(0A000).".into(), 0)
    );
}

#[test]
fn a_queued_request_runs_if_its_client_said_goodbye_and_not_if_it_vanished() {
    for (says_goodbye, writes) in [(true, 1), (false, 0)] {
        let mut pair = Pair::new(1, "");
        let (holder, leaver) = (pair.log_in(0), pair.log_in(0));
        pair.ask(holder, &[Begin]);
        pair.query(leaver, &[Write]);
        if says_goodbye {
            pair.send(leaver, wire::terminate);
        }
        pair.close(leaver);
        pair.run_for(MS);
        pair.ask(holder, &[Rollback]);
        assert_eq!((pair.committed_writes(), pair.shell.census().clients), (writes, 1));
    }
}

#[test]
fn a_blocked_client_that_is_reset_after_its_goodbye_frees_its_place() {
    // Which of a read and a write sees the reset first is up to chance.
    for pause in 1..9 {
        let mut pair = Pair::new(1, "");
        let others: Vec<_> = (0..pause).map(|_| pair.log_in(0)).collect();
        let leaver = pair.log_in(0);
        pair.stop_reading(leaver);
        pair.query(leaver, &[Rows { count: 100, bytes: 1000 }]);
        pair.send(leaver, wire::terminate);
        pair.run_for(10 * MS);
        pair.net.abort(pair.now, leaver, Side::Far);
        pair.run_for(SECOND);
        assert_eq!((pair.shell.census().clients, pair.ask(others[0], &[Echo])), (pause, "TDCZ".into()));
    }
}

#[test]
fn any_number_of_syncs_inside_a_copy_is_ignored() {
    let mut pair = Pair::new(1, "");
    let client = pair.log_in(0);
    assert_eq!(pair.ask(client, &[CopyIn]), "G");
    pair.send(client, |out| (0..40_000).for_each(|_| wire::sync(out)));
    pair.send(client, wire::copy_done);
    pair.run_for(SECOND);
    assert_eq!(pair.heard(client), "CZ");
}

#[test]
fn a_client_that_never_pauses_lets_a_waiter_in() {
    let mut pair = Pair::new(2, "");
    let (hog, waiter) = (pair.log_in(0), pair.log_in(1));
    pair.keep_busy(hog, &Sleep(MS));
    pair.query(hog, &[Sleep(MS), Sleep(MS)]);
    pair.run_for(MS);
    pair.query(waiter, &[Echo]);
    pair.run_for(20 * MS);
    assert_eq!(pair.heard(waiter), "TDCZ");
    assert!(pair.marks(Mark::PipelineYielded) > 0 && pair.turns(hog) > 10);
}
