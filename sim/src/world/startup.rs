//! How a client introduces itself.

use std::fmt;

use super::Visit;
use super::credentials::Credentials;
use super::script::{Habits, Replication};
use crate::entrance::STRANGER;
use crate::postgres::Settings;
use crate::rng::Rng;
use crate::scenario::{Climate, Scenario};
use crate::wire::{self, PROTOCOL_3_0, PROTOCOL_3_2};

/// As clients spell them, which is not always as the server does.
const SETTINGS: &[(&str, &str)] = &[
    ("client_encoding", "latin1"),
    ("DateStyle", "postgres"),
    ("DateStyle", "ISO, DMY"),
    ("TimeZone", "asia/tokyo"),
    ("TimeZone", "Asia/Tokyo"),
    ("search_path", "app"),
    ("extra_float_digits", "3"),
    ("IntervalStyle", "sql_standard"),
];
/// A server takes it only in its startup packet.
const CONNECT_ONLY: (&str, &str) = ("ignore_system_indexes", "on");

pub(super) struct Startup<'a> {
    pub(super) database: &'a str,
    pub(super) user: &'a str,
    pub(super) credentials: Credentials,
    pub(super) version: u32,
    pub(super) replication: Option<Replication>,
    pub(super) is_garbled: bool,
    /// It does not wait for the end of its login.
    pub(super) is_impatient: bool,
    setting: Option<(&'static str, String)>,
}

impl<'a> Startup<'a> {
    pub(super) fn generate(
        rng: &mut Rng,
        scenario: &'a Scenario,
        (id, habits): (u32, &Habits),
        visit: Option<&'a Visit>,
    ) -> Self {
        let picked = (&**rng.pick(&scenario.databases), &**rng.pick(&scenario.users));
        let (mut database, mut user) = visit.map_or(picked, |visit| (&visit.database, &visit.user));
        let (name, mut replication) = (format!("c{id}"), None);
        let mut setting = (visit.is_none() && rng.chance(0.1))
            .then(|| if rng.chance(0.3) { ("application_name", &*name) } else { *rng.pick(SETTINGS) });
        let is_tame = visit.is_some() || scenario.climate == Climate::Orderly;
        let oddity = if is_tame { u64::MAX } else { rng.below(100) };
        match oddity {
            4 if !scenario.entrance.is_open_to_all() => database = "pgbouncer",
            5 => setting = Some(("TimeZone", "Mars/Olympus")),
            6 => setting = Some(CONNECT_ONLY),
            7 | 8 => replication = Some(*rng.pick(&[Replication::Physical, Replication::Logical])),
            _ => {}
        }
        let intrudes = rng.chance(habits.intrudes);
        if intrudes && rng.chance(0.2) {
            user = STRANGER;
        }
        let mut credentials = Credentials::proper(rng, &scenario.entrance, user);
        if let Some(password) = visit.and_then(|visit| visit.password.clone()) {
            credentials.password = password;
        } else if intrudes && user != STRANGER {
            credentials.spoil(rng, &scenario.entrance, user);
        }
        Self {
            database,
            user,
            credentials,
            version: *rng.pick(&[
                PROTOCOL_3_0,
                PROTOCOL_3_0,
                PROTOCOL_3_0,
                PROTOCOL_3_2,
                PROTOCOL_3_0 + 9999,
            ]),
            replication,
            is_garbled: oddity == 9,
            is_impatient: oddity < 3,
            setting: setting.map(|(name, value)| (name, value.into())),
        }
    }

    /// What a server would make of it, or `None` if it asks for an invalid setting.
    pub(super) fn settings(&self) -> Option<Settings> {
        let mut settings = Settings::defaults(self.user);
        if self.replication == Some(Replication::Physical) {
            settings = settings.without_database();
        }
        self.setting.iter().try_fold(settings, |settings, (name, value)| settings.with(name, value))
    }

    fn parameters(&self) -> impl Iterator<Item = (&str, &str)> {
        let replication =
            |kind| ("replication", if kind == Replication::Physical { "true" } else { "database" });
        self.setting.iter().map(|(name, value)| (*name, &**value)).chain(self.replication.map(replication))
    }

    pub(super) fn encode(&self) -> Vec<u8> {
        let parameters: Vec<_> =
            self.parameters().chain([("user", self.user), ("database", self.database)]).collect();
        let mut packet = Vec::new();
        wire::startup(&mut packet, self.version, &parameters);
        packet
    }
}

impl fmt::Display for Startup<'_> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let Self { user, database, credentials, version, .. } = self;
        write!(f, "as {user} to {database} {credentials}, with 3.{}", version & 0xffff)?;
        self.parameters().try_for_each(|(name, value)| write!(f, ", {name}={value}"))
    }
}
