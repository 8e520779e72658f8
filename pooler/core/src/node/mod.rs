//! What the workers of one process share: the client limit, the cancel directory, the broker, and what
//! logins ask of servers.

mod inquiries;
mod passwords;
#[cfg(test)]
mod tests;

use std::collections::VecDeque;
use std::sync::Arc;

pub(crate) use inquiries::Question;
use inquiries::{Action, Inquiries};
use passwords::{Passwords, Response};

use crate::cancel::{Directory, KeyLength};
use crate::config::{Access, Config, Route};
use crate::entropy::Entropy;
use crate::ids::{Seat, WorkerId};
use crate::login::{Authenticator, Learned, Subject};
use crate::mail::{NodeMail, Shutdown, ToNode, ToWorker, WorkerMail};
use crate::marks::{Mark, Marks};
use crate::mutant::planted;
use crate::pool::Broker;
use crate::relay::Allowance;
use crate::time::Instant;
use crate::wire::{ErrorResponse, sqlstate};
use crate::worker::Worker;

/// After any call that takes `&mut self`, call [`Node::poll_mail`] until it returns `None`.
pub struct Node {
    config: Arc<Config>,
    workers: u16,
    broker: Broker,
    directory: Directory,
    authenticator: Arc<Authenticator>,
    inquiries: Inquiries,
    passwords: Passwords,
    entropy: Entropy,
    shutdown: Option<Shutdown>,
    stopped: bool,
    mail: VecDeque<(WorkerId, ToWorker)>,
    marks: Marks,
}

impl Node {
    /// Makes a node and its workers. `seed` must be secret outside tests.
    pub fn new(config: Config, workers: u16, seed: [u8; 32]) -> (Self, Vec<Worker>) {
        let config = Arc::new(config);
        let mut entropy = Entropy::from_seed(seed);
        let authenticator = Arc::new(Authenticator::new(config.clone(), &mut entropy));
        let allowance = Allowance::new(&config);
        let mut fork = || Entropy::from_seed(entropy.bytes());
        let cores = (0..workers)
            .map(|id| Worker::new(WorkerId(id), authenticator.clone(), allowance.clone(), fork()));
        let cores = cores.collect();
        let node = Self {
            workers,
            broker: Broker::new(config.server_login_retry, fork()),
            directory: Directory::new(config.peer_id),
            authenticator,
            inquiries: Inquiries::new(config.auth_passthrough_ttl, entropy.bytes()),
            passwords: Passwords::new(config.password_refresh_interval),
            config,
            entropy,
            shutdown: None,
            stopped: false,
            mail: VecDeque::new(),
            marks: Marks::default(),
        };
        (node, cores)
    }

    pub fn handle_mail(&mut self, now: Instant, NodeMail { from, message }: NodeMail) {
        match message {
            ToNode::Admit { client, route, key_length, learned } => {
                let answer = self.admit(Seat { worker: from, conn: client }, *route, key_length, *learned);
                self.send(from, answer);
            }
            ToNode::Leave(key, pool) => {
                self.directory.revoke(key);
                self.broker.leave(now, pool);
                self.stop_if_drained();
            }
            ToNode::Cancel(key, requester) => match self.directory.owner(key) {
                Some(owner) => self.send(owner.worker, ToWorker::Cancel(owner.conn, requester)),
                None => {
                    self.marks.hit(Mark::CancelWithUnknownKey);
                    self.send(from, ToWorker::CancelDone(requester.seat.conn));
                }
            },
            ToNode::Report(pool, report) => self.broker.handle_report(now, from, pool, report),
            ToNode::Inquire(conn, interest, inquiry) => {
                let (waiter, entry) = (
                    (Seat { worker: from, conn }, interest),
                    self.config.entry_name(&inquiry.route.database),
                );
                self.inquiries.ask(now, waiter, entry, *inquiry, &mut self.marks);
                self.act_on_inquiries();
            }
            ToNode::Inquired(question, pool, answer) => {
                self.inquiries.answer(now, *question, answer);
                // The next question joins first, so that the pool and its pause after a failed connect live on.
                self.act_on_inquiries();
                self.broker.leave(now, pool);
            }
            ToNode::NeedPassword { conn, source, refused_since } => {
                match self.passwords.ask(now, Seat { worker: from, conn }, &source, refused_since) {
                    Response::Known(answer) => self.send(from, ToWorker::Answer(conn, answer)),
                    Response::Fetch => self.send(from, ToWorker::FetchPassword(source)),
                    Response::Wait => {}
                }
            }
            ToNode::PasswordFetched(source, answer) => {
                let (answer, waiting) = self.passwords.fetched(now, *source, answer);
                waiting
                    .into_iter()
                    .for_each(|seat| self.send(seat.worker, ToWorker::Answer(seat.conn, answer.clone())));
            }
        }
    }

    fn act_on_inquiries(&mut self) {
        while let Some(action) = self.inquiries.actions.pop_front() {
            match action {
                Action::Answer(seat, answer) => self.send(seat.worker, ToWorker::Answer(seat.conn, answer)),
                Action::Ask(asked) => {
                    let (_, inquiry) = &*asked;
                    // One worker asks for a database, so that its servers need not move.
                    let spread = inquiry
                        .route
                        .database
                        .bytes()
                        .fold(0, |sum: u16, byte| sum.wrapping_add(byte.into()));
                    let worker = WorkerId(spread % self.workers);
                    let proven = match &inquiry.subject {
                        Subject::Proof(password) => Some(password.clone()),
                        Subject::Lookup(_) => None,
                    };
                    let membership = self.broker.join(
                        worker,
                        inquiry.route.clone(),
                        Learned { proven, ..Learned::default() },
                    );
                    self.send(worker, ToWorker::Inquire(asked, membership));
                }
            }
        }
    }

    /// Takes new contents of the auth, HBA and ident files. They count for logins and connects from here on.
    pub fn replace_access(&mut self, access: Access) {
        self.config = Arc::new(Config::clone(&self.config).with_access(access));
        self.authenticator = Arc::new(self.authenticator.successor(self.config.clone()));
        (0..self.workers)
            .for_each(|id| self.send(WorkerId(id), ToWorker::Authenticator(self.authenticator.clone())));
    }

    fn admit(&mut self, seat: Seat, route: Route, key_length: KeyLength, learned: Learned) -> ToWorker {
        let refusal = if self.shutdown.is_some() {
            ErrorResponse::new(sqlstate::CANNOT_CONNECT_NOW, "the pooler is shutting down")
        } else if self.directory.len()
            >= self.config.max_client_conn as usize + usize::from(planted!(AdmitOneTooMany))
        {
            self.marks.hit(Mark::ClientLimitReached);
            ErrorResponse::new(
                sqlstate::TOO_MANY_CONNECTIONS,
                "no more connections allowed (max_client_conn)",
            )
        } else {
            let key = self.directory.issue(seat, key_length, &mut self.entropy);
            return ToWorker::Admitted(seat.conn, key, self.broker.join(seat.worker, route, learned));
        };
        ToWorker::Refused(seat.conn, refusal)
    }

    /// Keeps our messages in order with the broker's: a pool's slot is reused only after its `Forget`.
    fn send(&mut self, to: WorkerId, message: ToWorker) {
        self.collect_orders();
        self.mail.push_back((to, message));
    }

    fn collect_orders(&mut self) {
        while let Some((worker, pool, order)) = self.broker.poll_order() {
            self.mail.push_back((worker, ToWorker::Order(pool, order)));
        }
    }

    pub fn shut_down(&mut self, mode: Shutdown) {
        self.shutdown = Some(mode);
        (0..self.workers).for_each(|id| self.send(WorkerId(id), ToWorker::Shutdown(mode)));
        self.stop_if_drained();
    }

    fn stop_if_drained(&mut self) {
        if self.shutdown.is_some() && self.directory.len() == 0 && !self.stopped {
            self.stopped = true;
            (0..self.workers).for_each(|id| self.send(WorkerId(id), ToWorker::Stop));
        }
    }

    pub fn handle_timeout(&mut self, now: Instant) {
        self.broker.handle_timeout(now);
    }

    pub fn poll_mail(&mut self) -> Option<(WorkerId, WorkerMail)> {
        self.collect_orders();
        self.mail.pop_front().map(|(to, message)| (to, WorkerMail(message)))
    }

    pub fn next_deadline(&self) -> Option<Instant> {
        self.broker.next_deadline()
    }

    pub fn marks(&self) -> &Marks {
        &self.marks
    }

    pub fn clients(&self) -> usize {
        self.directory.len()
    }

    pub fn permits(&self) -> usize {
        self.broker.permits()
    }

    /// It remembers no client, pool or limit.
    pub fn is_empty(&self) -> bool {
        self.clients() == 0 && self.broker.is_empty() && self.inquiries.is_empty()
    }
}
