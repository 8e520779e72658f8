//! Carries letters between the workers and the node.
//!
//! The node has no thread of its own: whoever writes to it runs it, under a lock that queries never take.
//! A letter that needs no answer from another worker thus wakes nobody.

use pgshoal_core::{Instant, Node, Shutdown};
use tokio::sync::mpsc;

use crate::platform::{Clock, Letter, Parcel};
use crate::sync::{Mutex, MutexGuard, Notify};

/// It needs no bound of its own: every letter is about a connection, and each has few on their way.
pub type Mailbox<D> = mpsc::UnboundedReceiver<Parcel<D>>;

pub struct Switchboard<D> {
    desk: Mutex<Desk>,
    mailboxes: Vec<mpsc::UnboundedSender<Parcel<D>>>,
    deadline_moved: Notify,
}

struct Desk {
    node: Node,
    /// The deadline that `keep_time` is sleeping towards.
    armed: Option<Instant>,
}

impl<D> Switchboard<D> {
    pub fn new(node: Node, workers: usize) -> (Self, Vec<Mailbox<D>>) {
        let (mailboxes, receivers) = (0..workers).map(|_| mpsc::unbounded_channel()).unzip();
        (
            Self { desk: Mutex::new(Desk { node, armed: None }), mailboxes, deadline_moved: Notify::new() },
            receivers,
        )
    }

    pub fn deliver(&self, clock: &impl Clock, letter: Letter<D>) {
        match letter {
            Letter::ToNode(mail) => self.with_node(|node| node.handle_mail(clock.now(), mail)),
            // A worker that has finished wants nothing more, and dropping a socket closes it.
            Letter::ToWorker(worker, parcel) => drop(self.mailboxes[usize::from(worker.0)].send(parcel)),
        }
    }

    pub fn shut_down(&self, mode: Shutdown) {
        self.with_node(|node| node.shut_down(mode));
    }

    /// The node's answers are sent under the lock, so that they arrive in the order in which it gave them.
    pub fn with_node<T>(&self, act: impl FnOnce(&mut Node) -> T) -> T {
        let mut desk = self.desk();
        let result = act(&mut desk.node);
        while let Some((worker, mail)) = desk.node.poll_mail() {
            drop(self.mailboxes[usize::from(worker.0)].send(Parcel::Mail(mail)));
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
