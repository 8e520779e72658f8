//! Promise 5: no transaction, setting or notification crosses from one client to another.

use std::collections::BTreeMap;
use std::time::Duration;

use super::{Judge, Promise};
use crate::postgres::{SessionId, Settings, Statement, Tag};
use crate::trace::Party;
use crate::wire::Message;

const WATCHED: [&str; 8] = [
    "application_name",
    "client_encoding",
    "DateStyle",
    "TimeZone",
    "standard_conforming_strings",
    "IntervalStyle",
    "search_path",
    "extra_float_digits",
];

/// The state that a client has asked for itself.
pub(super) struct OwnState {
    /// `None` if it asked for an invalid setting.
    pub(super) startup: Option<Settings>,
    set: Vec<(String, String)>,
    has_reset: bool,
    has_listened: bool,
    told: BTreeMap<String, String>,
    /// The last settings that were found to be its own.
    approved: Option<Settings>,
}

impl OwnState {
    pub(super) fn new(startup: Option<Settings>) -> Self {
        Self {
            startup,
            set: Vec::new(),
            has_reset: false,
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
            Statement::Reset { .. } | Statement::ResetAll | Statement::DiscardAll => self.has_reset = true,
            Statement::Listen { .. } => self.has_listened = true,
            _ => {}
        }
    }

    fn foreign<'a>(&self, settings: &'a Settings) -> Option<(&'static str, &'a str)> {
        WATCHED.into_iter().filter_map(|name| Some((name, settings.get(name)?))).find(|&(name, value)| {
            self.startup.as_ref().and_then(|startup| startup.get(name)) != Some(value)
                && !self.set.iter().any(|set| (&*set.0, &*set.1) == (name, value))
                && !(self.has_reset && Settings::defaults("").get(name) == Some(value))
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

    pub(super) fn judge_setting_read(&mut self, now: Duration, id: u32, name: &str, value: Option<&str>) {
        let told = self.client(id).state.told.get(name).cloned();
        if told.as_deref() != value {
            let what = format_args!("client {id} read {name} as {value:?} and had been told {told:?}");
            self.accuse(now, Promise::Isolation, &[Party::Client(id)], what);
        }
    }
}
