//! The admin console.

mod access;
mod as_pgbouncer;
mod commands;
mod counts;
mod exporter;
mod reload;

use std::collections::BTreeMap;

use pgshoal_tests::{Client, Login, PoolerBuilder, Reply, wait_for};

use crate::support::Rig;

pub(crate) type Row = BTreeMap<String, String>;

/// With the users `admin` and `watcher`.
fn with_console(pooler: PoolerBuilder) -> PoolerBuilder {
    pooler.user("admin", "").user("watcher", "").set("admin_users", "admin").set("stats_users", "watcher")
}

/// A [`Rig`], and an admin at its console.
fn start(configure: impl FnOnce(PoolerBuilder) -> PoolerBuilder) -> (Rig, Client) {
    let rig = Rig::start(|pooler| configure(with_console(pooler)));
    let admin = rig.connect_as("admin", "pgbouncer");
    (rig, admin)
}

fn at_console(user: &str) -> Login {
    Login::new(user, "pgbouncer")
}

/// The name, the type's oid and the type's size of each column.
fn columns(reply: &Reply) -> Vec<(String, u32, i16)> {
    let mut rest = reply.tagged(b'T').next().map_or(&[][..], |description| &description.body[2..]);
    let mut columns = Vec::new();
    while let Some(end) = rest.iter().position(|&byte| byte == 0) {
        let fields = &rest[end + 1..end + 19];
        let oid = u32::from_be_bytes(fields[6..10].try_into().unwrap());
        columns.push((
            String::from_utf8_lossy(&rest[..end]).into(),
            oid,
            i16::from_be_bytes([fields[10], fields[11]]),
        ));
        rest = &rest[end + 19..];
    }
    columns
}

#[track_caller]
pub(crate) fn show(console: &mut Client, view: &str) -> Vec<Row> {
    let reply = console.run(&format!("SHOW {view}"));
    let names: Vec<_> = columns(&reply).into_iter().map(|(name, ..)| name).collect();
    reply.rows().into_iter().map(|row| names.iter().cloned().zip(row).collect()).collect()
}

/// Waits until a row has this value in this column.
#[track_caller]
fn row_where(console: &mut Client, view: &str, column: &str, value: &str) -> Row {
    wait_for(&format!("SHOW {view} has {column} = {value}"), || {
        show(console, view).into_iter().find(|row| row[column] == value)
    })
}

#[track_caller]
fn sum(console: &mut Client, view: &str, column: &str) -> u64 {
    show(console, view).iter().map(|row| row[column].parse::<u64>().unwrap()).sum()
}

#[track_caller]
fn refusal(console: &mut Client, command: &str) -> String {
    let reply = console.query(command);
    assert_eq!(reply.status(), Some('I'), "{command}: {reply:?}");
    reply.error().unwrap_or_else(|| panic!("{command} was accepted")).message
}
