//! A node's links to the process that it has replaced, and to the one that replaces it.
//!
//! Exactly one process is in charge: it alone accepts, admits, takes permits and speaks for the node in a fleet.
//! An older one only ever has fewer permits, so what it held when it gave up its charge bounds what it holds.

mod arrivals;
mod cancels;
mod inheriting;
mod inquiries;
mod places;
mod yielding;

use std::collections::BTreeMap;

use cancels::Cancels;
use inheriting::Predecessor;
use yielding::{Successor, Suitor};

use super::{Node, NodeRequest};
use crate::console::Command;
use crate::handover::{Frame, Handover, Holding, Message, SocketName, records};
use crate::ids::WorkerId;
use crate::mail::ToWorker;
use crate::time::Instant;
use crate::wire::{ErrorResponse, sqlstate};

#[derive(Default)]
pub(super) struct Succession {
    predecessor: Option<Box<Predecessor>>,
    /// A process that has asked to take over, and may yet leave.
    suitor: Option<Suitor>,
    successor: Option<Box<Successor>>,
    /// How many successors there have been.
    round: u32,
    /// Known once somebody has asked.
    pid: u32,
    /// It will never be in charge again.
    is_dismissed: bool,
    /// The permits of servers that have been handed over, in case they come back unsent.
    given: BTreeMap<u64, Holding>,
    /// The databases that a `KILL` has named since a successor died. A slow worker may still send their clients off.
    killed_since_loss: Option<Vec<Option<String>>>,
    /// The oldest comes first.
    forebears: Vec<records::Process>,
    cancels: Cancels,
    arrivals: u16,
}

impl Succession {
    pub(super) fn is_yielding(&self) -> bool {
        self.successor.is_some()
    }

    pub(super) fn next_deadline(&self) -> Option<Instant> {
        self.suitor.as_ref().map(|suitor| suitor.deadline)
    }

    /// `side` is one of the two that stand for other processes.
    fn link(&self, side: WorkerId) -> Option<SocketName> {
        match side {
            WorkerId::OLDER => self.predecessor.as_ref().map(|predecessor| predecessor.link),
            _ => self.successor.as_ref().map(|successor| successor.link),
        }
    }
}

impl Node {
    /// A frame that makes no sense costs what it carried, and no more: a link closes only when a process ends.
    pub fn handle_frame(&mut self, now: Instant, link: SocketName, mut frame: Frame) {
        self.mind_loans(now);
        let is_from = |side| self.succession.link(side) == Some(link);
        let is_understood = match frame.message() {
            Some(message) if is_from(WorkerId::OLDER) => {
                self.hear_predecessor(now, message, &mut frame.sockets)
            }
            Some(message) if is_from(WorkerId::NEWER) => self.hear_successor(now, message),
            message if self.succession.suitor.as_ref().is_some_and(|suitor| suitor.link == link) => {
                self.hear_suitor(now, message);
                true
            }
            _ => !is_from(WorkerId::OLDER) && !is_from(WorkerId::NEWER),
        };
        if !is_understood {
            tracing::error!(
                "the other process of a hand-over sent something that cannot be used, and it is dropped"
            );
        }
        self.close_sockets(frame.sockets);
        self.tend_succession(now);
    }

    /// After the link's last frame. No byte of the `unsent` ones was written, and their sockets are still parked.
    pub fn handle_link_closed(&mut self, now: Instant, link: SocketName, unsent: Vec<Frame>) {
        self.mind_loans(now);
        if let Some(suitor) = self.succession.suitor.take_if(|suitor| suitor.link == link) {
            tracing::warn!(
                pid = suitor.pid,
                "the process that asked to take over has left, and this one carries on"
            );
        }
        if let Some(predecessor) = self.succession.predecessor.take_if(|predecessor| predecessor.link == link)
        {
            self.bury_predecessor(now, *predecessor);
        }
        match self.succession.successor.take_if(|successor| successor.link == link) {
            Some(successor) => self.outlive_successor(now, *successor, unsent),
            None => unsent.into_iter().for_each(|frame| self.take_back(now, frame)),
        }
        self.tend_succession(now);
    }

    fn ask_process(&mut self, request: Handover) {
        self.requests.push_back(NodeRequest::Handover(request));
    }

    fn close_sockets(&mut self, sockets: impl IntoIterator<Item = SocketName>) {
        sockets.into_iter().for_each(|socket| self.ask_process(Handover::Close(socket)));
    }

    /// For a message that has no sockets, and is short.
    fn tell(&mut self, side: WorkerId, message: &Message) {
        if let (Some(link), Ok(frame)) = (self.succession.link(side), Frame::of(message, Vec::new())) {
            self.ask_process(Handover::Send(link, frame));
        }
    }

    /// Mail for a seat that stands for something in another process.
    pub(super) fn send_abroad(&mut self, side: WorkerId, message: ToWorker) {
        match message {
            // An earlier successor's.
            ToWorker::CancelDone(conn) | ToWorker::Console(conn, _)
                if side == WorkerId::NEWER && conn.generation != self.succession.round => {}
            ToWorker::CancelDone(conn) => {
                self.tell(side, &Message::Cancelled { id: conn.index, is_found: true })
            }
            ToWorker::Console(..) => self.tell(side, &Message::Confirmed),
            ToWorker::Answer(conn, answer) => {
                self.tell(side, &Message::Answer { id: conn.index, answer: answer.record() })
            }
            ToWorker::Place(conn, grant) => self.answer_predecessor(conn.index, grant),
            _ => unreachable!("nothing else is asked from there"),
        }
    }

    /// What a hand-over makes of a command. Returns whether it is still to be carried out.
    pub(super) fn vet_command(&mut self, command: &Command) -> Result<bool, ErrorResponse> {
        let is_replaced = self.succession.is_yielding() || self.succession.is_dismissed;
        match command {
            Command::Shutdown(None) => self.dismiss_predecessor(),
            Command::Shutdown(Some(_)) if self.succession.is_yielding() => {
                tracing::info!(
                    "this process has been replaced, and ends once it has handed over what it holds"
                );
                self.give_up_charge();
                return Ok(false);
            }
            Command::Shutdown(Some(_)) => {}
            _ if is_replaced => {
                let message = "the pooler has just been replaced by a new process: give the command again";
                return Err(ErrorResponse::new(sqlstate::CANNOT_CONNECT_NOW, message));
            }
            _ => {}
        }
        Ok(true)
    }

    /// Tells the other processes what has changed, after anything that may concern them.
    pub(super) fn tend_succession(&mut self, now: Instant) {
        if let Some(suitor) = self.succession.suitor.take_if(|suitor| suitor.deadline <= now) {
            self.turn_down(suitor.link, suitor.pid, "the new process took too long to get ready");
        }
        if self.succession.predecessor.is_some() {
            self.tend_predecessor(now);
        }
        if self.succession.is_yielding() {
            self.tend_successor(now);
        }
        self.tend_fleet(now);
    }
}
