//! Large and endless traffic: bounded memory, no deadlock, and no harm to others.

use std::io::{ErrorKind, Write};
use std::net::Shutdown;
use std::thread;
use std::time::{Duration, Instant};

use pgshoal_tests::request::*;
use pgshoal_tests::{Client, DEADLINE};

use crate::support::script::Script;
use crate::support::{INSERT, Rig};

const MEGABYTE: usize = 1 << 20;
const LARGE: usize = 200 * MEGABYTE;
const GROWTH_LIMIT: u64 = 16 << 20;

/// The most memory that the pooler has used so far.
struct Watermark(u64);

impl Watermark {
    fn of(rig: &Rig) -> Self {
        Self(rig.pooler.peak_resident_bytes())
    }

    #[track_caller]
    fn assert_barely_passed(&self, rig: &Rig) {
        let growth = rig.pooler.peak_resident_bytes().saturating_sub(self.0);
        assert!(growth < GROWTH_LIMIT, "the pooler grew by {growth} bytes");
    }
}

/// Sends `unit` over and over until the pooler stops reading, and returns the number of bytes taken.
#[track_caller]
pub(crate) fn send_until_stalled(client: &Client, unit: &[u8]) -> usize {
    let mut socket = client.socket();
    socket.set_write_timeout(Some(Duration::from_millis(300))).unwrap();
    let mut sent = 0;
    loop {
        assert!(sent < LARGE, "the pooler never stopped reading");
        match socket.write(&unit[sent % unit.len()..]) {
            Ok(length) => sent += length,
            Err(error) if error.kind() == ErrorKind::WouldBlock => break,
            Err(error) => panic!("after {sent} bytes: {error}"),
        }
    }
    socket.set_write_timeout(Some(DEADLINE)).unwrap();
    sent
}

/// Reads a message with `prefix` bytes, then [`LARGE`] times `x`, then `suffix` bytes, at 200 MB/s or less.
fn read_large_message_slowly(client: &mut Client, tag: u8, prefix: usize, suffix: usize) {
    let mut header = vec![0; 5 + prefix];
    client.read_bytes(&mut header);
    assert_eq!(header[..5], [&[tag][..], &((4 + prefix + LARGE + suffix) as u32).to_be_bytes()].concat());
    let (mut piece, expected) = (vec![0; MEGABYTE], vec![b'x'; MEGABYTE]);
    for _ in 0..LARGE / MEGABYTE {
        thread::sleep(Duration::from_millis(5));
        client.read_bytes(&mut piece);
        assert!(piece == expected);
    }
    client.read_bytes(&mut vec![0; suffix]);
}

fn large_value() -> String {
    format!("select repeat(repeat('x', 1024), {})", LARGE / 1024)
}

#[test]
fn a_large_value_streams_to_a_slow_reader() {
    let mut rig = Rig::pool_of_one();
    let (mut client, watermark) = (rig.connect(), Watermark::of(&rig));
    client.send(&query(&large_value()));
    rig.wait_for_backends("wait_event = 'ClientWrite'", 1);
    client.read_through(b'T');
    read_large_message_slowly(&mut client, b'D', 6, 0);
    assert_eq!(client.read_reply().tags(), "CZ");
    watermark.assert_barely_passed(&rig);
}

#[test]
fn copy_out_streams_to_a_slow_reader() {
    let rig = Rig::pool_of_one();
    let (mut client, watermark) = (rig.connect(), Watermark::of(&rig));
    client.send(&query(&format!("copy ({}) to stdout", large_value())));
    client.read_through(b'H');
    read_large_message_slowly(&mut client, b'd', 0, 1);
    assert_eq!(client.read_reply().tags(), "cCZ");
    watermark.assert_barely_passed(&rig);
}

#[test]
fn a_large_parameter_streams_to_the_server() {
    let rig = Rig::pool_of_one();
    let (mut client, watermark) = (rig.connect(), Watermark::of(&rig));
    client.send(&parse("", "select octet_length($1::text)"));
    client.send(&bind("", "", &[&"x".repeat(LARGE / 4)]));
    client.send(&[execute("", 0), sync()].concat());
    assert_eq!(client.read_reply().value(), (LARGE / 4).to_string());
    watermark.assert_barely_passed(&rig);
}

#[test]
fn copy_in_waits_for_a_slow_server() {
    let mut rig = Rig::pool_of_one();
    rig.observer.run(
        "create table notes (note text);
         create function pass_gate() returns trigger language plpgsql as
             $$ begin perform pg_advisory_xact_lock_shared(1); return null; end $$;
         create trigger gate before insert on notes execute function pass_gate()",
    );
    let (mut client, watermark) = (rig.connect(), Watermark::of(&rig));
    rig.block_with(&mut client, &query("copy notes from stdin"));
    let row = copy_data(&format!("{}\n", "x".repeat(MEGABYTE)));
    let sent = send_until_stalled(&client, &row);
    rig.open_gate();
    client.send(&[&row[sent % row.len()..], &copy_done()].concat());
    assert_eq!(client.read_reply().tags(), "GCZ");
    let whole_rows =
        rig.observer.value(&format!("select count(*) from notes where length(note) = {MEGABYTE}"));
    assert_eq!(whole_rows, (sent / row.len() + 1).to_string());
    watermark.assert_barely_passed(&rig);
}

#[test]
fn a_queued_client_is_not_read_without_end() {
    let rig = Rig::pool_of_one();
    let (mut holder, mut queued) = (rig.connect_in_transaction(), rig.connect());
    let watermark = Watermark::of(&rig);
    let request = query(&format!("select 1 -- {}", "x".repeat(MEGABYTE)));
    let sent = send_until_stalled(&queued, &request);
    holder.run("commit");
    queued.send(&request[sent % request.len()..]);
    for _ in 0..=sent / request.len() {
        assert_eq!(queued.read_reply().value(), "1");
    }
    watermark.assert_barely_passed(&rig);
}

#[test]
fn owed_replies_take_bounded_memory() {
    let mut rig = Rig::pool_of_one();
    let (mut client, watermark) = (rig.connect(), Watermark::of(&rig));
    rig.block(&mut client);
    send_until_stalled(&client, &[sync(), close_portal("")].concat().repeat(10_000));
    watermark.assert_barely_passed(&rig);
}

#[test]
fn a_pipeline_far_larger_than_the_socket_buffers_does_not_deadlock() {
    const COUNT: usize = 5_000;
    let rig = Rig::pool_of_one();
    let (mut client, watermark) = (rig.connect(), Watermark::of(&rig));
    let value = |number: usize| format!("{number}{}", "x".repeat(8_000));
    let mut writer = client.socket().try_clone().unwrap();
    thread::scope(|scope| {
        scope.spawn(move || {
            writer.write_all(&parse("", "select $1::text")).unwrap();
            for number in 0..COUNT {
                writer.write_all(&[bind("", "", &[&value(number)]), execute("", 0)].concat()).unwrap();
            }
            writer.write_all(&sync()).unwrap();
        });
        for number in 0..COUNT {
            assert!(client.read_through(b'C').value() == value(number), "row {number}");
        }
    });
    assert_eq!(client.read_reply().tags(), "Z");
    watermark.assert_barely_passed(&rig);
}

#[test]
fn a_client_may_write_a_long_pipeline_before_it_reads() {
    const COUNT: usize = 10_000;
    let rig = Rig::pool_of_one();
    let statements = (0..COUNT).flat_map(|number| extended(&format!("select {number}")));
    let pipeline: Vec<u8> = statements.chain(sync()).collect();
    let [direct, pooled] = [rig.postgres.connect(), rig.connect()].map(|mut client| {
        client.send(&pipeline);
        client.read_reply()
    });
    assert_eq!(direct.rows().len(), COUNT);
    assert!(pooled == direct);
}

#[test]
fn a_reader_that_stalls_or_never_pauses_delays_nobody_on_its_worker() {
    let mut rig = Rig::start(|pooler| pooler.set("workers", 1).set("default_pool_size", 3));
    let [mut stalled, mut greedy, mut bystander] = [(); 3].map(|()| rig.connect());
    let endless = query("copy (select generate_series(1, 1e15::bigint), repeat('x', 10000)) to stdout");
    stalled.send(&endless);
    rig.wait_for_backends("wait_event = 'ClientWrite'", 1);
    greedy.send(&endless);
    greedy.read_through(b'd');
    let mut drain = greedy.socket().try_clone().unwrap();
    thread::spawn(move || std::io::copy(&mut drain, &mut std::io::sink()));
    for _ in 0..50 {
        assert_eq!(bystander.value("select 1"), "1");
    }
    assert_eq!(rig.backends("state = 'active' and query like 'copy%'"), 2);
    greedy.socket().shutdown(Shutdown::Both).unwrap();
}

#[test]
fn a_client_that_pipelines_without_pause_yields_to_waiters() {
    let rig = Rig::pool_of_one();
    let (mut greedy, mut waiter) = (rig.connect(), rig.connect());
    let request = query("select (select count(*) from items) from pg_sleep(0.001)");
    greedy.send(&request.repeat(20));
    assert_eq!(greedy.read_reply().value(), "0");
    waiter.send(&query(INSERT));
    // Twenty requests are in flight until one of them sees the waiter's row.
    let start = Instant::now();
    while greedy.read_reply().value() == "0" {
        assert!(start.elapsed() < DEADLINE, "the waiter was never served");
        greedy.send(&request);
    }
    assert_eq!(waiter.read_reply().tags(), "CZ");
}

#[test]
fn a_deep_pipeline_of_statements_that_evict_each_other_does_not_deadlock() {
    const COUNT: usize = 3_000;
    let rig = Rig::start(|pooler| pooler.set("max_prepared_statements", 2));
    let (mut client, watermark) = (rig.connect(), Watermark::of(&rig));
    let name = |number: usize| format!("s{}", number % 5);
    let text = |number: usize| format!("select {} || $1", number % 5);
    (0..5).for_each(|number| client.prepare(&name(number), &text(number)));
    let value = |number: usize| format!("{number}{}", "x".repeat(8_000));
    let mut writer = client.socket().try_clone().unwrap();
    thread::scope(|scope| {
        scope.spawn(move || {
            for number in 0..COUNT {
                let before = match number % 7 {
                    0 => sync(),
                    1 => [close_statement(&name(number)), parse(&name(number), &text(number))].concat(),
                    _ => Vec::new(),
                };
                writer
                    .write_all(&[before, run_statement(&name(number), &[&value(number)])].concat())
                    .unwrap();
            }
            writer.write_all(&sync()).unwrap();
        });
        for number in 0..COUNT {
            let reply = client.read_through(b'C');
            assert_eq!(reply.tags(), *["Z2DC", "312DC"].get(number % 7).unwrap_or(&"2DC"), "row {number}");
            assert!(reply.value() == format!("{}{}", number % 5, value(number)), "row {number}");
        }
    });
    assert_eq!(client.read_reply().tags(), "Z");
    watermark.assert_barely_passed(&rig);
}

#[test]
fn a_client_may_prepare_thousands_of_statements_before_it_reads() {
    const COUNT: usize = 10_000;
    let rig = Rig::pool_of_one();
    let prepare = (0..COUNT).flat_map(|number| parse(&format!("s{number}"), &format!("select {number}")));
    let run = (0..COUNT).step_by(10).flat_map(|number| run_statement(&format!("s{number}"), &[]));
    let pipeline: Vec<u8> = prepare.chain(run).chain(sync()).collect();
    let [direct, pooled] = [rig.postgres.connect(), rig.connect()].map(|mut client| {
        client.send(&pipeline);
        client.read_reply()
    });
    assert_eq!(direct.rows().len(), COUNT / 10);
    assert!(pooled == direct);
}

#[test]
fn a_large_parameter_waits_outside_while_its_statement_is_prepared_again() {
    let rig = Rig::start(|pooler| pooler.set("server_lifetime", 0));
    let (mut client, watermark) = (rig.connect(), Watermark::of(&rig));
    client.prepare("s", "select octet_length($1::text)");
    assert_eq!(client.outcome("s", &[&"x".repeat(LARGE / 4)]), (LARGE / 4).to_string());
    watermark.assert_barely_passed(&rig);
}
