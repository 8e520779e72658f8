//! Every interleaving of two clients, one server and one cancel.
//!
//! An event is the delivery of one packet or letter, or the end of the running statement. Events at different
//! parties commute, so of the orders that differ only in those, one is run (sleep sets).

use std::collections::BTreeSet;
use std::time::Duration;

use pgshoal_core::{Mark, Marks};

use super::pair::{MS, Pair};
use crate::cores::Route;
use crate::network::{Side, WireId};
use crate::postgres::Options;
use crate::postgres::Statement::Echo;

/// Far shorter than any of the pooler's timers, which therefore stay out of it.
const RUNNING_TIME: Duration = Duration::from_micros(10);

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
enum Event {
    Packet(WireId, Side),
    Letter(Route),
    StatementEnds,
}

#[derive(Clone, Copy, PartialEq, Eq)]
enum Place {
    Node,
    Worker(u16),
    /// A server's wire leads to whichever worker has it.
    AnyWorker,
    Database,
}

fn commute(a: Place, b: Place) -> bool {
    use Place::{AnyWorker, Worker};
    a != b && !matches!((a, b), (AnyWorker, Worker(_)) | (Worker(_), AnyWorker))
}

/// The sender is on worker 0.
#[derive(Clone, Copy)]
struct Layout {
    bystander: u16,
    landing: u16,
}

struct Race {
    pair: Pair,
    sender: WireId,
    bystander: WireId,
    requester: WireId,
}

impl Race {
    fn after(layout: Layout, events: &[Event]) -> Self {
        let mut pair = Pair::with_postgres(
            2,
            "",
            Options { running_time: RUNNING_TIME..RUNNING_TIME, ..Options::default() },
        );
        let (sender, bystander) = (pair.log_in(0), pair.log_in(layout.bystander));
        pair.shell.holds_mail = true;
        pair.query(sender, &[Echo]);
        pair.query(bystander, &[Echo]);
        let key = pair.key(sender);
        let requester = pair.cancel(layout.landing, &key);
        let mut race = Self { pair, sender, bystander, requester };
        // Being accepted decides nothing.
        race.play(Event::Packet(requester, Side::Pooler));
        events.iter().for_each(|&event| race.play(event));
        race
    }

    /// Packets to clients are left for the end: the clients only listen.
    fn enabled(&self) -> Vec<(Event, Place)> {
        let Pair { net, shell, database, .. } = &self.pair;
        let packets = net.in_flight().filter_map(|(wire, side)| {
            let place = match (side, net.worker(wire)) {
                (Side::Far, Some(_)) => return None,
                (Side::Far, None) => Place::Database,
                (Side::Pooler, worker) => worker.map_or(Place::AnyWorker, Place::Worker),
            };
            Some((Event::Packet(wire, side), place))
        });
        let letters = shell
            .routes_with_mail()
            .map(|route| (Event::Letter(route), route.1.map_or(Place::Node, Place::Worker)));
        packets
            .chain(letters)
            .chain(database.model.next_deadline().map(|_| (Event::StatementEnds, Place::Database)))
            .collect()
    }

    fn play(&mut self, event: Event) {
        let pair = &mut self.pair;
        match event {
            Event::Packet(wire, side) => {
                let packet = pair.net.depart_from(wire, side).expect("the event is enabled");
                pair.net.arrive(pair.now, packet);
            }
            Event::Letter(route) => pair.shell.deliver_letter(&mut pair.net, route),
            Event::StatementEnds => {
                pair.now = pair.database.model.next_deadline().expect("the event is enabled")
            }
        }
        pair.react();
    }
}

#[derive(Default)]
struct Findings {
    runs: u32,
    endings: BTreeSet<String>,
    marks: Marks,
}

fn explore(
    layout: Layout,
    path: &mut Vec<Event>,
    mut race: Option<Race>,
    mut asleep: Vec<(Event, Place)>,
    findings: &mut Findings,
) {
    let enabled = race.as_ref().expect("the caller has played the path").enabled();
    if enabled.is_empty() {
        return judge(race.expect("the caller has played the path"), path, findings);
    }
    for (event, place) in enabled {
        if asleep.iter().any(|&(sleeper, _)| sleeper == event) {
            continue;
        }
        let mut branch = race.take().unwrap_or_else(|| Race::after(layout, path));
        branch.play(event);
        path.push(event);
        let still_asleep = asleep.iter().copied().filter(|&(_, other)| commute(place, other)).collect();
        explore(layout, path, Some(branch), still_asleep, findings);
        path.pop();
        asleep.push((event, place));
    }
}

fn judge(Race { mut pair, sender, bystander, requester }: Race, path: &[Event], findings: &mut Findings) {
    pair.shell.holds_mail = false;
    pair.run_for(20 * MS);
    assert_eq!((pair.heard(bystander), pair.heard(requester)), ("TDCZ".into(), ".".into()), "after {path:?}");
    assert!(pair.cancelled().iter().all(|&hit| hit == Some(sender)), "after {path:?}");
    assert_eq!(pair.logins().len(), 1, "after {path:?}");
    findings.runs += 1;
    findings.endings.insert(pair.heard(sender));
    findings.marks.add(&pair.shell.census().marks);
}

#[test]
fn no_order_of_events_lets_a_cancel_hit_the_other_client() {
    let mut findings = Findings::default();
    for (bystander, landing) in [(0, 0), (0, 1), (1, 0), (1, 1)] {
        let layout = Layout { bystander, landing };
        explore(layout, &mut Vec::new(), Some(Race::after(layout, &[])), Vec::new(), &mut findings);
        println!("{} interleavings so far", findings.runs);
    }
    assert_eq!(findings.endings, ["TDCZ", "TE(57014)Z", "E(57014)Z"].map(String::from).into());
    let races = [
        Mark::CancelAfterRelease,
        Mark::CancelWhileQueued,
        Mark::CancelDroppedUnsent,
        Mark::ServerWantedDuringCancel,
    ];
    for mark in races.into_iter().chain([Mark::ServerMoved]) {
        assert!(findings.marks.count(mark) > 0, "no interleaving reached {mark:?}");
    }
}
