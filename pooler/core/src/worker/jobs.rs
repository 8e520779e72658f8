//! Handing slow work to other threads, within a bound, and taking its answers back to whoever asked.

use std::sync::Arc;

use super::{Output, Role, Worker};
use crate::ids::ConnId;
use crate::job::{Asker, Job};
use crate::login::{Answer, Lane, Task};
use crate::mail::ToNode;
use crate::marks::Mark;
use crate::time::Instant;

/// Of one worker in one lane. Those for servers need no bound: connects have their own.
const MAX_JOBS_FOR_CLIENTS: u32 = 1024;

impl Worker {
    pub(super) fn has_room_for(&self, task: &Task) -> bool {
        self.jobs[task.lane() as usize] < MAX_JOBS_FOR_CLIENTS
    }

    pub(super) fn start_job(&mut self, task: Task, asker: Asker) {
        self.marks.hit(Mark::JobStarted);
        self.jobs[task.lane() as usize] += 1;
        self.outbox.push(Output::Run(Box::new(Job { task, worker: self.id, asker })));
    }

    /// The job is skipped if the result has been dropped before its turn.
    pub(super) fn start_job_for(&mut self, id: ConnId, task: Task) -> Arc<()> {
        let interest = Arc::new(());
        self.start_job(task, Asker::Conn(id, Arc::downgrade(&interest)));
        interest
    }

    pub(super) fn finish_job(&mut self, now: Instant, lane: Lane, asker: Asker, answer: Answer) {
        self.jobs[lane as usize] -= 1;
        match asker {
            Asker::Conn(id, _) => self.hear_answer(now, id, answer),
            Asker::Password(source) => self.tell_node(ToNode::PasswordFetched(source, answer)),
            Asker::Name(name) => self.tell_node(ToNode::Resolved(name, answer)),
        }
    }

    pub(super) fn hear_answer(&mut self, now: Instant, id: ConnId, answer: Answer) {
        match self.conns.role(id) {
            Some(Role::Login(_)) => self.resume_login(now, id, answer),
            Some(Role::Call(_)) => self.resume_call(id, answer),
            Some(Role::Connecting(_)) => self.resume_connect(now, id, answer),
            _ => self.marks.hit(Mark::AnswerForDepartedLogin),
        }
    }
}
