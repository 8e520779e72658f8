//! Connections end when they should, at awkward moments too.

mod rig;

use std::time::Duration;

use pgshoal_core::config::Config;
use rig::{Rig, wire};

fn with_admin() -> Rig {
    Rig::new(Config { admin_users: vec!["u1".into()], ..rig::config(1) }, 1)
}

#[test]
fn a_console_that_hangs_up_before_it_is_admitted_gives_its_place_back() {
    let mut rig = with_admin();
    let console = rig.connect(0, "pgbouncer", "u1", "");
    rig.write(console, &wire::query("SHOW VERSION"));
    rig.hang_up(console);
    rig.settle();
    assert!(wire::messages(&rig.take(console)).any(|message| message == (b'C', b"SHOW\0")));
    assert!(rig.sockets[console].is_closed && rig.node.is_empty());
}

#[test]
fn a_pipeline_that_never_pauses_does_not_hold_up_a_shutdown() {
    let mut rig = with_admin();
    let (console, client) = (rig.connect(0, "pgbouncer", "u1", ""), rig.log_in(0));
    rig.write(client, &wire::query("SELECT 1"));
    let [server] = rig.busy_servers()[..] else { panic!("one server has the query") };
    rig.advance(Duration::from_millis(10));
    rig.write(console, &wire::query("SHUTDOWN WAIT_FOR_SERVERS"));
    rig.deliver_all();
    rig.write(client, &wire::query("SELECT 2"));
    rig.run_server(server);
    let tags: Vec<_> = wire::messages(&rig.take(client)).map(|(tag, _)| tag).collect();
    assert_eq!(tags, b"TDCZE");
}
