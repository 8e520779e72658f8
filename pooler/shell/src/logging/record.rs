//! From an event to one line. Whatever text is in the event stays on that line.

use std::fmt::{self, Write};

use pgshoal_core::config::LogFormat;
use tracing::field::{Field, Visit};
use tracing::{Event, Level};
use tracing_subscriber::fmt::format::Writer;
use tracing_subscriber::fmt::time::{FormatTime, SystemTime};

/// For the message, and for each field.
const TEXT_BYTES_MAX: usize = 8192;

pub(super) struct Record {
    pub(super) level: Level,
    time: String,
    message: String,
    fields: Vec<(&'static str, Value)>,
}

enum Value {
    /// A number or a truth value, which both formats spell alike.
    Literal(String),
    Text(String),
    /// Already formatted for a reader.
    Shown(String),
}

impl Record {
    pub(super) fn of(event: &Event<'_>) -> Self {
        let mut record = Self::new(*event.metadata().level(), String::new());
        event.record(&mut record);
        record
    }

    pub(super) fn warning(message: String) -> Self {
        Self::new(Level::WARN, message)
    }

    fn new(level: Level, message: String) -> Self {
        let mut time = String::new();
        SystemTime.format_time(&mut Writer::new(&mut time)).expect("a string takes any text");
        Self { level, time, message, fields: Vec::new() }
    }

    pub(super) fn line(&self, format: LogFormat) -> String {
        match format {
            LogFormat::Text => format!("{} {:>5} {}\n", self.time, self.level, Words(self)),
            LogFormat::Json => format!("{}\n", Object(self)),
        }
    }

    /// Syslog has the time and the level already.
    pub(super) fn line_for_syslog(&self, format: LogFormat) -> String {
        match format {
            LogFormat::Text => format!("{}\n", Words(self)),
            LogFormat::Json => self.line(format),
        }
    }

    fn add(&mut self, field: &Field, value: Value) {
        match value {
            Value::Text(text) | Value::Shown(text) if field.name() == "message" => self.message = text,
            value => self.fields.push((field.name(), value)),
        }
    }
}

impl Visit for Record {
    fn record_debug(&mut self, field: &Field, value: &dyn fmt::Debug) {
        self.add(field, Value::Shown(cut(format!("{value:?}"))));
    }

    fn record_str(&mut self, field: &Field, value: &str) {
        self.add(field, Value::Text(cut(value.to_owned())));
    }

    fn record_i64(&mut self, field: &Field, value: i64) {
        self.add(field, Value::Literal(value.to_string()));
    }

    fn record_u64(&mut self, field: &Field, value: u64) {
        self.add(field, Value::Literal(value.to_string()));
    }

    fn record_f64(&mut self, field: &Field, value: f64) {
        let kind = if value.is_finite() { Value::Literal } else { Value::Shown };
        self.add(field, kind(value.to_string()));
    }

    fn record_bool(&mut self, field: &Field, value: bool) {
        self.add(field, Value::Literal(value.to_string()));
    }
}

fn cut(mut text: String) -> String {
    if text.len() > TEXT_BYTES_MAX {
        text.truncate(text.floor_char_boundary(TEXT_BYTES_MAX));
        text.push_str("...");
    }
    text
}

struct Words<'a>(&'a Record);

impl fmt::Display for Words<'_> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}", OneLine(&self.0.message))?;
        self.0.fields.iter().try_for_each(|(name, value)| match value {
            Value::Text(text) => write!(f, " {name}={text:?}"),
            Value::Literal(text) | Value::Shown(text) => write!(f, " {name}={}", OneLine(text)),
        })
    }
}

struct Object<'a>(&'a Record);

impl fmt::Display for Object<'_> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let Record { level, time, message, fields } = self.0;
        write!(f, r#"{{"time":"{time}","level":"{level}","message":{}"#, JsonString(message))?;
        fields.iter().try_for_each(|(name, value)| match value {
            Value::Literal(text) => write!(f, r#","{name}":{text}"#),
            Value::Text(text) | Value::Shown(text) => write!(f, r#","{name}":{}"#, JsonString(text)),
        })?;
        f.write_char('}')
    }
}

/// Some readers also end a line at U+0085, U+2028 and U+2029, and a terminal obeys control characters.
fn is_disruptive(character: char) -> bool {
    character.is_control() || matches!(character, '\u{2028}' | '\u{2029}')
}

/// Workers pay for this, so ordinary text is copied in runs.
fn write_escaped(
    f: &mut fmt::Formatter<'_>,
    text: &str,
    is_special: fn(char) -> bool,
    escape: fn(&mut fmt::Formatter<'_>, char) -> fmt::Result,
) -> fmt::Result {
    let mut written = 0;
    for (at, character) in text.char_indices().filter(|&(_, character)| is_special(character)) {
        f.write_str(&text[written..at])?;
        escape(f, character)?;
        written = at + character.len_utf8();
    }
    f.write_str(&text[written..])
}

struct OneLine<'a>(&'a str);

impl fmt::Display for OneLine<'_> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write_escaped(f, self.0, is_disruptive, |f, character| write!(f, "{}", character.escape_default()))
    }
}

struct JsonString<'a>(&'a str);

impl fmt::Display for JsonString<'_> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_char('"')?;
        let is_special = |character| is_disruptive(character) || matches!(character, '"' | '\\');
        write_escaped(f, self.0, is_special, |f, character| match character {
            '"' | '\\' => write!(f, "\\{character}"),
            _ => write!(f, "\\u{:04x}", u32::from(character)),
        })?;
        f.write_char('"')
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn record(text: &str) -> Record {
        let fields = vec![
            ("user", Value::Text(text.into())),
            ("cause", Value::Shown(text.into())),
            ("pid", Value::Literal("7".into())),
        ];
        Record { level: Level::WARN, time: "T".into(), message: text.into(), fields }
    }

    #[test]
    fn text_cannot_end_its_line_or_its_string() {
        let record = record("é\"\\\n\x1b\u{2028}");
        let (bare, quoted) = (r#"é"\\n\u{1b}\u{2028}"#, r#""é\"\\\n\u{1b}\u{2028}""#);
        assert_eq!(
            record.line(LogFormat::Text),
            format!("T  WARN {bare} user={quoted} cause={bare} pid=7\n")
        );
        let json = r#""é\"\\\u000a\u001b\u2028""#;
        let object =
            format!(r#"{{"time":"T","level":"WARN","message":{json},"user":{json},"cause":{json},"pid":7}}"#);
        assert_eq!(record.line(LogFormat::Json), object + "\n");
    }

    #[test]
    fn a_long_text_is_cut_between_characters() {
        assert_eq!(cut("€".repeat(3000)), "€".repeat(TEXT_BYTES_MAX / 3) + "...");
    }
}
