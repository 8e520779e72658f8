//! Numbers, switches and times.

use std::fmt::Display;
use std::time::Duration;

use super::Kind;
use crate::config::document::Value;

/// Ten years. Longer times are cut to it, so that adding one to the clock cannot overflow.
const DURATION_MAX: Duration = Duration::from_secs(10 * 365 * 86_400);

/// Decimal, or as in C: octal after `0`, hexadecimal after `0x`.
fn parse_integer(word: &str) -> Option<u64> {
    let word = word.strip_prefix('+').unwrap_or(word);
    match word.strip_prefix("0x") {
        Some(digits) => u64::from_str_radix(digits, 16).ok(),
        None => u64::from_str_radix(word, if word.starts_with('0') { 8 } else { 10 }).ok(),
    }
}

/// From the first bound to the second.
pub(in crate::config) struct Integer<T>(pub(in crate::config) T, pub(in crate::config) T);

pub(in crate::config) const COUNT: Integer<u32> = Integer(0, i32::MAX.unsigned_abs());
pub(in crate::config) const PORT: Integer<u16> = Integer(1, u16::MAX);

impl<T: Copy + PartialOrd + Display + TryFrom<u64>> Kind for Integer<T> {
    type Value = T;
    fn parse(&self, value: &Value) -> Option<T> {
        T::try_from(parse_integer(&value.word()?)?).ok().filter(|number| (self.0..=self.1).contains(number))
    }
    fn show(&self, value: &T) -> String {
        value.to_string()
    }
    fn expected(&self) -> String {
        format!("a whole number from {} to {}", self.0, self.1)
    }
    fn toml(&self, value: &T) -> Option<String> {
        Some(self.show(value))
    }
}

/// One, or several parted by commas.
pub(in crate::config) struct Ports;

impl Kind for Ports {
    type Value = Vec<u16>;
    fn parse(&self, value: &Value) -> Option<Vec<u16>> {
        let list = if let Value::Strings(ports) | Value::Integers(ports) = value {
            ports.join(",")
        } else {
            value.word()?
        };
        list.split(',').map(|port| Reading::Decimal(PORT).parse(&Value::Literal(port.into()))).collect()
    }
    fn show(&self, value: &Vec<u16>) -> String {
        value.iter().map(u16::to_string).collect::<Vec<_>>().join(",")
    }
    fn expected(&self) -> String {
        format!("{}, or a list of them", PORT.expected())
    }
    fn toml(&self, value: &Vec<u16>) -> Option<String> {
        Some(if value.len() == 1 { self.show(value) } else { format!("{value:?}") })
    }
}

pub(in crate::config) struct FileMode;

impl Kind for FileMode {
    type Value = u32;
    fn parse(&self, value: &Value) -> Option<u32> {
        Integer(0, 0o777).parse(value)
    }
    fn show(&self, value: &u32) -> String {
        format!("0{value:03o}")
    }
    fn expected(&self) -> String {
        "an octal mode such as 0770 (0o770 in TOML)".into()
    }
    fn toml(&self, value: &u32) -> Option<String> {
        Some(format!("0o{value:o}"))
    }
}

pub(in crate::config) struct Switch;

impl Kind for Switch {
    type Value = bool;
    fn parse(&self, value: &Value) -> Option<bool> {
        match value.word()?.as_str() {
            "yes" | "on" | "true" => Some(true),
            "no" | "off" | "false" => Some(false),
            number => parse_integer(number).map(|number| number != 0),
        }
    }
    fn show(&self, value: &bool) -> String {
        u8::from(*value).to_string()
    }
    fn expected(&self) -> String {
        "0 or 1 (also no or yes, off or on, false or true)".into()
    }
    fn toml(&self, value: &bool) -> Option<String> {
        Some(value.to_string())
    }
}

pub(in crate::config) struct Seconds;

impl Kind for Seconds {
    type Value = Duration;
    fn parse(&self, value: &Value) -> Option<Duration> {
        let word = value.word()?;
        if word.starts_with("0x") {
            return Some(Duration::from_secs(parse_integer(&word)?).min(DURATION_MAX));
        }
        let number = word.trim_end_matches(char::is_alphabetic);
        let unit_micros = match word.strip_prefix(number)? {
            "ms" => 1e3,
            "" | "s" => 1e6,
            "m" | "min" => 60e6,
            "h" => 3_600e6,
            "d" => 86_400e6,
            _ => return None,
        };
        let number = number.trim_end().parse::<f64>().ok().filter(|n| n.is_finite() && *n >= 0.0)?;
        // A tiny time must not round to 0, which means "never". The cast saturates.
        let micros = ((number * unit_micros).round() as u64).max(u64::from(number > 0.0));
        Some(Duration::from_micros(micros).min(DURATION_MAX))
    }
    fn show(&self, value: &Duration) -> String {
        let exact = format!("{}.{:06}", value.as_secs(), value.subsec_micros());
        exact.trim_end_matches('0').trim_end_matches('.').to_owned()
    }
    fn expected(&self) -> String {
        "seconds, or a number with ms, s, min, h or d".into()
    }
    fn toml(&self, value: &Duration) -> Option<String> {
        Some(self.show(value))
    }
}

pub(in crate::config) struct PositiveSeconds;

impl Kind for PositiveSeconds {
    type Value = Duration;
    fn parse(&self, value: &Value) -> Option<Duration> {
        Timeout.parse(value)?
    }
    fn show(&self, value: &Duration) -> String {
        Seconds.show(value)
    }
    fn expected(&self) -> String {
        format!("{}, above 0", Seconds.expected())
    }
    fn toml(&self, value: &Duration) -> Option<String> {
        Some(self.show(value))
    }
}

pub(in crate::config) struct Timeout;

impl Kind for Timeout {
    type Value = Option<Duration>;
    fn parse(&self, value: &Value) -> Option<Option<Duration>> {
        Seconds.parse(value).map(|duration| (!duration.is_zero()).then_some(duration))
    }
    fn show(&self, value: &Option<Duration>) -> String {
        Seconds.show(&value.unwrap_or_default())
    }
    fn expected(&self) -> String {
        format!("{}; 0 for never", Seconds.expected())
    }
    fn toml(&self, value: &Option<Duration>) -> Option<String> {
        Some(self.show(value))
    }
}

/// Another kind, with one of PgBouncer's ways to read a number.
pub(in crate::config) enum Reading<K> {
    /// In a connection string a leading 0 does not mean octal.
    Decimal(K),
    /// A negative number stands for no value.
    OrUnset(K),
    /// No value leaves it out, as the console shows it.
    OrEmpty(K),
    /// A time that PgBouncer holds as a whole number, so that a leading 0 does mean octal.
    Whole(K),
}

impl<K: Kind<Value: Default>> Kind for Reading<K> {
    type Value = K::Value;
    fn parse(&self, value: &Value) -> Option<K::Value> {
        let word = value.word()?;
        let number = match self {
            Self::Decimal(_) => word.parse().ok(),
            Self::OrUnset(_) if word.parse::<i32>().is_ok_and(i32::is_negative) => {
                return Some(K::Value::default());
            }
            Self::OrEmpty(_) if word.is_empty() => return Some(K::Value::default()),
            Self::OrUnset(_) | Self::OrEmpty(_) => None,
            Self::Whole(_) => parse_integer(&word),
        };
        self.inner().parse(&Value::Literal(number.map_or(word, |number| number.to_string())))
    }
    fn show(&self, value: &K::Value) -> String {
        self.inner().show(value)
    }
    fn expected(&self) -> String {
        self.inner().expected()
    }
    fn toml(&self, value: &K::Value) -> Option<String> {
        self.inner().toml(value)
    }
}

impl<K> Reading<K> {
    fn inner(&self) -> &K {
        let (Self::Decimal(kind) | Self::OrUnset(kind) | Self::OrEmpty(kind) | Self::Whole(kind)) = self;
        kind
    }
}
