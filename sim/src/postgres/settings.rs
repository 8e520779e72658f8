//! Run-time settings: their canonical forms, and who may change them.

use std::fmt;
use std::rc::Rc;

use super::error::{Error, Result};
use super::outbox::Outbox;
use super::state::unrecognised;

/// The roles that are no superuser. Whoever can log in is one, so no user's configuration may have these names.
pub const ROLES: [&str; 2] = ["sim_ro", GUEST];
/// It may not read `pg_locks` or `pg_settings`.
pub const GUEST: &str = "sim_g";
/// The custom setting that only a function sets.
pub const HIDDEN_SETTING: &str = "app.hidden";

/// Gives the canonical form of a new value, knowing the current one, or `None` if it is invalid.
type Canonicalise = fn(&str, &str) -> Option<String>;

struct Definition {
    name: &'static str,
    default: &'static str,
    reported: bool,
    /// `None` if the setting cannot be changed.
    canonicalise: Option<Canonicalise>,
}

const fn reported(name: &'static str, default: &'static str, canonicalise: Canonicalise) -> Definition {
    Definition { name, default, reported: true, canonicalise: Some(canonicalise) }
}

const fn fixed(name: &'static str, default: &'static str) -> Definition {
    Definition { name, default, reported: true, canonicalise: None }
}

const fn unreported(name: &'static str, default: &'static str, canonicalise: Canonicalise) -> Definition {
    Definition { reported: false, ..reported(name, default, canonicalise) }
}

const ENCODINGS: [usize; 2] = [1, 10];
const READ_ONLY: usize = 3;
const IN_HOT_STANDBY: usize = 5;
const IS_SUPERUSER: usize = 8;
const SESSION_AUTHORIZATION: usize = 12;
const TIME_ZONE: usize = 14;
const CONNECT_ONLY: usize = 15;
const ROLE: usize = 16;
const PRIVILEGED: usize = 17;
const IDENTITY: [usize; 3] = [SESSION_AUTHORIZATION, ROLE, IS_SUPERUSER];
const INTERVAL_STYLES: &[&str] = &["postgres", "postgres_verbose", "sql_standard", "iso_8601"];
const TIME_ZONES: &[&str] = &["UTC", "GMT", "Etc/UTC", "Europe/Berlin", "America/New_York", "Asia/Tokyo"];

const DEFINITIONS: [Definition; 21] = [
    reported("application_name", "", application_name),
    reported("client_encoding", "UTF8", encoding),
    reported("DateStyle", "ISO, MDY", date_style),
    reported("default_transaction_read_only", "off", boolean),
    unreported("extra_float_digits", "1", float_digits),
    fixed("in_hot_standby", "off"),
    fixed("integer_datetimes", "on"),
    reported("IntervalStyle", "postgres", |value, _| one_of(INTERVAL_STYLES, value)),
    fixed("is_superuser", "on"),
    unreported("search_path", "\"$user\", public", identifier_list),
    fixed("server_encoding", "UTF8"),
    fixed("server_version", "15.0"),
    reported("session_authorization", "", |value, _| one_of(&ROLES, value)),
    reported("standard_conforming_strings", "on", boolean),
    reported("TimeZone", "UTC", |value, _| one_of(TIME_ZONES, value)),
    unreported("ignore_system_indexes", "off", boolean),
    unreported("role", "none", |value, _| one_of(&ROLES, value).or_else(|| one_of(&["none"], value))),
    unreported("session_replication_role", "origin", |value, _| one_of(&["origin", "local"], value)),
    unreported("app.region", "", |value, _| Some(value.into())),
    unreported("app.tenant", "", |value, _| Some(value.into())),
    unreported(HIDDEN_SETTING, "", |value, _| Some(value.into())),
];

thread_local! {
    static DEFAULTS: [Rc<str>; DEFINITIONS.len()] = DEFINITIONS.each_ref().map(|it| it.default.into());
}

/// The value of every setting at one moment. Cloning it copies a pointer.
#[derive(Clone, PartialEq, Eq, Hash)]
pub struct Settings(Rc<[Rc<str>; DEFINITIONS.len()]>);

impl Settings {
    /// What a session of `user` has if its startup packet sets nothing.
    pub fn defaults(user: &str) -> Self {
        let mut values = DEFAULTS.with(Clone::clone);
        values[SESSION_AUTHORIZATION] = user.into();
        Self(Rc::new(values))
    }

    /// A physical replication connection has no database, and so no encoding.
    pub fn without_database(&self) -> Self {
        ENCODINGS
            .into_iter()
            .fold(self.clone(), |settings, index| settings.replace(index, "SQL_ASCII".into()))
    }

    /// The name may have any case.
    pub fn get(&self, name: &str) -> Option<&str> {
        Some(&self.0[index(name).ok()?])
    }

    /// These settings after `set_config(name, value)`, or `None` if the server would refuse that.
    pub fn with(&self, name: &str, value: &str) -> Option<Self> {
        self.assign(name, value).ok()
    }

    pub(super) fn assign(&self, name: &str, value: &str) -> Result<Self> {
        let (index, canonicalise) = changeable(name)?;
        let canonical = canonicalise(value, &self.0[index]).ok_or_else(|| {
            Error::new("22023", format!("invalid value for parameter \"{name}\": \"{value}\""))
        })?;
        Ok(self.replace(index, canonical.into()))
    }

    /// For SET or RESET in a session that has these settings.
    pub(super) fn check_permission(&self, name: &str, value: Option<&str>) -> Result<()> {
        let session_user = &*self.0[SESSION_AUTHORIZATION];
        let is_other_role = |role: &str| ROLES.contains(&role) && role != session_user;
        let (sqlstate, why) = match changeable(name)?.0 {
            CONNECT_ONLY => ("55P02", "it cannot be set after connection start"),
            PRIVILEGED if self.plain_role().is_some() => ("42501", "permission denied"),
            ROLE if ROLES.contains(&session_user) && value.is_some_and(is_other_role) => {
                ("42501", "permission denied")
            }
            _ => return Ok(()),
        };
        Err(Error::new(sqlstate, format!("parameter \"{name}\": {why}")))
    }

    pub(super) fn at(&self, index: usize) -> &Rc<str> {
        &self.0[index]
    }

    pub(super) fn is_default(&self, index: usize) -> bool {
        &*self.0[index] == DEFINITIONS[index].default
    }

    pub(super) fn current_user(&self) -> &Rc<str> {
        &self.0[if self.is_default(ROLE) { SESSION_AUTHORIZATION } else { ROLE }]
    }

    /// The current user's place in [`ROLES`], unless that is a superuser.
    pub(super) fn plain_role(&self) -> Option<u8> {
        (0..).zip(ROLES).find(|(_, role)| *role == &**self.current_user()).map(|(place, _)| place)
    }

    pub(crate) fn is_guest(&self) -> bool {
        &**self.current_user() == GUEST
    }

    pub(super) fn on_host(&self, is_standby: bool, is_read_only: bool) -> Self {
        let switch = |is_on| if is_on { "on" } else { "off" }.into();
        self.replace(IN_HOT_STANDBY, switch(is_standby)).replace(READ_ONLY, switch(is_read_only))
    }

    pub(super) fn copying(&self, index: usize, other: &Self) -> Self {
        self.replace(index, other.0[index].clone())
    }

    pub(super) fn with_identity_of(&self, other: &Self) -> Self {
        if IDENTITY.iter().all(|&index| self.0[index] == other.0[index]) {
            return self.clone();
        }
        self.copying(SESSION_AUTHORIZATION, other).copying(ROLE, other)
    }

    /// Sends ParameterStatus for each reported setting that differs from what the client knows.
    pub(super) fn report(&self, known: Option<&Self>, outbox: &mut Outbox) {
        for (index, (definition, value)) in DEFINITIONS.iter().zip(&*self.0).enumerate() {
            if definition.reported && known.is_none_or(|known| known.0[index] != *value) {
                outbox.message(b'S', |body| body.string(definition.name).string(value));
            }
        }
    }

    pub(crate) fn time_zone(&self) -> &str {
        &self.0[TIME_ZONE]
    }

    pub(super) fn read_only_by_default(&self) -> bool {
        &*self.0[READ_ONLY] == "on" || &*self.0[IN_HOT_STANDBY] == "on"
    }

    fn replace(&self, index: usize, value: Rc<str>) -> Self {
        let mut changed = self.clone();
        Rc::make_mut(&mut changed.0)[index] = value;
        if index == SESSION_AUTHORIZATION {
            Rc::make_mut(&mut changed.0)[ROLE] = DEFINITIONS[ROLE].default.into();
        }
        if IDENTITY.contains(&index) {
            let is_superuser = if changed.plain_role().is_none() { "on" } else { "off" };
            Rc::make_mut(&mut changed.0)[IS_SUPERUSER] = is_superuser.into();
        }
        changed
    }
}

/// Shows only what differs from the defaults, to keep traces short.
impl fmt::Debug for Settings {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        let changed =
            DEFINITIONS.iter().zip(&*self.0).filter(|(definition, value)| definition.default != &***value);
        formatter.debug_map().entries(changed.map(|(definition, value)| (definition.name, value))).finish()
    }
}

pub(super) fn is_listed(index: usize) -> bool {
    !IDENTITY.contains(&index) && !DEFINITIONS[index].name.contains('.')
}

pub(super) fn index(name: &str) -> Result<usize> {
    let found = DEFINITIONS.iter().position(|definition| definition.name.eq_ignore_ascii_case(name));
    found.ok_or_else(|| unrecognised(name))
}

fn changeable(name: &str) -> Result<(usize, Canonicalise)> {
    let index = index(name)?;
    let fixed = || Error::new("55P02", format!("parameter \"{name}\" cannot be changed"));
    Ok((index, DEFINITIONS[index].canonicalise.ok_or_else(fixed)?))
}

fn one_of(choices: &[&str], value: &str) -> Option<String> {
    choices.iter().find(|choice| choice.eq_ignore_ascii_case(value)).map(|choice| (*choice).to_owned())
}

fn application_name(value: &str, _: &str) -> Option<String> {
    let printable = |byte: u8| if (b' '..=b'~').contains(&byte) { char::from(byte) } else { '?' };
    Some(value.bytes().take(63).map(printable).collect())
}

fn encoding(value: &str, _: &str) -> Option<String> {
    let cleaned: String = value.chars().filter(char::is_ascii_alphanumeric).collect();
    match cleaned.to_ascii_lowercase().as_str() {
        "utf8" => Some("UTF8".to_owned()),
        "latin1" | "iso88591" => Some("LATIN1".to_owned()),
        "sqlascii" => Some("SQL_ASCII".to_owned()),
        _ => None,
    }
}

/// The half that is not given keeps its current value, except that German implies DMY.
fn date_style(value: &str, current: &str) -> Option<String> {
    let (mut style, mut order) = (None, None);
    for word in value.split(',').map(str::trim).filter(|_| !value.is_empty()) {
        let (half, word) = match one_of(&["ISO", "SQL", "Postgres", "German"], word) {
            Some(word) => (&mut style, word),
            None => (&mut order, one_of(&["MDY", "DMY", "YMD"], word)?),
        };
        if *half.get_or_insert_with(|| word.clone()) != word {
            return None;
        }
    }
    let (current_style, current_order) = current.split_once(", ")?;
    let implied_order = if style.as_deref() == Some("German") { "DMY" } else { current_order };
    Some(format!(
        "{}, {}",
        style.as_deref().unwrap_or(current_style),
        order.as_deref().unwrap_or(implied_order)
    ))
}

pub(super) fn boolean(value: &str, _: &str) -> Option<String> {
    match value.to_ascii_lowercase().as_str() {
        "on" | "true" | "yes" | "1" => Some("on".to_owned()),
        "off" | "false" | "no" | "0" => Some("off".to_owned()),
        _ => None,
    }
}

fn float_digits(value: &str, _: &str) -> Option<String> {
    value.parse::<i8>().ok().filter(|digits| (-15..=3).contains(digits)).map(|digits| digits.to_string())
}

fn identifier_list(value: &str, _: &str) -> Option<String> {
    let mut rest = value.trim_start();
    while !rest.is_empty() {
        if rest.starts_with('"') {
            // A doubled quote reads as one quoted part that follows another.
            while let Some(quoted) = rest.strip_prefix('"') {
                rest = quoted.split_once('"')?.1;
            }
        } else {
            let after = rest.trim_start_matches(|next: char| next != ',' && !next.is_whitespace());
            rest = Some(after).filter(|after| after.len() < rest.len())?;
        }
        rest = rest.trim_start();
        if !rest.is_empty() {
            rest = Some(rest.strip_prefix(',')?.trim_start()).filter(|rest| !rest.is_empty())?;
        }
    }
    Some(value.to_owned())
}
