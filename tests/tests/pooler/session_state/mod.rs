//! What a client leaves in its session, where servers are shared.

mod applications;
mod listening;
mod modes;
mod pins;
mod settings;

use pgshoal_tests::{Client, PoolerBuilder, Reply, wait_until};

use crate::console::show;
use crate::support::Rig;

fn with_admin(pooler: PoolerBuilder) -> PoolerBuilder {
    pooler.user("admin", "").set("admin_users", "admin")
}

/// A [`Rig`] with a pool of this size, and an admin at its console.
fn start(size: usize, configure: impl FnOnce(PoolerBuilder) -> PoolerBuilder) -> (Rig, Client) {
    let rig = Rig::start(|pooler| configure(with_admin(pooler).set("default_pool_size", size)));
    let admin = rig.connect_as("admin", "pgbouncer");
    (rig, admin)
}

/// Waits until these, sorted, are the reasons of all clients that hold a server.
#[track_caller]
fn wait_for_pins(admin: &mut Client, expected: &[&str]) {
    wait_until(&format!("the servers in use are pinned by {expected:?}"), || {
        let mut reasons: Vec<_> =
            show(admin, "CHECKOUTS").iter().map(|row| row["pinned_by"].clone()).collect();
        reasons.sort();
        reasons == expected
    });
}

/// Each as `channel:payload`.
fn notifications(reply: &Reply) -> Vec<String> {
    let text = |body: &[u8]| String::from_utf8_lossy(&body[4..body.len() - 1]).replace('\0', ":");
    reply.tagged(b'A').map(|message| text(&message.body)).collect()
}

/// The message of an ERROR with this code, after which the connection must live.
#[track_caller]
fn refusal(client: &mut Client, sql: &str, code: &str) -> String {
    let reply = client.query(sql);
    assert_eq!((reply.tags().as_str(), reply.error_code().as_str()), ("EZ", code), "{sql}: {reply:?}");
    reply.error().unwrap().message
}
