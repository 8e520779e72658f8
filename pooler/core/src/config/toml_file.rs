//! The TOML format, which has the sections and keys of the ini.

use std::collections::BTreeSet;

use toml::Spanned;
use toml::de::{DeString, DeTable, DeValue};

use super::connection_string;
use super::document::{Assignment, Document, Entry, List, Section, Value};
use super::error::{ConfigError, Location, quoted};
use super::overrides::Overrides;
use super::settings::is_known_key;
use super::text::{ReadFile, decode, lookalike_hint, read_file};

pub(super) fn parse(
    file: &Location,
    text: &str,
    overrides: &Overrides,
    read: ReadFile<'_>,
) -> Result<Document, ConfigError> {
    let line_ends = text.match_indices('\n').map(|(end, _)| end).collect();
    let mut source = Source { file, text, line_ends, overrides, read, variables: BTreeSet::new() };
    let root = DeTable::parse(text).map_err(|error| source.syntax_error(&error))?;
    let mut document = Document::default();
    for (name, value) in root.get_ref() {
        let at = source.locate(name);
        let table = match value.get_ref() {
            DeValue::Table(table) if !is_known_key(name.get_ref()) || !is_reference(table) => table,
            _ if Section::named(&at, name.get_ref()).is_ok() => {
                return Err(at.error(format_args!("{}: expected a table", quoted(name.get_ref()))));
            }
            value => {
                document.globals.push(source.assignment("", name, value)?);
                continue;
            }
        };
        match Section::named(&at, name.get_ref())? {
            Section::Global => document.globals.extend(source.assignments("", table)?),
            Section::List(list) => {
                for (name, value) in table {
                    document.entries.push(source.entry(list, name, value.get_ref())?);
                }
            }
        }
    }
    Ok(Document { variables: source.variables, ..document })
}

/// Tells the formats apart when the file's name does not. TOML with a mistake in it must still count as
/// TOML, to get the right message, so forms that no ini has are enough.
pub(super) fn looks_like_toml(text: &str) -> bool {
    let is_only_toml = |line: &str| match line.strip_prefix('[') {
        Some(header) => header.split_once(']').is_some_and(|(name, _)| name.contains('.')),
        None if line.starts_with(['#', ';']) => false,
        None => line.split_once('=').is_some_and(|(_, value)| {
            let value = value.trim_start();
            value.starts_with('{') || value.starts_with("[\"")
        }),
    };
    text.lines().map(str::trim).any(is_only_toml) || DeTable::parse(text).is_ok()
}

type Name<'a> = Spanned<DeString<'a>>;

struct Source<'a> {
    file: &'a Location,
    text: &'a str,
    line_ends: Vec<usize>,
    overrides: &'a Overrides,
    read: ReadFile<'a>,
    variables: BTreeSet<String>,
}

impl Source<'_> {
    fn line_index(&self, offset: usize) -> usize {
        self.line_ends.partition_point(|&end| end < offset)
    }

    fn locate(&self, name: &Name<'_>) -> Location {
        self.file.line(self.line_index(name.span().start))
    }

    /// The error's own `Display` would quote the line.
    fn syntax_error(&self, error: &toml::de::Error) -> ConfigError {
        let message = error.message();
        let Some(span) = error.span() else {
            return self.file.error(format_args!("invalid TOML: {message}"));
        };
        let index = self.line_index(span.start);
        let line = self.text.lines().nth(index).unwrap_or_default();
        let key = line.split_once('=').map(|(key, _)| key.trim()).filter(|key| is_known_key(key));
        let subject = key.map(|key| format!("{key}: ")).unwrap_or_default();
        self.file.line(index).error(format_args!("{subject}invalid TOML: {message}{}", lookalike_hint(line)))
    }

    fn entry(&mut self, list: List, name: &Name<'_>, value: &DeValue<'_>) -> Result<Entry, ConfigError> {
        let at = self.locate(name);
        let subject = list.subject(name.get_ref());
        let assignments = match value {
            DeValue::Table(table) if is_reference(table) => {
                let text = self.follow(&at, subject.trim_end_matches(": "), table)?;
                connection_string::parse(&at, &subject, &text)?
            }
            DeValue::Table(table) => self.assignments(&subject, table)?,
            DeValue::String(text) => connection_string::parse(&at, &subject, text)?,
            _ => return Err(at.error(format_args!("{subject}expected a table or a connection string"))),
        };
        Ok(Entry { at, list, name: name.get_ref().to_string(), assignments })
    }

    fn assignments(&mut self, subject: &str, table: &DeTable<'_>) -> Result<Vec<Assignment>, ConfigError> {
        table.iter().map(|(key, value)| self.assignment(subject, key, value.get_ref())).collect()
    }

    fn assignment(
        &mut self,
        subject: &str,
        key: &Name<'_>,
        value: &DeValue<'_>,
    ) -> Result<Assignment, ConfigError> {
        let (at, key) = (self.locate(key), key.get_ref());
        let value = match value {
            DeValue::Table(table) if is_known_key(&key.to_ascii_lowercase()) => {
                Value::Text(self.follow(&at, &format!("{subject}{key}"), table)?)
            }
            _ => convert(value).unwrap_or(Value::Other),
        };
        Ok(Assignment::new(&at, key, value))
    }

    /// The text that `{ env = "NAME" }` or `{ file = "path" }` stands for.
    fn follow(&mut self, at: &Location, subject: &str, table: &DeTable<'_>) -> Result<String, ConfigError> {
        let only = table.iter().next().filter(|_| table.len() == 1);
        match only.map(|(kind, target)| (kind.get_ref().as_ref(), target.get_ref().as_str())) {
            Some(("env", Some(name))) => {
                self.variables.insert(name.to_owned());
                self.overrides.variable(name).map(str::to_owned).ok_or_else(|| {
                    at.error(format_args!("{subject}: the environment variable {} is not set", quoted(name)))
                })
            }
            Some(("file", Some(path))) => {
                let text = decode(&Location::file(path), &read_file(self.read, at, subject, path)?)?;
                Ok(text.trim_end_matches('\n').to_owned())
            }
            _ => Err(at.error(format_args!(
                r#"{subject}: expected a value, {{ env = "NAME" }} or {{ file = "path" }}"#
            ))),
        }
    }
}

fn is_reference(table: &DeTable<'_>) -> bool {
    table.len() == 1 && table.keys().all(|key| ["env", "file"].contains(&key.get_ref().as_ref()))
}

fn convert(value: &DeValue<'_>) -> Option<Value> {
    Some(match value {
        DeValue::String(text) => Value::Text(text.to_string()),
        DeValue::Integer(integer) => {
            Value::Literal(i64::from_str_radix(integer.as_str(), integer.radix()).ok()?.to_string())
        }
        DeValue::Float(float) => Value::Literal(float.as_str().to_owned()),
        DeValue::Boolean(boolean) => Value::Literal(boolean.to_string()),
        DeValue::Array(items)
            if !items.is_empty() && items.iter().all(|item| item.get_ref().is_integer()) =>
        {
            Value::Integers(items.iter().map(|item| convert(item.get_ref())?.word()).collect::<Option<_>>()?)
        }
        DeValue::Array(items) => Value::Strings(
            items.iter().map(|item| item.get_ref().as_str().map(str::to_owned)).collect::<Option<_>>()?,
        ),
        DeValue::Datetime(_) | DeValue::Table(_) => return None,
    })
}
