//! The old process's side: from another's asking until this one holds nothing, or that one has died.

use std::collections::BTreeSet;
use std::time::Duration;

use super::inquiries::Questions;
use super::places::Reported;
use crate::handover::records::{self, Parcel};
use crate::handover::{Cargo, Detached, Frame, Handover, Message, Offer, Request, SocketName, Standing};
use crate::ids::{ConnId, Permit, Seat, WorkerId};
use crate::mail::{Shutdown, ToWorker};
use crate::marks::Mark;
use crate::mutant::planted;
use crate::node::Node;
use crate::node::reload::server_security;
use crate::node::surveys::Asker;
use crate::time::Instant;
use crate::watch::Fate;
use crate::wire::{ErrorResponse, sqlstate};

/// From a process's asking until it must be ready.
const PATIENCE: Duration = Duration::from_secs(30);

pub(super) struct Suitor {
    pub(super) link: SocketName,
    pub(super) pid: u32,
    pub(super) deadline: Instant,
    has_offer: bool,
}

pub(super) struct Successor {
    pub(super) link: SocketName,
    pid: u32,
    /// As it was handed over.
    fleet: Option<records::Fleet>,
    pub(super) questions: Questions,
    pub(super) places: Vec<Reported>,
    elders: Vec<records::Elder>,
    may_accept: bool,
    /// The workers that have not said that they are empty, once they have been asked.
    occupied: Option<BTreeSet<WorkerId>>,
}

impl Node {
    fn hear_request(&mut self, now: Instant, link: SocketName, request: &Request) {
        let pid = request.pid;
        let is_busy = self.succession.suitor.is_some() || self.succession.is_yielding();
        let obstacle = is_busy.then_some("another process is taking over").or(self.obstacle());
        match request.agree().and_then(|frame| obstacle.map_or(Ok(frame), |obstacle| Err(obstacle.into()))) {
            Ok(frame) => {
                tracing::info!(pid, "another process asks to take over");
                self.succession.suitor =
                    Some(Suitor { link, pid, deadline: now + PATIENCE, has_offer: false });
                self.ask_process(Handover::Send(link, frame));
                self.ask_process(Handover::Asked { link, pid });
                // It brings the statistics up to date.
                self.ask_survey(now, Asker::Process);
            }
            Err(reason) => self.turn_down(link, pid, &reason),
        }
    }

    fn obstacle(&self) -> Option<&'static str> {
        if self.is_shutting_down() || self.stopped {
            Some("it is shutting down")
        } else if self.commands.is_draining() {
            // Its servers would seem closed when they have only moved.
            Some("a PAUSE or WAIT_CLOSE has not finished")
        } else {
            None
        }
    }

    pub(super) fn turn_down(&mut self, link: SocketName, pid: u32, reason: &str) {
        tracing::warn!(pid, "another process may not take over: {reason}");
        self.ask_process(Handover::Send(
            link,
            Frame::refusal(&ErrorResponse::new(sqlstate::OBJECT_IN_USE, reason)),
        ));
        self.ask_process(Handover::Close(link));
    }

    /// Answers [`Handover::Asked`], with copies of the listeners.
    pub fn offer(&mut self, _now: Instant, link: SocketName, Offer { pid, clock_origin, listeners }: Offer) {
        let Some(suitor) = self.succession.suitor.as_mut().filter(|suitor| suitor.link == link) else {
            return self.close_sockets(listeners.into_iter().map(|(_, socket)| socket));
        };
        (suitor.has_offer, self.succession.pid) = (true, pid);
        let clock_origin = Instant::after_origin(clock_origin).nanos();
        let offer = Message::Offer {
            pid,
            clock_origin,
            fleet_id: self.config.is_fleet().then_some(self.config.peer_id),
        };
        let listeners = listeners.into_iter().map(|(label, socket)| (Message::Listener(label), vec![socket]));
        for (message, sockets) in listeners.chain([(offer, Vec::new())]) {
            self.ask_process(Handover::Send(link, Frame::of(&message, sockets).expect("it is short")));
        }
    }

    pub(super) fn hear_suitor(&mut self, now: Instant, message: Option<Message>) {
        let Suitor { link, pid, has_offer, .. } = self.succession.suitor.take().expect("it has spoken");
        match (message, self.obstacle()) {
            (Some(Message::Ready), None) if has_offer => self.give_charge(now, link, pid),
            (Some(Message::Ready), Some(obstacle)) => self.turn_down(link, pid, obstacle),
            _ => self.turn_down(link, pid, "the new process sent something that cannot be read"),
        }
    }

    fn give_charge(&mut self, now: Instant, link: SocketName, pid: u32) {
        tracing::info!(pid, "another process is in charge, and gets each connection at its next quiet point");
        if self.succession.predecessor.is_some() {
            self.marks.hit(Mark::HandOverChained);
        }
        self.dismiss_predecessor();
        self.tend_fleet(now);
        let fleet = self.fleet.take().map(|fleet| fleet.into_record());
        let (pauses, counts) =
            (self.broker.pauses().clone(), [&self.headcount.by_database, &self.headcount.by_user]);
        let [clients_by_database, clients_by_user] =
            counts.map(|counts| counts.clone().into_iter().collect());
        let version = env!("CARGO_PKG_VERSION").into();
        let (pools, gauges) = self.broker.freeze();
        let places =
            pools.iter().zip(gauges).map(|(pool, gauge)| Reported::new(gauge, pool.places)).collect();
        let estate = records::Estate {
            process: records::Process { pid: self.succession.pid, version, replaced: now.nanos() },
            forebears: self.succession.forebears.clone(),
            pools,
            server_security: format!("{:?}", server_security(&self.config)),
            clients_by_database,
            clients_by_user,
            is_paused: pauses.all,
            paused: pauses.databases.into_iter().collect(),
            killed: self.commands.killed.iter().cloned().collect(),
            disabled: self.headcount.disabled.iter().cloned().collect(),
            epoch: self.allowance.epoch(),
            statistics: self.book.record(),
            fleet: fleet.clone(),
        };
        let (questions, elders) = Default::default();
        self.succession.round += 1;
        self.succession.killed_since_loss = None;
        self.succession.successor = Some(Box::new(Successor {
            link,
            pid,
            fleet,
            questions,
            places,
            elders,
            may_accept: true,
            occupied: None,
        }));
        self.tell(WorkerId::NEWER, &Message::Estate(Box::new(estate)));
        for (database, watch) in self.broker.watch_records() {
            self.tell(WorkerId::NEWER, &Message::Watch(database, Box::new(watch)));
        }
        self.ask_process(Handover::StopAccepting { pid });
        let round = self.succession.round;
        self.broadcast(|| ToWorker::Vacate(round));
        self.mind_hosts(now);
    }

    /// Answers [`Handover::StopAccepting`], once no socket can reach a worker but those in its mailbox.
    pub fn handle_accepting_stopped(&mut self, now: Instant) {
        self.succession.successor.iter_mut().for_each(|successor| successor.may_accept = false);
        self.tend_succession(now);
    }

    pub(super) fn give_up_charge(&mut self) {
        if !std::mem::replace(&mut self.succession.is_dismissed, true) {
            self.ask_process(Handover::CloseListeners);
        }
    }

    /// Returns whether it made sense.
    pub(super) fn hear_successor(&mut self, now: Instant, message: Message) -> bool {
        match message {
            Message::PageTaken(worker) if worker < self.workers => {
                self.send(WorkerId(worker), ToWorker::VacatePage)
            }
            Message::Answer { id, answer } => return self.hear_answer_of_successor(now, id, answer),
            Message::Place { pool, refusal } => return self.hear_of_place(pool, refusal),
            Message::Kill(database) => self.kill(now, database.as_deref()),
            Message::CutOff => self.cut_off(),
            Message::Dropped(permits) => {
                let fate = |(number, is_cut)| (Permit(number), if is_cut { Fate::Cut } else { Fate::Drain });
                self.broker.drop_servers(&permits.into_iter().map(fate).collect());
                self.enforce(now);
            }
            Message::Confirm => {
                let conn = ConnId { index: 0, generation: self.succession.round };
                self.confirm(now, Some(Seat { worker: WorkerId::NEWER, conn }), Vec::new());
            }
            Message::Dismiss => self.give_up_charge(),
            message => return self.hear_of_cancel(now, WorkerId::NEWER, message),
        }
        true
    }

    pub(in crate::node) fn send_page(&mut self, worker: WorkerId) {
        self.tell(WorkerId::NEWER, &Message::Page(worker.0));
    }

    pub(in crate::node) fn note_leaving(&mut self, database: &str, user: &str) {
        if self.succession.is_yielding() {
            self.tell(WorkerId::NEWER, &Message::Left { database: database.into(), user: user.into() });
        }
    }

    pub(in crate::node) fn depart(
        &mut self,
        now: Instant,
        worker: WorkerId,
        cargo: Cargo,
        sockets: Vec<Option<Detached>>,
    ) {
        let (mut parcel, standing, slot) = match cargo {
            Cargo::Parcel { parcel, standing, slot } => (parcel, standing, slot),
            Cargo::Link(request) => {
                return sockets
                    .into_iter()
                    .flatten()
                    .for_each(|link| self.hear_request(now, link.socket, &request));
            }
        };
        let (mut count, mut names) = (sockets.len(), Vec::new());
        let has_lost_client = matches!(sockets[..], [None, Some(_)]);
        for (connection, detached) in parcel.connections().into_iter().zip(sockets) {
            let Some(Detached { socket, unwritten, is_relayed }) = detached else { continue };
            connection.relayed_by = connection.relayed_by.or(is_relayed.then_some(self.succession.pid));
            connection.unwritten = unwritten;
            names.push(socket);
        }
        self.marks.hit(match *parcel {
            Parcel::Applicant(_) => Mark::LoginHandedOver,
            Parcel::Client(_, None) | Parcel::Console(_) => Mark::ClientHandedOver,
            Parcel::Client(_, Some(_)) => Mark::SessionHandedOver,
            Parcel::Server(_) => Mark::ServerHandedOver,
            Parcel::Hub(..) => Mark::HubHandedOver,
        });
        let mut counted = self.strike_off(now, worker, &mut parcel, standing);
        // Its server goes on alone to be closed there, so that it counts until its backend has gone.
        *parcel = match *parcel {
            Parcel::Client(_, Some(mut server)) if has_lost_client => {
                counted.take().into_iter().for_each(|(database, user)| self.note_leaving(&database, &user));
                (server.is_unfit, count) = (true, 1);
                Parcel::Server(server)
            }
            whole => whole,
        };
        let hub = standing.pool.filter(|_| matches!(*parcel, Parcel::Hub(..)));
        let place = self.mark_place(&mut parcel, slot.as_ref());
        let frame =
            if names.len() == count { Frame::of(&Message::Parcel(parcel), names) } else { Err(names) };
        match (frame, self.succession.link(WorkerId::NEWER)) {
            (Ok(frame), Some(link)) => {
                self.ask_process(Handover::Send(link, frame));
                place.into_iter().for_each(|pool| self.strike_place(pool));
            }
            (Ok(frame), None) => self.take_back(now, frame),
            (Err(sockets), _) => {
                tracing::warn!("a connection has failed or is too large to be handed over, and is closed");
                self.close_sockets(sockets);
                counted.into_iter().for_each(|(database, user)| self.note_leaving(&database, &user));
                let holding =
                    standing.server.and_then(|holding| self.succession.given.remove(&holding.permit.0));
                holding.into_iter().for_each(|holding| self.broker.write_off(now, holding));
            }
        }
        // Even if the hub was lost: the new process then closes its listeners.
        if let Some(of) = hub.filter(|_| self.succession.is_yielding()) {
            self.send(worker, ToWorker::HubSent(of));
        }
        self.stop_if_drained();
    }

    /// Moves what the node knows of a parcel into it. Returns the database and user that the new process counts it under.
    fn strike_off(
        &mut self,
        now: Instant,
        worker: WorkerId,
        parcel: &mut Parcel,
        standing: Standing,
    ) -> Option<(String, String)> {
        if let Some(holding) = standing.server {
            self.broker.send_away(now, worker, holding);
            self.succession.given.insert(holding.permit.0, holding);
        }
        match (parcel, standing.key, standing.pool) {
            (Parcel::Applicant(applicant), Some(key), Some(pool)) => {
                applicant.learned = self.broker.learned(pool).record();
                self.see_off(now, key, pool, &applicant.visitor.user);
            }
            (Parcel::Client(client, _), Some(key), Some(pool)) => {
                (client.key, client.learned) =
                    (self.directory.take_digest(key), self.broker.learned(pool).record());
                self.headcount.count(&client.pool.database, &client.visitor.user, -1);
                self.broker.leave(now, pool);
                return Some((client.pool.database.clone(), client.visitor.user.clone()));
            }
            (Parcel::Console(console), Some(key), _) => {
                console.key = self.directory.take_digest(key);
                self.headcount.consoles -= 1;
            }
            (Parcel::Hub(hub, _), _, Some(of)) => {
                hub.pool = self.broker.route_if_known(of).map(|route| route.name_record())
            }
            _ => {}
        }
        None
    }

    pub(in crate::node) fn note_vacated(&mut self, worker: WorkerId, round: u32) {
        let successor = self.succession.successor.as_mut().filter(|_| round == self.succession.round);
        successor.and_then(|successor| successor.occupied.as_mut()).map(|occupied| occupied.remove(&worker));
    }

    pub(super) fn tend_successor(&mut self, now: Instant) {
        for permit in self.broker.take_freed() {
            self.tell(WorkerId::NEWER, &Message::Closed(permit.0));
        }
        self.report_places();
        let elders = self.elders();
        let successor = self.succession.successor.as_mut().expect("it is yielding");
        // Nothing new can come to a worker after these two.
        let must_ask = successor.occupied.is_none() && !successor.may_accept && elders.is_empty();
        if must_ask {
            successor.occupied = Some((0..self.workers).map(WorkerId).collect());
        }
        let is_empty = successor.occupied.as_ref().is_some_and(BTreeSet::is_empty);
        if std::mem::replace(&mut successor.elders, elders.clone()) != elders {
            self.tell(WorkerId::NEWER, &Message::Elders(elders));
        }
        if must_ask {
            self.broadcast(|| ToWorker::ReportWhenEmpty);
        }
        // A server may be between two workers.
        if is_empty && self.broker.permits() == self.succession.given.len() && !planted!(NeverEndHandOver) {
            tracing::info!("every connection has been handed over");
            self.give_up_charge();
            let link = self.succession.successor.take().expect("it is yielding").link;
            self.ask_process(Handover::Close(link));
            self.write_off_given(now);
            self.stopped = true;
            self.broadcast(|| ToWorker::Stop);
        }
    }

    fn write_off_given(&mut self, now: Instant) {
        std::mem::take(&mut self.succession.given)
            .into_values()
            .for_each(|holding| self.broker.write_off(now, holding));
    }

    pub(super) fn outlive_successor(&mut self, now: Instant, successor: Successor, unsent: Vec<Frame>) {
        let Successor { pid, fleet, questions, places, .. } = successor;
        self.broadcast(|| ToWorker::Stay);
        self.succession.killed_since_loss = Some(Vec::new());
        unsent.into_iter().for_each(|frame| self.take_back(now, frame));
        self.write_off_given(now);
        if self.succession.is_dismissed {
            tracing::warn!(
                pid,
                "the process that took over has ended, and this one ends with its last transaction"
            );
            self.shut_down(now, Shutdown::WaitForServers);
        } else {
            tracing::error!(pid, "the process that took over has died, and this one is in charge again");
            self.marks.hit(Mark::SuccessorLost);
            self.fleet = self.new_fleet(now);
            self.fleet.iter_mut().zip(fleet).for_each(|(fleet, record)| fleet.recover(now, record));
            self.broker.thaw();
            self.enforce(now);
            self.ask_process(Handover::ResumeAccepting);
        }
        self.ask_again(now, questions);
        self.take_back_places(places);
        self.recall_cancels(now, WorkerId::NEWER);
    }
}
