//! What the workers of one process share: the client limits, the cancel directory, the broker, what logins ask
//! of servers, and whatever the console does to all of them.

mod admission;
mod book;
mod commands;
mod inquiries;
mod names;
mod passwords;
mod peering;
mod reload;
mod shutdown;
mod succession;
mod surveys;
#[cfg(test)]
mod tests;
mod watching;

use std::collections::VecDeque;
use std::sync::Arc;

use admission::Headcount;
use book::Book;
use commands::Commands;
pub use commands::Ticket;
pub(crate) use inquiries::Question;
use inquiries::{Action, Inquiries};
use names::Names;
use passwords::{Passwords, Response};
pub use reload::{Change, Prepared, Preparer};
use succession::Succession;
use surveys::{Asker, Surveys};

use crate::cancel::{Directory, Forwarding};
use crate::census::Census;
use crate::config::Config;
use crate::entropy::Entropy;
use crate::fleet::Fleet;
use crate::handover::Handover;
use crate::ids::{Seat, WorkerId};
use crate::login::{Answer, Authenticator, Learned, Subject};
use crate::mail::{NodeMail, Shutdown, ToNode, ToWorker, WorkerMail};
use crate::marks::Marks;
use crate::pool::Broker;
use crate::relay::Allowance;
use crate::time::{Instant, earliest};
use crate::worker::Worker;

/// After any call that takes `&mut self`, call [`Node::poll_mail`] and [`Node::poll_request`] until they return
/// `None`. It has a deadline from the start.
pub struct Node {
    config: Arc<Config>,
    workers: u16,
    broker: Broker,
    directory: Directory,
    forwarding: Forwarding,
    fleet: Option<Box<Fleet>>,
    headcount: Headcount,
    authenticator: Arc<Authenticator>,
    allowance: Arc<Allowance>,
    inquiries: Inquiries,
    passwords: Passwords,
    names: Names,
    commands: Commands,
    surveys: Surveys,
    book: Book,
    succession: Succession,
    entropy: Entropy,
    has_started: bool,
    shutdown: Option<Shutdown>,
    /// When `shutdown_delay` ends, or after that `shutdown_timeout`.
    shutdown_step: Option<Instant>,
    stopped: bool,
    mail: VecDeque<(WorkerId, ToWorker)>,
    requests: VecDeque<NodeRequest>,
    marks: Marks,
}

/// What a node asks of its process.
#[derive(Debug)]
pub enum NodeRequest {
    /// To be answered with [`Node::finish_change`], after [`Node::reconfigure`] if all went well.
    Reconfigure(Ticket, Change),
    /// It answers [`Node::ask_census`] for this ticket and all lower ones.
    Census(Ticket, Box<Census>),
    ShuttingDown,
    Handover(Handover),
    /// At once.
    Exit,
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
            .map(|id| Worker::new(WorkerId(id), workers, authenticator.clone(), allowance.clone(), fork()));
        let cores = cores.collect();
        let has_started = config.resident_routes().next().is_none();
        let node = Self {
            workers,
            broker: Broker::new(config.clone(), workers, fork()),
            directory: Directory::new(config.peer_id),
            forwarding: Forwarding::default(),
            fleet: config.is_fleet().then(|| Box::new(Fleet::new(Instant::ORIGIN, config.clone(), fork()))),
            headcount: Headcount::default(),
            authenticator,
            allowance,
            inquiries: Inquiries::new(config.auth_passthrough_ttl, entropy.bytes()),
            passwords: Passwords::new(config.password_refresh_interval),
            names: Names::new(),
            commands: Commands::default(),
            surveys: Surveys::new(),
            book: Book::default(),
            succession: Succession::default(),
            has_started,
            config,
            entropy,
            shutdown: None,
            shutdown_step: None,
            stopped: false,
            mail: VecDeque::new(),
            requests: VecDeque::new(),
            marks: Marks::default(),
        };
        (node, cores)
    }

    pub fn handle_mail(&mut self, now: Instant, NodeMail { from, message }: NodeMail) {
        self.mind_loans(now);
        let seat = |conn| Seat { worker: from, conn };
        match message {
            ToNode::Admit(conn, applicant) => self.admit(now, seat(conn), *applicant),
            ToNode::Leave(key, pool, user) => self.see_off(now, key, pool, &user),
            ToNode::AdmitToConsole(conn, rank, key_length) => {
                self.admit_to_console(seat(conn), rank, key_length)
            }
            ToNode::LeaveConsole(conn, key) => self.see_off_console(seat(conn), key),
            ToNode::Cancel(key, requester) => self.route_cancel(now, key, requester),
            ToNode::Forwarded(peer, was_taken) => self.finish_forwarding(now, peer, was_taken),
            ToNode::Pulse(peaks) => self.note_peaks(now, from, peaks),
            ToNode::Link(conn, event) => self.hear_link(now, seat(conn), event),
            ToNode::DialFailed(attempt, reason) => self.fail_to_dial(now, attempt, &reason),
            ToNode::Report(pool, report) => {
                self.broker.handle_report(now, from, pool, report);
                self.check_drains(now);
            }
            ToNode::Inquire(conn, interest, inquiry) => {
                let entry = self.config.entry_name(&inquiry.route.database);
                self.inquiries.ask(now, (seat(conn), interest), entry, *inquiry, &mut self.marks);
                self.act_on_inquiries(now);
            }
            ToNode::Inquired(question, pool, answer) => {
                self.inquiries.answer(now, *question, answer);
                // The next question joins first, so that the pool and its pause after a failed connect live on.
                self.act_on_inquiries(now);
                self.broker.leave(now, pool);
            }
            ToNode::NeedPassword { conn, source, refused_since } => {
                match self.passwords.ask(now, seat(conn), &source, refused_since) {
                    Response::Known(answer) => self.send(from, ToWorker::Answer(conn, answer)),
                    Response::Fetch => self.send(from, ToWorker::FetchPassword(source)),
                    Response::Wait => {}
                }
            }
            ToNode::PasswordFetched(source, answer) => {
                let (answer, waiting) = self.passwords.fetched(now, *source, answer);
                self.answer_all(waiting, &answer);
            }
            ToNode::NeedAddresses(conn, name) => self.find_addresses(now, seat(conn), name),
            ToNode::Resolved(name, answer) => self.learn_addresses(now, &name, answer),
            ToNode::Command(conn, command) => self.obey(now, Some(seat(conn)), command),
            ToNode::CancelCommand(conn) => self.cancel_command(now, seat(conn)),
            ToNode::Disciplined(ticket, was_found) => self.finish_discipline(ticket, was_found),
            ToNode::OpenHub(conn, of, encoding) => self.open_hub(now, seat(conn), of, &encoding),
            ToNode::CloseHub(pool) => self.broker.leave(now, pool),
            ToNode::Observed(observation) => self.book.observe(*observation),
            ToNode::AskCensus(conn) => self.ask_survey(now, Asker::Console(seat(conn))),
            ToNode::AskHoldup(pool) => self.ask_survey(now, Asker::Holdup(from, pool)),
            ToNode::Surveyed(survey) => self.hear_survey(now, from, *survey),
            ToNode::Spent(route, stats) => self.book.enter(now, &route, Some(&stats), false),
            ToNode::CancelDone(seat) => self.send(seat.worker, ToWorker::CancelDone(seat.conn)),
            ToNode::Depart(cargo, sockets) => self.depart(now, from, *cargo, sockets),
            ToNode::PageSent => self.send_page(from),
            ToNode::Vacated(round) => self.note_vacated(from, round),
            ToNode::InquiryReturned(asked, pool) => self.take_back_inquiry(now, asked, pool),
            ToNode::AskPlace(conn, gauge) => self.find_place(seat(conn), &gauge),
            ToNode::PlaceUnused => {}
            ToNode::Arrived(key, conn) => self.note_arrival(now, key, seat(conn)),
        }
        self.mind_hosts(now);
        self.tend_succession(now);
    }

    fn answer_all(&mut self, waiting: Vec<Seat>, answer: &Answer) {
        waiting
            .into_iter()
            .for_each(|seat| self.send(seat.worker, ToWorker::Answer(seat.conn, answer.clone())));
    }

    fn act_on_inquiries(&mut self, now: Instant) {
        while let Some(action) = self.inquiries.actions.pop_front() {
            match action {
                Action::Answer(seat, answer) => self.send(seat.worker, ToWorker::Answer(seat.conn, answer)),
                Action::Ask(asked) if self.succession.is_yielding() => self.ask_successor(asked),
                Action::Ask(asked) => {
                    let (question, inquiry) = &*asked;
                    let Some(route) = self.config.revise(&inquiry.route) else {
                        let answer = Answer::Unavailable("a reload has removed the database".into());
                        self.inquiries.answer(now, question.clone(), answer);
                        continue;
                    };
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
                    let membership =
                        self.broker.join(worker, route, Learned { proven, ..Learned::default() });
                    self.send(worker, ToWorker::Inquire(asked, membership));
                }
            }
        }
    }

    /// Keeps our messages in order with the broker's: a pool's slot is reused only after its `Forget`.
    fn send(&mut self, to: WorkerId, message: ToWorker) {
        if to.is_abroad() {
            return self.send_abroad(to, message);
        }
        self.collect_orders();
        self.mail.push_back((to, message));
    }

    fn collect_orders(&mut self) {
        while let Some((worker, pool, order)) = self.broker.poll_order() {
            self.mail.push_back((worker, ToWorker::Order(pool, order)));
        }
    }

    fn broadcast(&mut self, message: impl Fn() -> ToWorker) {
        (0..self.workers).for_each(|id| self.send(WorkerId(id), message()));
    }

    /// Puts the configuration, and the terms that the broker has just sent, into effect on every worker.
    fn enforce(&mut self, now: Instant) {
        self.broker.review_watches(now);
        self.pass_on_fates();
        let authenticator = self.authenticator.clone();
        self.broadcast(|| ToWorker::Enforce(authenticator.clone()));
        self.balance(now);
        self.broker.review_revised(now);
        self.tend_fleet(now);
    }

    pub fn handle_timeout(&mut self, now: Instant) {
        if self.fleet.as_ref().and_then(|fleet| fleet.next_deadline()).is_some_and(|deadline| deadline <= now)
        {
            self.balance(now);
            self.broker.review_revised(now);
        }
        if !std::mem::replace(&mut self.has_started, true) {
            self.broker.reconfigure(self.config.clone(), self.workers);
            self.enforce(now);
        }
        self.time_shutdown(now);
        self.broker.handle_timeout(now);
        self.refresh_names(now);
        self.mind_hosts(now);
        self.time_surveys(now);
        self.tend_succession(now);
    }

    pub fn poll_request(&mut self) -> Option<NodeRequest> {
        self.requests.pop_front()
    }

    pub fn config(&self) -> &Arc<Config> {
        &self.config
    }

    pub fn poll_mail(&mut self) -> Option<(WorkerId, WorkerMail)> {
        self.collect_orders();
        self.mail.pop_front().map(|(to, message)| (to, WorkerMail(message)))
    }

    pub fn next_deadline(&self) -> Option<Instant> {
        let start = (!self.has_started || self.broker.needs_minding()).then_some(Instant::ORIGIN);
        [
            self.fleet.as_ref().and_then(|fleet| fleet.next_deadline()),
            self.broker.next_deadline(),
            self.names.next_deadline(),
            self.shutdown_step,
            self.succession.next_deadline(),
            self.surveys.next_deadline(&self.config),
        ]
        .into_iter()
        .fold(start, earliest)
    }

    pub fn marks(&self) -> &Marks {
        &self.marks
    }

    pub fn clients(&self) -> usize {
        self.headcount.clients()
    }

    pub fn permits(&self) -> usize {
        self.broker.permits()
    }

    pub fn limit_checks(&self) -> u64 {
        self.broker.budget().checks()
    }

    /// It remembers no client, pool or limit.
    pub fn is_empty(&self) -> bool {
        self.directory.len() == 0 && self.broker.is_empty() && self.inquiries.is_empty()
    }
}
