//! What a monitor asks of its server. Any role may ask it.

use std::borrow::Cow;
use std::str::FromStr;
use std::time::Duration;

use crate::config::{Address, WatchRules};
use crate::time::Instant;
use crate::wire::{ErrorResponse, Reader};

/// Every name is qualified, so that nothing on a borrowed login's `search_path` can stand in for it.
pub mod sql {
    /// A role's own read-only default says nothing of the server.
    macro_rules! role {
        () => {
            "SELECT pg_catalog.pg_is_in_recovery(), \
             CASE WHEN pg_catalog.current_setting('default_transaction_read_only')::pg_catalog.bool \
             THEN NOT EXISTS (SELECT FROM pg_catalog.pg_settings \
             WHERE name OPERATOR(pg_catalog.=) 'default_transaction_read_only' \
             AND source OPERATOR(pg_catalog.~) 'user') ELSE false END"
        };
    }

    /// Asked once, since it waits while a checkpoint writes the control file.
    pub const IDENTITY: &str = "SELECT (pg_catalog.pg_control_system()).system_identifier, \
        EXTRACT(epoch FROM pg_catalog.pg_postmaster_start_time()), \
        GREATEST((pg_catalog.pg_control_checkpoint()).timeline_id, \
        (pg_catalog.pg_control_recovery()).min_recovery_end_timeline)";

    /// A primary's control file has its new timeline only after a checkpoint. The name of its WAL file has it at once.
    pub const STATE: &str = concat!(
        role!(),
        ", CASE WHEN pg_catalog.pg_is_in_recovery() \
         THEN (SELECT received_tli FROM pg_catalog.pg_stat_wal_receiver) \
         ELSE ('x' OPERATOR(pg_catalog.||) \
         pg_catalog.pg_walfile_name(pg_catalog.pg_current_wal_insert_lsn()))::pg_catalog.bit(32)::pg_catalog.int4 END, \
         pg_catalog.pg_wal_lsn_diff(CASE WHEN pg_catalog.pg_is_in_recovery() \
         THEN pg_catalog.pg_last_wal_replay_lsn() ELSE pg_catalog.pg_current_wal_flush_lsn() END, '0/0'), \
         (SELECT pg_catalog.pg_wal_lsn_diff(pg_catalog.pg_last_wal_receive_lsn(), '0/0') \
         FROM pg_catalog.pg_stat_wal_receiver), \
         EXTRACT(epoch FROM pg_catalog.now() OPERATOR(pg_catalog.-) pg_catalog.pg_last_xact_replay_timestamp())"
    );

    /// For a server that has no WAL to show.
    pub const ROLE: &str = role!();
}

/// After an error that would come again, [`sql::STATE`] is left out this often. Each try fills the server's log.
const EXAMS_WITHOUT_STATE: u32 = 1000;

/// What one server has said of itself.
#[derive(Debug, Clone, PartialEq)]
pub(crate) struct Reading {
    /// With no name left to resolve.
    pub(crate) address: Address,
    pub(crate) asked: Instant,
    pub(crate) identity: Identity,
    pub(crate) is_standby: bool,
    /// By `default_transaction_read_only`.
    pub(crate) is_read_only: bool,
    /// A standby shows it only to a member of `pg_read_all_stats`.
    pub(crate) timeline: Option<u32>,
    /// How far a primary has flushed its WAL, or a standby has replayed it.
    pub(crate) position: Option<u64>,
    /// While a WAL receiver runs.
    pub(crate) received: Option<u64>,
    /// Of the last commit that it has replayed.
    pub(crate) replay_age: Option<Duration>,
    /// What `replica_lag_query` has given.
    pub(crate) stated_lag: Option<Result<Duration, String>>,
}

#[derive(Debug, Clone, Default, PartialEq)]
pub(crate) struct Identity {
    /// The same on a primary and its standbys.
    pub(crate) system: Option<i64>,
    /// When its postmaster started.
    pub(crate) started: Option<String>,
    /// In its control file. It may be on a later one.
    pub(crate) timeline: Option<u32>,
}

/// The questions of one connection.
#[derive(Debug)]
pub(crate) struct Exam {
    address: Address,
    identity: Option<Identity>,
    exams_without_state: u32,
    asked: Instant,
    step: Step,
}

#[derive(Debug)]
enum Step {
    Identity,
    State,
    Role,
    Lag(Box<Reading>),
}

pub(crate) enum Progress {
    Ask(Cow<'static, str>),
    Done(Box<Reading>),
    Failed(ErrorResponse),
}

impl Exam {
    pub(crate) fn new(address: Address) -> Self {
        Self { address, identity: None, exams_without_state: 0, asked: Instant::ORIGIN, step: Step::Identity }
    }

    pub(crate) fn asked(&self) -> Instant {
        self.asked
    }

    /// Returns the first question.
    pub(crate) fn begin(&mut self, now: Instant) -> &'static str {
        self.asked = now;
        self.exams_without_state = self.exams_without_state.saturating_sub(1);
        let question;
        (self.step, question) = match self.identity {
            None => (Step::Identity, sql::IDENTITY),
            Some(_) if self.exams_without_state > 0 => (Step::Role, sql::ROLE),
            Some(_) => (Step::State, sql::STATE),
        };
        question
    }

    /// `answer` is the body of the last DataRow, and empty if there was none.
    pub(crate) fn advance(&mut self, answer: Result<&[u8], &ErrorResponse>, rules: &WatchRules) -> Progress {
        let row = answer.map(Row::new);
        match (std::mem::replace(&mut self.step, Step::State), row) {
            (Step::Identity, row) => {
                let read =
                    |row: Row<'_>| Identity { system: row.get(0), started: row.get(1), timeline: row.get(2) };
                self.identity = Some(row.map(read).unwrap_or_default());
                Progress::Ask(sql::STATE.into())
            }
            (Step::State, Err(error)) => {
                // A cancel, a conflict with recovery, or a lack of memory.
                let is_passing =
                    [b"57", b"40", b"53"].iter().any(|class| error.field(b'C').starts_with(*class));
                self.exams_without_state = if is_passing { 0 } else { EXAMS_WITHOUT_STATE };
                self.step = Step::Role;
                Progress::Ask(sql::ROLE.into())
            }
            (Step::Role, Err(error)) => Progress::Failed(error.clone()),
            (Step::State | Step::Role, Ok(row)) => self.take_state(&row, rules),
            (Step::Lag(mut reading), row) => {
                let lag = row.map_err(ErrorResponse::to_string).and_then(|row| {
                    row.seconds(0).ok_or_else(|| "it has returned no number of seconds".into())
                });
                reading.stated_lag = Some(lag);
                Progress::Done(reading)
            }
        }
    }

    fn take_state(&mut self, row: &Row<'_>, rules: &WatchRules) -> Progress {
        let Some((is_standby, is_read_only)) = row.flag(0).zip(row.flag(1)) else {
            let message = "the server has not said whether it is a standby";
            return Progress::Failed(ErrorResponse::new(crate::wire::sqlstate::PROTOCOL_VIOLATION, message));
        };
        let reading = Box::new(Reading {
            address: self.address.clone(),
            asked: self.asked,
            identity: self.identity.clone().unwrap_or_default(),
            is_standby,
            is_read_only,
            timeline: row.get(2).filter(|&timeline| timeline > 0),
            position: row.get(3),
            received: row.get(4),
            replay_age: row.seconds(5),
            stated_lag: None,
        });
        let Some(query) = rules.lag_query.filter(|_| is_standby) else { return Progress::Done(reading) };
        self.step = Step::Lag(reading);
        // A query that waits for a lock must not pass for a silent host.
        let patience = (rules.timeout / 2).as_millis().clamp(1, i32::MAX as u128);
        Progress::Ask(format!("SET LOCAL statement_timeout = {patience}; {query}").into())
    }

    /// What was known when the connection was lost over `replica_lag_query`.
    pub(crate) fn abandon(&mut self, reason: String) -> Option<Box<Reading>> {
        let Step::Lag(mut reading) = std::mem::replace(&mut self.step, Step::State) else { return None };
        reading.stated_lag = Some(Err(reason));
        Some(reading)
    }
}

/// The columns of a DataRow, as far as they are whole.
struct Row<'a>(Vec<Option<&'a str>>);

impl<'a> Row<'a> {
    const MAX_COLUMNS: usize = 6;
    const MAX_VALUE_BYTES: usize = 64;

    fn new(body: &'a [u8]) -> Self {
        let mut reader = Reader::new(body.get(2..).unwrap_or_default());
        let column = || match reader.u32().ok()? {
            u32::MAX => Some(None),
            length => Some(str::from_utf8(reader.bytes(length as usize).ok()?).ok()),
        };
        Self(std::iter::from_fn(column).take(Self::MAX_COLUMNS).collect())
    }

    fn get<T: FromStr>(&self, column: usize) -> Option<T> {
        self.0.get(column)?.filter(|text| text.len() <= Self::MAX_VALUE_BYTES)?.parse().ok()
    }

    fn flag(&self, column: usize) -> Option<bool> {
        self.get(column).filter(|flag| matches!(flag, 't' | 'f')).map(|flag: char| flag == 't')
    }

    /// Two clocks can differ so that it is negative.
    fn seconds(&self, column: usize) -> Option<Duration> {
        let seconds = self.get::<f64>(column).filter(|seconds| seconds.is_finite())?;
        Some(Duration::from_secs_f64(seconds.clamp(0.0, u32::MAX.into())))
    }
}
