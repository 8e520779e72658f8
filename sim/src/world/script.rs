//! What a client is going to send, and what it expects back.

use std::collections::VecDeque;
use std::time::Duration;

use pgshoal_core::config::PoolMode;

use crate::postgres::{ECHO_FUNCTION_OID, Statement, Tag};
use crate::rng::Rng;
use crate::scenario::micros;
use crate::wire::{self, Target};

/// Long enough that only a cancel explains an early end.
pub(super) const LONG_SLEEP: Duration = Duration::from_millis(120);
/// Well above what the pooler may buffer for one connection.
const FLOOD_BYTES: u32 = 120_000;
pub(super) const CHANNEL: &str = "news";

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

/// What one ReadyForQuery ends: a Query, a batch or a FunctionCall.
#[derive(Debug)]
pub(super) struct Request {
    pub(super) statements: Vec<(Statement, u32)>,
    pub(super) is_batch: bool,
    /// Its COPY has a Sync on each side of the data, and if it fails both may be answered.
    pub(super) has_two_syncs: bool,
    pub(super) sends_copy_fail: bool,
    /// It is longer than what the pooler reads ahead.
    pub(super) is_flood: bool,
}

/// The BEGIN that a statement was planned under.
pub(super) type Planned = Option<u32>;

/// Which kinds of work an application does. Most are off in any one run, which makes the rest dense.
#[derive(Clone, Debug)]
pub(super) struct Habits {
    pub(super) extended: f64,
    pub(super) blocks: f64,
    pub(super) errors: f64,
    pub(super) settings: f64,
    pub(super) sleeps: f64,
    pub(super) cancels: f64,
    pub(super) copies: f64,
    pub(super) pipelines: f64,
    pub(super) stalls: f64,
    pub(super) floods: f64,
    pub(super) vanishes: f64,
    pub(super) babbles: f64,
    pub(super) leaves: f64,
}

impl Habits {
    pub(super) fn generate(rng: &mut Rng, is_orderly: bool) -> Self {
        // Applications that only ask and wait are the bystanders whom the others must not harm.
        let boldness = if rng.chance(0.35) { 0.0 } else { 1.0 };
        let mut habit = |share: f64, most: f64| {
            if rng.chance(share * boldness) { most * rng.range(2..11) as f64 / 10.0 } else { 0.0 }
        };
        let mut habits = Self {
            extended: habit(0.6, 1.0),
            blocks: habit(0.6, 0.3),
            errors: habit(0.4, 0.2),
            settings: habit(0.2, 0.12),
            sleeps: habit(0.5, if is_orderly { 0.6 } else { 0.15 }),
            cancels: habit(0.65, 0.2),
            leaves: habit(0.7, 0.05),
            ..Self::tame()
        };
        if !is_orderly {
            (habits.copies, habits.pipelines, habits.stalls) =
                (habit(0.25, 0.2), habit(0.4, 0.9), habit(0.25, 0.1));
            (habits.floods, habits.vanishes, habits.babbles) =
                (habit(0.04, 0.03), habit(0.5, 0.12), habit(0.15, 0.05));
        }
        habits
    }

    pub(super) fn tame() -> Self {
        let [extended, blocks, errors, settings, sleeps, cancels, copies] = [0.0; 7];
        let [pipelines, stalls, floods, vanishes, babbles, leaves] = [0.0; 6];
        Self {
            extended,
            blocks,
            errors,
            settings,
            sleeps,
            cancels,
            copies,
            pipelines,
            stalls,
            floods,
            vanishes,
            babbles,
            leaves,
        }
    }
}

/// Writes one client's steps, a transaction at a time.
pub(super) struct Author {
    pub(super) steps: VecDeque<Step>,
    /// Statements that the checkers have not been told of.
    pub(super) planned: Vec<Planned>,
    pub(super) habits: Habits,
    client: u32,
    next_statement: u32,
    mode: PoolMode,
    /// Its server is its own and is reset afterwards, so any setting may be changed.
    owns_its_session: bool,
    is_orderly: bool,
    block: Option<u32>,
    writes: Vec<u32>,
}

impl Author {
    pub(super) fn new(client: u32, habits: Habits, mode: PoolMode, is_reset: bool, is_orderly: bool) -> Self {
        let (steps, planned, writes) = Default::default();
        let owns_its_session = mode == PoolMode::Session && is_reset;
        Self {
            steps,
            planned,
            habits,
            client,
            next_statement: 0,
            mode,
            owns_its_session,
            is_orderly,
            block: None,
            writes,
        }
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
        let wants_cancel = rng.chance(self.habits.cancels);
        if wants_cancel {
            let latest = *rng.pick(&[300, 1500, 6000]);
            self.steps.push_back(Step::Cancel(rng.duration(&micros(0..latest))));
        }
        if rng.chance(self.habits.stalls) {
            self.steps.push_back(Step::StopReading(rng.duration(&micros(0..20_000))));
        }
        let is_pipelined = rng.chance(self.habits.pipelines);
        let blocks = self.habits.blocks * if self.mode == PoolMode::Statement { 0.1 } else { 1.0 };
        if wants_cancel && rng.chance(0.06) {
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
        if rng.chance(self.habits.copies) {
            self.copy_in(rng);
        } else if rng.chance(self.habits.settings) {
            let statement = self.setting(rng);
            self.request(rng, vec![statement]);
        } else if rng.chance(self.habits.extended / 30.0) {
            let number = self.number();
            self.expect(vec![(Statement::Echo, number)], false, false);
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
            3 => Statement::Notify { channel: CHANNEL.into() },
            4..16 => Statement::Write,
            _ => Statement::Echo,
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
            7 if !self.is_orderly && (self.owns_its_session || self.mode != PoolMode::Session) => {
                Statement::Listen { channel: CHANNEL.into() }
            }
            8..11 if self.owns_its_session => {
                Statement::Set { name: "search_path".into(), value: format!("c{}", self.client) }
            }
            _ => Statement::ReadSetting { name },
        }
    }

    fn expect(&mut self, statements: Vec<(Statement, u32)>, is_batch: bool, is_flood: bool) {
        let request =
            Request { statements, is_batch, has_two_syncs: false, sends_copy_fail: false, is_flood };
        self.steps.push_back(Step::Expect(request));
    }

    fn request(&mut self, rng: &mut Rng, statements: Vec<Statement>) {
        let statements: Vec<_> = statements.into_iter().map(|statement| (statement, self.number())).collect();
        let is_write =
            |statement: &Statement| matches!(statement, Statement::Write | Statement::WriteFailingAtCommit);
        self.writes
            .extend(statements.iter().filter(|(statement, _)| is_write(statement)).map(|(_, number)| number));
        let (first, is_batch) = (statements[0].0.clone(), rng.chance(self.habits.extended));
        let mut bytes = Vec::with_capacity(128);
        if is_batch {
            for (statement, number) in &statements {
                encode_execution(&mut bytes, &statement.to_sql(self.tag(*number)), rng.chance(0.3));
            }
        } else {
            let mut sql =
                Statement::join(statements.iter().map(|(statement, number)| (statement, self.tag(*number))));
            if rng.chance(self.habits.floods) {
                sql.push_str(&" ".repeat(FLOOD_BYTES as usize));
            }
            wire::query(&mut bytes, &sql);
        }
        self.expect(statements, is_batch, bytes.len() > FLOOD_BYTES as usize);
        self.steps.push_back(Step::Send(bytes));
        match first {
            Statement::Commit => self.commit(),
            Statement::Rollback => self.writes.clear(),
            _ => {}
        }
        if is_batch {
            self.end_batch(rng, first == Statement::RuntimeError);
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

    fn copy_in(&mut self, rng: &mut Rng) {
        let statement = if rng.chance(0.2) { Statement::CopyInFailingEarly } else { Statement::CopyIn };
        let (number, is_batch, sends_copy_fail) = (self.number(), rng.chance(0.5), rng.chance(0.15));
        let sql = statement.to_sql(self.tag(number));
        let statements = vec![(statement, number)];
        self.steps.push_back(Step::Expect(Request {
            statements,
            is_batch,
            has_two_syncs: is_batch,
            sends_copy_fail,
            is_flood: false,
        }));
        match is_batch {
            // As libpq does.
            true => self.send(|out| {
                encode_execution(out, &sql, true);
                wire::sync(out);
            }),
            false => self.send(|out| wire::query(out, &sql)),
        }
        if rng.chance(0.6) {
            self.steps.push_back(Step::AwaitCopyIn);
        }
        for _ in 0..rng.below(4) {
            let row = self.number();
            self.writes.push(row);
            let line = if rng.chance(0.1) { "bad\n".to_owned() } else { format!("{}\n", self.tag(row)) };
            self.send(|out| wire::copy_data(out, line.as_bytes()));
            self.maybe_stall(rng);
        }
        self.send(|out| if sends_copy_fail { wire::copy_fail(out, "no") } else { wire::copy_done(out) });
        if is_batch {
            self.send(wire::sync);
        }
        self.steps.push_back(Step::EndOfCopy);
        if self.block.is_none() {
            self.commit();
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

fn encode_execution(out: &mut Vec<u8>, sql: &str, describes: bool) {
    wire::parse(out, "", sql);
    wire::bind(out, "", "", &[]);
    if describes {
        wire::describe(out, Target::Portal, "");
    }
    wire::execute(out, "", 0);
}
