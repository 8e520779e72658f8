//! Slow work on its way to another thread, and its answer on the way back.

use std::sync::Weak;

use crate::config::PasswordSource;
use crate::ids::{ConnId, WorkerId};
use crate::login::{Answer, Lane, Outside, Task};
use crate::mail::{ToWorker, WorkerMail};

#[derive(Debug)]
pub struct Job {
    pub(crate) task: Task,
    pub(crate) worker: WorkerId,
    pub(crate) asker: Asker,
}

#[derive(Debug)]
pub(crate) enum Asker {
    /// The connection holds the other end of the pointer for as long as it wants the answer.
    Conn(ConnId, Weak<()>),
    /// The node, for a password or for the addresses of a name.
    Password(Box<PasswordSource>),
    Name(String),
}

impl Job {
    pub fn lane(&self) -> Lane {
        self.task.lane()
    }

    /// May block. The mail must be delivered, or the lane would fill up.
    pub fn run(self, outside: &dyn Outside) -> (WorkerId, WorkerMail) {
        let lane = self.lane();
        let answer = match &self.asker {
            Asker::Conn(_, interest) if interest.strong_count() == 0 => Answer::overloaded(),
            _ => self.task.run(outside),
        };
        (self.worker, WorkerMail(ToWorker::JobDone(lane, self.asker, answer)))
    }
}
