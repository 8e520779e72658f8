//! The pool settings on real PostgreSQL. Their timing is tested in the core, where the clock is the test's.

mod clients;
mod reloads;
mod servers;
mod sizes;

use std::fs;

use pgshoal_tests::{Client, PoolerBuilder};

use crate::support::Rig;

const USERS: [&str; 3] = ["alice", "bob", "carol"];

/// With [`USERS`], and `postgres` at the console.
fn start(configure: impl FnOnce(PoolerBuilder) -> PoolerBuilder) -> Rig {
    let mut rig = Rig::start(|pooler| {
        configure(
            USERS.iter().fold(pooler, |pooler, user| pooler.user(user, "")).set("admin_users", "postgres"),
        )
    });
    USERS.iter().for_each(|user| _ = rig.observer.run(&format!("create role {user} login")));
    rig
}

fn console(rig: &Rig) -> Client {
    rig.connect_as("postgres", "pgbouncer")
}

/// Replaces a text in the ini, and reloads.
#[track_caller]
fn edit(rig: &Rig, old: &str, new: &str) {
    let ini = fs::read_to_string(rig.pooler.site().dir().join("pgbouncer.ini")).unwrap();
    assert!(ini.contains(old), "{ini}");
    rig.pooler.site().write("pgbouncer.ini", &ini.replace(old, new));
    console(rig).run("reload");
}
