//! Further ports.

use crate::rig::{Rig, SocketId};
use crate::stage::{ROW, seconds};

impl Rig {
    fn client_on(&mut self, port: u16) -> SocketId {
        let client = self.connect_through(Some(port), 0, ("d", "u0"), "");
        assert!(self.await_news(client).ends_with('Z'));
        client
    }
}

#[test]
fn the_clients_of_all_ports_take_turns_on_one_server_each_in_its_own_mode() {
    let mut rig =
        Rig::start("default_pool_size = 1\n[ports]\n6433 = pool_mode=session\n6434 = pool_mode=statement");
    let [ordinary, session, statement] = [6432, 6433, 6434].map(|port| rig.client_on(port));
    let servers = rig.server_ids();
    assert_eq!([ordinary, statement, session].map(|client| rig.select(client)), [ROW; 3]);
    assert_eq!(rig.ask(ordinary, "BEGIN"), "");
    rig.run_for(seconds(5));
    assert_eq!(rig.heard(ordinary), "");
    rig.hang_up(session);
    assert_eq!(rig.await_news(ordinary), "CZ");
    rig.commit(&[ordinary]);
    rig.ask(statement, "BEGIN");
    rig.run_for(seconds(1));
    assert!(rig.sockets[statement].is_finished && !rig.sockets[ordinary].is_finished);
    assert_eq!(rig.server_ids(), servers);
    assert_eq!(rig.listed("PORTS"), ["6432", "6433", "6434"]);
}

#[test]
fn a_new_mode_of_a_port_is_for_new_clients() {
    let mut rig = Rig::start("[ports]\n6433 =");
    let old = rig.client_on(6433);
    rig.reload("[ports]\n6433 = pool_mode=statement");
    let new = rig.client_on(6433);
    assert_eq!(rig.ask(old, "BEGIN"), "CZ");
    let heard = rig.ask(new, "BEGIN") + &rig.await_news(new);
    assert!(heard.contains("0A000"), "{heard}");
}

#[test]
fn a_server_is_reset_once_before_a_session_whichever_mode_it_has_served() {
    let mut rig = Rig::start("default_pool_size = 1\n[ports]\n6433 = pool_mode=session");
    for port in [6432, 6432, 6433, 6433] {
        let client = rig.client_on(port);
        assert_eq!(rig.select(client), ROW);
        rig.hang_up(client);
    }
    rig.settle();
    let (server, reset) = (rig.server_ids()[0], "DISCARD ALL");
    assert_eq!(
        rig.server(server).backend.queries,
        ["SELECT", "SELECT", reset, "SELECT", reset, "SELECT", reset]
    );
}
