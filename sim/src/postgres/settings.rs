//! Run-time settings: their canonical forms, and how they follow transactions.

use std::collections::BTreeMap;
use std::fmt;
use std::rc::Rc;

use super::error::{Error, Result};
use super::outbox::Outbox;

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
const SESSION_AUTHORIZATION: usize = 12;
const TIME_ZONE: usize = 14;
const CONNECT_ONLY: usize = 15;
const INTERVAL_STYLES: &[&str] = &["postgres", "postgres_verbose", "sql_standard", "iso_8601"];
const TIME_ZONES: &[&str] = &["UTC", "GMT", "Etc/UTC", "Europe/Berlin", "America/New_York", "Asia/Tokyo"];

const DEFINITIONS: [Definition; 16] = [
    reported("application_name", "", application_name),
    reported("client_encoding", "UTF8", encoding),
    reported("DateStyle", "ISO, MDY", date_style),
    reported("default_transaction_read_only", "off", boolean),
    unreported("extra_float_digits", "1", float_digits),
    fixed("in_hot_standby", "off"),
    fixed("integer_datetimes", "on"),
    reported("IntervalStyle", "postgres", |value, _| one_of(INTERVAL_STYLES, value)),
    fixed("is_superuser", "off"),
    unreported("search_path", "\"$user\", public", identifier_list),
    fixed("server_encoding", "UTF8"),
    fixed("server_version", "15.0"),
    fixed("session_authorization", ""),
    reported("standard_conforming_strings", "on", boolean),
    reported("TimeZone", "UTC", |value, _| one_of(TIME_ZONES, value)),
    unreported("ignore_system_indexes", "off", boolean),
];

/// The value of every setting at one moment. Cloning it copies a pointer.
#[derive(Clone, PartialEq, Eq, Hash)]
pub struct Settings(Rc<[Rc<str>; DEFINITIONS.len()]>);

impl Settings {
    /// What a session of `user` has if its startup packet sets nothing.
    pub fn defaults(user: &str) -> Self {
        let mut values = DEFINITIONS.each_ref().map(|definition| Rc::from(definition.default));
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

    pub(super) fn read(&self, name: &str) -> Result<Rc<str>> {
        Ok(self.0[index(name)?].clone())
    }

    pub(crate) fn time_zone(&self) -> &str {
        &self.0[TIME_ZONE]
    }

    pub(super) fn read_only_by_default(&self) -> bool {
        &*self.0[READ_ONLY] == "on" || self.get("in_hot_standby") == Some("on")
    }

    fn replace(&self, index: usize, value: Rc<str>) -> Self {
        let mut changed = self.clone();
        Rc::make_mut(&mut changed.0)[index] = value;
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

/// The settings of one session.
pub(crate) struct SessionSettings {
    current: Settings,
    after_commit: Settings,
    after_rollback: Settings,
    at_login: Settings,
    reported: Option<Settings>,
    /// Settings with a dot in their name, which the model can set only locally. Afterwards they read as empty.
    custom: BTreeMap<String, Rc<str>>,
}

impl SessionSettings {
    pub(crate) fn new(at_login: Settings) -> Self {
        Self {
            current: at_login.clone(),
            after_commit: at_login.clone(),
            after_rollback: at_login.clone(),
            at_login,
            reported: None,
            custom: BTreeMap::new(),
        }
    }

    pub(crate) fn current(&self) -> &Settings {
        &self.current
    }

    /// Without a value, goes back to the one that the session logged in with.
    pub(super) fn set(&mut self, name: &str, value: Option<&str>, local: bool) -> Result<()> {
        let (index, _) = changeable(name)?;
        if index == CONNECT_ONLY {
            return Err(Error::new(
                "55P02",
                format!("parameter \"{name}\" cannot be set after connection start"),
            ));
        }
        self.current = match value {
            Some(value) => self.current.assign(name, value)?,
            None => self.current.replace(index, self.at_login.0[index].clone()),
        };
        if !local {
            self.after_commit = self.after_commit.replace(index, self.current.0[index].clone());
        }
        Ok(())
    }

    /// Follows a SET or RESET that a server has accepted.
    pub(crate) fn follow(&mut self, name: &str, value: Option<&str>, local: bool) {
        self.set(name, value, local).expect("the server has accepted it");
    }

    /// These two are the server's, whatever becomes of the transaction.
    pub(super) fn follow_host(&mut self, is_standby: bool, is_read_only: bool) {
        for (name, is_on) in [("in_hot_standby", is_standby), ("default_transaction_read_only", is_read_only)]
        {
            let index = index(name).expect("it is defined");
            for settings in
                [&mut self.current, &mut self.after_commit, &mut self.after_rollback, &mut self.at_login]
            {
                *settings = settings.replace(index, if is_on { "on" } else { "off" }.into());
            }
        }
    }

    pub(crate) fn reset_all(&mut self) {
        self.current = self.at_login.clone();
        self.after_commit = self.at_login.clone();
    }

    pub(crate) fn commit(&mut self) {
        self.forget_custom();
        self.current = self.after_commit.clone();
        self.after_rollback = self.after_commit.clone();
    }

    pub(crate) fn roll_back(&mut self) {
        self.forget_custom();
        self.current = self.after_rollback.clone();
        self.after_commit = self.after_rollback.clone();
    }

    pub(super) fn set_custom(&mut self, name: &str, value: Rc<str>) {
        self.custom.insert(name.to_ascii_lowercase(), value);
    }

    pub(super) fn read_custom(&self, name: &str) -> Result<Rc<str>> {
        self.custom.get(&name.to_ascii_lowercase()).cloned().ok_or_else(|| unrecognised(name))
    }

    fn forget_custom(&mut self) {
        self.custom.values_mut().filter(|value| !value.is_empty()).for_each(|value| *value = "".into());
    }

    /// Sends ParameterStatus for each reported setting that the client does not know yet.
    pub(super) fn report(&mut self, outbox: &mut Outbox) {
        if self.reported.as_ref() == Some(&self.current) {
            return;
        }
        let known = self.reported.replace(self.current.clone());
        for (index, (definition, value)) in DEFINITIONS.iter().zip(&*self.current.0).enumerate() {
            if definition.reported && known.as_ref().is_none_or(|known| known.0[index] != *value) {
                outbox.message(b'S', |body| body.string(definition.name).string(value));
            }
        }
    }
}

fn index(name: &str) -> Result<usize> {
    let found = DEFINITIONS.iter().position(|definition| definition.name.eq_ignore_ascii_case(name));
    found.ok_or_else(|| unrecognised(name))
}

fn unrecognised(name: &str) -> Error {
    Error::new("42704", format!("unrecognized configuration parameter \"{name}\""))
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
