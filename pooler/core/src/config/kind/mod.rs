//! The kinds of value that settings take: how each is read, shown and described.

mod numbers;

use std::net::Ipv6Addr;

pub(super) use numbers::*;
use toml_writer::ToTomlValue;

use super::document::Value;
use super::secret::{Confidential, PASSWORD_BYTES_MAX, Secret};
use super::{NAME_BYTES_MAX, Network, is_valid_name};

const TEXT_BYTES_MAX: usize = 8192;
const HOST_BYTES_MAX: usize = 255;

pub(super) trait Kind {
    type Value;
    fn parse(&self, value: &Value) -> Option<Self::Value>;
    fn show(&self, value: &Self::Value) -> String;
    /// Completes "expected ...".
    fn expected(&self) -> String;
    /// `None` for a value that TOML has as a string.
    fn toml(&self, _value: &Self::Value) -> Option<String> {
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
            Self::Strings(_) | Self::Integers(_) | Self::Other => None,
        }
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

/// A keyword that is kept as text.
pub(super) struct OneOf(pub(super) &'static [&'static str]);

impl Kind for OneOf {
    type Value = String;
    fn parse(&self, value: &Value) -> Option<String> {
        value.word().filter(|word| self.0.contains(&word.as_str()))
    }
    fn show(&self, value: &String) -> String {
        value.clone()
    }
    fn expected(&self) -> String {
        format!("one of {}", self.0.join(", "))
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
pub(super) const ENDPOINT_OR_NONE: Text = Text {
    accepts: |text| text.is_empty() || is_endpoint(text),
    expected: || "an address and a port, as in 127.0.0.1:9127, 0.0.0.0:9127 or [::]:9127".into(),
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

fn is_endpoint(text: &str) -> bool {
    let Some((host, port)) = text.rsplit_once(':') else { return false };
    let is_host = match host.strip_prefix('[').and_then(|rest| rest.strip_suffix(']')) {
        Some(address) => address.parse::<Ipv6Addr>().is_ok(),
        None => is_tcp_host(host) && !host.contains(':'),
    };
    is_host && port.parse::<u16>().is_ok()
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
    fn toml(&self, value: &Self::Value) -> Option<String> {
        Some(value.iter().map(|item| self.0.show(item)).collect::<Vec<_>>().to_toml_value())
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
    fn toml(&self, value: &Self::Value) -> Option<String> {
        self.0.toml(value.as_ref()?)
    }
}
