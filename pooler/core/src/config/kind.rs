//! The kinds of value that settings take: how each is read, shown and described.

use std::fmt::Display;
use std::net::Ipv6Addr;
use std::time::Duration;

use super::document::Value;
use super::secret::{Confidential, PASSWORD_BYTES_MAX, Secret};
use super::{NAME_BYTES_MAX, Network, is_valid_name};

const TEXT_BYTES_MAX: usize = 8192;
const HOST_BYTES_MAX: usize = 255;
/// Ten years. Longer times are cut to it, so that adding one to the clock cannot overflow.
const DURATION_MAX: Duration = Duration::from_secs(10 * 365 * 86_400);

pub(super) trait Kind {
    type Value;
    fn parse(&self, value: &Value) -> Option<Self::Value>;
    fn show(&self, value: &Self::Value) -> String;
    /// Completes "expected ...".
    fn expected(&self) -> String;
    /// Names what a rejected value asks for, if PgBouncer would have taken it.
    fn unsupported(&self, _value: &Value) -> Option<String> {
        None
    }
}

impl Value {
    pub(super) fn text(&self) -> Option<&str> {
        match self {
            Self::Text(text) if !text.contains('\0') => Some(text),
            _ => None,
        }
    }

    /// A number or keyword, in lower case.
    pub(super) fn word(&self) -> Option<String> {
        match self {
            Self::Text(text) | Self::Literal(text) => Some(text.trim().to_ascii_lowercase()),
            Self::Strings(_) | Self::Other => None,
        }
    }
}

/// Decimal, or as in C: octal after `0`, hexadecimal after `0x`.
fn parse_integer(word: &str) -> Option<u64> {
    let word = word.strip_prefix('+').unwrap_or(word);
    match word.strip_prefix("0x") {
        Some(digits) => u64::from_str_radix(digits, 16).ok(),
        None => u64::from_str_radix(word, if word.starts_with('0') { 8 } else { 10 }).ok(),
    }
}

/// From the first bound to the second.
pub(super) struct Integer<T>(pub(super) T, pub(super) T);

pub(super) const COUNT: Integer<u32> = Integer(0, i32::MAX.unsigned_abs());
pub(super) const PORT: Integer<u16> = Integer(1, u16::MAX);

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
}

pub(super) struct FileMode;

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
}

pub(super) struct Switch;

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
}

pub(super) struct Seconds;

impl Kind for Seconds {
    type Value = Duration;
    fn parse(&self, value: &Value) -> Option<Duration> {
        let word = value.word()?;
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
}

pub(super) struct PositiveSeconds;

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
}

pub(super) struct Timeout;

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
}

pub(super) struct Choice<T: 'static> {
    pub(super) options: &'static [(&'static str, T)],
}

impl<T: Copy + PartialEq> Kind for Choice<T> {
    type Value = T;
    fn parse(&self, value: &Value) -> Option<T> {
        let word = value.word()?;
        self.options.iter().find(|(name, _)| *name == word).map(|&(_, option)| option)
    }
    fn show(&self, value: &T) -> String {
        self.options.iter().filter(|(_, option)| option == value).map(|&(name, _)| name).collect()
    }
    fn expected(&self) -> String {
        format!("one of {}", self.options.iter().map(|&(name, _)| name).collect::<Vec<_>>().join(", "))
    }
}

/// A string that passes a test.
pub(super) struct Text {
    accepts: fn(&str) -> bool,
    expected: fn() -> String,
}

pub(super) const TEXT: Text = Text {
    accepts: |text| text.len() <= TEXT_BYTES_MAX,
    expected: || format!("a string of at most {TEXT_BYTES_MAX} bytes"),
};
pub(super) const NAME: Text =
    Text { accepts: is_valid_name, expected: || format!("a name of 1 to {NAME_BYTES_MAX} bytes") };
pub(super) const NAME_OR_NONE: Text = Text {
    accepts: |text| text.is_empty() || is_valid_name(text),
    expected: || format!("a name of at most {NAME_BYTES_MAX} bytes"),
};
pub(super) const LISTEN_ADDRESS: Text = Text {
    accepts: |text| text == "*" || is_tcp_host(text),
    expected: || "an IP address, a host name or *, without a port".into(),
};

impl Kind for Text {
    type Value = String;
    fn parse(&self, value: &Value) -> Option<String> {
        value.text().filter(|text| (self.accepts)(text)).map(str::to_owned)
    }
    fn show(&self, value: &String) -> String {
        value.clone()
    }
    fn expected(&self) -> String {
        (self.expected)()
    }
}

fn is_tcp_host(text: &str) -> bool {
    let is_name = |name: &str| {
        !name.is_empty() && name.bytes().all(|byte| byte.is_ascii_alphanumeric() || b"-._".contains(&byte))
    };
    let is_ipv6 = match text.split_once('%') {
        Some((address, zone)) => address.parse::<Ipv6Addr>().is_ok() && is_name(zone),
        None => text.parse::<Ipv6Addr>().is_ok(),
    };
    text.len() <= HOST_BYTES_MAX && (is_ipv6 || is_name(text))
}

pub(super) fn is_socket_directory(host: &str) -> bool {
    host.starts_with(['/', '@'])
}

pub(super) struct Host;

impl Kind for Host {
    type Value = String;
    fn parse(&self, value: &Value) -> Option<String> {
        let list = match value {
            Value::Strings(hosts) => TEXT.parse(&Value::Text(hosts.join(",")))?,
            _ => TEXT.parse(value)?,
        };
        let hosts: Vec<_> = list.split(',').map(str::trim).collect();
        hosts.iter().all(|host| is_socket_directory(host) || is_tcp_host(host)).then(|| hosts.join(","))
    }
    fn show(&self, value: &String) -> String {
        value.clone()
    }
    fn expected(&self) -> String {
        "a host name, an IP address, /directory or @abstract, without a port, or a list of them".into()
    }
}

pub(super) struct Password;

impl Kind for Password {
    type Value = Secret;
    fn parse(&self, value: &Value) -> Option<Secret> {
        Secret::from_stored(value.text().filter(|text| !text.is_empty())?)
    }
    fn show(&self, value: &Secret) -> String {
        format!("{value:?}")
    }
    fn expected(&self) -> String {
        format!(
            "a string of 1 to {PASSWORD_BYTES_MAX} bytes: plain text, an MD5 hash or a whole SCRAM secret"
        )
    }
}

/// Text that may hold a password.
pub(super) struct Hidden;

impl Kind for Hidden {
    type Value = Confidential;
    fn parse(&self, value: &Value) -> Option<Confidential> {
        TEXT.parse(value).map(Confidential::from)
    }
    fn show(&self, value: &Confidential) -> String {
        if value.text().is_empty() { String::new() } else { format!("{value:?}") }
    }
    fn expected(&self) -> String {
        TEXT.expected()
    }
}

pub(super) struct Cidr;

impl Kind for Cidr {
    type Value = Network;
    fn parse(&self, value: &Value) -> Option<Network> {
        value.text()?.parse().ok()
    }
    fn show(&self, value: &Network) -> String {
        value.to_string()
    }
    fn expected(&self) -> String {
        "an IP address, or a network such as 10.0.0.0/8".into()
    }
}

/// Items parted by commas or spaces, or a TOML array.
pub(super) struct ListOf<K>(pub(super) K);

impl<K: Kind> Kind for ListOf<K> {
    type Value = Vec<K::Value>;
    fn parse(&self, value: &Value) -> Option<Self::Value> {
        let item = |text: &str| self.0.parse(&Value::Text(text.to_owned()));
        if let Value::Strings(items) = value {
            return items.iter().map(|text| item(text)).collect();
        }
        let words = value.text()?.split(|c: char| c == ',' || c.is_whitespace());
        words.filter(|word| !word.is_empty()).map(item).collect()
    }
    fn show(&self, value: &Self::Value) -> String {
        value.iter().map(|item| self.0.show(item)).collect::<Vec<_>>().join(",")
    }
    fn expected(&self) -> String {
        format!("a list, each item {}", self.0.expected())
    }
}

pub(super) struct LowerCase(pub(super) Text);

impl Kind for LowerCase {
    type Value = String;
    fn parse(&self, value: &Value) -> Option<String> {
        self.0.parse(value).map(|text| text.to_ascii_lowercase())
    }
    fn show(&self, value: &String) -> String {
        value.clone()
    }
    fn expected(&self) -> String {
        self.0.expected()
    }
}

/// A key of an entry that may be left out.
pub(super) struct Optional<K>(pub(super) K);

impl<K: Kind> Kind for Optional<K> {
    type Value = Option<K::Value>;
    fn parse(&self, value: &Value) -> Option<Self::Value> {
        self.0.parse(value).map(Some)
    }
    fn show(&self, value: &Self::Value) -> String {
        value.as_ref().map(|value| self.0.show(value)).unwrap_or_default()
    }
    fn expected(&self) -> String {
        self.0.expected()
    }
    fn unsupported(&self, value: &Value) -> Option<String> {
        self.0.unsupported(value)
    }
}
