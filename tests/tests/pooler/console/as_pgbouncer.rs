//! One ini and one transcript, which PgBouncer 1.26 and pgshoal must both reproduce.
//!
//! A line `user> command` of the transcript is sent by that user, and the lines below it are the answer. Behind the
//! command, `#` and the names of columns limit which values count.

use std::collections::BTreeMap;
use std::process::Command;

use pgshoal_tests::{Client, Login, Pooler, PoolerBuilder, Postgres, Reply, Site, pgshoal_binary};

use super::{at_console, columns, with_console};
use crate::support::start_pgbouncer;

const TRANSCRIPT: &str = include_str!("transcript.txt");
/// pgshoal has this column, and those behind it, after all of PgBouncer's.
const FIRST_ADDED: &str = "pinned_by";

fn ini(postgres: &Postgres) -> PoolerBuilder {
    let several = format!("host=127.0.0.1,localhost port={} dbname=postgres user=postgres", postgres.port());
    with_console(Pooler::builder(postgres))
        .without("databases", "*")
        .database("shop", "dbname=postgres pool_size=1 max_db_connections=5 server_lifetime=700")
        .entry("databases", "several", &format!("{several} pool_mode=statement reserve_pool_size=2"))
        .entry("users", "postgres", "max_user_connections=90 max_user_client_connections=8")
        .entry("users", "sized", "pool_size=4 reserve_pool_size=1 pool_mode=session")
        .set("pool_mode", "transaction")
}

fn replay(site: &Site) -> String {
    let mut clients = BTreeMap::new();
    let mut played = String::new();
    for line in TRANSCRIPT.lines().filter(|line| !line.starts_with("  ")) {
        played += &format!("{line}\n");
        let Some((user, rest)) = line.split_once("> ") else { continue };
        let (command, wanted) = rest.split_once(" #").unwrap_or((rest, "*"));
        let login = match user {
            _ if user.starts_with("app") => {
                Login::new("postgres", "shop").parameter("application_name", "till")
            }
            _ => at_console(user),
        };
        let client: &mut Client = clients.entry(user).or_insert_with(|| login.connect(&site.address()));
        played.extend(describe(&client.query(command), wanted).iter().map(|line| format!("  {line}\n")));
    }
    played
}

/// Rows are sorted, since the manual promises no order.
fn describe(reply: &Reply, wanted: &str) -> Vec<String> {
    let mut columns = columns(reply);
    columns.truncate(columns.iter().position(|(name, ..)| name == FIRST_ADDED).unwrap_or(columns.len()));
    let is_wanted = |name: &str| wanted == "*" || wanted.split(' ').any(|wanted| wanted == name);
    let mut rows: Vec<_> = (reply.rows().into_iter())
        .map(|row| {
            let kept = row.into_iter().zip(&columns).filter(|(_, (name, ..))| is_wanted(name));
            kept.map(|(value, _)| value).collect::<Vec<_>>().join("|")
        })
        .filter(|row| !row.is_empty())
        .collect();
    rows.sort();
    let heading = |(name, oid, size): &(String, u32, i16)| match (oid, size) {
        (25, -1) => format!("{name}:text"),
        (23, 4) => format!("{name}:int4"),
        (20, 8) => format!("{name}:int8"),
        (1700, -1) => format!("{name}:numeric"),
        _ => panic!("{name} has type {oid} and size {size}"),
    };
    let lines = reply.0.iter().flat_map(|message| match message.tag {
        b'T' => [vec![columns.iter().map(heading).collect::<Vec<_>>().join(" ")], std::mem::take(&mut rows)]
            .concat(),
        b'C' => message.strings(),
        // pgshoal goes on to say why a change failed.
        b'E' | b'N' => {
            let text = message.field('M');
            let text = if text.starts_with("SET failed") { "SET failed" } else { &text };
            vec![format!("{} {} {text}", message.field('S'), message.field('C'))]
        }
        _ => Vec::new(),
    });
    lines.collect()
}

#[track_caller]
fn assert_reproduced(played: &str) {
    let difference =
        played.lines().zip(TRANSCRIPT.lines()).enumerate().find(|(_, (played, expected))| played != expected);
    assert!(
        played == TRANSCRIPT,
        "{played}\nthe first difference, with lines counted from 0: {difference:#?}"
    );
}

#[test]
fn pgshoal_reproduces_the_transcript() {
    let postgres = Postgres::start();
    let pooler = ini(&postgres).start_with(Command::new(pgshoal_binary()).args(["--set", "workers=4"]));
    assert_reproduced(&replay(pooler.site()));
}

#[test]
fn the_pgbouncer_that_is_named_reproduces_the_transcript() {
    let postgres = Postgres::start();
    let ini = ini(&postgres);
    if let Some(_pgbouncer) = start_pgbouncer(&ini) {
        assert_reproduced(&replay(ini.site()));
    }
}
