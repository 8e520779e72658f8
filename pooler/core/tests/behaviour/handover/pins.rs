//! `max_pinned_connections` counts the pins of every process.

use super::line::Line;
use crate::rig::SocketId;
use crate::rig::wire::query;
use crate::stage::{ROW, TICK};

const PIN: &str = "CREATE TEMP TABLE t ()";

fn limit(max: u32) -> String {
    format!("max_pinned_connections = {max}\n")
}

fn refusal(max: u32) -> String {
    format!(
        "53400: a temporary object would pin this client to its server, but {max} are pinned already \
         (max_pinned_connections)Z"
    )
}

/// Whether a new client may pin itself. It leaves again.
#[track_caller]
fn has_room(line: &mut Line, max: u32) -> bool {
    let client = line.client();
    let heard = line.ask(client, PIN);
    assert!(heard == ROW || heard == refusal(max), "{heard}");
    leave(line, client);
    heard == ROW
}

fn leave(line: &mut Line, client: SocketId) {
    line.with(line.holder_of(client).unwrap(), |rig| rig.hang_up(client));
    line.settle();
}

#[test]
fn a_pin_that_stays_behind_counts_until_it_ends_there_or_after_its_move() {
    for (upgrades, moves) in [(1, false), (1, true), (2, false), (2, true)] {
        let mut line = Line::start(&limit(1));
        // It keeps the old processes alive, whose end would free every place.
        let _bystander = line.holder();
        let pinned = line.holder();
        assert_eq!(line.ask(pinned, PIN), ROW);
        (0..upgrades).for_each(|_| line.replace(&limit(1)));
        assert_eq!((line.holder_of(pinned), has_room(&mut line, 1)), (Some(0), false));
        if moves {
            line.ask(pinned, "COMMIT");
            assert_eq!((line.holder_of(pinned), has_room(&mut line, 1)), (Some(upgrades), false));
        }
        leave(&mut line, pinned);
        assert!(has_room(&mut line, 1));
    }
}

#[test]
fn a_transaction_that_stays_behind_pins_its_client_under_the_new_limit() {
    for upgrades in [1, 2] {
        let mut line = Line::start(&limit(1));
        let [first, second, third] = [(); 3].map(|()| line.holder());
        (0..upgrades).for_each(|_| line.replace(&limit(2)));
        let newcomer = line.client();
        assert_eq!([line.ask(newcomer, PIN), line.ask(first, PIN)], [ROW, ROW]);
        assert_eq!((line.holder_of(first), has_room(&mut line, 2)), (Some(0), false));
        assert_eq!(line.ask(second, PIN), refusal(2));
        leave(&mut line, newcomer);
        assert_eq!(line.ask(third, PIN), ROW);
    }
}

#[test]
fn a_pin_counts_once_at_every_frame_of_its_move() {
    for max in [1, 2] {
        let mut line = Line::start(&limit(max));
        let _bystander = line.holder();
        let pinned = line.holder();
        line.ask(pinned, PIN);
        line.replace(&limit(max));
        line.are_links_slow = true;
        line.ask(pinned, "COMMIT");
        while let Some(&(link, end)) = line.busy_links().first() {
            assert_eq!(has_room(&mut line, max), max == 2);
            line.pass_frame(link, end);
        }
        assert_eq!((has_room(&mut line, max), line.holder_of(pinned)), (max == 2, Some(1)));
    }
}

#[test]
fn a_place_that_comes_after_its_client_has_left_is_given_back() {
    let mut line = Line::start(&limit(1));
    let (_bystander, leaver) = (line.holder(), line.holder());
    line.replace(&limit(1));
    line.are_links_slow = true;
    assert_eq!(line.ask(leaver, PIN), "");
    leave(&mut line, leaver);
    line.are_links_slow = false;
    line.settle();
    assert!(has_room(&mut line, 1));
}

#[test]
fn when_the_new_process_dies_the_old_one_decides_again() {
    let mut line = Line::start(&limit(1));
    let [first, second] = [(); 2].map(|()| line.holder());
    line.replace(&limit(1));
    line.are_links_slow = true;
    for client in [first, second] {
        line.write(client, &query(PIN));
        line.run_for(TICK);
        assert_eq!(line.heard(client), "");
    }
    line.kill(1);
    line.settle();
    assert_eq!([line.heard(first), line.heard(second)], [ROW.into(), refusal(1)]);
}

#[test]
fn when_the_old_process_dies_its_places_are_free() {
    let mut line = Line::start(&limit(1));
    let pinned = line.holder();
    line.ask(pinned, PIN);
    line.replace(&limit(1));
    line.kill(0);
    assert!(has_room(&mut line, 1));
}
