//! Promise 5: no transaction, setting, lock or object crosses from one client to another.

use std::time::Duration;

use super::{Judge, Promise};
use crate::postgres::{
    HIDDEN_SETTING, Holding, Holdings, ROLES, SessionData, SessionId, Settings, Statement, Tag,
};
use crate::scenario::Scenario;
use crate::trace::Party;
use crate::wire::Message;

/// The first [`ALWAYS_WATCHED`] of them follow a client whatever `session_state` says.
const WATCHED: [&str; 15] = [
    "application_name",
    "client_encoding",
    "DateStyle",
    "TimeZone",
    "standard_conforming_strings",
    "IntervalStyle",
    "search_path",
    "extra_float_digits",
    "ignore_system_indexes",
    "session_authorization",
    "is_superuser",
    "role",
    "session_replication_role",
    "app.tenant",
    "app.region",
];

const ALWAYS_WATCHED: usize = 9;
/// Places in [`WATCHED`].
const REPORTED: [usize; 8] = [0, 1, 2, 3, 4, 5, 9, 10];

type Verdict = Result<(), &'static str>;

/// What is promised of the state that `session_state` is about.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub(super) enum Standard {
    Nothing,
    /// A client may lose its own, but gets none of another's.
    NoForeign,
    Exact,
}

impl Standard {
    pub(super) fn of(scenario: &Scenario) -> Self {
        match (scenario.follows_state(), scenario.cleans_on_handover()) {
            (true, _) => Self::Exact,
            (false, true) => Self::NoForeign,
            (false, false) => Self::Nothing,
        }
    }

    fn names(self, needed: Self) -> &'static [&'static str] {
        if self >= needed { &WATCHED } else { &WATCHED[..ALWAYS_WATCHED] }
    }
}

/// A database may force another user on its clients, so all that can log in count as one.
fn normalised<'a>(name: &str, value: &'a str) -> &'a str {
    if name == "session_authorization" && !ROLES.contains(&value) { "" } else { value }
}

fn value_in<'a>(settings: &'a Settings, name: &str) -> &'a str {
    normalised(name, settings.get(name).expect("the model has every watched setting"))
}

/// The state that a client has asked for itself.
pub(super) struct OwnState {
    standard: Standard,
    /// `None` if it asked for an invalid setting.
    pub(super) startup: Option<Settings>,
    set: Vec<(String, String)>,
    acquired: Vec<Holding>,
    /// What a connection of its own would have, after the replies that it has heard.
    own: SessionData,
    /// The last settings that were found equal to `own`, unless that has changed since.
    confirmed: Option<Settings>,
    /// It has changed its state in the transaction that is under way.
    is_changing: bool,
    /// That transaction can only be rolled back, in whole or to a savepoint.
    has_failed: bool,
    /// As [`WATCHED`].
    told: [Option<String>; WATCHED.len()],
    /// The last settings that were found to be its own.
    approved: Option<Settings>,
}

impl OwnState {
    pub(super) fn new(standard: Standard, startup: Option<Settings>) -> Self {
        Self {
            standard,
            own: SessionData::new(startup.clone().unwrap_or_else(|| Settings::defaults(""))),
            confirmed: None,
            is_changing: false,
            has_failed: false,
            startup,
            set: Vec::new(),
            acquired: Vec::new(),
            told: Default::default(),
            approved: None,
        }
    }

    pub(super) fn allow(&mut self, statement: &Statement) {
        match statement {
            Statement::Set { name, value }
            | Statement::SetLocal { name, value }
            | Statement::SetConfig { name, value, .. } => {
                self.set.push((name.clone(), value.clone()));
                self.set.extend(ROLES.contains(&&**value).then(|| ("is_superuser".into(), "off".into())));
            }
            &Statement::Acquire(holding) => self.acquired.push(holding),
            Statement::LockInBlock => self.acquired.push(Holding::AdvisoryLock),
            _ => {}
        }
    }

    pub(super) fn zone(&self) -> &str {
        self.own.current().time_zone()
    }

    pub(super) fn holdings(&self) -> Holdings {
        self.own.holdings()
    }

    pub(super) fn is_foreign(&self, holding: Holding) -> bool {
        self.standard >= Standard::NoForeign && !self.acquired.contains(&holding)
    }

    /// The client has heard of the end of a statement that began with these.
    pub(super) fn judge_holdings(&self, holdings: Holdings) -> Verdict {
        match self.standard < Standard::Exact || holdings == self.holdings() {
            true => Ok(()),
            false => Err("for a statement that ran with other locks or objects than its client has"),
        }
    }

    /// The client has heard that a statement, which began under `settings`, is complete.
    pub(super) fn ran(&mut self, statement: Option<&Statement>, settings: Settings) -> Verdict {
        if self.confirmed.as_ref() != Some(&settings) {
            let differs = |name: &&str| value_in(&settings, name) != value_in(self.own.current(), name);
            if settings != *self.own.current() && self.standard.names(Standard::Exact).iter().any(differs) {
                return Err(
                    "for a statement that ran under other settings than a connection of its own would have",
                );
            }
            self.confirmed = Some(settings);
        }
        let own = &mut self.own;
        let depth_of = |name| own.depth_of(name).ok_or("for a savepoint that it had not made");
        match statement {
            Some(Statement::Set { name, value }) => own.follow(name, Some(value), false),
            Some(Statement::SetLocal { name, value }) => own.follow(name, Some(value), true),
            Some(Statement::SetConfig { name, value, is_local, .. }) => {
                own.follow(name, Some(value), *is_local)
            }
            Some(Statement::Reset { name }) => own.follow(name, None, false),
            Some(Statement::ResetAll) => own.reset_all(),
            Some(Statement::DiscardAll) => own.discard_all(),
            Some(&Statement::Acquire(holding)) => own.acquire(holding),
            Some(Statement::LockInBlock) => own.acquire(Holding::AdvisoryLock),
            Some(&Statement::Release(holding)) => own.release(holding),
            Some(Statement::DeallocateAll) => own.release(Holding::SqlPrepare),
            Some(Statement::Savepoint(name)) => own.save(name),
            Some(Statement::ReleaseSavepoint(name)) => own.forget_savepoints(depth_of(name)?),
            Some(Statement::RollbackTo(name)) => {
                own.forget_savepoints(depth_of(name)? + 1);
                own.undo_latest();
                self.has_failed = false;
            }
            Some(Statement::Rollback) if self.is_changing => own.roll_back(),
            _ => return Ok(()),
        }
        (self.confirmed, self.is_changing) = (None, true);
        Ok(())
    }

    /// ErrorResponse.
    pub(super) fn failed(&mut self) {
        if self.is_changing {
            self.own.undo_latest();
            (self.confirmed, self.has_failed) = (None, true);
        }
    }

    /// ReadyForQuery.
    pub(super) fn ready(&mut self, status: u8) -> Verdict {
        if !self.is_changing {
            return Ok(());
        }
        if status == b'I' {
            if self.has_failed {
                self.own.roll_back()
            } else {
                self.own.commit()
            }
            (self.confirmed, self.is_changing, self.has_failed) = (None, false, false);
        }
        let names = self.standard.names(Standard::Exact);
        let mut reported = REPORTED.iter().filter_map(|&place| names.get(place));
        reported.try_for_each(|name| self.judge_read(name, Some(value_in(self.own.current(), name))))
    }

    pub(super) fn judge_read(&self, name: &str, value: Option<&str>) -> Verdict {
        match place_of(name).and_then(|place| self.told[place].as_deref()) == value {
            true => Ok(()),
            false => Err("and had not been told its true settings"),
        }
    }

    fn foreign<'a>(&self, client: u32, settings: &'a Settings) -> Option<(&'static str, &'a str)> {
        if self.startup.as_ref() == Some(settings) {
            return None;
        }
        let mut values =
            self.standard.names(Standard::NoForeign).iter().map(|&name| (name, value_in(settings, name)));
        let hidden = value_in(settings, HIDDEN_SETTING);
        let hidden = Tag::find(hidden).filter(|tag| tag.client != client).map(|_| (HIDDEN_SETTING, hidden));
        hidden.or(values.find(|&(name, value)| {
            self.startup.as_ref().map(|startup| value_in(startup, name)) != Some(value)
                && !self.set.iter().any(|set| (&*set.0, &*set.1) == (name, value))
        }))
    }
}

fn place_of(name: &str) -> Option<usize> {
    WATCHED.iter().position(|watched| *watched == name)
}

impl Judge {
    pub(super) fn judge_isolation(
        &mut self,
        now: Duration,
        session: SessionId,
        tag: Tag,
        joined: Option<Tag>,
        settings: &Settings,
    ) {
        let (client, backend) = (Party::Client(tag.client), Party::Backend(session.0));
        if let Some(opener) = joined.filter(|opener| opener.client != tag.client) {
            let involved = [client, backend, Party::Client(opener.client)];
            self.accuse(
                now,
                Promise::Isolation,
                &involved,
                format_args!("{tag} ran in the transaction that {opener} began"),
            );
        }
        self.statement(tag).into_iter().for_each(|statement| statement.ran_under = Some(settings.clone()));
        let state = &mut self.client(tag.client).state;
        if state.approved.as_ref() == Some(settings) {
            return;
        }
        state.approved = Some(settings.clone());
        if let Some((name, value)) = state.foreign(tag.client, settings) {
            let what = format_args!("{tag} ran with {name} = {value:?}, which its client never asked for");
            self.accuse(now, Promise::Isolation, &[client, backend], what);
        }
    }

    pub(super) fn note_setting(&mut self, id: u32, message: Message<'_>) {
        if let Some((name, value)) = message.parameter_status()
            && let Some(place) = place_of(name)
        {
            self.client(id).state.told[place] = Some(normalised(name, value).into());
        }
    }

    pub(super) fn judge_replication(&mut self, now: Duration, session: SessionId, tag: Tag) {
        let wants_replication = self.client(tag.client).replication.is_some();
        let Some(backend) = self.backends.get_mut(&session) else { return };
        let last = backend.last_client.replace(tag.client).unwrap_or(tag.client);
        let how = match (backend.is_replication, wants_replication) {
            (false, true) => "is a replication client's, and ran on an ordinary connection",
            (true, false) => "ran on a replication connection",
            (true, true) if last != tag.client => "ran on another client's replication connection",
            _ => return,
        };
        let involved = [Party::Client(tag.client), Party::Client(last), Party::Backend(session.0)];
        self.accuse(now, Promise::Isolation, &involved, format_args!("{tag} {how}"));
    }
}
