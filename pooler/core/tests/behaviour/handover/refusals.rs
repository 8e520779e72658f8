//! A process that may not take over leaves the old one as it was.

use pgshoal_core::config::{Config, LimitScope};
use pgshoal_core::{Command, Peer, Shutdown};

use super::line::{Line, OWNER, config};
use crate::stage::{ROW, seconds};

const ADMIN: &str = "admin_users = u0\n";

#[track_caller]
fn refusal(line: &mut Line, peer: Peer, config: Config, spoil: fn(&mut [u8])) -> String {
    let newer = line.ask_as(peer, config, 1, spoil);
    line.settle();
    assert_eq!(line.in_charge(), 0);
    line.processes[newer].refusal.clone().unwrap()
}

#[test]
fn only_the_same_user_or_root_may_take_over() {
    let mut line = Line::start("");
    let client = line.client();
    for peer in [Peer::Unix { uid: Some(7) }, Peer::Unix { uid: None }, Peer::Tcp(([127, 0, 0, 1], 1).into())]
    {
        assert!(
            refusal(&mut line, peer, config(""), |_| {})
                .contains("only the user that the process runs as, or root")
        );
    }
    assert_eq!(line.ask(client, "SELECT"), ROW);
    let newer = line.ask_as(Peer::Unix { uid: Some(0) }, config(""), 1, |_| {});
    line.settle();
    assert_eq!(line.holder_of(client), Some(newer));
}

#[test]
fn an_unknown_version_or_another_scope_is_refused() {
    let mut line = Line::start("");
    let client = line.client();
    let too_new = refusal(&mut line, OWNER, config(""), |request| (request[9], request[11]) = (2, 3));
    assert!(
        too_new.ends_with("writes version 1 of the hand-over format, and the new one reads 2 to 3"),
        "{too_new}"
    );
    let of_fleet = Config { limit_scope: LimitScope::Fleet, peer_id: 1, ..config("") };
    assert!(refusal(&mut line, OWNER, of_fleet, |_| {}).contains("only with a restart"));
    assert_eq!((line.ask(client, "SELECT").as_str(), line.holder_of(client)), (ROW, Some(0)));
}

#[test]
fn one_process_asks_at_a_time_and_not_for_long() {
    let mut line = Line::start("");
    line.are_links_slow = true;
    let askers = [(); 2].map(|()| line.ask_as(OWNER, config(""), 1, |_| {}));
    line.run_for(seconds(30));
    line.are_links_slow = false;
    line.settle();
    let [slow, second] = askers.map(|asker| line.processes[asker].refusal.clone().unwrap());
    assert!(
        slow.ends_with("took too long to get ready") && second.ends_with("another process is taking over")
    );
    line.replace("");
    assert!(line.has_finished(0));
}

#[test]
fn an_unfinished_pause_or_a_shutdown_stands_in_the_way() {
    let mut line = Line::start(ADMIN);
    let (_holder, console) = (line.holder(), line.client_of("pgbouncer"));
    assert_eq!(line.ask(console, "PAUSE"), "");
    assert!(
        refusal(&mut line, OWNER, config(ADMIN), |_| {}).ends_with("a PAUSE or WAIT_CLOSE has not finished")
    );
    line.command(0, Command::Shutdown(Some(Shutdown::WaitForClients)));
    assert!(refusal(&mut line, OWNER, config(ADMIN), |_| {}).ends_with("it is shutting down"));
}
