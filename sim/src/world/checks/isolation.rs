//! Promise 5: no transaction, setting or notification crosses from one client to another.

use std::collections::BTreeMap;
use std::time::Duration;

use super::{Judge, Promise};
use crate::postgres::{SessionId, SessionSettings, Settings, Statement, Tag};
use crate::trace::Party;
use crate::wire::Message;

/// The server reports the first [`REPORTED`] of them.
const WATCHED: [&str; 9] = [
    "application_name",
    "client_encoding",
    "DateStyle",
    "TimeZone",
    "standard_conforming_strings",
    "IntervalStyle",
    "search_path",
    "extra_float_digits",
    "ignore_system_indexes",
];

const REPORTED: usize = 6;

/// The state that a client has asked for itself.
pub(super) struct OwnState {
    /// `None` if it asked for an invalid setting.
    pub(super) startup: Option<Settings>,
    set: Vec<(String, String)>,
    /// What a connection of its own would have, after the replies that it has heard.
    own: SessionSettings,
    /// The last settings that were found equal to `own`, unless that has changed since.
    confirmed: Option<Settings>,
    /// It has changed a setting in the transaction that is under way.
    is_changing: bool,
    has_listened: bool,
    told: BTreeMap<String, String>,
    /// The last settings that were found to be its own.
    approved: Option<Settings>,
}

impl OwnState {
    pub(super) fn new(startup: Option<Settings>) -> Self {
        Self {
            own: SessionSettings::new(startup.clone().unwrap_or_else(|| Settings::defaults(""))),
            confirmed: None,
            is_changing: false,
            startup,
            set: Vec::new(),
            has_listened: false,
            told: BTreeMap::new(),
            approved: None,
        }
    }

    pub(super) fn allow(&mut self, statement: &Statement) {
        match statement {
            Statement::Set { name, value } | Statement::SetLocal { name, value } => {
                self.set.push((name.clone(), value.clone()))
            }
            Statement::Listen { .. } => self.has_listened = true,
            _ => {}
        }
    }

    pub(super) fn zone(&self) -> &str {
        self.own.current().time_zone()
    }

    /// The client has heard that a statement, which began under `settings`, is complete.
    pub(super) fn ran(
        &mut self,
        statement: Option<&Statement>,
        settings: Settings,
    ) -> Result<(), &'static str> {
        if self.confirmed.as_ref() != Some(&settings) {
            if WATCHED.iter().any(|name| settings.get(name) != self.own.current().get(name)) {
                return Err(
                    "for a statement that ran under other settings than a connection of its own would have",
                );
            }
            self.confirmed = Some(settings);
        }
        match statement {
            Some(Statement::Set { name, value }) => self.own.follow(name, Some(value), false),
            Some(Statement::SetLocal { name, value }) => self.own.follow(name, Some(value), true),
            Some(Statement::Reset { name }) => self.own.follow(name, None, false),
            Some(Statement::ResetAll) => self.own.reset_all(),
            Some(Statement::DiscardAll) => {
                self.own.reset_all();
                self.own.commit();
            }
            Some(Statement::Rollback) if self.is_changing => self.own.roll_back(),
            _ => return Ok(()),
        }
        (self.confirmed, self.is_changing) = (None, true);
        Ok(())
    }

    pub(super) fn roll_back(&mut self) {
        if self.is_changing {
            self.own.roll_back();
            self.confirmed = None;
        }
    }

    /// ReadyForQuery.
    pub(super) fn ready(&mut self, status: u8) -> Result<(), &'static str> {
        if !self.is_changing {
            return Ok(());
        }
        if status == b'I' {
            self.own.commit();
            (self.confirmed, self.is_changing) = (None, false);
        }
        WATCHED[..REPORTED].iter().try_for_each(|name| self.judge_read(name, self.own.current().get(name)))
    }

    pub(super) fn judge_read(&self, name: &str, value: Option<&str>) -> Result<(), &'static str> {
        match self.told.get(name).map(String::as_str) == value {
            true => Ok(()),
            false => Err("and had not been told its true settings"),
        }
    }

    fn foreign<'a>(&self, settings: &'a Settings) -> Option<(&'static str, &'a str)> {
        WATCHED.into_iter().filter_map(|name| Some((name, settings.get(name)?))).find(|&(name, value)| {
            self.startup.as_ref().and_then(|startup| startup.get(name)) != Some(value)
                && !self.set.iter().any(|set| (&*set.0, &*set.1) == (name, value))
        })
    }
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
        if let Some((name, value)) = state.foreign(settings) {
            let what = format_args!("{tag} ran with {name} = {value:?}, which its client never asked for");
            self.accuse(now, Promise::Isolation, &[client, backend], what);
        }
    }

    pub(super) fn judge_state_heard(&mut self, now: Duration, id: u32, message: Message<'_>) {
        let state = &mut self.client(id).state;
        match message.parameter_status() {
            Some((name, value)) if WATCHED.contains(&name) => {
                drop(state.told.insert(name.into(), value.into()))
            }
            None if !state.has_listened => {
                let what = format_args!("client {id} got a notification without having listened");
                self.accuse(now, Promise::Isolation, &[Party::Client(id)], what);
            }
            _ => {}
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
