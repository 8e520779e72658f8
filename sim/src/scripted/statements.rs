//! Prepared statements at the edges of their limits, and beside the pooler's own.

use std::time::Duration;

use pgshoal_core::Mark;

use super::pair::{MS, Pair};
use crate::network::WireId;
use crate::postgres::{Event, Options, Statement, Template, new_year};
use crate::wire::{self, Target};

fn prepare(out: &mut Vec<u8>, name: &str, bytes: usize) {
    wire::parse(out, name, &format!("{:bytes$}", Template::Keyed.to_sql()));
}

/// Adds the Sync, and returns what the client heard.
fn batch(pair: &mut Pair, client: WireId, encode: impl FnOnce(&mut Vec<u8>)) -> String {
    pair.send(client, |out| {
        encode(out);
        wire::sync(out);
    });
    pair.run_for(5 * MS);
    pair.heard(client)
}

/// By the server, after each Parse.
fn bytes_held(pair: &Pair) -> Vec<usize> {
    let held = |event: &Event| if let Event::Prepared { bytes, .. } = event { Some(*bytes) } else { None };
    pair.events.iter().filter_map(held).collect()
}

#[test]
fn the_replay_of_settings_leaves_no_unnamed_statement_to_bind() {
    let mut pair = Pair::new(1, "pool_mode = session");
    let client = pair.log_in_with(0, &[("application_name", "report")]);
    let heard = batch(&mut pair, client, |out| wire::bind(out, "", "", &[Some("TimeZone"), Some("GMT")]));
    assert_eq!(heard, "E(26000)Z");
}

#[test]
fn a_close_makes_room_for_a_parse_in_the_same_batch() {
    let mut pair = Pair::new(1, "max_client_prepared_bytes = 1500");
    let client = pair.log_in(0);
    assert_eq!(batch(&mut pair, client, |out| prepare(out, "old", 1000)), "1Z");
    assert_eq!(batch(&mut pair, client, |out| prepare(out, "new", 1000)), "E(54000)Z");
    let heard = batch(&mut pair, client, |out| {
        wire::close(out, Target::Statement, "old");
        prepare(out, "new", 1000);
    });
    assert_eq!(heard, "31Z");
}

#[test]
fn a_long_statement_right_behind_a_short_one_evicts_it() {
    let mut pair = Pair::new(1, "max_server_prepared_bytes = 1500");
    let client = pair.log_in(0);
    let heard = batch(&mut pair, client, |out| {
        prepare(out, "short", 100);
        prepare(out, "long", 2000);
    });
    assert_eq!((&*heard, bytes_held(&pair)), ("11Z", vec![100, 2000]));
}

#[test]
fn a_parse_does_not_count_on_evictions_that_an_earlier_batch_skips() {
    let mut pair = Pair::new(1, "max_server_prepared_bytes = 3000");
    let client = pair.log_in(0);
    batch(&mut pair, client, |out| prepare(out, "first", 2500));
    let heard = batch(&mut pair, client, |out| {
        wire::execute(out, "missing", 0);
        prepare(out, "skipped", 1000);
        wire::sync(out);
        prepare(out, "last", 1001);
    });
    assert_eq!((&*heard, bytes_held(&pair)), ("E(34000)Z1Z", vec![2500, 1001]));
}

#[test]
fn a_cancel_that_refuses_a_held_bind_does_not_hit_the_next_request_too() {
    let postgres = Options { cancel_delay: 2 * MS..2 * MS, ..Options::default() };
    let mut pair = Pair::with_postgres(1, "max_prepared_statements = 1", postgres);
    let client = pair.log_in(0);
    batch(&mut pair, client, |out| prepare(out, "evicted", 100));
    batch(&mut pair, client, |out| prepare(out, "other", 101));
    pair.send(client, |out| {
        wire::bind(out, "", "evicted", &[None, None]);
        wire::sync(out);
    });
    pair.query(client, &[Statement::Sleep(10 * MS)]);
    pair.run_for(Duration::from_micros(5));
    let key = pair.key(client);
    pair.cancel(0, &key);
    pair.run_for(20 * MS);
    assert_eq!((&*pair.heard(client), pair.marks(Mark::CancelDuringFetch)), ("E(57014)ZTDCZ", 1));
}

#[test]
fn a_long_query_deallocates_too() {
    let mut pair = Pair::new(1, "");
    let client = pair.log_in(0);
    batch(&mut pair, client, |out| prepare(out, "mine", 100));
    pair.send(client, |out| wire::query(out, &format!("DEALLOCATE mine{}", " ".repeat(60_000))));
    pair.run_for(5 * MS);
    assert_eq!(pair.heard(client), "CZ");
    assert_eq!(batch(&mut pair, client, |out| prepare(out, "mine", 100)), "1Z");
}

#[test]
fn a_statement_that_is_parsed_behind_a_set_is_not_taken_for_one_from_before() {
    let mut pair = Pair::new(1, "");
    let (bystander, setter) = (pair.log_in(0), pair.log_in(0));
    let instant = Template::Instant.to_sql();
    batch(&mut pair, bystander, |out| wire::parse(out, "instant", &instant));
    pair.execute(setter, &Statement::Set { name: "TimeZone".into(), value: "Asia/Tokyo".into() });
    batch(&mut pair, setter, |out| {
        wire::parse(out, "instant", &instant);
        wire::close(out, Target::Statement, "instant");
    });
    batch(&mut pair, bystander, |out| {
        wire::bind(out, "", "instant", &[None, Some("1")]);
        wire::execute(out, "", 0);
    });
    assert_eq!(pair.last_number(bystander), Some(1 + new_year("UTC")));
}
