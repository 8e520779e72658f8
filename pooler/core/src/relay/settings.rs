//! The settings that follow a client from server to server.
//!
//! Values are bytes in the client's encoding. Names are lower case, as PostgreSQL ignores their case.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;

use super::upstream::OWN_NAME;
use crate::handover::records;
use crate::sql::Dialect;
use crate::wire::{MAX_NAME_BYTES, Reader, WireError, encode};

/// Drivers decode replies by these, so a client keeps the values that it was told whatever a server's
/// defaults are. Any other setting follows a client only once that client has changed it.
const ALWAYS_KEPT: [&[u8]; 5] =
    [b"application_name", b"client_encoding", b"datestyle", b"standard_conforming_strings", b"timezone"];
const READ_ONLY: [&[u8]; 4] =
    [b"in_hot_standby", b"integer_datetimes", b"server_encoding", b"server_version"];
/// It cannot be set, but follows from a client's role, and so is the client's own.
const IS_SUPERUSER: &[u8] = b"is_superuser";
/// In the order in which they are set: changing the first clears the second.
pub(super) const IDENTITY: [&[u8]; 2] = [b"session_authorization", b"role"];
/// These decide what the literals of a statement mean, once and for all at its Parse.
const READ_LITERALS: [&[u8]; 5] =
    [b"client_encoding", b"datestyle", b"intervalstyle", b"standard_conforming_strings", b"timezone"];
const APPLICATION_NAME: &[u8] = b"application_name";
const IN_HOT_STANDBY: &[u8] = b"in_hot_standby";
pub(super) const DEFAULT_READ_ONLY: &[u8] = b"default_transaction_read_only";
const MAX_SETTABLE: usize = 512;
const MAX_SETTINGS_BYTES: usize = 1 << 20;

/// Names and values, sorted by name and packed, so that two sets compare in one `memcmp`.
#[derive(Debug, Clone, Default, PartialEq, Eq, Hash)]
pub(crate) struct Settings(Arc<[u8]>);

impl Settings {
    /// A later pair replaces an earlier one of the same name.
    fn collect<'a>(pairs: impl IntoIterator<Item = (&'a [u8], &'a [u8])>) -> Self {
        Self::pack(pairs.into_iter().collect::<BTreeMap<_, _>>())
    }

    fn pack<'a>(sorted: impl IntoIterator<Item = (&'a [u8], &'a [u8])>) -> Self {
        let mut packed = Vec::with_capacity(256);
        for (name, value) in sorted {
            encode::c_string(&mut packed, name);
            encode::c_string(&mut packed, value);
        }
        Self(packed.into())
    }

    pub(crate) fn from_startup(parameters: &[(String, Vec<u8>)]) -> Self {
        Self::collect(parameters.iter().map(|(name, value)| (name.as_bytes(), &value[..])))
    }

    pub(crate) fn record(&self) -> records::Settings {
        self.iter().map(|(name, value)| (name.into(), value.into())).collect()
    }

    pub(crate) fn restore(record: &records::Settings) -> Self {
        let sound = record.iter().filter(|(name, value)| !name.contains(&0) && !value.contains(&0));
        Self::collect(sound.map(|(name, value)| (&name[..], &value[..])))
    }

    pub(crate) fn iter(&self) -> impl Iterator<Item = (&[u8], &[u8])> {
        let mut reader = Reader::new(&self.0);
        std::iter::from_fn(move || Some((reader.c_string().ok()?, reader.c_string().ok()?)))
    }

    pub(super) fn get(&self, wanted: &[u8]) -> Option<&[u8]> {
        self.iter().find(|&(name, _)| name == wanted).map(|(_, value)| value)
    }

    /// The encoding goes first, because the other values are written in it. The identity goes last, because it
    /// may not be allowed to change the rest.
    pub(super) fn in_order_of_setting(&self) -> impl Iterator<Item = (&[u8], &[u8])> {
        let named = |name| Some((name, self.get(name)?));
        let others = self.iter().filter(|(name, _)| {
            !IDENTITY.contains(name) && !matches!(*name, b"client_encoding" | IS_SUPERUSER)
        });
        named(&b"client_encoding"[..]).into_iter().chain(others).chain(IDENTITY.into_iter().filter_map(named))
    }

    pub(super) fn dialect(&self) -> Dialect {
        let value = |name: &[u8]| self.get(name).unwrap_or_default();
        Dialect::new(value(b"client_encoding"), value(b"standard_conforming_strings"))
    }

    /// Those that may change what a statement means. A custom setting, such as a tenant's id, is read when it runs.
    pub(super) fn context(&self) -> Self {
        Self::pack(self.iter().filter(|&(name, _)| name != APPLICATION_NAME && !name.contains(&b'.')))
    }

    /// Those by which literals are read.
    pub(super) fn reading(&self) -> Self {
        Self::pack(self.iter().filter(|(name, _)| READ_LITERALS.contains(name)))
    }

    pub(super) fn with_literal_settings_of(&self, other: &Self) -> Self {
        let differing = READ_LITERALS.into_iter().filter(|name| self.get(name) != other.get(name));
        differing.fold(self.clone(), |settings, name| settings.with(name, other.get(name)))
    }

    pub(super) fn with(&self, changed: &[u8], value: Option<&[u8]>) -> Self {
        let before = self.iter().take_while(|&(name, _)| name < changed);
        let after = self.iter().skip_while(|&(name, _)| name <= changed);
        Self::pack(before.chain(value.map(|value| (changed, value))).chain(after))
    }

    /// Whether only a server can say if these are valid, and how it spells them.
    pub(crate) fn need_checking(&self, greeting: &Greeting) -> bool {
        self.iter().any(|(name, value)| name != APPLICATION_NAME && greeting.get(name) != Some(value))
    }

    pub(crate) fn application_name(&self) -> String {
        String::from_utf8_lossy(self.get(APPLICATION_NAME).unwrap_or_default()).into()
    }

    pub(crate) fn without_application_name(&self) -> Self {
        self.with(APPLICATION_NAME, None)
    }

    pub(crate) fn with_application_name_of(&self, other: &Self) -> Self {
        self.with(APPLICATION_NAME, other.get(APPLICATION_NAME))
    }
}

/// The parameters that a server reported at login, spelled as it spelled them.
#[derive(Debug, Clone, PartialEq, Eq)]
pub(crate) struct Greeting {
    parameters: Vec<(String, Vec<u8>)>,
    /// What `connect_query` has changed. A reset would undo it, so it is kept for every client.
    preset: Settings,
}

impl Greeting {
    pub(crate) fn new(parameters: Vec<(String, Vec<u8>)>) -> Self {
        Self { parameters, preset: Settings::default() }
    }

    pub(crate) fn record(&self) -> records::Greeting {
        records::Greeting { parameters: self.parameters.clone(), preset: self.preset.record() }
    }

    pub(crate) fn restore(record: &records::Greeting) -> Self {
        let sound =
            record.parameters.iter().filter(|(name, value)| !name.contains('\0') && !value.contains(&0));
        Self { parameters: sound.cloned().collect(), preset: Settings::restore(&record.preset) }
    }

    pub(super) fn get(&self, wanted: &[u8]) -> Option<&[u8]> {
        self.parameters
            .iter()
            .find(|(name, _)| name.as_bytes().eq_ignore_ascii_case(wanted))
            .map(|(_, value)| &value[..])
    }

    /// A standby tells of its promotion only with its next reply, so this may be out of date.
    pub(crate) fn is_of_standby(&self) -> bool {
        self.get(IN_HOT_STANDBY) == Some(b"on")
    }

    /// `None` before PostgreSQL 14.
    pub(crate) fn standby_status(&self) -> Option<bool> {
        self.get(IN_HOT_STANDBY).map(|value| value == b"on")
    }

    pub(crate) fn is_read_only(&self) -> bool {
        self.get(DEFAULT_READ_ONLY) == Some(b"on")
    }

    fn with(&self, changed: &[u8], value: &[u8]) -> Self {
        let pick = |(name, old): &(String, Vec<u8>)| {
            (name.clone(), if name.as_bytes().eq_ignore_ascii_case(changed) { value } else { old }.to_vec())
        };
        Self { parameters: self.parameters.iter().map(pick).collect(), preset: self.preset.clone() }
    }

    /// With the defaults that have changed from `old` to `new`.
    pub(crate) fn with_changes(&self, old: &Self, new: &Self) -> Self {
        let changed = new.parameters.iter().filter(|(name, value)| old.get(name.as_bytes()) != Some(value));
        changed.fold(self.clone(), |greeting, (name, value)| greeting.with(name.as_bytes(), value))
    }

    /// The settings of a client that asks for `startup`.
    pub(crate) fn settings_for(&self, startup: &Settings) -> Settings {
        let defaults = ALWAYS_KEPT.into_iter().filter_map(|name| Some((name, self.get(name)?)));
        let application = startup.get(APPLICATION_NAME).map(|name| self.printable(name));
        let application = application.as_deref().map(|name| (APPLICATION_NAME, name));
        Settings::collect(defaults.chain(self.preset.iter()).chain(startup.iter()).chain(application))
    }

    /// An `application_name` as this server would store it. At startup it takes any bytes, while the bound
    /// parameter of a replay must be valid text.
    fn printable(&self, name: &[u8]) -> Vec<u8> {
        let digits =
            self.get(b"server_version").unwrap_or_default().iter().take_while(|byte| byte.is_ascii_digit());
        let major = digits
            .fold(0u32, |major, digit| major.saturating_mul(10).saturating_add(u32::from(digit - b'0')));
        let clean = |&byte: &u8| match byte {
            b' '..=b'~' => vec![byte],
            _ if major >= 16 => format!("\\x{byte:02x}").into_bytes(),
            _ => vec![b'?'],
        };
        name.iter().take(MAX_NAME_BYTES).flat_map(clean).take(MAX_NAME_BYTES).collect()
    }

    /// Each reported parameter, with the value that it has under `settings`.
    fn under<'a>(&'a self, settings: &'a Settings) -> impl Iterator<Item = (&'a str, &'a [u8])> {
        let own: Vec<_> = settings.iter().filter(|(name, _)| !READ_ONLY.contains(name)).collect();
        self.parameters.iter().map(move |(name, default)| {
            let own = own.iter().find(|(own, _)| own.eq_ignore_ascii_case(name.as_bytes()));
            (name.as_str(), own.map_or(&default[..], |&(_, value)| value))
        })
    }

    pub(crate) fn encode(&self, settings: &Settings, out: &mut Vec<u8>) {
        self.under(settings).for_each(|(name, value)| encode::parameter_status(out, name, value));
    }
}

/// What is known about the settings of one server connection.
#[derive(Debug)]
pub(crate) struct ServerSettings {
    greeting: Arc<Greeting>,
    applied: Settings,
    /// Those of `applied` that can change what a statement means.
    context: Settings,
    reading: Settings,
    dialect: Dialect,
    /// `applied` has settings that the server does not report, and a statement may have changed them.
    in_doubt: bool,
    /// Those that a session here is known to have set, and so may set.
    settable: BTreeSet<Box<[u8]>>,
}

impl ServerSettings {
    pub(crate) fn new(greeting: Arc<Greeting>) -> Self {
        let applied = greeting.settings_for(&Settings::default());
        let (context, dialect) = (applied.context(), applied.dialect());
        Self {
            greeting,
            reading: applied.reading(),
            applied,
            context,
            dialect,
            in_doubt: false,
            settable: BTreeSet::new(),
        }
    }

    pub(super) fn record(&self, statements: records::ServerStatements) -> records::ServerSession {
        records::ServerSession {
            greeting: self.greeting.record(),
            applied: self.applied.record(),
            is_in_doubt: self.in_doubt,
            settable: self.settable.iter().map(|name| name.to_vec()).collect(),
            statements,
        }
    }

    pub(super) fn restore(record: &records::ServerSession) -> Self {
        let mut settings = Self::new(Arc::new(Greeting::restore(&record.greeting)));
        settings.apply(Settings::restore(&record.applied));
        settings.in_doubt = record.is_in_doubt;
        settings.settable = record.settable.iter().map(|name| name[..].into()).collect();
        settings
    }

    fn apply(&mut self, settings: Settings) {
        (self.context, self.dialect) = (settings.context(), settings.dialect());
        self.reading = settings.reading();
        self.applied = settings;
    }

    /// Makes the present values those that clients begin with.
    pub(crate) fn preset(&mut self) {
        let parameters = self.greeting.under(&self.applied).map(|(name, value)| (name.into(), value.into()));
        self.greeting = Arc::new(Greeting { parameters: parameters.collect(), preset: self.applied.clone() });
    }

    pub(super) fn context(&self) -> &Settings {
        &self.context
    }

    #[inline]
    pub(super) fn reading(&self) -> &Settings {
        &self.reading
    }

    #[inline]
    pub(super) fn dialect(&self) -> Dialect {
        self.dialect
    }

    /// The values by which literals are read under `context`: all, or those that differ from this server's.
    pub(super) fn literal_settings_of(&self, context: &Settings, all: bool) -> Settings {
        Settings::pack(READ_LITERALS.into_iter().filter_map(|name| {
            let wanted = context.get(name).or(self.greeting.get(name))?;
            (all || Some(wanted) != self.applied.get(name).or(self.greeting.get(name)))
                .then_some((name, wanted))
        }))
    }

    pub(crate) fn greeting(&self) -> &Arc<Greeting> {
        &self.greeting
    }

    pub(crate) fn applied(&self) -> &Settings {
        &self.applied
    }

    #[inline]
    pub(crate) fn matches(&self, wanted: &Settings) -> bool {
        !self.in_doubt && self.applied == *wanted
    }

    /// Takes note of a ParameterStatus. Returns whether [`Self::encode_corrections`] covers its setting.
    pub(crate) fn report(&mut self, body: &[u8]) -> Result<bool, WireError> {
        let mut reader = Reader::new(body);
        let (name, value) = (&reader.c_string()?.to_ascii_lowercase()[..], reader.c_string()?);
        reader.finish()?;
        if name == IN_HOT_STANDBY {
            self.greeting = Arc::new(self.greeting.with(name, value));
        } else if !READ_ONLY.contains(&name) {
            let is_kept = ALWAYS_KEPT.contains(&name)
                || self.greeting.preset.get(name).is_some()
                || self.greeting.get(name) != Some(value);
            self.apply(self.applied.with(name, is_kept.then_some(value)));
        }
        if self.applied.0.len() > MAX_SETTINGS_BYTES {
            return Err(WireError::Format);
        }
        Ok(self.is_reported(name) && !READ_ONLY.contains(&name))
    }

    /// Whether it is reported, and a client that has not set it has whatever the server's default is.
    pub(super) fn follows_default(&self, name: &[u8]) -> bool {
        self.is_reported(name)
            && ![&ALWAYS_KEPT[..], &READ_ONLY, &IDENTITY, &[IS_SUPERUSER]]
                .iter()
                .any(|names| names.contains(&name))
            && self.greeting.preset.get(name).is_none()
    }

    /// The value that was last reported is the server's new default, and no client's.
    pub(super) fn adopt_default(&mut self, name: &[u8]) {
        if let Some(value) = self.applied.get(name) {
            self.greeting = Arc::new(self.greeting.with(name, value));
            self.apply(self.applied.with(name, None));
        }
    }

    /// After a replay, a reported value that nobody asked for is a new default. With `keeps_all`, one that was
    /// asked for stays the client's although it is the default too, as that may change.
    pub(crate) fn sort_out_defaults(&mut self, wanted: &Settings, keeps_all: bool) {
        if self.applied == *wanted {
            return;
        }
        let (applied, greeting) = (self.applied.clone(), self.greeting.clone());
        for (name, _) in applied.iter().filter(|(name, _)| wanted.get(name).is_none()) {
            if self.follows_default(name) {
                self.adopt_default(name);
            }
        }
        for (name, _) in wanted.iter().filter(|(name, _)| keeps_all && applied.get(name).is_none()) {
            if self.follows_default(name) {
                self.apply(self.applied.with(name, greeting.get(name)));
            }
        }
    }

    pub(crate) fn doubt_unreported(&mut self) {
        self.in_doubt = self.applied.iter().any(|(name, _)| !self.is_reported(name));
    }

    pub(super) fn unreported(&self) -> impl Iterator<Item = &[u8]> {
        self.applied.iter().map(|(name, _)| name).filter(|name| !self.is_reported(name))
    }

    /// One of the unreported values depends on the encoding.
    pub(super) fn has_foreign_values(&self) -> bool {
        self.applied
            .iter()
            .any(|(name, value)| !(self.is_reported(name) || name.is_ascii() && value.is_ascii()))
    }

    /// The encoding in which text arrives. With `SQL_ASCII` on either side, it is the server's.
    pub(super) fn wire_encoding(&self) -> &[u8] {
        let [client, server] = [self.applied.get(b"client_encoding"), self.greeting.get(b"server_encoding")]
            .map(Option::unwrap_or_default);
        if [client, server].contains(&&b"SQL_ASCII"[..]) { server } else { client }
    }

    pub(super) fn is_settable(&self, name: &[u8]) -> bool {
        self.settable.contains(name)
    }

    /// These are all the unreported settings that the session has.
    pub(super) fn probed(&mut self, set: &[(&[u8], &[u8])]) {
        if self.settable.len() > MAX_SETTABLE {
            self.settable.clear();
        }
        self.settable.extend(set.iter().map(|&(name, _)| name.into()));
        let reported = self.applied.iter().filter(|(name, _)| self.is_reported(name));
        self.apply(Settings::collect(reported.chain(set.iter().copied())));
        self.in_doubt = false;
    }

    pub(super) fn is_reported(&self, name: &[u8]) -> bool {
        self.greeting.get(name).is_some()
    }

    /// Writes one batch that takes the server to `wanted`. Names and values travel as bound parameters.
    /// Returns how many of its statements, the first ones, undo what earlier clients have set.
    pub(crate) fn encode_replay(&self, wanted: &Settings, out: &mut Vec<u8>) -> usize {
        // An unnamed statement would be there for the client to bind. An earlier replay may have failed.
        encode::close_statement(out, OWN_NAME);
        encode::parse(out, OWN_NAME, &[b"SELECT pg_catalog.set_config($1, $2, false)", encode::NO_TYPES]);
        let (mut statements, mut resets) = (0, 0);
        self.walk_replay(wanted, |name, value| {
            statements += 1;
            // DateStyle is reset even on a server that nobody has used.
            if value.is_none() && name != b"datestyle" {
                resets = statements;
            }
            encode::bind(out, b"", OWN_NAME, &[Some(name), value]);
            encode::execute(out, b"");
        });
        encode::close_statement(out, OWN_NAME);
        encode::sync(out);
        resets
    }

    /// The setting at which a replay has failed, after so many of its statements.
    pub(crate) fn refused_in_replay(&self, wanted: &Settings, completed: usize) -> Option<Box<[u8]>> {
        let mut names = Vec::new();
        self.walk_replay(wanted, |name, _| names.push(name.into()));
        names.into_iter().nth(completed)
    }

    /// Gives each statement's name and value, in order. `None` resets.
    fn walk_replay(&self, wanted: &Settings, mut set: impl FnMut(&[u8], Option<&[u8]>)) {
        let differs = |name: &[u8]| {
            self.applied.get(name) != wanted.get(name) || (self.in_doubt && !self.is_reported(name))
        };
        // First become the login role again: another one may not be allowed to change the rest.
        IDENTITY.into_iter().filter(|name| self.applied.get(name).is_some()).for_each(|name| set(name, None));
        for (name, _) in
            self.applied.iter().filter(|(name, _)| !IDENTITY.contains(name) && *name != IS_SUPERUSER)
        {
            // A DateStyle may name only the style or only the order, and would keep the other half.
            if wanted.get(name).is_none() || (name == b"datestyle" && differs(name)) {
                set(name, None);
            }
        }
        let changes =
            wanted.in_order_of_setting().filter(|(name, _)| IDENTITY.contains(name) || differs(name));
        changes.for_each(|(name, value)| set(name, Some(value)));
    }

    /// The replay succeeded. Reported settings keep the server's spelling, so that they compare equal later.
    pub(crate) fn replayed(&mut self, wanted: &Settings) {
        self.in_doubt = false;
        if self.applied == *wanted {
            return;
        }
        let reported = self.applied.iter().filter(|(name, _)| self.is_reported(name));
        self.apply(Settings::collect(
            reported.chain(wanted.iter().filter(|(name, _)| !self.is_reported(name))),
        ));
    }

    /// Tells a client that believes in `told` where this server differs.
    pub(crate) fn encode_corrections(&self, told: &Settings, out: &mut Vec<u8>) {
        if self.applied == *told {
            return;
        }
        for (actual, believed) in self.greeting.under(&self.applied).zip(self.greeting.under(told)) {
            if actual != believed {
                encode::parameter_status(out, actual.0, actual.1);
            }
        }
    }
}
