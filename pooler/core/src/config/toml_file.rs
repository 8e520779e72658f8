//! The TOML format, which has the sections and keys of the ini.

use toml::Spanned;
use toml::de::{DeString, DeTable, DeValue};

use super::connection_string;
use super::document::{Assignment, Document, Entry, List, Section, Value};
use super::error::{ConfigError, Location, quoted};
use super::settings::is_known_key;

pub(super) fn parse(file: &Location, text: &str) -> Result<Document, ConfigError> {
    let source = Source { file, text, line_ends: text.match_indices('\n').map(|(end, _)| end).collect() };
    let root = DeTable::parse(text).map_err(|error| source.syntax_error(&error))?;
    let mut document = Document::default();
    for (name, value) in root.get_ref() {
        let at = source.locate(name);
        let DeValue::Table(table) = value.get_ref() else {
            if Section::named(&at, name.get_ref()).is_ok() {
                return Err(at.error(format_args!("{}: expected a table", quoted(name.get_ref()))));
            }
            document.globals.push(source.assignment(name, value.get_ref()));
            continue;
        };
        match Section::named(&at, name.get_ref())? {
            Section::Global => document.globals.extend(source.assignments(table)),
            Section::List(list) => {
                for (name, value) in table {
                    document.entries.push(source.entry(list, name, value.get_ref())?);
                }
            }
        }
    }
    Ok(document)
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
        let key = self.text.lines().nth(index).and_then(|line| line.split_once('='));
        let key = key.map(|(key, _)| key.trim()).filter(|key| is_known_key(key));
        let subject = key.map(|key| format!("{key}: ")).unwrap_or_default();
        self.file.line(index).error(format_args!("{subject}invalid TOML: {message}"))
    }

    fn entry(&self, list: List, name: &Name<'_>, value: &DeValue<'_>) -> Result<Entry, ConfigError> {
        let at = self.locate(name);
        let subject = list.subject(name.get_ref());
        let assignments = match value {
            DeValue::Table(table) => self.assignments(table),
            DeValue::String(text) => connection_string::parse(&at, &subject, text)?,
            _ => return Err(at.error(format_args!("{subject}expected a table or a connection string"))),
        };
        Ok(Entry { at, list, name: name.get_ref().to_string(), assignments })
    }

    fn assignments(&self, table: &DeTable<'_>) -> Vec<Assignment> {
        table.iter().map(|(key, value)| self.assignment(key, value.get_ref())).collect()
    }

    fn assignment(&self, key: &Name<'_>, value: &DeValue<'_>) -> Assignment {
        Assignment::new(&self.locate(key), key.get_ref(), convert(value).unwrap_or(Value::Other))
    }
}

fn convert(value: &DeValue<'_>) -> Option<Value> {
    Some(match value {
        DeValue::String(text) => Value::Text(text.to_string()),
        DeValue::Integer(integer) => {
            Value::Literal(i64::from_str_radix(integer.as_str(), integer.radix()).ok()?.to_string())
        }
        DeValue::Float(float) => Value::Literal(float.as_str().to_owned()),
        DeValue::Boolean(boolean) => Value::Literal(boolean.to_string()),
        DeValue::Array(items) => Value::Strings(
            items.iter().map(|item| item.get_ref().as_str().map(str::to_owned)).collect::<Option<_>>()?,
        ),
        DeValue::Datetime(_) | DeValue::Table(_) => return None,
    })
}
