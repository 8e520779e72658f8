//! Carries letters between the workers and the node.
//!
//! The node has no thread of its own: whoever writes to it runs it, under a lock that queries never take.
//! A letter that needs no answer from another worker thus wakes nobody.

use std::time::Duration;

use pgshoal_core::{Census, Command, Instant, Node, NodeRequest, Ticket};
use tokio::sync::{mpsc, oneshot};

use crate::platform::{Clock, Letter, Parcel};
use crate::sync::{Mutex, MutexGuard, Notify};

/// It needs no bound of its own: every letter is about a connection, and each has few on their way.
pub type Mailbox<D> = mpsc::UnboundedReceiver<Parcel<D>>;

/// A worker that takes longer to answer is taken to be stuck.
const CENSUS_PATIENCE: Duration = Duration::from_secs(2);

pub struct Switchboard<D> {
    desk: Mutex<Desk>,
    mailboxes: Vec<mpsc::UnboundedSender<Parcel<D>>>,
    deadline_moved: Notify,
}

struct Desk {
    node: Node,
    /// The deadline that `keep_time` is sleeping towards.
    armed: Option<Instant>,
    requests: Option<mpsc::UnboundedSender<NodeRequest>>,
    census_takers: Vec<(Ticket, oneshot::Sender<Box<Census>>)>,
}

impl<D> Switchboard<D> {
    pub fn new(node: Node, workers: usize) -> (Self, Vec<Mailbox<D>>) {
        let (mailboxes, receivers) = (0..workers).map(|_| mpsc::unbounded_channel()).unzip();
        let desk = Desk { armed: node.next_deadline(), node, requests: None, census_takers: Vec::new() };
        (Self { desk: Mutex::new(desk), mailboxes, deadline_moved: Notify::new() }, receivers)
    }

    /// What the node asks of its process from now on, but for censuses. The node bounds them.
    pub fn requests(&self) -> mpsc::UnboundedReceiver<NodeRequest> {
        let (sender, receiver) = mpsc::unbounded_channel();
        self.desk().requests = Some(sender);
        receiver
    }

    pub fn deliver(&self, clock: &impl Clock, letter: Letter<D>) {
        match letter {
            Letter::ToNode(mail) => self.with_node(|node| node.handle_mail(clock.now(), mail)),
            // A worker that has finished wants nothing more, and dropping a socket closes it.
            Letter::ToWorker(worker, parcel) => drop(self.mailboxes[usize::from(worker.0)].send(parcel)),
        }
    }

    pub fn command(&self, clock: &impl Clock, command: Command) {
        self.with_node(|node| node.command(clock.now(), command));
    }

    /// `None` if a worker does not answer in time.
    pub async fn census(&self, clock: &impl Clock) -> Option<Box<Census>> {
        let (sender, receiver) = oneshot::channel();
        self.at_desk(|desk| {
            desk.census_takers.retain(|(_, taker)| !taker.is_closed());
            desk.census_takers.push((desk.node.ask_census(clock.now()), sender));
        });
        tokio::time::timeout(CENSUS_PATIENCE, receiver).await.ok()?.ok()
    }

    pub fn with_node<T>(&self, act: impl FnOnce(&mut Node) -> T) -> T {
        self.at_desk(|desk| act(&mut desk.node))
    }

    /// The node's answers are sent under the lock, so that they arrive in the order in which it gave them.
    fn at_desk<T>(&self, act: impl FnOnce(&mut Desk) -> T) -> T {
        let mut desk = self.desk();
        let result = act(&mut desk);
        while let Some((worker, mail)) = desk.node.poll_mail() {
            drop(self.mailboxes[usize::from(worker.0)].send(Parcel::Mail(mail)));
        }
        while let Some(request) = desk.node.poll_request() {
            match request {
                NodeRequest::Census(ticket, census) => {
                    let takers = desk.census_takers.extract_if(.., |(asked, _)| *asked <= ticket);
                    takers.for_each(|(_, taker)| drop(taker.send(census.clone())));
                }
                request => drop(desk.requests.as_ref().map(|requests| requests.send(request))),
            }
        }
        if let Some(deadline) =
            desk.node.next_deadline().filter(|&next| desk.armed.is_none_or(|armed| next < armed))
        {
            desk.armed = Some(deadline);
            self.deadline_moved.notify_one();
        }
        result
    }

    /// Runs the node's timers. It never returns.
    pub async fn keep_time(&self, clock: &impl Clock) {
        loop {
            let armed = self.desk().armed;
            let moved = self.deadline_moved.notified();
            match armed {
                None => moved.await,
                Some(deadline) if tokio::time::timeout_at(clock.wake_time(deadline), moved).await.is_ok() => {
                }
                Some(_) => {
                    self.desk().armed = None;
                    self.with_node(|node| node.handle_timeout(clock.now()));
                }
            }
        }
    }

    fn desk(&self) -> MutexGuard<'_, Desk> {
        self.desk.lock().expect("a panic ends the process")
    }
}
