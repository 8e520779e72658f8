//! Settings from `--set` and from `PGSHOAL_` variables, which come before those of the file.

use std::collections::BTreeMap;

use super::connection_string;
use super::document::{Assignment, Document, Entry, List, Value};
use super::error::{ConfigError, Location, suggestion};
use super::ini::split_assignment;
use super::secret::Confidential;
use super::settings::GLOBAL;
use super::text::{is_blank_or_comment, take_either_quoted};

const PREFIX: &str = "PGSHOAL_";
/// What scripts and images call the binary's path and version.
const NOT_SETTINGS: [&str; 2] = ["BIN", "VERSION"];
const LISTS: [List; 4] = [List::Databases, List::Users, List::Peers, List::Ports];

#[derive(Debug, Clone, Default)]
pub struct Overrides {
    /// A later one comes before an earlier one.
    changes: Vec<Change>,
    environment: BTreeMap<String, Confidential>,
}

#[derive(Debug, Clone)]
struct Change {
    /// `None` for `--set`.
    variable: Option<String>,
    target: Target,
    value: Confidential,
}

/// From the widest to the narrowest, which is the order in which variables apply.
#[derive(Debug, Clone, PartialEq, Eq, PartialOrd, Ord)]
enum Target {
    Global(String),
    /// Lines as in that section of an ini.
    Entries(List),
    Entry(List, String),
    Key(List, String, String),
}

impl Overrides {
    /// Each of `set` is `key=value`. Keys and values are checked when a configuration is loaded.
    pub fn new(
        set: &[String],
        environment: impl Iterator<Item = (String, String)>,
    ) -> Result<Self, ConfigError> {
        let environment: BTreeMap<_, Confidential> =
            environment.map(|(name, value)| (name, value.into())).collect();
        let mut changes = Vec::new();
        for (variable, value) in &environment {
            let Some(name) = variable.strip_prefix(PREFIX) else { continue };
            if !NOT_SETTINGS.contains(&name) && !describes_a_service(name, value.text()) {
                let target = Target::of_variable(name);
                changes.push(Change { variable: Some(variable.clone()), target, value: value.clone() });
            }
        }
        changes.sort_by(|a, b| a.target.cmp(&b.target));
        for argument in set {
            let (target, value) = Target::of_argument(argument).ok_or_else(|| {
                Location::file("--set")
                    .error("expected key=value, databases.NAME=pairs, databases.NAME.key=value, or the same for users")
            })?;
            changes.push(Change { variable: None, target, value: value.to_owned().into() });
        }
        Ok(Self { changes, environment })
    }

    /// Whether it sets nothing.
    pub fn is_empty(&self) -> bool {
        self.changes.is_empty()
    }

    pub(super) fn variable(&self, name: &str) -> Option<&str> {
        self.environment.get(name).map(Confidential::text)
    }

    pub(super) fn amend(&self, document: &mut Document) -> Result<(), ConfigError> {
        let mut entries = Entries::default();
        document.entries.drain(..).for_each(|entry| entries.replace(entry));
        for Change { variable, target, value } in &self.changes {
            let at = Location::file(variable.as_deref().unwrap_or("--set"));
            let assignment = |key| Assignment::new(&at, key, Value::Text(value.text().to_owned()));
            match target {
                Target::Global(key) if variable.is_some() && !GLOBAL.keys().any(|known| known == key) => {
                    if !variable.as_ref().is_some_and(|name| document.variables.contains(name)) {
                        return Err(unknown_variable(&at, key));
                    }
                }
                Target::Global(key) => document.globals.push(assignment(key)),
                Target::Entries(list) => entries.replace_from_lines(&at, *list, value.text())?,
                Target::Entry(list, name) => entries.replace(parse_entry(at, *list, name, value.text())?),
                Target::Key(list, name, key) => entries.assign(*list, name, assignment(key)),
            }
        }
        entries.check_implied()?;
        document.entries = entries.all;
        Ok(())
    }
}

impl Target {
    /// `name` lacks the prefix. Two underscores part the section, the entry and the key.
    fn of_variable(name: &str) -> Self {
        let (section, rest) = name.split_once("__").unwrap_or((name, ""));
        let Some(list) = list_named(section) else { return Self::Global(name.to_ascii_lowercase()) };
        let entry = |name: &str| match name.contains(char::is_lowercase) {
            true => name.to_owned(),
            false => name.to_lowercase(),
        };
        match rest.rsplit_once("__") {
            Some((name, key)) => Self::Key(list, entry(name), key.to_owned()),
            None if rest.is_empty() => Self::Entries(list),
            None => Self::Entry(list, entry(rest)),
        }
    }

    /// With the value. A name that holds `.` or `=` is in quotes.
    fn of_argument(argument: &str) -> Option<(Self, &str)> {
        let (first, rest) = take_word(argument)?;
        let Some(list) = list_named(first) else {
            return Some((Self::Global(first.to_owned()), take_value(rest)?));
        };
        let Some(rest) = rest.strip_prefix('.') else {
            return Some((Self::Entries(list), take_value(rest)?));
        };
        let (name, rest) = take_either_quoted(rest).or_else(|| {
            let (name, rest) = rest.split_at(rest.find(['.', '='])?);
            Some((name.trim().to_owned(), rest))
        })?;
        let Some(rest) = rest.strip_prefix('.') else {
            return Some((Self::Entry(list, name), take_value(rest)?));
        };
        let (key, rest) = take_word(rest)?;
        Some((Self::Key(list, name, key.to_owned()), take_value(rest)?))
    }
}

fn take_word(text: &str) -> Option<(&str, &str)> {
    let end = text.find(|c: char| !c.is_ascii_alphanumeric() && !"_-".contains(c))?;
    (end > 0).then(|| text.split_at(end))
}

/// The value is taken as it is, unless `=` has a blank on both sides.
fn take_value(text: &str) -> Option<&str> {
    text.strip_prefix(" = ").or_else(|| text.trim_start().strip_prefix('='))
}

fn list_named(section: &str) -> Option<List> {
    LISTS.into_iter().find(|list| list.section().eq_ignore_ascii_case(section))
}

/// Kubernetes sets such variables for every Service called `pgshoal` or `pgshoal-something`.
fn describes_a_service(name: &str, value: &str) -> bool {
    let words: Vec<_> = name.split('_').collect();
    let is_url = ["tcp://", "udp://", "sctp://"].iter().any(|scheme| value.starts_with(scheme));
    (is_url && words.ends_with(&["PORT"]))
        || words.windows(2).any(|pair| matches!(pair, ["SERVICE", "HOST" | "PORT"]))
        || words.windows(3).any(|three| matches!(three, ["PORT", _, "TCP" | "UDP" | "SCTP"]))
}

fn unknown_variable(at: &Location, key: &str) -> ConfigError {
    let keys = GLOBAL.keys().chain(LISTS.map(List::section));
    let names: Vec<_> = keys.map(str::to_ascii_uppercase).collect();
    let hint = suggestion(&key.to_ascii_uppercase(), names.iter().map(String::as_str));
    let hint = hint.replacen('"', &format!("\"{PREFIX}"), 1);
    at.error(format_args!("this environment variable names no setting{hint}"))
}

fn parse_entry(at: Location, list: List, name: &str, pairs: &str) -> Result<Entry, ConfigError> {
    let assignments = connection_string::parse(&at, &list.subject(name), pairs)?;
    Ok(Entry { at, list, name: name.to_owned(), assignments })
}

#[derive(Default)]
struct Entries {
    all: Vec<Entry>,
    /// The index of the last entry of each name, which is the one that counts.
    last: BTreeMap<(List, String), usize>,
    /// The indices of those that exist only because one of their keys was set.
    implied: Vec<usize>,
}

impl Entries {
    fn replace(&mut self, entry: Entry) {
        self.last.insert((entry.list, entry.name.clone()), self.all.len());
        self.all.push(entry);
    }

    fn replace_from_lines(&mut self, source: &Location, list: List, text: &str) -> Result<(), ConfigError> {
        for (index, line) in text.lines().enumerate().filter(|(_, line)| !is_blank_or_comment(line)) {
            let at = source.line(index);
            let (name, pairs) = split_assignment(line.trim())
                .ok_or_else(|| at.error("expected name = key=value key=value, one entry a line"))?;
            self.replace(parse_entry(at, list, &name, pairs)?);
        }
        Ok(())
    }

    /// A misspelled name would otherwise make a new database, and leave the intended one as it was.
    fn check_implied(&self) -> Result<(), ConfigError> {
        let mut implied = self.implied.iter().filter_map(|&index| self.all.get(index));
        let lacks_host = |entry: &&Entry| {
            entry.list == List::Databases
                && entry.assignments.iter().all(|assignment| assignment.key != "host")
        };
        implied.find(lacks_host).map_or(Ok(()), |Entry { at, list, name, .. }| {
            Err(at.error(format_args!(
                "{}there is no such entry, and a new one needs host",
                list.subject(name)
            )))
        })
    }

    fn assign(&mut self, list: List, name: &str, assignment: Assignment) {
        match self.last.get(&(list, name.to_owned())).and_then(|&index| self.all.get_mut(index)) {
            Some(entry) => entry.assignments.push(assignment),
            None => {
                let at = assignment.at.clone();
                self.implied.push(self.all.len());
                self.replace(Entry { at, list, name: name.to_owned(), assignments: vec![assignment] });
            }
        }
    }
}
