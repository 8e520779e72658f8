//! Pins, and the connection that listeners share.

use pgshoal_core::Mark;

use super::pair::{MS, Pair};
use crate::postgres::Statement::{self, Acquire, Listen, Notify, Release, UnlistenAll};
use crate::postgres::{Event, Holding};
use crate::wire;

fn encoding(value: &str) -> Statement {
    Statement::Set { name: "client_encoding".into(), value: value.into() }
}

#[test]
fn variants_of_a_pool_share_its_limit_on_pins() {
    let mut pair = Pair::new(2, "default_pool_size = 2\nmax_pinned_connections = 1");
    let plain = pair.log_in(0);
    assert_eq!(pair.ask(plain, &[Acquire(Holding::SqlPrepare)]), "CZ");
    let variant = pair.log_in_with(1, &[("ignore_system_indexes", "on")]);
    assert_eq!(pair.ask(variant, &[Acquire(Holding::SqlPrepare)]), "E(53400)Z");
    assert_eq!(pair.ask(plain, &[Release(Holding::SqlPrepare)]), "CZ");
    assert_eq!(pair.ask(variant, &[Acquire(Holding::SqlPrepare)]), "CZ");
}

#[test]
fn a_listener_that_has_changed_its_encoding_hears_each_notification_once() {
    // The shared connection cannot take a name that is spelled otherwise in its own encoding.
    for (second, pins) in [("sport", 0), ("café", 1)] {
        let mut pair = Pair::new(1, "");
        let client = pair.log_in(0);
        assert_eq!(pair.ask(client, &[Listen { channel: "news".into() }]), "CZ");
        assert_eq!(pair.ask(client, &[encoding("LATIN1")]), "CSZ");
        let both = format!("LISTEN news; LISTEN \"{second}\"");
        pair.send(client, |out| wire::query(out, &both));
        pair.run_for(5 * MS);
        assert_eq!(pair.heard(client), "CCZ");
        assert_eq!(pair.marks(Mark::ClientPinned), pins);
        assert_eq!(pair.ask(client, &[Notify { channel: "news".into() }]), "CAZ");
    }
}

#[test]
fn a_shared_connection_that_nobody_needs_soon_frees_its_slot_under_a_limit() {
    for (settings, closed) in [("", 0), ("max_db_connections = 2", 1), ("max_server_connections = 2", 1)] {
        let mut pair = Pair::new(1, settings);
        let client = pair.log_in(0);
        assert_eq!(pair.ask(client, &[Listen { channel: "news".into() }, UnlistenAll]), "CZCZ");
        pair.run_for(100 * MS);
        assert_eq!(pair.logins().len(), 2);
        assert_eq!(pair.events.iter().filter(|event| matches!(event, Event::Gone { .. })).count(), closed);
    }
}

#[test]
fn a_lock_from_a_do_block_pins_its_client_although_the_query_fails() {
    let mut pair = Pair::new(1, "");
    let client = pair.log_in(0);
    let texts = [Statement::WriteFailingAtCommit, Statement::LockInBlock].map(|it| pair.sql(client, &it));
    pair.send(client, |out| wire::query(out, &texts.join(";")));
    pair.run_for(5 * MS);
    assert_eq!(pair.heard(client), "CE(23503)Z");
    assert_eq!(pair.marks(Mark::ClientPinned), 1);
}
