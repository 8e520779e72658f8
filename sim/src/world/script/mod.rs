//! What a client is going to send, and what it expects back.

mod copy;
mod habits;
mod prepared;
mod request;
mod state;

use std::collections::VecDeque;
use std::time::Duration;

pub(super) use habits::Habits;
use pgshoal_core::config::PoolMode;
pub(super) use prepared::LONG_PADDING;
pub(super) use request::{Form, NAMES, Part, Request, Text};

use crate::postgres::{ECHO_FUNCTION_OID, Holding, Statement, Tag};
use crate::rng::Rng;
use crate::scenario::micros;
use crate::wire;

/// Long enough that only a cancel explains an early end.
pub(super) const LONG_SLEEP: Duration = Duration::from_millis(120);
/// Well above what the pooler may buffer for one connection.
const FLOOD_BYTES: u32 = 120_000;
const READ_AHEAD_BYTES: usize = 16 * 1024;
const CHANNELS: [&str; 2] = ["news", "sport"];

/// Canonical values, so that a client can know what it has set.
const REPORTED: &[(&str, &[&str])] = &[
    ("application_name", &["report", "it's"]),
    ("client_encoding", &["LATIN1", "UTF8"]),
    ("DateStyle", &["German, DMY", "SQL, YMD"]),
    ("TimeZone", &["Europe/Berlin", "GMT", "UTC"]),
    ("standard_conforming_strings", &["off", "on"]),
    ("IntervalStyle", &["iso_8601", "postgres"]),
];

#[derive(Debug)]
pub(super) enum Step {
    Send(Vec<u8>),
    /// Replies are due for what is sent next.
    Expect(Request),
    /// What has been sent by now would commit these writes on PostgreSQL.
    Commits(Vec<u32>),
    AwaitReplies,
    /// The steps up to `EndOfCopy` are dropped if the COPY fails to start.
    AwaitCopyIn,
    EndOfCopy,
    Pause(Duration),
    /// Sends a cancel this much later, whatever is going on then.
    Cancel(Duration),
    StopReading(Duration),
    /// Replies are not checked from here on, except that they must not be someone else's.
    Babble(Vec<u8>),
    Goodbye,
    Vanish,
}

/// The BEGIN that a statement was planned under.
pub(super) type Planned = Option<u32>;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Replication {
    Physical,
    Logical,
}

/// What a client may count on.
#[derive(Clone, Copy)]
pub(super) struct Terms {
    pub(super) mode: PoolMode,
    /// Its server is its own and is reset afterwards, so any setting may be changed.
    pub(super) owns_its_session: bool,
    pub(super) keeps_statements: bool,
    /// It may leave state that only `session_state` would keep from others, which the checkers then allow for.
    pub(super) may_leave_state: bool,
    /// All its settings stay its own.
    pub(super) keeps_state: bool,
    /// Its server is cleaned of whatever a function has set.
    pub(super) hides_state: bool,
    /// Its server is closed after a LOAD.
    pub(super) may_load: bool,
    pub(super) replication: Option<Replication>,
}

/// Writes one client's steps, a transaction at a time.
pub(super) struct Author {
    pub(super) steps: VecDeque<Step>,
    /// Statements that the checkers have not been told of.
    pub(super) planned: Vec<Planned>,
    pub(super) habits: Habits,
    client: u32,
    next_statement: u32,
    terms: Terms,
    is_orderly: bool,
    block: Option<u32>,
    writes: Vec<u32>,
    /// By name, as far as it knows.
    is_prepared: [bool; NAMES.len()],
    held: Vec<Holding>,
}

impl Author {
    pub(super) fn new(client: u32, habits: Habits, is_orderly: bool) -> Self {
        let terms = Terms {
            mode: PoolMode::Transaction,
            owns_its_session: false,
            keeps_statements: false,
            may_leave_state: false,
            keeps_state: false,
            hides_state: false,
            may_load: false,
            replication: None,
        };
        let (steps, planned, writes, is_prepared, held) = Default::default();
        Self {
            steps,
            planned,
            habits,
            client,
            next_statement: 0,
            terms,
            is_orderly,
            block: None,
            writes,
            is_prepared,
            held,
        }
    }

    /// At the greeting, since a reload during the login may change them.
    pub(super) fn take_terms(&mut self, terms: Terms) {
        let habits = &mut self.habits;
        if terms.replication.is_some() {
            (habits.extended, habits.copies) = (0.0, 0.0);
            habits.state = Default::default();
        }
        if terms.replication.is_some() || !terms.keeps_statements {
            habits.prepares = 0.0;
        }
        if terms.mode == PoolMode::Session {
            habits.leaves += 0.2;
        }
        self.terms = terms;
    }

    fn number(&mut self) -> u32 {
        self.planned.push(self.block);
        self.next_statement += 1;
        self.next_statement - 1
    }

    fn tag(&self, request: u32) -> Tag {
        Tag { client: self.client, request }
    }

    fn send(&mut self, encode: impl FnOnce(&mut Vec<u8>)) {
        if !matches!(self.steps.back(), Some(Step::Send(_))) {
            self.steps.push_back(Step::Send(Vec::with_capacity(128)));
        }
        let Some(Step::Send(bytes)) = self.steps.back_mut() else { unreachable!() };
        encode(bytes);
    }

    pub(super) fn transaction(&mut self, rng: &mut Rng) {
        if rng.chance(self.habits.babbles) {
            return self.babble(rng);
        }
        if self.terms.replication.is_none() && rng.chance(self.habits.vanishes / 100.0) {
            return self.abandon_pipeline(rng);
        }
        let wants_cancel = rng.chance(self.habits.cancels);
        if wants_cancel {
            let latest = *rng.pick(&[300, 1500, 6000]);
            self.steps.push_back(Step::Cancel(rng.duration(&micros(0..latest))));
        }
        if rng.chance(self.habits.stalls) {
            self.steps.push_back(Step::StopReading(rng.duration(&micros(0..20_000))));
        }
        let is_pipelined = rng.chance(self.habits.pipelines);
        let blocks = self.habits.blocks * if self.terms.mode == PoolMode::Statement { 0.1 } else { 1.0 };
        if self.terms.replication.is_some_and(|kind| kind == Replication::Physical || rng.chance(0.3)) {
            self.stream(rng);
        } else if wants_cancel && rng.chance(0.06) {
            self.steps.push_back(Step::Cancel(rng.duration(&micros(2000..12_000))));
            self.request(rng, vec![Statement::Sleep(LONG_SLEEP)]);
        } else if rng.chance(blocks) {
            self.block(rng, is_pipelined);
        } else {
            self.work(rng);
        }
        if wants_cancel && rng.chance(self.habits.vanishes * 2.0) {
            // As pgx does on a timeout: it cancels, and closes at once.
            self.steps.extend([
                Step::Pause(rng.duration(&micros(0..500))),
                Step::Cancel(Duration::ZERO),
                Step::Pause(Duration::from_micros(1)),
                Step::Vanish,
            ]);
        } else if !is_pipelined {
            self.steps.push_back(Step::AwaitReplies);
        }
    }

    /// PostgreSQL would never start the second request.
    fn abandon_pipeline(&mut self, rng: &mut Rng) {
        self.request(rng, vec![Statement::Sleep(LONG_SLEEP / 4)]);
        self.request(rng, vec![Statement::Write]);
        self.steps.extend([Step::Pause(rng.duration(&micros(0..2000))), Step::Vanish]);
    }

    fn block(&mut self, rng: &mut Rng, is_pipelined: bool) {
        let begin = self.next_statement;
        self.request(rng, vec![Statement::Begin]);
        self.block = Some(begin);
        for step in (0..rng.range(2..4)).rev() {
            if !is_pipelined {
                self.steps.push_back(Step::AwaitReplies);
            }
            self.maybe_stall(rng);
            match step {
                0 => {
                    let end = if rng.chance(0.7) { Statement::Commit } else { Statement::Rollback };
                    self.request(rng, vec![end]);
                }
                _ if rng.chance(self.habits.state.nests) => self.nest(rng, is_pipelined),
                _ => self.work(rng),
            }
        }
        self.block = None;
    }

    fn maybe_stall(&mut self, rng: &mut Rng) {
        if rng.chance(self.habits.stalls + self.habits.vanishes) {
            let vanishes = rng.chance(self.habits.vanishes / (self.habits.stalls + self.habits.vanishes));
            self.steps.push_back(Step::Pause(rng.duration(&micros(0..5000))));
            self.steps.extend(vanishes.then_some(Step::Vanish));
        }
    }

    fn work(&mut self, rng: &mut Rng) {
        if self.leave_state(rng) {
            return;
        }
        if rng.chance(self.habits.copies) {
            self.copy_in(rng);
        } else if rng.chance(self.habits.settings) {
            self.change_setting(rng);
        } else if rng.chance(self.habits.prepares) {
            self.use_statements(rng);
        } else if rng.chance(self.habits.extended / 30.0) {
            let number = self.number();
            let request = Request::new(Form::FunctionCall, vec![Part::Run(Statement::Echo, number)]);
            self.steps.push_back(Step::Expect(request));
            let text = self.tag(number).to_string();
            self.send(|out| wire::function_call(out, ECHO_FUNCTION_OID, &[Some(&text)]));
        } else {
            let statements = (0..*rng.pick(&[1, 1, 1, 1, 1, 1, 2, 3])).map(|_| self.statement(rng)).collect();
            self.request(rng, statements);
        }
    }

    fn statement(&mut self, rng: &mut Rng) -> Statement {
        if rng.chance(self.habits.errors) {
            return rng
                .pick(&[Statement::RuntimeError, Statement::SyntaxError, Statement::WriteFailingAtCommit])
                .clone();
        } else if rng.chance(self.habits.sleeps) {
            let longest = *rng.pick(if self.is_orderly { &[1000, 3000, 25_000] } else { &[500, 2000, 6000] });
            let is_long = !self.is_orderly && rng.chance(self.habits.vanishes);
            return Statement::Sleep(if is_long { LONG_SLEEP } else { rng.duration(&micros(0..longest)) });
        } else if rng.chance(self.habits.floods) {
            let bytes = *rng.pick(&[1000, FLOOD_BYTES]);
            self.steps.push_back(Step::StopReading(rng.duration(&micros(20_000..60_000))));
            return Statement::Rows { count: FLOOD_BYTES / bytes, bytes };
        }
        match rng.below(40) {
            0 => Statement::Rows { count: rng.below(6) as u32, bytes: rng.range(20..600) as u32 },
            1 => Statement::CopyOut { count: rng.below(4) as u32, bytes: rng.range(20..100) as u32 },
            2 => Statement::Notice,
            3 => Statement::Notify { channel: CHANNELS[0].into() },
            4..16 => Statement::Write,
            _ => Statement::Echo,
        }
    }

    fn change_setting(&mut self, rng: &mut Rng) {
        let statement = self.setting(rng);
        let is_reset =
            matches!(statement, Statement::Reset { .. } | Statement::ResetAll | Statement::DiscardAll);
        if is_reset && rng.chance(self.habits.extended / 2.0) {
            // Not in a Query, whose rest runs under the server's defaults.
            let statements = [self.statement(rng), statement, self.statement(rng)];
            let parts = statements
                .into_iter()
                .skip(rng.below(2) as usize)
                .map(|it| Part::Run(it, self.number()))
                .collect();
            return self.send_request(rng, Form::Batch, parts);
        }
        self.request(rng, vec![statement]);
        if is_reset && !self.is_orderly && rng.chance(0.5) {
            let next = self.statement(rng);
            self.request(rng, vec![next]);
        }
    }

    fn setting(&mut self, rng: &mut Rng) -> Statement {
        let (name, values) = *rng.pick(REPORTED);
        let (name, value) = (name.to_owned(), (*rng.pick(values)).to_owned());
        match rng.below(14) {
            0..4 => Statement::Set { name, value },
            4 if self.block.is_some() => Statement::SetLocal { name, value },
            5 => Statement::Reset { name },
            6 => rng.pick(&[Statement::ResetAll, Statement::DiscardAll]).clone(),
            7 if !self.is_orderly
                && (self.terms.owns_its_session || self.terms.mode != PoolMode::Session) =>
            {
                Statement::Listen { channel: CHANNELS[0].into() }
            }
            8..11 if self.terms.owns_its_session => {
                Statement::Set { name: "search_path".into(), value: format!("c{}", self.client) }
            }
            _ => Statement::ReadSetting { name },
        }
    }

    fn request(&mut self, rng: &mut Rng, statements: Vec<Statement>) {
        let parts = statements.into_iter().map(|statement| Part::Run(statement, self.number())).collect();
        let form = if rng.chance(self.habits.extended) { Form::Batch } else { Form::Query };
        self.send_request(rng, form, parts);
    }

    fn send_request(&mut self, rng: &mut Rng, form: Form, parts: Vec<Part>) {
        let may_write = |part: &&Part| {
            matches!(
                part,
                Part::Run(Statement::Write | Statement::WriteFailingAtCommit, _) | Part::Execute(..)
            )
        };
        self.writes.extend(parts.iter().filter(may_write).filter_map(Part::number));
        self.is_prepared[0] &= parts.iter().all(|part| part.statement().is_none());
        let first = parts[0].statement().cloned();
        let mut bytes = Vec::with_capacity(128);
        if form == Form::Batch {
            parts.iter().for_each(|part| part.encode(&mut bytes, self.client, rng.chance(0.3)));
        } else {
            let mut sql = Statement::join(
                parts.iter().filter_map(|part| Some((part.statement()?, self.tag(part.number()?)))),
            );
            if rng.chance(self.habits.floods) {
                sql.push_str(&" ".repeat(FLOOD_BYTES as usize));
            }
            wire::query(&mut bytes, &sql);
        }
        let is_flood = bytes.len() > READ_AHEAD_BYTES;
        self.steps
            .extend([Step::Expect(Request { is_flood, ..Request::new(form, parts) }), Step::Send(bytes)]);
        match first {
            Some(Statement::Commit) => self.commit(),
            Some(Statement::Rollback) => self.writes.clear(),
            _ => {}
        }
        if form == Form::Batch {
            self.end_batch(rng, first == Some(Statement::RuntimeError));
        }
        if self.block.is_none() {
            self.commit();
        }
    }

    fn end_batch(&mut self, rng: &mut Rng, is_bound_to_fail: bool) {
        if !self.is_orderly && rng.chance(0.2) {
            self.send(wire::flush);
            self.maybe_stall(rng);
        }
        if is_bound_to_fail && !self.is_orderly && rng.chance(0.2) {
            // The server skips even a Query on its way to Sync. It is never allowed to commit.
            let number = self.number();
            let sql = Statement::Write.to_sql(self.tag(number));
            self.send(|out| wire::query(out, &sql));
        }
        self.send(wire::sync);
    }

    fn commit(&mut self) {
        if !self.writes.is_empty() {
            self.steps.push_back(Step::Commits(std::mem::take(&mut self.writes)));
        }
    }

    fn babble(&mut self, rng: &mut Rng) {
        let mut bytes = Vec::new();
        for _ in 0..rng.range(1..4) {
            let noise: Vec<_> = (0..rng.below(12)).map(|_| rng.u64() as u8).collect();
            match rng.below(4) {
                0 => bytes.extend(noise),
                1 => bytes.extend([b'Q', *rng.pick(&[0, 0, 0x40, 0x80]), 0, 0, rng.below(5) as u8]),
                _ => wire::message(&mut bytes, *rng.pick(b"QPBEDCFHSdcfpZ"), |body| body.bytes(&noise)),
            }
        }
        self.steps.extend([Step::Babble(bytes), Step::Pause(rng.duration(&micros(0..4000))), Step::Vanish]);
    }
}
